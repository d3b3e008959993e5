//! What the errors and requests of JavaScript's clients mean.
//!
//! A host copies the facts out of an error, and [`table`] says what they mean. Rust's errors have types, so
//! its host needs no table to build an [`Outcome`].

mod rule;
mod table;

use self::rule::{Meaning, meaning_in};
use crate::base::outcome::{Kind, Outcome};
use crate::http::Request;

/// The facts of one error. What it lacks is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ErrorFacts<'a> {
    /// Its name, or else that of its class.
    pub name: &'a str,
    /// The classes that it is an instance of, separated by spaces.
    pub classes: &'a str,
    /// The names of its fields, separated by spaces. These survive a minifier, as classes do not.
    pub fields: &'a str,
    /// Its code, such as `ECONNRESET`, a SQLSTATE or the number of a gRPC status.
    pub code: &'a str,
    /// Its message, or the start of a long one.
    pub message: &'a str,
}

/// What an attempt threw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thrown<'a> {
    /// The error and then its causes, outermost first.
    pub chain: &'a [ErrorFacts<'a>],
    /// The status that the error shows.
    pub status: Option<u16>,
    /// Whether an earlier request of the attempt, such as one that was redirected, may have been sent. A
    /// refused connection then does not prove that nothing was.
    pub may_have_sent: bool,
    /// Whether the host knows that the error came from the HTTP client, and so is no bug in the work.
    pub is_from_client: bool,
}

impl Thrown<'_> {
    /// The outcome of the attempt. The host adds the error's name and classes, and the
    /// [`hints`](Outcome::hints) of any headers.
    pub fn outcome(&self) -> Outcome<'static> {
        self.outcome_of(self.meaning().unwrap_or(Meaning::Unknown))
    }

    fn meaning(&self) -> Option<Meaning> {
        let error = self.chain.first().copied().unwrap_or_default();
        if let Some(meaning) = meaning_in(table::DESPITE_STATUS, self.chain) {
            return Some(meaning);
        }
        if let Some(status @ 400..600) = self.status {
            return Some(Meaning::Status(status));
        }
        if let Some(meaning) = meaning_in(table::CLIENTS, self.chain) {
            return Some(meaning);
        }
        let is_bug = !self.is_from_client && table::BUGS.contains(&error.name);
        match self.status {
            Some(status @ 300..400) => Some(Meaning::Status(status)),
            // Beside a code, a 2xx is a response whose body failed.
            Some(status @ 200..300) if error.code.is_empty() => Some(Meaning::Status(status)),
            _ if is_bug => Some(Meaning::Bug),
            _ => None,
        }
    }

    fn outcome_of(&self, meaning: Meaning) -> Outcome<'static> {
        let never_left = !self.may_have_sent && self.status.is_none();
        let answered = |status| Outcome { status: Some(status), ..Outcome::of(Kind::Error) };
        match meaning {
            Meaning::Status(status) => answered(status),
            Meaning::Grpc(code) => Outcome::grpc(code),
            Meaning::Throttled => Outcome { unexecuted: true, ..answered(429) },
            Meaning::Conflict => {
                let mut outcome = answered(409);
                outcome.hints.should_retry = Some(true);
                outcome
            }
            Meaning::NotConnected if never_left => Outcome::of(Kind::Unsent),
            Meaning::NotConnected | Meaning::Transport => Outcome::of(Kind::Transport),
            Meaning::BadCertificate => Outcome { unexecuted: never_left, ..Outcome::of(Kind::Untrusted) },
            Meaning::ConnectTimeout => Outcome { unexecuted: never_left, ..Outcome::of(Kind::Timeout) },
            Meaning::Timeout => Outcome::of(Kind::Timeout),
            Meaning::CallersTimeout => Outcome { cut_short: true, ..Outcome::of(Kind::Timeout) },
            Meaning::Abort => Outcome { cut_short: true, ..Outcome::of(Kind::Cancelled) },
            Meaning::Mistake => Outcome::of(Kind::Mistake),
            Meaning::Bug => Outcome::of(Kind::Bug),
            Meaning::Unknown => Outcome::of(Kind::Error),
        }
    }
}

/// A request that a host saw a function send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeenRequest<'a> {
    /// Its method.
    pub method: &'a str,
    /// Its `Idempotency-Key` header.
    pub idempotency_key: &'a str,
    /// Its `User-Agent` header, or whatever else names the SDK that sent it.
    pub user_agent: &'a str,
    /// Whether its body was a stream.
    pub has_streamed_body: bool,
}

impl<'a> SeenRequest<'a> {
    /// What the request says about running the function again.
    pub fn request(&self) -> Request<'a> {
        if table::RESENDING_AGENTS.iter().any(|agent| self.user_agent.contains(agent)) {
            return Request::FUNCTION;
        }
        let is_drawn_anew =
            table::KEYS_DRAWN_ANEW.iter().any(|start| self.idempotency_key.starts_with(start));
        Request {
            idempotency_key: if is_drawn_anew { b"" } else { self.idempotency_key.as_bytes() },
            is_replayable: !self.has_streamed_body,
            ..Request::new(self.method)
        }
    }
}
