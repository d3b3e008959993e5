//! What is wrong with a setting, and where.

use super::schema::{Allowed, Key};
use crate::base::text::{OneLine, is_maven_token, listed, nearest, same_word};
use crate::base::value::Value;

/// The names that other libraries give to a setting, with its part and its key here.
const SYNONYMS: [(&[&str], &str, &str); 7] = [
    (&["retries", "maxRetries", "attempts", "tries"], "retry", "maxAttempts"),
    (&["timeout", "timeoutMs"], "timeLimiter", "timeoutDuration"),
    (&["deadline"], "timeLimiter", "totalDuration"),
    (&["concurrency", "maxConcurrent"], "bulkhead", "maxConcurrentCalls"),
    (&["resetTimeout", "halfOpenAfter"], "circuitBreaker", "waitDurationInOpenState"),
    (&["errorThresholdPercentage"], "circuitBreaker", "failureRateThreshold"),
    (&["volumeThreshold"], "circuitBreaker", "minimumNumberOfCalls"),
];

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", if path.is_empty() { "settings" } else { path })]
pub struct SettingsError {
    path: String,
    problem: String,
}

impl SettingsError {
    /// A problem with no path yet. [`under`](Self::under) adds one.
    pub fn new(problem: impl AsRef<str>) -> Self {
        Self::at("", problem.as_ref())
    }

    /// A problem with the key at `path`.
    pub(crate) fn at(path: &str, problem: &str) -> Self {
        Self { path: OneLine(path).to_string(), problem: problem.to_owned() }
    }

    /// The dotted path of the key, such as `retry.maxAttempts`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What was written, and what is allowed.
    pub fn problem(&self) -> &str {
        &self.problem
    }

    /// Prefixes the path with `key`.
    #[must_use]
    pub fn under(mut self, key: &str) -> Self {
        let dot = if self.path().is_empty() { "" } else { "." };
        self.path = format!("{}{dot}{}", OneLine(key), self.path());
        self
    }

    /// Names the file or variable that the key comes from, unless it is the config's main file.
    pub(crate) fn written_in(mut self, source: Option<&str>) -> Self {
        if let Some(source) = source {
            self.problem += &format!(" (in {})", OneLine(source));
        }
        self
    }

    /// The message to print after a file's name. It omits the `settings:` prefix of an error with no path.
    pub fn without_subject(&self) -> String {
        if self.path().is_empty() { self.problem().to_owned() } else { self.to_string() }
    }

    pub(crate) fn not_allowed(value: &Value, allowed: &Allowed) -> Self {
        let help = match (value, allowed) {
            (Value::Text(text), _) if matches!(text.trim().as_bytes(), [b'"' | b'\'', .., b'"' | b'\'']) => {
                "; remove the quotes, which are part of the value here"
            }
            (Value::Text(text), _) if is_maven_token(text) => {
                "; Maven replaces this token when it builds, so load the copy in target/classes"
            }
            (Value::Number(_), Allowed::Text | Allowed::HeaderValue) => "; put the number in quotes",
            (Value::Text(_), Allowed::Names) => ", each without spaces, quotes or brackets",
            _ => "",
        };
        Self::new(format!("got {value}, but it must be {allowed}{help}"))
    }

    pub(crate) fn unknown_key(written: &str, keys: &[Key]) -> Self {
        let names = || keys.iter().map(|key| key.name);
        let synonym = SYNONYMS.iter().find(|(words, ..)| words.iter().any(|word| same_word(word, written)));
        let help = match (synonym, nearest(written, names())) {
            (Some((_, _, key)), _) if names().any(|name| name == *key) => format!("did you mean \"{key}\"?"),
            (Some((_, part, key)), _) => format!("did you mean \"{key}\" inside {part}?"),
            (None, Some(name)) => format!("did you mean \"{name}\"?"),
            (None, None) => format!("the keys here are {}", listed(names())),
        };
        Self::new(format!("unknown key; {help}")).under(written)
    }
}
