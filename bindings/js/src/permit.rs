//! The three questions, for callers that drive the loop themselves.

use tripline::{Ask, Failure, NextAttempt};
use wasm_bindgen::prelude::*;

use crate::convert::{millis, nanos, optional_nanos, optional_resend, optional_wait, priority_at};
use crate::engine::{with_decider, with_engine};
use crate::outcome::take_report;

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
        Some(Ok(permit)) => engine.permits.insert(permit) as i32,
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
    grant(
        policy,
        Ask { permits, cost, priority: priority_at(priority), reserve, resend, retry_of: None },
        now,
    )
}

/// As [`acquire`], for the next attempt of a call.
#[wasm_bindgen(js_name = acquireRetry)]
pub fn acquire_retry(policy: u32, now: f64, reserve: bool, retry: &Retry) -> i32 {
    grant(policy, Ask { reserve, retry_of: Some(retry.0), ..Ask::default() }, now)
}

/// The time from `now` until the turn that a permit has reserved.
#[wasm_bindgen(js_name = permitWaitMs)]
pub fn permit_wait_ms(permit: usize, now: f64) -> f64 {
    with_engine(|engine| {
        engine.permits.get(permit).map_or(0.0, |permit| millis(permit.starts_at() - nanos(now)))
    })
}

/// Settles a permit with the outcome that was just reported.
#[wasm_bindgen]
pub fn record(policy: u32, permit: usize, now: f64) -> Option<Retry> {
    let report = take_report();
    let permit = with_engine(|engine| engine.permits.try_remove(permit))?;
    with_decider(policy, |policy| policy.record(permit, &report.outcome(), nanos(now)))?.retry.map(Retry)
}

/// Frees a permit that will never be recorded.
#[wasm_bindgen(js_name = forgetPermit)]
pub fn forget_permit(permit: usize) {
    with_engine(|engine| engine.permits.try_remove(permit));
}

/// The wait after a failed attempt; -1 to give up. Negative arguments are unset.
#[wasm_bindgen(js_name = nextDelay)]
pub fn next_delay(policy: u32, attempt: u32, retry_after: f64, previous: f64) -> f64 {
    let (retry_after, previous) = (optional_nanos(retry_after), optional_nanos(previous));
    optional_wait(with_decider(policy, |policy| policy.next_delay(attempt, retry_after, previous)).flatten())
}
