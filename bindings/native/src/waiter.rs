//! How a bulkhead slot reaches a call that waits for it, be it a thread or a task.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use tripline::Slot;

use crate::sync::{Mutex, lock, park, thread};

#[derive(Default)]
pub(crate) struct Waiter(Mutex<Mail>);

#[derive(Default)]
struct Mail {
    slot: Option<Slot>,
    waker: Option<Waker>,
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Waiter {
    /// Leaves the slot here. The policy's lock must be held, so that the call cannot give up in between.
    /// Wake the call once it is not: a waker may run anything.
    pub fn deliver(&self, slot: Slot) -> Option<Waker> {
        let mut mail = lock(&self.0);
        mail.slot = Some(slot);
        mail.waker.take()
    }

    /// Offers the slot, if it is here, to `accept`, and keeps it if that gives it back.
    pub fn offer<T>(&self, accept: impl FnOnce(Slot) -> Result<T, Slot>) -> Option<T> {
        let mut mail = lock(&self.0);
        accept(mail.slot.take()?).map_err(|slot| mail.slot = Some(slot)).ok()
    }

    pub fn take(&self) -> Option<Slot> {
        lock(&self.0).slot.take()
    }

    /// Whether the slot is here. If not, `waker` is woken when it comes.
    pub fn has_slot(&self, waker: &Waker) -> bool {
        let mut mail = lock(&self.0);
        let has_slot = mail.slot.is_some();
        if !has_slot && !mail.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            mail.waker = Some(waker.clone());
        }
        has_slot
    }

    /// Blocks until the slot comes, or gives `false` after `patience`.
    pub fn block(&self, patience: Duration) -> bool {
        let (start, waker) = (Instant::now(), Arc::new(Unpark(thread::current())).into());
        while !self.has_slot(&waker) {
            match patience.saturating_sub(start.elapsed()) {
                Duration::ZERO => return false,
                left => park(left),
            }
        }
        true
    }
}
