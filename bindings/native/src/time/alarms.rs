//! One tokio timer for all the time limits of a thread that are still far off.
//!
//! Setting and clearing a tokio timer takes a lock that every worker shares, and costs more than the rest of
//! a call. Nearly all calls end long before their limit. So a call only leaves its waker in a table of its
//! thread's. A task sleeps until the table's earliest alarm, and wakes the calls whose time is then [`NEAR`];
//! those set timers of their own. The task ends when it finds the table empty.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slab::Slab;
use tokio::runtime::{self, Handle};
use tokio::time::{Sleep, sleep_until};

/// Alarms this close together ring as one, so that a table is searched at most forty times a second.
pub(super) const NEAR: Duration = Duration::from_millis(25);

#[derive(Default)]
struct Table {
    alarms: Slab<Entry>,
    /// When the task next searches the table; `None` if there is no task.
    next_search: Option<Instant>,
    task: Option<Waker>,
}

struct Entry {
    due: Instant,
    /// `None` once the alarm has rung.
    waker: Option<Waker>,
}

type SharedTable = Arc<Mutex<Table>>;

thread_local! {
    /// This thread's table, with the runtime that runs its task.
    static TABLE: RefCell<Option<(runtime::Id, SharedTable)>> = const { RefCell::new(None) };
}

/// An entry in a table. Dropping it removes the entry.
pub(super) struct Alarm {
    table: SharedTable,
    index: usize,
}

impl Alarm {
    /// Wakes `waker` at `due`, or up to [`NEAR`] earlier. Gives `None` outside a tokio runtime.
    #[inline]
    pub fn set(due: Instant, waker: &Waker) -> Option<Self> {
        let runtime = Handle::try_current().ok()?;
        let table = TABLE.try_with(|own| table_for(&mut own.borrow_mut(), runtime.id())).ok()?;
        let entry = Entry { due, waker: Some(waker.clone()) };
        let mut locked = table.lock();
        let index = locked.alarms.insert(entry);
        let is_earliest = locked.next_search.is_none_or(|next| due < next);
        drop(locked);
        let alarm = Self { table, index };
        if is_earliest {
            alarm.search_at(due, &runtime);
        }
        Some(alarm)
    }

    #[cold]
    fn search_at(&self, due: Instant, runtime: &Handle) {
        // It is made here so that a runtime without timers panics in the call, and not unseen in the task.
        let sleep = Box::pin(sleep_until(due.into()));
        let mut table = self.table.lock();
        let earlier = table.next_search;
        table.next_search = Some(earlier.map_or(due, |earlier| earlier.min(due)));
        let task = table.task.take();
        drop(table);
        if earlier.is_none() {
            let mut ringer = Ringer { table: Arc::clone(&self.table), sleep, has_ended: false };
            runtime.spawn(poll_fn(move |cx| ringer.poll(cx)));
        } else if let Some(task) = task {
            task.wake();
        }
    }

    /// Whether the alarm has yet to ring. If so, it will wake `waker`.
    pub fn is_waiting(&self, waker: &Waker) -> bool {
        let mut table = self.table.lock();
        let Some(known) = &mut table.alarms[self.index].waker else { return false };
        if !known.will_wake(waker) {
            let former = std::mem::replace(known, waker.clone());
            drop(table);
            drop(former);
        }
        true
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        // Dropping a waker can drop a task with alarms of its own, so the lock is released first.
        let entry = self.table.lock().alarms.remove(self.index);
        drop(entry);
    }
}

#[inline]
fn table_for(own: &mut Option<(runtime::Id, SharedTable)>, runtime: runtime::Id) -> SharedTable {
    match own {
        Some((id, table)) if *id == runtime => Arc::clone(table),
        _ => Arc::clone(&own.insert((runtime, SharedTable::default())).1),
    }
}

impl Table {
    /// Takes the wakers of the alarms up to `horizon`, and plans the next search.
    fn ring(&mut self, horizon: Option<Instant>) -> Vec<Waker> {
        let mut wakers = Vec::new();
        self.next_search = None;
        for (_, entry) in self.alarms.iter_mut().filter(|(_, entry)| entry.waker.is_some()) {
            if horizon.is_none_or(|horizon| entry.due <= horizon) {
                wakers.extend(entry.waker.take());
            } else if self.next_search.is_none_or(|next| entry.due < next) {
                self.next_search = Some(entry.due);
            }
        }
        if self.alarms.is_empty() {
            // A burst of calls does not keep its memory.
            self.alarms = Slab::new();
        }
        wakers
    }
}

/// The task that rings a table's alarms.
struct Ringer {
    table: SharedTable,
    sleep: Pin<Box<Sleep>>,
    has_ended: bool,
}

impl Ringer {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.has_ended {
            let mut table = self.table.lock();
            table.task = Some(cx.waker().clone());
            let next_search = table.next_search.expect("only this task clears it").into();
            drop(table);
            if self.sleep.deadline() != next_search {
                self.sleep.as_mut().reset(next_search);
            }
            std::task::ready!(self.sleep.as_mut().poll(cx));
            self.ring(Some(tokio::time::Instant::now().into_std() + NEAR));
        }
        Poll::Ready(())
    }

    fn ring(&mut self, horizon: Option<Instant>) {
        let mut table = self.table.lock();
        let wakers = table.ring(horizon);
        self.has_ended = table.next_search.is_none();
        table.task = None;
        drop(table);
        for waker in wakers {
            // One waker's panic must not cost the other calls their timeouts.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }
}

impl Drop for Ringer {
    /// The runtime is shutting down. A call that outlives it sets a timer of its own when it is next polled.
    fn drop(&mut self) {
        if !self.has_ended {
            self.ring(None);
        }
    }
}
