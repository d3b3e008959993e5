//! Values by name, in the order in which the names came.

use std::collections::BTreeMap;

use super::MAX_POLICIES;
use crate::SettingsError;
use crate::text::{OneLine, nearest};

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

    pub fn into_entries(self) -> Vec<(String, T)> {
        self.entries
    }

    /// Adds a name that is not there yet, and gives its position.
    pub fn add(&mut self, name: &str, value: T) -> Result<usize, SettingsError> {
        let position = self.entries.len();
        if position == MAX_POLICIES {
            return Err(SettingsError::new("the config is past the limit of 10,000 named policies"));
        }
        self.index.insert(name.into(), position);
        self.entries.push((name.to_owned(), value));
        Ok(position)
    }

    /// The value of a name, which is added if it is new.
    pub fn entry(&mut self, name: &str) -> Result<&mut T, SettingsError>
    where
        T: Default,
    {
        let position = self.position(name).map_or_else(|| self.add(name, T::default()), Ok)?;
        Ok(&mut self.entries[position].1)
    }

    /// The names that there are, for someone who asked for another.
    pub fn choices(&self, wanted: &str) -> String {
        choices(&self.index, wanted)
    }
}

fn choices(index: &Index, wanted: &str) -> String {
    let names = || index.keys().map(|name| &**name);
    let known = format!("the known names are: {}", listed(&mut names()));
    match nearest(wanted, &mut names()) {
        Some(name) => format!("did you mean \"{}\"? ({known})", OneLine(name)),
        None => known,
    }
}

/// Users' names for a message, cut short if they are many.
pub(super) fn listed(names: &mut dyn Iterator<Item = &str>) -> String {
    const MOST_SHOWN: usize = 20;
    let shown: Vec<_> = (&mut *names).take(MOST_SHOWN).map(|name| OneLine(name).to_string()).collect();
    match names.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
