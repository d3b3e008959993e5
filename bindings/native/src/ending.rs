//! From an attempt's result to the end of its call.

use std::fmt::{self, Display};
use std::ops::ControlFlow;

use tripline::{Ending, ErrorCode, Event, Failure, Outcome, Step};

use crate::flight::Flight;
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
    #[inline]
    pub fn into_result(self) -> Result<T, Error<E>> {
        match self {
            Self::Served(result) => result.map_err(Error::Inner),
            Self::Failed { details, value } => value.ok_or_else(|| Error::new(details)),
        }
    }

    #[cfg(feature = "reqwest")]
    #[inline]
    pub fn map_err<F>(self, change: impl FnOnce(E) -> F) -> Ended<T, F> {
        match self {
            Self::Served(result) => Ended::Served(result.map_err(change)),
            Self::Failed { details: Details { policy, failure, status, cause }, value } => Ended::Failed {
                details: Details { policy, failure, status, cause: cause.map(change) },
                value,
            },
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
        self.shared.listeners.tell(Event::Fallback(code));
    }

    #[inline]
    pub(crate) fn fallback_ended(&self, succeeded: bool) {
        if succeeded {
            self.shared.stripes.count_fallback();
        } else {
            // It only moves a counter, so the lane can stay open.
            self.shared.lock().core.fallback_ended(false);
        }
    }
}

/// What is kept of a call's last result. A value is not: a response would hold its connection during the wait.
pub(crate) struct Last<E> {
    error: Option<E>,
    status: Option<u16>,
}

impl<E: Display> Last<E> {
    pub const NOTHING: Self = Self { error: None, status: None };

    /// An error that came too late to be judged.
    pub fn error(error: E) -> Self {
        Self { error: Some(error), status: None }
    }

    /// Tells the core of a result that the lane declined.
    #[cold]
    pub fn report<T>(
        &mut self,
        policy: &Policy,
        flight: &mut Flight<'_>,
        attempt: u32,
        result: Result<T, E>,
        outcome: &Outcome<'_>,
    ) -> ControlFlow<Ended<T, E>, Step> {
        let step = match &result {
            Ok(_) => flight.finish(attempt, outcome, &Status(outcome.status)),
            Err(error) => flight.finish(attempt, outcome, error),
        };
        if let Step::End(Ending::Served | Ending::Cancelled) = step {
            return ControlFlow::Break(Ended::Served(result));
        }
        *self = Self { error: None, status: outcome.status };
        let value = result.map_err(|error| self.error = Some(error)).ok();
        match step {
            Step::End(Ending::Failed(failure)) => ControlFlow::Break(self.fail(policy, failure, value)),
            _ => ControlFlow::Continue(step),
        }
    }

    /// Ends a call that has no result in hand, and so cannot have been served.
    #[inline]
    pub fn end<T>(&mut self, policy: &Policy, ending: Ending) -> Ended<T, E> {
        let Ending::Failed(failure) = ending else { unreachable!("{ending:?} without a result") };
        self.fail(policy, failure, None)
    }

    #[inline]
    fn fail<T>(&mut self, policy: &Policy, failure: Failure, value: Option<T>) -> Ended<T, E> {
        let policy = policy.shared.name.clone();
        let details = Details { policy, failure, status: self.status, cause: self.error.take() };
        Ended::Failed { details, value: value.filter(|_| failure.keeps_result) }
    }
}

impl<E: Display> Display for Last<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => error.fmt(f),
            None => Status(self.status).fmt(f),
        }
    }
}

/// A response as the cause in a log line.
pub(crate) struct Status(pub Option<u16>);

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |status| write!(f, "HTTP {status}"))
    }
}
