//! What a call has been through, and so whether and when it is sent again. A [`Call`](crate::host::Call) and a
//! [`Permit`](crate::Permit) both decide by this.

use crate::base::counters::Counter;
use crate::base::event::{Event, ShadowAction};
use crate::base::failure::{ErrorCode, Failure, Reason, Refusal};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::engine::call::CallOptions;
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;
use crate::http::{Request, Resend};
use crate::parts::hold::LONGEST_HOLD;
use crate::parts::part::{AdmissionRequest, Patience, Repeat, Veto};
use crate::settings::Settings;

/// Callers that were told the same wait come back over a fifth of it, and over this long at most.
const LONGEST_SPREAD: Nanos = Nanos::from_secs(5);
/// With less than this left of its time for waiting, a call is not sent again.
const SHORTEST_BACKOFF: Nanos = Nanos::from_millis(100);
/// A patient call's backoff is at most its deadline divided by this, so that it finds an outage's end in time.
const PATIENT_BACKOFF_DIVISOR: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct History {
    /// When the call began, plus the time that it has waited for its own upload.
    pub started: Nanos,
    pub deadline: Nanos,
    /// The end of the longest wait that a server has asked of this call.
    pub not_before: Nanos,
    last_delay: Option<Nanos>,
    /// How long the call has spent in backoffs and holds. A wait that a server asked for does not count.
    pub waited: Nanos,
    /// The attempts started, hedges included.
    pub attempts: u32,
    pub hedges: u32,
    pub max_attempts: u32,
    permits: u32,
    cost: u32,
    priority: Priority,
    pub resend: Resend,
    pub may_have_executed: bool,
}

impl History {
    #[inline]
    pub fn new(settings: &Settings, options: &CallOptions, now: Nanos) -> Self {
        Self {
            started: now,
            deadline: options.ends_at(settings.total_duration(), now),
            not_before: Nanos::ZERO,
            last_delay: None,
            waited: Nanos::ZERO,
            attempts: 0,
            hedges: 0,
            max_attempts: options.max_attempts.unwrap_or(u32::MAX),
            permits: options.permits,
            cost: options.cost,
            priority: options.priority,
            resend: options.resend.unwrap_or_else(|| settings.resend(&Request::FUNCTION)),
            may_have_executed: false,
        }
    }

    /// What the call's next attempt asks of the parts.
    #[inline]
    pub fn request(&self, patience: Patience) -> AdmissionRequest {
        let Self { permits, cost, priority, started, deadline, .. } = *self;
        AdmissionRequest {
            permits,
            cost,
            priority,
            patience,
            started,
            deadline,
            waited: self.waited,
            is_repeat: self.attempts > 0,
            is_queued: false,
            has_driver: false,
        }
    }

    /// The time that the call has in all.
    #[inline]
    pub fn total(&self) -> Nanos {
        self.started.span_to(self.deadline)
    }

    #[inline]
    pub fn is_past_deadline(&self, now: Nanos) -> bool {
        now >= self.deadline && self.deadline != Nanos::NEVER
    }

    /// The attempts that count towards `maxAttempts`.
    #[inline]
    pub fn rounds(&self) -> u32 {
        self.attempts - self.hedges
    }

    /// Notes what an attempt's outcome shows of its request, and what the server asked for.
    #[inline]
    pub fn note(&mut self, outcome: &Outcome<'_>, judgement: &Judgement, policy: &Policy) {
        self.resend = policy.settings().resend_after(self.resend, outcome);
        self.may_have_executed |= judgement.may_have_executed;
        if let Some(wait) = outcome.hints.retry_after {
            self.not_before = self.not_before.max(policy.now() + wait);
        }
    }

    /// See [`Call::note_write`](crate::host::Call::note_write).
    pub fn note_write(&mut self) {
        self.may_have_executed = true;
        if self.resend == Resend::Assumed {
            self.resend = Resend::IfUnsent;
        }
    }

    /// Takes in what an attempt at one target of a fail-over has shown. A server's wait holds only for that target.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.attempts = self.attempts.max(other.attempts);
        self.waited = self.waited.max(other.waited);
        self.resend = self.resend.min(other.resend);
        self.may_have_executed |= other.may_have_executed;
    }

    /// This history, for a retry that follows at once.
    pub fn without_delay(&self) -> Self {
        Self { last_delay: None, ..*self }
    }

    /// The wait before the next attempt, which is charged to the retry budget; or how the call fails.
    pub fn plan_retry(
        &mut self,
        policy: &mut Policy,
        outcome: &Outcome<'_>,
        retryable: bool,
    ) -> Result<Nanos, Failure> {
        let now = policy.now();
        let earlier_wait = (self.not_before > now).then(|| self.not_before - now);
        let server_wait = outcome.hints.retry_after.max(earlier_wait);
        let (delay, backoff) = self
            .choose_delay(policy, outcome, retryable, server_wait)
            .map_err(|reason| self.give_up(policy.settings(), outcome, reason, server_wait))?;

        let retry = Repeat::RetryAt(now + delay);
        match policy.allow_repeat(retry) {
            Ok(()) => {
                policy.count_repeat(retry);
                self.last_delay = Some(delay);
                self.waited += backoff;
                Ok(delay)
            }
            Err(Veto::BudgetSpent) => {
                Err(self.give_up(policy.settings(), outcome, Reason::BudgetSpent, server_wait))
            }
            Err(Veto::Refused(refusal)) => {
                Err(Failure { keeps_result: hands_over(policy.settings(), outcome), ..self.refused(refusal) })
            }
        }
    }

    /// Whether a retry would follow if the running attempt timed out now.
    pub fn foresee_retry(&self, policy: &mut Policy) -> Result<(), Reason> {
        let (delay, _) = self.choose_delay(policy, &Outcome::of(Kind::Deadline), true, None)?;
        let retry = Repeat::RetryAt(policy.now() + delay);
        policy.allow_repeat(retry).map_err(|_| Reason::BudgetSpent)
    }

    /// The wait before the next attempt, and the backoff in it.
    #[inline]
    fn choose_delay(
        &self,
        policy: &mut Policy,
        outcome: &Outcome<'_>,
        retryable: bool,
        server_wait: Option<Nanos>,
    ) -> Result<(Nanos, Nanos), Reason> {
        if self.is_past_deadline(policy.now()) && (retryable || outcome.kind == Kind::Deadline) {
            return Err(Reason::DeadlinePassed);
        }
        if !retryable {
            return Err(Reason::NotRetryable);
        }
        self.resend.allows(self.may_have_executed)?;
        if self.rounds() >= self.max_attempts {
            return Err(Reason::AttemptsUsed);
        }
        let mut time_left = self.deadline - policy.now();
        let mut longest_backoff = Nanos::NEVER;
        if policy.settings().tunes(|tuning| tuning.backoff) {
            time_left = time_left - policy.traffic().recent_latency();
            longest_backoff = self.longest_backoff(policy.settings())?.min(Nanos(time_left.0 / 2));
        }
        let (delay, backoff) =
            policy.schedule(self.rounds(), server_wait, self.last_delay, time_left, longest_backoff)?;
        if delay >= time_left { Err(Reason::NoTimeLeft) } else { Ok((delay, backoff)) }
    }

    fn longest_backoff(&self, settings: &Settings) -> Result<Nanos, Reason> {
        if settings.is_patient() {
            return Ok(Nanos(self.total().0 / PATIENT_BACKOFF_DIVISOR));
        }
        let left = LONGEST_HOLD - self.waited;
        if left < SHORTEST_BACKOFF { Err(Reason::AttemptsUsed) } else { Ok(left) }
    }

    pub fn give_up(
        &self,
        settings: &Settings,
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
        let keeps_result = code == ErrorCode::Unknown || hands_over(settings, outcome);
        let has_executed_before = self.attempts > 1 && self.may_have_executed;
        match outcome.nested {
            // Passed on as it is, that error would tell the caller that nothing was sent.
            Some(nested) if keeps_result && has_executed_before && !nested.may_have_executed => {
                self.failure(nested.code, Reason::Nested, nested.retry_after)
            }
            _ => Failure { keeps_result, ..self.failure(code, reason, server_wait) },
        }
    }

    pub fn failure(&self, code: ErrorCode, reason: Reason, retry_after: Option<Nanos>) -> Failure {
        Failure { reason, ..Failure::of_error(code, self.attempts, retry_after, self.may_have_executed) }
    }

    pub fn refused(&self, refusal: Refusal) -> Failure {
        self.failure(refusal.code, Reason::Refused, refusal.retry_after)
    }

    /// Counts a retry, and tells the listeners.
    pub fn announce_retry(&self, policy: &mut Policy) {
        policy.counters.add(Counter::Retries, 1);
        policy
            .events
            .push(Event::Retry { attempt: self.attempts, delay: self.last_delay.unwrap_or_default() });
    }

    /// In shadow mode, reports the retry that this outcome would have led to.
    pub fn shadow_retry(&mut self, policy: &mut Policy, outcome: &Outcome<'_>, retryable: bool) {
        if self.plan_retry(policy, outcome, retryable).is_ok() {
            let code = if outcome.is_timeout() { ErrorCode::Timeout } else { ErrorCode::ServiceUnavailable };
            policy.report_shadow(ShadowAction::Retry, code);
        }
    }

    /// Counts a call whose caller gets its last result, which took `duration` in all.
    #[inline]
    pub fn count_served(&self, policy: &mut Policy, kind: Kind, verdict: Verdict, duration: Nanos) {
        let counter = match kind {
            Kind::Returned if self.rounds() == 1 => Counter::SuccessfulWithoutRetry,
            Kind::Returned => Counter::SuccessfulWithRetry,
            _ => Counter::FailedWithoutRetry,
        };
        policy.counters.add(counter, 1);
        policy.counters.durations.observe(duration);
        if verdict == Verdict::Success {
            policy.events.push(Event::Success { attempts: self.attempts, duration });
        }
    }

    /// Counts a call that failed after `duration`, and tells the listeners.
    pub fn count_failed(&self, policy: &mut Policy, failure: Failure, duration: Nanos) {
        if failure.reason == Reason::Refused {
            policy.note_refusal(Refusal { code: failure.code, retry_after: failure.retry_after });
        } else {
            policy.events.push(Event::Failure { failure, duration });
        }
        let gave_up =
            self.attempts > 0 && !matches!(failure.reason, Reason::NotRetryable | Reason::BodyFailed);
        policy.counters.add(if gave_up { Counter::FailedWithRetry } else { Counter::FailedWithoutRetry }, 1);
        if self.attempts > 0 {
            policy.counters.durations.observe(duration);
        }
    }
}

impl Policy {
    /// The wait after failed attempt number `attempt`, by the backoff and the server's wait alone; and the backoff.
    #[inline]
    pub(crate) fn schedule(
        &mut self,
        attempt: u32,
        server_wait: Option<Nanos>,
        previous: Option<Nanos>,
        time_left: Nanos,
        longest_backoff: Nanos,
    ) -> Result<(Nanos, Nanos), Reason> {
        let (settings, rng) = self.settings_and_rng();
        let retry = settings.retry.as_ref().ok_or(Reason::NotRetryable)?;
        let mut server_wait = server_wait.unwrap_or_default();
        if attempt >= retry.max_attempts {
            return Err(Reason::AttemptsUsed);
        }
        if server_wait > retry.max_retry_after {
            return Err(Reason::ServerWaitTooLong);
        }
        let backoff = retry.backoff();
        if server_wait > Nanos::ZERO && backoff.is_random() {
            // Half of the time that is left after the wait stays for the attempt.
            let spread = (server_wait.0 / 5).min(LONGEST_SPREAD.0).min((time_left - server_wait).0 / 2);
            server_wait += Nanos(rng.between(0, spread));
        }
        let mut own_wait = backoff.draw(attempt, previous, rng);
        if own_wait > longest_backoff {
            own_wait = Nanos(rng.between(longest_backoff.0 / 2, longest_backoff.0));
        }
        Ok((own_wait.max(server_wait), own_wait))
    }
}

/// Whether the caller gets the result on which retrying gave up, and no error.
fn hands_over(settings: &Settings, outcome: &Outcome<'_>) -> bool {
    let fails = settings.retry.as_ref().and_then(|retry| retry.fail_after_max_attempts);
    outcome.kind == Kind::Returned && !fails.unwrap_or(outcome.status.is_none())
}
