//! The attempt loop. Each input gives a step as a number, and leaves its details in the registers.

use tripline::http::{Reply, Request, Resend};
use tripline::{
    Call, CallOptions, Cancellation, Ending, ErrorCode, Failure, Lingering, Outcome, Policy, Reason, Step,
    Value,
};
use wasm_bindgen::prelude::*;

use crate::convert::{millis, nanos, optional_flag, optional_nanos, optional_wait, to_js};
use crate::engine::{CallEntry, Engine, Registers, with_engine, with_policy};

/// The steps, as `host/wasm.ts` repeats them.
mod step {
    pub const START: u32 = 0;
    pub const WAIT: u32 = 1;
    pub const SLEEP: u32 = 2;
    pub const QUEUE: u32 = 3;
    pub const TIMED_OUT: u32 = 4;
    pub const SERVED: u32 = 5;
    pub const FAILED: u32 = 6;
    pub const CANCELLED: u32 = 7;
    /// Added to a step if the policy has events or waiters.
    pub const ATTENTION: u32 = 8;
    /// Added to `START` if the call has a time to wake at.
    pub const TIMED: u32 = 16;
    /// `begin` gives the call's id above these bits.
    pub const BITS: u32 = 5;
}

const RESENDS: [Resend; 5] =
    [Resend::Never, Resend::IfUnsent, Resend::Assumed, Resend::Always, Resend::AndHedge];

impl Registers {
    pub(crate) fn set_failure(&mut self, failure: Failure) {
        let flags = u8::from(failure.may_have_executed) | u8::from(failure.keeps_result) << 1;
        self.numbers = [
            f64::from(failure.code as u8),
            failure.attempts.into(),
            optional_wait(failure.retry_after),
            flags.into(),
            f64::from(failure.reason as u8),
        ];
        self.failure = Some(failure);
    }
}

impl Engine {
    /// Gives a call one input, keeps its place in the queue in step, and forgets it once it is over.
    #[inline(always)]
    fn drive(&mut self, id: u32, input: impl FnOnce(&mut CallEntry, &mut Policy) -> Step) -> u32 {
        let Some(entry) = self.calls.get_mut(id as usize).filter(|entry| !entry.call.is_over()) else { return step::CANCELLED };
        let Some(owner) = self.policies.get_mut(entry.policy as usize) else { return step::CANCELLED };
        let step = input(entry, &mut owner.policy);
        if matches!(step, Step::Queue) {
            entry.place.get_or_insert_with(|| owner.queue.join(id));
        } else if let Some(place) = entry.place.take() {
            owner.queue.leave(place);
        }

        let (numbers, wake_at) = (&mut self.registers.numbers, entry.call.wake_at());
        let code = match step {
            Step::End(Ending::Served) => step::SERVED,
            Step::Start(_) if wake_at == tripline::Nanos::NEVER => step::START,
            Step::Start(attempt) => {
                (numbers[0], numbers[1]) = (millis(wake_at), millis(attempt.expires_at));
                step::START + step::TIMED
            }
            _ => self.registers.set_rare_step(step, millis(wake_at)),
        };
        let attention = if owner.needs_attention() { step::ATTENTION } else { 0 };
        if matches!(step, Step::End(_)) {
            self.idle_calls.push(id);
        }
        code + attention
    }
}

impl Registers {
    #[inline(never)]
    fn set_rare_step(&mut self, step: Step, wake_at: f64) -> u32 {
        self.numbers[0] = wake_at;
        match step {
            Step::Sleep => step::SLEEP,
            Step::Queue => step::QUEUE,
            Step::TimedOut { attempt, abort, lingering } => {
                let lingering = lingering.map_or(-1.0, |Lingering(id)| id.into());
                self.numbers = [wake_at, attempt.into(), f64::from(u8::from(abort)), lingering, 0.0];
                step::TIMED_OUT
            }
            Step::End(Ending::Failed(failure)) => {
                self.set_failure(failure);
                step::FAILED
            }
            Step::End(_) => step::CANCELLED,
            Step::Start(_) | Step::Wait => step::WAIT,
        }
    }
}

/// Whether a request may be sent again, as the number that `begin` takes.
#[wasm_bindgen]
pub fn resend(
    policy: u32,
    method: Option<String>,
    idempotent: i32,
    has_idempotency_key: bool,
    is_proxied: bool,
    is_replayable: bool,
) -> i32 {
    let (method, idempotent) = (method.as_deref(), optional_flag(idempotent));
    let request = Request { method, idempotent, has_idempotency_key, is_proxied, is_replayable };
    with_policy(policy, |policy| policy.settings().resend(&request) as i32).unwrap_or_default()
}

/// Begins a call. Gives its first step, and its id in the bits above. Negative arguments are unset.
#[wasm_bindgen]
pub fn begin(policy: u32, now: f64, resend: i32, total_duration: f64) -> u32 {
    with_engine(|engine| {
        let Some(owner) = engine.policies.get_mut(policy as usize) else { return step::CANCELLED };
        let options = CallOptions {
            resend: RESENDS.get(resend as usize).copied(),
            total_duration: optional_nanos(total_duration),
            ..CallOptions::default()
        };
        let now = nanos(now);
        let id = engine.idle_calls.pop().unwrap_or(engine.calls.len() as u32);
        match engine.calls.get_mut(id as usize) {
            Some(entry) => {
                entry.policy = policy;
                entry.call.restart(&mut owner.policy, options, now);
            }
            None => {
                let call = Call::new(&mut owner.policy, options, now);
                engine.calls.push(CallEntry { call, policy, place: None, slot: None });
            }
        }
        id << step::BITS | engine.drive(id, |entry, policy| entry.call.poll(policy, now))
    })
}

/// The attempt gave a value that is no response, and no classifier had a say.
#[wasm_bindgen]
pub fn succeed(call: u32, attempt: u32, now: f64) -> u32 {
    with_engine(|engine| {
        engine
            .drive(call, |entry, policy| entry.call.finish(policy, attempt, &Outcome::success(), nanos(now)))
    })
}

fn drive(call: u32, input: &mut dyn FnMut(&mut CallEntry, &mut Policy) -> Step) -> u32 {
    with_engine(|engine| engine.drive(call, input))
}

/// The attempt ended as was just reported.
#[wasm_bindgen]
pub fn finish(call: u32, attempt: u32, now: f64) -> u32 {
    let report = with_engine(|engine| engine.report.take().unwrap_or_default());
    drive(call, &mut |entry, policy| entry.call.finish(policy, attempt, &report.outcome(), nanos(now)))
}

/// Wakes a call. `is_due` says that its timer fired, which settles any doubt that rounding leaves.
#[wasm_bindgen]
pub fn poll(call: u32, now: f64, is_due: bool) -> u32 {
    drive(call, &mut |CallEntry { call, slot, .. }, policy| match slot.take() {
        Some(slot) => call.accept(policy, slot, nanos(now)),
        None => call.poll(policy, if is_due { call.wake_at().max(nanos(now)) } else { nanos(now) }),
    })
}

/// The caller left, perhaps because a deadline of its own passed.
#[wasm_bindgen]
pub fn cancel(call: u32, timed_out: bool, now: f64) -> u32 {
    drive(call, &mut |CallEntry { call, slot, .. }, policy| {
        if let Some(slot) = slot.take() {
            call.decline(policy, slot);
        }
        call.cancel(
            policy,
            if timed_out { Cancellation::TimedOut } else { Cancellation::Abandoned },
            nanos(now),
        );
        Step::End(Ending::Cancelled)
    })
}

/// Sets a free slot aside for the first waiter, and gives the id of the call to wake; -1 if there is none.
#[wasm_bindgen]
pub fn serve(policy: u32, now: f64) -> i32 {
    let served = with_engine(|engine| {
        let owner = engine.policies.get_mut(policy as usize)?;
        let (id, slot) = owner.queue.serve(&mut owner.policy, nanos(now))?;
        engine.calls.get_mut(id as usize)?.slot = Some(slot);
        Some(id as i32)
    });
    served.unwrap_or(-1)
}

/// The work of an attempt that timed out has ended.
#[wasm_bindgen]
pub fn release(policy: u32, lingering: u32) {
    with_policy(policy, |policy| policy.release(Lingering(lingering)));
}

/// One of the numbers that the last function left.
#[wasm_bindgen]
pub fn register(index: usize) -> f64 {
    with_engine(|engine| engine.registers.numbers.get(index).copied().unwrap_or_default())
}

/// The message of the failure in the registers.
#[wasm_bindgen(js_name = failureMessage)]
pub fn failure_message(policy_name: &str) -> String {
    with_engine(|engine| engine.registers.failure)
        .map(|failure| failure.message(policy_name))
        .unwrap_or_default()
}

/// The HTTP reply for an error, as `{ status, headers, body }`.
#[wasm_bindgen]
pub fn reply(
    policy_name: &str,
    code: &str,
    attempts: u32,
    retry_after: f64,
    may_have_executed: bool,
) -> JsValue {
    let failure = Failure {
        code: ErrorCode::from_word(code).unwrap_or_default(),
        reason: Reason::Refused,
        attempts,
        retry_after: optional_nanos(retry_after),
        may_have_executed,
        keeps_result: false,
    };
    let Reply { status, headers, body } = Reply::problem(policy_name, &failure);
    let headers = Value::Map(headers.into_iter().map(|(name, value)| (name, Value::Text(value))).collect());
    to_js(&Value::map([
        ("status", Value::Number(status.into())),
        ("headers", headers),
        ("body", Value::Text(body)),
    ]))
}
