//! Loading a config from disk, for the hosts that have one.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Config, Environment, Format};
use crate::base::value::MAX_BYTES;
use crate::settings::SettingsError;

/// A config file that could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The file could not be read.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    /// The file is not a valid config.
    #[error("{}: {}", .0.display(), .1.without_subject())]
    Invalid(PathBuf, SettingsError),
}

impl Config {
    /// Reads a file in the format of its extension, with this process's environment for its placeholders.
    pub fn load(path: impl AsRef<Path>, profiles: Vec<String>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| LoadError::Unreadable(path.into(), error))?;
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self::parse(&bytes, Format::of(path), &Environment::new(variables, profiles))
            .map_err(|error| LoadError::Invalid(path.into(), error))
    }
}
