//! The one error that a call can end in.

use std::error::Error as StdError;
use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use tripline::{ErrorCode, Failure, OneLine, Reason};

use crate::classify::{as_error, chain};
use crate::failover::{Causes, TargetFailure};
use crate::label::Label;

/// Why a call did not succeed. `E` is the error of your own work.
///
/// ```
/// use tripline_native::{Error, Policy, Settings, settings::Retry};
///
/// let policy = Policy::new("db", Settings::new().retry(Retry::new().max_attempts(1)))?;
/// match policy.execute_blocking(|_| "x".parse::<u8>()) {
///     Err(Error::ServiceUnavailable(details)) => assert!(details.cause().is_some()),
///     other => panic!("{other:?}"),
/// }
/// # Ok::<(), tripline_native::SettingsError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error<E> {
    /// The circuit breaker refused the call, at its first attempt or a later one.
    CircuitBreakerOpen(Details<E>),
    /// The bulkhead refused the call.
    BulkheadFull(Details<E>),
    /// The rate limiter, or a pause that the server asked for, refused the call.
    RateLimited(Details<E>),
    /// The last attempt timed out, or the deadline passed.
    Timeout(Details<E>),
    /// The failure was retryable, and retrying gave up.
    ServiceUnavailable(Details<E>),
    /// The work gave a value that is a failure and is not retried, such as a 501 response. Only a fallback
    /// sees this: without one, the caller gets the value.
    BadResult(Details<E>),
    /// The work's own error, unchanged: it is not one that is retried.
    Inner(E),
}

/// What is known about a call that a policy ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details<E> {
    pub(crate) label: Label,
    pub(crate) failure: Failure,
    pub(crate) status: Option<u16>,
    pub(crate) cause: Option<E>,
    /// Set for a call through a fail-over.
    pub(crate) causes: Option<Arc<Causes>>,
    #[cfg(feature = "tonic")]
    pub(crate) grpc_status: crate::grpc::StatusLink,
}

impl<E> Details<E> {
    #[inline]
    pub(crate) fn new(label: Label, failure: Failure, status: Option<u16>, cause: Option<E>) -> Self {
        Self {
            label,
            failure,
            status,
            cause,
            causes: None,
            #[cfg(feature = "tonic")]
            grpc_status: Default::default(),
        }
    }

    /// The name of the policy.
    pub fn policy(&self) -> &str {
        self.label.name()
    }

    /// The key of the policy, if it is one of a registry's keyed ones.
    pub fn key(&self) -> Option<&str> {
        self.label.key()
    }

    /// The attempts made, a hedge included.
    pub fn attempts(&self) -> u32 {
        self.failure.attempts
    }

    /// Why there was no further attempt.
    pub fn reason(&self) -> Reason {
        self.failure.reason
    }

    /// How long until a call would be admitted, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.failure.retry_after.map(Duration::from)
    }

    /// Whether any attempt may have reached the upstream.
    pub fn may_have_executed(&self) -> bool {
        self.failure.may_have_executed
    }

    /// The HTTP status of the last attempt that had a result, if that was a response.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// The error of the last attempt that had a result, if that was an error.
    pub fn cause(&self) -> Option<&E> {
        self.cause.as_ref()
    }

    /// For a call through a [`Failover`](crate::Failover), how each target failed or refused it.
    pub fn causes(&self) -> &[TargetFailure] {
        self.causes.as_ref().map_or(&[], |causes| &causes.targets)
    }
}

impl<E> Error<E> {
    #[inline]
    pub(crate) fn new(details: Details<E>) -> Self {
        match details {
            Details { cause: Some(error), failure: Failure { keeps_result: true, .. }, .. } => {
                Self::Inner(error)
            }
            _ => match details.failure.code {
                ErrorCode::CircuitBreakerOpen => Self::CircuitBreakerOpen(details),
                ErrorCode::BulkheadFull => Self::BulkheadFull(details),
                ErrorCode::RateLimited => Self::RateLimited(details),
                ErrorCode::Timeout => Self::Timeout(details),
                ErrorCode::ServiceUnavailable => Self::ServiceUnavailable(details),
                ErrorCode::Unknown => Self::BadResult(details),
            },
        }
    }

    /// The code that every host of tripline reports for this error.
    pub fn code(&self) -> ErrorCode {
        self.details().map_or(ErrorCode::Unknown, |details| details.failure.code)
    }

    /// What the policy knows; `None` for the work's own error.
    pub fn details(&self) -> Option<&Details<E>> {
        self.split().ok()
    }

    /// The work's own last error, if there was one.
    pub fn into_inner(self) -> Option<E> {
        match self {
            Self::Inner(error) => Some(error),
            Self::CircuitBreakerOpen(details)
            | Self::BulkheadFull(details)
            | Self::RateLimited(details)
            | Self::Timeout(details)
            | Self::ServiceUnavailable(details)
            | Self::BadResult(details) => details.cause,
        }
    }

    fn split(&self) -> Result<&Details<E>, &E> {
        match self {
            Self::Inner(error) => Err(error),
            Self::CircuitBreakerOpen(details)
            | Self::BulkheadFull(details)
            | Self::RateLimited(details)
            | Self::Timeout(details)
            | Self::ServiceUnavailable(details)
            | Self::BadResult(details) => Ok(details),
        }
    }
}

impl<E: Display> Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.split() {
            Ok(Details { causes: Some(causes), .. }) => f.write_str(&causes.message),
            Ok(details) => write!(f, "{}: {}", OneLine(details.label.as_str()), details.failure),
            Err(error) => error.fmt(f),
        }
    }
}

/// The source of a policy's error is the work's last error. [`Error::Inner`] is transparent.
impl<E: Debug + Display + 'static> StdError for Error<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self.split() {
            Ok(details) => {
                chain::report(details.failure);
                #[cfg(feature = "tonic")]
                if let Some(status) = details.grpc_status.get() {
                    return Some(status);
                }
                as_error(details.cause()?)
            }
            // An outer policy has to see the error itself, and not only its sources.
            Err(error) if chain::is_searching() => as_error(error),
            Err(error) => as_error(error)?.source(),
        }
    }
}
