//! The attempt loop. Each input gives a step as a number, and leaves its details in the registers.

use tripline::http::{Reply, Request, Resend};
use tripline::{
    Attempt, Call, CallOptions, Ending, Failure, Lingering, Nanos, Outcome, Policy, Slot, Step, Upload, Value,
};
use wasm_bindgen::prelude::*;

use crate::convert::{failure, millis, nanos, optional_flag, optional_nanos, optional_wait, to_js};
use crate::engine::{CallEntry, Engine, Progress, Registers, with_decider, with_engine};

/// The codes that an input to a call gives.
pub(crate) mod step {
    macro_rules! codes {
        ($($(#[$doc:meta])* $name:ident = $code:literal;)+) => {
            $($(#[$doc])* pub const $name: u32 = $code;)+
            pub const ALL: &[(&str, u32)] = &[$((stringify!($name), $name)),+];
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
        /// The bits that hold a step and its flags.
        ANSWER_MASK = 31;
        /// `begin` gives the call's id above this many bits.
        ANSWER_BITS = 5;
    }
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

    #[inline(always)]
    fn set_start(&mut self, attempt: Attempt, wake_at: Nanos, now: Nanos) -> u32 {
        if wake_at == Nanos::NEVER {
            return step::START;
        }
        let remaining =
            if attempt.expires_at == Nanos::NEVER { Nanos::NEVER } else { attempt.expires_at - now };
        (self.numbers[0], self.numbers[1]) = (millis(wake_at), millis(remaining));
        step::START + step::TIMED
    }

    fn set_step(&mut self, step: Step, wake_at: Nanos, now: Nanos) -> u32 {
        let mut waiting = |code| {
            self.numbers[0] = millis(wake_at);
            code
        };
        match step {
            Step::Wait => waiting(step::WAIT),
            Step::Sleep => waiting(step::SLEEP),
            Step::Queue => waiting(step::QUEUE),
            Step::Start(attempt) => self.set_start(attempt, wake_at, now),
            Step::TimedOut { attempt, abort, lingering } => {
                let lingering = lingering.map_or(-1.0, |Lingering(id)| id.into());
                self.numbers = [attempt.into(), f64::from(u8::from(abort)), lingering, 0.0, 0.0];
                step::TIMED_OUT
            }
            Step::End(Ending::Served) => step::SERVED,
            Step::End(Ending::Failed(failure)) => {
                self.set_failure(failure);
                step::FAILED
            }
            Step::End(Ending::Cancelled) => step::CANCELLED,
        }
    }
}

/// One input to a call, which is also given the slot that was served to it, if any.
type Input<'a> = &'a mut dyn FnMut(&mut Call, &mut Policy, Option<Slot>) -> Step;

impl Engine {
    /// Gives a call one input, keeps its place in the queue in step, and forgets it once it is over.
    #[inline(never)]
    fn drive(&mut self, id: u32, input: Input<'_>) -> u32 {
        let Some(entry) = self.calls.get_mut(id as usize) else { return step::CANCELLED };
        let Some(owner) = self.policies.get_mut(entry.policy as usize) else { return step::CANCELLED };
        let (policy, queue) = owner.deciding();
        if let Progress::Routine(pass, options) = entry.progress {
            entry.progress = Progress::Asking(pass.into_call(policy.settings(), options));
        }
        let Progress::Asking(call) = &mut entry.progress else { return step::CANCELLED };

        let step = input(call, policy, entry.slot.take());
        if matches!(step, Step::Queue) {
            entry.place.get_or_insert_with(|| queue.join(id));
        } else if let Some(place) = entry.place.take() {
            queue.leave(place);
        }
        let code = self.registers.set_step(step, call.wake_at(), policy.now());
        if matches!(step, Step::End(_)) {
            entry.progress = Progress::Over;
            self.idle_calls.push(id);
        }
        code + if owner.needs_attention() { step::ATTENTION } else { 0 }
    }

    #[cold]
    fn add_call_entry(&mut self) -> u32 {
        self.calls.push(CallEntry { progress: Progress::Over, policy: 0, place: None, slot: None });
        self.calls.len() as u32 - 1
    }

    #[inline(always)]
    fn begin(&mut self, policy: u32, options: CallOptions, now: Nanos) -> Option<u32> {
        let id = self.idle_calls.pop().unwrap_or_else(|| self.add_call_entry());
        let (entry, owner) = (self.calls.get_mut(id as usize)?, self.policies.get_mut(policy as usize)?);
        entry.policy = policy;
        let step = if let Some(pass) = owner.pass(&options, now) {
            entry.progress = Progress::Routine(pass, options);
            self.registers.set_start(pass.attempt(), pass.wake_at(), now)
        } else {
            entry.progress = Progress::Asking(Call::new(owner.deciding().0, options, now));
            self.drive(id, &mut |call, policy, _| call.poll(policy, now))
        };
        Some(id << step::ANSWER_BITS | step)
    }
}

/// Whether a request may be sent again, as the number that `begin` takes. The commonest method comes as
/// `is_get`, because a string is slow to cross.
#[wasm_bindgen]
pub fn resend(
    policy: u32,
    is_get: bool,
    method: Option<String>,
    idempotent: i32,
    key: Option<String>,
    is_proxied: bool,
    is_replayable: bool,
) -> i32 {
    let (method, idempotent) = (is_get.then_some("GET").or(method.as_deref()), optional_flag(idempotent));
    let idempotency_key = key.as_deref().unwrap_or_default().as_bytes();
    let request = Request { method, idempotent, idempotency_key, is_proxied, is_replayable };
    with_decider(policy, |policy| policy.settings().resend(&request) as i32).unwrap_or_default()
}

/// Begins a call. Gives its first step, and its id in the bits above. Negative arguments are unset.
#[wasm_bindgen]
pub fn begin(policy: u32, now: f64, resend: i32, total_duration: f64) -> u32 {
    let options = CallOptions {
        resend: RESENDS.get(resend as usize).copied(),
        total_duration: optional_nanos(total_duration),
        ..CallOptions::default()
    };
    with_engine(|engine| engine.begin(policy, options, nanos(now))).unwrap_or(step::CANCELLED)
}

/// Whether a response with this status is a success that tells the policy nothing more.
#[wasm_bindgen(js_name = isRoutine)]
pub fn is_routine(policy: u32, status: u16) -> bool {
    with_engine(|engine| {
        engine.policies.get(policy as usize).map(|owner| owner.settings()).is_some_and(|settings| {
            !settings.wants_hints(status) && Outcome::response(status).is_routine(|| settings)
        })
    })
}

/// The attempt gave a plain value or a routine response, and no classifier had a say.
#[wasm_bindgen]
pub fn succeed(call: u32, attempt: u32, now: f64) -> u32 {
    let now = nanos(now);
    with_engine(|engine| {
        if let Some(entry) = engine.calls.get_mut(call as usize)
            && let Progress::Routine(pass, _) = &entry.progress
            && engine.policies.get_mut(entry.policy as usize).is_some_and(|owner| owner.absorbs(pass, now))
        {
            entry.progress = Progress::Over;
            engine.idle_calls.push(call);
            return step::SERVED;
        }
        engine.drive(call, &mut |call, policy, _| call.finish(policy, attempt, &Outcome::success(), now))
    })
}

fn drive(call: u32, input: Input<'_>) -> u32 {
    with_engine(|engine| engine.drive(call, input))
}

/// The attempt ended as was just reported.
#[wasm_bindgen]
pub fn finish(call: u32, attempt: u32, now: f64) -> u32 {
    let report = with_engine(|engine| engine.report.take().unwrap_or_default());
    drive(call, &mut |call, policy, slot| match slot {
        // An attempt that timed out has ended just as the next was given its slot.
        Some(slot) => {
            call.heed(policy.settings(), &report.outcome());
            call.accept(policy, slot, nanos(now))
        }
        None => call.finish(policy, attempt, &report.outcome(), nanos(now)),
    })
}

/// How a running attempt has fared with its request's body.
#[wasm_bindgen(js_name = noteUpload)]
pub fn note_upload(call: u32, attempt: u32, waited: f64, is_waiting: bool, has_broken: bool) {
    drive(call, &mut |call, _, _| {
        call.note_upload(attempt, Upload { waited: nanos(waited), is_waiting, has_broken });
        Step::Wait
    });
}

/// Wakes a call. `is_due` says that its timer fired, which settles any doubt that rounding leaves.
#[wasm_bindgen]
pub fn poll(call: u32, now: f64, is_due: bool) -> u32 {
    drive(call, &mut |call, policy, slot| match slot {
        Some(slot) => call.accept(policy, slot, nanos(now)),
        None => call.poll(policy, if is_due { call.wake_at().max(nanos(now)) } else { nanos(now) }),
    })
}

/// The caller's own deadline passed. Gives `TIMED_OUT` for each running attempt in turn.
#[wasm_bindgen]
pub fn expire(call: u32, now: f64) -> u32 {
    drive(call, &mut |call, policy, _| call.expire(policy, nanos(now)).unwrap_or(Step::Wait))
}

/// The caller left.
#[wasm_bindgen]
pub fn cancel(call: u32, now: f64) -> u32 {
    drive(call, &mut |call, policy, slot| {
        if let Some(slot) = slot {
            call.decline(policy, slot);
        }
        call.cancel(policy, nanos(now));
        Step::End(Ending::Cancelled)
    })
}

/// Sets a free slot aside for the first waiter, and gives the id of the call to wake; -1 if there is none.
#[wasm_bindgen]
pub fn serve(policy: u32) -> i32 {
    let served = with_engine(|engine| {
        let (policy, queue) = engine.policies.get_mut(policy as usize)?.deciding();
        // The waiter reads the clock when it wakes.
        let (id, slot) = queue.serve(policy, policy.now())?;
        let entry = engine.calls.get_mut(id as usize)?;
        (entry.slot, entry.place) = (Some(slot), None);
        Some(id as i32)
    });
    served.unwrap_or(-1)
}

/// The work of an attempt that timed out has ended.
#[wasm_bindgen]
pub fn release(policy: u32, lingering: u32) {
    with_decider(policy, |policy| policy.release(Lingering(lingering)));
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
    let failure = failure(code, attempts, retry_after, may_have_executed);
    let Reply { status, headers, body } = Reply::problem(policy_name, &failure);
    let headers = Value::Map(headers.into_iter().map(|(name, value)| (name, Value::Text(value))).collect());
    to_js(&Value::map([
        ("status", Value::Number(status.into())),
        ("headers", headers),
        ("body", Value::Text(body)),
    ]))
}
