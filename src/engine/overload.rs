//! The parts that keep a policy from making an overload worse.

use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::settings::{Retry, RetryAfterScope, Settings};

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
            // On a 202 or a redirect, `Retry-After` is about that one resource.
            let is_refusal = outcome.status.is_none_or(|status| status >= 400);
            if let Some(asked) =
                outcome.hints.retry_after.filter(|_| is_refusal).or(outcome.hints.quota_reset)
            {
                self.parts.pacing.pause(retry, asked, is_refusal, latency, self.now);
            }
        }
        // A quick failure says nothing about how long the work takes, nor does a timeout that was the caller's fault.
        let timed_out = matches!(outcome.kind, Kind::Deadline | Kind::Timeout);
        let shows_latency =
            verdict == Verdict::Success || timed_out && outcome.verdict != Some(Verdict::Ignored);
        if let Some(bulkhead) = self.settings.bulkhead.as_ref().filter(|_| shows_latency)
            && let Some(range) = &bulkhead.adaptive
        {
            let slots = &mut self.parts.slots;
            slots.adaptive.observe(range, slots.limit(bulkhead), slots.in_use, latency);
        }
        // Leaving out the attempts that lost to a hedge would hide the slow tail. One that was cancelled
        // sooner might have been quick or slow.
        let was_overtaken = outcome.kind == Kind::Cancelled && Some(latency) >= self.latencies.estimate();
        if let Some(percentile) = self.settings.hedge.as_ref().and_then(|hedge| hedge.percentile)
            && (shows_latency || was_overtaken)
        {
            self.latencies.observe(percentile, latency);
        }
    }

    /// Whether another hedge is within the retry budget, and within what its percentile implies.
    pub(crate) fn may_hedge(&mut self) -> bool {
        let percentile = self.settings.hedge.as_ref().and_then(|hedge| hedge.percentile);
        percentile.is_none_or(|percentile| self.latencies.has_room(percentile)) && self.budget_has_room()
    }

    pub(crate) fn count_hedge(&mut self) {
        self.parts.budget.spend();
        if self.settings.hedge.as_ref().is_some_and(|hedge| hedge.percentile.is_some()) {
            self.latencies.count_hedge();
        }
    }

    /// How long an attempt runs before it is hedged.
    #[inline]
    pub(crate) fn hedge_delay(&self) -> Option<Nanos> {
        let hedge = self.settings.hedge.as_ref()?;
        hedge.percentile.and(self.latencies.estimate()).max(hedge.delay)
    }
}
