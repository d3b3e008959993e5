//! Keeps permits back for calls of high priority that cannot wait.
//!
//! Calls that can wait go to the front of the queue, and need none of this. For the others, lower calls would use
//! up each period before they arrive. So once one has been refused, their rate is measured, and lower calls leave
//! them what they are expected to need.

use super::Amounts;
use crate::base::time::Nanos;
use crate::settings::LimitKind;

/// Fewer calls than this, or all of them within an eighth of a period, are a burst and show no rate.
const MIN_CALLS: f64 = 4.0;
/// The margin for calls that arrive at random, in standard deviations.
const MARGIN: f64 = 4.0;

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct HighPriorityDemand {
    period: Nanos,
    /// The start of the time over which `calls` and `amounts` were counted.
    since: Nanos,
    calls: f64,
    amounts: [f64; 2],
    last_call_at: Nanos,
    /// When a call of any priority was last refused.
    last_refusal_at: Nanos,
}

impl HighPriorityDemand {
    pub fn new(period: Nanos, now: Nanos) -> Self {
        Self { period, since: now, calls: 0.0, amounts: [0.0; 2], last_call_at: now, last_refusal_at: now }
    }

    pub fn note_call(&mut self, amounts: Amounts, now: Nanos) {
        // Halving the counts with their time keeps the rate, and lets newer calls weigh more.
        let elapsed = now - self.since;
        if elapsed > self.period.times(4) {
            self.since += Nanos(elapsed.0 / 2);
            self.calls /= 2.0;
            self.amounts = self.amounts.map(|amount| amount / 2.0);
        }
        self.calls += 1.0;
        for (total, amount) in self.amounts.iter_mut().zip(amounts) {
            *total += f64::from(amount);
        }
        self.last_call_at = now;
    }

    pub fn note_refusal(&mut self, now: Nanos) {
        self.last_refusal_at = now;
    }

    /// Whether the overload has ended, or the calls of high priority have.
    pub fn is_over(&self, now: Nanos) -> bool {
        now > self.last_call_at.min(self.last_refusal_at) + self.period.times(2)
    }

    /// How much of one limit the calls of high priority may need in the coming `span`.
    pub fn expected(&self, kind: LimitKind, span: Nanos, now: Nanos) -> u64 {
        if self.calls < MIN_CALLS || (self.last_call_at - self.since).times(8) < self.period {
            return 0;
        }
        let calls = self.calls * span.0 as f64 / (now - self.since).0 as f64;
        let amount_per_call = self.amounts[kind] / self.calls;
        ((calls + MARGIN * calls.sqrt()) * amount_per_call).round() as u64
    }
}
