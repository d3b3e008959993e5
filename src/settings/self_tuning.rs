//! Settings that say which thresholds a policy finds by measuring its upstream.

use super::schema::Allowed::{self, Flag};
use super::schema::{Rules, part};
use super::{CircuitBreaker, Settings};

/// The breaker's keys that a self-tuning breaker reads too. Writing any other asks for a fixed breaker.
const SHARED_BREAKER_KEYS: &[&str] = &[
    "initialState",
    "failureStatuses",
    "recordExceptions",
    "ignoreExceptions",
    "registerHealthIndicator",
    "allowHealthIndicatorToFail",
];

/// The retry's keys that fix how often, and after what waits, a call is sent again.
const SCHEDULE_KEYS: &[&str] = &[
    "maxAttempts",
    "waitDuration",
    "enableExponentialBackoff",
    "exponentialBackoffMultiplier",
    "maxWaitDuration",
    "exponentialMaxWaitDuration",
];

part! {
    /// What the policy decides by measuring its upstream. The presets `standard`, `patient` and `llm` set these.
    SelfTuning {
        /// Opens the breaker when every attempt fails, and closes it at the first success. Writing a window, a threshold or an open wait turns this off.
        "circuitBreaker" circuit_breaker: bool = true, Flag, bool;
        /// Once attempts are overdue, admits only as many as the upstream can answer in time. Writing `bulkhead.adaptive` turns this off.
        "concurrencyLimit" concurrency_limit: bool = true, Flag, bool;
        /// Allows about one retry for each call while retries help, and few otherwise. Writing `retry.budget` turns this off.
        "retryBudget" retry_budget: bool = true, Flag, bool;
        /// Shortens the waits between attempts to fit the deadline, and to 2s in all. Writing `maxAttempts` or a wait turns this off.
        "backoff" backoff: bool = true, Flag, bool;
        /// Hedges or replaces an attempt that later ones have overtaken. Writing `timeoutDuration` or `hedge` turns this off.
        "replaceLostAttempts" replace_lost_attempts: bool = true, Flag, bool;
        /// Treats an attempt as overdue after 8s if the upstream is usually quick, unless the call has a shorter deadline of its own. Writing a time limit turns this off.
        "earlyOverdue" early_overdue: bool = true, Flag, bool;
        /// Whether a call waits until its deadline for an outage, an overload or a spent budget to pass.
        "patient" patient: bool = false, Flag, bool;
    }
}

impl Rules for SelfTuning {}

impl Settings {
    /// Whether the policy tunes itself in the way that `is_on` picks.
    #[inline]
    pub(crate) fn tunes(&self, is_on: impl FnOnce(&SelfTuning) -> bool) -> bool {
        self.self_tuning.as_ref().is_some_and(is_on)
    }

    #[inline]
    pub(crate) fn is_patient(&self) -> bool {
        self.tunes(|tuning| tuning.patient)
    }

    /// A patient call waits for a slot or a permit until its deadline, unless the user has written how long.
    pub(super) fn fill_in_patience(&mut self) {
        let Some(deadline) = self.time_limiter.as_ref().and_then(|limits| limits.total_duration) else {
            return;
        };
        if !self.is_patient() {
            return;
        }
        if let Some(bulkhead) = &mut self.bulkhead
            && bulkhead.max_wait_duration.is_none()
        {
            bulkhead.queue_capacity.get_or_insert(super::MAX_COUNT);
        }
        for limiter in [&mut self.rate_limiter, &mut self.cost_limiter].into_iter().flatten() {
            if !limiter.is_written("timeoutDuration") {
                limiter.timeout_duration = deadline;
            }
        }
    }

    /// Turns off the self-tuning of whatever the user has fixed by writing a key, or has removed.
    pub(super) fn fill_in_self_tuning(&mut self) {
        let Some(tuning) = &mut self.self_tuning else { return };
        let fixes_breaker = self.circuit_breaker.as_ref().is_some_and(|breaker| {
            let mut keys = CircuitBreaker::KEYS.iter().map(|key| key.name);
            keys.any(|key| breaker.is_written(key) && !SHARED_BREAKER_KEYS.contains(&key))
        });
        let in_retry = |key| self.retry.as_ref().is_some_and(|retry| retry.is_written(key));
        let in_limits = |key| self.time_limiter.as_ref().is_some_and(|limits| limits.is_written(key));

        // A written `selfTuning` key wins, so that the effective settings of a policy read back the same.
        if fixes_breaker && !tuning.is_written("circuitBreaker") {
            tuning.circuit_breaker = false;
        }
        if in_retry("budget") && !tuning.is_written("retryBudget") {
            tuning.retry_budget = false;
        }
        if SCHEDULE_KEYS.iter().copied().any(in_retry) && !tuning.is_written("backoff") {
            tuning.backoff = false;
        }
        if in_limits("timeoutDuration") && !tuning.is_written("replaceLostAttempts") {
            tuning.replace_lost_attempts = false;
        }
        if (in_limits("timeoutDuration") || in_limits("totalDuration")) && !tuning.is_written("earlyOverdue")
        {
            tuning.early_overdue = false;
        }

        tuning.circuit_breaker &= self.circuit_breaker.is_some();
        tuning.concurrency_limit &= self.bulkhead.as_ref().is_none_or(|bulkhead| bulkhead.adaptive.is_none());
        tuning.retry_budget &= self.retry.as_ref().is_some_and(|retry| retry.budget.is_none());
        tuning.backoff &= self.retry.is_some();
        tuning.replace_lost_attempts &= self.retry.is_some() && self.hedge.is_none();
    }
}
