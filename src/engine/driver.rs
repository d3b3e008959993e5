//! Keeps the calls that wait for permits or a bulkhead slot in order, and says which to wake.

use std::collections::VecDeque;

use crate::base::priority::Priority;
use crate::engine::call::{Call, Step};
use crate::engine::permit_queue::PermitQueue;
use crate::engine::policy::Policy;
use crate::engine::wait_list::{Place, WaitList};
use crate::parts::bulkhead::Slot;

/// The waiters of one policy: by priority, then first come first served. `W` is whatever the host needs to wake a
/// call, such as an id or a waker.
///
/// The host gives each input to a call through [`drive`](Self::drive). After every input to the policy, it wakes
/// the calls that [`next_to_wake`](Self::next_to_wake) names, and polls each.
///
/// The policy itself only counts its waiters, so that several workers can share it while each keeps a driver.
#[derive(Debug)]
pub struct Driver<W> {
    awaiting_slots: WaitList<(Priority, W)>,
    /// What each call that was woken gets at its next input.
    woken: VecDeque<(Place, Slot)>,
    awaiting_permits: PermitQueue<W>,
}

impl<W> Default for Driver<W> {
    fn default() -> Self {
        Self {
            awaiting_slots: WaitList::default(),
            woken: VecDeque::new(),
            awaiting_permits: PermitQueue::default(),
        }
    }
}

impl<W> Driver<W> {
    /// Gives `call` one input, such as a poll or a cancellation. `waiter` is made only if the call joins the queue.
    #[inline]
    pub fn drive<T>(
        &mut self,
        call: &mut Call,
        waiter: impl FnOnce() -> W,
        input: impl FnOnce(&mut Call) -> T,
    ) -> T {
        if let Some(slot) = call.place.and_then(|place| self.take_woken(place)) {
            call.place = None;
            call.leave_queue(slot);
        }
        self.awaiting_permits.before_input(call);
        let answer = input(call);
        // A call waits for permits or for a slot, never for both, so at most one queue needs the waiter.
        let mut waiter = Some(waiter);
        self.awaiting_permits.after_input(call, || waiter.take().map(|make| make()));
        self.follow(call, || waiter.map(|make| make()));
        answer
    }

    /// The next call whose wait is over, because it has a slot or has lost its place to a call of higher priority,
    /// or whose permits come sooner than it expects. A call that waits for permits was told [`Step::Sleep`].
    #[inline]
    pub fn next_to_wake(&mut self, policy: &mut Policy) -> Option<W> {
        self.next_for_slot(policy).or_else(|| self.awaiting_permits.next_to_wake(policy))
    }

    #[inline]
    fn next_for_slot(&mut self, policy: &mut Policy) -> Option<W> {
        let &(first, (priority, _)) = self.awaiting_slots.first()?;
        let now = policy.now();
        let (bulkhead, settings) = policy.bulkhead_and_settings();
        let (place, slot) = match bulkhead.serve(priority, settings, now) {
            Some(slot) => (first, slot),
            None if bulkhead.is_overfull(settings) => {
                let &(last, (priority, _)) = self.awaiting_slots.last()?;
                (last, bulkhead.displace(priority, settings)?)
            }
            None => return None,
        };
        self.woken.push_back((place, slot));
        self.awaiting_slots.leave(place).map(|(_, waiter)| waiter)
    }

    /// Calls mostly wake in the order in which they were woken, so the search is short.
    #[inline]
    fn take_woken(&mut self, place: Place) -> Option<Slot> {
        let woken = if self.woken.front()?.0 == place {
            self.woken.pop_front()
        } else {
            self.woken.remove(self.woken.iter().position(|(woken, _)| *woken == place)?)
        };
        woken.map(|(_, slot)| slot)
    }

    /// Whether no call waits.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.awaiting_slots.is_empty() && self.awaiting_permits.is_empty()
    }

    /// Gives `call` a place if it has joined the queue, and takes its place away if it has left.
    ///
    /// [`drive`](Self::drive) does this. A host that may have to try an input several times calls it after the
    /// last try, and serves its [`first`](Self::first) and [`last`](Self::last) waiter with [`Call::try_leave_queue`].
    #[inline]
    pub fn track(&mut self, call: &mut Call, waiter: impl FnOnce() -> W) {
        self.follow(call, || Some(waiter()));
    }

    #[inline]
    fn follow(&mut self, call: &mut Call, waiter: impl FnOnce() -> Option<W>) {
        match (call.queued_as(), call.place) {
            (Some(priority), None) => {
                let Some(waiter) = waiter() else { return };
                call.place = Some(self.awaiting_slots.join(priority.rank() as u8, (priority, waiter)));
            }
            (None, Some(place)) => {
                self.awaiting_slots.leave(place);
                call.place = None;
            }
            _ => {}
        }
    }

    /// The waiter that gets the next free slot.
    pub fn first(&self) -> Option<&W> {
        self.awaiting_slots.first().map(|(_, (_, waiter))| waiter)
    }

    /// The waiter that a full queue gives up first.
    pub fn last(&self) -> Option<&W> {
        self.awaiting_slots.last().map(|(_, (_, waiter))| waiter)
    }
}

impl Call {
    /// Takes a free slot, or gives up the call's place to a call of higher priority, and gives the step that
    /// follows. `None` if the call must go on waiting. See [`Driver::track`].
    pub fn try_leave_queue(&mut self, policy: &mut Policy) -> Option<Step> {
        let priority = self.queued_as()?;
        let now = policy.now();
        let (bulkhead, settings) = policy.bulkhead_and_settings();
        let slot =
            bulkhead.serve(priority, settings, now).or_else(|| bulkhead.displace(priority, settings))?;
        self.leave_queue(slot);
        Some(self.poll(policy, now))
    }
}
