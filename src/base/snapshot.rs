//! A policy's readings at one moment.

use crate::base::intervention::Intervention;
use crate::base::state::State;
use crate::base::value::Value;

/// A policy's readings at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The breaker's state; `Closed` if there is no breaker.
    pub state: State,
    /// Why a self-tuning policy is turning calls away, while it is.
    pub reason: Option<Intervention>,
    /// The percentage of failures in the window; -1 while it has too few calls.
    pub failure_rate: f32,
    /// The percentage of slow calls in the window; -1 while it has too few calls.
    pub slow_call_rate: f32,
    /// The calls in the window.
    pub buffered_calls: u32,
    /// Those that failed.
    pub failed_calls: u32,
    /// Those that were slow.
    pub slow_calls: u32,
    /// Those that were both.
    pub slow_failed_calls: u32,
    /// The calls that the breaker has refused, ever.
    pub not_permitted_calls: u64,
    /// The rate limiter's permits that are left; negative if calls wait for more, or have reserved them.
    pub available_permissions: Option<i64>,
    /// What is left of the cost limiter's limit; negative if calls wait for more, or have cost more.
    pub available_cost: Option<i64>,
    /// The bulkhead's free slots.
    pub available_concurrent_calls: Option<u32>,
    /// The bulkhead's limit, which moves if it is adaptive.
    pub max_allowed_concurrent_calls: Option<u32>,
    /// The bulkhead's slots that are taken.
    pub concurrent_calls: u32,
    /// The calls that wait for a slot.
    pub queued_calls: u32,
}

impl Snapshot {
    /// The readings of a policy without parts.
    pub(crate) const EMPTY: Self = Self {
        state: State::Closed,
        reason: None,
        failure_rate: -1.0,
        slow_call_rate: -1.0,
        buffered_calls: 0,
        failed_calls: 0,
        slow_calls: 0,
        slow_failed_calls: 0,
        not_permitted_calls: 0,
        available_permissions: None,
        available_cost: None,
        available_concurrent_calls: None,
        max_allowed_concurrent_calls: None,
        concurrent_calls: 0,
        queued_calls: 0,
    };

    /// The readings as a tree with camel-case keys. Those of an absent bulkhead or rate limiter are left out.
    pub fn to_value(&self) -> Value {
        let number = |reading: f64| Value::Number(reading);
        let optional = |reading: Option<f64>| reading.map_or(Value::Null, Value::Number);
        Value::map([
            ("state", self.state.as_str().into()),
            ("reason", self.reason.map_or(Value::Null, |reason| Value::Text(reason.to_string()))),
            ("failureRate", number(self.failure_rate.into())),
            ("slowCallRate", number(self.slow_call_rate.into())),
            ("bufferedCalls", number(self.buffered_calls.into())),
            ("failedCalls", number(self.failed_calls.into())),
            ("slowCalls", number(self.slow_calls.into())),
            ("slowFailedCalls", number(self.slow_failed_calls.into())),
            ("notPermittedCalls", number(self.not_permitted_calls as f64)),
            ("availablePermissions", optional(self.available_permissions.map(|permits| permits as f64))),
            ("availableCost", optional(self.available_cost.map(|cost| cost as f64))),
            ("availableConcurrentCalls", optional(self.available_concurrent_calls.map(f64::from))),
            ("maxAllowedConcurrentCalls", optional(self.max_allowed_concurrent_calls.map(f64::from))),
            ("concurrentCalls", number(self.concurrent_calls.into())),
            ("queuedCalls", number(self.queued_calls.into())),
        ])
    }
}
