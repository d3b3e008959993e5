//! A fail-over has an entry in the table of policies, and its calls take the same inputs as any other.

use slab::Slab;
use tripline::host::{Call, CallOptions, Ending, Failover, FailoverCall, Step, TargetId, Targets};
use tripline::{Failure, Nanos, Policy, Value};
use wasm_bindgen::prelude::*;

use crate::call::Input;
use crate::convert::{nanos, optional_wait, to_js};
use crate::engine::{Engine, Progress, insert, with_decider, with_engine};
use crate::entry::PolicyEntry;
use crate::step;

/// The targets' policies, as one input to the call `id` reaches them.
struct TargetEntries<'a> {
    policies: &'a mut Slab<Box<PolicyEntry>>,
    id: u32,
    needs_attention: bool,
}

impl TargetEntries<'_> {
    fn with_entry<T>(&mut self, target: TargetId, act: impl FnOnce(&mut PolicyEntry) -> T) -> T {
        // JavaScript keeps a target's policy for as long as a call can reach it.
        let entry = &mut self.policies[target.0 as usize];
        let answer = act(entry);
        self.needs_attention |= entry.needs_attention();
        answer
    }
}

impl Targets for TargetEntries<'_> {
    fn with_policy<T>(&mut self, target: TargetId, act: impl FnOnce(&mut Policy) -> T) -> T {
        self.with_entry(target, |entry| act(entry.deciding().0))
    }

    fn drive<T>(
        &mut self,
        target: TargetId,
        call: &mut Call,
        input: impl FnOnce(&mut Call, &mut Policy) -> T,
    ) -> T {
        let id = self.id;
        self.with_entry(target, |entry| {
            let (policy, driver) = entry.deciding();
            driver.drive(call, || id, |call| input(call, policy))
        })
    }
}

impl Engine {
    /// Begins the call `id` through its fail-over, and gives its first step.
    #[inline(never)]
    pub(crate) fn begin_failover(
        &mut self,
        id: u32,
        failover: usize,
        options: &CallOptions,
        now: Nanos,
    ) -> Option<u32> {
        let entry = self.calls.get_mut(id as usize)?;
        let failover = self.failovers.get_mut(failover)?;
        let begin =
            |TargetId(target), options: &_| self.policies.get_mut(target as usize)?.begin_fast(options, now);
        let Some(fast) = failover.begin_fast(options, now, begin) else {
            entry.progress = Progress::Failover(Box::new(FailoverCall::new(failover, *options, now)));
            return self.drive_failover(id, Input::Poll { is_due: false }, now);
        };
        self.details.target = fast.target();
        entry.progress.set_plain(Progress::FastAtTarget(fast));
        Some(self.details.set_start(fast.attempt(), fast.wake_at(), now))
    }

    /// Ends the call `id` with a success, if the fast path of its target takes that.
    #[inline(never)]
    pub(crate) fn succeed_at_target(&mut self, id: u32, now: Nanos) -> Option<u32> {
        let entry = self.calls.get_mut(id as usize)?;
        let Progress::FastAtTarget(fast) = &entry.progress else { return None };
        let failover = self.failovers.get_mut(self.policies.get(entry.policy as usize)?.failover?)?;
        let target = self.policies.get_mut(fast.target().0 as usize)?;
        if !target.finish_fast(fast.at_target(), now) {
            return None;
        }
        failover.finish_fast(fast, now);
        entry.progress.set_plain(Progress::Over);
        self.idle_calls.push(id);
        Some(step::SERVED + if target.has_events() { step::ATTENTION } else { 0 })
    }

    /// As `drive`, for a call through a fail-over.
    pub(crate) fn drive_failover(&mut self, id: u32, input: Input<'_>, now: Nanos) -> Option<u32> {
        let entry = self.calls.get_mut(id as usize)?;
        let failover = self.failovers.get_mut(self.policies.get(entry.policy as usize)?.failover?)?;
        let mut targets = TargetEntries { policies: &mut self.policies, id, needs_attention: false };
        if let Progress::FastAtTarget(fast) = &entry.progress {
            entry.progress = Progress::Failover(Box::new(fast.into_call(failover, &mut targets)));
        }
        let Progress::Failover(call) = &mut entry.progress else { return None };
        let step = match input {
            Input::Poll { is_due } => {
                call.poll(failover, &mut targets, if is_due { call.wake_at().max(now) } else { now })
            }
            Input::Report { attempt, outcome, body } => {
                call.report(failover, &mut targets, attempt, outcome, body, now)
            }
            Input::Expire => call.expire(failover, &mut targets, now).unwrap_or(Step::Wait),
            Input::Cancel => {
                call.cancel(failover, &mut targets, now);
                Step::End(Ending::Cancelled)
            }
            Input::NoteUpload { attempt, upload } => {
                call.note_upload(attempt, upload);
                Step::Wait
            }
            Input::NoteBody(wait) => {
                call.note_body(wait);
                Step::Wait
            }
        };
        // The host takes a first step with no flag for attempt number 1.
        let is_unusual = matches!(step, Step::Start(attempt) if attempt.number > 1);
        let code = self.details.set(step, call.wake_at(), now);
        self.details.target = call.target();
        if let Step::End(_) = step
            && let Progress::Failover(call) = std::mem::replace(&mut entry.progress, Progress::Over)
        {
            self.ended_failover = Some(call);
            self.idle_calls.push(id);
        }
        Some(code + if targets.needs_attention || is_unusual { step::ATTENTION } else { 0 })
    }
}

/// Runs `act` on the fail-over of the policy `id`, if it is one.
pub(crate) fn with_failover(id: u32, act: impl FnOnce(&mut Failover)) {
    with_engine(|engine| engine.failovers.get_mut(engine.policies.get(id as usize)?.failover?).map(act));
}

/// Makes the policy `id` a fail-over. From then on its calls go to its targets.
#[wasm_bindgen(js_name = startFailover)]
pub fn start_failover(id: u32, seed: f64, now: f64) {
    with_engine(|engine| {
        let Some(entry) = engine.policies.get_mut(id as usize) else { return };
        let settings = entry.deciding().0.settings().clone();
        entry.failover = Some(engine.failovers.insert(Failover::new(settings, seed.to_bits(), nanos(now))));
    });
}

/// Makes a policy with the settings of another, and gives its id.
#[wasm_bindgen(js_name = createLike)]
pub fn create_like(model: u32, seed: f64, now: f64) -> Option<u32> {
    let settings = with_decider(model, |policy| policy.settings().clone())?;
    Some(insert(Policy::new(settings, seed.to_bits(), nanos(now))))
}

/// Gives a fail-over, or a policy, the settings of the policy `model`.
#[wasm_bindgen(js_name = reconfigureLike)]
pub fn reconfigure_like(id: u32, model: u32, now: f64) {
    let Some(settings) = with_decider(model, |policy| policy.settings().clone()) else { return };
    with_failover(id, |failover| failover.reconfigure(settings.clone(), nanos(now)));
    with_decider(id, |policy| policy.reconfigure(settings, nanos(now)));
}

/// Sets a fail-over's targets, by the ids of their policies.
#[wasm_bindgen(js_name = setTargets)]
pub fn set_targets(id: u32, targets: &[u32]) {
    with_failover(id, |failover| failover.set_targets(targets.iter().copied().map(TargetId)));
}

/// The policy of the target that the last step concerns.
#[wasm_bindgen(js_name = stepTarget)]
pub fn step_target() -> u32 {
    with_engine(|engine| engine.details.target.0)
}

fn with_ended_call<T>(act: impl FnOnce(&FailoverCall, &Failure) -> T) -> Option<T> {
    with_engine(|engine| Some(act(engine.ended_failover.as_deref()?, &engine.details.failure)))
}

/// The failure of the call that has just ended, as `{ message, causes }`. `names` are those of the `targets`.
#[wasm_bindgen(js_name = explainFailover)]
pub fn explain_failover(name: &str, targets: &[u32], names: Vec<String>) -> JsValue {
    let name_of = |TargetId(id)| {
        let position = targets.iter().position(|target| *target == id);
        position.and_then(|position| names.get(position)).map_or("", String::as_str)
    };
    let explained = with_ended_call(|call, failure| {
        let causes = call.causes().map(|(target, cause)| {
            let retry_after =
                cause.retry_after.map_or(Value::Null, |wait| Value::Number(optional_wait(Some(wait))));
            Value::map([
                ("targetName", name_of(target).into()),
                ("code", cause.code.as_str().into()),
                ("retryAfterMs", retry_after),
            ])
        });
        Value::map([
            ("message", Value::Text(call.message(name, failure, name_of))),
            ("causes", Value::List(causes.collect())),
        ])
    });
    to_js(&explained.unwrap_or_default())
}
