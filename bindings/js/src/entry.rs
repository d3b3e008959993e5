//! A policy in the engine's table, with the lane that its routine calls take.

use tripline::{CallOptions, Histogram, Nanos, Pass, Policy, Queue, Settings, Terms, Usage};

pub(crate) struct PolicyEntry {
    policy: Policy,
    /// The ids of the calls that wait for a slot.
    pub queue: Queue<u32>,
    lane: Option<OpenLane>,
    /// What the lane's successes took. No decision reads it, so only a reader of the policy collects it.
    durations: Histogram,
}

struct OpenLane {
    terms: Terms,
    slots: i64,
    permits: u64,
    used: Usage,
}

impl PolicyEntry {
    pub fn new(policy: Policy) -> Self {
        Self { policy, queue: Queue::default(), lane: None, durations: Histogram::default() }
    }

    /// The policy and its queue, for a decision. The lane closes, since any input may change its terms.
    pub fn deciding(&mut self) -> (&mut Policy, &mut Queue<u32>) {
        if let Some(OpenLane { terms, used, .. }) = &self.lane {
            self.policy.absorb_usage(terms.generation, *used);
            self.lane = None;
        }
        (&mut self.policy, &mut self.queue)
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
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.policy.has_events() || !self.queue.is_empty()
    }

    /// Admits a call through the lane, if that is open and has room.
    #[inline(always)]
    pub fn pass(&mut self, options: &CallOptions, now: Nanos) -> Option<Pass> {
        if self.lane.is_none() {
            self.open_lane(now);
        }
        let OpenLane { terms, slots, permits, used } = self.lane.as_mut()?;
        let pass = terms.begin(options, now).filter(|_| used.slots < *slots && used.permits < *permits)?;
        used.calls += 1;
        used.permits += u64::from(*permits != u64::MAX);
        used.slots += i64::from(terms.has_slots);
        Some(pass)
    }

    /// Whether the lane took the success of this call, which is then over.
    #[inline(always)]
    pub fn absorbs(&mut self, pass: &Pass, now: Nanos) -> bool {
        if self.lane.is_none() {
            self.open_lane(now);
        }
        let Some(OpenLane { terms, used, .. }) = &mut self.lane else { return false };
        let Some(duration) = terms.absorbs(pass, now) else { return false };
        used.successes += 1;
        used.slots -= i64::from(terms.has_slots);
        self.durations.observe(duration);
        true
    }

    #[inline(never)]
    fn open_lane(&mut self, now: Nanos) {
        // An event that catching up has caused must not wait behind routine calls.
        let Some(lane) = self.policy.lane(now).filter(|_| !self.policy.has_events()) else { return };
        self.lane = Some(OpenLane {
            terms: lane.terms(self.policy.settings()),
            slots: lane.slots.map_or(i64::MAX, i64::from),
            permits: lane.permits.unwrap_or(u64::MAX),
            used: Usage::default(),
        });
    }
}
