//! Ready-made settings.

use std::time::Duration;

use super::schema::Setting;
use super::{
    CircuitBreaker, Jitter, MAX_ATTEMPTS, Retry, RetryAfterScope, SelfTuning, Settings, TimeLimiter,
};
use crate::base::words::words;

words! {
    /// A starting point that written keys override.
    Preset {
        /// For any upstream: it measures the upstream and sets its own thresholds. A call has 30s in all.
        Standard = "standard",
        /// For batch work: as `standard`, but a call waits out an outage or an overload until its deadline.
        Patient = "patient",
        /// For slow, billed calls: as `standard`, with 10 minutes in all, and no attempt repeated for being slow.
        Llm = "llm",
        /// Gives up and opens early.
        Aggressive = "aggressive",
        /// Tries long and opens late.
        Conservative = "conservative",
    }
}

impl Settings {
    /// A written timeout or first wait takes effect: a limit that only the preset set rises to it.
    pub(super) fn outgrow_preset(&mut self) {
        if let Some(limits) = &mut self.time_limiter
            && !limits.is_written("totalDuration")
            && let (Some(timeout), Some(total)) = (limits.timeout_duration, &mut limits.total_duration)
        {
            *total = (*total).max(timeout);
        }
        if let Some(retry) = &mut self.retry
            && !retry.is_written("maxWaitDuration")
            && let Some(cap) = &mut retry.max_wait_duration
        {
            *cap = (*cap).max(retry.wait_duration);
        }
    }
}

impl From<Preset> for Settings {
    fn from(preset: Preset) -> Self {
        let mut settings = match preset {
            Preset::Standard => standard(),
            Preset::Patient => standard()
                .retry(Retry::new().max_attempts(MAX_ATTEMPTS))
                .self_tuning(SelfTuning::new().patient(true)),
            Preset::Llm => standard()
                .retry(
                    Retry::new().retry_after_scope(RetryAfterScope::Policy).not_executed_statuses([429, 529]),
                )
                .time_limiter(TimeLimiter::new().total_duration(seconds(600)).idle_timeout(seconds(60)))
                .self_tuning(SelfTuning::new().replace_lost_attempts(false).early_overdue(false)),
            Preset::Aggressive => fixed(breaker(5, 30.0, 5), retry(2, 500), 5),
            Preset::Conservative => fixed(breaker(20, 70.0, 30), retry(5, 2_000), 30),
        };
        settings.forget_written();
        settings
    }
}

fn standard() -> Settings {
    // These numbers decide only if a written key fixes the breaker, or it is opened by hand or by a fleet.
    let breaker = breaker(20, 50.0, 10)
        .minimum_number_of_calls(10)
        .slow_call_rate_threshold(80.0)
        .slow_call_duration_threshold(seconds(5))
        .permitted_number_of_calls_in_half_open_state(3);
    Settings::new()
        .circuit_breaker(breaker)
        .retry(retry(5, 200).max_wait_duration(seconds(5)).jitter(Jitter::Equal))
        .time_limiter(TimeLimiter::new().total_duration(seconds(30)))
        .self_tuning(SelfTuning::new())
}

fn fixed(breaker: CircuitBreaker, retry: Retry, timeout_seconds: u64) -> Settings {
    let timeout = TimeLimiter::new().timeout_duration(seconds(timeout_seconds));
    Settings::new().circuit_breaker(breaker).retry(retry).time_limiter(timeout)
}

fn breaker(window: u32, failure_rate: f64, open_seconds: u64) -> CircuitBreaker {
    CircuitBreaker::new()
        .sliding_window_size(window)
        .failure_rate_threshold(failure_rate)
        .wait_duration_in_open_state(seconds(open_seconds))
}

fn retry(attempts: u32, first_wait_millis: u64) -> Retry {
    Retry::new()
        .max_attempts(attempts)
        .wait_duration(Duration::from_millis(first_wait_millis))
        .exponential_backoff_multiplier(2.0)
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
