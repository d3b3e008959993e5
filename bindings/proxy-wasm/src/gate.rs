//! One policy in one worker: its view of the shared state, its queue, its log and its stats.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tripline::cell::{HEARTBEAT, Input, LAYOUT, Replica, Trial};
use tripline::telemetry::Readings;
use tripline::{Level, Nanos, OneLine, Place, Queue, SettingsError, Topic, ValidSettings};

use crate::exchange::Exchange;
use crate::host::{self, SharedData};
use crate::stats::Stats;
use crate::timers::{Alarm, Timer};

/// How soon a call shows in the stats. Publishing each by itself would cost more than deciding it.
const STATS_DELAY: Nanos = Nanos::from_millis(10);
/// No worker hears of a slot that another frees, so one with waiters looks this often.
const QUEUE_POLL: Nanos = Nanos::from_millis(1);

pub struct Gate {
    pub name: String,
    pub settings: ValidSettings,
    queue: RefCell<Queue<Rc<Exchange>>>,
    key: String,
    replica: RefCell<Replica>,
    stats: Stats,
    timer: RefCell<Option<Timer>>,
    has_missed_hop: Cell<bool>,
}

impl Gate {
    pub fn open(name: &str, settings: &ValidSettings) -> Result<Rc<Self>, SettingsError> {
        let replica = Replica::new(settings.clone(), Topic::LOGGED, host::random(), host::now())?;
        let gate = Rc::new(Self {
            name: name.to_owned(),
            settings: settings.clone(),
            queue: RefCell::default(),
            key: format!("tripline/{LAYOUT}/{name}"),
            replica: RefCell::new(replica),
            stats: Stats::define(name, settings),
            timer: RefCell::default(),
            has_missed_hop: Cell::new(false),
        });
        if settings.hedge.is_some() {
            gate.warn("hedge is ignored: Envoy runs one attempt at a time");
        }
        gate.share(Input::Other, "", |trial| trial.claim());
        gate.publish();
        Ok(gate)
    }

    /// Gives the policy an input; `act` may be run more than once. `cause` is for the log.
    pub fn update<T>(
        self: &Rc<Self>,
        input: Input,
        cause: &str,
        mut act: impl FnMut(&mut Trial<'_>) -> T,
    ) -> T {
        let mut now = Nanos::ZERO;
        let value = self.share(input, cause, |trial| {
            now = trial.now;
            act(trial)
        });
        self.wake_by(now + STATS_DELAY);
        value
    }

    fn share<T>(&self, input: Input, cause: &str, act: impl FnMut(&mut Trial<'_>) -> T) -> T {
        let value = self.replica.borrow_mut().update(&mut SharedData(&self.key), input, act);
        let mut has_moved = false;
        while let Some(event) = self.replica.borrow_mut().poll_event() {
            has_moved |= event.topic() == Topic::StateChange;
            event.log_line(&self.name, cause).inspect(|line| host::log(line.level, &line.text));
        }
        // Whoever sees the response that moved the breaker sees the new state in the stats too.
        if has_moved {
            self.publish();
        }
        value
    }

    pub fn publish(&self) {
        let (mut readings, is_current) = self.share(Input::Other, "", |trial| match trial.is_claimed() {
            true => (Readings::of(trial.policy, trial.now), true),
            // The gauges belong to the config that took over.
            false => (Readings::new(self.settings.clone()), false),
        });
        readings.add_counters(&self.replica.borrow_mut().take_counters());
        self.stats.add_counters(&readings);
        if is_current {
            self.stats.set_gauges(&readings);
        }
    }

    pub fn join_queue(self: &Rc<Self>, waiter: Rc<Exchange>, now: Nanos) -> Place {
        self.wake_by(now + QUEUE_POLL);
        self.queue.borrow_mut().join(waiter)
    }

    pub fn leave_queue(&self, place: Place) {
        self.queue.borrow_mut().leave(place);
    }

    /// Hands the free slots to the first waiters. It leaves the current context.
    ///
    /// It is only for a tick and the end of a stream. A waiter may be refused here, and Envoy pauses the
    /// stream in whose callback a reply is sent, even if the reply is to another.
    pub fn serve_queue(self: &Rc<Self>) {
        let first = || self.queue.borrow().front().cloned();
        while let Some(waiter) = first() {
            if !waiter.try_slot() {
                return self.wake_by(host::now() + QUEUE_POLL);
            }
        }
    }

    fn wake_by(self: &Rc<Self>, time: Nanos) {
        let mut timer = self.timer.borrow_mut();
        if timer.as_ref().is_none_or(|timer| time < timer.at()) {
            *timer = Some(Timer::set(time, self));
        }
    }

    pub fn note_missing_hop(&self) {
        if !self.has_missed_hop.replace(true) {
            self.warn("retry is off on a route without the internal hop; `tripline envoy` writes one");
        }
    }

    fn warn(&self, text: &str) {
        host::log(Level::Warn, &format!("{}: {text}", OneLine(&self.name)));
    }
}

impl Alarm for Gate {
    /// Publishing also renews this worker's lease, and shows what time alone has changed.
    fn ring(self: Rc<Self>) {
        self.timer.take();
        self.serve_queue();
        self.publish();
        self.wake_by(host::now() + HEARTBEAT);
    }
}
