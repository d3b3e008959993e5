//! Lets a call wait for a trouble to pass, where a self-tuning part would otherwise refuse it.

use crate::base::failure::Refusal;
use crate::base::time::Nanos;
use crate::parts::part::{AdmissionRequest, Context, Objection, Patience};

/// Unless it is patient, a call waits this long at most, in holds and backoffs together.
pub(crate) const LONGEST_HOLD: Nanos = Nanos::from_secs(2);
/// A held call gives up when it has only this many times the recent latency left.
const MARGIN: u64 = 2;
/// A held call asks again after about this share of the time that it has waited, within these bounds.
const POLL_SHARE: f64 = 0.1;
const SHORTEST_POLL: Nanos = Nanos::from_millis(20);
const LONGEST_POLL: Nanos = Nanos::from_secs(1);

/// Until when a call may wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    until: Nanos,
}

impl Hold {
    /// A patient call waits while it can still finish, and any other is refused at once.
    pub fn if_patient(request: &AdmissionRequest, cx: &Context<'_>) -> Self {
        Self::until(Nanos::ZERO, request, cx)
    }

    /// As [`if_patient`](Self::if_patient), but any other call also waits a little, until `latest` at most.
    pub fn until(latest: Nanos, request: &AdmissionRequest, cx: &Context<'_>) -> Self {
        if request.patience != Patience::Any {
            return Self { until: Nanos::ZERO };
        }
        let last_start = request.deadline - cx.traffic.recent_latency().times(MARGIN);
        if cx.settings.is_patient() {
            return Self { until: last_start };
        }
        Self { until: last_start.min(latest).min(cx.now + (LONGEST_HOLD - request.waited)) }
    }

    /// Has the call ask again soon, or refuses it if its time is up.
    pub fn object(self, refusal: Refusal, request: &AdmissionRequest, cx: &mut Context<'_>) -> Objection {
        if cx.now >= self.until {
            return Objection::Refuse(refusal);
        }
        let poll = request.waited.scaled(POLL_SHARE).clamp(SHORTEST_POLL, LONGEST_POLL);
        let pause = poll.scaled(0.5 + cx.rng.fraction());
        Objection::HoldUntil(self.until.min(cx.now + pause))
    }
}
