//! Inputs for a proxy, where the router sends the attempts and may fail to send another.

use super::{Call, Step};
use crate::base::failure::Reason;
use crate::base::outcome::Outcome;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;

impl Call {
    pub(crate) fn deadline(&self) -> Nanos {
        self.history.deadline
    }

    pub(crate) fn take_place_of(&mut self, other: &mut Self) {
        self.place = other.place.take();
    }

    /// Makes the running attempt the last. It stands for `attempts`, which the router made by itself.
    pub(crate) fn make_last(&mut self, attempts: u32) {
        self.history.attempts += attempts.saturating_sub(1);
        self.history.max_attempts = 1;
    }

    /// Ends a call whose next attempt the router will not send. `outcome` is what its client is about to get.
    pub(crate) fn forgo_retry(&mut self, policy: &mut Policy, outcome: &Outcome<'_>) -> Step {
        self.stop_losers(policy);
        let server_wait = outcome.hints.retry_after;
        let failure = self.history.give_up(policy.settings(), outcome, Reason::AttemptsUsed, server_wait);
        self.fail(policy, failure)
    }
}
