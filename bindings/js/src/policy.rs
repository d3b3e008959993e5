//! Making, reading and steering a policy, and the three questions.

use tripline::{Ask, ErrorCode, Permit, Policy, State, ValidSettings};
use wasm_bindgen::prelude::*;

use crate::convert::{from_js, millis, nanos, optional_nanos, optional_wait, thrown, to_js};
use crate::engine::{insert, with_decider, with_engine};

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
    with_engine(|engine| engine.policies.try_remove(policy as usize));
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

/// Gives 0 and leaves the permit's numbers in the registers, or gives a code's index and leaves the wait.
#[wasm_bindgen]
pub fn acquire(policy: u32, permits: u32, reserve: bool, now: f64) -> u32 {
    let now = nanos(now);
    let (code, numbers) = match with_decider(policy, |policy| policy.acquire(Ask { permits, reserve }, now)) {
        Some(Ok(permit)) => {
            let (generation, round, has_slot, started) = permit.into_raw();
            let wait = if reserve { millis(started - now) } else { 0.0 };
            (0, [wait, generation.into(), round.into(), u8::from(has_slot).into(), millis(started)])
        }
        Some(Err(refusal)) => (refusal.code as u32, [optional_wait(refusal.retry_after), 0.0, 0.0, 0.0, 0.0]),
        None => return 0,
    };
    with_engine(|engine| engine.registers.numbers = numbers);
    code
}

/// Settles a permit with the outcome that was just reported.
#[wasm_bindgen]
pub fn record(policy: u32, generation: u32, round: u32, has_slot: bool, started: f64, now: f64) {
    let report = with_engine(|engine| engine.report.take().unwrap_or_default());
    let permit = Permit::from_raw((generation, round, has_slot, nanos(started)));
    with_decider(policy, |policy| policy.record(permit, &report.outcome(), nanos(now)));
}

/// The wait after a failed attempt; -1 to give up. Negative arguments are unset.
#[wasm_bindgen(js_name = nextDelay)]
pub fn next_delay(policy: u32, attempt: u32, retry_after: f64, previous: f64) -> f64 {
    let (retry_after, previous) = (optional_nanos(retry_after), optional_nanos(previous));
    optional_wait(with_decider(policy, |policy| policy.next_delay(attempt, retry_after, previous)).flatten())
}

/// Whether a call that has run for `elapsed` sits out a wait that the server asks for.
#[wasm_bindgen(js_name = sitsOut)]
pub fn sits_out(policy: u32, wait: f64, elapsed: f64) -> bool {
    with_decider(policy, |policy| policy.settings().sits_out(nanos(wait), nanos(elapsed))) == Some(true)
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
