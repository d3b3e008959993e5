//! One tokio timer for all the time limits of a thread that are still far off.
//!
//! Setting and clearing a tokio timer takes a lock that every worker shares, and costs more than the rest of
//! a call. Nearly all calls end long before their limit. So a call only leaves its waker in a table of its
//! thread's. A task sleeps until the table's earliest alarm, and wakes the calls whose time is then [`NEAR`];
//! those set timers of their own. The task ends when it finds the table empty.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::time::{Sleep, sleep_until};
use tripline::Nanos;

use super::process_time;
use crate::shared::wake_all;

/// Alarms this close together ring as one, so that a table is searched at most forty times a second.
pub(super) const NEAR: Nanos = Nanos::from_millis(25);
/// A call that finds no free place in two tries sets a timer of its own.
const PLACES: usize = 1_024;
const FREE: u64 = 0;

/// A table is never freed, so that an alarm can point to it with no count of references. One that is out of use
/// waits in [`SPARE_TABLES`] for the next thread.
struct Table {
    /// When each place's alarm is due. Freeing a place takes no lock, so its waker stays until the place is
    /// taken again or the table is searched.
    due: [AtomicU64; PLACES],
    locked: Mutex<Wakers>,
}

struct Wakers {
    /// A taken place has none once its alarm has rung.
    by_place: Box<[Option<Waker>; PLACES]>,
    next_place: usize,
    /// [`Nanos::NEVER`] if there is no task.
    next_search: Nanos,
    task: Option<Waker>,
}

/// The use of a table by one thread in one runtime. The thread and the table's task share it.
struct Lease {
    table: &'static Table,
    runtime: runtime::Id,
    is_multi_thread: bool,
}

static SPARE_TABLES: Mutex<Vec<&'static Table>> = Mutex::new(Vec::new());

thread_local! {
    static LEASE: RefCell<Option<Arc<Lease>>> = const { RefCell::new(None) };
}

/// A place in a table, which dropping frees.
pub(super) struct Alarm {
    table: &'static Table,
    place: usize,
}

impl Alarm {
    /// Wakes `waker` at the process time `due`, or up to [`NEAR`] earlier. Gives `None` outside a tokio runtime,
    /// or if there is no room.
    #[inline]
    pub fn set(due: Nanos, waker: &Waker) -> Option<Self> {
        let table = LEASE.try_with(Lease::table_of_thread).ok()??;
        let is_free = |place: usize| table.due[place].load(Relaxed) == FREE;
        let mut locked = table.locked.lock();
        // A task goes back to the same place, where its waker from the last call saves a clone.
        let mut place = usual_place(waker);
        if !is_free(place) {
            place = (locked.next_place + 1) % PLACES;
            locked.next_place = place;
            if !is_free(place) {
                return None;
            }
        }
        table.due[place].store(due.0, Relaxed);
        let former = locked.put(place, waker);
        let is_earliest = due < locked.next_search;
        // Dropping a waker can drop a task with alarms of its own, so the lock is released first.
        drop(locked);
        let alarm = Self { table, place };
        let alarm = if is_earliest { alarm.search_at(due) } else { Some(alarm) };
        drop(former);
        alarm
    }

    #[cold]
    fn search_at(self, due: Nanos) -> Option<Self> {
        let runtime = Handle::try_current().ok()?;
        let lease = LEASE.with_borrow(Clone::clone)?;
        if runtime.id() != lease.runtime {
            LEASE.take();
            return None;
        }
        // It is made here so that a runtime without timers panics in the call, and not unseen in the task.
        let sleep = Box::pin(sleep_until(process_time::instant_at(due)));
        let mut locked = self.table.locked.lock();
        let has_task = locked.next_search != Nanos::NEVER;
        locked.next_search = locked.next_search.min(due);
        let task = locked.task.take();
        drop(locked);
        if has_task {
            wake_all(task);
        } else {
            let mut ringer = Ringer { lease, sleep, has_ended: false };
            runtime.spawn(poll_fn(move |cx| ringer.poll(cx)));
        }
        Some(self)
    }

    /// Whether the alarm has yet to ring. If so, it will wake `waker`.
    pub fn is_waiting(&self, waker: &Waker) -> bool {
        let mut locked = self.table.locked.lock();
        if locked.by_place[self.place].is_none() {
            return false;
        }
        let former = locked.put(self.place, waker);
        drop(locked);
        drop(former);
        true
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        self.table.due[self.place].store(FREE, Relaxed);
    }
}

impl Wakers {
    /// Gives the waker that was replaced, if any was.
    #[inline]
    fn put(&mut self, place: usize, waker: &Waker) -> Option<Waker> {
        match &mut self.by_place[place] {
            Some(known) if known.will_wake(waker) => None,
            known => known.replace(waker.clone()),
        }
    }
}

/// Spreads the addresses of tasks over the places, by Fibonacci hashing.
#[inline]
fn usual_place(waker: &Waker) -> usize {
    let hash = (waker.data().addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (hash >> (u64::BITS - PLACES.ilog2())) as usize
}

impl Lease {
    #[inline]
    fn table_of_thread(own: &RefCell<Option<Arc<Self>>>) -> Option<&'static Table> {
        // Asking for the runtime writes to a count that all its workers share, and a worker keeps its runtime.
        match &*own.borrow() {
            Some(lease) if lease.is_multi_thread && process_time::is_worker_thread() => {
                return Some(lease.table);
            }
            _ => {}
        }
        Self::table_in_current_runtime(own)
    }

    fn table_in_current_runtime(own: &RefCell<Option<Arc<Self>>>) -> Option<&'static Table> {
        let runtime = Handle::try_current().ok()?;
        if own.borrow().as_ref().is_none_or(|lease| lease.runtime != runtime.id()) {
            let table = SPARE_TABLES.lock().pop().unwrap_or_else(Table::leak_new);
            let is_multi_thread = runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
            own.replace(Some(Arc::new(Self { table, runtime: runtime.id(), is_multi_thread })));
        }
        own.borrow().as_ref().map(|lease| lease.table)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        SPARE_TABLES.lock().push(self.table);
    }
}

impl Table {
    #[cold]
    fn leak_new() -> &'static Self {
        let by_place = Box::new([const { None }; PLACES]);
        let locked = Mutex::new(Wakers { by_place, next_place: 0, next_search: Nanos::NEVER, task: None });
        Box::leak(Box::new(Self { due: [const { AtomicU64::new(FREE) }; PLACES], locked }))
    }

    /// Rings the alarms that are due by `horizon`, and gives the time of the next search.
    fn search(&self, horizon: Nanos) -> Nanos {
        let mut ringing = Vec::new();
        let mut stale = Vec::new();
        let mut next_search = Nanos::NEVER;
        let mut locked = self.locked.lock();
        for (due, waker) in self.due.iter().zip(&mut *locked.by_place).filter(|(_, waker)| waker.is_some()) {
            match due.load(Relaxed) {
                FREE => stale.extend(waker.take()),
                due if Nanos(due) <= horizon => ringing.extend(waker.take()),
                due => next_search = next_search.min(Nanos(due)),
            }
        }
        locked.next_search = next_search;
        stale.extend(locked.task.take());
        drop(locked);
        wake_all(ringing);
        next_search
    }
}

/// The task that searches a table.
struct Ringer {
    lease: Arc<Lease>,
    sleep: Pin<Box<Sleep>>,
    has_ended: bool,
}

impl Ringer {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let table = self.lease.table;
        while !self.has_ended {
            let mut locked = table.locked.lock();
            locked.task = Some(cx.waker().clone());
            let next_search = locked.next_search;
            drop(locked);
            self.sleep.as_mut().reset(process_time::instant_at(next_search));
            ready!(self.sleep.as_mut().poll(cx));
            self.has_ended = table.search(process_time::now().max(next_search) + NEAR) == Nanos::NEVER;
        }
        Poll::Ready(())
    }
}

impl Drop for Ringer {
    /// The runtime is shutting down. A call that outlives it sets a timer of its own when it is next polled.
    fn drop(&mut self) {
        if !self.has_ended {
            self.lease.table.search(Nanos::NEVER);
        }
    }
}
