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

/// While requests are under way the tick comes this often, since a stall of Envoy shows only as a late tick.
const STALL_WATCH: Nanos = Nanos::from_millis(50);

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
}

thread_local! {
    static TIMERS: RefCell<Timers> = RefCell::default();
    static TURNS_LEFT: Cell<u32> = const { Cell::new(TURNS) };
    /// Whether timers that were due had to wait for a turn.
    static IS_BEHIND: Cell<bool> = const { Cell::new(false) };
    static NEXT_TICK: Cell<Nanos> = const { Cell::new(Nanos::NEVER) };
    /// Whether a timer was set that is due before the next tick.
    static NEEDS_ARMING: Cell<bool> = const { Cell::new(false) };
    static LATEST_STALL: Cell<(Nanos, Nanos)> = const { Cell::new((Nanos::ZERO, Nanos::ZERO)) };
    static STALL_WATCHES: Cell<u32> = const { Cell::new(0) };
    static TICKING_ROOT: Cell<Option<u32>> = const { Cell::new(None) };
}

impl Timer {
    /// It takes effect at the next [`arm`].
    pub fn set(at: Nanos, alarm: &Rc<impl Alarm + 'static>) -> Self {
        let alarm = Rc::downgrade(alarm);
        tick_by(at);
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

/// Keeps the tick frequent while it lives.
pub struct StallWatch(());

impl StallWatch {
    pub fn start(now: Nanos) -> Self {
        STALL_WATCHES.set(STALL_WATCHES.get() + 1);
        // The tick's period is rounded up to a millisecond.
        tick_by(now + STALL_WATCH + Nanos::from_millis(1));
        Self(())
    }
}

impl Drop for StallWatch {
    fn drop(&mut self) {
        STALL_WATCHES.set(STALL_WATCHES.get() - 1);
    }
}

fn tick_by(time: Nanos) {
    if time < NEXT_TICK.get() {
        NEEDS_ARMING.set(true);
    }
}

impl Timers {
    fn set_tick(&mut self) {
        const LONGEST: Nanos = Nanos::from_secs(60);
        let now = host::now();
        let earliest = self.pending.first_key_value().map_or(Nanos::NEVER, |((at, _), _)| *at);
        let longest = if STALL_WATCHES.get() > 0 { STALL_WATCH } else { LONGEST };
        let millis = (earliest - now).min(longest).ceil_millis().max(1);
        let tick_at = now + Nanos::from_millis(millis);
        NEEDS_ARMING.set(false);
        // Setting the period starts it afresh, which must not put off a tick that is nearly due.
        if tick_at < NEXT_TICK.get() && self.roots.first().is_some_and(|root| host::switch_to(*root)) {
            NEXT_TICK.set(tick_at);
            let _ = hostcalls::set_tick_period(Duration::from_millis(millis));
        }
    }

    fn restart_tick(&mut self) {
        NEXT_TICK.set(Nanos::NEVER);
        self.set_tick();
    }
}

/// Brings the tick forward if a timer needs it. It leaves the current context, so it comes last in a callback.
pub fn arm() {
    if NEEDS_ARMING.get() {
        TIMERS.with_borrow_mut(Timers::set_tick);
    }
}

/// Notes a stall if the tick is overdue. After one, Envoy may deliver responses before the tick.
pub fn note_time(now: Nanos) {
    /// A tick that is less late must not take the place of a real stall.
    const ORDINARY_DELAY: Nanos = Nanos::from_millis(20);
    if now - NEXT_TICK.get() >= ORDINARY_DELAY {
        LATEST_STALL.set((NEXT_TICK.get(), now));
    }
}

/// When the latest overdue tick was due, and until when it had not come.
pub fn latest_stall() -> (Nanos, Nanos) {
    LATEST_STALL.get()
}

/// The root context whose tick is ringing the timers, if it is a tick that does.
pub fn ticking_root() -> Option<u32> {
    TICKING_ROOT.get()
}

pub fn tick(root: u32) {
    note_time(host::now());
    NEXT_TICK.set(Nanos::NEVER);
    renew_turns();
    TICKING_ROOT.set(Some(root));
    ring_due();
    TICKING_ROOT.set(None);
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

fn ring_due() {
    let now = host::now();
    let pop_due = |timers: &mut Timers| {
        timers.pending.first_entry().filter(|entry| entry.key().0 <= now).map(|entry| entry.remove())
    };
    while has_turns()
        && let Some(alarm) = TIMERS.with_borrow_mut(pop_due)
    {
        if let Some(alarm) = alarm.upgrade() {
            alarm.ring();
        }
    }
    IS_BEHIND.set(!has_turns());
    TIMERS.with_borrow_mut(Timers::set_tick);
}

pub fn add_root(id: u32) {
    TIMERS.with_borrow_mut(|timers| {
        timers.roots.push(id);
        timers.restart_tick();
    });
}

pub fn remove_root(id: u32) {
    TIMERS.with_borrow_mut(|timers| {
        timers.roots.retain(|root| *root != id);
        timers.restart_tick();
    });
}
