//! Whose the bulkhead's slots and waiters are, so that those of a worker that died come back.

use serde::{Deserialize, Serialize};

use crate::base::time::Nanos;
use crate::parts::bulkhead::Slots;

/// A lease outlasts several heartbeats, so that a busy worker keeps it.
const LEASE_SECONDS: u32 = 5;
/// A worker hands its freed slots straight to its own waiters, until another's have waited this long.
const TURN_MILLIS: u32 = 5;

/// A part of the bulkhead's counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Share {
    in_use: u32,
    queued: u32,
}

impl Share {
    pub fn of(slots: &Slots) -> Self {
        Self { in_use: slots.in_use, queued: slots.queued }
    }

    /// This share, of which the part `old` has become `new`.
    fn replacing(self, old: Self, new: Self) -> Self {
        Self {
            in_use: self.in_use.saturating_add(new.in_use).saturating_sub(old.in_use),
            queued: self.queued.saturating_add(new.queued).saturating_sub(old.queued),
        }
    }

    fn replace_in(slots: &mut Slots, old: Self, new: Self) {
        Self { in_use: slots.in_use, queued: slots.queued } = Self::of(slots).replacing(old, new);
    }
}

/// The cell's record of what one worker holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lease {
    holder: u32,
    share: Share,
    /// In whole seconds, so that renewing it seldom needs a write of its own.
    renewed: u32,
    /// The wrapping millisecond since which its waiters have had no slot.
    unserved_since: u32,
}

impl Lease {
    /// With counts of up to two million.
    pub const MAX_BYTES: usize = 21;
}

/// A worker's own record of what it holds, which is the truth if the cell's differs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holder {
    id: u32,
    max_leases: usize,
    share: Share,
    /// What the cell counts for this worker without a lease, for lack of room. It cannot be reclaimed.
    unleased: Share,
    unserved_since: u32,
}

impl Holder {
    pub fn new(id: u32, max_leases: usize) -> Self {
        Self { id, max_leases, share: Share::default(), unleased: Share::default(), unserved_since: 0 }
    }

    /// Frees what silent workers held, and makes the counts include what this one really holds. The leases
    /// of the live ones go to `others`.
    pub fn check_in(&self, leases: &[Lease], others: &mut Vec<Lease>, slots: &mut Slots, now: Nanos) {
        Share::replace_in(slots, self.unleased, self.share);
        others.clear();
        for lease in leases {
            let is_live = (now.as_secs() as u32).wrapping_sub(lease.renewed) <= LEASE_SECONDS;
            if is_live && lease.holder != self.id {
                others.push(*lease);
            } else {
                Share::replace_in(slots, lease.share, Share::default());
            }
        }
    }

    /// How many of the other workers are owed a slot before this one.
    pub fn others_ahead(&self, others: &[Lease], now: Nanos) -> u32 {
        let waited = |since: u32| (now.as_millis() as u32).wrapping_sub(since);
        let longest_own = waited(self.unserved_since).max(TURN_MILLIS);
        others
            .iter()
            .filter(|lease| lease.share.queued > 0 && waited(lease.unserved_since) > longest_own)
            .count() as u32
    }

    /// Books an input's change of the counts to this worker, and gives the holder that it is then.
    pub fn check_out(&self, leases: &mut Vec<Lease>, before: Share, slots: &Slots, now: Nanos) -> Self {
        let share = self.share.replacing(before, Share::of(slots));
        let starts_turn = self.share.queued == 0 || share.in_use > self.share.in_use;
        let unserved_since = match share.queued {
            0 => 0,
            _ if starts_turn => now.as_millis() as u32,
            _ => self.unserved_since,
        };
        let mut holder = Self { share, unserved_since, unleased: share, ..*self };
        if share != Share::default() && leases.len() < self.max_leases {
            // In order, so that a lease that has not changed leaves the cell as it was.
            let place = leases.partition_point(|lease| lease.holder < self.id);
            leases.insert(
                place,
                Lease { holder: self.id, share, renewed: now.as_secs() as u32, unserved_since },
            );
            holder.unleased = Share::default();
        }
        holder
    }

    /// The holder of what `next` holds, when the cell was not told.
    pub fn carrying(&self, next: &Self) -> Self {
        Self { unleased: self.unleased, ..*next }
    }
}
