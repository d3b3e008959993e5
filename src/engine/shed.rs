//! Turns calls away by priority while a server's own process cannot keep up.
//!
//! A route that is bound by the processor runs one call at a time, so no bulkhead sees the calls that wait for it.

use crate::base::event::ShadowAction;
use crate::base::failure::{ErrorCode, Refusal};
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;

/// How late a host's event loop runs its timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    /// The delay now.
    pub current: Nanos,
    /// The longest delay of about the last second.
    pub recent_peak: Nanos,
    /// The longest delay that the user accepts.
    pub limit: Nanos,
}

impl Policy {
    /// The refusal of a call that the process has no time for. Ask before the call begins.
    ///
    /// A `low` call is refused until the lag has stayed away for a while, which leaves the time to the others.
    pub fn shed(&mut self, priority: Priority, lag: Lag) -> Option<Refusal> {
        let delay = match priority {
            Priority::High => return None,
            Priority::Normal => lag.current,
            Priority::Low => lag.current.max(lag.recent_peak),
        };
        if delay <= lag.limit {
            return None;
        }
        let refusal = Refusal { code: ErrorCode::BulkheadFull, retry_after: Some(delay) };
        if self.settings().is_shadow() {
            self.report_shadow(ShadowAction::Reject, refusal.code);
            return None;
        }
        self.note_refusal(refusal);
        Some(refusal)
    }
}
