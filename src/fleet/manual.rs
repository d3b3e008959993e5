//! Carries a manual transition to every instance, and ends it when its time is up.
//!
//! The override with the highest stamp wins. A release is an override too, so that an instance which was
//! cut off cannot bring back what was released. An instance that knows a later override than the store writes it
//! there, which also refills a store that was emptied.

use super::MAX_OVERRIDE;
use super::link::SyncContext;
use super::wire::{Field, Fields};
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;

/// The states that an override can hold, by their number on the wire, from 1. The first is the release.
const STATES: [State; 4] = [State::Closed, State::ForcedOpen, State::Disabled, State::MetricsOnly];
/// A stamp's low bits are random, to order overrides that were made at the same time.
const TIE_BREAKERS: u64 = 1 << 16;

#[derive(Clone, Copy, Debug)]
struct Override {
    state: State,
    until: Nanos,
    /// `None` until a summary has shown which stamp it must beat.
    stamp: Option<u64>,
    /// Whether a summary has shown it.
    is_stored: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Manual {
    /// How long the next transition by hand lasts, if that was stated.
    pub next_duration: Option<Nanos>,
    current: Option<Override>,
    /// The stamp of the last override taken on. A summary may show it for a moment after it has ended.
    last_stamp: u64,
    /// The stamps of the overrides that another has replaced, and when they would have ended.
    replaced: Vec<(u64, Nanos)>,
    /// Whether the breaker is in its state because of an override.
    is_holding: bool,
}

impl Manual {
    pub fn sync(&mut self, policy: &mut Policy, sync: &SyncContext<'_>) {
        policy.with_breaker(|breaker, cx| {
            if let Some(state) = breaker.take_manual_move() {
                let duration = self.next_duration.take().unwrap_or(sync.options.override_duration);
                self.begin(state, sync.now + duration, sync);
            }
            self.compare_with_summary(sync);
            self.current.take_if(|current| current.until <= cx.now);

            let was_holding = self.is_holding;
            self.is_holding = self.current.is_some_and(|current| is_held(current.state));
            let initial = cx.settings.initial_state;
            let wanted = match self.current {
                Some(current) if self.is_holding => current.state,
                _ if !was_holding || !is_held(breaker.state()) => return,
                // An override that runs out gives way to what the settings say. A release closes the breaker.
                None if is_held(initial) => initial,
                _ => State::Closed,
            };
            if wanted != breaker.state() {
                breaker.enter(wanted, cx.now, cx);
            }
        });
    }

    fn begin(&mut self, state: State, mut until: Nanos, sync: &SyncContext<'_>) {
        let state = if is_held(state) { state } else { State::Closed };
        if state == State::Closed {
            // A release must outlive whatever it releases.
            until = until.max(self.current.map_or(Nanos::ZERO, |current| current.until));
        }
        self.replace(Override { state, until, stamp: None, is_stored: false }, sync.now);
    }

    fn replace(&mut self, next: Override, now: Nanos) {
        self.replaced.retain(|(_, until)| now < *until);
        if let Some(Override { stamp: Some(stamp), until, state, .. }) = self.current.replace(next)
            && is_held(state)
        {
            self.replaced.push((stamp, until));
        }
    }

    fn compare_with_summary(&mut self, sync: &SyncContext<'_>) {
        let stamp = sync.heard[Field::Stamp];
        let state = STATES.iter().zip(1..).find(|(_, number)| *number == sync.heard[Field::Override]);
        let until = sync.fleet.read_at + Nanos::from_millis(sync.heard[Field::Time]).min(MAX_OVERRIDE);
        if self.current.is_none() && self.replaced.iter().any(|(replaced, _)| *replaced == stamp) {
            // An instance that missed the shorter override which replaced this one has stored it again.
            self.begin(State::Closed, until, sync);
        }
        match (&mut self.current, state) {
            // Before the first summary, the stamp that a new override must beat is not known.
            _ if sync.fleet.stamp == 0 && !sync.fleet.is_leaving => {}
            (Some(own @ Override { stamp: None, .. }), _) => {
                let tie_breaker = (sync.chance * TIE_BREAKERS as f64) as u64;
                self.last_stamp =
                    (stamp.max(self.last_stamp) / TIE_BREAKERS + 1) * TIE_BREAKERS + tie_breaker;
                own.stamp = Some(self.last_stamp);
            }
            (Some(own), _) if own.stamp >= Some(stamp) => own.is_stored |= own.stamp == Some(stamp),
            (_, Some((&state, _))) if stamp != self.last_stamp => {
                self.replace(Override { state, until, stamp: Some(stamp), is_stored: true }, sync.now);
                self.last_stamp = stamp;
            }
            _ => {}
        }
    }

    /// The text and the lifetime of an override that the store lacks.
    ///
    /// An override that was stored is not stored again in its last `margin`. It is missing then because it expires
    /// in the store a moment before it does here.
    pub fn missing_from(&self, heard: &Fields, margin: Nanos, now: Nanos) -> Option<(String, Nanos)> {
        let own = self.current?;
        let margin = if own.is_stored { margin } else { Nanos::ZERO };
        if own.until <= now + margin {
            return None;
        }
        let mut fields = Fields::default();
        fields[Field::Stamp] = own.stamp.filter(|stamp| *stamp > heard[Field::Stamp])?;
        fields[Field::Override] = STATES.iter().zip(1..).find(|(state, _)| **state == own.state)?.1;
        Some((fields.as_header(), own.until - now))
    }
}

/// Whether a breaker stays in this state until it is moved by hand.
pub(super) fn is_held(state: State) -> bool {
    state != State::Closed && STATES.contains(&state)
}
