//! A healthy call through a fail-over, which takes the fast path of its target's policy.

use super::call::{FailoverCall, TargetCall};
use super::{Failover, TargetId, Targets};
use crate::base::outcome::{Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::call::{Attempt, CallOptions};
use crate::engine::fast_path::FastAttempt;
use crate::engine::history::History;
use crate::http::Request;
use crate::parts::latency::ABNORMAL_FLOOR;

/// A first attempt that began on a target's fast path. Unless its success is absorbed, it goes on as a
/// [`FailoverCall`].
#[derive(Clone, Copy, Debug)]
pub struct FastTargetAttempt {
    target: TargetId,
    attempt: FastAttempt,
    options: CallOptions,
    started: Nanos,
    /// It is not overdue before this.
    check_at: Nanos,
}

impl Failover {
    /// Begins a call at the target that comes first, if that is well and `begin` can do so on its fast path.
    /// Otherwise the host makes a [`FailoverCall`].
    #[inline]
    pub fn begin_fast(
        &mut self,
        options: &CallOptions,
        now: Nanos,
        begin: impl FnOnce(TargetId, &CallOptions) -> Option<FastAttempt>,
    ) -> Option<FastTargetAttempt> {
        let now = self.retries.tick(now);
        let target = self.choose(|_| true, true, now)?;
        let settings = self.settings();
        if self.uses_one_target() || !self.is_well(target) || settings.hedge.is_some() {
            return None;
        }
        let check_at = now + self.slow_after(target)?.max(ABNORMAL_FLOOR);
        // The target may have settings of its own, but these hold for the call as a whole.
        let options = CallOptions {
            total_duration: Some(options.total_duration.unwrap_or(settings.total_duration())),
            resend: Some(options.resend.unwrap_or_else(|| settings.resend(&Request::FUNCTION))),
            ..*options
        };
        let attempt = begin(target, &CallOptions { max_attempts: Some(1), ..options })?;
        self.retries.count_calls(1);
        self.health_mut(target)?.start();
        Some(FastTargetAttempt { target, attempt, options, started: now, check_at })
    }

    /// Takes a routine success that the target's fast path has [absorbed](FastTargetAttempt::at_target). The call is
    /// then over.
    #[inline]
    pub fn finish_fast(&mut self, fast: &FastTargetAttempt, now: Nanos) {
        let finding = self.finding(fast.target, &Outcome::success(), Verdict::Success, now - fast.started);
        if let Some(health) = self.health_mut(fast.target) {
            health.record(finding, false, now);
            health.finish();
        }
    }
}

impl FastTargetAttempt {
    /// Where the attempt goes.
    #[inline]
    pub fn target(&self) -> TargetId {
        self.target
    }

    /// The attempt as the target's fast path knows it.
    #[inline]
    pub fn at_target(&self) -> &FastAttempt {
        &self.attempt
    }

    /// The attempt to start.
    #[inline]
    pub fn attempt(&self) -> Attempt {
        self.attempt.attempt()
    }

    /// When to turn it into a [`FailoverCall`] and poll that, if the attempt has not ended.
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        self.attempt.wake_at().min(self.check_at)
    }

    /// The call whose running attempt this is.
    pub fn into_call(self, failover: &mut Failover, targets: &mut impl Targets) -> FailoverCall {
        let Self { target, attempt, options, started, .. } = self;
        let single = CallOptions { max_attempts: Some(1), ..options };
        let call =
            targets.with_policy(target, |policy| attempt.into_call(policy.settings(), &single)).into_single();
        let mut history = History::new(failover.settings(), &options, started);
        history.attempts = 1;
        let mut whole = FailoverCall::with_history(history);
        whole.target = target;
        whole.active[0] = Some(TargetCall::new(target, call, false));
        whole.input(failover, targets, started).watch_attempt(0, 1, false, started);
        whole
    }
}
