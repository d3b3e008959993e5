//! A step crosses as one number. The host then asks by name for the details that it needs.

use tripline::host::{Attempt, Ending, Step, TargetId, TimedOutSlot};
use tripline::{ErrorCode, Failure, Nanos};
use wasm_bindgen::prelude::*;

use crate::convert::{millis, optional_wait};
use crate::engine::{with_decider, with_engine};

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident = $code:literal;)+) => {
        $($(#[$doc])* pub(crate) const $name: u32 = $code;)+
        pub(crate) const CODES: &[(&str, u32)] = &[$((stringify!($name), $name)),+];
    };
}

codes! {
    START = 0;
    WAIT = 1;
    SLEEP = 2;
    QUEUE = 3;
    TIMED_OUT = 4;
    SERVED = 5;
    FAILED = 6;
    CANCELLED = 7;
    /// The bits that hold one of the steps above.
    STEP_MASK = 7;
    /// Added to a step if the policy has events or waiters.
    ATTENTION = 8;
    /// Added to `START` if the call has a time to wake at.
    TIMED = 16;
    /// Added to the first step of a call that takes a bulkhead slot, unless it is `TIMED`.
    TAKES_SLOT = 32;
    /// Added to `SERVED` or `FAILED` if the call goes on until its body ends.
    HAS_BODY = 64;
    /// The bits that hold a step and its flags.
    FLAGS_MASK = 127;
    /// `begin` gives the call's id above this many bits.
    FLAG_BITS = 7;
}

/// Each step sets only the fields that belong to it.
pub(crate) struct StepDetails {
    wake_at: Nanos,
    attempt: u32,
    remaining: Nanos,
    aborts: bool,
    slot: Option<TimedOutSlot>,
    pub failure: Failure,
    pub target: TargetId,
}

impl StepDetails {
    pub const NONE: Self = Self {
        wake_at: Nanos::NEVER,
        attempt: 0,
        remaining: Nanos::NEVER,
        aborts: false,
        slot: None,
        failure: Failure::of_error(ErrorCode::Unknown, 0, None, false),
        target: TargetId(0),
    };

    #[inline(always)]
    pub fn set_start(&mut self, attempt: Attempt, wake_at: Nanos, now: Nanos) -> u32 {
        self.wake_at = wake_at;
        self.attempt = attempt.number;
        self.remaining =
            if attempt.expires_at == Nanos::NEVER { Nanos::NEVER } else { attempt.expires_at - now };
        if wake_at == Nanos::NEVER { START } else { START + TIMED }
    }

    /// Keeps the details of `step`, and gives its code.
    pub fn set(&mut self, step: Step, wake_at: Nanos, now: Nanos) -> u32 {
        self.wake_at = wake_at;
        match step {
            Step::Start(attempt) => self.set_start(attempt, wake_at, now),
            Step::Wait => WAIT,
            Step::Sleep => SLEEP,
            Step::Queue => QUEUE,
            Step::TimedOut { attempt, abort, slot } => {
                self.attempt = attempt;
                self.aborts = abort;
                self.slot = slot;
                TIMED_OUT
            }
            Step::Answered(ending) => self.set_ending(ending) + HAS_BODY,
            Step::End(ending) => self.set_ending(ending),
        }
    }

    fn set_ending(&mut self, ending: Ending) -> u32 {
        match ending {
            Ending::Served => SERVED,
            Ending::Cancelled => CANCELLED,
            Ending::Failed(failure) => {
                self.failure = failure;
                FAILED
            }
        }
    }
}

/// When to poll the call next; infinity if only an outcome can move it.
#[wasm_bindgen(js_name = wakeAt)]
pub fn wake_at() -> f64 {
    with_engine(|engine| millis(engine.details.wake_at))
}

/// The number of the attempt that starts, or has timed out.
#[wasm_bindgen(js_name = attemptNumber)]
pub fn attempt_number() -> u32 {
    with_engine(|engine| engine.details.attempt)
}

/// The time that the starting attempt has; infinity if it has no limit.
#[wasm_bindgen(js_name = remainingMs)]
pub fn remaining_ms() -> f64 {
    with_engine(|engine| millis(engine.details.remaining))
}

/// Whether to abort the attempt that has timed out.
#[wasm_bindgen(js_name = abortsAttempt)]
pub fn aborts_attempt() -> bool {
    with_engine(|engine| engine.details.aborts)
}

/// The bulkhead slot that work keeps after its attempt has timed out.
#[wasm_bindgen]
pub struct KeptSlot(TimedOutSlot);

/// The slot that the attempt which has timed out keeps, if any.
#[wasm_bindgen(js_name = takeKeptSlot)]
pub fn take_kept_slot() -> Option<KeptSlot> {
    with_engine(|engine| engine.details.slot.take()).map(KeptSlot)
}

/// The work that kept this slot has ended.
#[wasm_bindgen(js_name = releaseSlot)]
pub fn release_slot(policy: u32, slot: KeptSlot) {
    with_decider(policy, |policy| policy.release(slot.0));
}

fn last_failure() -> Failure {
    with_engine(|engine| engine.details.failure)
}

/// The index of the failure's code.
#[wasm_bindgen(js_name = failureCode)]
pub fn failure_code() -> u32 {
    last_failure().code as u32
}

/// The attempts that the failed call made.
#[wasm_bindgen(js_name = failureAttempts)]
pub fn failure_attempts() -> u32 {
    last_failure().attempts
}

/// When to come back after the failure; -1 if that is not known.
#[wasm_bindgen(js_name = failureRetryAfter)]
pub fn failure_retry_after() -> f64 {
    optional_wait(last_failure().retry_after)
}

/// Whether an attempt of the failed call may have reached the upstream.
#[wasm_bindgen(js_name = failureMayHaveExecuted)]
pub fn failure_may_have_executed() -> bool {
    last_failure().may_have_executed
}

/// Whether, without a fallback, the caller gets the last attempt's own result.
#[wasm_bindgen(js_name = failureKeepsResult)]
pub fn failure_keeps_result() -> bool {
    last_failure().keeps_result
}

/// Whether the call was retried until it gave up, so that an outer layer must not retry it again.
#[wasm_bindgen(js_name = failureRanOutOfRetries)]
pub fn failure_ran_out_of_retries() -> bool {
    last_failure().ran_out_of_retries()
}

/// The status that `chaos` ended the call with; 0 if it did not.
#[wasm_bindgen(js_name = failureInjectedStatus)]
pub fn failure_injected_status() -> u16 {
    last_failure().injected_status.unwrap_or_default()
}

/// A number that two failures share only if they have the same message, which is slow to cross.
#[wasm_bindgen(js_name = failureMessageKey)]
pub fn failure_message_key() -> f64 {
    let Failure { code, reason, attempts, injected_status, .. } = last_failure();
    let status = injected_status.unwrap_or_default();
    (u64::from(attempts) << 26 | u64::from(status) << 16 | (reason as u64) << 8 | code as u64) as f64
}

/// The failure's message.
#[wasm_bindgen(js_name = failureMessage)]
pub fn failure_message(policy_name: &str) -> String {
    last_failure().message(policy_name)
}
