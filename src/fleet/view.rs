//! What an instance believes of its fleet. A store that was down or emptied shows too few instances for a while.

use super::Options;
use super::clock::FleetClock;
use super::share::CONFIRMATIONS;
use super::wire::{Field, Fields};
use crate::base::time::Nanos;

#[derive(Debug, Default)]
pub(super) struct FleetView {
    /// The random number that identifies the latest summary; 0 before the first.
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
    /// Whether the store has failed since the latest summary.
    pub is_cut_off: bool,
    pub clock: FleetClock,
    /// When this instance began to join.
    pub started_at: Nanos,
    /// How many summaries it has read.
    summaries: usize,
    /// Until when a smaller fleet is not believed. The time runs from the next summary.
    doubts_until: Option<Nanos>,
}

impl FleetView {
    /// Takes the header of a new summary.
    pub fn learn(&mut self, header: &Fields, options: &Options, now: Nanos) {
        if header[Field::Unsettled] != 0 {
            self.doubts_until.get_or_insert(Nanos::NEVER);
        }
        // Instances that have yet to reconnect still use their shares, so a smaller fleet is not believed at once.
        if let Some(until) = self.doubts_until {
            let until = until.min(now + options.settling_time());
            let looks_smaller = header[Field::Live] < self.live;
            self.doubts_until = (looks_smaller && now < until).then_some(until);
        }
        self.is_whole = self.doubts_until.is_none();
        if self.is_whole {
            self.live = header[Field::Live].max(1);
        }
        self.stamp = header[Field::Stamp];
        self.read_at = now;
        self.is_cut_off = false;
        self.summaries = self.summaries.saturating_add(1);
    }

    /// Whether the others have had time to notice this instance, and to make room for it.
    pub fn is_settled(&self) -> bool {
        self.summaries >= CONFIRMATIONS
    }

    /// Notes that the store has failed or lost data, so that the next summaries may lack instances.
    pub fn doubt(&mut self) {
        self.is_whole = false;
        self.doubts_until = Some(Nanos::NEVER);
        self.clock.is_confirmed = false;
    }
}
