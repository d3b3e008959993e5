//! A call that makes one attempt for a fail-over, which decides itself what follows a failure.

use super::{Call, Ending, Phase, Step};
use crate::base::failure::{ErrorCode, Reason};
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::classify::Judgement;
use crate::engine::history::History;
use crate::engine::policy::Policy;

impl Call {
    /// Goes on with a call that has this `history`. With `is_single`, it makes one attempt and no hedge.
    #[inline]
    pub(crate) fn resume(policy: &mut Policy, mut history: History, is_single: bool, now: Nanos) -> Self {
        policy.tick(now);
        if is_single {
            history.max_attempts = history.attempts + 1;
        }
        let mut call = Self::with_history(history, policy.settings().is_shadow());
        call.is_single = is_single;
        call
    }

    /// Makes a call that began on the fast path stop after that attempt.
    pub(crate) fn into_single(self) -> Self {
        Self { is_single: true, ..self }
    }

    #[inline]
    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    /// Whether its next attempt has yet to start.
    #[inline]
    pub(crate) fn is_admitting(&self) -> bool {
        matches!(self.phase, Phase::Admitting)
    }

    /// When a call that has just begun to wait can expect to start, if each attempt takes `latency`.
    pub(crate) fn expected_turn(&self, policy: &Policy, latency: Nanos) -> Nanos {
        let Some(priority) = self.queued_as() else { return self.wake_at };
        let calls_per_slot = policy.shared_parts().bulkhead.waiters_per_slot(priority, policy.settings());
        policy.now() + latency.max(Nanos::from_millis(1)).scaled(calls_per_slot)
    }

    pub(crate) fn is_shadow(&self) -> bool {
        self.is_shadow
    }

    /// What the policy made of the last attempt that ended.
    #[inline]
    pub(crate) fn judgement(&self) -> Judgement {
        self.judgement
    }

    /// Ends the call because an attempt at another target has served the caller.
    pub(crate) fn lose(&mut self, policy: &mut Policy, now: Nanos) {
        policy.tick(now);
        self.stop_losers(policy);
        self.close(policy);
    }

    /// Ends the call after its attempt has failed. The fail-over counts and reports the call as a whole.
    pub(super) fn end_single(&mut self, policy: &mut Policy, outcome: &Outcome<'_>) -> Step {
        self.close(policy);
        let code = if outcome.kind == Kind::Deadline { ErrorCode::Timeout } else { ErrorCode::Unknown };
        Step::End(Ending::Failed(self.history.failure(code, Reason::NotRetryable, None)))
    }
}
