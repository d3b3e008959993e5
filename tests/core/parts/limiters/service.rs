//! A host that runs many calls against an upstream, on a clock that jumps from timer to timer.

use std::collections::{BTreeMap, BTreeSet};

use tripline::host::{Call, CallOptions, Driver, Ending, Step};
use tripline::{Failure, Nanos, Outcome, Policy, Priority};

use crate::host::{ms, read};

pub fn costing(cost: u32) -> CallOptions {
    CallOptions { cost, ..CallOptions::default() }
}

pub fn with_priority(priority: Priority) -> CallOptions {
    CallOptions { priority, ..CallOptions::default() }
}

struct ActiveCall {
    call: Call,
    /// When the upstream answers the running attempt.
    answer_at: Nanos,
    leaves_at: Nanos,
    timer: Nanos,
}

pub struct Service {
    pub policy: Policy,
    pub now: Nanos,
    /// How long the upstream takes.
    pub latency: Nanos,
    /// How late every timer fires.
    pub timer_lag: Nanos,
    /// Without one, as in a proxy, calls wait by their own timers alone.
    pub has_driver: bool,
    /// The options of each call, by its id.
    pub options: Vec<CallOptions>,
    /// The id and the time of each attempt.
    pub starts: Vec<(usize, Nanos)>,
    pub served: Vec<usize>,
    pub failed: BTreeMap<usize, Failure>,
    calls: BTreeMap<usize, ActiveCall>,
    timers: BTreeSet<(Nanos, usize)>,
    driver: Driver<usize>,
    random: u64,
}

impl Service {
    pub fn new(settings: serde_json::Value) -> Self {
        Self {
            policy: Policy::new(read(settings).unwrap(), 7, Nanos::ZERO),
            now: Nanos::ZERO,
            latency: Nanos::ZERO,
            timer_lag: Nanos::ZERO,
            has_driver: true,
            options: Vec::new(),
            starts: Vec::new(),
            served: Vec::new(),
            failed: BTreeMap::new(),
            calls: BTreeMap::new(),
            timers: BTreeSet::new(),
            driver: Driver::default(),
            random: 1,
        }
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 20) % bound
    }

    pub fn call(&mut self, options: CallOptions) -> usize {
        self.call_and_leave(options, Nanos::NEVER)
    }

    pub fn calls(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.call(CallOptions::default()));
    }

    /// Begins a call whose caller leaves after `patience`.
    pub fn call_and_leave(&mut self, options: CallOptions, patience: Nanos) -> usize {
        let id = self.options.len();
        self.options.push(options);
        let call = Call::new(&mut self.policy, options, self.now);
        let leaves_at = self.now + patience;
        self.calls.insert(id, ActiveCall { call, answer_at: Nanos::NEVER, leaves_at, timer: Nanos::NEVER });
        self.attend(id);
        self.wake_waiters();
        id
    }

    pub fn cancel(&mut self, id: usize) {
        if let Some(active) = self.calls.get_mut(&id) {
            active.leaves_at = self.now;
            self.attend(id);
            self.wake_waiters();
        }
    }

    /// Corrects the cost of a call that has started.
    pub fn settle(&mut self, id: usize, actual: u32) {
        let (_, sent_at) = *self.starts.iter().find(|(started, _)| *started == id).unwrap();
        let charged = std::mem::replace(&mut self.options[id].cost, actual);
        self.policy.settle_cost(charged, actual, sent_at, self.now);
        self.wake_waiters();
    }

    pub fn reconfigure(&mut self, settings: serde_json::Value) {
        self.policy.reconfigure(read(settings).unwrap(), self.now);
        self.wake_waiters();
    }

    pub fn run(&mut self, millis: u64) {
        let end = self.now + ms(millis);
        while let Some(&(time, id)) = self.timers.first().filter(|(time, _)| *time <= end) {
            self.now = self.now.max(time);
            self.attend(id);
            self.wake_waiters();
        }
        self.now = end;
    }

    /// The millisecond at which each attempt started.
    pub fn start_times(&self) -> Vec<u64> {
        self.starts.iter().map(|(_, time)| time.as_millis()).collect()
    }

    pub fn start_order(&self) -> Vec<usize> {
        self.starts.iter().map(|(id, _)| *id).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.calls.is_empty() && self.driver.is_empty()
    }

    fn wake_waiters(&mut self) {
        while let Some(id) = self.driver.next_to_wake(&mut self.policy) {
            self.attend(id);
        }
    }

    /// Gives a call the input that is due.
    fn attend(&mut self, id: usize) {
        let (now, policy) = (self.now, &mut self.policy);
        let mut active = self.calls.remove(&id).unwrap();
        self.timers.remove(&(active.timer, id));
        if now >= active.leaves_at {
            return self.driver.drive(&mut active.call, || id, |call| call.cancel(policy, now));
        }
        let is_answered = now >= active.answer_at;
        let mut input = |call: &mut Call| match is_answered {
            true => call.finish(policy, call.attempts(), &Outcome::success(), now),
            false => call.poll(policy, now),
        };
        let mut wake_at = Nanos::NEVER;
        let step = match self.has_driver {
            true => self.driver.drive(&mut active.call, || id, input),
            false => input(&mut active.call),
        };
        match step {
            Step::End(Ending::Failed(failure)) => {
                self.failed.insert(id, failure);
                return;
            }
            Step::End(_) => return self.served.push(id),
            Step::Start(_) => {
                self.starts.push((id, now));
                active.answer_at = now + self.latency;
            }
            Step::TimedOut { slot, .. } => {
                slot.into_iter().for_each(|slot| self.policy.release(slot));
                active.answer_at = Nanos::NEVER;
                wake_at = now;
            }
            _ => assert!(active.call.wake_at() > now, "the call would be polled for ever"),
        }
        active.timer =
            wake_at.min(active.call.wake_at() + self.timer_lag).min(active.answer_at).min(active.leaves_at);
        self.timers.insert((active.timer, id));
        self.calls.insert(id, active);
    }
}
