//! The way around a healthy policy, for hosts to whom touching it costs a lock or a shared write.
//!
//! The policy says which calls it would admit and which successes cannot change a decision. The host
//! counts those by itself, and hands the counts over before it next touches the policy.

use crate::breaker::Ticket;
use crate::permit::Held;
use crate::{
    Attempt, Call, CallOptions, Counter, Histogram, Kind, Nanos, Outcome, Policy, Settings, Topic,
    http::Hints, judge::Judgement,
};

/// What a host may do without asking, until it next gives the policy an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    /// Names the breaker's current stay in its state.
    pub generation: u32,
    /// The lane is closed from this time on.
    pub until: Nanos,
    /// With a bulkhead, the slots that are free. A call takes one, and an absorbed success returns it.
    pub slots: Option<u32>,
    /// With a rate limiter, the permits that are left. A call takes its `permits`.
    pub permits: Option<u64>,
}

/// What happened in a [`Lane`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// The calls that began. Only a retry budget reads it.
    pub calls: u64,
    /// The rate limiter's permits that they took.
    pub permits: u64,
    /// The slots that were taken, less those that were returned.
    pub slots: i64,
    /// The successes that were absorbed.
    pub successes: Histogram,
}

impl Lane {
    /// Begins a call and its first attempt, or gives `None` if the policy must be asked.
    ///
    /// The host goes on only if it can take the call's slot and permits from what the lane has left.
    #[inline]
    pub fn begin(&self, settings: &Settings, options: CallOptions, now: Nanos) -> Option<(Call, Attempt)> {
        let mut call = Call::uncounted(settings, options, now);
        if now >= self.until || now >= call.deadline() {
            return None;
        }
        let ticket = Ticket { generation: self.generation, round: 0 };
        let held = Held { ticket, has_slot: self.slots.is_some(), started: now };
        let attempt = call.start(settings, held, settings.hedge.as_ref().and_then(|hedge| hedge.delay));
        Some((call, attempt))
    }

    /// Gives the duration to count in [`Batch::successes`] if the policy need not hear of this outcome now.
    ///
    /// Once it has counted that and returned the slot, the host calls [`Call::absorbed`]. Otherwise it
    /// goes on with [`Call::finish`].
    #[inline]
    pub fn absorbs(
        &self,
        settings: &Settings,
        call: &Call,
        outcome: &Outcome<'_>,
        now: Nanos,
    ) -> Option<Nanos> {
        let held = call.only_attempt()?.held;
        let duration = now - held.started;
        let is_routine = now < self.until
            && held.ticket.generation == self.generation
            && held.has_slot == self.slots.is_some()
            && settings.circuit_breaker.as_ref().is_none_or(|b| duration <= b.slow_call_duration_threshold)
            && outcome.kind == Kind::Returned
            && outcome.hints == Hints::NONE
            && settings.judge(outcome) == Judgement::SUCCESS;
        is_routine.then_some(duration)
    }
}

impl Call {
    /// Ends a call whose success a [`Lane`] absorbed. It was served.
    #[inline]
    pub fn absorbed(&mut self) {
        self.close();
    }
}

impl Policy {
    /// The lane that is open now, if any.
    pub fn lane(&mut self, now: Nanos) -> Option<Lane> {
        let now = self.catch_up(now);
        let Self { settings, parts, .. } = self;
        let needs_every_call = settings.watches_latency() || self.events.wants(Topic::Success);
        if needs_every_call || parts.slots.queued > 0 || parts.pacing.holds_until(now).is_some() {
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

    /// Takes what happened in the lane of `generation`. It takes no time, so that the batch lands in the
    /// second and the period in which the lane was open.
    pub fn absorb(&mut self, generation: u32, batch: &Batch) {
        let clamp = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let successes = batch.successes.count();
        self.parts.breaker.record_successes(generation, clamp(successes));
        self.parts.limiter.take(batch.permits);
        self.parts.budget.count_calls(clamp(batch.calls));
        self.parts.slots.in_use =
            clamp(u64::from(self.parts.slots.in_use).saturating_add_signed(batch.slots));

        self.counters.add(Counter::SuccessfulAttempts, successes);
        self.counters.add(Counter::SuccessfulMicros, batch.successes.total_micros);
        self.counters.add(Counter::SuccessfulWithoutRetry, successes);
        self.counters.durations.merge(&batch.successes);
    }
}
