//! What an instance believes of its fleet. A store that was down or emptied shows too few instances for a while.

use super::Options;
use super::wire::{Field, Fields};
use crate::base::time::Nanos;

#[derive(Debug, Default)]
pub(super) struct Knowledge {
    /// Names the latest summary; 0 before the first.
    pub stamp: u64,
    /// When that summary was read.
    pub read_at: Nanos,
    /// The live instances, as last believed.
    pub live: u64,
    /// Whether this instance is not yet among them.
    pub is_newcomer: bool,
    /// Whether the latest summary can be taken to cover the fleet as it is now.
    pub is_whole: bool,
    /// Whether this instance is about to leave, and so cannot wait to know more.
    pub is_leaving: bool,
    /// Whether the store has ever failed to answer.
    pub has_failed: bool,
    /// Until when a smaller fleet is not believed. The time runs from the next summary.
    doubts_until: Option<Nanos>,
}

impl Knowledge {
    /// Takes the header of a new summary.
    pub fn learn(&mut self, header: &Fields, options: &Options, now: Nanos) {
        if header[Field::Unsettled] != 0 {
            self.doubts_until.get_or_insert(Nanos::NEVER);
        }
        // Peers that have yet to reconnect still use their shares, and have not recovered.
        let doubts_until = self.doubts_until.map(|until| until.min(now + options.settling_time()));
        self.doubts_until = doubts_until.filter(|until| now < *until && header[Field::Live] < self.live);
        self.is_whole = self.doubts_until.is_none();
        if self.is_whole {
            self.live = header[Field::Live].max(1);
        }
        (self.stamp, self.read_at) = (header[Field::Stamp], now);
    }

    /// The store has failed, or lost something.
    pub fn doubt(&mut self) {
        (self.is_whole, self.doubts_until) = (false, Some(Nanos::NEVER));
    }
}
