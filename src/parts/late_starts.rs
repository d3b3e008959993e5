//! How late a call that waits, for a slot or for permits, may still start.

use crate::base::outcome::{Kind, Verdict};
use crate::base::time::Nanos;
use crate::parts::part::{AdmissionRequest, Context, Report};

/// Ten doublings of the time that a waiter needs outgrow any deadline that is worth queueing for.
const MAX_LATE_STARTS: u32 = 10;

/// Waiters that started with too little time left, less the successes since.
///
/// When the upstream slows down, no waiter succeeds and so none shows how much time is needed now. Each one
/// that runs out of time therefore doubles the time that the next must have left.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct LateStarts(u32);

impl LateStarts {
    /// The last moment at which a waiter can start and still expect its answer. Starting later would waste its
    /// turn, and in an overload every waiter starts at this moment.
    pub fn last_start(self, request: &AdmissionRequest, cx: &Context<'_>) -> Nanos {
        if request.deadline == Nanos::NEVER {
            return Nanos::NEVER;
        }
        let needed = cx.latency.time_to_allow(request.deadline - request.started);
        request.deadline - needed.times(1 << self.0.min(MAX_LATE_STARTS))
    }

    #[inline]
    pub fn record(&mut self, has_waited: bool, report: &Report<'_>) {
        if has_waited && report.is_cut_short && report.outcome.kind == Kind::Deadline {
            self.0 = (self.0 + 1).min(MAX_LATE_STARTS);
        } else if report.verdict == Verdict::Success {
            self.count_successes(1);
        }
    }

    #[inline]
    pub fn count_successes(&mut self, successes: u32) {
        self.0 = self.0.saturating_sub(successes);
    }
}
