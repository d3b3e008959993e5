//! Keeps the calls that wait for permits in order, and wakes the first if its permits come early.

use crate::base::time::Nanos;
use crate::engine::call::Call;
use crate::engine::policy::Policy;
use crate::engine::wait_list::WaitList;
use crate::parts::part::Part;
use crate::parts::rate_limiter::Waiter;

#[derive(Debug)]
struct Entry<W> {
    waiter: Waiter,
    /// When the call looks at the limiters by itself.
    wake_at: Nanos,
    /// `None` from when the call is woken until its next input.
    wake: Option<W>,
}

#[derive(Debug)]
pub(super) struct PermitQueue<W> {
    entries: WaitList<Entry<W>>,
}

impl<W> Default for PermitQueue<W> {
    fn default() -> Self {
        Self { entries: WaitList::default() }
    }
}

impl<W> PermitQueue<W> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn before_input(&mut self, call: &mut Call) {
        call.has_driver = true;
        let Some(place) = call.permit_place else { return };
        let is_behind = self.entries.first().is_some_and(|(first, _)| *first != place);
        let is_woken = self.entries.get_mut(place).is_some_and(|entry| entry.wake.is_none());
        call.note_place(is_behind, is_woken);
    }

    /// Gives `call` a place if it waits for permits, and takes its place away if it no longer does.
    #[inline]
    pub fn after_input(&mut self, call: &mut Call, make_wake: impl FnOnce() -> Option<W>) {
        let Some((waiter, wake_at)) = call.awaiting_permits() else {
            if let Some(place) = call.permit_place.take() {
                self.entries.leave(place);
            }
            return;
        };
        let entry = Entry { waiter, wake_at, wake: make_wake() };
        match call.permit_place.and_then(|place| self.entries.get_mut(place)) {
            Some(known) => *known = entry,
            None => call.permit_place = Some(self.entries.join(waiter.rank, entry)),
        }
    }

    /// The first call, if its turn has moved forward: a call ahead has gone, a cost was lower, or a limit rose.
    #[inline]
    pub fn next_to_wake(&mut self, policy: &mut Policy) -> Option<W> {
        if self.entries.is_empty() {
            return None;
        }
        let first = self.entries.get_mut(self.entries.first()?.0)?;
        first.wake.as_ref()?;
        let is_early = policy.with_parts(|parts, cx| {
            let shared = &mut parts.shared;
            shared.limiters.catch_up(cx);
            // A full bulkhead would refuse this call, and then each one behind it in turn.
            let has_slot = first.waiter.holds_slot()
                || shared.bulkhead.free_slots(first.waiter.priority, cx.settings) > 0;
            has_slot && shared.limiters.turn_of(&first.waiter, cx.settings, cx.now) < first.wake_at
        });
        if is_early { first.wake.take() } else { None }
    }
}
