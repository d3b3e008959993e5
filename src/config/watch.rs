//! Notices that a config's files have changed, and loads them once they are whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::load::read_file;
use super::{Config, Environment, LoadError, quiet_time};

/// What changes when a file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Version {
    inode: u64,
    length: u64,
    modified: Option<SystemTime>,
}

impl Version {
    /// Polling follows renames and swapped symlinks, and works on mounts that send no events.
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(not(unix))]
        let inode = 0;
        Some(Self { inode, length: metadata.len(), modified: metadata.modified().ok() })
    }
}

/// A file as it was read. One that does not exist has no version and no text.
#[derive(Clone, Debug)]
struct Contents {
    version: Option<Version>,
    text: String,
}

type Files = BTreeMap<PathBuf, Contents>;

/// A config file, with its imports and its profiles' files, that a host polls for changes.
#[derive(Debug)]
pub struct WatchedFile {
    path: PathBuf,
    environment: Environment,
    /// The files of the config that is in force.
    loaded: Files,
    /// The version of each file at the last poll.
    seen: BTreeMap<PathBuf, Option<Version>>,
    unchanged_for: Duration,
    /// How long the files must stay unchanged before they are read; `None` if they have been read.
    wanted_quiet: Option<Duration>,
    /// The error that was last reported, until the files change.
    reported: Option<String>,
    has_failed: bool,
}

impl WatchedFile {
    /// How often to call [`poll`](Self::poll).
    pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

    /// Loads a file as [`Config::load`] does, and starts to watch it.
    pub fn open(path: impl AsRef<Path>, profiles: Vec<String>) -> Result<(Self, Config), LoadError> {
        let mut watched = Self {
            path: path.as_ref().to_owned(),
            environment: Environment::of_process(profiles),
            loaded: Files::new(),
            seen: BTreeMap::new(),
            unchanged_for: Duration::ZERO,
            wanted_quiet: None,
            reported: None,
            has_failed: false,
        };
        let (files, config) = watched.read();
        watched.seen = files.iter().map(|(path, contents)| (path.clone(), contents.version)).collect();
        watched.loaded = files;
        Ok((watched, config?))
    }

    /// Gives the new config once the files have changed and are whole. An error is given once for each change.
    pub fn poll(&mut self) -> Option<Result<Config, LoadError>> {
        if self.has_changed() {
            return None;
        }
        self.unchanged_for += Self::POLL_INTERVAL;
        if self.unchanged_for < self.wanted_quiet? {
            return None;
        }

        let (files, config) = self.read();
        for (path, contents) in &files {
            self.seen.entry(path.clone()).or_insert(contents.version);
        }
        if self.has_changed() {
            return None;
        }
        let config = match self.quiet_time_for(&files) {
            Ok(quiet) if quiet > self.unchanged_for && config.is_ok() => {
                self.wanted_quiet = Some(quiet);
                return None;
            }
            Ok(_) => config,
            Err(error) => Err(error),
        };
        // A lack of file descriptors can pass without the file changing, so a failed read is tried again.
        let is_unreadable = matches!(config, Err(LoadError::Unreadable(..)));
        self.wanted_quiet = is_unreadable.then_some(Duration::ZERO);
        match config {
            Ok(config) => {
                let is_same = files.values().map(|it| &it.text).eq(self.loaded.values().map(|it| &it.text));
                let is_news = !is_same || self.has_failed;
                self.loaded = files;
                self.has_failed = false;
                is_news.then_some(Ok(config))
            }
            Err(error) => {
                self.has_failed = true;
                let earlier = self.reported.replace(error.to_string());
                (earlier != self.reported).then_some(Err(error))
            }
        }
    }

    /// Compares each file with the last poll, and starts the wait again if one has changed.
    fn has_changed(&mut self) -> bool {
        let mut has_changed = false;
        for (path, seen) in &mut self.seen {
            let version = Version::of(path);
            has_changed |= version != *seen;
            *seen = version;
        }
        if has_changed {
            self.unchanged_for = Duration::ZERO;
            self.wanted_quiet = Some(Self::POLL_INTERVAL);
            self.reported = None;
        }
        has_changed
    }

    fn read(&self) -> (Files, Result<Config, LoadError>) {
        let mut files = Files::new();
        let config = Config::load_with(&self.path, &self.environment, |path| {
            let version = Version::of(path);
            let bytes = read_file(path);
            let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()).into_owned();
            files.insert(path.to_owned(), Contents { version, text });
            bytes
        });
        (files, config)
    }

    fn quiet_time_for(&self, files: &Files) -> Result<Duration, LoadError> {
        let mut longest = Duration::ZERO;
        for (path, new) in files {
            let Some(old) = self.loaded.get(path) else { continue };
            let was_replaced = old.version.zip(new.version).is_some_and(|(old, new)| old.inode != new.inode);
            let quiet = quiet_time(&old.text, &new.text, was_replaced);
            longest = longest.max(quiet.map_err(|error| LoadError::Invalid(path.clone(), error))?);
        }
        Ok(longest)
    }
}
