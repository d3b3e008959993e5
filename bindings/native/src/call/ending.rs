//! From an attempt's result to the end of its call.

use std::fmt::{self, Display};
use std::ops::ControlFlow;

use tripline::host::{Body, Ending, Step};
use tripline::{ErrorCode, Event, Failure, Outcome};

use super::ActiveCall;
use crate::classify::Cause;
use crate::{Details, Error, Policy};

/// How a call ended, before any fallback.
pub(crate) enum Ended<T, E> {
    Served(Result<T, E>),
    Failed {
        details: Details<E>,
        /// What the caller gets instead of the error, unless there is a fallback.
        value: Option<T>,
    },
}

impl<T, E> Ended<T, E> {
    #[inline(always)]
    pub fn into_result(self) -> Result<T, Error<E>> {
        match self {
            Self::Served(result) => result.map_err(Error::Inner),
            Self::Failed { details, value } => value.ok_or_else(|| Error::new(details)),
        }
    }

    /// Breaks with the result if no fallback is due, and otherwise starts one with the error to give it.
    #[inline]
    pub fn into_fallback(self, policy: &Policy) -> ControlFlow<Result<T, Error<E>>, Error<E>> {
        let Self::Failed { details, .. } = self else { return ControlFlow::Break(self.into_result()) };
        policy.fallback_started(details.failure.code);
        ControlFlow::Continue(Error::new(details))
    }
}

impl Policy {
    #[inline]
    pub(crate) fn fallback_started(&self, code: ErrorCode) {
        self.shared.tell(|| Event::Fallback(code));
    }

    #[inline]
    pub(crate) fn fallback_ended(&self, succeeded: bool) {
        if !(succeeded && self.shared.shards.count_fallback()) {
            // This only moves a counter, so the fast path can stay open.
            self.shared.lock().core.fallback_ended(succeeded);
        }
    }
}

/// What is kept of a call's last result. A value is not kept: a response would hold its connection during the wait.
pub(super) struct LastResult<E> {
    error: Option<E>,
    status: Option<u16>,
}

impl<E: Display + 'static> LastResult<E> {
    pub const NONE: Self = Self { error: None, status: None };

    /// Reports a result to its call, with the result as the cause for any log line.
    #[inline]
    pub fn report<T>(
        &mut self,
        call: &mut ActiveCall<&Policy>,
        attempt: u32,
        result: &Result<T, E>,
        outcome: &Outcome<'_>,
        body: Option<Body>,
    ) -> Step {
        self.status = outcome.status;
        match result {
            Ok(_) => call.report(attempt, outcome, body, &Status(outcome.status)),
            Err(error) => call.report(attempt, outcome, body, &Cause(error)),
        }
    }

    /// Ends the call with a result that was just reported, or keeps its error and goes on, as `step` says.
    #[inline]
    pub fn keep<T>(
        &mut self,
        call: &ActiveCall<&Policy>,
        result: Result<T, E>,
        step: Step,
    ) -> ControlFlow<Ended<T, E>, Step> {
        let failure = match step {
            Step::End(Ending::Failed(failure)) | Step::Answered(Ending::Failed(failure)) => Some(failure),
            Step::End(_) | Step::Answered(_) => return ControlFlow::Break(Ended::Served(result)),
            _ => None,
        };
        self.error = None;
        let value = result.map_err(|error| self.error = Some(error)).ok();
        match failure {
            Some(failure) => ControlFlow::Break(self.fail(call, failure, value)),
            None => ControlFlow::Continue(step),
        }
    }

    /// Ends a call that has no result in hand, and so cannot have been served.
    #[inline]
    pub fn end<T>(&mut self, call: &ActiveCall<&Policy>, ending: Ending) -> Ended<T, E> {
        let Ending::Failed(failure) = ending else { unreachable!("{ending:?} without a result") };
        self.fail(call, failure, None)
    }

    #[inline]
    fn fail<T>(&mut self, call: &ActiveCall<&Policy>, failure: Failure, value: Option<T>) -> Ended<T, E> {
        let status = failure.injected_status.or(self.status);
        call.working.fail(&failure, self.status);
        let details = call.details(failure, status, self.error.take());
        Ended::Failed { details, value: if failure.keeps_result { value } else { None } }
    }
}

impl<E: Display + 'static> Display for LastResult<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => Cause(error).fmt(f),
            None => Status(self.status).fmt(f),
        }
    }
}

/// A response as the cause in a log line.
struct Status(Option<u16>);

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |status| write!(f, "HTTP {status}"))
    }
}
