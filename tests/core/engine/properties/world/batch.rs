//! What a host does on the fast path.

use tripline::host::{BatchedCounts, Body, CallOptions, FastAttempt, FastPath};
use tripline::{Failure, Histogram, Nanos, Policy};

#[derive(Default)]
pub struct Batch {
    path: FastPath,
    counts: BatchedCounts,
    durations: Histogram,
    refusals: u64,
}

impl Batch {
    pub fn new(path: FastPath) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn begin(&mut self, options: &CallOptions, now: Nanos) -> Option<FastAttempt> {
        let FastPath::Admit { limits, slots, permits } = self.path else { return None };
        let counts = &mut self.counts;
        let wanted = limits.permits_for(options);
        let has_room = slots.is_none_or(|free| counts.slots < free.into())
            && permits.is_none_or(|left| counts.permits < left && counts.permits + wanted <= left);
        if !has_room {
            return None;
        }
        let attempt = limits.begin(options, now)?;
        counts.calls += 1;
        counts.permits += wanted;
        counts.slots += i64::from(limits.has_slots);
        Some(attempt)
    }

    pub fn refuse(&mut self, options: &CallOptions, now: Nanos) -> Option<Failure> {
        let FastPath::Refuse(refusal) = self.path else { return None };
        refusal.refuses(options, now).inspect(|_| self.refusals += 1)
    }

    pub fn answer(&self, attempt: &mut FastAttempt, now: Nanos) -> bool {
        matches!(self.path, FastPath::Admit { limits, .. } if limits.answer(attempt, Body::Finite, Nanos::ZERO, now))
    }

    pub fn absorb(&mut self, attempt: &FastAttempt, now: Nanos) -> bool {
        let FastPath::Admit { limits, .. } = self.path else { return false };
        let Some(duration) = limits.absorbs(attempt, Nanos::ZERO, now) else { return false };
        self.durations.observe(duration);
        self.counts.successes += 1;
        self.counts.slots -= i64::from(limits.has_slots);
        true
    }

    pub fn hand_over(&self, policy: &mut Policy) {
        match self.path {
            FastPath::Ask => {}
            FastPath::Admit { limits, .. } => policy.absorb(limits.epoch, self.counts),
            FastPath::Refuse(refusal) => policy.absorb_refusals(refusal.code, self.refusals),
        }
        policy.absorb_durations(&self.durations);
    }
}
