//! The way around a healthy policy, for hosts to whom touching it costs a lock or a shared write.
//!
//! The policy says which calls it would admit and which successes cannot change a decision. The host
//! counts those by itself, and hands the counts over before it next touches the policy.

mod barrier;
mod margin;

use std::ops::Deref;

pub use barrier::Barrier;

use crate::base::counters::{Counter, Histogram};
use crate::base::event::{Event, Topic};
use crate::base::outcome::{Kind, Outcome};
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::call::{Attempt, Call, CallOptions};
use crate::engine::classify::Judgement;
use crate::engine::permit::Held;
use crate::engine::policy::Policy;
use crate::http::{Hints, Request, Resend};
use crate::parts::breaker::Ticket;
use crate::parts::bulkhead::Slot;
use crate::settings::Settings;

/// What a host may do without asking, until it next gives the policy an input.
///
/// A call [begins](Terms::begin) on the lane's [terms](Self::terms) with a [`Pass`]. If the terms
/// [absorb](Terms::absorbs) its success, the host only counts it in a [`Usage`], which it gives to
/// [`Policy::absorb_usage`] before any other input. Otherwise the pass [becomes a call](Pass::into_call).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    generation: u32,
    /// The lane is closed from this time on.
    pub until: Nanos,
    /// With a bulkhead, the slots that are free. A call takes one, and an absorbed success returns it.
    pub slots: Option<u32>,
    /// With a rate limiter, the permits that are left. A call takes its `permits`.
    pub permits: Option<u64>,
}

/// What happened in a [`Lane`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The calls that began. Only a retry budget reads it.
    pub calls: u64,
    /// The rate limiter's permits that they took.
    pub permits: u64,
    /// The slots that were taken, less those that were returned.
    pub slots: i64,
    /// The successes that were absorbed.
    pub successes: u64,
}

/// A [`Lane`] with the little that it needs of the settings: plain numbers, which threads can read without
/// a lock. A limit that is absent is [`Nanos::NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Names the breaker's current stay in its state.
    pub generation: u32,
    /// See [`Lane::until`].
    pub until: Nanos,
    /// A success that takes longer is slow, and the policy must hear of it.
    pub slow_after: Nanos,
    /// The limit of an attempt.
    pub timeout: Nanos,
    /// The limit of a call.
    pub total: Nanos,
    /// How long an attempt runs before it is hedged.
    pub hedge_delay: Nanos,
    /// Whether a call whose options do not say may be sent again.
    pub resend: Resend,
    /// Whether a call takes one of [`Lane::slots`].
    pub has_slots: bool,
    /// Whether the policy must be told how many calls began.
    pub counts_calls: bool,
}

/// A first attempt that began on some [`Terms`]. Unless they absorb it, it goes on as a [`Call`].
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    held: Held,
    timeout: Nanos,
    total: Nanos,
    hedge_delay: Nanos,
    resend: Resend,
}

impl Terms {
    /// Begins a call's first attempt, or gives `None` if the policy must be asked.
    ///
    /// The host goes on only if it can take the call's slot and permits from what the lane has left.
    #[inline]
    pub fn begin(&self, options: &CallOptions, now: Nanos) -> Option<Pass> {
        let total = options.total_duration.unwrap_or(self.total);
        let resend = options.resend.unwrap_or(self.resend);
        let ticket = Ticket { generation: self.generation, round: 0 };
        (now < self.until && total > Nanos::ZERO).then_some(Pass {
            held: Held { ticket, has_slot: self.has_slots, started: now },
            timeout: self.timeout,
            total,
            hedge_delay: if resend == Resend::AndHedge { self.hedge_delay } else { Nanos::NEVER },
            resend,
        })
    }

    /// Gives the duration to count if the policy need not hear now of this [routine](Outcome::is_routine)
    /// success. The host then returns the slot, and the call is over.
    #[inline]
    pub fn absorbs(&self, pass: &Pass, now: Nanos) -> Option<Nanos> {
        let held = pass.held;
        let duration = now - held.started;
        let is_on_terms = now < self.until
            && held.ticket.generation == self.generation
            && held.has_slot == self.has_slots
            && duration <= self.slow_after;
        is_on_terms.then_some(duration)
    }
}

impl Pass {
    /// The attempt to start.
    #[inline]
    pub fn attempt(&self) -> Attempt {
        Attempt { number: 1, expires_at: self.held.started + self.timeout.min(self.total) }
    }

    /// When to turn it into a [`Call`] and poll that, if the attempt still runs.
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        self.held.started + self.timeout.min(self.total).min(self.hedge_delay)
    }

    /// See [`Call::excuse`].
    pub fn excuse(&mut self, span: Nanos) {
        self.held.started += span;
    }

    /// The call whose running attempt this is. Through a reload, it keeps the time limits that it began with,
    /// and whether it may be sent again.
    pub fn into_call(self, settings: &Settings, options: CallOptions) -> Call {
        let options = CallOptions { total_duration: Some(self.total), resend: Some(self.resend), ..options };
        let mut call = Call::uncounted(settings, options, self.held.started);
        call.start(self.timeout, self.held, Some(self.hedge_delay));
        call
    }
}

impl Outcome<'_> {
    /// Whether this is a success that tells the policy nothing more. A plain value needs no `settings`.
    #[inline]
    pub fn is_routine<S: Deref<Target = Settings>>(&self, settings: impl FnOnce() -> S) -> bool {
        self.kind == Kind::Returned
            && self.hints == Hints::NONE
            && (self.is_plain_success() || settings().judge(self) == Judgement::SUCCESS)
    }
}

impl Lane {
    /// The event of a success that was absorbed.
    #[inline]
    pub fn event(duration: Nanos) -> Event {
        Event::Success { attempts: 1, duration }
    }

    /// Whether it has no slot or no permit left, so that a [`Barrier`] may stand.
    pub fn is_spent(&self) -> bool {
        self.slots == Some(0) || self.permits == Some(0)
    }

    /// The terms on which calls use this lane.
    #[inline]
    pub fn terms(&self, settings: &Settings) -> Terms {
        let (breaker, limits) = (settings.circuit_breaker.as_ref(), settings.time_limiter.as_ref());
        let has_budget = settings.retry.as_ref().is_some_and(|retry| retry.budget.is_some());
        Terms {
            generation: self.generation,
            until: self.until,
            slow_after: breaker.map_or(Nanos::NEVER, |breaker| breaker.slow_call_duration_threshold),
            timeout: settings.attempt_timeout(),
            total: limits.and_then(|limits| limits.total_duration).unwrap_or(Nanos::NEVER),
            hedge_delay: settings.hedge.as_ref().and_then(|hedge| hedge.delay).unwrap_or(Nanos::NEVER),
            resend: settings.resend(&Request::FUNCTION),
            has_slots: self.slots.is_some(),
            counts_calls: has_budget || self.permits.is_some(),
        }
    }
}

impl Call {
    /// As [`accept`](Self::accept), but without touching the policy, whose [`handover`](Policy::handover) is
    /// `generation` now. It gives the slot back if the policy must be asked.
    pub fn accept_unasked(
        &mut self,
        generation: u32,
        settings: &Settings,
        slot: Slot,
        now: Nanos,
    ) -> Result<Attempt, Slot> {
        let ticket = Ticket { generation, round: 0 };
        if self.queued_with() != Some(ticket) || now >= self.deadline() {
            return Err(slot);
        }
        let hedge_delay = settings.hedge.as_ref().and_then(|hedge| hedge.delay);
        Ok(self.start(settings.attempt_timeout(), Held { ticket, has_slot: true, started: now }, hedge_delay))
    }
}

impl Policy {
    /// Until the policy's next input, a waiter that the breaker admitted in this generation may start as soon
    /// as it has a slot: see [`Call::accept_unasked`].
    pub fn handover(&self, now: Nanos) -> Option<u32> {
        let Self { settings, parts, .. } = self;
        // The clock alone can move a breaker out of these two.
        let may_move = matches!(parts.breaker.state(), State::Open | State::HalfOpen);
        let must_ask = may_move || settings.watches_latency() || parts.pacing.is_active(now);
        (!must_ask).then(|| parts.breaker.ticket().generation)
    }

    /// The lane that is open now, if any. There is none while [`Topic::Success`] is subscribed to.
    pub fn lane(&mut self, now: Nanos) -> Option<Lane> {
        if self.events.wants(Topic::Success) { None } else { self.lane_with_events(now) }
    }

    /// As [`lane`](Self::lane), for a host that gives its listeners the [`Lane::event`] of each success.
    #[inline]
    pub fn lane_with_events(&mut self, now: Nanos) -> Option<Lane> {
        let now = self.catch_up(now);
        let Self { settings, parts, .. } = self;
        if settings.watches_latency() || parts.slots.queued > 0 || parts.pacing.is_active(now) {
            return None;
        }
        // Over a limit that was lowered, a slot that is returned must not be taken again.
        if settings.bulkhead.as_ref().is_some_and(|bulkhead| parts.slots.in_use > parts.slots.limit(bulkhead))
        {
            return None;
        }
        let mut until = self.lingerers.next_expiry();
        if let Some(breaker) = &settings.circuit_breaker {
            until = until.min(parts.breaker.healthy_until(breaker, now)?);
        }
        if settings.retry.as_ref().is_some_and(|retry| retry.budget.is_some()) {
            until = until.min(parts.budget.catch_up(now));
        }
        let limiter = settings.rate_limiter.as_ref();
        Some(Lane {
            generation: parts.breaker.ticket().generation,
            until: limiter.map_or(until, |limiter| until.min(parts.limiter.period_end(limiter))),
            slots: settings.bulkhead.as_ref().map(|bulkhead| parts.slots.free(bulkhead)),
            permits: limiter.map(|limiter| parts.limiter.balance(limiter).try_into().unwrap_or(0)),
        })
    }

    /// Takes what happened on the terms of `generation`. It takes no time, so that the usage lands in the
    /// second and the period in which the lane was open.
    pub fn absorb_usage(&mut self, generation: u32, usage: Usage) {
        let clamp = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        self.parts.breaker.record_successes(generation, clamp(usage.successes));
        self.parts.limiter.take(usage.permits);
        if self.budget().is_some() {
            self.parts.budget.count_calls(clamp(usage.calls));
        }
        self.parts.slots.in_use =
            clamp(u64::from(self.parts.slots.in_use).saturating_add_signed(usage.slots));
        self.counters.add(Counter::SuccessfulAttempts, usage.successes);
        self.counters.add(Counter::SuccessfulWithoutRetry, usage.successes);
    }

    /// Takes the durations of absorbed successes. Only metrics show them, so they can wait for their reader.
    pub fn absorb_durations(&mut self, successes: &Histogram) {
        self.counters.add(Counter::SuccessfulMicros, successes.total_micros);
        self.counters.durations.merge(successes);
    }

    /// Takes a number of fallbacks that gave a value. They too can wait for the reader of the metrics.
    pub fn absorb_fallbacks(&mut self, successes: u64) {
        self.counters.add(Counter::SuccessfulFallbacks, successes);
    }
}
