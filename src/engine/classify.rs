//! What an outcome means under a policy's settings.

use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::settings::{CircuitBreaker, Exception, Retry, RetryAfterScope, Settings, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Judgement {
    pub verdict: Verdict,
    /// Whether the retry part wants another attempt, if one is safe and allowed.
    pub retryable: bool,
    /// Whether the caller was let down, so that a fallback should run. A 404 lets nobody down.
    pub unserved: bool,
    /// Whether the upstream may have acted on the attempt, so that an unsafe call is not sent again.
    pub may_have_executed: bool,
}

impl Judgement {
    pub const SUCCESS: Self =
        Self { verdict: Verdict::Success, retryable: false, unserved: false, may_have_executed: true };
}

#[inline]
fn is_listed(list: &[Exception], outcome: &Outcome<'_>) -> bool {
    !list.is_empty() && list.iter().any(|exception| exception.matches(outcome))
}

fn has_status(list: &[Status], status: u16) -> bool {
    list.iter().any(|listed| listed.matches(status))
}

/// The caller sent or expected the wrong thing; the upstream had no part in it.
fn is_validation_error(outcome: &Outcome<'_>) -> bool {
    outcome.error_name == "ZodError" || outcome.error_name.ends_with("ValidationError")
}

/// The upstream had no part in the outcome, so no list of the breaker's or the retry's applies.
fn is_local(outcome: &Outcome<'_>) -> bool {
    matches!(outcome.kind, Kind::Refused | Kind::Cancelled | Kind::Mistake)
}

/// A policy further in has retried already, be it in this process or behind the response.
fn gave_up(outcome: &Outcome<'_>) -> bool {
    outcome.kind == Kind::GaveUp || outcome.hints.gave_up
}

/// A healthy server asks the client to come back later.
fn asks_to_wait(outcome: &Outcome<'_>) -> bool {
    match outcome.status {
        Some(408 | 425 | 429) => true,
        Some(403 | 413) => outcome.hints.retry_after.is_some(),
        _ => false,
    }
}

fn default_verdict(outcome: &Outcome<'_>) -> Verdict {
    match (outcome.kind, outcome.status) {
        _ if is_local(outcome) => Verdict::Ignored,
        _ if gave_up(outcome) => Verdict::Failure,
        _ if asks_to_wait(outcome) => Verdict::Ignored,
        (_, Some(500..)) => Verdict::Failure,
        (_, Some(_)) | (Kind::Returned, None) => Verdict::Success,
        (Kind::Bug, None) => Verdict::Ignored,
        (Kind::Error, None) if is_validation_error(outcome) => Verdict::Ignored,
        _ => Verdict::Failure,
    }
}

fn is_transient(outcome: &Outcome<'_>, default: Verdict) -> bool {
    match outcome.status {
        Some(status) => asks_to_wait(outcome) || matches!(status, 500 | 502 | 503 | 504 | 529),
        None => outcome.kind != Kind::Untrusted && default == Verdict::Failure,
    }
}

/// The verdict on an outcome that the breaker does not ignore.
fn breaker_verdict(settings: &CircuitBreaker, outcome: &Outcome<'_>, default: Verdict) -> Verdict {
    let unless_listed = if default == Verdict::Failure { Verdict::Success } else { default };
    let recorded = &settings.record_exceptions;
    if let (Some(statuses), Some(status)) = (&settings.failure_statuses, outcome.status) {
        if has_status(statuses, status) { Verdict::Failure } else { unless_listed }
    } else if is_listed(recorded, outcome) {
        Verdict::Failure
    } else if !recorded.is_empty() && !gave_up(outcome) && recorded.iter().all(Exception::is_well_known) {
        unless_listed
    } else {
        default
    }
}

fn is_retried(settings: &Retry, outcome: &Outcome<'_>, is_transient: bool) -> bool {
    if let Some(retry) = outcome.retry {
        return retry;
    }
    let is_judged_no_failure = matches!(outcome.verdict, Some(Verdict::Success | Verdict::Ignored));
    if is_local(outcome) || gave_up(outcome) || is_judged_no_failure {
        false
    } else if outcome.verdict.is_some() && outcome.kind == Kind::Returned && outcome.status < Some(300) {
        // The settings know nothing of a failure that only the classifier can see.
        true
    } else if is_listed(&settings.ignore_exceptions, outcome) {
        false
    } else if let Some(should_retry) = outcome.hints.should_retry {
        should_retry
    } else if let (Some(statuses), Some(status)) = (&settings.retry_statuses, outcome.status) {
        has_status(statuses, status)
    } else if settings.retry_exceptions.is_empty() {
        is_transient
    } else {
        is_listed(&settings.retry_exceptions, outcome)
    }
}

impl Settings {
    #[inline]
    pub(crate) fn judge(&self, outcome: &Outcome<'_>) -> Judgement {
        if outcome.is_plain_success() { Judgement::SUCCESS } else { self.judge_in_full(outcome) }
    }

    fn judge_in_full(&self, outcome: &Outcome<'_>) -> Judgement {
        let default = default_verdict(outcome);
        let is_transient = is_transient(outcome, default);
        let breaker = if is_local(outcome) { None } else { self.circuit_breaker.as_ref() };
        let is_ignored = breaker.is_some_and(|breaker| is_listed(&breaker.ignore_exceptions, outcome));
        let verdict = match (outcome.verdict, breaker) {
            (Some(verdict), _) => verdict,
            (None, Some(_)) if is_ignored => Verdict::Ignored,
            (None, Some(breaker)) => breaker_verdict(breaker, outcome, default),
            (None, None) => default,
        };
        let retryable = self.retry.as_ref().is_some_and(|retry| is_retried(retry, outcome, is_transient));
        let is_excused = outcome.verdict.is_some() || is_ignored;
        let is_fault = matches!(outcome.kind, Kind::Refused | Kind::Bug | Kind::Untrusted)
            || is_transient
            || outcome.status >= Some(500);
        Judgement {
            verdict,
            retryable,
            unserved: verdict == Verdict::Failure || retryable || (is_fault && !is_excused),
            may_have_executed: self.may_have_executed(outcome),
        }
    }

    /// How a call that has run for `elapsed` fails, if it cannot sit out a server's wait that is not for a retry,
    /// such as the one before a redirect is followed.
    pub fn refuses_wait(&self, wait: Nanos, elapsed: Nanos) -> Option<Failure> {
        let longest = self.retry.as_ref().map_or(Retry::new().max_retry_after, |retry| retry.max_retry_after);
        let reason = if wait > longest {
            Reason::ServerWaitTooLong
        } else if elapsed + wait >= self.total_duration() {
            Reason::NoTimeLeft
        } else {
            return None;
        };
        Some(Failure { reason, ..Failure::of_error(ErrorCode::ServiceUnavailable, 1, Some(wait), true) })
    }

    /// Whether the headers of a response with this status can change a decision. Reading them has a cost.
    #[inline]
    pub fn wants_hints(&self, status: u16) -> bool {
        status >= 400
            || self.retry.as_ref().is_some_and(|retry| {
                retry.retry_after_scope == RetryAfterScope::Policy
                    || retry.retry_statuses.as_ref().is_some_and(|statuses| has_status(statuses, status))
            })
    }
}
