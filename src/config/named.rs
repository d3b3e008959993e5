//! Values by name, in the order in which the names came.

use std::collections::BTreeMap;

use super::MAX_POLICIES;
use crate::base::text::{OneLine, listed, nearest};
use crate::settings::SettingsError;

/// Positions by name. It is the crate's only map type, which keeps wasm small, and no choice of keys slows it.
pub(crate) type Index = BTreeMap<Box<str>, usize>;

#[derive(Clone, Debug)]
pub(super) struct Named<T> {
    entries: Vec<(String, T)>,
    index: Index,
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), index: Index::new() }
    }
}

impl<T> Named<T> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.index.get(name).copied()
    }

    pub fn entries(&self) -> &[(String, T)] {
        &self.entries
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        Some(&self.entries[self.position(name)?].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.entries.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The same names, each with what `convert` makes of its value.
    pub fn try_map<U>(self, convert: fn(T) -> Result<U, SettingsError>) -> Result<Named<U>, SettingsError> {
        let mut entries = Vec::new();
        for (name, value) in self.entries {
            let value = convert(value).map_err(|error| error.under(&name))?;
            entries.push((name, value));
        }
        Ok(Named { entries, index: self.index })
    }

    /// The value of a name, which is added if it is new.
    pub fn entry(&mut self, name: &str) -> Result<&mut T, SettingsError>
    where
        T: Default,
    {
        let position = self.position(name).unwrap_or(self.entries.len());
        if position == MAX_POLICIES {
            return Err(SettingsError::new("the config is past the limit of 10,000 named policies"));
        }
        if position == self.entries.len() {
            self.index.insert(name.into(), position);
            self.entries.push((name.to_owned(), T::default()));
        }
        Ok(&mut self.entries[position].1)
    }

    /// The names that there are, for someone who asked for another.
    pub fn choices(&self, wanted: &str) -> String {
        choices(&self.index, wanted)
    }
}

fn choices(index: &Index, wanted: &str) -> String {
    let names = || index.keys().map(|name| &**name);
    let known = if index.is_empty() { "none".to_owned() } else { listed(names()) };
    match nearest(wanted, names()) {
        Some(name) => format!("did you mean \"{}\"? (the known names are: {known})", OneLine(name)),
        None => format!("the known names are: {known}"),
    }
}
