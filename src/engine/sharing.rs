//! What a proxy needs of a policy whose state several workers share.

use crate::base::priority::Priority;
use crate::base::state::State;
use crate::engine::policy::Policy;
use crate::parts::SharedParts;
use crate::parts::bulkhead::Occupancy;
use crate::parts::latency::Latency;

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

    /// What this worker has learnt of the upstream's latency. The other workers keep their own.
    pub(crate) fn latency_mut(&mut self) -> &mut Latency {
        &mut self.parts_mut().latency
    }
}

impl SharedParts {
    /// Whether the breaker's window is whole, and of at most this many calls or seconds.
    pub(crate) fn has_window_within(&self, calls: u32, seconds: u32) -> bool {
        self.breaker.has_window_within(calls, seconds)
    }
}
