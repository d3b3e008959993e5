//! Config files: tripline's own `policies`, Spring's `resilience4j` block and `hystrix` properties.
//!
//! Every rule of reading is here, over a plain [`Value`] tree, so that a file means the same in each host.
//!
//! ```
//! use tripline::config::{Config, Environment};
//!
//! let tree = serde_json::from_str(r#"{ "resilience4j.retry.instances.users.max-attempts": "${TRIES:4}" }"#)?;
//! let config = Config::read(&tree, &Environment::default())?;
//! assert_eq!(config.get("users")?.retry.as_ref().map(|retry| retry.max_attempts), Some(4));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod block;
mod conflicts;
mod differences;
mod drafts;
mod environment;
mod files;
mod gateway;
mod hystrix;
mod inherit;
#[cfg(feature = "text")]
mod load;
mod modules;
mod names;
mod own;
mod placeholders;
mod profiles;
mod reader;
mod spring;
mod spring_cloud;
mod syntax;
#[cfg(feature = "text")]
mod text;
mod unfinished;
mod variables;
mod walk;
#[cfg(feature = "file")]
mod watch;
mod zuul;

use std::fmt;

use drafts::Drafts;
pub use environment::Environment;
pub use files::{FILES_KEY, missing_files};
use indexmap::IndexMap;
#[cfg(feature = "text")]
pub use load::LoadError;
use reader::Reader;
pub use syntax::{quote_maven_tokens, syntax_hint};
#[cfg(feature = "text")]
pub use text::{Format, parse_tree};
pub use unfinished::quiet_time;
#[cfg(feature = "file")]
pub use watch::WatchedFile;

use crate::base::text::OneLine;
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::settings::{LimitScope, Settings, SettingsError, ValidSettings};

/// The most policies that a config may name.
pub const MAX_POLICIES: usize = 10_000;
/// The slow-call threshold of a breaker that, like Hystrix's, has no rule for slow calls.
pub const NEVER_SLOW: Nanos = Nanos::from_secs(365 * 86_400);
/// The name whose settings go to the names that a config does not declare.
const DEFAULT: &str = "default";

/// Something in a config that is unknown, cannot be honoured, acts differently here, or defeats another setting.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    /// The dotted path of the key, as it is written.
    pub path: String,
    /// What is wrong with the key, or what tripline does with it.
    pub message: String,
}

impl Notice {
    fn new(path: &str, message: &str) -> Self {
        Self { path: OneLine(path).to_string(), message: message.to_owned() }
    }

    /// The notices about one policy's settings, for a policy that is made in code.
    pub fn about(settings: &Settings) -> Vec<Self> {
        let mut notices: Vec<_> = conflicts::find(settings)
            .into_iter()
            .map(|it| Self { path: format!("{}.{}", it.part, it.key), message: it.message })
            .collect();
        if *settings == Settings::new() {
            let message = "is not set and no part is written, so there is no breaker, timeout or limit; try \"standard\"";
            notices.push(Self::new("preset", message));
        }
        let limiters = [("rateLimiter", &settings.rate_limiter), ("costLimiter", &settings.cost_limiter)];
        for (part, limiter) in limiters {
            if limiter.as_ref().is_some_and(|limiter| limiter.scope == LimitScope::Fleet) {
                let message = "only a registry can share a limit, so this process has the whole of it";
                notices.push(Self::new(&format!("{part}.scope"), message));
            }
        }
        notices
    }

    /// This notice as `{ path, message }`.
    pub fn to_value(&self) -> Value {
        Value::map([("path", self.path.as_str().into()), ("message", self.message.as_str().into())])
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

/// The policies of a config file.
#[derive(Clone, Debug, Default)]
pub struct Config {
    policies: IndexMap<String, ValidSettings>,
    /// Names that no policy is declared for, but that a Spring config of the same name serves.
    implied: IndexMap<String, ValidSettings>,
    undeclared: Option<ValidSettings>,
    notices: Vec<Notice>,
    other_sources: Vec<String>,
}

impl Config {
    /// Reads a document, or a list of documents of which the later ones win.
    pub fn read(tree: &Value, environment: &Environment) -> Result<Self, SettingsError> {
        reader::read(tree, environment)
    }

    /// A config of typed settings. As in a file, `default` serves the names that are not declared.
    pub fn from_settings<'a>(
        policies: impl IntoIterator<Item = (&'a str, Settings)>,
    ) -> Result<Self, SettingsError> {
        let mut drafts = Drafts::default();
        for (name, settings) in policies {
            if drafts.declared.contains_key(name) {
                return Err(SettingsError::at(name, "this name is given twice"));
            }
            drafts.declare(name, settings)?;
        }
        drafts.finish(Vec::new())
    }

    /// The settings for a name: its own, or else the defaults. With neither, the error lists the known names.
    pub fn get(&self, name: &str) -> Result<&ValidSettings, SettingsError> {
        self.find(name).ok_or_else(|| {
            let choices = names::choices(&self.policies, name);
            SettingsError::at(name, &format!("there is no such policy and no default; {choices}"))
        })
    }

    /// Like [`get`](Self::get), without the cost of building an error.
    pub fn find(&self, name: &str) -> Option<&ValidSettings> {
        self.policies.get(name).or_else(|| self.implied.get(name)).or(self.undeclared.as_ref())
    }

    /// Whether the config names this policy.
    pub fn declares(&self, name: &str) -> bool {
        self.policies.contains_key(name)
    }

    /// The declared policies.
    pub fn policies(&self) -> impl Iterator<Item = (&str, &ValidSettings)> {
        self.policies.iter().map(|(name, settings)| (name.as_str(), settings))
    }

    /// The settings of any name that is not declared.
    pub fn undeclared(&self) -> Option<&ValidSettings> {
        self.undeclared.as_ref()
    }

    /// The keys that are unknown, ignored, or in conflict with each other.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// The files and environment variables that were applied over the main file, in order.
    pub fn other_sources(&self) -> &[String] {
        &self.other_sources
    }

    /// The config as `{ policies, undeclared, notices }`, with effective settings.
    pub fn to_value(&self) -> Value {
        Value::map([
            ("policies", Value::map(self.policies().map(|(name, settings)| (name, settings.to_value())))),
            ("undeclared", self.undeclared().map_or(Value::Map(Vec::new()), |settings| settings.to_value())),
            ("notices", Value::List(self.notices.iter().map(Notice::to_value).collect())),
        ])
    }
}
