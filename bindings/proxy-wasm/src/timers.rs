//! Any number of timers, on the one periodic tick that a root context has.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use proxy_wasm::hostcalls;
use tripline::Nanos;

use crate::host;

/// How many requests are woken in one go.
///
/// Envoy resumes or answers each from within the callback that the one before set off, so they nest, and 300
/// overflow V8's stack. The stack is empty again at a tick and at a new request, which [`renew_turns`].
const TURNS: u32 = 32;

/// What a timer wakes.
pub trait Alarm {
    fn ring(self: Rc<Self>);
}

/// A timer that is set. Dropping it cancels it.
pub struct Timer {
    at: Nanos,
    serial: u64,
}

#[derive(Default)]
struct Timers {
    pending: BTreeMap<(Nanos, u64), Weak<dyn Alarm>>,
    serial: u64,
    /// The root contexts that are alive. The tick of the first serves the whole VM.
    roots: Vec<u32>,
    next_tick: Option<Nanos>,
}

thread_local! {
    static TIMERS: RefCell<Timers> = RefCell::default();
    static TURNS_LEFT: Cell<u32> = const { Cell::new(TURNS) };
    /// Whether timers that were due had to wait for a turn.
    static IS_BEHIND: Cell<bool> = const { Cell::new(false) };
}

impl Timer {
    /// It takes effect at the next [`arm`].
    pub fn set(at: Nanos, alarm: &Rc<impl Alarm + 'static>) -> Self {
        let alarm = Rc::downgrade(alarm);
        TIMERS.with_borrow_mut(|timers| {
            timers.serial += 1;
            timers.pending.insert((at, timers.serial), alarm);
            Self { at, serial: timers.serial }
        })
    }

    pub fn at(&self) -> Nanos {
        self.at
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        TIMERS.with_borrow_mut(|timers| timers.pending.remove(&(self.at, self.serial)));
    }
}

impl Timers {
    fn earliest(&self) -> Option<Nanos> {
        self.pending.first_key_value().map(|((at, _), _)| *at)
    }

    fn set_tick(&mut self) {
        const LONGEST_MILLIS: u64 = 60_000;
        self.next_tick = self.earliest();
        // A period of zero stops the tick.
        let millis = self.next_tick.map_or(0, |at| (at - host::now()).ceil_millis().clamp(1, LONGEST_MILLIS));
        if self.roots.first().is_some_and(|root| host::switch_to(*root)) {
            let _ = hostcalls::set_tick_period(Duration::from_millis(millis));
        }
    }
}

/// Brings the tick forward if a timer needs it. It leaves the current context, so it comes last in a callback.
pub fn arm() {
    TIMERS.with_borrow_mut(|timers| {
        if timers.earliest().is_some_and(|at| timers.next_tick.is_none_or(|tick| at < tick)) {
            timers.set_tick();
        }
    });
}

pub fn renew_turns() {
    TURNS_LEFT.set(TURNS);
}

pub fn has_turns() -> bool {
    TURNS_LEFT.get() > 0
}

pub fn take_turn() {
    TURNS_LEFT.set(TURNS_LEFT.get().saturating_sub(1));
}

/// Goes on where the last tick ran out of turns. A busy worker has too few ticks to leave it all to them.
pub fn catch_up() {
    if IS_BEHIND.get() && has_turns() {
        ring_due();
    }
}

pub fn ring_due() {
    let now = host::now();
    let pop_due = |timers: &mut Timers| {
        timers.pending.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    };
    while has_turns()
        && let Some(alarm) = TIMERS.with_borrow_mut(pop_due)
    {
        alarm.upgrade().into_iter().for_each(Alarm::ring);
    }
    IS_BEHIND.set(!has_turns());
    TIMERS.with_borrow_mut(Timers::set_tick);
}

pub fn add_root(id: u32) {
    TIMERS.with_borrow_mut(|timers| {
        timers.roots.push(id);
        timers.set_tick();
    });
}

pub fn remove_root(id: u32) {
    TIMERS.with_borrow_mut(|timers| {
        timers.roots.retain(|root| *root != id);
        timers.set_tick();
    });
}
