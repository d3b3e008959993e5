//! What a proxy needs of a policy whose state several workers share.

use crate::base::priority::Priority;
use crate::base::state::State;
use crate::engine::policy::Policy;
use crate::parts::bulkhead::Occupancy;
use crate::parts::{SharedParts, WorkerParts};

impl Policy {
    pub(crate) fn occupancy(&self) -> Occupancy {
        self.shared_parts().bulkhead.occupancy()
    }

    pub(crate) fn set_occupancy(&mut self, occupancy: Occupancy) {
        self.shared_parts_mut().bulkhead.set_occupancy(occupancy);
    }

    pub(crate) fn free_slots(&self, priority: Priority) -> u32 {
        self.shared_parts().bulkhead.free_slots(priority, self.settings())
    }

    /// The breaker's state at the last input. Unlike [`state`](Self::state), it changes nothing.
    pub(crate) fn last_state(&self) -> State {
        let has_breaker = self.settings().circuit_breaker.is_some();
        if has_breaker { self.shared_parts().breaker.state() } else { State::Closed }
    }

    /// The parts that each worker keeps for itself. A try that another worker forestalls is rolled back to them.
    /// Undoes a success that has changed nothing in `before` but the statistics of a self-tuning breaker, and says
    /// whether it did. Such a success can be recorded later, with others, and no decision waits for it.
    pub(crate) fn defer_success(&mut self, before: &SharedParts) -> bool {
        if !self.has_self_tuning_breaker() {
            return false;
        }
        let mut with_success = before.clone();
        with_success.breaker.record_earlier_successes(1);
        let is_deferred = *self.shared_parts() == with_success;
        if is_deferred {
            self.shared_parts_mut().breaker.clone_from(&before.breaker);
        }
        is_deferred
    }

    pub(crate) fn record_deferred_successes(&mut self, count: u32) {
        if self.has_self_tuning_breaker() {
            self.shared_parts_mut().breaker.record_earlier_successes(count);
        }
    }

    fn has_self_tuning_breaker(&self) -> bool {
        self.settings().tunes(|tuning| tuning.circuit_breaker)
    }

    pub(crate) fn worker_state(&mut self) -> WorkerParts {
        self.parts_mut().worker.clone()
    }

    pub(crate) fn restore_worker_state(&mut self, state: &WorkerParts) {
        self.parts_mut().worker.clone_from(state);
    }

    /// Swaps what is true of the upstream whatever the key: its latency, and the retries that it can bear.
    pub(crate) fn swap_upstream_state(&mut self, other: &mut Self) {
        let own = &mut self.parts_mut().worker;
        let others = &mut other.parts_mut().worker;
        std::mem::swap(&mut own.earned_budget, &mut others.earned_budget);
        std::mem::swap(&mut own.latency, &mut others.latency);
    }
}

impl SharedParts {
    /// Whether the breaker's window is whole, and of at most this many calls or seconds.
    pub(crate) fn has_window_within(&self, calls: u32, seconds: u32) -> bool {
        self.breaker.has_window_within(calls, seconds)
    }
}
