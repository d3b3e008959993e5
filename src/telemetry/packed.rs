//! The breakers of a name's packed keys, counted as they are packed so that a scrape need not read them.

use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::packed::Packed;
use crate::settings::CircuitBreaker;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PackedBreakers {
    open: u32,
    half_open: u32,
    /// By this time the wait of every open one is over.
    open_until: Nanos,
}

impl PackedBreakers {
    pub fn add(&mut self, packed: &Packed) {
        if let Some(count) = self.count_of(packed.state()) {
            *count += 1;
        }
    }

    pub fn remove(&mut self, packed: &Packed) {
        if let Some(count) = self.count_of(packed.state()) {
            *count -= 1;
        }
        if self.open == 0 {
            self.open_until = Nanos::ZERO;
        }
    }

    /// Notes the end of the wait of a breaker that was just added.
    pub fn note_wait(&mut self, until: Option<Nanos>) {
        self.open_until = self.open_until.max(until.unwrap_or(Nanos::ZERO));
    }

    /// The worst state that is not closed, if there is one, and how many breakers are open.
    pub(super) fn read(&self, settings: &CircuitBreaker, now: Nanos) -> (Option<State>, u32) {
        let have_moved_on =
            settings.automatic_transition_from_open_to_half_open_enabled && now >= self.open_until;
        if self.open > 0 && !have_moved_on {
            (Some(State::Open), self.open)
        } else {
            ((self.open + self.half_open > 0).then_some(State::HalfOpen), 0)
        }
    }

    fn count_of(&mut self, state: State) -> Option<&mut u32> {
        match state {
            State::Open => Some(&mut self.open),
            State::HalfOpen => Some(&mut self.half_open),
            _ => None,
        }
    }
}
