//! What the clones of a policy share, and the one way in to the core.

use std::fmt::Display;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use arc_swap::{ArcSwap, Guard};
use smallvec::SmallVec;
use smol_str::SmolStr;
use tripline::{Event, Nanos, Outcome, Queue, Settings, ValidSettings};

use crate::Policy;
use crate::clock::Clock;
use crate::events::Listeners;
use crate::stripes::{Ledger, Stripes};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::waiter::Waiter;

/// In this order, what a healthy call reads is two cache lines that the lock's holder does not write.
#[repr(C)]
pub(crate) struct Shared {
    pub stripes: Stripes,
    pub clock: Clock,
    pub listeners: Listeners,
    /// A short one is copied into an error without touching a shared count.
    pub name: SmolStr,
    /// The core's settings, for those who do not hold the lock.
    settings: ArcSwap<ValidSettings>,
    /// The core's [`handover`](tripline::Policy::handover), likewise; [`NO_HANDOVER`] if it has none.
    handover: AtomicU64,
    locked: Mutex<Locked>,
}

const NO_HANDOVER: u64 = u64::MAX;

/// It is aligned so that a thread which spins on the lock takes no cache line from the holder.
#[repr(align(64))]
pub(crate) struct Locked {
    pub core: tripline::Policy,
    pub queue: Queue<Arc<Waiter>>,
    /// Until a call is executed, nobody would use the lane.
    pub has_calls: bool,
    ledger: Ledger,
}

impl Locked {
    /// Whether the lane can stay open during a call's next input: its `outcome`, or with `None` a poll.
    pub fn keeps_lane(&self, outcome: Option<&Outcome<'_>>, now: Nanos) -> bool {
        self.ledger.can_peek(&self.core, outcome, now)
    }

    /// Whether [lending](Shared::lend) the core may have left an event untold, or a waiter without its slot.
    pub fn needs_follow_up(&self) -> bool {
        self.core.has_events() || !self.queue.is_empty()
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
    pub fn new(name: SmolStr, settings: ValidSettings, seed: u64, clock: Clock) -> Self {
        let (mut core, listeners) =
            (tripline::Policy::new(settings.clone(), seed, clock.now()), Listeners::default());
        listeners.subscribe(&mut core);
        let locked = Locked { core, queue: Queue::default(), has_calls: false, ledger: Ledger::default() };
        Self {
            stripes: Stripes::new(),
            clock,
            name,
            settings: ArcSwap::from_pointee(settings),
            listeners,
            handover: AtomicU64::new(NO_HANDOVER),
            locked: Mutex::new(locked),
        }
    }

    pub fn settings(&self) -> Borrowed {
        Borrowed(self.settings.load())
    }

    pub fn handover(&self) -> Option<u32> {
        self.handover.load(Acquire).try_into().ok()
    }

    fn post_handover(&self, handover: Option<u32>) {
        let handover = handover.map_or(NO_HANDOVER, u64::from);
        if self.handover.load(Relaxed) != handover {
            self.handover.store(handover, Release);
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Locked> {
        lock(&self.locked)
    }

    /// Shuts the lane until the next input.
    pub fn shut(&self, Locked { core, ledger, .. }: &mut Locked) {
        self.stripes.shut(ledger, core);
    }

    /// Gives the core an input, with all that it is owed before and after. `cause` is for the log.
    pub fn decide<T>(
        &self,
        mut guard: MutexGuard<'_, Locked>,
        keeps_lane: bool,
        now: Nanos,
        cause: &dyn Display,
        input: impl FnOnce(&mut Locked) -> T,
    ) -> T {
        let locked = &mut *guard;
        if keeps_lane {
            self.stripes.peek(&mut locked.ledger, &mut locked.core);
        } else {
            self.shut(locked);
        }
        let answer = input(locked);
        self.follow_up(guard, now, cause);
        answer
    }

    /// Lends the core with every success counted, and runs no listener. The next input catches up on that.
    pub fn lend<T>(&self, locked: &mut Locked, act: impl FnOnce(&mut tripline::Policy) -> T) -> T {
        let Locked { core, ledger, .. } = locked;
        self.stripes.shut(ledger, core);
        self.post_handover(None);
        self.stripes.hand_over_totals(ledger, core);
        let answer = act(core);
        if !std::ptr::eq::<Settings>(&*self.settings(), &**core.settings()) {
            self.settings.store(Arc::new(core.settings().clone()));
        }
        answer
    }

    fn follow_up(&self, mut guard: MutexGuard<'_, Locked>, now: Nanos, cause: &dyn Display) {
        let Locked { core, queue, has_calls, ledger } = &mut *guard;
        let (mut served, mut news) = (SmallVec::<[Waker; 1]>::new(), SmallVec::<[Event; 2]>::new());
        if !ledger.is_open() {
            self.post_handover(core.handover(now));
            while let Some((waiter, slot)) = queue.serve(core, now) {
                if let Some(waker) = waiter.deliver(slot) {
                    served.push(waker);
                }
            }
            if *has_calls && queue.is_empty() {
                self.stripes.open(ledger, core, now);
            }
        }
        while let Some(event) = core.poll_event() {
            if event.level().is_some() || self.listeners.want(event.topic()) {
                news.push(event);
            }
        }
        drop(guard);
        for waker in served {
            // Another executor's panic must not cost the other waiters their turn, or this call its slot.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        for event in &news {
            crate::events::log(event, &self.name, cause);
            self.listeners.tell(*event);
        }
    }
}

impl Policy {
    pub(crate) fn with_locked<T>(&self, act: impl FnOnce(&mut Locked, Nanos) -> T) -> T {
        let now = self.shared.clock.now();
        self.shared.decide(self.shared.lock(), false, now, &"", |locked| act(locked, now))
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
