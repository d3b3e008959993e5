//! Any number of timers, on the one periodic tick that a root context has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use proxy_wasm::hostcalls;
use tripline::Nanos;

use crate::host;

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

pub fn ring_due() {
    let now = host::now();
    let pop_due = |timers: &mut Timers| {
        timers.pending.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    };
    while let Some(alarm) = TIMERS.with_borrow_mut(pop_due) {
        alarm.upgrade().into_iter().for_each(Alarm::ring);
    }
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
