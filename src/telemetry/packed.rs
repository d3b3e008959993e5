//! The breakers of a name's packed keys, counted as they are packed so that a scrape need not read them.

use crate::base::state::State;
use crate::base::time::Nanos;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PackedBreakers {
    pub(super) open: u32,
    pub(super) half_open: u32,
    /// By this time the wait of every open one is over.
    pub(super) open_until: Nanos,
}

impl PackedBreakers {
    pub fn add(&mut self, state: State, open_until: Nanos) {
        match state {
            State::Open => {
                self.open += 1;
                self.open_until = self.open_until.max(open_until);
            }
            State::HalfOpen => self.half_open += 1,
            _ => {}
        }
    }

    pub fn remove(&mut self, state: State) {
        match state {
            State::Open => self.open -= 1,
            State::HalfOpen => self.half_open -= 1,
            _ => {}
        }
        if self.open == 0 {
            self.open_until = Nanos::ZERO;
        }
    }
}
