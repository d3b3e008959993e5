//! Why a call did not succeed, in the terms that every host reports.

use std::fmt;

use crate::base::text::OneLine;
use crate::base::time::Nanos;
use crate::base::words::words;

words! {
    /// The stable code that callers switch on.
    ErrorCode {
        /// An error that is not tripline's.
        Unknown = "UNKNOWN",
        /// The circuit breaker refused the call.
        CircuitBreakerOpen = "CIRCUIT_BREAKER_OPEN",
        /// The bulkhead refused the call.
        BulkheadFull = "BULKHEAD_FULL",
        /// The rate limiter, or a pause that the server asked for, refused the call.
        RateLimited = "RATE_LIMITED",
        /// The last attempt timed out, or the deadline passed.
        Timeout = "TIMEOUT",
        /// The failure was retryable and retrying gave up, or the policy is draining.
        ServiceUnavailable = "SERVICE_UNAVAILABLE",
    }
}

impl ErrorCode {
    /// Whether a part of the policy turned the call away.
    pub const fn is_refusal(self) -> bool {
        matches!(self, Self::CircuitBreakerOpen | Self::BulkheadFull | Self::RateLimited)
    }
}

/// Why no further attempt was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A part of the policy refused it.
    Refused,
    /// The failure is not one that is retried.
    NotRetryable,
    /// Every attempt was used.
    AttemptsUsed,
    /// The request is not idempotent, and may have reached the upstream.
    NotIdempotent,
    /// The request's body cannot be replayed.
    BodyNotReplayable,
    /// The server asked for a wait over `maxRetryAfter`.
    ServerWaitTooLong,
    /// The next wait would end past the deadline.
    NoTimeLeft,
    /// The deadline passed.
    DeadlinePassed,
    /// The retry budget is spent.
    BudgetSpent,
    /// A nested policy ended the last attempt, and its error knows nothing of those before.
    Nested,
    /// The body broke or stalled after the response had begun.
    BodyFailed,
}

impl Reason {
    fn explanation(self) -> Option<&'static str> {
        Some(match self {
            Self::Refused | Self::NotRetryable | Self::AttemptsUsed => return None,
            Self::NotIdempotent => "the request is not idempotent, so it is not sent again",
            Self::BodyNotReplayable => "the request's body cannot be replayed",
            Self::ServerWaitTooLong => "the server's wait is over maxRetryAfter",
            Self::NoTimeLeft => "the next wait would end past the deadline",
            Self::DeadlinePassed => "the deadline passed",
            Self::BudgetSpent => "the retry budget is spent",
            Self::Nested => "a nested policy ended the call",
            Self::BodyFailed => "the response's body did not arrive",
        })
    }
}

/// A part's answer that a call may not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the call was refused: {code}")]
pub struct Refusal {
    /// Which part refused.
    pub code: ErrorCode,
    /// How long until a call would be admitted, where that is known.
    pub retry_after: Option<Nanos>,
}

/// A call that let its caller down. The host runs the fallback, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What to tell the caller.
    pub code: ErrorCode,
    /// Why there was no further attempt.
    pub reason: Reason,
    /// The attempts made, a hedge included.
    pub attempts: u32,
    /// When to come back, where that is known.
    pub retry_after: Option<Nanos>,
    /// Whether any attempt may have reached the upstream.
    pub may_have_executed: bool,
    /// Whether, without a fallback, the caller gets the last attempt's own response or error instead.
    pub keeps_result: bool,
    /// The status that `chaos` injected in place of the last attempt.
    pub injected_status: Option<u16>,
}

impl Failure {
    /// The failure behind an error that a host made earlier, as far as the error shows it.
    pub const fn of_error(
        code: ErrorCode,
        attempts: u32,
        retry_after: Option<Nanos>,
        may_have_executed: bool,
    ) -> Self {
        Self {
            code,
            reason: Reason::Refused,
            attempts,
            retry_after,
            may_have_executed,
            keeps_result: false,
            injected_status: None,
        }
    }

    /// Whether the call used retries that a caller further out should not multiply. A proxy or a server then
    /// marks the last response that it passes on with `x-tripline-error: SERVICE_UNAVAILABLE`.
    pub fn ran_out_of_retries(&self) -> bool {
        self.code == ErrorCode::ServiceUnavailable
            && (self.attempts > 1 || self.reason == Reason::BudgetSpent)
    }

    /// The message of the error, for the policy with this name.
    pub fn message(&self, policy: &str) -> String {
        format!("{}: {self}", OneLine(policy))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.code {
            ErrorCode::Unknown => "the call failed",
            ErrorCode::CircuitBreakerOpen => "the circuit breaker is open",
            ErrorCode::BulkheadFull => "the bulkhead is full",
            ErrorCode::RateLimited => "the rate limit is reached",
            ErrorCode::Timeout => "timed out",
            ErrorCode::ServiceUnavailable if self.attempts == 0 => "the policy is draining",
            ErrorCode::ServiceUnavailable => "gave up",
        })?;
        match self.attempts {
            0 => {}
            1 => f.write_str(" after 1 attempt")?,
            attempts => write!(f, " after {attempts} attempts")?,
        }
        if let Some(status) = self.injected_status {
            write!(f, " (chaos injected a {status})")?;
        }
        self.reason.explanation().map_or(Ok(()), |why| write!(f, ": {why}"))
    }
}
