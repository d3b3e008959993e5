//! The limiters as a part of a policy.

use super::admission::Claim;
use super::waiting::{HOLDS_SLOT, Waiter, rank_of};
use super::window::Window;
use super::{Limiters, kept_from};
use crate::base::failure::Refusal;
use crate::base::priority::Priority;
use crate::base::snapshot::Snapshot;
use crate::base::time::Nanos;
use crate::parts::part::{
    AdmissionRequest, AttemptPlan, BatchedCounts, Context, Objection, Part, Report, Skip, SkipLimits,
};
use crate::parts::retention::{Retention, SharedPart};
use crate::settings::{LimitKind, Settings};

impl Part for Limiters {
    type Grant = Claim;

    fn new(now: Nanos) -> Self {
        Self {
            windows: [Window::new(now), Window::new(now)],
            waiting: None,
            high_priority: None,
            has_low_calls: false,
        }
    }

    /// The fast path has one count of permits, so it serves a policy that has one of the two limiters.
    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        let mut limiters = cx.settings.limiters();
        let Some((kind, settings)) = limiters.next() else { return Skip::Admit };
        if limiters.next().is_some() || self.high_priority.is_some() {
            return Skip::Ask;
        }
        let window = &self.windows[kind];
        limits.until = limits.until.min(window.steady_until(settings));
        limits.counts_calls = true;
        let balance = self.balance(kind, settings);
        if balance > 0 && self.waiting.is_none() && window.available_at(settings, 1, cx.now) == cx.now {
            if !window.takes_batches() {
                return Skip::Ask;
            }
            // Low calls may use the fast path only if it leaves out the last fifth of the permits.
            let balance = balance.unsigned_abs();
            let kept = kept_from(Priority::Low, window.capacity(settings));
            limits.permits_suit_low = self.has_low_calls && balance > kept;
            limits.permits = Some(if limits.permits_suit_low { balance - kept } else { balance });
            limits.permits_are_cost = kind == LimitKind::Cost;
            return Skip::Admit;
        }
        // A share of a fleet's limit must count the calls that it refuses.
        if window.share().is_some() {
            return Skip::Ask;
        }
        if let Some(waiting) = &self.waiting {
            limits.until = limits.until.min(waiting.next_change());
        }
        match self.next_refusal(cx) {
            Some(Refusal { code, retry_after: Some(wait) }) if cx.now + wait != Nanos::NEVER => {
                Skip::Refuse { code, opens_at: cx.now + wait }
            }
            _ => Skip::Ask,
        }
    }

    fn absorb(&mut self, _epoch: u32, counts: &BatchedCounts, cx: &mut Context<'_>) {
        if let Some((kind, settings)) = cx.settings.limiters().next() {
            self.windows[kind].take_batch(settings, counts.permits, cx.now);
        }
    }

    #[inline]
    fn admit(
        &mut self,
        claim: &mut Claim,
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        let is_unlimited = cx.settings.limiters().next().is_none() && matches!(claim, Claim::None);
        if is_unlimited || request.is_queued {
            return Ok(());
        }
        self.catch_up(cx);
        let rank = match *claim {
            Claim::None | Claim::StartedLate => {
                self.note_request(request, cx);
                rank_of(request.priority)
            }
            Claim::Waiting(waiter) => return self.look_again(claim, waiter, request, cx),
            Claim::Admitted { .. } | Claim::Queued { .. } => {
                self.release(claim, cx);
                HOLDS_SLOT
            }
        };
        self.arrive(claim, request, rank, cx)
    }

    fn queue(&mut self, claim: &mut Claim, cx: &mut Context<'_>) {
        let refills =
            cx.settings.limiters().map(|(kind, settings)| self.windows[kind].period_end(settings, cx.now));
        if let Claim::Admitted { amounts, .. } = *claim
            && let Some(until) = refills.min()
        {
            let counted_until = self.waiting.get_or_insert_default().join_queued(amounts, until);
            *claim = Claim::Queued { amounts, counted_until };
        }
    }

    #[inline]
    fn start(&mut self, claim: &mut Claim, plan: &mut AttemptPlan, cx: &mut Context<'_>) {
        let (amounts, starts_at, has_waited) = match *claim {
            Claim::None | Claim::StartedLate => return,
            Claim::Admitted { amounts, starts_at, has_waited } => (amounts, starts_at, has_waited),
            // In shadow mode a call starts without waiting.
            Claim::Waiting(Waiter { amounts, .. }) | Claim::Queued { amounts, .. } => {
                (amounts, cx.now, false)
            }
        };
        self.release(claim, cx);
        if has_waited {
            *claim = Claim::StartedLate;
            plan.waited_for_permits = true;
        }
        plan.starts_at = plan.starts_at.max(starts_at);
        for (kind, settings) in cx.settings.limiters() {
            self.windows[kind].take(settings, amounts[kind].into(), starts_at);
        }
    }

    #[inline]
    fn record(&mut self, claim: &mut Claim, report: &Report<'_>, _cx: &mut Context<'_>) {
        if let (Claim::StartedLate, Some(waiting)) = (claim, &mut self.waiting) {
            waiting.late_starts.record(true, report);
        }
    }

    #[inline]
    fn release(&mut self, claim: &mut Claim, _cx: &mut Context<'_>) {
        match (std::mem::take(claim), &mut self.waiting) {
            (Claim::Waiting(waiter), Some(waiting)) => waiting.abandon(&waiter),
            (Claim::Queued { amounts, counted_until }, Some(waiting)) => {
                waiting.leave_queued(amounts, counted_until)
            }
            _ => {}
        }
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        if cx.settings.cost_limiter.is_none() {
            // A window that starts at zero packs into the fewest bytes.
            self.windows[LimitKind::Cost] = Window::new(Nanos::ZERO);
        }
        self.catch_up(cx);
    }

    #[inline]
    fn catch_up(&mut self, cx: &mut Context<'_>) {
        for (kind, settings) in cx.settings.limiters() {
            self.windows[kind].catch_up(settings, cx.now);
        }
        self.waiting.take_if(|waiting| !waiting.catch_up(cx.now));
        self.high_priority.take_if(|demand| demand.is_over(cx.now));
    }

    fn describe(&self, snapshot: &mut Snapshot, settings: &Settings) {
        for (kind, settings) in settings.limiters() {
            let balance = Some(self.balance(kind, settings));
            match kind {
                LimitKind::Rate => snapshot.available_permissions = balance,
                LimitKind::Cost => snapshot.available_cost = balance,
            }
        }
    }
}

impl SharedPart for Limiters {
    fn retention(&self, settings: &Settings, now: Nanos) -> Retention {
        if self.waiting.as_ref().is_some_and(|waiting| waiting.has_waiters()) {
            return Retention::LIVE;
        }
        let retentions = settings.limiters().map(|(kind, settings)| match &self.windows[kind] {
            Window::Fixed(fixed) => Retention::until(fixed.all_free_at(settings), now),
            Window::Sliding(log) => Retention::until(log.all_free_at(), now),
            // The fleet hears only of the policies that are live.
            Window::Shared(share) if share.is_in_use(settings) => Retention::LIVE,
            Window::Shared(_) => Retention::NOTHING,
        });
        retentions.fold(Retention::NOTHING, Retention::and)
    }
}
