//! The words and numbers that the host shares with the engine. The build writes them out as TypeScript.

use tripline::host::Body;
use tripline::{ErrorCode, MAX_BYTES, MAX_DEPTH, Priority, ShadowAction, State, Topic, Value};
use wasm_bindgen::prelude::*;

use crate::convert::to_js;
use crate::step;

/// Each constant by its name in generated/constants.ts. An enum crosses as an index into its list of words.
#[wasm_bindgen]
pub fn constants() -> JsValue {
    let words = |words: &[&str]| Value::List(words.iter().copied().map(Value::from).collect());
    let shared = [
        ("STATES", words(State::WORDS)),
        ("ERROR_CODES", words(ErrorCode::WORDS)),
        ("TOPICS", words(Topic::WORDS)),
        ("PRIORITIES", words(Priority::WORDS)),
        ("SHADOW_ACTIONS", words(ShadowAction::WORDS)),
        ("SMALL_BODY_BYTES", Value::Number(Body::SMALL_BYTES as f64)),
        ("MAX_BYTES", Value::Number(MAX_BYTES as f64)),
        ("MAX_DEPTH", Value::Number(MAX_DEPTH as f64)),
    ];
    let steps = step::CODES.iter().map(|&(name, code)| (name, Value::Number(code.into())));
    to_js(&Value::map(shared.into_iter().chain(steps)))
}
