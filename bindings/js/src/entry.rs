//! A policy in the engine's table, with its queue and its fast path.

use tripline::host::{
    BatchedCounts, Body, CallOptions, Driver, FastAttempt, FastPath, FastPathLimits, FastRefusal,
};
use tripline::{Event, Failure, Histogram, Nanos, Policy, Settings, Topic};

pub(crate) struct PolicyEntry {
    policy: Policy,
    /// The id of a fail-over, if calls go to its targets and not through the policy.
    pub failover: Option<usize>,
    /// It knows each waiting call by its id.
    driver: Driver<u32>,
    fast_path: Option<OpenFastPath>,
    /// The refusal that calls get without asking the policy, and how many have got it.
    fast_refusal: Option<(FastRefusal, u64)>,
    /// What the fast path's successes took. No decision reads it, so only a reader of the policy collects it.
    durations: Histogram,
    /// What the last of them took, until a listener has heard of it.
    unheard_success: Option<Nanos>,
}

struct OpenFastPath {
    limits: FastPathLimits,
    slots: i64,
    permits: u64,
    used: BatchedCounts,
}

impl PolicyEntry {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            failover: None,
            driver: Driver::default(),
            fast_path: None,
            fast_refusal: None,
            durations: Histogram::default(),
            unheard_success: None,
        }
    }

    /// The policy and its driver, for a decision. The fast path closes, since any input may change its limits.
    pub fn deciding(&mut self) -> (&mut Policy, &mut Driver<u32>) {
        if let Some(OpenFastPath { limits, used, .. }) = &self.fast_path {
            self.policy.absorb(limits.epoch, *used);
            self.fast_path = None;
        }
        if let Some((refusal, calls)) = self.fast_refusal.take() {
            self.policy.absorb_refusals(refusal.code, calls);
        }
        (&mut self.policy, &mut self.driver)
    }

    /// The policy, with its counters up to date too.
    pub fn policy(&mut self) -> &mut Policy {
        self.policy.absorb_durations(&std::mem::take(&mut self.durations));
        self.deciding().0
    }

    pub fn settings(&self) -> &Settings {
        self.policy.settings()
    }

    /// Whether the host has events to deliver or waiters to look after.
    #[inline(always)]
    pub fn needs_attention(&self) -> bool {
        self.has_events() || !self.driver.is_empty()
    }

    #[inline(always)]
    pub fn has_events(&self) -> bool {
        self.policy.has_events() || self.unheard_success.is_some()
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.policy.poll_event().or_else(|| self.unheard_success.take().map(FastAttempt::event))
    }

    /// The id of the next call whose wait is over.
    pub fn next_to_wake(&mut self) -> Option<u32> {
        if self.driver.is_empty() {
            return None;
        }
        let (policy, driver) = self.deciding();
        driver.next_to_wake(policy)
    }

    /// Admits a call on the fast path, if that is open and has room.
    #[inline(always)]
    pub fn begin_fast(&mut self, options: &CallOptions, now: Nanos) -> Option<FastAttempt> {
        let OpenFastPath { limits, slots, permits, used } = self.open_fast_path(now)?;
        let wanted = limits.permits_for(options);
        if used.slots >= *slots || used.permits + wanted > *permits {
            return None;
        }
        let attempt = limits.begin(options, now)?;
        used.calls += 1;
        used.permits += wanted;
        used.slots += i64::from(limits.has_slots);
        Some(attempt)
    }

    /// Refuses a call that [`begin_fast`](Self::begin_fast) did not admit, if the policy need not be asked.
    pub fn refuse_fast(&mut self, options: &CallOptions, now: Nanos) -> Option<Failure> {
        let (refusal, calls) = self.fast_refusal.as_mut()?;
        let failure = refusal.refuses(options, now)?;
        *calls += 1;
        Some(failure)
    }

    /// Whether the fast path took this attempt's routine answer, which has a body to follow.
    pub fn answer_fast(&mut self, attempt: &mut FastAttempt, body: Body, now: Nanos) -> bool {
        self.open_fast_path(now).is_some_and(|open| open.limits.answer(attempt, body, Nanos::ZERO, now))
    }

    /// Whether the fast path took the success of this call, which is then over.
    #[inline(always)]
    pub fn finish_fast(&mut self, attempt: &FastAttempt, now: Nanos) -> bool {
        let Some(OpenFastPath { limits, used, .. }) = self.open_fast_path(now) else { return false };
        let Some(duration) = limits.absorbs(attempt, Nanos::ZERO, now) else { return false };
        used.successes += 1;
        used.slots -= i64::from(limits.has_slots);
        self.durations.observe(duration);
        if self.policy.is_subscribed(Topic::Success) {
            self.unheard_success = Some(duration);
        }
        true
    }

    #[inline(always)]
    fn open_fast_path(&mut self, now: Nanos) -> Option<&mut OpenFastPath> {
        if self.fast_path.is_none()
            && self.fast_refusal.is_none()
            && self.driver.is_empty()
            && self.failover.is_none()
        {
            self.ask_for_fast_path(now);
        }
        self.fast_path.as_mut()
    }

    #[inline(never)]
    fn ask_for_fast_path(&mut self, now: Nanos) {
        let fast_path = self.policy.fast_path(now);
        // An event that catching up has caused must not wait behind calls on the fast path.
        if self.policy.has_events() {
            return;
        }
        match fast_path {
            FastPath::Admit { limits, slots, permits } => {
                self.fast_path = Some(OpenFastPath {
                    limits,
                    slots: slots.map_or(i64::MAX, i64::from),
                    permits: permits.unwrap_or(u64::MAX),
                    used: BatchedCounts::default(),
                });
            }
            FastPath::Refuse(refusal) if !self.policy.is_subscribed(Topic::Rejected) => {
                self.fast_refusal = Some((refusal, 0));
            }
            FastPath::Refuse(_) | FastPath::Ask => {}
        }
    }
}
