//! The order in which waiting calls get their bulkhead slots.

use std::collections::VecDeque;

use crate::{Nanos, Policy, Slot};

/// A waiter's place in a [`Queue`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(usize);

/// Waiters, first come first served. `W` is whatever the host needs to wake one: an id, a waker.
///
/// The policy only counts its waiters, so that several workers can share it while each keeps a queue.
#[derive(Debug)]
pub struct Queue<W> {
    first: usize,
    /// Those that left leave a gap, which keeps every other place valid. The front is never a gap.
    waiters: VecDeque<Option<W>>,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        Self { first: 0, waiters: VecDeque::new() }
    }
}

impl<W> Queue<W> {
    /// Adds the waiter of a call that was told [`Step::Queue`](crate::Step::Queue).
    pub fn join(&mut self, waiter: W) -> Place {
        self.waiters.push_back(Some(waiter));
        Place(self.first.wrapping_add(self.waiters.len() - 1))
    }

    /// Takes a waiter out, unless it has been served.
    pub fn leave(&mut self, Place(place): Place) -> Option<W> {
        let waiter = self.waiters.get_mut(place.wrapping_sub(self.first))?.take();
        while let Some(None) = self.waiters.front() {
            self.waiters.pop_front();
            self.first = self.first.wrapping_add(1);
        }
        waiter
    }

    /// The waiter whose turn is next.
    pub fn front(&self) -> Option<&W> {
        self.waiters.front()?.as_ref()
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
        Some((self.leave(Place(self.first))?, slot))
    }
}
