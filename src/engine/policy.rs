//! A policy: its settings, its changing state, and what an operator can do to it.

use crate::base::counters::{Counter, Counters};
use crate::base::event::{Event, Events, Topic};
use crate::base::failure::ErrorCode;
use crate::base::rng::Rng;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::parts::breaker::{Breaker, Context, TransitionError};
use crate::parts::budget::RetryBudget;
use crate::parts::bulkhead::{Lingerers, Lingering, Slot, Slots};
use crate::parts::hedge::Latencies;
use crate::parts::pause::Pacing;
use crate::parts::rate_limiter::Limiter;
use crate::settings::{Budget, ValidSettings};

/// The changing state that decisions rest on: plain data, one value per part, which workers can share.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "proxy", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Parts {
    pub breaker: Breaker,
    pub limiter: Limiter,
    pub slots: Slots,
    pub budget: RetryBudget,
    pub pacing: Pacing,
}

/// The protection of one upstream. It does no I/O and reads no clock: every input carries `now`.
///
/// Drive it with a [`Call`](crate::Call), which waits, retries and times out, or ask it the three
/// questions yourself:
///
/// ```
/// use tripline::settings::{Preset, Settings};
/// use tripline::{Ask, Nanos, Outcome, Policy};
///
/// let mut policy = Policy::new(Settings::from(Preset::Aggressive).validate()?, 7, Nanos::ZERO);
///
/// let permit = policy.acquire(Ask::default(), Nanos::ZERO)?;
/// policy.record(permit, &Outcome::response(503), Nanos::from_millis(40));
/// assert_eq!(policy.next_delay(1, None, None), Some(Nanos::from_millis(500)));
/// assert_eq!(policy.next_delay(2, None, None), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) settings: ValidSettings,
    pub(crate) parts: Parts,
    pub(crate) lingerers: Lingerers,
    pub(crate) latencies: Latencies,
    pub(crate) counters: Counters,
    pub(crate) events: Events,
    pub(crate) rng: Rng,
    /// The latest time seen, so that time never runs backwards in here.
    pub(crate) now: Nanos,
}

impl Policy {
    /// A policy that starts at `now`. All its randomness follows from `seed`.
    pub fn new(settings: ValidSettings, seed: u64, now: Nanos) -> Self {
        let parts = Parts {
            breaker: Breaker::new(now),
            limiter: Limiter::new(now),
            slots: Slots::default(),
            budget: RetryBudget::default(),
            pacing: Pacing::default(),
        };
        let mut policy = Self {
            settings,
            parts,
            lingerers: Lingerers::default(),
            latencies: Latencies::default(),
            counters: Counters::default(),
            events: Events::default(),
            rng: Rng::new(seed),
            now,
        };
        policy.apply_settings();
        policy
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
        // Without a budget the counts are neither complete nor aged.
        if self.budget().is_none() {
            self.parts.budget = RetryBudget::default();
        }
        self.settings = settings;
        self.apply_settings();
    }

    /// Fits the state to the settings. It changes nothing if they already fit.
    pub(crate) fn apply_settings(&mut self) {
        if self.with_breaker(Breaker::configure).is_none() {
            self.parts.breaker.switch_off();
        }
        if self.settings.retry.as_ref().is_none_or(|retry| !retry.paces_policy()) {
            self.parts.pacing = Pacing::default();
        }
    }

    /// Replaces the seed, for a host that cannot draw one when the policy is made.
    pub fn reseed(&mut self, seed: u64) {
        self.rng = Rng::new(seed);
    }

    /// The breaker's state; `Closed` if there is no breaker. Reading it uses up nothing.
    pub fn state(&mut self, now: Nanos) -> State {
        self.catch_up(now);
        if self.settings.circuit_breaker.is_some() { self.parts.breaker.state() } else { State::Closed }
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

    /// The totals so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The totals since they were last taken, for a host whose metrics are kept elsewhere.
    pub fn take_counters(&mut self) -> Counters {
        std::mem::take(&mut self.counters)
    }

    /// Chooses the events that [`poll_event`](Self::poll_event) gives. At first there are none.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = Topic>) {
        self.events.subscribe(&mut topics.into_iter());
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

    /// Takes a free slot for the first waiter. [`Queue::serve`](crate::Queue::serve) calls it.
    pub fn offer_slot(&mut self, now: Nanos) -> Option<Slot> {
        self.tick(now);
        self.free_expired_slots();
        let slots = &mut self.parts.slots;
        // Without a bulkhead, after a reload, nothing holds the waiters back.
        if slots.queued == 0
            || self.settings.bulkhead.as_ref().is_some_and(|bulkhead| slots.free(bulkhead) == 0)
        {
            return None;
        }
        slots.dequeue();
        slots.in_use = slots.in_use.saturating_add(1);
        Some(Slot(()))
    }

    /// Notes that the work of an attempt that timed out has really ended.
    pub fn release(&mut self, lingering: Lingering) {
        self.parts.slots.give_back(self.lingerers.remove(lingering).into());
        self.free_expired_slots();
    }

    #[inline]
    pub(crate) fn free_expired_slots(&mut self) {
        self.parts.slots.give_back(self.lingerers.expire(self.now));
    }

    #[inline]
    pub(crate) fn tick(&mut self, now: Nanos) -> Nanos {
        self.now = self.now.max(now);
        self.now
    }

    /// Brings every part up to `now`, for a reader. Calls do so only for the parts that they touch.
    pub(crate) fn catch_up(&mut self, now: Nanos) -> Nanos {
        let now = self.tick(now);
        self.with_breaker(Breaker::catch_up);
        if let Some(settings) = &self.settings.rate_limiter {
            self.parts.limiter.catch_up(settings, now);
        }
        self.free_expired_slots();
        now
    }

    #[inline]
    pub(crate) fn with_breaker<T>(
        &mut self,
        act: impl FnOnce(&mut Breaker, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let settings = self.settings.circuit_breaker.as_ref()?;
        let mut cx = Context { settings, rng: &mut self.rng, events: &mut self.events, now: self.now };
        Some(act(&mut self.parts.breaker, &mut cx))
    }

    #[inline]
    pub(crate) fn budget(&self) -> Option<&Budget> {
        self.settings.retry.as_ref()?.budget.as_ref()
    }

    /// Whether the budget, if there is one, allows another retry or hedge.
    pub(crate) fn budget_has_room(&mut self) -> bool {
        let budget = self.settings.retry.as_ref().and_then(|retry| retry.budget.as_ref());
        budget.is_none_or(|budget| self.parts.budget.has_room(budget, self.now))
    }
}
