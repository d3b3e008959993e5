//! The config file that every subcommand reads.

use std::path::PathBuf;

use tripline::config::{Config, Environment};

use crate::system;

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
    /// Reads the file, and the files and variables that Spring would apply over it.
    pub fn load(&self) -> anyhow::Result<Config> {
        let environment = Environment::new(system::variables(), self.profiles.clone());
        Ok(Config::load_with(&self.file, &environment, system::read_config)?)
    }
}
