//! What a host reports about an attempt.

use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::time::Nanos;

/// How an attempt ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The work gave a value; with a status, an HTTP response.
    #[default]
    Returned,
    /// The work gave an error of no known kind; with a status, one that stands for a response.
    Error,
    /// The connection failed, and the request may have reached the upstream.
    Transport,
    /// The request provably never left: no connection was made, and no redirect came first.
    Unsent,
    /// The upstream's certificate was refused. Another attempt would meet the same one.
    Untrusted,
    /// The work reported a timeout of its own.
    Timeout,
    /// The policy's time limit, or the caller's, ended the attempt.
    Deadline,
    /// A nested policy, or a limit of the host itself, refused the call.
    Refused,
    /// A nested policy gave up retrying.
    GaveUp,
    /// Nobody waits for the result any more.
    Cancelled,
    /// The client refused the caller's own input, such as a malformed URL or header.
    Mistake,
    /// The work has a bug of its own, which says nothing of the upstream.
    Bug,
}

/// What an attempt says about the upstream's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The upstream did its job.
    Success,
    /// The upstream is at fault.
    Failure,
    /// Neither.
    Ignored,
}

/// What a response's headers ask of the client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// How long the server asks the client to wait.
    pub retry_after: Option<Nanos>,
    /// How long until a quota that is spent is renewed. It is read only for a policy that paces its callers.
    pub quota_reset: Option<Nanos>,
    /// The server's word on whether to retry. It never makes an unsafe call safe.
    pub should_retry: Option<bool>,
    /// Whether the response comes from a layer whose own retries ran out.
    pub gave_up: bool,
}

impl Hints {
    /// No hints.
    pub const NONE: Self = Self { retry_after: None, quota_reset: None, should_retry: None, gave_up: false };
}

/// The facts of an attempt. The policy's settings decide what they mean.
///
/// Start from a constructor, so that your code still builds when a fact is added:
///
/// ```
/// use tripline::{Hints, Nanos, Outcome};
///
/// let hints = Hints { retry_after: Some(Nanos::from_secs(2)), ..Hints::NONE };
/// let throttled = Outcome { hints, ..Outcome::response(429) };
/// assert_eq!(throttled.status, Some(429));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome<'a> {
    /// How it ended.
    pub kind: Kind,
    /// The HTTP status, if there was a response.
    pub status: Option<u16>,
    /// The error's name or type, which exception lists select on.
    pub error_name: &'a str,
    /// The classes that the error inherits from, separated by spaces. Exception lists select on these too.
    pub error_classes: &'a str,
    /// What the response's headers ask of the client.
    pub hints: Hints,
    /// The method of the request, if the error shows one.
    pub method: Option<&'a str>,
    /// The request's `Idempotency-Key` header, if the error shows one.
    pub idempotency_key: &'a [u8],
    /// Whether the request's body was a stream, which the attempt has used up.
    pub body_is_spent: bool,
    /// Whether the upstream is known not to have acted on the request, whatever the kind.
    pub unexecuted: bool,
    /// Whether the attempt had an earlier request answered, as by a redirect. That one may have been
    /// executed, whatever became of the last.
    pub follows_answer: bool,
    /// How a nested policy's call ended, if that is the work's error.
    pub nested: Option<Failure>,
    /// The verdict of the user's classifier, which overrides the settings.
    pub verdict: Option<Verdict>,
    /// Whether the user's classifier wants a retry. The call must still be safe to send again.
    pub retry: Option<bool>,
    /// Whether the client gave up because of its caller's abort or deadline. The attempt is then a
    /// failure only if it was abnormally slow.
    pub cut_short: bool,
}

impl<'a> Outcome<'a> {
    /// An outcome of this kind, about which nothing more is known.
    pub const fn of(kind: Kind) -> Self {
        Self {
            kind,
            status: None,
            error_name: "",
            error_classes: "",
            hints: Hints::NONE,
            method: None,
            idempotency_key: b"",
            body_is_spent: false,
            unexecuted: false,
            follows_answer: false,
            nested: None,
            verdict: None,
            retry: None,
            cut_short: false,
        }
    }

    /// The work gave a value.
    pub const fn success() -> Self {
        Self::of(Kind::Returned)
    }

    /// The work gave an error with this name.
    pub const fn error(name: &'a str) -> Self {
        Self { error_name: name, ..Self::of(Kind::Error) }
    }

    /// The work gave an HTTP response. Add its [`hints`](Self::hints) if
    /// [`wants_hints`](crate::Settings::wants_hints) says that they matter.
    pub const fn response(status: u16) -> Self {
        Self { status: Some(status), ..Self::success() }
    }

    /// The caller has already decided what the attempt means.
    pub const fn judged(verdict: Verdict) -> Self {
        let kind = if matches!(verdict, Verdict::Success) { Kind::Returned } else { Kind::Error };
        Self { verdict: Some(verdict), ..Self::of(kind) }
    }

    /// The work failed with the error of a nested policy.
    pub const fn nested(failure: Failure) -> Self {
        let kind = match failure.code {
            ErrorCode::CircuitBreakerOpen | ErrorCode::BulkheadFull | ErrorCode::RateLimited => Kind::Refused,
            ErrorCode::ServiceUnavailable if failure.attempts == 0 => Kind::Refused,
            // A policy that only limits time has not given up on anything.
            ErrorCode::Timeout if failure.attempts <= 1 => Kind::Timeout,
            ErrorCode::Timeout | ErrorCode::ServiceUnavailable => Kind::GaveUp,
            ErrorCode::Unknown => Kind::Error,
        };
        Self { nested: Some(failure), ..Self::of(kind) }
    }

    /// Whether the attempt may have reached the upstream.
    #[inline]
    pub(crate) fn may_have_executed(&self) -> bool {
        !(self.unexecuted || matches!(self.kind, Kind::Unsent | Kind::Refused))
            || self.follows_answer
            || self.nested.is_some_and(|nested| nested.may_have_executed)
    }

    #[inline]
    pub(crate) fn is_timeout(&self) -> bool {
        matches!(self.kind, Kind::Deadline | Kind::Timeout)
    }

    /// Whether this side stopped waiting, so that the attempt has no answer.
    #[inline]
    pub(crate) fn has_given_up(&self) -> bool {
        self.is_timeout() || self.cut_short || self.kind == Kind::Cancelled
    }

    /// How a call ends whose only attempt failed like this, and is not retried.
    #[inline]
    pub(crate) fn sole_failure(&self) -> Failure {
        Failure {
            code: ErrorCode::Unknown,
            reason: Reason::NotRetryable,
            attempts: 1,
            retry_after: self.hints.retry_after,
            may_have_executed: self.may_have_executed(),
            keeps_result: true,
            injected_status: None,
        }
    }

    /// Whether this is a value with nothing attached that settings could select on.
    #[inline]
    pub(crate) fn is_plain_success(&self) -> bool {
        self.kind == Kind::Returned && self.status.is_none() && self.verdict.is_none() && self.retry.is_none()
    }
}
