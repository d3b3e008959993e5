//! Helpers for the maps that hold policies and blocks by name.

use indexmap::IndexMap;

use super::MAX_POLICIES;
use crate::base::text::{OneLine, listed, nearest};
use crate::settings::SettingsError;

/// The value of a name, which is added if it is new and the map is within [`MAX_POLICIES`].
pub(super) fn get_or_add<'a, T: Default>(
    map: &'a mut IndexMap<String, T>,
    name: &str,
) -> Result<&'a mut T, SettingsError> {
    if map.len() == MAX_POLICIES && !map.contains_key(name) {
        return Err(SettingsError::new("the config is past the limit of 10,000 named policies"));
    }
    Ok(map.entry(name.to_owned()).or_default())
}

/// Lists the known names for an error about `wanted`, which is not among them.
pub(super) fn choices<T>(map: &IndexMap<String, T>, wanted: &str) -> String {
    let mut names: Vec<_> = map.keys().map(String::as_str).collect();
    names.sort_unstable();
    let known = if names.is_empty() { "none".to_owned() } else { listed(names.iter().copied()) };
    match nearest(wanted, names.into_iter()) {
        Some(name) => format!("did you mean \"{}\"? (the known names are: {known})", OneLine(name)),
        None => format!("the known names are: {known}"),
    }
}
