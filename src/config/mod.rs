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
mod named;
mod own;
mod placeholders;
mod profiles;
mod spring;
#[cfg(feature = "text")]
mod text;
mod walk;

use std::fmt;

#[cfg(feature = "file")]
pub use file::LoadError;
pub(crate) use named::Index;
use named::Named;
use placeholders::Placeholders;
#[cfg(feature = "text")]
pub use text::{Format, parse_tree};

use crate::base::text::{OneLine, nearest, same_word};
use crate::base::value::Value;
use crate::settings::{Settings, SettingsError, ValidSettings};

/// The most policies that a config may name.
pub const MAX_POLICIES: usize = 10_000;
/// The name whose settings go to the names that a config does not declare.
const DEFAULT: &str = "default";

/// What a config is read with: variables for its placeholders, and the active profiles.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    variables: Vec<(String, String)>,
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
    /// What becomes of it.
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
    policies: Named<ValidSettings>,
    undeclared: Option<ValidSettings>,
    notices: Vec<Notice>,
}

impl Config {
    /// Reads a document, or a list of documents of which the later ones win.
    pub fn read(tree: &Value, environment: &Environment) -> Result<Self, SettingsError> {
        let mut notices = Vec::new();
        let documents = profiles::active_documents(tree, environment, &mut notices)?;
        let placeholders = Placeholders::new(&documents, environment);
        let mut cx = Reading { placeholders, notices, inherited_bytes: 0 };

        let (mut own, mut spring, mut hystrix) =
            (own::Dialect::default(), spring::Dialect::default(), hystrix::Dialect::default());
        walk::leaves(&documents, &mut |leaf| {
            let (root, below) = leaf.segments.split_first().unwrap_or((&"", &[]));
            if same_word(root, own::ROOT) {
                own.take(leaf.checked()?, below)
            } else if same_word(root, spring::ROOT) {
                spring.take(leaf.checked()?, below, &mut cx)
            } else if same_word(root, hystrix::ROOT) {
                hystrix.take(leaf.checked()?, below, &mut cx)
            } else {
                own.take_unrelated(root, below);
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
            if drafts.declared.get(name).is_some() {
                return Err(SettingsError::at(name, "this name is given twice"));
            }
            drafts.declare(name, settings)?;
        }
        drafts.finish(Vec::new())
    }

    /// The settings for a name: its own, or else the defaults. With neither, the error lists the known names.
    pub fn get(&self, name: &str) -> Result<&ValidSettings, SettingsError> {
        self.find(name).ok_or_else(|| {
            let problem = format!("there is no such policy and no default; {}", self.policies.choices(name));
            SettingsError::at(name, &problem)
        })
    }

    /// The same, without the cost of an error.
    pub fn find(&self, name: &str) -> Option<&ValidSettings> {
        self.policies.get(name).or(self.undeclared.as_ref())
    }

    /// Whether the config names this policy.
    pub fn declares(&self, name: &str) -> bool {
        self.policies.get(name).is_some()
    }

    /// The declared policies.
    pub fn policies(&self) -> impl Iterator<Item = (&str, &ValidSettings)> {
        self.policies.iter()
    }

    /// The settings of any name that is not declared.
    pub fn undeclared(&self) -> Option<&ValidSettings> {
        self.undeclared.as_ref()
    }

    /// What deserves a look.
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

/// An empty file is most often one that is being written, so it must not replace a good config.
fn nothing_found(notices: &[Notice], has_inactive_documents: bool) -> SettingsError {
    let profiles = if has_inactive_documents { " for the active profiles" } else { "" };
    let clue = notices.first().map(|notice| format!(" ({notice})")).unwrap_or_default();
    SettingsError::new(format!(
        "found no policy under \"policies\", \"resilience4j\" or \"hystrix\"{profiles}{clue}"
    ))
}

/// The policies as far as the dialects have built them.
#[derive(Default)]
struct Drafts {
    declared: Named<Settings>,
    undeclared: Option<Settings>,
    /// Where the other dialects' blocks are, by part and name. The empty name is the undeclared one.
    origins: Index,
    origin_paths: Vec<String>,
}

impl Drafts {
    /// Sets a policy of our own dialect.
    fn declare(&mut self, name: &str, settings: Settings) -> Result<(), SettingsError> {
        if name == DEFAULT {
            self.undeclared = Some(settings.clone());
        }
        *self.declared.entry(name)? = settings;
        Ok(())
    }

    fn note_origin(&mut self, name: &str, part: &str, path: &str) {
        self.origins.insert([part, name].join(".").into(), self.origin_paths.len());
        self.origin_paths.push(path.to_owned());
    }

    fn finish(self, mut notices: Vec<Notice>) -> Result<Config, SettingsError> {
        let policies = self.declared.try_map(Settings::validate)?;
        let undeclared = self.undeclared.map(Settings::validate).transpose()?;

        let unlisted = undeclared.as_ref().filter(|settings| policies.get(DEFAULT) != Some(settings));
        for (name, settings) in policies.iter().chain(unlisted.map(|settings| ("", settings))) {
            conflicts::find(settings, &mut |part, key, message| {
                let path = match self.origins.get([part, name].join(".").as_str()) {
                    Some(at) => format!("{}.{key}", self.origin_paths[*at]),
                    None => format!("policies.{}.{part}.{key}", if name.is_empty() { DEFAULT } else { name }),
                };
                notices.push(Notice::new(&path, message));
            });
        }
        Ok(Config { policies, undeclared, notices })
    }
}

/// What the dialects share while a config is read.
struct Reading<'a> {
    placeholders: Placeholders<'a>,
    notices: Vec<Notice>,
    inherited_bytes: usize,
}

impl Reading<'_> {
    fn notice(&mut self, path: &str, message: &str) {
        self.notices.push(Notice::new(path, message));
    }

    fn unknown(&mut self, path: &str, word: &str, known: &[&str]) {
        if word.contains(':') {
            return self.notice(path, "unknown key, ignored; a space must follow the colon");
        }
        // The search is slow beside all else that a key costs, and nobody reads further.
        const MOST_SUGGESTIONS: usize = 200;
        match (self.notices.len() < MOST_SUGGESTIONS).then(|| nearest(word, known.iter().copied())).flatten()
        {
            Some(name) => self.notice(path, &format!("unknown key, ignored; did you mean \"{name}\"?")),
            None => self.notice(path, "unknown key, ignored"),
        }
    }
}
