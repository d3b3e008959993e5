//! What the clones of a policy share, and the one way in to the core.

mod shards;

use std::fmt::Display;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use arc_swap::{ArcSwap, Guard};
use shards::{Ledger, Shards};
use smallvec::SmallVec;
use tripline::host::{Driver, FastAttempt, FastRefusal};
use tripline::{Event, Failure, Nanos, Outcome, Settings, ValidSettings};

use crate::Policy;
use crate::call::{Sleepers, Waiter};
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
    pub sleepers: Sleepers,
    /// Those who wait for the last call to end.
    pub drainers: Vec<Arc<Waiter>>,
    /// The calls and permits that have not ended. Those on the fast path are added as it closes.
    pub active_calls: i64,
    /// Set if this is a fail-over's own policy, whose calls all go to its targets.
    pub router: Option<Box<Router>>,
    pub ledger: Ledger,
}

impl Locked {
    /// Notes the end of a call that went through the lock, and whether the fast path could have taken it.
    pub fn end_call(&mut self, was_routine: bool) {
        self.active_calls -= 1;
        self.ledger.note_call(was_routine);
    }

    /// The router of a fail-over's own policy.
    pub fn router(&mut self) -> &mut Router {
        self.router.as_deref_mut().expect("only a fail-over's policy routes calls")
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
            sleepers: Sleepers::new(),
            drainers: Vec::new(),
            active_calls: 0,
            router: None,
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

    /// Becomes a new policy with the same settings, clock and listeners, which is quicker than making one.
    /// No call holds it, so none runs or waits.
    pub fn restart(&mut self, label: Label, seed: u64, now: Nanos) {
        self.label = label;
        self.shards = Shards::default();
        let mut locked = self.lock();
        locked.core.restart(seed, now);
        locked.ledger = Ledger::default();
    }

    pub fn settings(&self) -> Borrowed {
        Borrowed(self.settings.load())
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Locked> {
        lock(&self.locked)
    }

    /// Hands the fast path's counts to the core, as must be done before any input.
    #[inline]
    pub fn close_fast_path(&self, locked: &mut Locked) {
        if locked.ledger.is_open() {
            locked.active_calls += self.shards.close(&mut locked.ledger, &mut locked.core);
        }
    }

    /// Runs the user's code, so the policy's lock must not be held. The event is made only if there is a listener.
    #[inline(always)]
    pub fn tell(&self, event: impl FnOnce() -> Event) {
        if !self.listeners.is_empty() {
            self.listeners.tell(event(), &self.label);
        }
    }

    /// Tells the listeners of a call that the fast path refused.
    #[inline]
    pub fn tell_refusal(&self, failure: &Failure) {
        self.tell(|| FastRefusal::event(failure));
    }

    /// Counts an attempt's success on the fast path, which ends its call. Gives `false` if the core must be told.
    #[inline(always)]
    pub fn absorb(
        &self,
        attempt: &FastAttempt,
        outcome: &Outcome<'_>,
        upload_wait: Nanos,
        now: Nanos,
    ) -> bool {
        if !outcome.is_routine(|| self.settings()) {
            return false;
        }
        let Some(duration) = self.count_success(attempt, upload_wait, now) else { return false };
        self.tell(|| FastAttempt::event(duration));
        true
    }

    /// As [`absorb`](Self::absorb) for a routine success, but tells no listener. Gives the duration that it counted.
    #[inline(always)]
    pub fn count_success(&self, attempt: &FastAttempt, upload_wait: Nanos, now: Nanos) -> Option<Nanos> {
        let counted = self.shards.absorb(attempt, upload_wait, now);
        counted.or_else(|| self.count_success_under_lock(attempt, upload_wait, now))
    }

    /// Tries again once another thread's input is over, since that closed the fast path.
    #[cold]
    fn count_success_under_lock(
        &self,
        attempt: &FastAttempt,
        upload_wait: Nanos,
        now: Nanos,
    ) -> Option<Nanos> {
        let _guard = self.lock();
        self.shards.absorb(attempt, upload_wait, now)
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

    /// Ends an input: opens the fast path if it can, releases the lock, wakes waiters and tells of the events.
    ///
    /// `cause` is the last error, for the log.
    pub fn follow_up(&self, mut guard: MutexGuard<'_, Locked>, now: Nanos, cause: &dyn Display) {
        let Locked { core, driver, drainers, active_calls, router, ledger, .. } = &mut *guard;
        let mut wakers = SmallVec::<[Waker; 1]>::new();
        while let Some(waiter) = driver.next_to_wake(core) {
            if let Some(waker) = waiter.notify() {
                wakers.push(waker);
            }
        }
        if *active_calls == 0 && !drainers.is_empty() {
            wakers.extend(drainers.drain(..).filter_map(|drainer| drainer.notify()));
        }
        // No attempt runs through a fail-over's own policy.
        if ledger.is_worth_opening() && driver.is_empty() && router.is_none() {
            self.shards.open(ledger, core, now);
        }
        let mut events = SmallVec::<[Event; 2]>::new();
        while let Some(event) = core.poll_event() {
            if event.level().is_some() || self.listeners.want(event.topic()) {
                events.push(event);
            }
        }
        drop(guard);
        if !wakers.is_empty() {
            wake_all(wakers);
        }
        for event in &events {
            crate::events::log(event, &self.label, cause);
            self.tell(|| *event);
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
    /// Gives the core an input, after the fast path's counts.
    pub(crate) fn with_locked<T>(&self, act: impl FnOnce(&mut Locked, Nanos) -> T) -> T {
        let now = self.shared.clock.now();
        let mut guard = self.shared.lock();
        self.shared.close_fast_path(&mut guard);
        let answer = act(&mut guard, now);
        self.shared.follow_up(guard, now, &"");
        answer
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
