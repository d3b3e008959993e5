//! What follows an attempt: another one, or the end of the call.

use super::{Call, Ending, Phase, Step};
use crate::base::counters::Counter;
use crate::base::event::Event;
use crate::base::failure::{ErrorCode, Failure, Reason, Refusal};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::parts::breaker::Breaker;

impl Call {
    /// Ends a call whose caller has left, and frees all that it holds. After the end it does nothing.
    pub fn cancel(&mut self, policy: &mut Policy, now: Nanos) {
        policy.tick(now);
        self.stop_waiting(policy);
        self.stop_attempts(policy);
        self.close();
    }

    fn stop_waiting(&self, policy: &mut Policy) {
        match self.phase {
            Phase::Throttled(ticket) => policy.parts.breaker.release(ticket),
            Phase::Queued { ticket, .. } => {
                policy.parts.breaker.release(ticket);
                policy.parts.slots.dequeue();
            }
            _ => {}
        }
    }

    /// Times a running attempt out for a deadline of the caller's own, so that its work keeps its bulkhead
    /// slot. A host that cannot stop work calls this until `None`, and then [`cancel`](Self::cancel).
    pub fn expire(&mut self, policy: &mut Policy, now: Nanos) -> Option<Step> {
        policy.tick(now);
        self.take_running(|_| true).map(|running| self.time_out(policy, running))
    }

    fn stop_attempts(&mut self, policy: &mut Policy) {
        while let Some(running) = self.take_running(|_| true) {
            self.settle(policy, &running, &Outcome::of(Kind::Cancelled));
        }
    }

    #[inline]
    pub(super) fn serve(&mut self, policy: &mut Policy, outcome: &Outcome<'_>, verdict: Verdict) -> Step {
        if self.is_running() {
            self.stop_attempts(policy);
        }
        let duration = policy.now - self.started;
        if outcome.kind == Kind::Cancelled {
            self.close();
            return Step::End(Ending::Cancelled);
        }
        let counter = match outcome.kind {
            Kind::Returned if self.rounds() == 1 => Counter::SuccessfulWithoutRetry,
            Kind::Returned => Counter::SuccessfulWithRetry,
            _ => Counter::FailedWithoutRetry,
        };
        if verdict == Verdict::Success {
            policy.events.push(Event::Success { attempts: self.attempts, duration });
        }
        self.end(policy, counter);
        Step::End(Ending::Served)
    }

    /// The attempts that count towards `maxAttempts`.
    #[inline]
    fn rounds(&self) -> u32 {
        self.attempts - u32::from(self.hedged)
    }

    pub(super) fn after_failure(
        &mut self,
        policy: &mut Policy,
        outcome: &Outcome<'_>,
        retryable: bool,
    ) -> Step {
        let server_wait = outcome
            .hints
            .retry_after
            .max((self.not_before > policy.now).then(|| self.not_before - policy.now));
        let delay = match self.plan_retry(policy, outcome, retryable, server_wait) {
            Ok(delay) => delay,
            Err(reason) => {
                // The result came before the deadline's timer did.
                if reason == Reason::DeadlinePassed && outcome.kind != Kind::Deadline {
                    self.note_deadline(policy);
                }
                return self.fail(policy, self.giving_up(policy, outcome, reason, server_wait));
            }
        };

        let wake_at = policy.now + delay;
        policy.with_breaker(Breaker::catch_up);
        let opens_at = policy.with_breaker(|breaker, cx| breaker.refuses_until(cx.settings)).flatten();
        if let Some(opens_at) = opens_at.filter(|opens_at| wake_at < *opens_at) {
            let retry_after = (opens_at != Nanos::NEVER).then(|| opens_at - policy.now);
            let failure = self.failure(ErrorCode::CircuitBreakerOpen, Reason::Refused, retry_after);
            return self.fail(policy, Failure { keeps_result: hands_over(policy, outcome), ..failure });
        }

        self.last_delay = Some(delay);
        policy.parts.budget.spend();
        policy.counters.add(Counter::Retries, 1);
        policy.events.push(Event::Retry { attempt: self.attempts, delay });
        self.sleep(Phase::Sleeping, wake_at)
    }

    /// The work of an attempt that timed out has ended, with an error that shows an unsafe method.
    pub(super) fn call_off_retry(&mut self, policy: &mut Policy) -> Step {
        self.stop_waiting(policy);
        self.fail(policy, self.failure(ErrorCode::Timeout, Reason::NotIdempotent, None))
    }

    fn giving_up(
        &self,
        policy: &Policy,
        outcome: &Outcome<'_>,
        reason: Reason,
        server_wait: Option<Nanos>,
    ) -> Failure {
        let code = match (outcome.kind, reason) {
            (Kind::Deadline, _) => ErrorCode::Timeout,
            (_, Reason::NotRetryable) => ErrorCode::Unknown,
            (Kind::Timeout, _) | (_, Reason::DeadlinePassed) => ErrorCode::Timeout,
            _ => ErrorCode::ServiceUnavailable,
        };
        let keeps_result = code == ErrorCode::Unknown || hands_over(policy, outcome);
        let has_executed_before = self.attempts > 1 && self.may_have_executed;
        match outcome.nested {
            // Passed on as it is, that error would tell the caller that nothing was sent.
            Some(nested) if keeps_result && has_executed_before && !nested.may_have_executed => {
                self.failure(nested.code, Reason::Nested, nested.retry_after)
            }
            _ => Failure { keeps_result, ..self.failure(code, reason, server_wait) },
        }
    }

    fn plan_retry(
        &self,
        policy: &mut Policy,
        outcome: &Outcome<'_>,
        retryable: bool,
        server_wait: Option<Nanos>,
    ) -> Result<Nanos, Reason> {
        let is_late = self.is_past_deadline(policy);
        if is_late && (retryable || outcome.kind == Kind::Deadline) {
            return Err(Reason::DeadlinePassed);
        }
        if !retryable {
            return Err(Reason::NotRetryable);
        }
        self.resend.allows(self.may_have_executed)?;
        let delay = policy.schedule(self.rounds(), server_wait, self.last_delay)?;
        if policy.now + delay >= self.deadline {
            Err(Reason::NoTimeLeft)
        } else if !policy.budget_has_room() {
            Err(Reason::BudgetSpent)
        } else {
            Ok(delay)
        }
    }

    pub(super) fn refuse(&mut self, policy: &mut Policy, Refusal { code, retry_after }: Refusal) -> Step {
        self.fail(policy, self.failure(code, Reason::Refused, retry_after))
    }

    /// The deadline passed while no attempt was running, which is no fault of the upstream's.
    pub(super) fn miss_deadline(&mut self, policy: &mut Policy) -> Step {
        self.note_deadline(policy);
        self.fail(policy, self.failure(ErrorCode::Timeout, Reason::DeadlinePassed, None))
    }

    fn note_deadline(&self, policy: &mut Policy) {
        policy.events.push(Event::Timeout { attempt: 0, after: policy.now - self.started });
    }

    fn failure(&self, code: ErrorCode, reason: Reason, retry_after: Option<Nanos>) -> Failure {
        let Self { attempts, may_have_executed, .. } = *self;
        Failure { code, reason, attempts, retry_after, may_have_executed, keeps_result: false }
    }

    fn fail(&mut self, policy: &mut Policy, failure: Failure) -> Step {
        if failure.reason == Reason::Refused {
            policy.note_refusal(Refusal { code: failure.code, retry_after: failure.retry_after });
        } else {
            policy.events.push(Event::Failure { failure, duration: policy.now - self.started });
        }
        let gave_up = self.attempts > 0 && failure.reason != Reason::NotRetryable;
        self.end(policy, if gave_up { Counter::FailedWithRetry } else { Counter::FailedWithoutRetry });
        Step::End(Ending::Failed(failure))
    }

    #[inline]
    fn end(&mut self, policy: &mut Policy, counter: Counter) {
        policy.counters.add(counter, 1);
        if self.attempts > 0 {
            policy.counters.durations.observe(policy.now - self.started);
        }
        self.close();
    }
}

/// Whether the caller gets the result on which retrying gave up, and no error.
fn hands_over(policy: &Policy, outcome: &Outcome<'_>) -> bool {
    let fails = policy.settings.retry.as_ref().and_then(|retry| retry.fail_after_max_attempts);
    outcome.kind == Kind::Returned && !fails.unwrap_or(outcome.status.is_none())
}
