//! The config file that every subcommand reads.

use std::path::PathBuf;

use tripline::config::Config;

/// A config file, and the profiles to read it with.
#[derive(clap::Args)]
pub struct Source {
    /// A YAML, JSON or Java properties file.
    pub file: PathBuf,
    /// An active Spring profile. Repeat it, or give several with commas.
    #[arg(long = "profile", value_name = "NAME", value_delimiter = ',')]
    pub profiles: Vec<String>,
}

impl Source {
    /// Reads the file, with this process's environment for its placeholders.
    pub fn load(&self) -> anyhow::Result<Config> {
        Ok(Config::load(&self.file, self.profiles.clone())?)
    }
}
