//! What a proxy needs of a policy whose state several workers share.

use crate::base::priority::Priority;
use crate::base::state::State;
use crate::engine::policy::Policy;
use crate::parts::SharedParts;
use crate::parts::budget::EarnedBudget;
use crate::parts::bulkhead::Occupancy;
use crate::parts::concurrency::ConcurrencyLimit;
use crate::parts::latency::Latency;
use crate::parts::traffic::Traffic;

/// What an input can change in the parts that each worker keeps for itself. A lost try is rolled back to it.
pub(crate) struct WorkerState {
    traffic: Traffic,
    earned_budget: EarnedBudget,
    concurrency: ConcurrencyLimit,
    latency: Latency,
}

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

    pub(crate) fn worker_state(&mut self) -> WorkerState {
        let parts = self.parts_mut();
        WorkerState {
            traffic: parts.traffic,
            earned_budget: parts.earned_budget.clone(),
            concurrency: parts.concurrency.clone(),
            latency: parts.latency.clone(),
        }
    }

    pub(crate) fn restore_worker_state(&mut self, state: &WorkerState) {
        let parts = self.parts_mut();
        parts.traffic = state.traffic;
        parts.earned_budget.clone_from(&state.earned_budget);
        parts.concurrency.clone_from(&state.concurrency);
        parts.latency.clone_from(&state.latency);
    }

    /// Swaps what is true of the upstream whatever the key: its latency, and the retries that it can bear.
    pub(crate) fn swap_upstream_state(&mut self, other: &mut Self) {
        let own = self.parts_mut();
        let others = other.parts_mut();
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
