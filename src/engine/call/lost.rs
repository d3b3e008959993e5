//! Watches the unanswered attempts of a self-tuning policy, in place of an attempt timeout. A lost attempt is
//! hedged where that is allowed, and otherwise aborted and sent again.

use super::{Call, Running, Step};
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::http::Resend;
use crate::parts::part::Repeat;
use crate::settings::Settings;

/// A slow attempt is looked at this many times in a call's deadline, and no more often than this.
const LOOKS: u64 = 20;
const SHORTEST_GAP: Nanos = Nanos::from_millis(5);
/// A call's second replacement aborts what may be a slow endpoint, so it waits for the last part of the deadline.
const LAST_CHANCE_DIVISOR: u64 = 15;

impl Call {
    /// Shows the running attempts to the parts, and replaces the newest if it is lost.
    pub(super) fn look(&mut self, policy: &mut Policy) -> Option<Step> {
        let now = policy.now();
        let total = self.history.total();
        self.look_at = now + Nanos(total.0 / LOOKS).max(SHORTEST_GAP);
        for running in self.running.iter_mut().flatten() {
            policy.watch(&mut running.attempt);
        }
        let newest = *self.running.iter().flatten().max_by_key(|running| running.number)?;
        let waited = policy.upstream_time(&newest.attempt);
        let traffic = policy.traffic();
        let settings = policy.settings();
        let lost_after = traffic.lost_after(total, settings, now).min(self.hedge_after(policy));
        let thresholds =
            [lost_after, traffic.suspect_after(total, settings), traffic.overdue_after(total, settings)];
        if let Some(next) = thresholds.into_iter().find(|threshold| *threshold > waited) {
            self.look_at = self.look_at.min(now + (next - waited));
        }

        // With little traffic nothing can overtake an attempt, but nor is there a queue of this policy's making.
        let own_attempts = self.running.iter().flatten().count();
        let is_alone = traffic.is_known() && traffic.in_flight() as usize <= own_attempts;
        let is_lost = waited >= lost_after && (traffic.is_overtaken(newest.attempt.started) || is_alone);
        if is_lost && self.may_replace(policy) { self.replace(policy, &newest) } else { None }
    }

    /// Has the policy look at an attempt that has just started as soon as it would hedge it.
    #[inline]
    pub(super) fn look_in_time_to_hedge(&mut self, policy: &Policy) {
        self.look_no_later_than(policy.now() + self.hedge_after(policy));
    }

    #[inline]
    pub(crate) fn look_no_later_than(&mut self, time: Nanos) {
        if self.look_at != Nanos::NEVER {
            self.look_at = self.look_at.min(time);
            self.wake_at = self.wake_at.min(time);
        }
    }

    #[inline]
    fn hedge_after(&self, policy: &Policy) -> Nanos {
        if self.history.resend != Resend::AndHedge {
            return Nanos::NEVER;
        }
        policy.traffic().hedge_after(self.history.total(), policy.settings(), policy.now())
    }

    fn may_replace(&self, policy: &Policy) -> bool {
        let settings = policy.settings();
        let most_attempts = settings.retry.as_ref().map_or(0, |retry| retry.max_attempts);
        settings.tunes(|tuning| tuning.replace_lost_attempts)
            && !self.is_shadow
            && policy.now() >= self.history.not_before
            && self.history.attempts < most_attempts.min(self.history.max_attempts)
            && self.history.resend.allows(true).is_ok()
            && policy.now() + policy.traffic().recent_latency() < self.history.deadline
    }

    fn replace(&mut self, policy: &mut Policy, lost: &Running) -> Option<Step> {
        let repeat = Repeat::Replacement { is_first: self.history.attempts == 1 };
        policy.allow_repeat(repeat).ok()?;
        if self.history.resend != Resend::AndHedge {
            return self.abort_for_retry(policy, lost);
        }
        // The first attempt stays alive, so that a wrong guess loses no call. A lost hedge makes way for another.
        if self.running.iter().all(Option::is_some) {
            let hedge = self.take_running(|running| running.number == lost.number)?;
            self.look_at = policy.now();
            return Some(self.time_out(policy, hedge));
        }
        self.hedge(policy, repeat)
    }

    /// Times the attempt out, but only if a retry will follow.
    fn abort_for_retry(&mut self, policy: &mut Policy, lost: &Running) -> Option<Step> {
        let now = policy.now();
        let last_chance =
            Nanos(self.history.total().0 / LAST_CHANCE_DIVISOR).max(policy.recent_latency().tail.times(2));
        let is_too_soon = self.has_aborted && now + last_chance < self.history.deadline;
        if is_too_soon || !policy.settings().may_abort_for_retry() {
            return None;
        }
        self.history.foresee_retry(policy).ok()?;
        let lost = self.take_running(|running| running.number == lost.number)?;
        self.has_aborted = true;
        Some(self.time_out(policy, lost))
    }
}

impl Settings {
    /// Whether work that times out is stopped, and the timeout retried.
    pub(crate) fn may_abort_for_retry(&self) -> bool {
        self.time_limiter.as_ref().is_none_or(|limits| limits.cancel_running_future)
            && self.judge(&Outcome::of(Kind::Deadline)).retryable
    }
}
