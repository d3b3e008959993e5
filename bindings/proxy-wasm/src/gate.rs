//! One policy in one worker: its view of the shared state, its queue, its log and its stats.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tripline::proxy::{self, HEARTBEAT, Input, LAYOUT, Replica};
use tripline::{Level, Nanos, OneLine, Place, Queue, SettingsError, Topic, ValidSettings};

use crate::exchange::Exchange;
use crate::host::{self, SharedData};
use crate::stats::Stats;
use crate::timers::{self, Alarm, Timer};

/// No worker hears of a slot that another frees, so one with waiters looks this often.
const QUEUE_POLL: Nanos = Nanos::from_millis(1);

pub struct Gate {
    pub name: String,
    pub settings: ValidSettings,
    queue: RefCell<Queue<Rc<Exchange>>>,
    shared: RefCell<(Replica, SharedData)>,
    stats: Stats,
    /// How soon a call shows in the stats.
    stats_delay: Nanos,
    publish_at: Cell<Nanos>,
    timer: RefCell<Option<Timer>>,
    /// Whether a request without the hop is worth a warning.
    wants_hop: Cell<bool>,
}

impl Gate {
    pub fn open(name: &str, settings: &ValidSettings, stats_delay: Nanos) -> Result<Rc<Self>, SettingsError> {
        let replica = Replica::new(settings.clone(), Topic::LOGGED, host::random(), host::now())?;
        let gate = Rc::new(Self {
            name: name.to_owned(),
            settings: settings.clone(),
            queue: RefCell::default(),
            shared: RefCell::new((replica, SharedData(format!("tripline/{LAYOUT}/{name}")))),
            stats: Stats::define(name, settings),
            stats_delay,
            publish_at: Cell::new(Nanos::NEVER),
            timer: RefCell::default(),
            wants_hop: Cell::new(cell::hop::is_needed(settings)),
        });
        cell::ignored_settings(settings).for_each(|text| gate.warn(text));
        gate.publish();
        Ok(gate)
    }

    /// Fits the shared state to this config, as its first call would.
    pub fn claim(&self) {
        self.share("", |replica, cell| replica.update(cell, Input::Other, |trial| trial.claim()));
        self.publish();
    }

    /// Gives the policy an input. `cause` is for the log.
    pub fn update<T>(
        self: &Rc<Self>,
        cause: &str,
        input: impl FnOnce(&mut Replica, &mut SharedData) -> T,
    ) -> T {
        let value = self.share(cause, input);
        let (replica, _) = &*self.shared.borrow();
        self.publish_at.set(self.publish_at.get().min(replica.now() + self.stats_delay));
        self.wake_by(self.publish_at.get().min(replica.sync_at()));
        value
    }

    fn share<T>(&self, cause: &str, input: impl FnOnce(&mut Replica, &mut SharedData) -> T) -> T {
        let mut shared = self.shared.borrow_mut();
        let (replica, cell) = &mut *shared;
        let (value, mut has_moved) = (input(replica, cell), false);
        while let Some(event) = replica.poll_event() {
            has_moved |= event.topic() == Topic::StateChange;
            event.log_line(&self.name, cause).inspect(|line| host::log(line.level, &line.text));
        }
        drop(shared);
        // Whoever sees the response that moved the breaker sees the new state in the stats too.
        if has_moved {
            self.publish();
        }
        value
    }

    fn publish(&self) {
        let (readings, has_gauges) = self.share("", Replica::take_readings);
        self.stats.add_counters(&readings);
        if has_gauges {
            self.stats.set_gauges(&readings);
        }
    }

    pub fn join_queue(self: &Rc<Self>, waiter: Rc<Exchange>) -> Place {
        self.wake_by(host::now() + QUEUE_POLL);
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
            if !timers::has_turns() || !waiter.try_slot() {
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
        if self.wants_hop.take() {
            self.warn("retry is off on a route without the internal hop; `tripline envoy` writes one");
        }
    }

    fn warn(&self, text: &str) {
        host::log(Level::Warn, &format!("{}: {text}", OneLine(&self.name)));
    }
}

impl Alarm for Gate {
    fn ring(self: Rc<Self>) {
        self.timer.take();
        self.serve_queue();
        let now = host::now();
        if now < self.publish_at.get() {
            self.share("", Replica::sync);
        } else {
            // This also renews the worker's lease, and shows what time alone has changed.
            self.publish();
            self.publish_at.set(now + HEARTBEAT);
        }
        self.wake_by(self.publish_at.get());
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.publish();
    }
}
