//! The time that an attempt waits for its own request's body. A gateway streams that from its client, so
//! if it counted against the upstream, a few slow clients could open the breaker for all.

use super::{Call, Running};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;

/// How an attempt has fared with the source of its request's body. See [`Call::note_upload`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Upload {
    /// How long it has waited for the source in all.
    pub waited: Nanos,
    /// Whether it still waits.
    pub is_waiting: bool,
    /// Whether the source gave an error, as when a gateway's client goes away.
    pub has_broken: bool,
}

impl Call {
    /// Says how a running attempt's upload stands, just before the input that may end the attempt.
    ///
    /// The wait is not slowness, and is left out of the durations. It does use up the time limits, but a
    /// timeout that went mostly on it is no failure. Nor is the work's own timeout while it still waits,
    /// nor any fault once the source has broken.
    pub fn note_upload(&mut self, attempt: u32, upload: Upload) {
        if let Some(running) = self.running.iter_mut().flatten().find(|running| running.number == attempt) {
            running.upload = upload;
        }
    }

    /// Tells the policy how an attempt went.
    #[inline]
    pub(super) fn settle(
        &mut self,
        policy: &mut Policy,
        running: &Running,
        outcome: &Outcome<'_>,
    ) -> Judgement {
        if running.upload == Upload::default() {
            policy.settle(running.held, outcome)
        } else {
            self.settle_upload(policy, *running, *outcome)
        }
    }

    #[cold]
    fn settle_upload(
        &mut self,
        policy: &mut Policy,
        running: Running,
        mut outcome: Outcome<'_>,
    ) -> Judgement {
        let Running { mut held, upload, .. } = running;
        let elapsed = policy.now - held.started;
        let waited = upload.waited.min(elapsed);
        let is_callers_fault = match outcome.kind {
            _ if upload.has_broken => !matches!(outcome.status, Some(..500)),
            Kind::Deadline => waited > elapsed - waited,
            Kind::Timeout => upload.is_waiting,
            _ => false,
        };
        if is_callers_fault {
            outcome.verdict.get_or_insert(Verdict::Ignored);
        }
        // A timeout that counts has lasted as long as its limit.
        if outcome.kind != Kind::Deadline {
            held.started += waited;
            self.started += waited;
        }
        policy.settle(held, &outcome)
    }
}
