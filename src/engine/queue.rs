//! The order in which waiting calls get their bulkhead slots.

use std::collections::VecDeque;

use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::parts::bulkhead::Slot;

/// A waiter's place in a [`Queue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u64);

/// Waiters, first come first served. `W` is whatever the host needs to wake one: an id, a waker.
///
/// The policy only counts its waiters, so that several workers can share it while each keeps a queue.
#[derive(Debug)]
pub struct Queue<W> {
    joined: u64,
    gaps: usize,
    /// In the order of their places. Those that left leave a gap, but the front is never one.
    waiters: VecDeque<(Place, Option<W>)>,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { joined: 0, gaps: 0, waiters: VecDeque::new() }
    }
}

impl<W> Queue<W> {
    /// Adds the waiter of a call that was told [`Step::Queue`](crate::Step::Queue).
    pub fn join(&mut self, waiter: W) -> Place {
        self.joined += 1;
        self.waiters.push_back((Place(self.joined), Some(waiter)));
        Place(self.joined)
    }

    /// Takes a waiter out, unless it has been served.
    pub fn leave(&mut self, Place(place): Place) -> Option<W> {
        self.take(self.waiters.binary_search_by_key(&place, |(Place(other), _)| *other).ok()?)
    }

    fn take(&mut self, index: usize) -> Option<W> {
        let waiter = self.waiters.get_mut(index)?.1.take()?;
        self.gaps += 1;
        while let Some((_, None)) = self.waiters.front() {
            self.waiters.pop_front();
            self.gaps -= 1;
        }
        // Behind a waiter that stays, those that come and go would pile up.
        if self.gaps > self.waiters.len() / 2 {
            self.waiters.retain(|(_, waiter)| waiter.is_some());
            self.gaps = 0;
        }
        Some(waiter)
    }

    /// The waiter whose turn is next.
    pub fn front(&self) -> Option<&W> {
        self.waiters.front()?.1.as_ref()
    }

    /// Whether nobody waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// The next waiter with its slot, if one is free. Call it until `None` after every input to the policy.
    pub fn serve(&mut self, policy: &mut Policy, now: Nanos) -> Option<(W, Slot)> {
        self.front()?;
        let slot = policy.offer_slot(now)?;
        Some((self.take(0)?, slot))
    }
}
