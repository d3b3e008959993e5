//! An attempt that goes unanswered for much longer than its target usually takes. It counts against the target at
//! once, so that a hung one is noticed long before any timeout. If the call allows, another target gets it too.

use super::call::{Input, TargetAttempt, TargetCall};
use super::placing::Purpose;
use super::{Finding, Health, TargetId, Targets};
use crate::base::counters::Counter;
use crate::base::event::Event;
use crate::base::time::Nanos;
use crate::engine::call::Step;
use crate::http::Resend;

/// Until a target's latency is known, an attempt is overdue after this part of the call's time. Nor is one aborted
/// for another any sooner.
const PATIENT_SHARE: u64 = 5;
/// The same, for a call that has no deadline.
const LONGEST_PATIENCE: Nanos = Nanos::from_secs(10);

impl<T: Targets> Input<'_, T> {
    /// Notes that the call at `index` has started its attempt.
    #[inline]
    pub fn note_start(&mut self, index: usize, number: u32) {
        let Some(target) = self.call.active[index].as_ref().map(|active| active.target) else { return };
        let is_probe = self.failover.health_mut(target).is_some_and(|health| health.start());
        self.watch_attempt(index, number, is_probe, self.now);
    }

    /// Works out when the attempt at `index` will be overdue.
    pub fn watch_attempt(&mut self, index: usize, number: u32, is_probe: bool, started: Nanos) {
        let Some(target) = self.call.active[index].as_ref().map(|active| active.target) else { return };
        let (hedge_delay, abnormal_after) = self
            .targets
            .with_policy(target, |policy| (policy.hedge_delay(), policy.recent_latency().abnormal_after()));
        let overdue_after = match self.failover.slow_after(target) {
            // The target's policy has got used to the latency that put the target in trouble.
            Some(slow_after) if is_probe => slow_after,
            Some(slow_after) => slow_after.max(abnormal_after),
            None => self.patience(),
        };
        let may_hedge = self.call.history.resend == Resend::AndHedge;
        let check_after = if may_hedge { overdue_after.min(hedge_delay) } else { overdue_after };
        let attempt = TargetAttempt {
            number,
            started,
            upload_wait: Nanos::ZERO,
            is_probe,
            is_recorded: false,
            check_at: started + check_after,
        };
        if let Some(active) = &mut self.call.active[index] {
            active.attempt = Some(attempt);
        }
    }

    fn patience(&self) -> Nanos {
        let history = &self.call.history;
        if history.deadline == Nanos::NEVER {
            return LONGEST_PATIENCE;
        }
        Nanos((history.deadline - history.started).0 / PATIENT_SHARE)
    }

    /// The step that an overdue attempt leads to, if any.
    pub fn check_overdue(&mut self) -> Option<Step> {
        (0..2).find_map(|index| self.check(index))
    }

    fn check(&mut self, index: usize) -> Option<Step> {
        let now = self.now;
        let &TargetCall { target, attempt: Some(attempt), .. } = self.call.active[index].as_ref()? else {
            return None;
        };
        if now < attempt.check_at {
            return None;
        }
        let elapsed = now - attempt.started - attempt.upload_wait;
        if self.failover.slow_after(target).unwrap_or_else(|| self.patience()) <= elapsed {
            self.record_finding(index, Finding::Slow(elapsed));
        }
        // What the budget or the other targets do not allow now, they may allow a little later.
        let check_at = now + Nanos((now - attempt.started).0 / 2).max(Nanos::from_millis(10));
        let active = self.call.active[index].as_mut()?;
        active.attempt.as_mut()?.check_at = check_at;
        if active.call.is_shadow() {
            return None;
        }

        let settings = self.failover.settings();
        let is_lost =
            settings.tunes(|tuning| tuning.replace_lost_attempts) && elapsed >= self.lost_after(target);
        let is_alone = self.call.active.iter().flatten().count() == 1;
        match self.call.history.resend {
            Resend::AndHedge if is_alone && (is_lost || settings.hedge.is_some()) => self.hedge(index),
            Resend::Always | Resend::Assumed if is_lost && elapsed >= self.patience() => {
                self.abort(index, target)
            }
            _ => None,
        }
    }

    /// With nothing known of any target, an attempt may be at a healthy one that takes most of the call's time.
    fn lost_after(&self, target: TargetId) -> Nanos {
        if let Some(slow_after) = self.failover.slow_after(target) {
            return slow_after;
        }
        match self.failover.best_usual_besides(target) {
            Some(usual) => Health::slow_after(usual).max(self.patience()),
            None => self.call.history.total().scaled(2.0 / 3.0),
        }
    }

    /// Times an attempt out so that another target can have it. A call does so once, since it may just be a slow one.
    fn abort(&mut self, index: usize, target: TargetId) -> Option<Step> {
        // If the other targets are in trouble too, the calls may all have become slower.
        let can_abort = self.failover.settings().may_abort_for_retry() && self.has_untried_well();
        if self.call.has_aborted || !can_abort || !self.may_send_again(target, Purpose::Attempt) {
            return None;
        }
        self.call.has_aborted = true;
        let now = self.now;
        self.drive(index, |call, policy| call.expire(policy, now))?
    }

    fn hedge(&mut self, beside: usize) -> Option<Step> {
        let slow = self.call.active[beside].as_ref()?.target;
        if !self.may_send_again(slow, Purpose::Hedge) {
            return None;
        }
        let (index, step) = self.place(Purpose::Hedge)?;
        self.charge_budget(slow);
        self.call.history.hedges += 1;
        let attempt = self.call.history.attempts;
        self.targets.with_policy(self.call.target, |policy| {
            policy.counters.add(Counter::Hedges, 1);
            policy.events.push(Event::Hedge { attempt });
        });
        Some(self.follow(index, step, None))
    }
}
