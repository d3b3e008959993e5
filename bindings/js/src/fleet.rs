//! The core's fleet, over the ids of policies.

use tripline::fleet::{self, Options, Step};
use tripline::{State, Value};
use wasm_bindgen::prelude::*;

use crate::convert::{from_js, millis, nanos, thrown, to_js};
use crate::engine::with_policy;

/// One instance's side of a fleet.
#[wasm_bindgen]
pub struct Fleet(fleet::Fleet);

#[wasm_bindgen]
impl Fleet {
    /// Checks the options, and throws as settings do.
    #[wasm_bindgen(constructor)]
    pub fn new(options: JsValue, seed: f64) -> Result<Self, JsValue> {
        let fleet =
            from_js(options).and_then(|tree| fleet::Fleet::new(Options::read(&tree)?, seed.to_bits()));
        fleet.map(Self).map_err(thrown)
    }

    /// The next step, as a list of its kind and two arguments.
    pub fn advance(&mut self, replies: Vec<String>, failure: Option<String>, now: f64) -> JsValue {
        let words =
            |command: &Vec<String>| Value::List(command.iter().map(|word| (&**word).into()).collect());
        let (kind, first, second) =
            match self.0.advance(failure.as_deref().map_or(Ok(replies), Err), nanos(now)) {
                Step::Visit => ("visit", Value::Null, Value::Null),
                Step::Send(commands) => (
                    "send",
                    Value::List(commands.iter().map(words).collect()),
                    Value::Number(millis(self.0.timeout())),
                ),
                Step::Sleep(span) => ("sleep", Value::Number(millis(span)), Value::Null),
                Step::Log(line) => ("log", line.level.as_str().into(), Value::Text(line.text)),
                Step::Ready => ("ready", Value::Null, Value::Null),
                Step::Done => ("done", Value::Null, Value::Null),
            };
        to_js(&Value::List(vec![kind.into(), first, second]))
    }

    /// Shows the fleet a policy, which `is_new` if it was just made.
    pub fn visit(&mut self, name: &str, key: Option<String>, policy: u32, is_new: bool, now: f64) {
        let show = if is_new { fleet::Fleet::welcome } else { fleet::Fleet::visit };
        with_policy(policy, |policy| show(&mut self.0, name, key.as_deref(), policy, nanos(now)));
    }

    /// Holds a breaker in a state, given by its index, on every instance.
    #[wasm_bindgen(js_name = overrideFor)]
    pub fn override_for(
        &mut self,
        name: &str,
        key: Option<String>,
        policy: u32,
        state: usize,
        duration: f64,
        now: f64,
    ) -> Result<(), JsValue> {
        let state = State::ALL.get(state).copied().unwrap_or_default();
        with_policy(policy, |policy| {
            self.0.override_for(name, key.as_deref(), policy, state, nanos(duration), nanos(now))
        })
        .map_or(Ok(()), |result| result.map_err(thrown))
    }

    /// Makes the next round the last.
    pub fn leave(&mut self) {
        self.0.leave();
    }

    /// The readings now.
    pub fn status(&self) -> JsValue {
        to_js(&self.0.status().to_value())
    }
}
