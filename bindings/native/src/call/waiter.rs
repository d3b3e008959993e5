//! Ends the wait of a thread or a task early, as when a bulkhead slot comes free for it.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use slab::Slab;
use web_time::Instant;

use crate::sync::{Mutex, lock, park, thread};

#[derive(Default)]
pub(crate) struct Waiter(Mutex<Signal>);

#[derive(Default)]
struct Signal {
    is_notified: bool,
    waker: Option<Waker>,
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The waiters of the calls that a drain must wake.
pub(crate) type Sleepers = Slab<Arc<Waiter>>;

/// A call's waiter, which is made when the call first waits, and its place among the policy's [`Sleepers`].
#[derive(Default)]
pub(crate) struct Sleeper {
    waiter: Option<Arc<Waiter>>,
    place: Option<usize>,
}

impl Sleeper {
    #[inline]
    pub fn waiter(&self) -> Option<&Waiter> {
        self.waiter.as_deref()
    }

    pub fn share_waiter(&mut self) -> Arc<Waiter> {
        Arc::clone(self.waiter.get_or_insert_default())
    }

    pub fn join(&mut self, sleepers: &mut Sleepers) {
        self.place = Some(sleepers.insert(self.share_waiter()));
    }

    #[inline]
    pub fn leave(&mut self, sleepers: &mut Sleepers) {
        if let Some(place) = self.place.take() {
            sleepers.remove(place);
        }
    }
}

impl Waiter {
    /// Ends the wait. Wake the waker that this gives once the policy's lock is released.
    #[must_use]
    pub fn notify(&self) -> Option<Waker> {
        let mut signal = lock(&self.0);
        signal.is_notified = true;
        signal.waker.take()
    }

    /// Takes a notification, if there is one. If not, the next one wakes `waker`.
    pub fn take_notification(&self, waker: &Waker) -> bool {
        let mut signal = lock(&self.0);
        if !signal.is_notified && !signal.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            signal.waker = Some(waker.clone());
        }
        std::mem::take(&mut signal.is_notified)
    }

    /// Blocks until a notification comes, or gives `false` after `patience`.
    pub fn block(&self, patience: Duration) -> bool {
        let start = Instant::now();
        let waker = Arc::new(Unpark(thread::current())).into();
        while !self.take_notification(&waker) {
            match patience.saturating_sub(start.elapsed()) {
                Duration::ZERO => return false,
                left => park(left),
            }
        }
        true
    }
}
