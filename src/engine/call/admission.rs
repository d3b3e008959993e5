//! An attempt's way in: through every part, with the waits that they ask for.

use super::{Attempt, Call, Phase, Running, Step};
use crate::base::counters::Counter;
use crate::base::event::{Event, ShadowAction};
use crate::base::failure::{ErrorCode, Reason, Refusal};
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::engine::attempt::StartedAttempt;
use crate::engine::policy::Policy;
use crate::http::Resend;
use crate::parts::bulkhead::Slot;
use crate::parts::part::{AdmissionRequest, AttemptPlan, Objection, Patience, Repeat};
use crate::parts::rate_limiter::{Claim, Waiter};
use crate::parts::traffic::first_look;
use crate::settings::Settings;

impl Call {
    /// Asks the parts for the next attempt, unless the call is still asleep.
    #[inline]
    pub(super) fn admit(&mut self, policy: &mut Policy) -> Step {
        let now = policy.now();
        let is_queued = self.queued_as().is_some();
        let is_called_off = policy.is_draining() && self.history.attempts > 0;
        if now < self.wake_at && !is_called_off {
            return if is_queued { Step::Queue } else { Step::Sleep };
        }
        if self.history.is_past_deadline(now) {
            return self.miss_deadline(policy);
        }
        let request = AdmissionRequest {
            is_queued,
            has_driver: self.has_driver,
            ..self.history.request(Patience::Any)
        };
        match policy.with_parts(|parts, cx| parts.admit(&mut self.admission, &request, cx)) {
            Ok(()) => self.launch(policy),
            Err(Objection::Refuse(refusal)) => self.refuse(policy, refusal),
            Err(_) if self.is_shadow => self.launch(policy),
            Err(Objection::WaitUntil(time)) => self.sleep_until(time),
            Err(Objection::PauseUntil(time)) => {
                policy.release_admission(&mut self.admission);
                self.sleep_until(time)
            }
            Err(Objection::HoldUntil(time)) => {
                policy.release_admission(&mut self.admission);
                self.history.waited += time - now;
                self.sleep_until(time)
            }
            Err(Objection::QueueUntil(time)) => {
                policy.with_parts(|parts, cx| parts.queue(&mut self.admission, cx));
                self.wake_at = time;
                Step::Queue
            }
        }
    }

    fn refuse(&mut self, policy: &mut Policy, refusal: Refusal) -> Step {
        if self.is_shadow {
            return self.run_unobserved(policy, ShadowAction::Reject, refusal.code);
        }
        self.fail(policy, self.history.refused(refusal))
    }

    /// The deadline passed while no attempt was running, which is no fault of the upstream's.
    fn miss_deadline(&mut self, policy: &mut Policy) -> Step {
        if self.is_shadow {
            return self.run_unobserved(policy, ShadowAction::Timeout, ErrorCode::Timeout);
        }
        self.note_deadline(policy);
        self.fail(policy, self.history.failure(ErrorCode::Timeout, Reason::DeadlinePassed, None))
    }

    /// In shadow mode, runs a call that the policy would not have started. The parts learn nothing from it, so
    /// that they go on as they would have.
    fn run_unobserved(&mut self, policy: &mut Policy, action: ShadowAction, code: ErrorCode) -> Step {
        policy.release_admission(&mut self.admission);
        policy.report_shadow(action, code);
        self.history.attempts += 1;
        self.stop_observing();
        Step::Start(Attempt { number: self.history.attempts, expires_at: Nanos::NEVER })
    }

    #[inline]
    fn launch(&mut self, policy: &mut Policy) -> Step {
        let now = policy.now();
        let mut plan = AttemptPlan::new(now, self.history.deadline);
        plan.takes_injection = !self.is_shadow;
        policy.start_attempt(&mut self.admission, &mut plan);

        let settings = policy.settings();
        let admission = std::mem::take(&mut self.admission);
        let attempt = StartedAttempt::new(admission, now, self.history.total(), settings);
        let hedge_delay = if self.is_shadow { Nanos::NEVER } else { plan.hedge_delay };
        let started = self.run(attempt, settings.attempt_timeout(), hedge_delay, settings);
        if self.is_shadow {
            return Step::Start(Attempt { expires_at: Nanos::NEVER, ..started });
        }
        self.look_in_time_to_hedge(policy);
        match plan.injection {
            None => Step::Start(started),
            Some(injection) => self.inject(policy, injection),
        }
    }

    /// Keeps an attempt that has started, and works out when to look at it.
    #[inline]
    pub(super) fn run(
        &mut self,
        attempt: StartedAttempt,
        timeout: Nanos,
        hedge_delay: Nanos,
        settings: &Settings,
    ) -> Attempt {
        let history = &mut self.history;
        history.attempts += 1;
        let number = history.attempts;
        let expires_at = history.deadline.min(attempt.started + timeout);
        let may_hedge =
            history.hedges == 0 && history.resend == Resend::AndHedge && number < history.max_attempts;
        let hedge_at = if may_hedge { attempt.started + hedge_delay } else { Nanos::NEVER };

        let free = usize::from(self.running[0].is_some());
        self.running[free] = Some(Running { number, attempt, expires_at, was_put_off: false });
        self.phase = Phase::Running { hedge_at };
        if settings.self_tuning.is_some() {
            self.look_at = first_look(attempt.started, attempt.total);
        }
        self.wake_at = expires_at.min(hedge_at).min(self.look_at);
        Attempt { number, expires_at }
    }

    /// Starts a hedge, if every part admits it at once. Its refusal is nobody's failure.
    pub(super) fn hedge(&mut self, policy: &mut Policy, repeat: Repeat) -> Option<Step> {
        if self.history.resend != Resend::AndHedge || self.history.is_past_deadline(policy.now()) {
            return None;
        }
        policy.allow_repeat(repeat).ok()?;
        let mut admission = policy.admit_at_once(&self.history, Patience::None).ok()?;
        policy.count_repeat(repeat);
        self.history.hedges += 1;
        let now = policy.now();
        policy.start_attempt(&mut admission, &mut AttemptPlan::new(now, self.history.deadline));
        let attempt = StartedAttempt::new(admission, now, self.history.total(), policy.settings());
        let hedge = self.run(attempt, policy.settings().attempt_timeout(), Nanos::NEVER, policy.settings());
        self.look_in_time_to_hedge(policy);
        policy.counters.add(Counter::Hedges, 1);
        policy.events.push(Event::Hedge { attempt: hedge.number });
        // The first attempt may expire before its hedge.
        let _ = self.wait();
        Some(Step::Start(hedge))
    }

    /// The call's priority, while it waits for a bulkhead slot.
    #[inline]
    pub(crate) fn queued_as(&self) -> Option<Priority> {
        match self.admission.bulkhead {
            Slot::Queued { priority, .. } => Some(priority),
            _ => None,
        }
    }

    /// The call as the limiters know it, while it waits for permits, and when it next looks at them.
    #[inline]
    pub(crate) fn awaiting_permits(&self) -> Option<(Waiter, Nanos)> {
        match self.admission.limiters {
            Claim::Waiting(waiter) => Some((waiter, self.wake_at)),
            _ => None,
        }
    }

    /// Tells a call that waits for permits whether another is ahead of it, and whether to look at its next input.
    pub(crate) fn note_place(&mut self, is_behind: bool, is_woken: bool) {
        if let Claim::Waiting(waiter) = &mut self.admission.limiters {
            waiter.is_behind = is_behind;
        }
        if is_woken {
            self.wake_at = Nanos::ZERO;
        }
    }

    /// Gives a queued call what ended its wait: a slot, or the loss of its place. It acts at its next input.
    pub(crate) fn leave_queue(&mut self, slot: Slot) {
        self.admission.bulkhead = slot;
        self.wake_at = Nanos::ZERO;
    }
}
