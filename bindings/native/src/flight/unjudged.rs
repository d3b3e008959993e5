//! A call whose result was handed over before it could be judged, as a gRPC response is before its trailers.

use std::mem::replace;

use tripline::{CallOptions, Nanos, Outcome};

use super::{Flight, Progress};
use crate::Policy;
use crate::ending::Status;

/// Dropping it cancels the call.
pub(crate) struct Unjudged {
    policy: Policy,
    options: CallOptions,
    progress: Progress,
    attempt: u32,
    answered_at: Nanos,
}

impl Unjudged {
    pub fn new(policy: Policy, flight: &mut Flight<'_>, attempt: u32) -> Self {
        flight.now = policy.shared.clock.now();
        flight.excuse_upload();
        let progress = replace(&mut flight.progress, Progress::Idle);
        Self { answered_at: flight.now, policy, options: flight.options, progress, attempt }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn finish(mut self, outcome: Outcome<'_>) {
        // The caller has the response, so it is too late for another attempt, and for the deadline to end it.
        let outcome = &Outcome { retry: Some(false), ..outcome };
        let attempt = self.attempt;
        let mut flight = self.resume();
        if !flight.absorb(outcome, flight.now) {
            let _ = flight.finish(attempt, outcome, &Status(outcome.status));
        }
    }

    fn resume(&mut self) -> Flight<'_> {
        let mut flight = Flight::new(&self.policy.shared, self.options);
        flight.progress = replace(&mut self.progress, Progress::Idle);
        // A stream that lasts for hours is not a slow call.
        flight.excuse(flight.now - self.answered_at);
        flight
    }
}

impl Drop for Unjudged {
    fn drop(&mut self) {
        drop(self.resume());
    }
}
