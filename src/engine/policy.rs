//! A policy: its settings, its changing state, and what an operator can do to it.

use crate::base::counters::{Counter, Counters};
use crate::base::event::{Event, Events, ShadowAction, Topic};
use crate::base::failure::{ErrorCode, Refusal};
use crate::base::rng::Rng;
use crate::base::snapshot::Snapshot;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::stall::Stall;
use crate::parts::breaker::{Breaker, BreakerContext, TransitionError};
use crate::parts::bulkhead::{Bulkhead, TimedOutSlot};
use crate::parts::latency::RecentLatency;
use crate::parts::part::{Context, Repeat, Veto};
use crate::parts::pause::ServerPause;
use crate::parts::rate_limiter::Limiters;
use crate::parts::traffic::Traffic;
use crate::parts::{Parts, SharedParts};
use crate::settings::{Retry, Settings, ValidSettings};

/// The protection of one upstream. It does no I/O and reads no clock: every input carries `now`.
///
/// Ask it [the three questions](crate), or drive it with a [`Call`](crate::host::Call), which also waits,
/// queues, times out and hedges.
#[derive(Clone, Debug)]
pub struct Policy {
    settings: ValidSettings,
    parts: Parts,
    pub(crate) counters: Counters,
    pub(crate) events: Events,
    pub(crate) stall: Stall,
    rng: Rng,
    /// The latest time seen, so that time never runs backwards in here.
    now: Nanos,
}

impl Policy {
    /// A policy that starts at `now`. All its randomness follows from `seed`.
    pub fn new(settings: ValidSettings, seed: u64, now: Nanos) -> Self {
        let mut policy = Self {
            settings,
            parts: Parts::new(now),
            counters: Counters::default(),
            events: Events::default(),
            stall: Stall::default(),
            rng: Rng::new(seed),
            now,
        };
        policy.apply_settings();
        policy
    }

    /// Becomes a new policy with the same settings and subscriptions. It saves a host with many keys from making one.
    pub fn restart(&mut self, seed: u64, now: Nanos) {
        let Self { settings: _, parts, counters, events, stall, rng, now: latest } = self;
        *parts = Parts::new(now);
        *counters = Counters::default();
        events.pending.clear();
        *stall = Stall::default();
        *rng = Rng::new(seed);
        *latest = now;
        self.apply_settings();
    }

    /// The effective settings.
    #[inline]
    pub fn settings(&self) -> &ValidSettings {
        &self.settings
    }

    /// The latest time that the policy was told.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Takes new settings and keeps the state: an open breaker stays open, a window is resized, and calls
    /// in flight settle rightly. A changed `initialState` is applied.
    pub fn reconfigure(&mut self, settings: ValidSettings, now: Nanos) {
        self.catch_up(now);
        self.settings = settings;
        self.apply_settings();
    }

    /// Replaces the seed, for a host that cannot draw one when the policy is made.
    pub fn reseed(&mut self, seed: u64) {
        self.rng = Rng::new(seed);
    }

    /// The breaker's state; `Closed` if there is no breaker. Reading it uses up nothing.
    pub fn state(&mut self, now: Nanos) -> State {
        self.snapshot(now).state
    }

    /// The readings at `now`. Taking them uses up nothing.
    pub fn snapshot(&mut self, now: Nanos) -> Snapshot {
        self.catch_up(now);
        let not_permitted_calls = self.counters[Counter::RefusedByBreaker];
        let mut snapshot = Snapshot { not_permitted_calls, ..Snapshot::EMPTY };
        self.parts.describe(&mut snapshot, &self.settings);
        snapshot
    }

    /// Moves the breaker by hand. Entering a state, even the current one, starts it afresh.
    pub fn transition_to(&mut self, state: State, now: Nanos) -> Result<(), TransitionError> {
        self.tick(now);
        self.with_breaker(|breaker, cx| breaker.transition_to(state, cx)).ok_or(TransitionError::NoBreaker)?
    }

    /// Closes the breaker, if there is one, and empties its window.
    pub fn reset(&mut self, now: Nanos) {
        self.tick(now);
        self.with_breaker(|breaker, cx| breaker.transition_to(State::Closed, cx));
    }

    /// Refuses new calls and starts no retry from now on, for a process that shuts down. A call that waits for
    /// its retry ends when it is next polled.
    pub fn drain(&mut self) {
        self.parts.worker.drain.begin();
    }

    /// Whether [`drain`](Self::drain) has been called.
    pub fn is_draining(&self) -> bool {
        self.parts.worker.drain.has_begun()
    }

    /// The totals so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Chooses the events that [`poll_event`](Self::poll_event) gives. At first there are only warnings.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = Topic>) {
        self.events.subscribe(topics);
    }

    /// Whether the events of `topic` are subscribed to.
    #[inline]
    pub fn is_subscribed(&self, topic: Topic) -> bool {
        self.events.wants(topic)
    }

    /// The next event. Take them all after every input, and run listeners once the policy is not borrowed.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pending.pop_front()
    }

    /// Whether [`poll_event`](Self::poll_event) has anything.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.pending.is_empty()
    }

    /// Notes that a fallback is about to run for a call that failed with `code`.
    pub fn fallback_started(&mut self, code: ErrorCode) {
        self.events.push(Event::Fallback(code));
    }

    /// Notes how that fallback ended.
    pub fn fallback_ended(&mut self, succeeded: bool) {
        self.counters.add(if succeeded { Counter::SuccessfulFallbacks } else { Counter::FailedFallbacks }, 1);
    }

    /// Notes that a timer which was `due` fired only `now`, before the host polls the calls that it wakes.
    ///
    /// If it is over 20 ms late, this process has stalled. Attempts then get a moment to have their answers read
    /// before they time out, and the stall does not count as the upstream's time.
    pub fn note_timer(&mut self, due: Nanos, now: Nanos) {
        self.stall.note(due, now);
    }

    /// Notes that the work of an attempt that timed out has really ended.
    pub fn release(&mut self, slot: TimedOutSlot) {
        self.parts.shared.bulkhead.release_timed_out(slot, self.now);
    }

    /// Corrects the cost of an attempt that started at `sent_at`, from what it was `charged` to the `actual` cost.
    ///
    /// A lower cost frees the difference, unless its period is over. A higher one is charged to the current period,
    /// even past the limit. The attempt may have ended. Without a cost limiter, this does nothing.
    pub fn settle_cost(&mut self, charged: u32, actual: u32, sent_at: Nanos, now: Nanos) {
        let now = self.tick(now);
        if let Some(settings) = &self.settings.cost_limiter {
            self.parts.shared.limiters.settle_cost(settings, charged, actual, sent_at, now);
        }
    }

    /// Runs `act` on the parts, at the latest time that the policy was told.
    #[inline(always)]
    pub(crate) fn with_parts<T>(&mut self, act: impl FnOnce(&mut Parts, &mut Context<'_>) -> T) -> T {
        let latency = self.recent_latency();
        // Only a self-tuning policy reads its traffic, so no other pays for the copy.
        let measured;
        let traffic = if self.settings.self_tuning.is_some() {
            measured = *self.traffic();
            &measured
        } else {
            &Traffic::NONE
        };
        let is_probing = self.parts.shared.breaker.is_probing();
        let Self { settings, parts, counters, events, rng, now, .. } = self;
        act(parts, &mut Context { settings, rng, counters, events, latency, traffic, is_probing, now: *now })
    }

    /// Runs `act` on the breaker, if there is one.
    pub(crate) fn with_breaker<T>(
        &mut self,
        act: impl FnOnce(&mut Breaker, &mut BreakerContext<'_>) -> T,
    ) -> Option<T> {
        self.with_parts(|parts, cx| Some(act(&mut parts.shared.breaker, &mut cx.for_breaker()?)))
    }

    /// Runs `act` on the rate limiter and the cost limiter.
    pub(crate) fn with_limiters<T>(&mut self, act: impl FnOnce(&mut Limiters, &mut Context<'_>) -> T) -> T {
        self.with_parts(|parts, cx| act(&mut parts.shared.limiters, cx))
    }

    /// Runs `act` on the server's pause, if one can hold back every caller.
    pub(crate) fn with_server_pause<T>(
        &mut self,
        act: impl FnOnce(&mut ServerPause, &Retry) -> T,
    ) -> Option<T> {
        Some(act(&mut self.parts.shared.pause, self.settings.pausing_retry()?))
    }

    /// How long an attempt runs before the `hedge` settings have it hedged.
    #[inline]
    pub(crate) fn hedge_delay(&self) -> Nanos {
        self.parts.worker.hedge.delay(&self.settings)
    }

    #[inline]
    pub(crate) fn recent_latency(&self) -> RecentLatency {
        self.parts.worker.latency.recent()
    }

    #[inline]
    pub(crate) fn traffic(&self) -> &Traffic {
        &self.parts.worker.traffic
    }

    /// Fits the state to the settings. It changes nothing if they already fit.
    pub(crate) fn apply_settings(&mut self) {
        self.with_parts(Parts::reconfigure);
    }

    #[inline]
    pub(crate) fn tick(&mut self, now: Nanos) -> Nanos {
        self.now = self.now.max(now);
        self.now
    }

    /// Brings every part up to `now`, for a reader. A call does so only for the parts that it touches.
    pub(crate) fn catch_up(&mut self, now: Nanos) -> Nanos {
        let now = self.tick(now);
        self.with_parts(Parts::catch_up);
        now
    }

    #[inline]
    pub(crate) fn count_calls(&mut self, calls: u32) {
        self.with_parts(|parts, cx| parts.count_calls(calls, cx));
    }

    /// Whether every part allows a further attempt of a call.
    #[inline]
    pub(crate) fn allow_repeat(&mut self, repeat: Repeat) -> Result<(), Veto> {
        self.with_parts(|parts, cx| parts.allow_repeat(repeat, cx))
    }

    #[inline]
    pub(crate) fn count_repeat(&mut self, repeat: Repeat) {
        self.with_parts(|parts, cx| parts.count_repeat(repeat, cx));
    }

    /// For the queue's driver, which asks only the bulkhead.
    #[inline]
    pub(super) fn bulkhead_and_settings(&mut self) -> (&mut Bulkhead, &Settings) {
        (&mut self.parts.shared.bulkhead, &self.settings)
    }

    /// For a decision that needs no part.
    #[inline]
    pub(crate) fn settings_and_rng(&mut self) -> (&Settings, &mut Rng) {
        (&self.settings, &mut self.rng)
    }

    pub(crate) fn note_refusal(&mut self, refusal: Refusal) {
        self.counters.count_refusal(refusal.code, 1);
        self.events.push(Event::Rejected(refusal));
    }

    pub(crate) fn report_shadow(&mut self, action: ShadowAction, code: ErrorCode) {
        let counter = match action {
            ShadowAction::Reject => Counter::ShadowRejections,
            ShadowAction::Timeout => Counter::ShadowTimeouts,
            ShadowAction::Retry => Counter::ShadowRetries,
        };
        self.counters.add(counter, 1);
        self.events.push(Event::Shadow { action, code });
    }

    /// The state that the workers of a proxy share, and that a registry packs.
    pub(crate) fn shared_parts(&self) -> &SharedParts {
        &self.parts.shared
    }

    pub(crate) fn shared_parts_mut(&mut self) -> &mut SharedParts {
        &mut self.parts.shared
    }

    #[cfg(feature = "proxy")]
    pub(super) fn parts_mut(&mut self) -> &mut Parts {
        &mut self.parts
    }
}
