//! Loads a config file together with the files that Spring would read beside it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{Config, Environment, FILES_KEY, Format, files, parse_tree};
use crate::base::value::Value;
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
    /// Reads a file in the format of its extension, with this process's environment.
    ///
    /// As in Spring, the files that it imports and those of the active profiles, such as
    /// `application-prod.yml`, are applied over it.
    #[cfg(feature = "file")]
    pub fn load(path: impl AsRef<Path>, profiles: Vec<String>) -> Result<Self, LoadError> {
        Self::load_with(path.as_ref(), &Environment::of_process(profiles), read_file)
    }

    /// Like `load`, but with the caller's environment and the caller's way to `read` a file.
    pub fn load_with(
        path: &Path,
        environment: &Environment,
        mut read: impl FnMut(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Self, LoadError> {
        let invalid = |error| LoadError::Invalid(path.into(), error);
        let bytes = read(path).map_err(|error| LoadError::Unreadable(path.into(), error))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut files = vec![(name, parse_tree(&bytes, Format::of(path)).map_err(invalid)?)];
        loop {
            let missing = files::missing_among(&files, environment).map_err(invalid)?;
            if missing.is_empty() {
                let tree = Value::map([(FILES_KEY, Value::Map(files))]);
                return Self::read(&tree, environment).map_err(invalid);
            }
            for name in missing {
                let contents = match read(&path.parent().unwrap_or(path).join(&name)) {
                    Ok(bytes) => parse_tree(&bytes, Format::of(&name))
                        .unwrap_or_else(|error| Value::Text(error.without_subject())),
                    Err(error) if is_absent(&error) => Value::Null,
                    Err(error) => Value::Text(error.to_string()),
                };
                files.push((name, contents));
            }
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
}

/// Reads one byte past the limit at most, which is enough for the parser to refuse the file.
#[cfg(feature = "file")]
pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    use std::io::Read;

    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(crate::base::value::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
