//! What follows an attempt: another one, or the end of the call.

use super::{Call, Ending, Phase, Running, Step, attempt_bit};
use crate::base::event::Event;
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;

impl Call {
    /// Ends a call whose caller has left, and frees all that it holds. After the end it does nothing.
    ///
    /// A running attempt is a failure only if it was abnormally slow.
    pub fn cancel(&mut self, policy: &mut Policy, now: Nanos) {
        policy.tick(now);
        let cancelled = Outcome::of(Kind::Cancelled);
        if let Phase::Reading(reading) = self.phase {
            let _ = self.end_body(policy, reading, &cancelled);
        }
        self.stop_attempts(policy, &cancelled);
        self.close(policy);
    }

    /// Times a running attempt out for a deadline of the caller's own, so that its work keeps its bulkhead
    /// slot. A host that cannot stop work calls this until `None`, and then [`cancel`](Self::cancel).
    pub fn expire(&mut self, policy: &mut Policy, now: Nanos) -> Option<Step> {
        policy.tick(now);
        if self.is_shadow || !matches!(self.phase, Phase::Running { .. }) {
            return None;
        }
        self.take_running(|_| true).map(|running| self.time_out(policy, running))
    }

    /// Decides what follows an attempt that has been settled.
    #[inline]
    pub(super) fn conclude(
        &mut self,
        policy: &mut Policy,
        outcome: &Outcome<'_>,
        judgement: Judgement,
    ) -> Step {
        self.judgement = judgement;
        if !judgement.unserved && outcome.kind != Kind::Deadline {
            return self.serve(policy, outcome, judgement.verdict);
        }
        self.history.note(outcome, &judgement, policy);
        if self.is_running() { self.wait() } else { self.after_failure(policy, outcome, judgement.retryable) }
    }

    /// Takes the outcome of an attempt that the call no longer waits for.
    pub(super) fn finish_late(&mut self, policy: &mut Policy, attempt: u32, outcome: &Outcome<'_>) -> Step {
        if matches!(self.phase, Phase::Unobserved) && attempt == self.history.attempts {
            self.close(policy);
            return Step::End(Ending::Served);
        }
        let resend_before = self.history.resend;
        self.history.resend = policy.settings().resend_after(resend_before, outcome);
        let had_timed_out = self.timed_out & attempt_bit(attempt) != 0;
        self.timed_out &= !attempt_bit(attempt);
        let is_between_attempts = matches!(self.phase, Phase::Admitting | Phase::TimedOut { .. });
        if had_timed_out && is_between_attempts {
            let judgement = policy.settings().judge(outcome);
            // Work that has succeeded is never run again. The parts have already seen its timeout.
            if outcome.kind == Kind::Returned && !judgement.unserved {
                return self.serve(policy, outcome, judgement.verdict);
            }
            if self.history.resend < resend_before
                && let Err(reason) = self.history.resend.allows(true)
            {
                return self.fail(policy, self.history.failure(ErrorCode::Timeout, reason, None));
            }
        }
        self.poll(policy, policy.now())
    }

    #[inline]
    fn serve(&mut self, policy: &mut Policy, outcome: &Outcome<'_>, verdict: Verdict) -> Step {
        self.stop_losers(policy);
        self.close(policy);
        // Work that saw an abort by itself has an error of its own for the caller.
        if outcome.kind == Kind::Cancelled {
            return Step::End(if outcome.cut_short { Ending::Served } else { Ending::Cancelled });
        }
        self.history.count_served(policy, outcome.kind, verdict, policy.now() - self.history.started);
        Step::End(Ending::Served)
    }

    pub(super) fn after_failure(
        &mut self,
        policy: &mut Policy,
        outcome: &Outcome<'_>,
        retryable: bool,
    ) -> Step {
        if self.is_shadow {
            self.history.shadow_retry(policy, outcome, retryable);
            let _ = self.fail(policy, outcome.sole_failure());
            return Step::End(Ending::Served);
        }
        if self.is_single {
            return self.end_single(policy, outcome);
        }
        match self.history.plan_retry(policy, outcome, retryable) {
            Ok(delay) => {
                self.history.announce_retry(policy);
                self.phase = Phase::Admitting;
                self.sleep_until(policy.now() + delay)
            }
            Err(failure) => {
                // The result came before the deadline's timer did.
                if failure.reason == Reason::DeadlinePassed && outcome.kind != Kind::Deadline {
                    self.note_deadline(policy);
                }
                self.fail(policy, failure)
            }
        }
    }

    pub(super) fn note_deadline(&self, policy: &mut Policy) {
        policy.events.push(Event::Timeout { attempt: 0, after: policy.now() - self.history.started });
    }

    pub(super) fn fail(&mut self, policy: &mut Policy, failure: Failure) -> Step {
        self.history.count_failed(policy, failure, policy.now() - self.history.started);
        self.close(policy);
        Step::End(Ending::Failed(failure))
    }

    /// Stops the attempt that lost to its hedge, or the hedge that lost. Neither is a failure.
    #[inline]
    pub(super) fn stop_losers(&mut self, policy: &mut Policy) {
        if self.is_running() {
            self.stop_attempts(
                policy,
                &Outcome { verdict: Some(Verdict::Ignored), ..Outcome::of(Kind::Cancelled) },
            );
        }
    }

    fn stop_attempts(&mut self, policy: &mut Policy, outcome: &Outcome<'_>) {
        while let Some(Running { mut attempt, .. }) = self.take_running(|_| true) {
            policy.settle(&mut attempt, outcome);
            policy.release_admission(&mut attempt.admission);
        }
    }

    #[inline]
    pub(super) fn close(&mut self, policy: &mut Policy) {
        if let Phase::Admitting = self.phase {
            policy.release_admission(&mut self.admission);
        }
        self.phase = Phase::Over;
        self.wake_at = Nanos::NEVER;
    }
}
