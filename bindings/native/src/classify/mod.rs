//! What a result says about the upstream. This module finds the facts, and the core judges them.

pub(crate) mod chain;
mod errors;
#[cfg(feature = "http")]
pub(crate) mod responses;
mod work_error;

pub(crate) use errors::Redirects;
use tripline::{Kind, Outcome};
pub use work_error::WorkError;
pub(crate) use work_error::{Cause, as_error, learn};

use crate::Policy;

/// Turns the result of an attempt into the facts that the policy's settings judge.
///
/// A closure is a classifier too. Where it gives `None`, [`Standard`] decides:
///
/// ```
/// use std::num::ParseIntError;
/// use tripline_native::{Error, Outcome, Policy, Preset, Verdict};
///
/// let policy = Policy::new("sensor", Preset::Standard)?;
/// let garbage_is_no_fault =
///     |result: &Result<u8, ParseIntError>| result.is_err().then(|| Outcome::judged(Verdict::Ignored));
/// let result = policy.call().classify(garbage_is_no_fault).execute_blocking(|_| "n/a".parse());
///
/// assert!(matches!(result, Err(Error::Inner(_))));
/// assert_eq!(policy.snapshot().failed_calls, 0);
/// # Ok::<(), tripline_native::SettingsError>(())
/// ```
pub trait Classify<T, E> {
    /// The facts of `result`, which came from an attempt under `policy`.
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static>;
}

/// The default classifier.
///
/// A response of reqwest, hyper or axum is judged by its status and headers. Any other `Ok` is a success.
///
/// An error's chain of sources is searched for an `io::Error`, an error of reqwest, hyper or tonic, or a
/// nested policy's error. Any other error is a failure that may be retried. The error's name, which
/// `ignoreExceptions` and its like select on, is that of its type.
///
/// Each of those libraries is known only with the feature of its name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standard;

impl<T: 'static, E: 'static> Classify<T, E> for Standard {
    #[inline]
    #[cfg_attr(not(feature = "http"), allow(unused_variables))]
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static> {
        match result {
            #[cfg(feature = "http")]
            Ok(value) => responses::of_value(value, policy).unwrap_or(Outcome::success()),
            #[cfg(not(feature = "http"))]
            Ok(_) => Outcome::success(),
            Err(error) => of_error(error, Kind::Error, Redirects::ByClient, policy),
        }
    }
}

impl<T: 'static, E: 'static, F: Fn(&Result<T, E>) -> Option<Outcome<'static>>> Classify<T, E> for F {
    #[inline]
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static> {
        self(result).unwrap_or_else(|| Standard.classify(result, policy))
    }
}

/// The facts of an error. One that holds nothing known is of the kind `otherwise`.
#[cold]
pub(crate) fn of_error<E: 'static>(
    error: &E,
    otherwise: Kind,
    redirects: Redirects,
    policy: &Policy,
) -> Outcome<'static> {
    let known = as_error(error).and_then(|error| errors::of_chain(error, redirects, policy));
    let mut outcome = known.unwrap_or(Outcome::of(otherwise));
    #[cfg(feature = "http")]
    if let Some(status) = (error as &dyn std::any::Any).downcast_ref::<http::StatusCode>() {
        outcome.status = Some(status.as_u16());
    }
    outcome.error_name = name_of::<E>();
    outcome
}

/// The name of a type, without its path and its parameters.
#[inline]
fn name_of<E: ?Sized>() -> &'static str {
    let name = std::any::type_name::<E>();
    let end = name.bytes().position(|byte| byte == b'<').unwrap_or(name.len());
    let start = name.as_bytes()[..end].iter().rposition(|byte| *byte == b':').map_or(0, |colon| colon + 1);
    &name[start..end]
}
