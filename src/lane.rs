//! The way around a healthy policy, for hosts to whom touching it costs a lock or a shared write.
//!
//! The policy says which calls it would admit and which successes cannot change a decision. The host
//! counts those by itself, and hands the counts over before it next touches the policy.

use std::ops::Deref;

use crate::breaker::{Mark, Ticket};
use crate::http::{Hints, Resend};
use crate::judge::Judgement;
use crate::permit::Held;
use crate::settings::TimeLimiter;
use crate::{
    Attempt, Call, CallOptions, Counter, ErrorCode, Event, Failure, Histogram, Kind, Nanos, Outcome, Policy,
    Reason, Refusal, Settings, Slot, State, Topic, Verdict,
};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
}

impl Terms {
    /// Begins a call's first attempt, or gives `None` if the policy must be asked.
    ///
    /// The host goes on only if it can take the call's slot and permits from what the lane has left.
    #[inline]
    pub fn begin(&self, options: &CallOptions, now: Nanos) -> Option<Pass> {
        let total = options.total_duration.unwrap_or(self.total);
        let ticket = Ticket { generation: self.generation, round: 0 };
        (now < self.until && total > Nanos::ZERO).then_some(Pass {
            held: Held { ticket, has_slot: self.has_slots, started: now },
            timeout: self.timeout,
            total,
            hedge_delay: if options.resend == Some(Resend::AndHedge) {
                self.hedge_delay
            } else {
                Nanos::NEVER
            },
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

/// The opposite of a [`Lane`]: the policy's word that a host may refuse every call for one permit without
/// asking, until it next gives the policy an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    /// Which part refuses.
    pub code: ErrorCode,
    /// From this time on the policy must be asked.
    pub until: Nanos,
    /// When a call is admitted again; [`Nanos::NEVER`] if that is not known.
    pub opens_at: Nanos,
}

impl Barrier {
    /// How a call that begins at `now` ends, or `None` if the policy must be asked. The host counts it for
    /// [`Policy::absorb_refusals`], and gives any listener its [`event`](Self::event).
    #[inline]
    pub fn refuses(&self, options: &CallOptions, now: Nanos) -> Option<Failure> {
        // A call's own deadline changes how long it would wait for its turn.
        let is_usual = |total| total > Nanos::ZERO && self.code != ErrorCode::RateLimited;
        (now < self.until && options.total_duration.is_none_or(is_usual)).then(|| Failure {
            code: self.code,
            reason: Reason::Refused,
            attempts: 0,
            retry_after: (self.opens_at != Nanos::NEVER).then(|| self.opens_at - now),
            may_have_executed: false,
            keeps_result: false,
        })
    }

    /// The event of a call that it refused.
    #[inline]
    pub fn event(&Failure { code, retry_after, .. }: &Failure) -> Event {
        Event::Rejected(Refusal { code, retry_after })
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

    /// The call whose running attempt this is. It keeps the time limits that it began with.
    pub fn into_call(self, settings: &Settings, options: CallOptions) -> Call {
        let options = CallOptions { total_duration: Some(self.total), ..options };
        let mut call = Call::uncounted(settings, options, self.held.started);
        let time_limiter = Some(TimeLimiter { timeout_duration: Some(self.timeout), ..TimeLimiter::new() });
        call.start(&Settings { time_limiter, ..Settings::new() }, self.held, Some(self.hedge_delay));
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

    /// How a first attempt's call ends, if this is a failure that is not retried and tells the policy nothing
    /// more. Within the policy's [`tolerance`](Policy::tolerance), the terms [absorb](Terms::absorbs) it too.
    pub fn routine_failure<S: Deref<Target = Settings>>(
        &self,
        settings: impl FnOnce() -> S,
    ) -> Option<Failure> {
        let is_routine = self.kind != Kind::Deadline
            && self.hints == Hints::NONE
            && settings().judge(self)
                == Judgement { verdict: Verdict::Failure, retryable: false, unserved: true };
        is_routine.then(|| Failure {
            code: ErrorCode::Unknown,
            reason: Reason::NotRetryable,
            attempts: 1,
            retry_after: None,
            may_have_executed: self.may_have_executed(),
            keeps_result: true,
        })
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
            timeout: limits.and_then(|limits| limits.timeout_duration).unwrap_or(Nanos::NEVER),
            total: limits.and_then(|limits| limits.total_duration).unwrap_or(Nanos::NEVER),
            hedge_delay: settings.hedge.as_ref().and_then(|hedge| hedge.delay).unwrap_or(Nanos::NEVER),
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
        Ok(self.start(settings, Held { ticket, has_slot: true, started: now }, hedge_delay))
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

    /// Whether `lane` still holds after one call's next input: its `outcome`, or with `None` a poll.
    ///
    /// If so, calls can go on using the lane meanwhile. The host first reports their [`Usage`] so far, with
    /// all of the lane's slots as taken.
    pub fn keeps_lane(&self, lane: &Lane, outcome: Option<&Outcome<'_>>, now: Nanos) -> bool {
        /// An attempt and its hedge.
        const MOST_RESULTS: u32 = 2;
        let spares_limits = match outcome {
            Some(outcome) => outcome.hints == Hints::NONE,
            None => lane.slots.is_none() && lane.permits.is_none(),
        };
        let breaker = self.settings.circuit_breaker.as_ref();
        now < lane.until
            && spares_limits
            && breaker.is_none_or(|breaker| self.parts.breaker.withstands(MOST_RESULTS, breaker))
    }

    /// How many [routine failures](Outcome::routine_failure) a lane that opens now can take, in whatever order
    /// among its successes. It is 0 with a retry part, whose failures need the policy anyway.
    pub fn tolerance(&self) -> u32 {
        if self.settings.retry.is_some() {
            return 0;
        }
        let breaker = self.settings.circuit_breaker.as_ref();
        let withstands =
            |failures| breaker.is_none_or(|breaker| self.parts.breaker.withstands(failures, breaker));
        (0..7).rev().fold(0, |most, bit| if withstands(most | 1 << bit) { most | 1 << bit } else { most })
    }

    /// The barrier that stands now, if any: an open breaker's, or that of a limit which is used up.
    pub fn barrier(&mut self, now: Nanos) -> Option<Barrier> {
        let now = self.catch_up(now);
        let total = self.settings.time_limiter.as_ref().and_then(|limits| limits.total_duration);
        let breaker = self.settings.circuit_breaker.as_ref();
        let (code, until, opens_at) =
            match breaker.and_then(|breaker| self.parts.breaker.refuses_until(breaker)) {
                Some(opens_at) if self.budget().is_some() => {
                    (ErrorCode::CircuitBreakerOpen, self.parts.budget.catch_up(now), opens_at)
                }
                Some(opens_at) => (ErrorCode::CircuitBreakerOpen, Nanos::NEVER, opens_at),
                None => {
                    let lane = self.lane_with_events(now)?;
                    let (code, opens_at) = self.spent_limit(&lane, total.unwrap_or(Nanos::NEVER), now)?;
                    (code, lane.until, opens_at)
                }
            };
        (now < opens_at && total != Some(Nanos::ZERO)).then(|| Barrier {
            code,
            until: until.min(opens_at),
            opens_at,
        })
    }

    /// The limit that refuses a call of `total` duration and is left unchanged by that, and until when.
    fn spent_limit(&self, lane: &Lane, total: Nanos, now: Nanos) -> Option<(ErrorCode, Nanos)> {
        let Self { settings, parts, .. } = self;
        let Some(limiter) = &settings.rate_limiter else {
            let has_queue = parts.slots.clone().try_enqueue(settings.bulkhead.as_ref()?).is_some();
            return (lane.slots == Some(0) && !has_queue).then_some((ErrorCode::BulkheadFull, Nanos::NEVER));
        };
        // A share of a fleet's limit keeps count of the calls that it refuses.
        if parts.limiter.allowance().is_some() {
            return None;
        }
        let patience = limiter.timeout_duration.min(total - Nanos(1));
        let retry_after = parts.limiter.clone().reserve(limiter, 1, patience, now).err()??;
        Some((ErrorCode::RateLimited, now + retry_after))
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

    /// Takes a routine failure, after the `successes` that came since the last one. The rest of the lane's
    /// [`Usage`] follows the last.
    pub fn absorb_failure(&mut self, successes: u64, duration: Nanos) {
        let ticket = self.parts.breaker.ticket();
        self.absorb_usage(ticket.generation, Usage { successes, ..Usage::default() });
        self.with_breaker(|breaker, cx| breaker.record(ticket, Mark { failed: true, slow: false }, cx));
        self.counters.count_attempt(Verdict::Failure, duration);
        self.counters.add(Counter::FailedWithoutRetry, 1);
        self.counters.durations.observe(duration);
    }

    /// Takes the number of calls that `barrier` refused, before any other input.
    pub fn absorb_refusals(&mut self, barrier: &Barrier, calls: u64) {
        self.absorb_usage(0, Usage { calls, ..Usage::default() });
        self.counters.count_refusal(barrier.code, calls);
        self.counters.add(Counter::FailedWithoutRetry, calls);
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
