//! One tokio timer for all the time limits of a thread that are still far off.
//!
//! Setting and clearing a tokio timer takes a lock that every worker shares, and costs more than the rest of
//! a call. Nearly all calls end long before their limit. So a call only leaves its waker in a table of its
//! thread's. A task sleeps until the table's earliest alarm, and wakes the calls whose time is then [`NEAR`];
//! those set timers of their own. The task ends when it finds the table empty.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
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

/// A table is never freed, so that an alarm can point to it with no count of references. One that its thread has
/// left waits in [`SPARE_TABLES`] for the next, so there are only as many as threads have used at one time.
struct Table {
    places: [Place; PLACES],
    /// It is written under the lock. It is [`Nanos::NEVER`] if there is no task, and during a search.
    next_search: AtomicU64,
    locked: Mutex<Wakers>,
}

/// Freeing a place takes no lock, so its waker stays until the place is taken again or the table is searched.
#[derive(Default)]
struct Place {
    due: AtomicU64,
    /// The [`identity`] of the place's waker, or zeros if it has none. It is written under the lock.
    waker: [AtomicUsize; 2],
}

struct Wakers {
    /// A taken place has none once its alarm has rung.
    by_place: Box<[Option<Waker>; PLACES]>,
    next_place: usize,
    task: Option<Waker>,
}

/// The use of a table by one thread in one runtime. Only that thread takes places in it.
struct Lease {
    table: &'static Table,
    runtime: runtime::Id,
    is_multi_thread: bool,
}

/// Each is listed with its last runtime, in which its task may still run.
static SPARE_TABLES: Mutex<Vec<(&'static Table, runtime::Id)>> = Mutex::new(Vec::new());

thread_local! {
    static LEASE: RefCell<Option<Lease>> = const { RefCell::new(None) };
}

/// A place in a table, which dropping frees.
pub(super) struct Alarm {
    table: &'static Table,
    index: usize,
}

impl Alarm {
    /// Wakes `waker` at the process time `due`, or up to [`NEAR`] earlier. Gives `None` outside a tokio runtime,
    /// or if there is no room.
    #[inline]
    pub fn set(due: Nanos, waker: &Waker) -> Option<Self> {
        let table = LEASE.try_with(Lease::table_of_thread).ok()??;
        // A task goes back to the same place, where its last call may have left its waker.
        let mut index = usual_place(waker);
        if !table.places[index].is_free() {
            index = table.next_free_place()?;
        }
        let alarm = Self { table, index };
        let place = &table.places[index];
        // Either a search sees this time, or the reading that follows sees that the search has begun.
        place.due.store(due.0, SeqCst);
        if due.0 >= table.next_search.load(SeqCst) && place.holds(waker) {
            return Some(alarm);
        }
        alarm.set_under_lock(due, waker)
    }

    fn set_under_lock(self, due: Nanos, waker: &Waker) -> Option<Self> {
        let mut locked = self.table.locked.lock();
        let former = self.table.put(&mut locked, self.index, Some(waker.clone()));
        let is_earliest = due < self.table.next_search();
        // Dropping a waker can drop a task with alarms of its own, so the lock is released first.
        drop(locked);
        let alarm = if is_earliest { self.search_at(due) } else { Some(self) };
        drop(former);
        alarm
    }

    #[cold]
    fn search_at(self, due: Nanos) -> Option<Self> {
        let runtime = Handle::try_current().ok()?;
        if LEASE.with_borrow(|lease| lease.as_ref().is_none_or(|lease| lease.runtime != runtime.id())) {
            LEASE.take();
            return None;
        }
        // It is made here so that a runtime without timers panics in the call, and not unseen in the task.
        let sleep = Box::pin(sleep_until(process_time::instant_at(due).into()));
        let mut locked = self.table.locked.lock();
        let has_task = self.table.next_search() != Nanos::NEVER;
        self.table.next_search.fetch_min(due.0, SeqCst);
        let task = locked.task.take();
        drop(locked);
        if has_task {
            wake_all(task);
        } else {
            let mut ringer = Ringer { table: self.table, sleep, has_ended: false };
            runtime.spawn(poll_fn(move |cx| ringer.poll(cx)));
        }
        Some(self)
    }

    /// Whether the alarm has yet to ring, and would wake `waker`.
    pub fn will_wake(&self, waker: &Waker) -> bool {
        self.table.places[self.index].holds(waker)
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        self.table.places[self.index].due.store(FREE, Relaxed);
    }
}

impl Place {
    #[inline]
    fn is_free(&self) -> bool {
        self.due.load(Relaxed) == FREE
    }

    #[inline]
    fn holds(&self, waker: &Waker) -> bool {
        self.waker.each_ref().map(|half| half.load(Relaxed)) == identity(waker)
    }
}

/// What [`Waker::will_wake`] compares.
#[inline]
fn identity(waker: &Waker) -> [usize; 2] {
    [waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()]
}

/// Spreads the addresses of tasks over the places, by Fibonacci hashing.
#[inline]
fn usual_place(waker: &Waker) -> usize {
    let hash = (waker.data().addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (hash >> (u64::BITS - PLACES.ilog2())) as usize
}

impl Lease {
    #[inline]
    fn table_of_thread(own: &RefCell<Option<Self>>) -> Option<&'static Table> {
        // Asking for the runtime writes to a count that all its workers share, and a worker keeps its runtime.
        match &*own.borrow() {
            Some(lease) if lease.is_multi_thread && process_time::is_worker_thread() => {
                return Some(lease.table);
            }
            _ => {}
        }
        Self::table_in_current_runtime(own)
    }

    fn table_in_current_runtime(own: &RefCell<Option<Self>>) -> Option<&'static Table> {
        let runtime = Handle::try_current().ok()?;
        if own.borrow().as_ref().is_none_or(|lease| lease.runtime != runtime.id()) {
            let table = Table::take_spare(runtime.id()).unwrap_or_else(Table::leak_new);
            let is_multi_thread = runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
            own.replace(Some(Self { table, runtime: runtime.id(), is_multi_thread }));
        }
        own.borrow().as_ref().map(|lease| lease.table)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        SPARE_TABLES.lock().push((self.table, self.runtime));
    }
}

impl Table {
    #[cold]
    fn leak_new() -> &'static Self {
        let by_place = Box::new([const { None }; PLACES]);
        Box::leak(Box::new(Self {
            places: std::array::from_fn(|_| Place::default()),
            next_search: AtomicU64::new(Nanos::NEVER.0),
            locked: Mutex::new(Wakers { by_place, next_place: 0, task: None }),
        }))
    }

    /// A table whose task runs in another runtime will not do, because nothing may be driving that one.
    fn take_spare(runtime: runtime::Id) -> Option<&'static Self> {
        let mut spares = SPARE_TABLES.lock();
        let index = spares.iter().position(|(table, last)| *last == runtime || !table.has_task())?;
        Some(spares.swap_remove(index).0)
    }

    fn has_task(&self) -> bool {
        let _no_search = self.locked.lock();
        self.next_search() != Nanos::NEVER
    }

    fn next_search(&self) -> Nanos {
        Nanos(self.next_search.load(Relaxed))
    }

    fn next_free_place(&self) -> Option<usize> {
        let mut locked = self.locked.lock();
        locked.next_place = (locked.next_place + 1) % PLACES;
        self.places[locked.next_place].is_free().then_some(locked.next_place)
    }

    /// Sets a place's waker, and gives the one that it had.
    fn put(&self, locked: &mut Wakers, index: usize, waker: Option<Waker>) -> Option<Waker> {
        for (half, value) in self.places[index].waker.iter().zip(waker.as_ref().map_or([0; 2], identity)) {
            half.store(value, Relaxed);
        }
        std::mem::replace(&mut locked.by_place[index], waker)
    }

    /// Rings the alarms that are due by `horizon`, and gives the time of the next search.
    fn search(&self, horizon: Nanos) -> Nanos {
        let mut ringing = Vec::new();
        let mut stale = Vec::new();
        let mut next_search = Nanos::NEVER;
        let mut locked = self.locked.lock();
        self.next_search.store(Nanos::NEVER.0, SeqCst);
        for (index, place) in self.places.iter().enumerate() {
            match place.due.load(SeqCst) {
                _ if locked.by_place[index].is_none() => {}
                FREE => stale.extend(self.put(&mut locked, index, None)),
                due if Nanos(due) <= horizon => ringing.extend(self.put(&mut locked, index, None)),
                due => next_search = next_search.min(Nanos(due)),
            }
        }
        self.next_search.store(next_search.0, SeqCst);
        stale.extend(locked.task.take());
        drop(locked);
        wake_all(ringing);
        next_search
    }
}

/// The task that searches a table.
struct Ringer {
    table: &'static Table,
    sleep: Pin<Box<Sleep>>,
    has_ended: bool,
}

impl Ringer {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let table = self.table;
        while !self.has_ended {
            let mut locked = table.locked.lock();
            locked.task = Some(cx.waker().clone());
            let next_search = table.next_search();
            drop(locked);
            self.sleep.as_mut().reset(process_time::instant_at(next_search).into());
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
            self.table.search(Nanos::NEVER);
        }
    }
}
