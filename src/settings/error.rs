//! What is wrong with a setting, and where.

use super::schema::{Allowed, Key};
use crate::Value;
use crate::text::{OneLine, nearest};

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", if path.is_empty() { "settings" } else { path })]
pub struct SettingsError {
    /// The dotted path of the key, such as `retry.maxAttempts`.
    pub path: String,
    /// What was written, and what is allowed.
    pub problem: String,
}

impl SettingsError {
    /// A problem with the value at hand. [`under`](Self::under) adds the place.
    pub fn new(problem: impl Into<String>) -> Self {
        Self { path: String::new(), problem: problem.into() }
    }

    /// The same problem, seen from the map that holds `key`.
    #[must_use]
    pub fn under(mut self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.path = format!("{}{dot}{}", OneLine(key), self.path);
        self
    }

    /// The message for use after a file's name, which stands in for a missing path.
    pub fn without_subject(&self) -> String {
        if self.path.is_empty() { self.problem.clone() } else { self.to_string() }
    }

    pub(crate) fn not_allowed(value: &Value, allowed: &Allowed) -> Self {
        let help = match (value, allowed) {
            (Value::Text(text), _) if matches!(text.trim().as_bytes(), [b'"' | b'\'', .., b'"' | b'\'']) => {
                "; remove the quotes, which are part of the value here"
            }
            (Value::Number(_), Allowed::Text | Allowed::HeaderValue) => "; put the number in quotes",
            _ => "",
        };
        Self::new(format!("got {value}, but it must be {allowed}{help}"))
    }

    pub(crate) fn unknown_key(written: &str, keys: &[Key]) -> Self {
        let names = || keys.iter().map(|key| key.name);
        let help = match nearest(written, &mut names()) {
            Some(name) => format!("did you mean \"{name}\"?"),
            None => format!("the keys here are {}", names().collect::<Vec<_>>().join(", ")),
        };
        Self::new(format!("unknown key; {help}")).under(written)
    }
}
