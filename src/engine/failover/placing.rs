//! Finds the target that takes a call's next attempt. A refusal costs no attempt, no wait and no budget.

use super::call::{Cause, FailoverCall, Input, TargetCall};
use super::{TargetId, Targets};
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::time::Nanos;
use crate::engine::call::{Call, Ending, Step};

/// Why a call looks for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Attempt,
    /// A hedge starts at once or not at all.
    Hedge,
}

impl<T: Targets> Input<'_, T> {
    /// Tries the targets as the call begins, or after a backoff.
    #[inline]
    pub fn begin_round(&mut self) -> Step {
        if !self.call.causes.is_empty() {
            self.call.causes.retain(|cause| cause.failure.reason != Reason::Refused);
            if !self.has_untried() {
                let now = self.now;
                self.call.causes.retain(|cause| now < cause.not_before);
            }
        }
        self.place_or_refuse()
    }

    #[inline]
    pub fn place_or_refuse(&mut self) -> Step {
        match self.place(Purpose::Attempt) {
            Some((index, step)) => self.follow(index, step, None),
            None => self.refuse(),
        }
    }

    pub fn has_untried(&self) -> bool {
        self.failover.targets.iter().any(|(target, _)| self.call.is_untried(*target))
    }

    /// Begins a call at the best untried target that starts it at once. If each would make it wait, it waits where
    /// that is shortest. Gives the call's index and first step, or `None` if every target refuses.
    #[inline]
    pub fn place(&mut self, purpose: Purpose) -> Option<(usize, Step)> {
        let index = self.call.active.iter().position(Option::is_none)?;
        let attempts = self.call.history.attempts;
        let now = self.now;
        let mut busy: Vec<(TargetId, Nanos)> = Vec::new();
        loop {
            let is_open =
                |target| self.call.is_untried(target) && busy.iter().all(|(other, _)| *other != target);
            let Some(target) = self.failover.choose(is_open, attempts == 0, now) else { break };
            match self.begin_at(index, target, purpose)? {
                Step::End(Ending::Failed(failure)) if failure.reason == Reason::Refused => {
                    self.remove(index);
                    self.note_refusal(target, failure);
                }
                // An attempt that `chaos` delays sleeps too, but it has started.
                step @ (Step::Sleep | Step::Queue) if self.call.history.attempts == attempts => {
                    if self.failover.targets.len() == 1 {
                        return Some((index, step));
                    }
                    let turn = self.drive(index, |call, policy| {
                        let turn = call.wake_at();
                        call.cancel(policy, now);
                        turn
                    })?;
                    self.remove(index);
                    // Nothing says when a slot comes free, so queues go by the targets' order.
                    busy.push((target, if step == Step::Queue { now } else { turn }));
                }
                step => return Some((index, step)),
            }
        }
        if purpose == Purpose::Hedge {
            return None;
        }
        let (target, _) = busy.into_iter().min_by_key(|(_, turn)| *turn)?;
        Some((index, self.begin_at(index, target, purpose)?))
    }

    #[inline]
    fn begin_at(&mut self, index: usize, target: TargetId, purpose: Purpose) -> Option<Step> {
        let now = self.now;
        let mut history = self.call.history;
        history.hedges += u32::from(purpose == Purpose::Hedge);
        let is_lone = self.failover.targets.len() == 1 && purpose == Purpose::Attempt;
        let call = self.targets.with_policy(target, |policy| Call::resume(policy, history, !is_lone, now));
        self.call.active[index] = Some(TargetCall { target, call, is_lone, attempt: None });
        self.drive(index, |call, policy| call.poll(policy, now))
    }

    pub fn note_refusal(&mut self, target: TargetId, failure: Failure) {
        self.call.causes.push(Cause { target, failure, status: None, not_before: self.now });
    }

    /// Ends a call that every target refuses, with the refusal that is over first. Each target has counted its own.
    fn refuse(&mut self) -> Step {
        let refusals =
            self.call.causes.iter().map(|cause| cause.failure).filter(|it| it.reason == Reason::Refused);
        let soonest = refusals.min_by_key(|refusal| refusal.retry_after.unwrap_or(Nanos::NEVER));
        let code = soonest.map_or(ErrorCode::ServiceUnavailable, |refusal| refusal.code);
        let retry_after = soonest.and_then(|refusal| refusal.retry_after);
        self.call.is_over = true;
        Step::End(Ending::Failed(self.call.history.failure(code, Reason::Refused, retry_after)))
    }
}

impl FailoverCall {
    #[inline]
    pub(super) fn is_untried(&self, target: TargetId) -> bool {
        self.causes.iter().all(|cause| cause.target != target)
            && self.active.iter().flatten().all(|active| active.target != target)
    }
}
