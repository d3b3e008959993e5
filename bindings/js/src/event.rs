//! Events, handed over one at a time through the registers.

use tripline::{Event, Topic, Value};
use wasm_bindgen::prelude::*;

use crate::convert::{millis, optional_wait, to_js};
use crate::engine::{with_decider, with_engine};

/// Asks for the topics whose bits are set in `listened`, and for those that a log needs.
#[wasm_bindgen]
pub fn subscribe(policy: u32, listened: u32, is_logged: bool) {
    let is_wanted =
        |topic: &Topic| listened >> *topic as u32 & 1 != 0 || (is_logged && Topic::LOGGED.contains(topic));
    with_decider(policy, |policy| policy.subscribe(Topic::ALL.iter().copied().filter(is_wanted)));
}

/// Moves the policy's next event to the registers and gives its topic; -1 if there is none.
#[wasm_bindgen(js_name = nextEvent)]
pub fn next_event(policy: u32) -> i32 {
    let Some(event) = with_decider(policy, tripline::Policy::poll_event).flatten() else { return -1 };
    let (first, second, third) = match event {
        Event::StateChange { from, to } => (from as u32, f64::from(to as u8), 0),
        Event::Retry { attempt, delay: time }
        | Event::Timeout { attempt, after: time }
        | Event::Success { attempts: attempt, duration: time } => (attempt, millis(time), 0),
        Event::Failure { failure, duration } => (failure.attempts, millis(duration), failure.code as u8),
        Event::Rejected(refusal) => (refusal.code as u32, optional_wait(refusal.retry_after), 0),
        Event::Fallback(code) => (code as u32, 0.0, 0),
        Event::Hedge { attempt } => (attempt, 0.0, 0),
        _ => (0, 0.0, 0),
    };
    with_engine(|engine| {
        engine.registers.numbers = [first.into(), second, third.into(), 0.0, 0.0];
        engine.registers.event = Some(event);
    });
    event.topic() as i32
}

/// The log line of the event in the registers, as `[level, text]`; null if it has none.
#[wasm_bindgen(js_name = logLine)]
pub fn log_line(policy_name: &str, cause: &str) -> JsValue {
    let line =
        with_engine(|engine| engine.registers.event).and_then(|event| event.log_line(policy_name, cause));
    line.map_or(JsValue::NULL, |line| {
        to_js(&Value::List(vec![line.level.as_str().into(), Value::Text(line.text)]))
    })
}
