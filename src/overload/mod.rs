//! The parts that keep a policy from making an overload worse.

mod adaptive;
mod budget;
mod latency;
mod pacing;

pub(crate) use adaptive::AdaptiveLimit;
pub(crate) use budget::RetryBudget;
pub(crate) use latency::Latencies;
pub(crate) use pacing::Pacing;

use crate::settings::{Retry, RetryAfterScope};
use crate::{Kind, Nanos, Outcome, Policy, Settings, Verdict};

impl Retry {
    #[inline]
    pub(crate) fn paces_policy(&self) -> bool {
        self.retry_after_scope == RetryAfterScope::Policy
    }
}

impl Settings {
    /// Whether a part learns from the latency of every attempt.
    #[inline]
    pub(crate) fn watches_latency(&self) -> bool {
        self.bulkhead.as_ref().is_some_and(|bulkhead| bulkhead.adaptive.is_some())
            || self.hedge.as_ref().is_some_and(|hedge| hedge.percentile.is_some())
    }

    #[inline]
    pub(crate) fn watches_load(&self) -> bool {
        self.watches_latency() || self.retry.as_ref().is_some_and(Retry::paces_policy)
    }
}

impl Policy {
    /// Shows an attempt that is ending to the parts in this module.
    pub(crate) fn observe_load(&mut self, outcome: &Outcome<'_>, verdict: Verdict, latency: Nanos) {
        if let Some(retry) = self.settings.retry.as_ref().filter(|retry| retry.paces_policy()) {
            self.parts.pacing.observe(retry, &outcome.hints, self.now);
        }
        // A quick failure says nothing about how long the work takes.
        let shows_latency =
            verdict == Verdict::Success || matches!(outcome.kind, Kind::Deadline | Kind::Timeout);
        if let Some(bulkhead) =
            self.settings.bulkhead.as_ref().filter(|b| b.adaptive.is_some() && shows_latency)
        {
            let slots = &mut self.parts.slots;
            slots.adaptive.observe(slots.limit(bulkhead), slots.in_use, latency);
        }
        // Leaving out the attempts that lost to a hedge would hide the slow tail.
        if let Some(percentile) = self.settings.hedge.as_ref().and_then(|hedge| hedge.percentile)
            && (shows_latency || outcome.kind == Kind::Cancelled)
        {
            self.latencies.observe(percentile, latency);
        }
    }

    /// How long an attempt runs before it is hedged.
    #[inline]
    pub(crate) fn hedge_delay(&self) -> Option<Nanos> {
        let hedge = self.settings.hedge.as_ref()?;
        hedge.percentile.and(self.latencies.estimate()).max(hedge.delay)
    }
}
