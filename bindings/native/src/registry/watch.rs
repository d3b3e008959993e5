//! A registry that follows its config file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread;

use tripline::config::{LoadError, WatchedFile};

use super::{Inner, Registry};
use crate::Options;

impl Registry {
    /// As [`load`](Self::load), and then reloads the file whenever it changes.
    ///
    /// A file that is not valid, or is still being written, changes nothing. Reloads and errors are logged to
    /// `tracing`. A thread looks at the file five times a second, until the last clone of the registry is dropped.
    ///
    /// ```no_run
    /// let registry = tripline_native::Registry::watch("policies.yaml")?;
    /// # Ok::<(), tripline_native::config::LoadError>(())
    /// ```
    pub fn watch(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Self::watch_with(path, Vec::new(), Options::new())
    }

    /// As [`watch`](Self::watch), with the active Spring profiles and options of your choosing.
    pub fn watch_with(
        path: impl AsRef<Path>,
        profiles: Vec<String>,
        options: Options,
    ) -> Result<Self, LoadError> {
        let unreadable = |error| LoadError::Unreadable(path.as_ref().to_owned(), error);
        // The process may change its working directory later.
        let absolute = std::path::absolute(&path).map_err(unreadable)?;
        let (file, config) = WatchedFile::open(&absolute, profiles)?;
        let registry = Self::with_options(config, options);
        let weak = Arc::downgrade(&registry.0);
        let builder = thread::Builder::new().name("tripline-config".to_owned());
        builder.spawn(move || follow(file, absolute, weak)).map_err(unreadable)?;
        Ok(registry)
    }
}

fn follow(mut file: WatchedFile, path: PathBuf, registry: Weak<Inner>) {
    loop {
        thread::sleep(WatchedFile::POLL_INTERVAL);
        let Some(registry) = registry.upgrade().map(Registry) else { return };
        match file.poll() {
            Some(Ok(config)) => {
                registry.reload(config);
                tracing::info!(target: "tripline", "reloaded {}", path.display());
            }
            Some(Err(error)) => tracing::error!(target: "tripline", "the config was not reloaded: {error}"),
            None => {}
        }
    }
}
