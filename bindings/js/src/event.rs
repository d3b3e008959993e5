//! Events, handed over one at a time.

use tripline::{Event, Topic, Value};
use wasm_bindgen::prelude::*;

use crate::convert::{millis, optional_wait, to_js};
use crate::engine::{with_decider, with_engine, with_entry};
use crate::entry::PolicyEntry;

/// Asks for the topics whose bits are set in `listened`, and for those that a log needs.
#[wasm_bindgen]
pub fn subscribe(policy: u32, listened: u32, is_logged: bool) {
    let is_wanted =
        |topic: &Topic| listened >> *topic as u32 & 1 != 0 || (is_logged && Topic::LOGGED.contains(topic));
    with_decider(policy, |policy| policy.subscribe(Topic::ALL.iter().copied().filter(is_wanted)));
}

/// Whether the policy has an event to take.
#[wasm_bindgen(js_name = hasEvents)]
pub fn has_events(policy: u32) -> bool {
    with_entry(policy, |entry| entry.has_events()) == Some(true)
}

/// Takes the policy's next event and gives its topic; -1 if there is none. The `event...` functions read it.
#[wasm_bindgen(js_name = nextEvent)]
pub fn next_event(policy: u32) -> i32 {
    let event = with_entry(policy, PolicyEntry::next_event).flatten();
    with_engine(|engine| engine.event = event);
    event.map_or(-1, |event| event.topic() as i32)
}

fn current() -> Option<Event> {
    with_engine(|engine| engine.event)
}

/// The event's attempt, or its count of attempts.
#[wasm_bindgen(js_name = eventAttempt)]
pub fn event_attempt() -> u32 {
    match current() {
        Some(Event::Retry { attempt, .. } | Event::Timeout { attempt, .. } | Event::Hedge { attempt }) => {
            attempt
        }
        Some(Event::Success { attempts, .. }) => attempts,
        Some(Event::Failure { failure, .. }) => failure.attempts,
        _ => 0,
    }
}

/// The event's delay, duration or wait; -1 if it has none.
#[wasm_bindgen(js_name = eventMillis)]
pub fn event_millis() -> f64 {
    match current() {
        Some(Event::Retry { delay, .. }) => millis(delay),
        Some(Event::Timeout { after, .. }) => millis(after),
        Some(Event::Success { duration, .. } | Event::Failure { duration, .. }) => millis(duration),
        Some(Event::Rejected(refusal)) => optional_wait(refusal.retry_after),
        _ => -1.0,
    }
}

/// The index of the event's error code.
#[wasm_bindgen(js_name = eventCode)]
pub fn event_code() -> u32 {
    match current() {
        Some(Event::Failure { failure, .. }) => failure.code as u32,
        Some(Event::Rejected(refusal)) => refusal.code as u32,
        Some(Event::Fallback(code) | Event::Shadow { code, .. }) => code as u32,
        _ => 0,
    }
}

/// The index of what a policy in shadow mode would have done.
#[wasm_bindgen(js_name = eventAction)]
pub fn event_action() -> u32 {
    if let Some(Event::Shadow { action, .. }) = current() { action as u32 } else { 0 }
}

/// The index of the state that the breaker left.
#[wasm_bindgen(js_name = eventFrom)]
pub fn event_from() -> u32 {
    if let Some(Event::StateChange { from, .. }) = current() { from as u32 } else { 0 }
}

/// The index of the state that the breaker entered.
#[wasm_bindgen(js_name = eventTo)]
pub fn event_to() -> u32 {
    if let Some(Event::StateChange { to, .. }) = current() { to as u32 } else { 0 }
}

/// The log line of the event, as `[level, text]`; null if it has none.
#[wasm_bindgen(js_name = logLine)]
pub fn log_line(policy_name: &str, cause: &str) -> JsValue {
    let line = current().and_then(|event| event.log_line(policy_name, cause));
    line.map_or(JsValue::NULL, |line| {
        to_js(&Value::List(vec![line.level.as_str().into(), Value::Text(line.text)]))
    })
}

/// One line that says what the event is.
#[wasm_bindgen(js_name = eventMessage)]
pub fn event_message(policy_name: &str, cause: &str) -> String {
    current().map(|event| event.message(policy_name, cause)).unwrap_or_default()
}
