//! The three questions: may this call start, how did it go, and how long until the next attempt?

use crate::base::event::{Event, ShadowAction};
use crate::base::failure::{ErrorCode, Failure, Refusal};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::engine::attempt::StartedAttempt;
use crate::engine::call::CallOptions;
use crate::engine::history::History;
use crate::engine::policy::Policy;
use crate::http::Resend;
use crate::parts::Admission;
use crate::parts::part::{AttemptPlan, Objection, Patience};

/// What [`Policy::acquire`] is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    /// How many of the rate limiter's permits the call uses.
    pub permits: u32,
    /// How much of the cost limiter's limit the call is expected to use.
    pub cost: u32,
    /// How much the call matters when there is not room for all.
    pub priority: Priority,
    /// Whether the rate limiter may book a later turn, within its `timeoutDuration`.
    pub reserve: bool,
    /// Whether the call may be sent again. `None` stands for a function about which nothing is known.
    pub resend: Option<Resend>,
    /// The retry that this is, from [`Decision::retry`]. It keeps the permits, cost and priority of its call.
    pub retry_of: Option<NextAttempt>,
}

impl Default for Ask {
    fn default() -> Self {
        Self { permits: 1, cost: 1, priority: Priority::Normal, reserve: false, resend: None, retry_of: None }
    }
}

impl Ask {
    /// The same as options of a call, which is what the fast path takes.
    #[inline]
    pub fn options(&self) -> CallOptions {
        let Self { permits, cost, priority, resend, .. } = *self;
        CallOptions { permits, cost, priority, resend, ..CallOptions::default() }
    }
}

/// Permission to start one attempt. Report the attempt's outcome with [`Policy::record`].
#[derive(Debug)]
#[must_use = "a permit holds its slots until it is recorded"]
pub struct Permit {
    /// `None` in shadow mode, for a call that would have been refused.
    pub(crate) attempt: Option<StartedAttempt>,
    pub(crate) history: History,
}

impl Permit {
    /// When the attempt may start: later than it was asked for only if a turn was reserved.
    pub fn starts_at(&self) -> Nanos {
        self.attempt.map_or(self.history.started, |attempt| attempt.started)
    }

    /// The number of the attempt in its call, from 1.
    pub fn attempt(&self) -> u32 {
        self.history.attempts
    }
}

/// What [`Policy::record`] made of an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// What the attempt says about the upstream's health.
    pub verdict: Verdict,
    /// The retry to make, or `None` if the call is over.
    pub retry: Option<NextAttempt>,
}

impl Decision {
    /// The decision after a success, which a host gives for one that the fast path absorbed.
    pub const SUCCESS: Self = Self { verdict: Verdict::Success, retry: None };
}

/// A retry that the policy allows. Wait for [`delay`](Self::delay), then ask for it with [`Ask::retry_of`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextAttempt {
    delay: Nanos,
    history: History,
}

impl NextAttempt {
    /// The wait before it: the backoff, or the server's wait if that is longer.
    pub fn delay(&self) -> Nanos {
        self.delay
    }
}

impl Policy {
    /// May a call start? It never waits or queues.
    pub fn acquire(&mut self, ask: Ask, now: Nanos) -> Result<Permit, Refusal> {
        let now = self.tick(now);
        let mut history = match ask.retry_of {
            Some(retry) => retry.history,
            None => {
                self.count_calls(1);
                History::new(self.settings(), &ask.options(), now)
            }
        };
        let patience = if ask.reserve { Patience::Reserve } else { Patience::None };
        let attempt = match self.admit_at_once(&history, patience) {
            Ok(mut admission) => {
                let mut plan = AttemptPlan::new(now, history.deadline);
                self.start_attempt(&mut admission, &mut plan);
                Some(StartedAttempt::new(admission, plan.starts_at, history.total(), self.settings()))
            }
            Err(refusal) if self.settings().is_shadow() => {
                self.report_shadow(ShadowAction::Reject, refusal.code);
                None
            }
            Err(refusal) => {
                history.count_failed(self, history.refused(refusal), now - history.started);
                return Err(refusal);
            }
        };
        // A retry that is refused may be asked for again, so it counts only once it is granted.
        if ask.retry_of.is_some() {
            history.announce_retry(self);
        }
        history.attempts += 1;
        Ok(Permit { attempt, history })
    }

    /// Here is how the permitted attempt went. The decision says whether to retry, and when. It weighs the
    /// server's wait, the backoff, the deadline, the retry budget and the breaker.
    pub fn record(&mut self, permit: Permit, outcome: &Outcome<'_>, now: Nanos) -> Decision {
        let now = self.tick(now);
        let Permit { attempt, mut history } = permit;
        let Some(mut attempt) = attempt else {
            return Decision { verdict: self.settings().judge(outcome).verdict, retry: None };
        };
        // The holder of a permit times the attempt itself, and says in the outcome if it was cut short.
        attempt.full_time = Nanos::ZERO;
        let judgement = self.settle(&mut attempt, outcome);
        self.release_admission(&mut attempt.admission);

        // The wait for a reserved turn is the caller's own.
        let duration = now - if history.attempts == 1 { attempt.started } else { history.started };
        let mut decision = Decision { verdict: judgement.verdict, retry: None };
        if outcome.kind == Kind::Cancelled {
            return decision;
        }
        if !judgement.unserved {
            history.count_served(self, outcome.kind, judgement.verdict, duration);
            return decision;
        }

        history.note(outcome, &judgement, self);
        if self.settings().is_shadow() {
            history.shadow_retry(self, outcome, judgement.retryable);
        } else if let Ok(delay) = history.plan_retry(self, outcome, judgement.retryable) {
            decision.retry = Some(NextAttempt { delay, history });
        }
        // Only the caller knows whether a retry follows, so each failed attempt is reported as it ends.
        let failure = Failure { attempts: history.attempts, ..outcome.sole_failure() };
        self.counters.durations.observe(duration);
        if judgement.verdict == Verdict::Failure {
            self.events.push(Event::Failure { failure, duration });
        }
        decision
    }

    /// How long to wait after failed attempt number `attempt`, from 1; `None` to give up.
    ///
    /// `retry_after` is the server's wait, and `previous` the last delay, which decorrelated jitter builds on.
    /// This is the schedule alone, for a caller that takes no permits. [`record`](Self::record) decides more.
    pub fn next_delay(
        &mut self,
        attempt: u32,
        retry_after: Option<Nanos>,
        previous: Option<Nanos>,
    ) -> Option<Nanos> {
        self.schedule(attempt, retry_after, previous, Nanos::NEVER, Nanos::NEVER).ok().map(|wait| wait.0)
    }

    /// Asks every part for an attempt that cannot wait. A refusal gives back what the earlier parts granted.
    pub(crate) fn admit_at_once(
        &mut self,
        history: &History,
        patience: Patience,
    ) -> Result<Admission, Refusal> {
        let mut admission = Admission::default();
        let request = history.request(patience);
        let Err(objection) = self.with_parts(|parts, cx| parts.admit(&mut admission, &request, cx)) else {
            return Ok(admission);
        };
        self.release_admission(&mut admission);
        Err(match objection {
            Objection::Refuse(refusal) => refusal,
            Objection::WaitUntil(time)
            | Objection::PauseUntil(time)
            | Objection::HoldUntil(time)
            | Objection::QueueUntil(time) => {
                Refusal { code: ErrorCode::RateLimited, retry_after: Some(time - self.now()) }
            }
        })
    }
}
