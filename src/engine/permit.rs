//! The three questions: may this call start, how did it go, and how long until the next attempt?

use crate::base::counters::Counter;
use crate::base::event::Event;
use crate::base::failure::{ErrorCode, Reason, Refusal};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;
use crate::parts::breaker::{Breaker, Mark, Ticket};

/// What [`Policy::acquire`] is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    /// How many of the rate limiter's permits the call uses.
    pub permits: u32,
    /// Whether the rate limiter may book a later turn, within its `timeoutDuration`.
    pub reserve: bool,
}

impl Default for Ask {
    fn default() -> Self {
        Self { permits: 1, reserve: false }
    }
}

/// What an admitted attempt holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Held {
    pub ticket: Ticket,
    pub has_slot: bool,
    pub started: Nanos,
}

/// Leave to make one attempt. It is settled once, by [`Policy::record`].
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a permit holds its slots until it is recorded"]
pub struct Permit(Held);

impl Permit {
    /// When the attempt may start: later than it was asked for only if a turn was reserved.
    pub fn starts_at(&self) -> Nanos {
        self.0.started
    }

    /// The permit as plain numbers, for a host that keeps it outside Rust and sees to it being settled once.
    pub fn into_raw(self) -> (u32, u32, bool, Nanos) {
        let Held { ticket, has_slot, started } = self.0;
        (ticket.generation, ticket.round, has_slot, started)
    }

    /// The reverse of [`into_raw`](Self::into_raw).
    pub fn from_raw((generation, round, has_slot, started): (u32, u32, bool, Nanos)) -> Self {
        Self(Held { ticket: Ticket { generation, round }, has_slot, started })
    }
}

impl Policy {
    /// May a call start? It never waits or queues.
    pub fn acquire(&mut self, ask: Ask, now: Nanos) -> Result<Permit, Refusal> {
        self.tick(now);
        let patience = if ask.reserve { Nanos::NEVER } else { Nanos::ZERO };
        let held =
            self.admit_at_once(ask.permits, patience).inspect_err(|refusal| self.note_refusal(*refusal))?;
        Ok(Permit(held))
    }

    /// Here is how the permitted call went.
    pub fn record(&mut self, Permit(held): Permit, outcome: &Outcome<'_>, now: Nanos) -> Verdict {
        let duration = self.tick(now) - held.started;
        let Judgement { verdict, .. } = self.settle(held, outcome);
        if outcome.kind != Kind::Cancelled {
            self.counters.durations.observe(duration);
        }
        match verdict {
            Verdict::Success => self.events.push(Event::Success { attempts: 1, duration }),
            Verdict::Failure => {
                self.events.push(Event::Failure { failure: outcome.sole_failure(), duration })
            }
            Verdict::Ignored => {}
        }
        verdict
    }

    /// How long to wait after failed attempt number `attempt`, from 1; `None` to give up.
    ///
    /// `retry_after` is the server's wait, and `previous` the last delay, which decorrelated jitter builds on.
    /// It is the schedule alone: the retry budget and deadlines belong to a [`Call`](crate::Call).
    pub fn next_delay(
        &mut self,
        attempt: u32,
        retry_after: Option<Nanos>,
        previous: Option<Nanos>,
    ) -> Option<Nanos> {
        self.schedule(attempt, retry_after, previous).ok()
    }

    pub(crate) fn schedule(
        &mut self,
        attempt: u32,
        retry_after: Option<Nanos>,
        previous: Option<Nanos>,
    ) -> Result<Nanos, Reason> {
        let retry = self.settings.retry.as_ref().ok_or(Reason::NotRetryable)?;
        let server_wait = retry_after.unwrap_or_default();
        if attempt >= retry.max_attempts {
            Err(Reason::AttemptsUsed)
        } else if server_wait > retry.max_retry_after {
            Err(Reason::ServerWaitTooLong)
        } else {
            Ok(retry.backoff().draw(attempt, previous, &mut self.rng).max(server_wait))
        }
    }

    /// Asks every part in turn, without queueing. A refusal gives back what the earlier parts granted.
    pub(crate) fn admit_at_once(&mut self, permits: u32, patience: Nanos) -> Result<Held, Refusal> {
        let ticket = self.ask_breaker()?;
        let rest = self.ask_pacing().and_then(|()| {
            let wait = self.ask_limiter(permits, patience)?;
            Ok(Held { ticket, has_slot: self.ask_bulkhead()?, started: self.now + wait })
        });
        rest.inspect_err(|_| self.parts.breaker.release(ticket))
    }

    #[inline]
    pub(crate) fn ask_breaker(&mut self) -> Result<Ticket, Refusal> {
        let answer = self.with_breaker(Breaker::admit).unwrap_or_else(|| Ok(self.parts.breaker.ticket()));
        answer.map_err(|retry_after| Refusal { code: ErrorCode::CircuitBreakerOpen, retry_after })
    }

    #[inline]
    pub(crate) fn ask_pacing(&mut self) -> Result<(), Refusal> {
        self.parts.pacing.admit(self.now).map_err(|until| Refusal::paused_for(until - self.now))
    }

    /// Gives the wait for the booked turn, which is at most `patience`.
    #[inline]
    pub(crate) fn ask_limiter(&mut self, permits: u32, patience: Nanos) -> Result<Nanos, Refusal> {
        let Some(settings) = &self.settings.rate_limiter else { return Ok(Nanos::ZERO) };
        let answer =
            self.parts.limiter.reserve(settings, permits, patience.min(settings.timeout_duration), self.now);
        answer.map_err(|retry_after| Refusal { code: ErrorCode::RateLimited, retry_after })
    }

    /// Gives whether a slot was taken; without a bulkhead none is needed.
    #[inline]
    pub(crate) fn ask_bulkhead(&mut self) -> Result<bool, Refusal> {
        let Some(settings) = &self.settings.bulkhead else { return Ok(false) };
        self.parts.slots.give_back(self.lingerers.expire(self.now));
        if self.parts.slots.try_take(settings) { Ok(true) } else { Err(Refusal::BULKHEAD_FULL) }
    }

    pub(crate) fn note_refusal(&mut self, refusal: Refusal) {
        self.counters.count_refusal(refusal.code, 1);
        self.events.push(Event::Rejected(refusal));
    }

    /// Gives back what an attempt held, and tells every part how it went.
    #[inline]
    pub(crate) fn settle(&mut self, held: Held, outcome: &Outcome<'_>) -> Judgement {
        let judgement = self.settings.judge(outcome);
        let duration = self.now - held.started;
        self.counters.count_attempt(judgement.verdict, duration);
        if outcome.kind == Kind::Deadline && judgement.verdict == Verdict::Failure {
            self.counters.add(Counter::TimedOutAttempts, 1);
        }
        self.with_breaker(|breaker, cx| {
            let slow = duration > cx.settings.slow_call_duration_threshold;
            if judgement.verdict != Verdict::Ignored {
                breaker.record(held.ticket, Mark { failed: judgement.verdict == Verdict::Failure, slow }, cx);
            } else if slow && outcome.kind == Kind::Cancelled {
                // A caller who ran out of patience with a slow upstream is evidence too.
                breaker.record_abandoned(held.ticket, cx);
            } else {
                breaker.release(held.ticket);
            }
        });
        if self.settings.watches_load() {
            self.observe_load(outcome, judgement.verdict, duration);
        }
        self.parts.slots.give_back(held.has_slot.into());
        judgement
    }
}

impl Refusal {
    pub(crate) const BULKHEAD_FULL: Self = Self { code: ErrorCode::BulkheadFull, retry_after: None };

    pub(crate) const fn paused_for(wait: Nanos) -> Self {
        Self { code: ErrorCode::RateLimited, retry_after: Some(wait) }
    }
}
