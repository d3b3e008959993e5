//! An attempt whose work a part holds back, or replaces by a failure. The host sees only a sleep.

use super::{Attempt, Call, Ending, Phase, Running, Step};
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::parts::part::Injection;

impl Call {
    /// Lets the injected delay pass, and then starts the attempt's work or fails it.
    #[cold]
    pub(super) fn inject(&mut self, policy: &mut Policy, injection: Injection) -> Step {
        let Some(Running { number, expires_at, .. }) = self.running[0] else { return self.wait() };
        let now = policy.now();
        if now >= expires_at {
            return self.fail_unsent(policy, number, &Outcome::of(Kind::Deadline));
        }
        if now < injection.until {
            self.phase = Phase::Injecting(injection);
            return self.sleep_until(injection.until.min(expires_at));
        }
        if injection.status.is_some() {
            let outcome = Outcome { status: injection.status, ..Outcome::error("ChaosError") };
            return self.fail_unsent(policy, number, &outcome);
        }
        self.phase = Phase::Running { hedge_at: Nanos::NEVER };
        self.wake_at = expires_at.min(self.look_at.max(now));
        Step::Start(Attempt { number, expires_at })
    }

    /// The host has no result to hand over, so whatever ends the call here is an error of the policy's.
    fn fail_unsent(&mut self, policy: &mut Policy, attempt: u32, outcome: &Outcome<'_>) -> Step {
        let failure = match self.finish(policy, attempt, outcome, policy.now()) {
            Step::End(Ending::Failed(failure)) if failure.code != ErrorCode::Unknown => failure,
            Step::End(_) => self.history.failure(ErrorCode::ServiceUnavailable, Reason::NotRetryable, None),
            other => return other,
        };
        Step::End(Ending::Failed(Failure { keeps_result: false, injected_status: outcome.status, ..failure }))
    }
}
