//! Which worker holds which of the bulkhead's slots and queue places, so that those of a dead worker come back.

use serde::{Deserialize, Serialize};

use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::parts::bulkhead::Occupancy;

/// A lease outlasts several heartbeats, so that a busy worker keeps it.
const LEASE_SECONDS: u32 = 5;
/// A worker hands its freed slots straight to its own waiters, until another's have waited this long.
const TURN_MILLIS: u32 = 5;

/// `total`, after the part of it that was `old` has become `new`.
fn replaced(total: Occupancy, old: Occupancy, new: Occupancy) -> Occupancy {
    let count = |total: u32, old: u32, new: u32| total.saturating_add(new).saturating_sub(old);
    Occupancy {
        in_use: count(total.in_use, old.in_use, new.in_use),
        queued: std::array::from_fn(|rank| count(total.queued[rank], old.queued[rank], new.queued[rank])),
    }
}

/// The shared record of what one worker holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lease {
    worker: u32,
    held: Occupancy,
    /// In whole seconds, so that renewing it seldom needs a write of its own.
    renewed: u32,
    /// The wrapping millisecond since which the worker's waiters have had no slot.
    unserved_since: u32,
}

impl Lease {
    /// With counts of up to two million.
    pub const MAX_BYTES: usize = 27;
}

/// A worker's own record of what it holds. If the shared record differs, this one is right.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holdings {
    worker: u32,
    max_leases: usize,
    held: Occupancy,
    /// What the bulkhead counts for this worker without a lease, for lack of room. It cannot be reclaimed.
    unleased: Occupancy,
    unserved_since: u32,
}

impl Holdings {
    pub fn new(worker: u32, max_leases: usize) -> Self {
        let nothing = Occupancy::default();
        Self { worker, max_leases, held: nothing, unleased: nothing, unserved_since: 0 }
    }

    pub fn max_leases(&self) -> usize {
        self.max_leases
    }

    /// Corrects the bulkhead's `total` before an input: it loses what silent workers held, and includes what
    /// this worker really holds. The leases of the other live workers go to `others`.
    pub fn correct(
        &self,
        total: Occupancy,
        leases: &[Lease],
        others: &mut Vec<Lease>,
        now: Nanos,
    ) -> Occupancy {
        let mut total = replaced(total, self.unleased, self.held);
        others.clear();
        for lease in leases {
            let is_live = (now.as_secs() as u32).wrapping_sub(lease.renewed) <= LEASE_SECONDS;
            if is_live && lease.worker != self.worker {
                others.push(*lease);
            } else {
                total = replaced(total, lease.held, Occupancy::default());
            }
        }
        total
    }

    /// How many of the other workers are owed a slot before this one's waiter of this priority.
    pub fn others_ahead(&self, others: &[Lease], priority: Priority, now: Nanos) -> u32 {
        let waited = |since: u32| (now.as_millis() as u32).wrapping_sub(since);
        let longest_own = waited(self.unserved_since).max(TURN_MILLIS);
        let is_ahead = |lease: &&Lease| {
            lease.held.queued[priority.rank()] > 0 && waited(lease.unserved_since) > longest_own
        };
        others.iter().filter(is_ahead).count() as u32
    }

    /// The holdings after an input that changed the bulkhead's total from `before` to `after`. The worker's new
    /// lease is added to `leases`.
    pub fn after_input(
        &self,
        leases: &mut Vec<Lease>,
        before: Occupancy,
        after: Occupancy,
        now: Nanos,
    ) -> Self {
        let held = replaced(self.held, before, after);
        let starts_turn = self.held.all_queued() == 0 || held.in_use > self.held.in_use;
        let unserved_since = match held.all_queued() {
            0 => 0,
            _ if starts_turn => now.as_millis() as u32,
            _ => self.unserved_since,
        };
        let mut holdings = Self { held, unserved_since, unleased: held, ..*self };
        if held != Occupancy::default() && leases.len() < self.max_leases {
            // In order, so that a lease that has not changed needs no write.
            let place = leases.partition_point(|lease| lease.worker < self.worker);
            let renewed = now.as_secs() as u32;
            leases.insert(place, Lease { worker: self.worker, held, renewed, unserved_since });
            holdings.unleased = Occupancy::default();
        }
        holdings
    }

    /// The holdings after an input whose write was lost: the shared state still counts what it did before.
    pub fn after_lost_write(&self, next: &Self) -> Self {
        Self { unleased: self.unleased, ..*next }
    }
}
