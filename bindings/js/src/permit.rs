//! The three questions, for callers that drive the loop themselves.

use tripline::host::FastAttempt;
use tripline::{Ask, Failure, NextAttempt, Permit};
use wasm_bindgen::prelude::*;

use crate::convert::{millis, nanos, optional_nanos, optional_resend, optional_wait, priority_at};
use crate::engine::{with_decider, with_engine, with_entry};
use crate::outcome::take_report;

/// What stands behind a permit's id.
pub(crate) enum Grant {
    /// It was granted on the fast path, and its success may end there.
    Fast(FastAttempt, Ask),
    Full(Permit),
}

/// A retry that `record` has allowed.
#[wasm_bindgen]
pub struct Retry(NextAttempt);

#[wasm_bindgen]
impl Retry {
    /// The wait before it.
    #[wasm_bindgen(js_name = delayMs)]
    pub fn delay_ms(&self) -> f64 {
        optional_wait(Some(self.0.delay()))
    }
}

fn grant(policy: u32, ask: Ask, now: f64) -> i32 {
    let answer = with_decider(policy, |policy| policy.acquire(ask, nanos(now)));
    with_engine(|engine| match answer {
        Some(Ok(permit)) => engine.permits.insert(Grant::Full(permit)) as i32,
        Some(Err(refusal)) => {
            engine.details.failure = Failure::of_error(refusal.code, 0, refusal.retry_after, false);
            -1
        }
        None => -1,
    })
}

/// Gives a permit's id; or -1, and leaves the refusal as the last failure.
#[wasm_bindgen]
pub fn acquire(
    policy: u32,
    now: f64,
    reserve: bool,
    resend: i32,
    permits: u32,
    cost: u32,
    priority: usize,
) -> i32 {
    let resend = optional_resend(resend);
    let ask = Ask { permits, cost, priority: priority_at(priority), reserve, resend, retry_of: None };
    match with_entry(policy, |entry| entry.begin_fast(&ask.options(), nanos(now))).flatten() {
        Some(attempt) => with_engine(|engine| engine.permits.insert(Grant::Fast(attempt, ask))) as i32,
        None => grant(policy, ask, now),
    }
}

/// As [`acquire`], for the next attempt of a call.
#[wasm_bindgen(js_name = acquireRetry)]
pub fn acquire_retry(policy: u32, now: f64, reserve: bool, retry: &Retry) -> i32 {
    grant(policy, Ask { reserve, retry_of: Some(retry.0), ..Ask::default() }, now)
}

/// The time from `now` until the turn that a permit has reserved.
#[wasm_bindgen(js_name = permitWaitMs)]
pub fn permit_wait_ms(permit: usize, now: f64) -> f64 {
    with_engine(|engine| match engine.permits.get(permit) {
        Some(Grant::Full(permit)) => millis(permit.starts_at() - nanos(now)),
        _ => 0.0,
    })
}

/// Settles a permit with a success, and says so, if the fast path takes that. If not, [`record`] must follow.
#[wasm_bindgen(js_name = recordFast)]
pub fn record_fast(policy: usize, permit: usize, now: f64) -> bool {
    with_engine(|engine| {
        let Some(Grant::Fast(attempt, _)) = engine.permits.get(permit) else { return false };
        let is_taken =
            engine.policies.get_mut(policy).is_some_and(|entry| entry.finish_fast(attempt, nanos(now)));
        if is_taken {
            engine.permits.try_remove(permit);
        }
        is_taken
    })
}

/// Settles a permit with the outcome that was just reported.
#[wasm_bindgen]
pub fn record(policy: u32, permit: usize, now: f64) -> Option<Retry> {
    let report = take_report();
    let grant = with_engine(|engine| engine.permits.try_remove(permit))?;
    let decision = with_decider(policy, |policy| {
        let permit = match grant {
            Grant::Fast(attempt, ask) => attempt.into_permit(policy.settings(), &ask),
            Grant::Full(permit) => permit,
        };
        policy.record(permit, &report.outcome(), nanos(now))
    })?;
    decision.retry.map(Retry)
}

/// Frees a permit that will never be recorded.
#[wasm_bindgen(js_name = forgetPermit)]
pub fn forget_permit(permit: usize) {
    with_engine(|engine| engine.permits.try_remove(permit));
}

/// The wait after a failed attempt; -1 to give up. Negative arguments are unset.
#[wasm_bindgen(js_name = nextDelay)]
pub fn next_delay(policy: u32, attempt: u32, retry_after: f64, previous: f64) -> f64 {
    let retry_after = optional_nanos(retry_after);
    let previous = optional_nanos(previous);
    optional_wait(with_decider(policy, |policy| policy.next_delay(attempt, retry_after, previous)).flatten())
}
