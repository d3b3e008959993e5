//! What a server asks, besides running a call: whether to shed a request, and how to answer one that failed.

use tripline::Value;
use tripline::host::Lag;
use tripline::http::Reply;
use wasm_bindgen::prelude::*;

use crate::convert::{failure, nanos, optional_wait, priority_at, to_js};
use crate::engine::with_decider;

/// Gives the milliseconds after which a call that is shed may come back, or -1 if it is not shed.
#[wasm_bindgen]
pub fn shed(policy: u32, priority: usize, current: f64, recent_peak: f64, limit: f64) -> f64 {
    let lag = Lag { current: nanos(current), recent_peak: nanos(recent_peak), limit: nanos(limit) };
    let refusal = with_decider(policy, |policy| policy.shed(priority_at(priority), lag)).flatten();
    optional_wait(refusal.and_then(|refusal| refusal.retry_after))
}

/// The policy's fixed fallback response for an error with this code, if it has one.
#[wasm_bindgen(js_name = fallbackReply)]
pub fn fallback_reply(policy: u32, code: &str) -> JsValue {
    let code = failure(code, 0, -1.0, false).code;
    let reply = with_decider(policy, |policy| {
        let reply = Reply::fallback(policy.settings().fallback.as_ref()?, code);
        policy.fallback_started(code);
        policy.fallback_ended(true);
        Some(reply)
    });
    reply.flatten().map_or(JsValue::UNDEFINED, reply_to_js)
}

/// The HTTP reply for an error, as `{ status, headers, body }`.
#[wasm_bindgen]
pub fn reply(
    policy_name: &str,
    code: &str,
    attempts: u32,
    retry_after: f64,
    may_have_executed: bool,
) -> JsValue {
    let failure = failure(code, attempts, retry_after, may_have_executed);
    reply_to_js(Reply::problem(policy_name, &failure))
}

fn reply_to_js(Reply { status, headers, body }: Reply) -> JsValue {
    let headers = Value::Map(headers.into_iter().map(|(name, value)| (name, Value::Text(value))).collect());
    to_js(&Value::map([
        ("status", Value::Number(status.into())),
        ("headers", headers),
        ("body", Value::Text(body)),
    ]))
}
