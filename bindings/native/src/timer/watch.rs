//! Alarms for time limits that are still far off, which nearly all calls never come close to.
//!
//! Setting and clearing a tokio timer takes a lock that every worker shares, and costs more than the rest of
//! a call. So a call first leaves its waker in a table of its thread's. One background thread looks through
//! the tables while calls are running, and wakes those whose time is [`NEAR`]; only they set a real timer.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use tripline::Nanos;

use crate::clock::Counter;
use crate::sync::seat;

/// Several rounds, so that a watcher that is late does not make a timeout late.
pub(super) const NEAR: Nanos = Nanos::from_millis(100);
const ROUND: Duration = Duration::from_millis(25);
/// A call that finds its place taken sets a real timer at once.
const PLACES: usize = 512;
const FREE: u64 = 0;

#[derive(Default)]
struct Place {
    time: AtomicU64,
    waker: AtomicWaker,
}

#[repr(align(128))]
struct Table([Place; PLACES]);

static TABLES: LazyLock<Box<[Table]>> =
    LazyLock::new(|| (0..seat::count()).map(|_| Table(std::array::from_fn(|_| Place::default()))).collect());

/// `None` if the system would not start a thread.
static WATCHER: LazyLock<Option<Thread>> = LazyLock::new(|| {
    let watcher = thread::Builder::new().name("tripline-watch".into()).spawn(watch).ok()?;
    Some(watcher.thread().clone())
});

static IS_PARKED: AtomicBool = AtomicBool::new(false);

fn watch() {
    loop {
        thread::sleep(ROUND);
        if !ring_near_alarms() {
            // Either the second look sees a new alarm, or its owner sees the flag.
            IS_PARKED.store(true, SeqCst);
            if !ring_near_alarms() {
                thread::park();
            }
            IS_PARKED.store(false, SeqCst);
        }
    }
}

/// Gives whether any alarm is set. One rings in every round until it is dropped, so no race can lose it.
fn ring_near_alarms() -> bool {
    let (horizon, mut is_any_set) = (Counter::get().now() + NEAR, false);
    for place in TABLES.iter().flat_map(|table| &table.0) {
        let time = place.time.load(SeqCst);
        is_any_set |= time != FREE;
        if time != FREE && Nanos(time) <= horizon {
            // Other calls' timeouts must outlive an executor that panics.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| place.waker.wake()));
        }
    }
    is_any_set
}

/// A place in a table, which dropping frees.
pub(super) struct Alarm(&'static Place);

impl Alarm {
    /// An alarm for a `time` on the [`Counter`] that is not yet near, if there is room for one.
    #[inline]
    pub fn set(time: Nanos) -> Option<Self> {
        thread_local! {
            static NEXT: Cell<usize> = const { Cell::new(0) };
        }
        let (watcher, tables) = (WATCHER.as_ref()?, &**TABLES);
        let place = &tables[seat::current() & (tables.len() - 1)].0[NEXT.replace((NEXT.get() + 1) % PLACES)];
        place.time.compare_exchange(FREE, time.0, SeqCst, Relaxed).ok()?;
        if IS_PARKED.load(SeqCst) && IS_PARKED.swap(false, SeqCst) {
            watcher.unpark();
        }
        Some(Self(place))
    }

    #[inline]
    pub fn wakes(&self, waker: &Waker) {
        self.0.waker.register(waker);
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        self.0.waker.take();
        self.0.time.store(FREE, Release);
    }
}
