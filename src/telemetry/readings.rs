//! The readings of one policy name.

use super::PackedBreakers;
use crate::base::counters::Counters;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::settings::ValidSettings;

/// The readings of all the policies that share a name, folded into one, so that keys never become labels.
///
/// Counts add up. The state and the rates are those of the worst key. Of a registry's packed keys, only the
/// totals and the breakers' states are known.
#[derive(Clone, Debug)]
pub struct Readings {
    settings: ValidSettings,
    pub(super) counters: Counters,
    gauges: [f64; Gauge::COUNT],
    /// Until a policy is added, the gauges are those of a fresh one.
    has_policy: bool,
    /// The worst, once one is known.
    state: Option<State>,
    /// Whether a breaker is open and its wait is not over. After the wait, only a call can close it.
    pub(super) is_open_and_waiting: bool,
    /// Whether a rate limiter has calls waiting, and would refuse one more.
    pub(super) is_rate_limited: bool,
}

/// A reading that goes up and down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gauge {
    FailureRate,
    SlowCallRate,
    SuccessfulCalls,
    FailedCalls,
    SlowSuccessfulCalls,
    SlowFailedCalls,
    OpenBreakers,
    FreeSlots,
    Slots,
    QueuedCalls,
    Cost,
    Permits,
    BookedPermits,
}

impl Gauge {
    const COUNT: usize = Self::BookedPermits as usize + 1;
}

impl Readings {
    /// The readings of a name that has no policy yet: those of a fresh one.
    pub fn new(settings: ValidSettings) -> Self {
        let mut gauges = [0.0; Gauge::COUNT];
        gauges[Gauge::FailureRate as usize] = -1.0;
        gauges[Gauge::SlowCallRate as usize] = -1.0;
        let slots = settings.bulkhead.as_ref().map_or(0, |bulkhead| bulkhead.max_concurrent_calls);
        let permits = settings.rate_limiter.as_ref().map_or(0, |limiter| limiter.limit_for_period);
        gauges[Gauge::FreeSlots as usize] = slots.into();
        gauges[Gauge::Slots as usize] = slots.into();
        let cost = settings.cost_limiter.as_ref().map_or(0, |limiter| limiter.limit_for_period);
        gauges[Gauge::Cost as usize] = cost.into();
        gauges[Gauge::Permits as usize] = permits.into();
        Self {
            settings,
            counters: Counters::default(),
            gauges,
            has_policy: false,
            state: None,
            is_open_and_waiting: false,
            is_rate_limited: false,
        }
    }

    /// The readings of one policy.
    pub fn of(policy: &mut Policy, now: Nanos) -> Self {
        let mut readings = Self::new(policy.settings().clone());
        readings.add(policy, now);
        readings
    }

    /// Folds in another policy of the same name. Reading a policy takes none of its permits or probes.
    pub fn add(&mut self, policy: &mut Policy, now: Nanos) {
        let snapshot = policy.snapshot(now);
        let permits = snapshot.available_permissions.unwrap_or(0) as f64;
        if !self.has_policy {
            self.has_policy = true;
            for gauge in [Gauge::FreeSlots, Gauge::Slots, Gauge::Cost, Gauge::Permits] {
                self.gauges[gauge as usize] = 0.0;
            }
        }
        self.keep_worst(Gauge::FailureRate, snapshot.failure_rate);
        self.keep_worst(Gauge::SlowCallRate, snapshot.slow_call_rate);
        self.add_up(Gauge::SuccessfulCalls, snapshot.buffered_calls.saturating_sub(snapshot.failed_calls));
        self.add_up(Gauge::FailedCalls, snapshot.failed_calls);
        self.add_up(
            Gauge::SlowSuccessfulCalls,
            snapshot.slow_calls.saturating_sub(snapshot.slow_failed_calls),
        );
        self.add_up(Gauge::SlowFailedCalls, snapshot.slow_failed_calls);
        self.add_up(Gauge::OpenBreakers, u8::from(snapshot.state == State::Open));
        self.add_up(Gauge::FreeSlots, snapshot.available_concurrent_calls.unwrap_or(0));
        self.add_up(Gauge::Slots, snapshot.max_allowed_concurrent_calls.unwrap_or(0));
        self.add_up(Gauge::QueuedCalls, snapshot.queued_calls);
        self.add_up(Gauge::Cost, snapshot.available_cost.unwrap_or(0).max(0) as f64);
        self.add_up(Gauge::Permits, permits.max(0.0));
        self.add_up(Gauge::BookedPermits, (-permits).max(0.0));
        self.add_state(snapshot.state);
        self.is_open_and_waiting |= snapshot.state == State::Open && now < policy.open_until();
        if permits < 0.0 {
            self.is_rate_limited |= policy.with_limiters(|limiters, cx| limiters.next_refusal(cx)).is_some();
        }
        self.add_counters(policy.counters());
    }

    /// Folds in the breakers of a registry's packed keys.
    pub(crate) fn add_packed(&mut self, breakers: &PackedBreakers, now: Nanos) {
        let Some(breaker) = &self.settings.circuit_breaker else { return };
        let half_opens_by_itself = breaker.automatic_transition_from_open_to_half_open_enabled;
        let is_waiting = now < breakers.open_until;
        self.is_open_and_waiting |= is_waiting;
        let have_half_opened = half_opens_by_itself && !is_waiting && breakers.open > 0;
        if breakers.half_open > 0 || have_half_opened {
            self.add_state(State::HalfOpen);
        }
        if !have_half_opened {
            self.add_open_keys(breakers.open);
        }
    }

    /// Folds in keys that have no live policy, and whose breakers are open.
    pub fn add_open_keys(&mut self, count: u32) {
        if count > 0 {
            self.add_up(Gauge::OpenBreakers, count);
            self.add_state(State::Open);
        }
    }

    fn add_up(&mut self, gauge: Gauge, reading: impl Into<f64>) {
        self.gauges[gauge as usize] += reading.into();
    }

    fn keep_worst(&mut self, gauge: Gauge, rate: f32) {
        self.gauges[gauge as usize] = self.gauge(gauge).max(rate.into());
    }

    fn add_state(&mut self, state: State) {
        if self.state.is_none_or(|worst| severity(state) > severity(worst)) {
            self.state = Some(state);
        }
    }

    /// Folds in the totals of policies that are gone, so that no counter falls when a key is evicted.
    pub fn add_counters(&mut self, counters: &Counters) {
        self.counters.merge(counters);
    }

    /// The settings of the name, which say what metrics it has.
    pub fn settings(&self) -> &ValidSettings {
        &self.settings
    }

    pub(super) fn state(&self) -> State {
        let initial = || self.settings.circuit_breaker.as_ref().map(|breaker| breaker.initial_state);
        self.state.or_else(initial).unwrap_or(State::Closed)
    }

    pub(super) fn gauge(&self, gauge: Gauge) -> f64 {
        self.gauges[gauge as usize]
    }

    /// The rate limiter's permits left in this period; negative if later periods are booked.
    pub(super) fn balance(&self) -> f64 {
        self.gauge(Gauge::Permits) - self.gauge(Gauge::BookedPermits)
    }
}

fn severity(state: State) -> u8 {
    match state {
        State::Closed => 0,
        State::MetricsOnly => 1,
        State::Disabled => 2,
        State::HalfOpen => 3,
        State::ForcedOpen => 4,
        State::Open => 5,
    }
}
