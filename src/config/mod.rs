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
#[cfg(feature = "file")]
mod file;
mod hystrix;
mod inherit;
mod names;
mod own;
mod placeholders;
mod profiles;
mod spring;
#[cfg(feature = "text")]
mod text;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use conflicts::Conflict;
#[cfg(feature = "file")]
pub use file::LoadError;
use indexmap::IndexMap;
use placeholders::Placeholders;
#[cfg(feature = "text")]
pub use text::{Format, parse_tree};

use crate::base::text::{OneLine, nearest, same_word};
use crate::base::value::Value;
use crate::settings::{Settings, SettingsError, ValidSettings};

/// Positions by name.
pub(crate) type Index = BTreeMap<Box<str>, usize>;

/// The most policies that a config may name.
pub const MAX_POLICIES: usize = 10_000;
/// The name whose settings go to the names that a config does not declare.
const DEFAULT: &str = "default";

/// What a config is read with: variables for its placeholders, and the active profiles.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    profiles: Vec<String>,
}

impl Environment {
    /// Without `profiles`, those of `SPRING_PROFILES_ACTIVE` or `spring.profiles.active` are active.
    /// Each may be a list with commas.
    pub fn new(variables: impl IntoIterator<Item = (String, String)>, profiles: Vec<String>) -> Self {
        Self { variables: variables.into_iter().collect(), profiles }
    }
}

/// Something in a config that is unknown, cannot be honoured, acts differently here, or defeats another setting.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    undeclared: Option<ValidSettings>,
    notices: Vec<Notice>,
}

impl Config {
    /// Reads a document, or a list of documents of which the later ones win.
    pub fn read(tree: &Value, environment: &Environment) -> Result<Self, SettingsError> {
        let mut notices = Vec::new();
        let documents = profiles::active_documents(tree, environment, &mut notices)?;
        let placeholders = Placeholders::new(&documents, environment);
        let mut cx = Reader { placeholders, notices, inherited_bytes: 0 };

        let mut own = own::Dialect::default();
        let mut spring = spring::Dialect::default();
        let mut hystrix = hystrix::Dialect::default();
        walk::leaves(&documents, &mut |leaf| {
            let (root, below) = leaf.segments.split_first().unwrap_or((&"", &[]));
            if same_word(root, own::ROOT) {
                own.read(leaf.checked()?, below)
            } else if same_word(root, spring::ROOT) {
                spring.read(leaf.checked()?, below, &mut cx)
            } else if same_word(root, hystrix::ROOT) {
                hystrix.read(leaf.checked()?, below, &mut cx)
            } else {
                own.read_unrelated(root, below);
                Ok(())
            }
        })?;

        let mut drafts = Drafts::default();
        hystrix.build(&mut drafts, &mut cx)?;
        spring.build(&mut drafts, &mut cx)?;
        own.build(&mut drafts, &mut cx)?;
        if drafts.declared.is_empty() && drafts.undeclared.is_none() && !own.is_written_empty() {
            return Err(nothing_found(&cx.notices, documents.len() < tree.items().len()));
        }
        drafts.finish(cx.notices)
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
        self.policies.get(name).or(self.undeclared.as_ref())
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

    /// The config as `{ policies, undeclared, notices }`, with effective settings.
    pub fn to_value(&self) -> Value {
        Value::map([
            ("policies", Value::map(self.policies().map(|(name, settings)| (name, settings.to_value())))),
            ("undeclared", self.undeclared().map_or(Value::Map(Vec::new()), |settings| settings.to_value())),
            ("notices", Value::List(self.notices.iter().map(Notice::to_value).collect())),
        ])
    }
}

/// The error for a config without policies. Such a file is most often still being written.
fn nothing_found(notices: &[Notice], has_inactive_documents: bool) -> SettingsError {
    let profiles = if has_inactive_documents { " for the active profiles" } else { "" };
    let clue = notices.first().map(|notice| format!(" ({notice})")).unwrap_or_default();
    SettingsError::new(format!(
        "found no policy under \"policies\", \"resilience4j\" or \"hystrix\"{profiles}{clue}"
    ))
}

/// The policies that the dialects have built so far, before validation.
#[derive(Default)]
struct Drafts {
    declared: IndexMap<String, Settings>,
    undeclared: Option<Settings>,
    /// The path of the Spring or Hystrix block behind each policy's part. The empty name is the undeclared one.
    origins: HashMap<(String, &'static str), String>,
}

impl Drafts {
    /// Sets a policy of tripline's own dialect.
    fn declare(&mut self, name: &str, settings: Settings) -> Result<(), SettingsError> {
        if name == DEFAULT {
            self.undeclared = Some(settings.clone());
        }
        *names::get_or_add(&mut self.declared, name)? = settings;
        Ok(())
    }

    fn note_origin(&mut self, name: &str, part: &'static str, path: &str) {
        self.origins.insert((name.to_owned(), part), path.to_owned());
    }

    fn finish(self, mut notices: Vec<Notice>) -> Result<Config, SettingsError> {
        let mut policies = IndexMap::new();
        for (name, settings) in self.declared {
            let settings = settings.validate().map_err(|error| error.under(&name))?;
            policies.insert(name, settings);
        }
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
        Ok(Config { policies, undeclared, notices })
    }
}

/// The state that the dialects share while a config is read.
struct Reader<'a> {
    placeholders: Placeholders<'a>,
    notices: Vec<Notice>,
    inherited_bytes: usize,
}

impl Reader<'_> {
    fn notice(&mut self, path: &str, message: &str) {
        self.notices.push(Notice::new(path, message));
    }

    /// Gives a notice for an unknown key, with the likeliest of the `known` ones.
    fn unknown(&mut self, path: &str, word: &str, known: &[&str]) {
        // Finding a suggestion is slow, and nobody reads this many notices.
        const MAX_SUGGESTIONS: usize = 200;
        if word.contains(':') {
            self.notice(path, "unknown key, ignored; a space must follow the colon");
        } else if self.notices.len() < MAX_SUGGESTIONS
            && let Some(name) = nearest(word, known.iter().copied())
        {
            self.notice(path, &format!("unknown key, ignored; did you mean \"{name}\"?"));
        } else {
            self.notice(path, "unknown key, ignored");
        }
    }
}
