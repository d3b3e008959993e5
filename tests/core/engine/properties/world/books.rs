//! Checks the policy's slots and probes against what the host knows that it holds.

use tripline::{Ask, Nanos, Policy, Priority, Settings, State};

use super::{Holding, PATIENCE, Seen, World, rank};

pub(super) fn probes_allowed(settings: &Settings) -> u32 {
    settings
        .circuit_breaker
        .as_ref()
        .map_or(0, |breaker| breaker.permitted_number_of_calls_in_half_open_state)
}

impl World {
    /// Checks that there was room for the attempt that has just been admitted.
    pub(super) fn admit(&self, since: Nanos, priority: Priority, was_served: bool) -> Holding {
        let readings = self.copy().snapshot(self.latest);
        // A self-tuning breaker stays open while it probes, and gives its reason.
        let is_shut = matches!(readings.state, State::Open | State::ForcedOpen) && readings.reason.is_none();
        assert!(!is_shut, "an open breaker admits a call");
        let probe_of = (readings.state == State::HalfOpen).then_some(self.stay);
        let is_live_probe =
            |other: &&Holding| other.probe_of == probe_of && self.latest - other.since < PATIENCE;
        if probe_of.is_some() && self.latest - since < PATIENCE {
            assert!(
                self.holdings().filter(is_live_probe).count() < self.most_probes as usize,
                "too many probes"
            );
        }
        if let Some(limit) = readings.max_allowed_concurrent_calls {
            // A call that was given its slot under an earlier limit keeps it.
            assert!(was_served || self.slots_held() < limit, "more than {limit} calls run at once");
            let is_first = self.arrivals.iter().all(|(other, _)| rank(priority) < *other);
            assert!(was_served || is_first, "a newcomer overtakes a waiter");
        }
        Holding { has_slot: readings.max_allowed_concurrent_calls.is_some(), probe_of, since }
    }

    fn holdings(&self) -> impl Iterator<Item = &Holding> {
        let attempts = self.calls.values().flat_map(|call| call.running.values());
        attempts.chain(self.permits.iter().map(|(_, holding)| holding))
    }

    fn slots_held(&self) -> u32 {
        let timed_out = self.timed_out.iter().filter(|(_, until)| self.latest < *until).count();
        (self.holdings().filter(|holding| holding.has_slot).count() + timed_out) as u32
    }

    /// Readings are taken from a copy, so that taking them cannot bring the policy up to date.
    fn copy(&self) -> Policy {
        let mut policy = self.policy.clone();
        self.batch.hand_over(&mut policy);
        policy
    }

    pub(super) fn check_the_books(&mut self) {
        let mut policy = self.copy();
        let readings = policy.snapshot(self.latest);
        // A call that was given a slot may be waiting for a new permit.
        let may_hold = self.calls.values().filter(|call| call.was_served).count() as u32;
        let unexplained = readings.concurrent_calls.checked_sub(self.slots_held());
        assert!(unexplained.is_some_and(|slots| slots <= may_hold), "a slot is leaked or freed twice");
        assert_eq!(readings.queued_calls as usize, self.arrivals.len());
        assert!(readings.failed_calls.max(readings.slow_calls) <= readings.buffered_calls);
        self.seen.push(Seen::Readings(readings, Box::new(policy.counters().clone())));
        if readings.state == State::HalfOpen {
            self.check_the_probes(policy, readings.buffered_calls);
        }
    }

    /// Every probe is free, has reported, or may be with a call that runs or waits.
    fn check_the_probes(&self, mut copy: Policy, reported: u32) {
        let mut breaker_alone = Settings::new();
        breaker_alone.circuit_breaker = copy.settings().circuit_breaker.clone();
        copy.reconfigure(breaker_alone.validate().unwrap(), self.latest);
        let free = (0..10).take_while(|_| copy.acquire(Ask::default(), self.latest).is_ok()).count();
        let running = self.holdings().filter(|holding| holding.probe_of == Some(self.stay)).count();
        let waiting = self.calls.values().filter(|call| call.running.is_empty()).count();
        let missing = probes_allowed(copy.settings()).checked_sub(reported + free as u32).unwrap();
        assert!(missing as usize <= running + waiting, "a probe is leaked");
    }
}
