//! The core's fleet, over the ids of policies.

use tripline::fleet::{self, Options, Step};
use tripline::{State, Value};
use wasm_bindgen::prelude::*;

use crate::convert::{from_js, millis, nanos, thrown, to_js};
use crate::engine::with_policy;

/// One instance's side of a fleet.
#[wasm_bindgen]
pub struct Fleet(fleet::Fleet);

fn texts<Text: AsRef<str>>(texts: &[Text]) -> Value {
    Value::List(texts.iter().map(|text| text.as_ref().into()).collect())
}

#[wasm_bindgen]
impl Fleet {
    /// Checks the options, and throws as settings do.
    #[wasm_bindgen(constructor)]
    pub fn new(options: JsValue, seed: f64) -> Result<Self, JsValue> {
        let fleet =
            from_js(options).and_then(|tree| fleet::Fleet::new(Options::read(&tree)?, seed.to_bits()));
        fleet.map(Self).map_err(thrown)
    }

    /// How long to wait for the store's replies.
    pub fn timeout(&self) -> f64 {
        millis(self.0.options().timeout())
    }

    /// The next step: `"visit"`, a list of commands, the milliseconds to sleep, or `"done"`.
    pub fn advance(&mut self, replies: Vec<String>, failure: Option<String>, now: f64) -> JsValue {
        to_js(&match self.0.advance(failure.as_deref().map_or(Ok(replies), Err), nanos(now)) {
            Step::Visit => "visit".into(),
            Step::Send(commands) => Value::List(commands.iter().map(|command| texts(command)).collect()),
            Step::Sleep(span) => Value::Number(millis(span)),
            Step::Done => "done".into(),
        })
    }

    /// Shows the fleet a policy.
    pub fn visit(&mut self, name: &str, key: Option<String>, policy: u32, now: f64) {
        with_policy(policy, |policy| self.0.visit(name, key.as_deref(), policy, nanos(now)));
    }

    /// Shows the fleet a policy that was just made.
    pub fn welcome(&mut self, name: &str, key: Option<String>, policy: u32, now: f64) {
        with_policy(policy, |policy| self.0.welcome(name, key.as_deref(), policy, nanos(now)));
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
        let (key, state) = (key.as_deref(), State::ALL.get(state).copied().unwrap_or_default());
        with_policy(policy, |policy| {
            self.0.override_for(name, key, policy, state, nanos(duration), nanos(now))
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

    /// The lines to log, each with its level.
    #[wasm_bindgen(js_name = takeNotices)]
    pub fn take_notices(&mut self) -> JsValue {
        let notices = self.0.take_notices();
        to_js(&Value::List(notices.iter().map(|line| texts(&[line.level.as_str(), &line.text])).collect()))
    }
}
