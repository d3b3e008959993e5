//! The slots of attempts that timed out while their work goes on. That work still loads the upstream.

use std::collections::VecDeque;

use crate::base::time::Nanos;

/// How long work that timed out may keep its slot.
pub(super) const KEPT_FOR: Nanos = Nanos::from_secs(60);

/// The slot of an attempt that timed out while its work goes on. Give it to
/// [`Policy::release`](crate::Policy::release) when the work ends; after 60 seconds it frees itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOutSlot(u32);

/// The slots, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TimedOutSlots {
    first_id: u32,
    /// When each frees itself; `None` once it is released.
    expiries: VecDeque<Option<Nanos>>,
}

impl TimedOutSlots {
    pub fn add(&mut self, now: Nanos) -> TimedOutSlot {
        let id = self.first_id.wrapping_add(self.expiries.len() as u32);
        self.expiries.push_back(Some(now + KEPT_FOR));
        TimedOutSlot(id)
    }

    /// Whether the slot was still held.
    pub fn remove(&mut self, TimedOutSlot(id): TimedOutSlot) -> bool {
        self.expiries.get_mut(id.wrapping_sub(self.first_id) as usize).and_then(Option::take).is_some()
    }

    /// Gives the number of slots that freed themselves.
    #[inline]
    pub fn expire(&mut self, now: Nanos) -> u32 {
        let mut freed = 0;
        while let Some(&oldest) = self.expiries.front()
            && oldest.is_none_or(|expiry| expiry <= now)
        {
            freed += u32::from(oldest.is_some());
            self.expiries.pop_front();
            self.first_id = self.first_id.wrapping_add(1);
        }
        freed
    }

    /// The number that [`expire`](Self::expire) would give.
    pub fn expired_by(&self, now: Nanos) -> u32 {
        self.expiries.iter().flatten().take_while(|expiry| **expiry <= now).count() as u32
    }

    pub fn next_expiry(&self) -> Nanos {
        self.expiries.iter().find_map(|expiry| *expiry).unwrap_or(Nanos::NEVER)
    }
}
