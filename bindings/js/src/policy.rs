//! Making, reading and steering a policy.

use tripline::config::Notice;
use tripline::host::Failover;
use tripline::{ErrorCode, Failure, Policy, State, ValidSettings, Value};
use wasm_bindgen::prelude::*;

use crate::convert::{from_js, nanos, thrown, to_js};
use crate::engine::{insert, with_decider, with_engine};
use crate::failover::with_failover;

fn read_settings(written: JsValue) -> Result<ValidSettings, JsValue> {
    let settings = from_js(written).and_then(|tree| ValidSettings::read(&tree)).map_err(thrown)?;
    Ok(with_engine(|engine| match &engine.last_settings {
        Some(last) if *last == settings => last.clone(),
        _ => engine.last_settings.insert(settings).clone(),
    }))
}

/// Makes a policy and gives its id.
#[wasm_bindgen]
pub fn create(settings: JsValue, seed: f64, now: f64) -> Result<u32, JsValue> {
    Ok(insert(Policy::new(read_settings(settings)?, seed.to_bits(), nanos(now))))
}

/// Frees a policy that has no call in flight.
#[wasm_bindgen]
pub fn destroy(policy: u32) {
    with_engine(|engine| {
        if let Some(failover) = engine.policies.try_remove(policy as usize).and_then(|entry| entry.failover) {
            engine.failovers.try_remove(failover);
        }
    });
}

/// Gives a policy new settings.
#[wasm_bindgen]
pub fn reconfigure(policy: u32, settings: JsValue, now: f64) -> Result<(), JsValue> {
    let settings = read_settings(settings)?;
    with_decider(policy, |policy| policy.reconfigure(settings, nanos(now)));
    Ok(())
}

/// Gives a policy a new seed.
#[wasm_bindgen]
pub fn reseed(policy: u32, seed: f64) {
    with_decider(policy, |policy| policy.reseed(seed.to_bits()));
    with_failover(policy, |failover| failover.reseed(seed.to_bits()));
}

/// The effective settings.
#[wasm_bindgen]
pub fn settings(policy: u32) -> JsValue {
    to_js(&with_decider(policy, |policy| policy.settings().to_value()).unwrap_or_default())
}

/// The readings.
#[wasm_bindgen]
pub fn snapshot(policy: u32, now: f64) -> JsValue {
    to_js(&with_decider(policy, |policy| policy.snapshot(nanos(now)).to_value()).unwrap_or_default())
}

/// The breaker's state, by its index.
#[wasm_bindgen]
pub fn state(policy: u32, now: f64) -> u32 {
    with_decider(policy, |policy| policy.state(nanos(now))).unwrap_or_default() as u32
}

/// Moves the breaker to the state with this index, or gives the reason why not.
#[wasm_bindgen(js_name = transitionTo)]
pub fn transition_to(policy: u32, state: usize, now: f64) -> Option<String> {
    let state = *State::ALL.get(state)?;
    with_decider(policy, |policy| policy.transition_to(state, nanos(now)))?
        .err()
        .map(|error| error.to_string())
}

/// Closes the breaker.
#[wasm_bindgen]
pub fn reset(policy: u32, now: f64) {
    with_decider(policy, |policy| policy.reset(nanos(now)));
}

/// Refuses new calls, and starts no retry from now on.
#[wasm_bindgen]
pub fn drain(policy: u32) {
    with_decider(policy, Policy::drain);
    with_failover(policy, Failover::drain);
}

/// Corrects the cost of an attempt that started at `sent_at` and has been `charged` so far.
#[wasm_bindgen(js_name = settleCost)]
pub fn settle_cost(policy: u32, charged: u32, actual: u32, sent_at: f64, now: f64) {
    with_decider(policy, |policy| policy.settle_cost(charged, actual, nanos(sent_at), nanos(now)));
}

/// A timer that was `due` fired only `now`.
#[wasm_bindgen(js_name = noteTimer)]
pub fn note_timer(policy: u32, due: f64, now: f64) {
    with_decider(policy, |policy| policy.note_timer(nanos(due), nanos(now)));
}

/// Whether a call that has run for `elapsed` gives up on a redirect's wait. If so, that is the last failure.
#[wasm_bindgen(js_name = refusesWait)]
pub fn refuses_wait(policy: u32, wait: f64, elapsed: f64, attempts: u32) -> bool {
    let refused = with_decider(policy, |policy| policy.settings().refuses_wait(nanos(wait), nanos(elapsed)));
    let Some(failure) = refused.flatten() else { return false };
    with_engine(|engine| engine.details.failure = Failure { attempts, ..failure });
    true
}

/// What in a policy's settings is probably a mistake, as a list of `{ path, message }`.
#[wasm_bindgen]
pub fn notices(policy: u32) -> JsValue {
    let notices = with_decider(policy, |policy| Notice::about(policy.settings())).unwrap_or_default();
    to_js(&Value::List(notices.iter().map(Notice::to_value).collect()))
}

/// A fallback is about to run for an error with the code of this index.
#[wasm_bindgen(js_name = fallbackStarted)]
pub fn fallback_started(policy: u32, code: usize) {
    with_decider(policy, |policy| {
        policy.fallback_started(ErrorCode::ALL.get(code).copied().unwrap_or_default())
    });
}

/// That fallback has ended.
#[wasm_bindgen(js_name = fallbackEnded)]
pub fn fallback_ended(policy: u32, succeeded: bool) {
    with_decider(policy, |policy| policy.fallback_ended(succeeded));
}
