//! Ready-made settings.

use std::time::Duration;

use super::schema::Setting;
use super::{Budget, CircuitBreaker, Jitter, Retry, Settings, TimeLimiter};
use crate::base::words::words;

words! {
    /// A starting point that written keys override.
    Preset {
        /// For newcomers: a breaker, three attempts with full jitter under a budget, 10s an attempt, 30s in all.
        Standard = "standard",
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
        let seconds = Duration::from_secs;
        let breaker = |window, failure_rate, open_seconds| {
            CircuitBreaker::new()
                .sliding_window_size(window)
                .failure_rate_threshold(failure_rate)
                .wait_duration_in_open_state(seconds(open_seconds))
        };
        let retry = |attempts, first_millis| {
            Retry::new()
                .max_attempts(attempts)
                .wait_duration(Duration::from_millis(first_millis))
                .exponential_backoff_multiplier(2.0)
        };
        let timeout = |limit| TimeLimiter::new().timeout_duration(seconds(limit));

        let (breaker, retry, timeout) = match preset {
            Preset::Standard => (
                breaker(20, 50.0, 10)
                    .minimum_number_of_calls(10)
                    .slow_call_rate_threshold(80.0)
                    .slow_call_duration_threshold(seconds(5))
                    .permitted_number_of_calls_in_half_open_state(3),
                retry(3, 200).max_wait_duration(seconds(5)).jitter(Jitter::Full).budget(Budget::new()),
                timeout(10).total_duration(seconds(30)),
            ),
            Preset::Aggressive => (breaker(5, 30.0, 5), retry(2, 500), timeout(5)),
            Preset::Conservative => (breaker(20, 70.0, 30), retry(5, 2_000), timeout(30)),
        };
        let mut settings = Self::new().circuit_breaker(breaker).retry(retry).time_limiter(timeout);
        settings.forget_written();
        settings
    }
}
