//! The words and numbers that the host shares with the engine. The build writes them out as TypeScript.

use tripline::{ErrorCode, MAX_BYTES, MAX_DEPTH, State, Topic, Value};
use wasm_bindgen::prelude::*;

use crate::call::step;
use crate::convert::to_js;

/// Each constant by its name in generated/constants.ts. An enum crosses as an index into its list of words.
#[wasm_bindgen]
pub fn constants() -> JsValue {
    let words = |words: &[&str]| Value::List(words.iter().copied().map(Value::from).collect());
    let shared = [
        ("STATES", words(State::WORDS)),
        ("ERROR_CODES", words(ErrorCode::WORDS)),
        ("TOPICS", words(Topic::WORDS)),
        ("MAX_BYTES", Value::Number(MAX_BYTES as f64)),
        ("MAX_DEPTH", Value::Number(MAX_DEPTH as f64)),
    ];
    let steps = step::ALL.iter().map(|&(name, code)| (name, Value::Number(code.into())));
    to_js(&Value::map(shared.into_iter().chain(steps)))
}
