//! Selecting errors by name. Well-known Java classes stand for the same kind of failure in any host.

use super::Status;
use super::scalar::{Item, Scalar};
use crate::base::outcome::{Kind, Outcome};
use crate::base::value::Value;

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
    Connection,
    /// A connection's failure, or the client's own timeout.
    Io,
    Status(Status),
    ErrorStatus,
    /// Whatever an HTTP client throws: `Io` or `ErrorStatus`.
    Http,
}

/// A class of the same name in any other package is the application's own.
const PACKAGES: &str = "java. javax. jakarta. org.springframework. feign. io.netty. reactor. org.apache.";

const CLASSES: [(Meaning, &str); 8] = [
    (Meaning::Anything, "Throwable Exception RuntimeException"),
    (
        Meaning::Timeout,
        "TimeoutException SocketTimeoutException HttpTimeoutException HttpConnectTimeoutException \
         ConnectTimeoutException ReadTimeoutException WriteTimeoutException InterruptedIOException",
    ),
    (
        Meaning::Connection,
        "ConnectException SocketException UnknownHostException NoRouteToHostException ClosedChannelException \
         HttpHostConnectException NoHttpResponseException PrematureCloseException",
    ),
    (
        Meaning::Io,
        "IOException UncheckedIOException ResourceAccessException WebClientRequestException RetryableException \
         ProcessingException",
    ),
    (Meaning::Status(Status::Class(4)), "HttpClientErrorException FeignClientException ClientErrorException"),
    (Meaning::Status(Status::Class(5)), "HttpServerErrorException FeignServerException ServerErrorException"),
    (
        Meaning::ErrorStatus,
        "HttpStatusCodeException RestClientResponseException WebClientResponseException \
         ResponseStatusException WebApplicationException",
    ),
    (Meaning::Http, "RestClientException WebClientException FeignException"),
];

fn simple_name(class: &str) -> &str {
    class.rsplit(['.', '$']).next().unwrap_or(class)
}

fn meaning_of(class: &str) -> Option<Meaning> {
    if !PACKAGES.split(' ').any(|package| class.starts_with(package)) {
        return None;
    }
    let name = simple_name(class);
    let by_class = CLASSES.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
    // Spring's and Feign's exceptions nest a class for each status.
    by_class.map(|(meaning, _)| *meaning).or_else(|| Status::named(name).map(Meaning::Status))
}

impl Meaning {
    fn covers(self, outcome: &Outcome<'_>) -> bool {
        match self {
            Self::Anything => match outcome.kind {
                Kind::Returned => matches!(outcome.status, Some(408 | 425 | 429 | 500..)),
                Kind::Mistake => false,
                _ => true,
            },
            Self::Timeout => matches!(outcome.kind, Kind::Timeout | Kind::Deadline),
            Self::Connection => matches!(outcome.kind, Kind::Transport | Kind::Unsent),
            Self::Io => {
                Self::Connection.covers(outcome) || matches!(outcome.kind, Kind::Timeout | Kind::Untrusted)
            }
            Self::Status(wanted) => outcome.status.is_some_and(|status| wanted.matches(status)),
            Self::ErrorStatus => outcome.status >= Some(400),
            Self::Http => Self::Io.covers(outcome) || Self::ErrorStatus.covers(outcome),
        }
    }
}

impl Exception {
    /// The name as it is written.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name without its package or enclosing class.
    pub fn simple_name(&self) -> &str {
        simple_name(&self.name)
    }

    /// Whether this is a well-known class, as opposed to a name that errors are compared with.
    pub fn is_well_known(&self) -> bool {
        self.meaning.is_some()
    }

    pub(crate) fn is_catch_all(&self) -> bool {
        self.meaning == Some(Meaning::Anything)
    }

    pub(crate) fn matches(&self, outcome: &Outcome<'_>) -> bool {
        let is_named = |name: &str| !name.is_empty() && (self.name == name || self.simple_name() == name);
        self.meaning.is_some_and(|meaning| meaning.covers(outcome))
            || is_named(outcome.error_name)
            || outcome.error_classes.split(' ').any(is_named)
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

    fn text_bytes(&self) -> usize {
        self.name.len()
    }
}

impl Item for Exception {}
