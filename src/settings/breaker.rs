//! Settings of the circuit breaker.

use super::Backoff;
use super::schema::Allowed::{self, Duration, Flag, Fraction, Names, OneOf, Positive, Statuses, Whole};
use super::schema::{Rules, part};
use super::{Exception, MAX_COUNT, MAX_MULTIPLIER, MILLISECOND, SettingsError, Status};
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::base::words::words;

const MAX_WINDOW_CALLS: u32 = 1_000_000;
const MAX_WINDOW_SECONDS: u32 = 3_600;

words! {
    /// What a breaker's window holds.
    WindowType {
        /// The last so many calls.
        CountBased = "COUNT_BASED",
        /// The calls of the last so many seconds.
        TimeBased = "TIME_BASED",
    }
}

part! {
    /// Stops calling an upstream that fails or is slow, and probes it until it is well again.
    CircuitBreaker {
        /// Whether the window counts calls or seconds.
        "slidingWindowType" sliding_window_type: WindowType = WindowType::CountBased,
            OneOf(WindowType::WORDS), WindowType;
        /// How many calls or seconds the window holds. A time window may have up to 3,600 seconds.
        "slidingWindowSize" sliding_window_size: u32 = 100, Whole(1, MAX_WINDOW_CALLS), u32;
        /// The breaker stays closed until its window has this many calls, or a count window is full.
        "minimumNumberOfCalls" minimum_number_of_calls: u32 = 100, Whole(1, MAX_COUNT), u32;
        /// The percentage of failures that opens the breaker.
        "failureRateThreshold" failure_rate_threshold: f64 = 50.0, Positive(100.0), f64;
        /// The percentage of slow calls that opens the breaker.
        "slowCallRateThreshold" slow_call_rate_threshold: f64 = 100.0, Positive(100.0), f64;
        /// A call that takes longer than this counts as slow.
        "slowCallDurationThreshold" slow_call_duration_threshold: Nanos = Nanos::from_secs(60),
            Duration(Nanos(1)), duration;
        /// This many failures in a row also open the breaker.
        "consecutiveFailures" consecutive_failures: Option<u32> = None, Whole(1, MAX_COUNT), u32;
        /// How long an open breaker refuses calls before it probes.
        "waitDurationInOpenState" wait_duration_in_open_state: Nanos = Nanos::from_secs(60),
            Duration(MILLISECOND), duration;
        /// Whether the open wait grows each time the probes fail. Writing a multiplier turns this on.
        "enableExponentialBackoff" enable_exponential_backoff: Option<bool> = None, Flag, bool;
        /// The factor by which each open wait grows.
        "exponentialBackoffMultiplier" exponential_backoff_multiplier: Option<f64> = None,
            Positive(MAX_MULTIPLIER), f64;
        /// The longest open wait.
        "exponentialMaxWaitDurationInOpenState" exponential_max_wait_duration_in_open_state: Option<Nanos> = None,
            Duration(MILLISECOND), duration;
        /// Whether open waits vary, so that breakers do not probe together. Writing `randomizedWaitFactor` turns this on.
        "enableRandomizedWait" enable_randomized_wait: Option<bool> = None, Flag, bool;
        /// How much an open wait varies. With 0.5, it is up to 50% longer or shorter.
        "randomizedWaitFactor" randomized_wait_factor: Option<f64> = None, Fraction, f64;
        /// Whether the state turns half-open as the wait ends, without a call arriving.
        "automaticTransitionFromOpenToHalfOpenEnabled" automatic_transition_from_open_to_half_open_enabled: bool = false,
            Flag, bool;
        /// How many probes a half-open breaker admits.
        "permittedNumberOfCallsInHalfOpenState" permitted_number_of_calls_in_half_open_state: u32 = 10,
            Whole(1, MAX_COUNT), u32;
        /// How long the breaker may stay half-open; 0 sets no limit.
        "maxWaitDurationInHalfOpenState" max_wait_duration_in_half_open_state: Nanos = Nanos::ZERO,
            Duration(Nanos::ZERO), duration;
        /// The state that the breaker enters after `maxWaitDurationInHalfOpenState`.
        "transitionToStateAfterWaitDuration" transition_to_state_after_wait_duration: State = State::Open,
            OneOf(&["OPEN", "CLOSED"]), State;
        /// After the probes succeed, the admitted share of calls rises from a tenth to all over this time.
        "rampUpDuration" ramp_up_duration: Nanos = Nanos::ZERO, Duration(Nanos::ZERO), duration;
        /// The state at the start. Changing it in a reload moves the breaker there.
        "initialState" initial_state: State = State::Closed, OneOf(State::WORDS), State;
        /// The HTTP statuses that count as failures. By default they are `5xx`.
        "failureStatuses" failure_statuses: Option<Vec<Status>> = None, Statuses, [Status];
        /// The errors that are failures. Unless all are well-known classes, the default failures count too.
        "recordExceptions" record_exceptions: Vec<Exception> = Vec::new(), Names, [Exception];
        /// The errors that are neither failures nor successes.
        "ignoreExceptions" ignore_exceptions: Vec<Exception> = Vec::new(), Names, [Exception];
        /// Whether the health document lists this breaker.
        "registerHealthIndicator" register_health_indicator: bool = true, Flag, bool;
        /// Whether the service itself is reported down while this breaker is open.
        "allowHealthIndicatorToFail" allow_health_indicator_to_fail: bool = false, Flag, bool;
    }
}

impl CircuitBreaker {
    /// The schedule of open waits.
    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.wait_duration_in_open_state, self.exponential_max_wait_duration_in_open_state)
            .growing(self.enable_exponential_backoff, self.exponential_backoff_multiplier)
            .randomized(self.enable_randomized_wait, self.randomized_wait_factor)
    }

    pub(super) fn fill_in(&mut self) {
        let backoff = self.backoff();
        backoff
            .fill_in_growth(&mut self.enable_exponential_backoff, &mut self.exponential_backoff_multiplier);
        backoff.fill_in_randomness(&mut self.enable_randomized_wait, &mut self.randomized_wait_factor);
    }
}

impl Rules for CircuitBreaker {
    fn check_together(&self) -> Result<(), SettingsError> {
        let size = self.sliding_window_size;
        if self.sliding_window_type == WindowType::TimeBased && size > MAX_WINDOW_SECONDS {
            let problem =
                format!("got {size}, but the limit of a time window is {MAX_WINDOW_SECONDS} seconds");
            return Err(SettingsError::at("slidingWindowSize", &problem));
        }
        Ok(())
    }
}
