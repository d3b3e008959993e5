//! Selecting errors by name. Well-known Java classes stand for the same kind of failure in any host.

use super::Status;
use super::scalar::{Item, Scalar};
use crate::{Kind, Outcome, Value};

/// An entry of `recordExceptions`, `retryExceptions` or `ignoreExceptions`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    name: String,
    meaning: Option<Meaning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Anything,
    Timeout,
    Transport,
    Status(Status),
}

fn meaning_of(class: &str) -> Option<Meaning> {
    Some(match class {
        "java.lang.Throwable" | "java.lang.Exception" | "java.lang.RuntimeException" => Meaning::Anything,
        "java.util.concurrent.TimeoutException" => Meaning::Timeout,
        "java.io.IOException" => Meaning::Transport,
        "org.springframework.web.client.HttpServerErrorException" => Meaning::Status(Status::Class(5)),
        _ => return None,
    })
}

impl Exception {
    /// Whether this is a well-known class, as opposed to a name that errors are compared with.
    pub fn is_well_known(&self) -> bool {
        self.meaning.is_some()
    }

    pub(crate) fn matches(&self, outcome: &Outcome<'_>) -> bool {
        match self.meaning {
            Some(Meaning::Anything) => outcome.kind != Kind::Returned || outcome.status >= Some(500),
            Some(Meaning::Timeout) => matches!(outcome.kind, Kind::Timeout | Kind::Deadline),
            Some(Meaning::Transport) => {
                matches!(outcome.kind, Kind::Transport | Kind::Unsent | Kind::Timeout)
            }
            Some(Meaning::Status(wanted)) => outcome.status.is_some_and(|status| wanted.matches(status)),
            None => {
                let simple_name = self.name.rsplit(['.', '$']).next();
                self.name == outcome.error_name || simple_name == Some(outcome.error_name)
            }
        }
    }
}

impl From<&str> for Exception {
    fn from(name: &str) -> Self {
        Self { name: name.trim().to_owned(), meaning: meaning_of(name.trim()) }
    }
}

impl Scalar for Exception {
    fn read(value: &Value) -> Option<Self> {
        let Value::Text(name) = value else { return None };
        (!name.trim().is_empty()).then(|| name.as_str().into())
    }

    fn show(&self) -> Value {
        self.name.as_str().into()
    }
}

impl Item for Exception {}
