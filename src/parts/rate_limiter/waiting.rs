//! The calls that wait for permits. The policy only counts them; a [`Driver`](crate::host::Driver) has their order.

use super::Amounts;
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::parts::late_starts::LateStarts;
use crate::settings::LimitKind;

/// The rank of a call that has a bulkhead slot already. It goes first, or the calls that queue for its slot
/// would take the permits that it needs.
pub(super) const HOLDS_SLOT: u8 = 0;
const RANKS: usize = 4;
/// No real count comes near this. It keeps sums from overflowing if a count was read from damaged bytes.
const MOST_WANTED: u64 = 1 << 60;
/// A waiter that is this late has been lost with its worker.
const LONGEST_DELAY: Nanos = Nanos::from_secs(60);

/// The order of service among calls that hold no slot.
pub(super) fn rank_of(priority: Priority) -> u8 {
    priority.rank() as u8 + 1
}

/// A call that waits for permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waiter {
    pub(super) amounts: Amounts,
    pub priority: Priority,
    /// The order of service, from 0 for the first.
    pub rank: u8,
    /// Whether the driver has another waiter to serve first.
    pub is_behind: bool,
    /// The turn that it was expected to get as it arrived.
    pub(super) due_at: Nanos,
    pub(super) gives_up_at: Nanos,
    /// Whether it wants more than a period's permits. Then it waits out the periods that it uses up, until `due_at`.
    pub(super) spans_periods: bool,
}

impl Waiter {
    pub fn holds_slot(&self) -> bool {
        self.rank == HOLDS_SLOT
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Waiting {
    /// What the waiters want, by rank and limiter.
    wanted: [[u64; 2]; RANKS],
    /// What waiters wanted that left without it, and that no other has taken in their place.
    gaps: [u64; 2],
    /// When the last waiter gives up.
    last_gives_up_at: Nanos,
    /// What the calls want that have passed the limiters and queue for a slot. Counting them for a period lets
    /// calls into that queue at the limiters' pace.
    queued: [u64; 2],
    queued_until: Nanos,
    pub late_starts: LateStarts,
}

fn add(totals: &mut [u64; 2], amounts: Amounts) {
    for (total, amount) in totals.iter_mut().zip(amounts) {
        *total = total.saturating_add(amount.into());
    }
}

fn subtract(totals: &mut [u64; 2], amounts: Amounts) {
    for (total, amount) in totals.iter_mut().zip(amounts) {
        *total = total.saturating_sub(amount.into());
    }
}

impl Waiting {
    pub fn join(&mut self, waiter: &Waiter) {
        add(&mut self.wanted[usize::from(waiter.rank)], waiter.amounts);
        self.last_gives_up_at = self.last_gives_up_at.max(waiter.gives_up_at);
    }

    pub fn leave(&mut self, waiter: &Waiter) {
        subtract(&mut self.wanted[usize::from(waiter.rank)], waiter.amounts);
    }

    /// Takes out a waiter that has not used its turn.
    pub fn abandon(&mut self, waiter: &Waiter) {
        self.leave(waiter);
        add(&mut self.gaps, waiter.amounts);
    }

    /// Lets `waiter` take the place of callers who have left, if they wanted as much as it does.
    pub fn fill_gap(&mut self, waiter: &Waiter) -> bool {
        let fits = self.gaps.iter().zip(waiter.amounts).all(|(gap, amount)| u64::from(amount) <= *gap);
        if fits {
            subtract(&mut self.gaps, waiter.amounts);
        }
        fits
    }

    /// Counts a call that queues for a slot, until `until` or the end of the count that is running, which it gives.
    pub fn join_queued(&mut self, amounts: Amounts, until: Nanos) -> Nanos {
        if self.queued == [0; 2] {
            self.queued_until = until;
        }
        add(&mut self.queued, amounts);
        self.queued_until
    }

    pub fn leave_queued(&mut self, amounts: Amounts, counted_until: Nanos) {
        if counted_until == self.queued_until {
            subtract(&mut self.queued, amounts);
        }
    }

    /// What the waiters of a rank before `rank` want, and the calls that queue for a slot.
    pub fn before_rank(&self, kind: LimitKind, rank: u8) -> u64 {
        if rank == HOLDS_SLOT {
            return 0;
        }
        let earlier = self.wanted[..rank.into()].iter().chain([&self.queued]);
        earlier.map(|wanted| wanted[kind].min(MOST_WANTED)).sum()
    }

    /// What is ahead of a newcomer of this rank.
    pub fn ahead_of(&self, kind: LimitKind, rank: u8) -> u64 {
        self.before_rank(kind, rank) + self.wanted[usize::from(rank)][kind].min(MOST_WANTED)
    }

    pub fn total(&self, kind: LimitKind) -> u64 {
        self.before_rank(kind, RANKS as u8)
    }

    /// When the calls that queue for a slot stop being counted.
    pub fn next_change(&self) -> Nanos {
        if self.queued == [0; 2] { Nanos::NEVER } else { self.queued_until }
    }

    /// Forgets the counts whose time is up, and says whether any is left.
    pub fn catch_up(&mut self, now: Nanos) -> bool {
        if now >= self.queued_until {
            self.queued = [0; 2];
        }
        if now > self.last_gives_up_at + LONGEST_DELAY {
            self.wanted = Default::default();
        }
        self.queued != [0; 2] || self.has_waiters()
    }

    pub fn has_waiters(&self) -> bool {
        self.wanted != [[0; 2]; RANKS]
    }
}
