//! How a breaker moves between states: by a verdict, by the clock, by hand or by new settings.

use super::{Breaker, BreakerContext, Phase, State, Window};
use crate::base::event::Event;
use crate::base::time::Nanos;

/// A manual transition that cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransitionError {
    /// There is nothing to move.
    #[error("the policy has no circuit breaker")]
    NoBreaker,
    /// Resilience4j forbids these too: closed to half-open, and metrics-only to open or half-open.
    #[error("a breaker cannot go from {from} to {to}")]
    Forbidden {
        /// The breaker's state.
        from: State,
        /// The state asked for.
        to: State,
    },
}

impl Breaker {
    /// Starts `to` afresh, as of the time `at`.
    pub(crate) fn enter(&mut self, to: State, at: Nanos, cx: &mut BreakerContext<'_>) {
        let from = self.state();
        self.generation = self.generation.wrapping_add(1);
        self.run.discard();
        self.openings = match to {
            State::Open | State::ForcedOpen => self.openings.saturating_add(1),
            State::HalfOpen => self.openings,
            State::Closed | State::Disabled | State::MetricsOnly => 0,
        };
        if !matches!(to, State::Open | State::HalfOpen) {
            self.opener = None;
        }
        match to {
            // An open breaker shows the window that tripped it.
            State::Open => {}
            State::HalfOpen => self.window = Window::probes(),
            _ => self.window = Window::new(cx.settings, self.second(cx.now)),
        }
        self.phase = match to {
            State::Closed => Phase::Closed { failures_in_a_row: 0, recovered_at: None },
            State::Open => {
                Phase::Open { until: at + cx.settings.backoff().draw(self.openings, None, cx.rng) }
            }
            State::HalfOpen => Phase::HalfOpen { since: at, live: 0, last_admitted: at, round: 0 },
            State::ForcedOpen => Phase::ForcedOpen,
            State::Disabled => Phase::Disabled,
            State::MetricsOnly => Phase::MetricsOnly,
        };
        if from != to && self.configured.is_some() {
            cx.events.push(Event::StateChange { from, to });
        }
    }

    /// Closes after probing, which is the one way into a ramp-up.
    pub(crate) fn recover(&mut self, at: Nanos, cx: &mut BreakerContext<'_>) {
        self.enter(State::Closed, at, cx);
        let recovered_at = (cx.settings.ramp_up_duration > Nanos::ZERO).then_some(at);
        self.phase = Phase::Closed { failures_in_a_row: 0, recovered_at };
    }

    /// Makes the changes that time alone brings.
    #[inline]
    pub(super) fn follow_clock(&mut self, cx: &mut BreakerContext<'_>) {
        if !self.admits_all() {
            self.make_timed_transitions(cx);
        }
        if self.window.is_timed() {
            self.window.slide_to(self.second(cx.now));
        }
    }

    /// Each transition that fell due is made as of its own deadline.
    fn make_timed_transitions(&mut self, cx: &mut BreakerContext<'_>) {
        let settings = cx.settings;
        let half_open_limit = settings.max_wait_duration_in_half_open_state;
        loop {
            match self.phase {
                Phase::Open { until }
                    if settings.automatic_transition_from_open_to_half_open_enabled
                        && until <= cx.now
                        && until != Nanos::NEVER =>
                {
                    self.enter(State::HalfOpen, until, cx);
                }
                Phase::HalfOpen { since, .. }
                    if half_open_limit > Nanos::ZERO && cx.now - since >= half_open_limit =>
                {
                    let at = since + half_open_limit;
                    if settings.transition_to_state_after_wait_duration == State::Closed {
                        self.recover(at, cx);
                    } else {
                        let at = self.skip_idle_cycles(at, cx);
                        self.enter(State::Open, at, cx);
                    }
                }
                Phase::Probing(outage) if outage.has_outlasted(cx.now) => {
                    self.enter(State::Closed, cx.now, cx)
                }
                _ => break,
            }
        }
        if let Phase::Closed { recovered_at, .. } = &mut self.phase {
            recovered_at.take_if(|since| cx.now - *since >= settings.ramp_up_duration);
        }
    }

    /// With both timers on, an idle breaker cycles for ever. Once its wait stops changing, whole cycles are
    /// stepped over, so that a jump of years costs no more than one of seconds.
    fn skip_idle_cycles(&mut self, at: Nanos, cx: &BreakerContext<'_>) -> Nanos {
        let backoff = cx.settings.backoff();
        let wait = backoff.nominal(self.openings.saturating_add(1));
        if !cx.settings.automatic_transition_from_open_to_half_open_enabled
            || wait != backoff.nominal(u32::MAX)
        {
            return at;
        }
        let cycle = wait + cx.settings.max_wait_duration_in_half_open_state;
        let cycles = (cx.now - at).0 / cycle.0.max(1);
        self.openings = self.openings.saturating_add(u32::try_from(cycles).unwrap_or(u32::MAX));
        at + cycle.times(cycles)
    }

    pub(crate) fn transition_to(
        &mut self,
        to: State,
        cx: &mut BreakerContext<'_>,
    ) -> Result<(), TransitionError> {
        self.follow_clock(cx);
        let from = self.state();
        if matches!(
            (from, to),
            (State::Closed, State::HalfOpen) | (State::MetricsOnly, State::Open | State::HalfOpen)
        ) {
            return Err(TransitionError::Forbidden { from, to });
        }
        self.enter(to, cx.now, cx);
        self.manual_move = Some(to);
        Ok(())
    }

    /// Takes on new settings and keeps what it can. With the same settings it does nothing.
    pub(super) fn configure(&mut self, cx: &mut BreakerContext<'_>) {
        let wanted = cx.settings.initial_state;
        if self.configured.is_none() {
            self.window = Window::new(cx.settings, self.second(cx.now));
            // A breaker that starts half-open counts as having opened once.
            self.openings = u32::from(wanted == State::HalfOpen);
        }
        self.window.fit(cx.settings, self.second(cx.now));
        if self.configured.is_none() || (self.configured != Some(wanted) && self.state() != wanted) {
            self.enter(wanted, cx.now, cx);
        }
        self.configured = Some(wanted);
        if matches!(self.phase, Phase::Probing(_)) && !cx.is_self_tuning {
            self.trip(cx);
        }
        // With fewer probes allowed than have reported, no further result would come to decide.
        if self.state() == State::HalfOpen {
            self.judge(cx);
        }
    }

    /// The policy no longer has a breaker. Attempts that still run belong to a past generation.
    pub(super) fn switch_off(&mut self) {
        if self.configured.is_some() {
            *self = Self { generation: self.generation.wrapping_add(1), ..Self::off(self.origin) };
        }
    }
}
