//! The bulkhead: slots for running calls, and a count of those that wait for one.

mod adaptive;

use std::collections::VecDeque;

use crate::base::time::Nanos;
use crate::settings::Bulkhead;
use adaptive::AdaptiveLimit;

/// How long work that timed out may keep its slot.
pub(crate) const MAX_LINGER: Nanos = Nanos::from_secs(60);

/// The counts outlive the settings, so that calls in flight settle rightly after a reload.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "proxy", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Slots {
    pub in_use: u32,
    pub queued: u32,
    pub adaptive: AdaptiveLimit,
}

impl Slots {
    #[inline]
    pub fn limit(&self, settings: &Bulkhead) -> u32 {
        match &settings.adaptive {
            Some(range) => self.adaptive.current(range, settings.max_concurrent_calls),
            None => settings.max_concurrent_calls,
        }
    }

    #[inline]
    pub fn free(&self, settings: &Bulkhead) -> u32 {
        self.limit(settings).saturating_sub(self.in_use)
    }

    /// A newcomer never overtakes a waiter.
    #[inline]
    pub fn try_take(&mut self, settings: &Bulkhead) -> bool {
        let is_free = self.queued == 0 && self.free(settings) > 0;
        self.in_use += u32::from(is_free);
        is_free
    }

    #[inline]
    pub fn give_back(&mut self, count: u32) {
        self.in_use = self.in_use.saturating_sub(count);
    }

    /// Joins the queue if there is one with room, and says for how long.
    pub fn try_enqueue(&mut self, settings: &Bulkhead) -> Option<Nanos> {
        let patience = settings.max_wait_duration.unwrap_or(Nanos::NEVER);
        if patience == Nanos::ZERO || self.queued >= settings.queue_capacity.unwrap_or(0) {
            return None;
        }
        self.queued += 1;
        Some(patience)
    }

    pub fn dequeue(&mut self) {
        self.queued = self.queued.saturating_sub(1);
    }
}

/// A bulkhead slot on its way to the first waiter: from [`Policy::offer_slot`](crate::Policy::offer_slot)
/// to [`Call::accept`](crate::Call::accept).
#[derive(Debug)]
#[must_use = "the slot stays taken until a call accepts it"]
pub struct Slot(pub(crate) ());

/// The slot of an attempt that timed out while its work goes on. Give it to
/// [`Policy::release`](crate::Policy::release) when the work ends; after 60 seconds it frees itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lingering(pub u32);

/// The lingering slots, oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lingerers {
    first_id: u32,
    /// When each frees itself; `None` once it is released.
    expiries: VecDeque<Option<Nanos>>,
}

impl Lingerers {
    pub fn add(&mut self, now: Nanos) -> Lingering {
        let id = self.first_id.wrapping_add(self.expiries.len() as u32);
        self.expiries.push_back(Some(now + MAX_LINGER));
        Lingering(id)
    }

    /// Whether the slot was still held.
    pub fn remove(&mut self, Lingering(id): Lingering) -> bool {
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

    pub fn next_expiry(&self) -> Nanos {
        self.expiries.iter().find_map(|expiry| *expiry).unwrap_or(Nanos::NEVER)
    }
}
