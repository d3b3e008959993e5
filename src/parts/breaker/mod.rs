//! The circuit breaker. It decides as Resilience4j 2.4.0 does, except that a result counts only in the
//! state that admitted its call, and that a silent probe cannot hold its slot for ever. In a self-tuning policy
//! it opens and closes by the rules of [`outage`] instead, and its window only feeds the metrics.

mod outage;
mod part;
mod peers;
mod transitions;
mod window;

use outage::{FailureRun, Outage};
pub(crate) use peers::Opener;
pub use transitions::TransitionError;
use window::{Mark, Window};

use crate::base::event::Events;
use crate::base::rng::Rng;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::settings::CircuitBreaker;

/// Probes that are still silent this long after the last was admitted free their slots.
const PROBE_PATIENCE: Nanos = Nanos::from_secs(60);
/// The share of calls that is admitted as a ramp-up begins.
const RAMP_FLOOR: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
enum Phase {
    Closed {
        failures_in_a_row: u32,
        recovered_at: Option<Nanos>,
    },
    Open {
        until: Nanos,
    },
    /// A self-tuning breaker is open, and lets only probes through.
    Probing(Outage),
    /// `round` counts the times that silent probes were written off.
    HalfOpen {
        since: Nanos,
        live: u32,
        last_admitted: Nanos,
        round: u32,
    },
    ForcedOpen,
    Disabled,
    MetricsOnly,
}

/// Names the stay in a state, and the round of probes, in which the breaker admitted a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BreakerEpoch {
    pub generation: u32,
    pub round: u32,
}

/// What a breaker needs besides its own state.
pub(crate) struct BreakerContext<'a> {
    pub settings: &'a CircuitBreaker,
    pub is_self_tuning: bool,
    pub rng: &'a mut Rng,
    pub events: &'a mut Events,
    pub now: Nanos,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Breaker {
    phase: Phase,
    window: Window,
    run: FailureRun,
    /// Grows with every state entered.
    generation: u32,
    /// How often the breaker has opened since it was last closed; it picks the open wait.
    openings: u32,
    /// A time window's seconds count from here.
    origin: Nanos,
    /// The `initialState` last applied, or `None` while the policy has no breaker.
    configured: Option<State>,
    opener: Option<Opener>,
    /// The last transition by hand, until a fleet takes note of it.
    manual_move: Option<State>,
}

impl Breaker {
    /// A breaker that is off until it is [`configure`](Self::configure)d.
    fn off(origin: Nanos) -> Self {
        Self {
            phase: Phase::Disabled,
            window: Window::probes(),
            run: FailureRun::default(),
            generation: 0,
            openings: 0,
            origin,
            configured: None,
            opener: None,
            manual_move: None,
        }
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Closed { .. } => State::Closed,
            Phase::Open { .. } | Phase::Probing(_) => State::Open,
            Phase::HalfOpen { .. } => State::HalfOpen,
            Phase::ForcedOpen => State::ForcedOpen,
            Phase::Disabled => State::Disabled,
            Phase::MetricsOnly => State::MetricsOnly,
        }
    }

    #[cfg(feature = "proxy")]
    pub fn has_window_within(&self, calls: u32, seconds: u32) -> bool {
        self.window.is_within(calls, seconds)
    }

    /// The percentages of failed and of slow calls.
    fn rates(&self, settings: &CircuitBreaker) -> Option<(f32, f32)> {
        let total = self.window.total;
        self.window.has_minimum(settings).then(|| (total.rate(total.failed), total.rate(total.slow)))
    }

    /// Whether a rate has reached its threshold; `None` while there are too few calls.
    fn is_over_threshold(&self, settings: &CircuitBreaker) -> Option<bool> {
        let (failed, slow) = self.rates(settings)?;
        let reaches = |rate: f32, threshold: f64| rate > 0.0 && rate >= threshold as f32;
        Some(
            reaches(failed, settings.failure_rate_threshold)
                || reaches(slow, settings.slow_call_rate_threshold),
        )
    }

    fn second(&self, now: Nanos) -> u64 {
        (now - self.origin).as_secs()
    }

    #[inline]
    pub fn epoch(&self) -> BreakerEpoch {
        let round = if let Phase::HalfOpen { round, .. } = self.phase { round } else { 0 };
        BreakerEpoch { generation: self.generation, round }
    }

    /// Whether the breaker admits every call, and only a result or an operator can change that.
    #[inline]
    fn admits_all(&self) -> bool {
        matches!(self.phase, Phase::Closed { recovered_at: None, .. } | Phase::Disabled | Phase::MetricsOnly)
    }

    /// Admits a call, or says how long to stay away if that is known.
    #[inline]
    fn try_admit(&mut self, cx: &mut BreakerContext<'_>) -> Result<BreakerEpoch, Option<Nanos>> {
        if !self.admits_all() {
            self.admit_in_recovery(cx)?;
        }
        Ok(self.epoch())
    }

    /// Admits a call to a breaker that is open, half-open or ramping up.
    fn admit_in_recovery(&mut self, cx: &mut BreakerContext<'_>) -> Result<(), Option<Nanos>> {
        self.follow_clock(cx);
        if let Some(opens_at) = self.refuses_until(cx.settings) {
            if cx.now < opens_at || opens_at == Nanos::NEVER {
                return Err((opens_at != Nanos::NEVER).then(|| opens_at - cx.now));
            }
            self.enter(State::HalfOpen, cx.now, cx);
        }
        match &mut self.phase {
            Phase::HalfOpen { live, last_admitted, round, .. } => {
                if *live > 0 && cx.now - *last_admitted >= PROBE_PATIENCE {
                    *live = 0;
                    *round = round.wrapping_add(1);
                }
                let taken = live.saturating_add(self.window.total.calls);
                if taken >= cx.settings.permitted_number_of_calls_in_half_open_state {
                    return Err(None);
                }
                *live += 1;
                *last_admitted = cx.now;
            }
            Phase::Closed { recovered_at: Some(since), .. } => {
                let progress = (cx.now - *since).0 as f64 / cx.settings.ramp_up_duration.0 as f64;
                if cx.rng.fraction() >= RAMP_FLOOR + (1.0 - RAMP_FLOOR) * progress {
                    return Err(None);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The first time at which an open breaker admits a call.
    pub fn refuses_until(&self, settings: &CircuitBreaker) -> Option<Nanos> {
        match self.phase {
            Phase::Open { until } if settings.automatic_transition_from_open_to_half_open_enabled => {
                Some(until)
            }
            // Resilience4j still refuses a call at the very end of the wait.
            Phase::Open { until } => Some(until + Nanos(1)),
            Phase::ForcedOpen => Some(Nanos::NEVER),
            _ => None,
        }
    }

    /// Frees a probe's slot without a result.
    #[inline]
    fn free_probe(&mut self, epoch: BreakerEpoch) {
        if epoch == self.epoch()
            && let Phase::HalfOpen { live, .. } = &mut self.phase
        {
            *live = live.saturating_sub(1);
        }
    }

    #[inline]
    fn record_result(&mut self, epoch: BreakerEpoch, mark: Mark, cx: &mut BreakerContext<'_>) {
        let is_routine = mark == Mark::default() && self.window.total.is_clean() && !self.window.is_timed();
        if is_routine && matches!(self.phase, Phase::Closed { .. }) {
            self.record_successes(epoch.generation, 1);
        } else {
            self.record_and_judge(epoch, mark, cx);
        }
    }

    /// Takes a slow call whose caller left. It is no success, so a run of failures goes on.
    fn record_abandoned(&mut self, epoch: BreakerEpoch, cx: &mut BreakerContext<'_>) {
        if self.store(epoch, Mark { failed: false, slow: true }, cx) {
            self.judge(cx);
        }
    }

    /// Puts a result in the window, unless it is late or the breaker records nothing.
    fn store(&mut self, epoch: BreakerEpoch, mark: Mark, cx: &mut BreakerContext<'_>) -> bool {
        self.follow_clock(cx);
        if epoch.generation != self.generation || matches!(self.phase, Phase::Disabled | Phase::ForcedOpen) {
            return false;
        }
        self.free_probe(epoch);
        self.window.record(mark);
        true
    }

    fn record_and_judge(&mut self, epoch: BreakerEpoch, mark: Mark, cx: &mut BreakerContext<'_>) {
        if !self.store(epoch, mark, cx) {
            return;
        }
        if let Phase::Closed { failures_in_a_row: run, .. } = &mut self.phase {
            *run = if mark.failed { run.saturating_add(1) } else { 0 };
            if cx.settings.consecutive_failures.is_some_and(|limit| *run >= limit) {
                return self.trip(cx);
            }
        }
        self.judge(cx);
    }

    fn judge(&mut self, cx: &mut BreakerContext<'_>) {
        if self.state() == State::MetricsOnly || (cx.is_self_tuning && self.state() == State::Closed) {
            return;
        }
        match (self.phase, self.is_over_threshold(cx.settings)) {
            // To a self-tuning breaker a slow success is a success.
            (Phase::HalfOpen { .. }, Some(_)) if cx.is_self_tuning && self.window.total.failed == 0 => {
                self.recover(cx.now, cx);
            }
            (Phase::Closed { .. } | Phase::HalfOpen { .. }, Some(true)) => self.trip(cx),
            (Phase::HalfOpen { .. }, Some(false)) => self.recover(cx.now, cx),
            _ => {}
        }
    }

    /// Until when every call is admitted, and no number of fast successes can change that.
    fn healthy_until(&self, settings: &CircuitBreaker, is_self_tuning: bool, now: Nanos) -> Option<Nanos> {
        let is_healthy = match self.phase {
            Phase::Closed { .. } if is_self_tuning => true,
            Phase::Closed { recovered_at, .. } => {
                recovered_at.is_none_or(|since| now - since >= settings.ramp_up_duration)
                    && (self.window.total.is_clean() || self.is_over_threshold(settings) == Some(false))
            }
            Phase::MetricsOnly | Phase::Disabled => true,
            _ => false,
        };
        // As successes slide out of a time window, its rates can rise.
        let next_second = self.origin + Nanos::from_secs(self.second(now) + 1);
        is_healthy.then_some(if self.window.is_timed() { next_second } else { Nanos::NEVER })
    }

    /// Takes fast successes that were admitted and ended while the breaker was healthy.
    #[inline]
    fn record_successes(&mut self, generation: u32, count: u32) {
        if generation != self.generation || count == 0 {
            return;
        }
        match &mut self.phase {
            Phase::Closed { failures_in_a_row, .. } => *failures_in_a_row = 0,
            Phase::MetricsOnly => {}
            _ => return,
        }
        self.window.record_successes(count);
    }
}
