//! What the statuses, headers and errors of real servers and clients mean to a policy.

mod errors;
mod headers;
#[allow(dead_code)]
#[path = "../engine/host.rs"]
mod host;
mod shedding;

use serde_json::{Value as Json, json};
use tripline::Outcome;

use crate::host::{Host, OK};

/// What a policy makes of a function's first attempt.
#[derive(Debug, PartialEq)]
struct Effect {
    /// The breaker's window, as calls and failures.
    window: (u32, u32),
    is_retried: bool,
}

const SUCCESS: Effect = Effect { window: (1, 0), is_retried: false };
const RETRIED_SUCCESS: Effect = Effect { window: (1, 0), is_retried: true };
const FAILURE: Effect = Effect { window: (1, 1), is_retried: false };
const RETRIED_FAILURE: Effect = Effect { window: (1, 1), is_retried: true };
const IGNORED: Effect = Effect { window: (0, 0), is_retried: false };
const THROTTLED: Effect = Effect { window: (0, 0), is_retried: true };

fn effect_under(retry: Json, outcome: Outcome) -> Effect {
    let mut host = Host::new(json!({ "circuitBreaker": {}, "retry": retry }));
    host.report(&[outcome]);
    let snapshot = host.snapshot();
    let window = (snapshot.buffered_calls, snapshot.failed_calls);
    Effect { window, is_retried: host.run(&[outcome, OK]).starts.len() == 2 }
}

fn effect(outcome: Outcome) -> Effect {
    effect_under(json!({}), outcome)
}
