//! A policy, or one of its keys, in one worker: its view of the shared state, its queue, its log and its stats.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use tripline::host::Driver;
use tripline::proxy::router::RetriedStatuses;
use tripline::proxy::{HEARTBEAT, KeyLocation, LAYOUT, ProxiedRequest, Replica};
use tripline::{Event, Nanos, OneLine, SettingsError, Topic, ValidSettings};

use crate::exchange::Exchange;
use crate::host::{self, SharedData};
use crate::keys::Keys;
use crate::stats::Stats;
use crate::timers::{self, Alarm, Timer};

/// No worker hears of a slot that another frees, so one with waiters looks this often.
const QUEUE_POLL: Nanos = Nanos::from_millis(1);

pub struct WorkerPolicy {
    pub name: Rc<str>,
    /// The name as an access log shows it.
    pub one_line_name: Rc<str>,
    pub settings: ValidSettings,
    /// Tells these settings from those that the same name has in another config.
    pub fingerprint: u64,
    pub replica: RefCell<Replica>,
    queue: RefCell<Driver<Rc<Exchange>>>,
    /// When the stats are next published, which also renews the worker's lease.
    publish_at: Cell<Nanos>,
    timer: RefCell<Option<Timer>>,
    scope: Scope,
}

enum Scope {
    /// The policy itself. It also serves the requests that have no key, or find the table of keys full.
    Whole {
        stats: Stats,
        /// How soon a call shows in the stats.
        stats_delay: Nanos,
        keys: Option<Box<Keys>>,
        /// For an unsafe request, and for a repeatable one.
        statuses: Box<[OnceCell<RetriedStatuses>; 2]>,
    },
    /// One key, for as long as this worker has requests with it.
    Key { whole: Rc<WorkerPolicy>, hash: u64, key: String },
}

impl WorkerPolicy {
    pub fn open(name: &str, settings: &ValidSettings, stats_delay: Nanos) -> Result<Rc<Self>, SettingsError> {
        let entry = format!("tripline/{LAYOUT}/{name}");
        let keys = Keys::open(name, &entry, settings).map(Box::new);
        let replica = Replica::new(entry, settings.clone(), host::random(), host::now())?;
        let scope = Scope::Whole {
            stats: Stats::define(name, settings),
            stats_delay,
            keys,
            statuses: Default::default(),
        };
        let policy = Self::assemble(name.into(), OneLine(name).to_string().into(), settings, replica, scope);
        policy.log_events("");
        policy.publish();
        Ok(policy)
    }

    fn assemble(
        name: Rc<str>,
        one_line_name: Rc<str>,
        settings: &ValidSettings,
        replica: Replica,
        scope: Scope,
    ) -> Rc<Self> {
        Rc::new(Self {
            name,
            one_line_name,
            settings: settings.clone(),
            fingerprint: replica.fingerprint(),
            replica: replica.into(),
            queue: RefCell::default(),
            publish_at: Cell::new(Nanos::NEVER),
            timer: RefCell::default(),
            scope,
        })
    }

    /// The policy of the current request: its key's, if it has one.
    pub fn for_key_of_request(self: Rc<Self>) -> Rc<Self> {
        let Some(keyed) = self.keys().and_then(|keys| keys.of_request(&self)) else { return self };
        keyed.replica.borrow_mut().follow(&self.replica.borrow());
        keyed
    }

    pub fn open_key(self: &Rc<Self>, key: String, hash: u64, location: KeyLocation) -> Rc<Self> {
        let replica = self.replica.borrow_mut().for_key(location, host::now());
        Self::assemble(
            self.name.clone(),
            self.one_line_name.clone(),
            &self.settings,
            replica,
            Scope::Key { whole: self.clone(), hash, key },
        )
    }

    pub fn retried_statuses(&self, is_repeatable: bool) -> &RetriedStatuses {
        match &self.scope {
            Scope::Whole { statuses, .. } => statuses[usize::from(is_repeatable)]
                .get_or_init(|| RetriedStatuses::new(&self.settings, is_repeatable)),
            Scope::Key { whole, .. } => whole.retried_statuses(is_repeatable),
        }
    }

    fn keys(&self) -> Option<&Keys> {
        if let Scope::Whole { keys, .. } = &self.scope { keys.as_deref() } else { None }
    }

    /// Gives the policy an input. `cause` is for the log.
    pub fn update<T>(
        self: &Rc<Self>,
        cause: &str,
        input: impl FnOnce(&mut Replica, &mut SharedData) -> T,
    ) -> T {
        let value = self.give(input);
        let has_moved = self.log_events(cause);
        let now = self.replica.borrow().now();
        let whole = match &self.scope {
            Scope::Whole { .. } => self,
            Scope::Key { whole, .. } => {
                self.publish_by(now + HEARTBEAT);
                whole
            }
        };
        // Whoever sees the response that moved the breaker sees the new state in the stats too.
        if has_moved {
            whole.publish();
        }
        if let Scope::Whole { stats_delay, .. } = whole.scope {
            whole.publish_by(now + stats_delay);
        }
        value
    }

    fn give<T>(&self, input: impl FnOnce(&mut Replica, &mut SharedData) -> T) -> T {
        let mut replica = self.replica.borrow_mut();
        match &self.scope {
            Scope::Whole { .. } => input(&mut replica, &mut SharedData),
            Scope::Key { whole, .. } => {
                whole.replica.borrow_mut().lend_to(&mut replica, |key| input(key, &mut SharedData))
            }
        }
    }

    /// Logs what the last input set off, and says whether the breaker has moved.
    fn log_events(&self, cause: &str) -> bool {
        let mut has_moved = false;
        while let Some(event) = self.replica.borrow_mut().poll_event() {
            has_moved |= event.topic() == Topic::StateChange;
            let name = match &self.scope {
                Scope::Whole { .. } => self.name.to_string(),
                Scope::Key { key, .. } => format!("{}[{key}]", self.name),
            };
            let Some(line) = event.log_line(&name, cause) else { continue };
            // Every worker gives the same warnings about the settings.
            let is_repeat = matches!(event, Event::Warning(_)) && !host::is_first_time_lately(&line.text);
            if !is_repeat {
                host::log(line.level, &line.text);
            }
        }
        has_moved
    }

    pub fn publish(&self) {
        let mut readings = self.give(Replica::take_readings);
        self.log_events("");
        let Scope::Whole { stats, keys, .. } = &self.scope else { return };
        stats.add_counters(&readings);
        if self.replica.borrow().is_in_force() {
            if let Some(keys) = keys {
                keys.publish(&mut readings);
            }
            stats.set_gauges(&readings);
        }
    }

    pub fn zero_gauges(&self) {
        if let Scope::Whole { stats, keys, .. } = &self.scope {
            stats.zero_gauges();
            if let Some(keys) = keys {
                keys.zero_gauges();
            }
        }
    }

    /// Keeps a request's place in the queue in step with its call.
    pub fn track(self: &Rc<Self>, request: &mut ProxiedRequest, waiter: &Rc<Exchange>) {
        let mut queue = self.queue.borrow_mut();
        request.track(&mut queue, || waiter.clone());
        if !queue.is_empty() {
            self.wake_by(self.replica.borrow().now() + QUEUE_POLL);
        }
    }

    /// Hands the free slots to the first waiters, and refuses the last if others have taken their places. It leaves
    /// the current context.
    ///
    /// It is only for a tick and the end of a request. A waiter may be refused here, and Envoy pauses the
    /// stream in whose callback a reply is sent, even if the reply is to another.
    pub fn serve_queue(self: &Rc<Self>) {
        let has_priorities = self.settings.proxy.as_ref().is_some_and(|proxy| proxy.priority.is_some());
        let first = || self.queue.borrow().first().cloned();
        let last = || self.queue.borrow().last().cloned();
        while let Some(waiter) = first() {
            let has_left = timers::has_turns()
                && (waiter.try_leave_queue(true)
                    || (has_priorities && last().is_some_and(|waiter| waiter.try_leave_queue(false))));
            if !has_left {
                return self.wake_by(host::now() + QUEUE_POLL);
            }
        }
    }

    fn publish_by(self: &Rc<Self>, time: Nanos) {
        self.publish_at.set(self.publish_at.get().min(time));
        self.wake_by(self.publish_at.get().min(self.replica.borrow().sync_at()));
    }

    fn wake_by(self: &Rc<Self>, time: Nanos) {
        let mut timer = self.timer.borrow_mut();
        if timer.as_ref().is_none_or(|timer| time < timer.at()) {
            *timer = Some(Timer::set(time, self));
        }
    }
}

impl Alarm for WorkerPolicy {
    fn ring(self: Rc<Self>) {
        self.timer.take();
        self.serve_queue();
        let now = host::now();
        if now < self.publish_at.get() {
            self.give(Replica::sync);
        } else {
            // This also shows what time alone has changed.
            self.publish();
            self.publish_at.set(now + HEARTBEAT);
        }
        self.wake_by(self.publish_at.get());
    }
}

impl Drop for WorkerPolicy {
    fn drop(&mut self) {
        if let Scope::Key { whole, hash, .. } = &self.scope {
            self.give(Replica::sync);
            if let Some(keys) = whole.keys() {
                keys.forget(*hash);
            }
        }
    }
}
