//! What the settings amount to, with absent parts and keys resolved. A limit that is absent is [`Nanos::NEVER`].

use super::{Budget, Bulkhead, LimitKind, LimitScope, Mode, RateLimiter, Retry, RetryAfterScope, Settings};
use crate::base::time::Nanos;

const DEFAULT_IDLE_TIMEOUT: Nanos = Nanos::from_secs(30);

impl Settings {
    /// Whether calls run untouched, and the policy only reports what it would have done.
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.mode == Some(Mode::Shadow)
    }

    #[inline]
    pub(crate) fn attempt_timeout(&self) -> Nanos {
        self.time_limiter.as_ref().and_then(|limits| limits.timeout_duration).unwrap_or(Nanos::NEVER)
    }

    #[inline]
    pub(crate) fn total_duration(&self) -> Nanos {
        self.time_limiter.as_ref().and_then(|limits| limits.total_duration).unwrap_or(Nanos::NEVER)
    }

    /// The time that a first attempt gets when nothing has waited.
    pub(crate) fn first_attempt_time(&self) -> Nanos {
        self.attempt_timeout().min(self.total_duration())
    }

    /// The longest wait for the next bytes of a body.
    pub fn idle_timeout(&self) -> Nanos {
        let Some(limits) = &self.time_limiter else { return DEFAULT_IDLE_TIMEOUT };
        limits.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT.max(limits.timeout_duration.unwrap_or_default()))
    }

    pub(crate) fn has_written_idle_timeout(&self) -> bool {
        self.time_limiter.as_ref().is_some_and(|limits| limits.idle_timeout.is_some())
    }

    #[inline]
    pub(crate) fn budget(&self) -> Option<&Budget> {
        self.retry.as_ref()?.budget.as_ref()
    }

    /// The rate limiter and the cost limiter, as far as they are on.
    #[inline]
    pub(crate) fn limiters(&self) -> impl Iterator<Item = (LimitKind, &RateLimiter)> {
        let rate = self.rate_limiter.as_ref().map(|limiter| (LimitKind::Rate, limiter));
        let cost = self.cost_limiter.as_ref().map(|limiter| (LimitKind::Cost, limiter));
        rate.into_iter().chain(cost)
    }

    /// Whether a limit has `scope: fleet`.
    pub fn shares_a_limit(&self) -> bool {
        self.limiters().any(|(_, limiter)| limiter.scope == LimitScope::Fleet)
    }

    /// The retry settings, if a server's pause holds back every caller.
    #[inline]
    pub(crate) fn pausing_retry(&self) -> Option<&Retry> {
        self.retry.as_ref().filter(|retry| retry.retry_after_scope == RetryAfterScope::Policy)
    }
}

impl Bulkhead {
    /// How many calls can wait for a slot.
    #[inline]
    pub(crate) fn places(&self) -> u32 {
        if self.max_wait_duration == Some(Nanos::ZERO) { 0 } else { self.queue_capacity.unwrap_or(0) }
    }
}
