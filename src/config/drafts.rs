//! The policies while the dialects build them.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};

use super::conflicts::{self, Conflict};
use super::{Config, DEFAULT, Notice, names};
use crate::settings::{Settings, SettingsError, ValidSettings};

/// The policies that the dialects have built so far, before validation.
#[derive(Default)]
pub(super) struct Drafts {
    pub declared: IndexMap<String, Settings>,
    /// Names that no policy is declared for, but that a Spring config of the same name serves.
    pub implied: IndexMap<String, Settings>,
    pub undeclared: Option<Settings>,
    /// The path of the Spring or Hystrix block behind each policy's part. The empty name is the undeclared one.
    origins: HashMap<(String, &'static str), String>,
}

impl Drafts {
    /// Sets a policy of tripline's own dialect.
    pub fn declare(&mut self, name: &str, settings: Settings) -> Result<(), SettingsError> {
        if name == DEFAULT {
            self.undeclared = Some(settings.clone());
        }
        *names::get_or_add(&mut self.declared, name)? = settings;
        Ok(())
    }

    /// The policy called `name`, or else the undeclared one. A new name starts from what it would get undeclared.
    pub fn get_or_declare(&mut self, name: Option<&str>) -> Result<&mut Settings, SettingsError> {
        let Some(name) = name else { return Ok(self.undeclared.get_or_insert_default()) };
        if !self.declared.contains_key(name) {
            let start = self.implied.get(name).or(self.undeclared.as_ref()).cloned().unwrap_or_default();
            *names::get_or_add(&mut self.declared, name)? = start;
            self.copy_undeclared_origins(name);
        }
        names::get_or_add(&mut self.declared, name)
    }

    fn copy_undeclared_origins(&mut self, name: &str) {
        for part in Settings::KEYS {
            if let Some(path) = self.origins.get(&(String::new(), part.name)).cloned() {
                self.origins.entry((name.to_owned(), part.name)).or_insert(path);
            }
        }
    }

    /// About how much memory a name takes that starts from the undeclared settings.
    pub fn undeclared_bulk(&self) -> usize {
        self.undeclared.as_ref().map_or(0, Settings::bulk)
    }

    /// The path of the Spring block that a policy's part comes from.
    pub fn origin(&self, name: &str, part: &'static str) -> Option<&str> {
        self.origins.get(&(name.to_owned(), part)).map(String::as_str)
    }

    pub fn note_origin(&mut self, name: &str, part: &'static str, path: &str) {
        self.origins.insert((name.to_owned(), part), path.to_owned());
    }

    pub fn finish(self, mut notices: Vec<Notice>) -> Result<Config, SettingsError> {
        let policies = validate_all(self.declared)?;
        let implied = validate_all(self.implied)?;
        let undeclared = self.undeclared.map(Settings::validate).transpose()?;

        let mut note_conflicts = |name: &str, settings: &Settings| {
            for Conflict { part, key, message } in conflicts::find(settings) {
                let path = match self.origins.get(&(name.to_owned(), part)) {
                    Some(block) => format!("{block}.{key}"),
                    None => format!("policies.{}.{part}.{key}", if name.is_empty() { DEFAULT } else { name }),
                };
                notices.push(Notice::new(&path, &message));
            }
        };
        for (name, settings) in &policies {
            note_conflicts(name, settings);
        }
        if let Some(settings) = &undeclared
            && policies.get(DEFAULT) != Some(settings)
        {
            note_conflicts("", settings);
        }
        // Policies that share a block would repeat its notices.
        let notices = IndexSet::<Notice>::from_iter(notices).into_iter().collect();
        Ok(Config { policies, implied, undeclared, notices, other_sources: Vec::new() })
    }
}

fn validate_all(
    drafts: IndexMap<String, Settings>,
) -> Result<IndexMap<String, ValidSettings>, SettingsError> {
    let mut policies = IndexMap::new();
    for (name, settings) in drafts {
        let settings = settings.validate().map_err(|error| error.under(&name))?;
        policies.insert(name, settings);
    }
    Ok(policies)
}
