//! Finds the target that takes a call's next attempt. A refusal costs no attempt, no wait and no budget.

use super::call::{Cause, FailoverCall, Input, TargetCall};
use super::{ByTarget, TargetId, Targets};
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::time::Nanos;
use crate::engine::call::{Call, Ending, Step};

/// A call that waits at one target looks at the others each time that its age has grown by this share.
const LOOK_SHARE: f64 = 0.25;
const SHORTEST_LOOK: Nanos = Nanos::from_millis(50);

/// Why a call looks for a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Attempt,
    /// A hedge starts at once or not at all.
    Hedge,
    /// So does a call that is already waiting at this target.
    Leave(TargetId),
}

impl<T: Targets> Input<'_, T> {
    /// Tries the targets as the call begins, or after a backoff.
    #[inline]
    pub fn begin_round(&mut self) -> Step {
        if !self.call.causes.is_empty() {
            self.call.causes.retain(|_, cause| cause.failure.reason != Reason::Refused);
        }
        self.place_or_refuse()
    }

    /// Untried targets come first. Once the backoff is over, those that have failed the call may have it again.
    #[inline]
    pub fn place_or_refuse(&mut self) -> Step {
        let mut placed = self.place(Purpose::Attempt);
        if placed.is_none() {
            self.reopen_failed();
            placed = self.place(Purpose::Attempt);
        }
        match placed {
            Some((index, step)) => self.follow(index, step, None),
            None if self.is_backing_off() => Step::Sleep,
            None => self.refuse(),
        }
    }

    pub fn is_backing_off(&self) -> bool {
        let retry_at = self.call.retry_at;
        self.now < retry_at && retry_at != Nanos::NEVER && !self.failover.retries.is_draining()
    }

    /// Lets the targets that have failed the call count as untried, if its backoff and their own wait are over.
    fn reopen_failed(&mut self) {
        let now = self.now;
        if !self.is_backing_off() && self.call.retry_at != Nanos::NEVER {
            self.call.causes.retain(|_, cause| now < cause.not_before);
        }
    }

    /// Moves a call that is waiting at one target to another, if that starts it at once.
    pub fn look_elsewhere(&mut self) -> Option<Step> {
        let now = self.now;
        let next_look = self.next_look();
        let is_due = |active: &Option<TargetCall>| active.as_ref().is_some_and(|it| it.next_look() <= now);
        let index = self.call.active.iter().position(is_due)?;
        let waiting = self.call.active[index].as_mut()?;
        waiting.look_at = next_look;
        let from = waiting.target;
        if self.failover.retries.is_draining() {
            return None;
        }
        if !self.failover.is_well(from) {
            self.reopen_failed();
        }
        let (new_index, step) = self.place(Purpose::Leave(from))?;
        self.stop_others(Some(new_index));
        Some(self.follow(new_index, step, None))
    }

    fn next_look(&self) -> Nanos {
        self.now + (self.now - self.call.history.started).scaled(LOOK_SHARE).max(SHORTEST_LOOK)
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
        let may_probe = attempts == 0;
        let now = self.now;
        let mut turns = ByTarget::<Nanos>::default();
        // A wait at a target that is well is better than an attempt at one in trouble.
        let mut can_wait_at_well = matches!(purpose, Purpose::Leave(from) if self.failover.is_well(from));
        loop {
            let is_open = |target| self.call.is_untried(target) && !turns.contains_key(&target);
            let Some(target) = self.failover.choose(is_open, may_probe, now) else { break };
            if can_wait_at_well && self.failover.is_last_resort(target, may_probe, now) {
                break;
            }
            let waited = self.call.history.waited;
            match self.begin_at(index, target, purpose)? {
                Step::End(Ending::Failed(failure)) if failure.reason == Reason::Refused => {
                    self.remove(index);
                    self.note_refusal(target, failure);
                }
                // An attempt that `chaos` delays sleeps too, but it has started.
                Step::Sleep | Step::Queue
                    if self.call.history.attempts == attempts && !self.is_lone(purpose) =>
                {
                    turns.insert(target, self.withdraw(index, target)?);
                    self.call.history.waited = waited;
                    can_wait_at_well |= purpose != Purpose::Hedge && self.failover.is_well(target);
                }
                step => return Some((index, step)),
            }
        }
        if purpose != Purpose::Attempt {
            return None;
        }
        let (target, _) =
            turns.into_iter().min_by_key(|(target, turn)| (!self.failover.is_well(*target), *turn))?;
        let step = self.begin_at(index, target, purpose)?;
        self.call.active[index].as_mut()?.look_at = self.next_look();
        Some((index, step))
    }

    /// Takes back the call at `index`, which would have to wait. Gives when its turn could be expected.
    fn withdraw(&mut self, index: usize, target: TargetId) -> Option<Nanos> {
        let now = self.now;
        let latency = self.failover.health(target)?.expected_latency();
        let turn = self.drive(index, |call, policy| {
            let turn = call.expected_turn(policy, latency);
            call.cancel(policy, now);
            turn
        });
        self.remove(index);
        turn
    }

    fn is_lone(&self, purpose: Purpose) -> bool {
        purpose == Purpose::Attempt && self.failover.uses_one_target()
    }

    #[inline]
    fn begin_at(&mut self, index: usize, target: TargetId, purpose: Purpose) -> Option<Step> {
        let now = self.now;
        let mut history = self.call.history;
        history.hedges += u32::from(purpose == Purpose::Hedge);
        let is_lone = self.is_lone(purpose);
        let call = self.targets.with_policy(target, |policy| {
            let call = Call::resume(policy, history, !is_lone, now);
            // A call looks many times while it waits, which must not earn the target's budget anything.
            if !matches!(purpose, Purpose::Leave(_)) {
                policy.count_calls(1);
            }
            call
        });
        self.call.active[index] = Some(TargetCall::new(target, call, is_lone));
        self.drive(index, |call, policy| call.poll(policy, now))
    }

    pub fn note_refusal(&mut self, target: TargetId, failure: Failure) {
        self.call.causes.insert(target, Cause { failure, status: None, not_before: Nanos::NEVER });
    }

    /// Ends a call that every target refuses, with the refusal that is over first. Each target has counted its own.
    fn refuse(&mut self) -> Step {
        let refusals =
            self.call.causes.values().map(|cause| cause.failure).filter(|it| it.reason == Reason::Refused);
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
        !self.causes.contains_key(&target)
            && self.active.iter().flatten().all(|active| active.target != target)
    }
}
