//! How a bulkhead slot reaches a call that waits for it, be it a thread or a task.

use std::sync::PoisonError;
use std::task::Waker;
use std::time::Duration;

use tripline::Slot;

use crate::sync::{Condvar, Mutex, lock};

#[derive(Default)]
pub(crate) struct Waiter {
    mail: Mutex<Mail>,
    delivered: Condvar,
}

#[derive(Default)]
struct Mail {
    slot: Option<Slot>,
    waker: Option<Waker>,
}

impl Waiter {
    /// Leaves the slot here. The policy's lock must be held, so that the call cannot give up in between.
    pub fn deliver(&self, slot: Slot) {
        lock(&self.mail).slot = Some(slot);
    }

    /// Tells the call of a delivery. The policy's lock must not be held: a waker may run anything.
    pub fn wake(&self) {
        let waker = lock(&self.mail).waker.take();
        waker.map_or_else(|| self.delivered.notify_one(), Waker::wake);
    }

    pub fn take(&self) -> Option<Slot> {
        lock(&self.mail).slot.take()
    }

    /// Blocks for at most `patience`, or less for no reason. Gives whether it was all used up.
    pub fn block(&self, patience: Duration) -> bool {
        let mail = lock(&self.mail);
        mail.slot.is_none()
            && self
                .delivered
                .wait_timeout(mail, patience)
                .unwrap_or_else(PoisonError::into_inner)
                .1
                .timed_out()
    }

    /// Whether the slot is here. If not, `waker` is woken when it comes.
    #[cfg(feature = "tokio")]
    pub fn has_slot(&self, waker: &Waker) -> bool {
        let mut mail = lock(&self.mail);
        mail.waker = mail.slot.is_none().then(|| waker.clone());
        mail.slot.is_some()
    }
}
