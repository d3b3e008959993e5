//! What a result says about the upstream.

use std::fmt::Display;

use tripline::Outcome;

use crate::Policy;
use crate::error::nested_in;

/// Turns the result of an attempt into the facts that the policy's settings judge.
///
/// A closure is a classifier too. Where it gives `None`, [`Standard`] decides:
///
/// ```
/// use std::io::{self, ErrorKind};
/// use tripline_native::{Error, Outcome, Policy, Preset, Verdict};
///
/// let policy = Policy::new("disk", Preset::Standard)?;
/// let missing_is_no_fault = |result: &io::Result<Vec<u8>>| match result {
///     Err(error) if error.kind() == ErrorKind::NotFound => Some(Outcome::judged(Verdict::Ignored)),
///     _ => None,
/// };
/// let result = policy.call().classify(missing_is_no_fault).execute_blocking(|_| std::fs::read("absent"));
///
/// assert!(matches!(result, Err(Error::Inner(_))));
/// assert_eq!(policy.snapshot().failed_calls, 0);
/// # Ok::<(), tripline_native::SettingsError>(())
/// ```
pub trait Classify<T, E> {
    /// The facts of `result`, which came from an attempt under `policy`.
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static>;
}

/// The default classifier: `Ok` is a success, and `Err` a failure that may be retried.
///
/// The error's name, which `ignoreExceptions` and its like select on, is that of its type. The error of a
/// nested policy is recognised, even in a box, an `anyhow` chain or an error whose message shows it: its
/// refusal is no failure, and its giving up is not retried. A copy of its text is not mistaken for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standard;

impl<T, E: Display> Classify<T, E> for Standard {
    #[inline]
    fn classify(&self, result: &Result<T, E>, _: &Policy) -> Outcome<'static> {
        match result {
            Ok(_) => Outcome::success(),
            Err(error) => of_nested(error).unwrap_or_else(|| Outcome::error(name_of::<E>())),
        }
    }
}

impl<T, E: Display, F: Fn(&Result<T, E>) -> Option<Outcome<'static>>> Classify<T, E> for F {
    #[inline]
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static> {
        self(result).unwrap_or_else(|| Standard.classify(result, policy))
    }
}

pub(crate) fn of_nested(error: &dyn Display) -> Option<Outcome<'static>> {
    nested_in(error).map(Outcome::nested)
}

/// The name of a type, without its path and its parameters.
#[inline]
pub(crate) fn name_of<E: ?Sized>() -> &'static str {
    let name = std::any::type_name::<E>();
    let end = name.bytes().position(|byte| byte == b'<').unwrap_or(name.len());
    let start = name.as_bytes()[..end].iter().rposition(|byte| *byte == b':').map_or(0, |colon| colon + 1);
    &name[start..end]
}
