//! The inputs of a call. Each gives a step, as step.rs describes it.

use tripline::clients::{ErrorFacts, Thrown};
use tripline::host::{Body, BodyWait, Call, CallOptions, Ending, Step, Upload};
use tripline::http::Request;
use tripline::{Kind, Nanos, Outcome, Policy};
use wasm_bindgen::prelude::*;

use crate::convert::{nanos, optional_flag, optional_nanos, optional_resend, priority_at};
use crate::engine::{CallEntry, Engine, Progress, with_decider, with_engine, with_entry};
use crate::outcome::{Report, take_report};
use crate::step;

/// One input to a call, be it through a policy or a fail-over.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Poll { is_due: bool },
    Report { attempt: u32, outcome: &'a Outcome<'a>, body: Option<Body> },
    NoteUpload { attempt: u32, upload: Upload },
    NoteBody(BodyWait),
    Expire,
    Cancel,
}

fn apply(input: Input<'_>, call: &mut Call, policy: &mut Policy, now: Nanos) -> Step {
    match input {
        Input::Poll { is_due } => call.poll(policy, if is_due { call.wake_at().max(now) } else { now }),
        Input::Report { attempt, outcome, body: None } => call.finish(policy, attempt, outcome, now),
        Input::Report { attempt, outcome, body: Some(body) } => {
            call.answer(policy, attempt, outcome, body, now)
        }
        Input::NoteUpload { attempt, upload } => {
            call.note_upload(attempt, upload);
            Step::Wait
        }
        Input::NoteBody(wait) => {
            call.note_body(wait);
            Step::Wait
        }
        Input::Expire => call.expire(policy, now).unwrap_or(Step::Wait),
        Input::Cancel => {
            call.cancel(policy, now);
            Step::End(Ending::Cancelled)
        }
    }
}

impl Engine {
    /// Takes a call off the fast path, gives it one input, and forgets it once it is over.
    #[inline(never)]
    fn drive(&mut self, id: u32, input: Input<'_>, now: Nanos) -> u32 {
        let Some(entry) = self.calls.get_mut(id as usize) else { return step::CANCELLED };
        if let Progress::FastAtTarget(_) | Progress::Failover(_) = entry.progress {
            return self.drive_failover(id, input, now).unwrap_or(step::CANCELLED);
        }
        let Some(owner) = self.policies.get_mut(entry.policy as usize) else { return step::CANCELLED };
        let (policy, driver) = owner.deciding();
        if let Progress::Fast(attempt) = &entry.progress {
            let options = entry.options.unwrap_or_default();
            entry.progress = Progress::Full(attempt.into_call(policy.settings(), &options));
        }
        let Progress::Full(call) = &mut entry.progress else { return step::CANCELLED };

        let step = driver.drive(call, || id, |call| apply(input, call, policy, now));
        let code = self.details.set(step, call.wake_at(), policy.now());
        if matches!(step, Step::End(_)) {
            entry.progress = Progress::Over;
            self.idle_calls.push(id);
        }
        code + if owner.needs_attention() { step::ATTENTION } else { 0 }
    }

    #[inline(always)]
    fn free_call_id(&mut self) -> u32 {
        self.idle_calls.pop().unwrap_or_else(|| self.add_call_entry())
    }

    #[cold]
    fn add_call_entry(&mut self) -> u32 {
        self.calls.push(CallEntry { progress: Progress::Over, options: None, policy: 0 });
        self.calls.len() as u32 - 1
    }

    #[inline(always)]
    fn begin(&mut self, policy: u32, given: Option<CallOptions>, now: Nanos) -> Option<u32> {
        let options = given.unwrap_or_default();
        let id = self.free_call_id();
        let entry = self.calls.get_mut(id as usize)?;
        let owner = self.policies.get_mut(policy as usize)?;
        entry.policy = policy;
        let has_slots = owner.settings().bulkhead.is_some();
        let mut step = if let Some(attempt) = owner.begin_fast(&options, now) {
            entry.progress.set_plain(Progress::Fast(attempt));
            entry.options = given;
            self.details.set_start(attempt.attempt(), attempt.wake_at(), now)
        } else if let Some(failure) = owner.refuse_fast(&options, now) {
            self.idle_calls.push(id);
            self.details.set(Step::End(Ending::Failed(failure)), Nanos::NEVER, now)
        } else if let Some(failover) = owner.failover {
            self.begin_failover(id, failover, &options, now)?
        } else {
            entry.progress = Progress::Full(Call::new(owner.deciding().0, options, now));
            self.drive(id, Input::Poll { is_due: false }, now)
        };
        if step == step::START && has_slots {
            step += step::TAKES_SLOT;
        }
        Some(id << step::FLAG_BITS | step)
    }

    #[inline(always)]
    fn succeed_fast(&mut self, id: u32, now: Nanos) -> Option<u32> {
        let entry = self.calls.get_mut(id as usize)?;
        let Progress::Fast(attempt) = &entry.progress else { return self.succeed_at_target(id, now) };
        let owner = self.policies.get_mut(entry.policy as usize)?;
        if !owner.finish_fast(attempt, now) {
            return None;
        }
        entry.progress.set_plain(Progress::Over);
        self.idle_calls.push(id);
        Some(step::SERVED + if owner.has_events() { step::ATTENTION } else { 0 })
    }

    fn answer_fast(&mut self, id: u32, body: Body, now: Nanos) -> Option<u32> {
        let entry = self.calls.get_mut(id as usize)?;
        let Progress::Fast(attempt) = &mut entry.progress else { return None };
        let is_taken = self.policies.get_mut(entry.policy as usize)?.answer_fast(attempt, body, now);
        is_taken.then(|| self.details.set(Step::Answered(Ending::Served), attempt.wake_at(), now))
    }
}

fn drive(call: u32, input: Input<'_>, now: Nanos) -> u32 {
    with_engine(|engine| engine.drive(call, input, now))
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
    let method = if is_get { Some("GET") } else { method.as_deref() };
    let idempotent = optional_flag(idempotent);
    let idempotency_key = key.as_deref().unwrap_or_default().as_bytes();
    let request = Request { method, idempotent, idempotency_key, is_proxied, is_replayable };
    with_entry(policy, |entry| entry.settings().resend(&request) as i32).unwrap_or_default()
}

/// Begins a call that has no options. Gives its first step, and its id in the bits above.
#[wasm_bindgen]
pub fn begin(policy: u32, now: f64) -> u32 {
    with_engine(|engine| engine.begin(policy, None, nanos(now))).unwrap_or(step::CANCELLED)
}

/// As [`begin`]. `time_left` runs to the caller's deadline. Negative arguments are unset.
#[wasm_bindgen(js_name = beginWith)]
#[expect(clippy::too_many_arguments, reason = "only numbers cross quickly")]
pub fn begin_with(
    policy: u32,
    now: f64,
    resend: i32,
    total_duration: f64,
    time_left: f64,
    permits: u32,
    cost: u32,
    priority: usize,
) -> u32 {
    let now = nanos(now);
    let options = CallOptions {
        resend: optional_resend(resend),
        total_duration: optional_nanos(total_duration),
        deadline: optional_nanos(time_left).map_or(Nanos::NEVER, |left| now + left),
        permits,
        cost,
        priority: priority_at(priority),
        ..CallOptions::default()
    };
    with_engine(|engine| engine.begin(policy, Some(options), now)).unwrap_or(step::CANCELLED)
}

/// Whether a response with this status is a success that tells the policy nothing more.
#[wasm_bindgen(js_name = isRoutine)]
pub fn is_routine(policy: u32, status: u16) -> bool {
    let is_routine = with_entry(policy, |entry| {
        let settings = entry.settings();
        !settings.wants_hints(status) && Outcome::response(status).is_routine(|| settings)
    });
    is_routine == Some(true)
}

/// The attempt gave a plain value or a routine response, and no classifier had a say; or its body has ended well.
#[wasm_bindgen]
pub fn succeed(call: u32, attempt: u32, now: f64) -> u32 {
    let now = nanos(now);
    with_engine(|engine| match engine.succeed_fast(call, now) {
        Some(step) => step,
        None => engine.drive(call, Input::Report { attempt, outcome: &Outcome::success(), body: None }, now),
    })
}

/// The attempt or its body ended as was just reported.
#[wasm_bindgen]
pub fn finish(call: u32, attempt: u32, now: f64) -> u32 {
    let report = take_report();
    drive(call, Input::Report { attempt, outcome: &report.outcome(), body: None }, nanos(now))
}

/// A stream of items has no `content_type`.
fn body_of(content_type: Option<String>) -> Body {
    content_type.map_or(Body::Items, |text| Body::of_response(200, text.as_bytes()))
}

/// The attempt's answer has come, and a body follows. It is as was just reported, unless it `is_routine`.
#[wasm_bindgen]
pub fn answer(call: u32, attempt: u32, is_routine: bool, content_type: Option<String>, now: f64) -> u32 {
    let now = nanos(now);
    let report = if is_routine { Report::default() } else { take_report() };
    let outcome = report.outcome();
    let body = body_of(content_type);
    if is_routine && let Some(step) = with_engine(|engine| engine.answer_fast(call, body, now)) {
        return step;
    }
    drive(call, Input::Report { attempt, outcome: &outcome, body: Some(body) }, now)
}

/// Begins a call that watches the rest of a body whose reader has come back. Gives its id, and sets `wakeAt`.
#[wasm_bindgen(js_name = resumeBody)]
pub fn resume_body(policy: u32, attempt: u32, content_type: Option<String>, now: f64) -> Option<u32> {
    let call =
        with_decider(policy, |policy| Call::resume_body(policy, attempt, body_of(content_type), nanos(now)))?;
    with_engine(|engine| {
        let id = engine.free_call_id();
        engine.details.set(Step::Wait, call.wake_at(), nanos(now));
        *engine.calls.get_mut(id as usize)? =
            CallEntry { progress: Progress::Full(call), options: None, policy };
        Some(id)
    })
}

/// How a running attempt has fared with its request's body.
#[wasm_bindgen(js_name = noteUpload)]
pub fn note_upload(call: u32, attempt: u32, waited: f64, is_waiting: bool, has_broken: bool) {
    let upload = Upload { waited: nanos(waited), is_waiting, has_broken };
    drive(call, Input::NoteUpload { attempt, upload }, Nanos::ZERO);
}

/// Since when the body has waited: for the upstream, or else for its reader.
#[wasm_bindgen(js_name = noteBody)]
pub fn note_body(call: u32, is_for_upstream: bool, since: f64) {
    let wait = if is_for_upstream { BodyWait::Upstream } else { BodyWait::Reader };
    drive(call, Input::NoteBody(wait(nanos(since))), Nanos::ZERO);
}

/// Wakes a call. `is_due` says that its timer fired, which settles any doubt that rounding leaves.
#[wasm_bindgen]
pub fn poll(call: u32, now: f64, is_due: bool) -> u32 {
    drive(call, Input::Poll { is_due }, nanos(now))
}

/// Whether a signal whose reason has this name was aborted by the caller's deadline.
#[wasm_bindgen(js_name = isDeadline)]
pub fn is_deadline(name: &str) -> bool {
    let chain = &[ErrorFacts { name, ..ErrorFacts::default() }];
    Thrown { chain, status: None, may_have_sent: true, is_from_client: false }.outcome().kind == Kind::Timeout
}

/// The caller's own deadline passed. Gives `TIMED_OUT` for each running attempt in turn.
#[wasm_bindgen]
pub fn expire(call: u32, now: f64) -> u32 {
    drive(call, Input::Expire, nanos(now))
}

/// The caller left.
#[wasm_bindgen]
pub fn cancel(call: u32, now: f64) {
    drive(call, Input::Cancel, nanos(now));
}

/// The id of the next call whose wait is over; -1 if there is none.
#[wasm_bindgen(js_name = nextToWake)]
pub fn next_to_wake(policy: u32) -> i32 {
    with_entry(policy, |entry| entry.next_to_wake()).flatten().map_or(-1, |call| call as i32)
}
