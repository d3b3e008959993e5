//! What the clones of a policy share, and the one way in to the core.

mod seqlock;
mod shards;

use std::fmt::Display;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use arc_swap::{ArcSwap, Guard};
use shards::{Ledger, Shards};
use slab::Slab;
use smallvec::SmallVec;
use tripline::host::Driver;
use tripline::{Event, Nanos, Settings, ValidSettings};

use crate::Policy;
use crate::call::Waiter;
use crate::events::Listeners;
use crate::failover::Router;
use crate::label::Label;
use crate::sync::{Mutex, MutexGuard, lock};
use crate::time::Clock;

/// The fields that a healthy call reads come first, away from those that the lock's holder writes.
#[repr(C)]
pub(crate) struct Shared {
    pub shards: Shards,
    pub clock: Clock,
    pub listeners: Listeners,
    pub label: Label,
    /// A copy of the core's settings, for threads that do not hold the lock.
    settings: ArcSwap<ValidSettings>,
    locked: Mutex<Locked>,
}

/// It is aligned so that a thread which spins on the lock takes no cache line from the holder.
#[repr(align(64))]
pub(crate) struct Locked {
    pub core: tripline::Policy,
    pub driver: Driver<Arc<Waiter>>,
    /// The calls that are asleep, so that a drain can wake them.
    pub sleepers: Slab<Arc<Waiter>>,
    /// Those who wait for the last call to end.
    pub drainers: Vec<Arc<Waiter>>,
    /// The calls and permits that have not ended. Those on the fast path are added as it closes.
    pub active_calls: i64,
    /// Set if this is a fail-over's own policy, whose calls all go to its targets.
    pub router: Option<Box<Router>>,
    /// How many calls in a row the fast path could have served or refused.
    routine_calls: u8,
    ledger: Ledger,
}

impl Locked {
    /// Opening and closing the fast path has a cost, which pays only if the next call can use it.
    const ROUTINE_CALLS_TO_OPEN: u8 = 2;

    /// Notes the end of a call that went through the lock.
    pub fn end_call(&mut self, was_routine: bool) {
        self.active_calls -= 1;
        self.note_call(was_routine);
    }

    /// The same for a fail-over's call, which the fail-over counts as active and its target does not.
    pub fn note_call(&mut self, was_routine: bool) {
        self.routine_calls = if was_routine { self.routine_calls.saturating_add(1) } else { 0 };
    }

    /// Whether [lending](Shared::lend) the core may have left an event untold, or a waiter asleep.
    pub fn needs_follow_up(&self) -> bool {
        self.core.has_events() || !self.driver.is_empty()
    }
}

/// The settings, borrowed without a lock or a shared write. Do not hold it across a wait.
pub(crate) struct Borrowed(Guard<Arc<ValidSettings>>);

impl Deref for Borrowed {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.0
    }
}

impl Shared {
    pub fn new(label: Label, settings: ValidSettings, seed: u64, clock: Clock) -> Self {
        let mut core = tripline::Policy::new(settings.clone(), seed, clock.now());
        let listeners = Listeners::default();
        listeners.subscribe(&mut core);
        let locked = Locked {
            core,
            driver: Driver::default(),
            sleepers: Slab::new(),
            drainers: Vec::new(),
            active_calls: 0,
            router: None,
            routine_calls: 0,
            ledger: Ledger::default(),
        };
        Self {
            shards: Shards::default(),
            clock,
            listeners,
            label,
            settings: ArcSwap::from_pointee(settings),
            locked: Mutex::new(locked),
        }
    }

    pub fn settings(&self) -> Borrowed {
        Borrowed(self.settings.load())
    }

    pub fn lock(&self) -> MutexGuard<'_, Locked> {
        lock(&self.locked)
    }

    #[inline]
    pub fn close_fast_path(&self, locked: &mut Locked) {
        if locked.ledger.is_open() {
            locked.active_calls += self.shards.close(&mut locked.ledger, &mut locked.core);
        }
    }

    /// Gives the core an input, after the fast path's counts. Then it wakes waiters and tells of the events.
    ///
    /// `cause` is the last error, for the log.
    #[inline]
    pub fn decide<T>(
        &self,
        mut guard: MutexGuard<'_, Locked>,
        now: Nanos,
        cause: &dyn Display,
        input: impl FnOnce(&mut Locked) -> T,
    ) -> T {
        self.close_fast_path(&mut guard);
        let answer = input(&mut guard);
        self.follow_up(guard, now, cause);
        answer
    }

    /// Lends the core with every success counted, and runs no listener. The next input catches up on that.
    pub fn lend<T>(&self, locked: &mut Locked, act: impl FnOnce(&mut tripline::Policy) -> T) -> T {
        self.close_fast_path(locked);
        let Locked { core, ledger, .. } = locked;
        self.shards.hand_over_totals(ledger, core);
        let answer = act(core);
        if !std::ptr::eq::<Settings>(&*self.settings(), &**core.settings()) {
            self.settings.store(Arc::new(core.settings().clone()));
        }
        answer
    }

    fn follow_up(&self, mut guard: MutexGuard<'_, Locked>, now: Nanos, cause: &dyn Display) {
        let Locked { core, driver, drainers, active_calls, routine_calls, ledger, .. } = &mut *guard;
        let mut wakers = SmallVec::<[Waker; 1]>::new();
        while let Some(waiter) = driver.next_to_wake(core) {
            wakers.extend(waiter.notify());
        }
        if *active_calls == 0 && !drainers.is_empty() {
            wakers.extend(drainers.drain(..).filter_map(|drainer| drainer.notify()));
        }
        if *routine_calls >= Locked::ROUTINE_CALLS_TO_OPEN && driver.is_empty() {
            self.shards.open(ledger, core, now);
        }
        let mut events = SmallVec::<[Event; 2]>::new();
        while let Some(event) = core.poll_event() {
            if event.level().is_some() || self.listeners.want(event.topic()) {
                events.push(event);
            }
        }
        drop(guard);
        wake_all(wakers);
        for event in &events {
            crate::events::log(event, &self.label, cause);
            self.listeners.tell(*event);
        }
    }
}

/// A waker may run anything, so the policy's lock must not be held.
#[inline]
pub(crate) fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    for waker in wakers {
        // Another executor's panic must not cost the other waiters their turn, or this call its slot.
        let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
    }
}

impl Policy {
    pub(crate) fn with_locked<T>(&self, act: impl FnOnce(&mut Locked, Nanos) -> T) -> T {
        let now = self.shared.clock.now();
        self.shared.decide(self.shared.lock(), now, &"", |locked| act(locked, now))
    }

    /// Runs `act` on the core, under the lock and with every success counted. It may change anything.
    pub(crate) fn with_core<T>(&self, act: impl FnOnce(&mut tripline::Policy, Nanos) -> T) -> T {
        self.with_locked(|locked, now| self.shared.lend(locked, |core| act(core, now)))
    }

    /// The effective settings, with every default filled in.
    pub fn settings(&self) -> ValidSettings {
        ValidSettings::clone(&self.shared.settings.load())
    }
}
