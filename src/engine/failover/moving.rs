//! What follows a target's failure: another target at once, a backoff once all have been tried, or the end.

use super::call::{Cause, Input};
use super::placing::Purpose;
use super::{TargetId, Targets};
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::call::{Ending, Step};
use crate::engine::classify::Judgement;
use crate::parts::part::Repeat;

impl<T: Targets> Input<'_, T> {
    /// The call at `index` has ended in `failure`. Without an `outcome`, its target's policy ended it.
    pub fn after_failure(&mut self, index: usize, failure: Failure, outcome: Option<&Outcome<'_>>) -> Step {
        let Some(active) = &self.call.active[index] else { return Step::Wait };
        let target = active.target;
        let judgement = active.call.judgement();
        if failure.reason == Reason::Refused {
            self.remove(index);
            self.note_refusal(target, failure);
            return if self.is_running() { Step::Wait } else { self.place_or_refuse() };
        }
        let by_policy = match failure.injected_status {
            Some(status) => Outcome { status: Some(status), ..Outcome::error("") },
            None => Outcome::of(Kind::Deadline),
        };
        let outcome = match outcome {
            Some(outcome) if failure.code != ErrorCode::Timeout => outcome,
            _ => &by_policy,
        };
        self.record(index, outcome);
        self.remove(index);

        let moves_on = self.moves_on(outcome, &judgement);
        // A refused key is refused again, so the call does not come back to that target.
        let comes_back = judgement.retryable && !self.failover.is_targets_own_failure(outcome);
        let retry_after = outcome.hints.retry_after;
        let not_before = if comes_back { self.now + retry_after.unwrap_or_default() } else { Nanos::NEVER };
        let cause = Cause { failure: Failure { retry_after, ..failure }, status: outcome.status, not_before };
        self.call.causes.insert(target, cause);
        if self.call.active.iter().any(Option::is_some) {
            return self.or_wait(Step::Sleep);
        }
        if moves_on && let Some(step) = self.move_on(target, outcome) {
            return step;
        }

        self.call.target = target;
        let step = self.back_off(outcome, moves_on);
        match step {
            Step::End(Ending::Failed(ending)) if failure.injected_status.is_some() => {
                let code = if ending.code == ErrorCode::Unknown { failure.code } else { ending.code };
                let injected_status = failure.injected_status;
                Step::End(Ending::Failed(Failure { code, keeps_result: false, injected_status, ..ending }))
            }
            _ => step,
        }
    }

    /// Whether another target may well do better.
    fn moves_on(&self, outcome: &Outcome<'_>, judgement: &Judgement) -> bool {
        // These are not retried because the same target would answer the same.
        let is_about_target = matches!(outcome.kind, Kind::Untrusted | Kind::Refused | Kind::GaveUp)
            || outcome.hints.gave_up
            || self.failover.is_targets_own_failure(outcome);
        // With no retry part, each target gets one attempt.
        let has_no_rule = self.failover.settings().retry.is_none() && outcome.kind != Kind::Bug;
        outcome.retry.unwrap_or(judgement.retryable || is_about_target || has_no_rule)
    }

    /// Sends the call to an untried target, with no backoff, if it may be sent again and one takes it.
    fn move_on(&mut self, from: TargetId, outcome: &Outcome<'_>) -> Option<Step> {
        if !self.may_send_again(from, Purpose::Attempt) {
            return None;
        }
        let history = self.call.history.without_delay();
        let (index, step) = self.place(Purpose::Attempt)?;
        // If it must wait there, it backs off meanwhile, so that it can still return to a target that has failed.
        let must_wait = self.call.history.attempts == history.attempts;
        self.call.retry_at = Nanos::NEVER;
        if !must_wait || self.plan_round(outcome, true).is_err() {
            self.charge_budget(from);
        }
        self.targets.with_policy(from, |policy| history.announce_retry(policy));
        Some(self.follow(index, step, None))
    }

    /// Whether the call's own rules allow a further attempt at an untried target, after one at `from`.
    pub fn may_send_again(&mut self, from: TargetId, purpose: Purpose) -> bool {
        let history = &self.call.history;
        let most = self.failover.settings().retry.as_ref().map_or(u32::MAX, |retry| retry.max_attempts);
        let has_attempts =
            history.attempts < history.max_attempts && (purpose == Purpose::Hedge || history.rounds() < most);
        let retry = Repeat::RetryAt(self.now);
        has_attempts
            && !history.is_past_deadline(self.now)
            && history.resend.allows(history.may_have_executed).is_ok()
            && self.has_untried()
            && (self.is_free(from) || self.failover.retries.allow_repeat(retry).is_ok())
    }

    pub fn charge_budget(&mut self, from: TargetId) {
        if !self.is_free(from) {
            self.failover.retries.count_repeat(Repeat::RetryAt(self.now));
        }
    }

    /// A call that leaves a target in trouble for one that is well adds no load: it would have gone there had it
    /// come a moment later. So it is not charged, unless the user has written a budget.
    fn is_free(&self, from: TargetId) -> bool {
        self.failover.settings().budget().is_none() && !self.failover.is_well(from) && self.has_untried_well()
    }

    pub fn has_untried_well(&self) -> bool {
        self.failover.targets.iter().any(|(target, health)| health.is_well() && self.call.is_untried(*target))
    }

    fn back_off(&mut self, outcome: &Outcome<'_>, moves_on: bool) -> Step {
        if let Err(failure) = self.plan_round(outcome, moves_on) {
            return self.fail(failure);
        }
        let history = self.call.history;
        self.targets.with_policy(self.call.target, |policy| history.announce_retry(policy));
        Step::Sleep
    }

    /// Plans a further round, which begins when the first target that failed may be asked again.
    fn plan_round(&mut self, outcome: &Outcome<'_>, moves_on: bool) -> Result<(), Failure> {
        let first_again =
            self.call.causes.values().map(|cause| cause.not_before).min().unwrap_or(Nanos::NEVER);
        let retryable = moves_on && first_again != Nanos::NEVER;
        let mut outcome = *outcome;
        if retryable {
            outcome.hints.retry_after = (first_again > self.now).then(|| first_again - self.now);
        }
        let delay = self.call.history.plan_retry(&mut self.failover.retries, &outcome, retryable)?;
        self.call.retry_at = self.now + delay;
        Ok(())
    }
}
