//! JavaScript's values in the core's terms, and back.

use tripline::http::Resend;
use tripline::{ErrorCode, Failure, Nanos, Priority};

pub(crate) use crate::tree::{from_js, thrown, to_js};

/// A time or a span in milliseconds. Whole milliseconds stay exact however large they are.
#[inline(always)]
pub(crate) fn nanos(millis: f64) -> Nanos {
    // Signed conversions are single instructions, and unsigned ones are not.
    if (0.0..4e9).contains(&millis) { Nanos((millis * 1e6 + 0.5) as i64 as u64) } else { large_nanos(millis) }
}

#[cold]
fn large_nanos(millis: f64) -> Nanos {
    Nanos::from_millis(millis as u64) + Nanos::from_millis_f64(millis.fract())
}

/// The reverse of [`nanos`].
#[inline(always)]
pub(crate) fn millis(nanos: Nanos) -> f64 {
    if nanos.0 < 1 << 53 { nanos.0 as i64 as f64 / 1e6 } else { large_millis(nanos) }
}

#[cold]
fn large_millis(nanos: Nanos) -> f64 {
    if nanos == Nanos::NEVER {
        return f64::INFINITY;
    }
    let whole = nanos.as_millis();
    whole as f64 + (nanos - Nanos::from_millis(whole)).as_millis_f64()
}

/// A negative number stands for "none", because an `Option` crosses slowly.
#[inline]
pub(crate) fn optional_nanos(millis: f64) -> Option<Nanos> {
    (millis >= 0.0).then(|| nanos(millis))
}

/// A wait in whole milliseconds, never too short; -1 for none.
pub(crate) fn optional_wait(wait: Option<Nanos>) -> f64 {
    wait.map_or(-1.0, |wait| wait.ceil_millis() as f64)
}

/// -1, 0 and 1 stand for unset, false and true.
#[inline]
pub(crate) fn optional_flag(flag: i32) -> Option<bool> {
    (flag >= 0).then_some(flag > 0)
}

/// The reverse of `resend as i32`; a negative number is unset.
#[inline]
pub(crate) fn optional_resend(index: i32) -> Option<Resend> {
    [Resend::Never, Resend::IfUnsent, Resend::Assumed, Resend::Always, Resend::AndHedge]
        .get(index as usize)
        .copied()
}

#[inline]
pub(crate) fn priority_at(index: usize) -> Priority {
    Priority::ALL.get(index).copied().unwrap_or_default()
}

/// The failure that a `ResilienceError` with these fields stands for.
pub(crate) fn failure(code: &str, attempts: u32, retry_after: f64, may_have_executed: bool) -> Failure {
    let code = ErrorCode::from_word(code).unwrap_or_default();
    Failure::of_error(code, attempts, optional_nanos(retry_after), may_have_executed)
}
