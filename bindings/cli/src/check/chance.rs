//! The rate of random errors at which a breaker with fixed thresholds starts to open by chance.
//!
//! A window is a small sample, so its failure rate reaches the threshold long before the upstream's does.

use tripline::settings::{CircuitBreaker, WindowType};

/// The number of calls within which an opening must be more likely than not.
pub const CALLS: u32 = 10_000;
/// Each further call of a window that is filling adds less risk, and those after so many add next to none.
const MAX_FILLING_CALLS: u32 = 300;

/// The lowest such error rate, as a whole percentage. A time window is taken at its smallest: the minimum of calls.
pub fn error_percent(breaker: &CircuitBreaker) -> u32 {
    let percents: Vec<u32> = (1..100).collect();
    let is_safe = |percent: &u32| chance_of_opening(breaker, f64::from(*percent) / 100.0) < 0.5;
    percents.partition_point(is_safe) as u32 + 1
}

fn chance_of_opening(breaker: &CircuitBreaker, error_rate: f64) -> f64 {
    let threshold = breaker.failure_rate_threshold / 100.0;
    if error_rate >= threshold {
        return 1.0;
    }
    let size = match breaker.sliding_window_type {
        WindowType::CountBased => breaker.sliding_window_size,
        WindowType::TimeBased => breaker.minimum_number_of_calls,
    };
    let minimum = breaker.minimum_number_of_calls.min(size);
    let needed = |calls: u32| (f64::from(calls) * breaker.failure_rate_threshold / 100.0).ceil() as u32;
    // The chance that the window is one failure short of the threshold, and the next call fails.
    let crossing = |calls: u32| binomial(calls - 1, needed(calls) - 1, error_rate) * error_rate;

    let too_many = (needed(minimum)..=minimum).take(MAX_FILLING_CALLS as usize);
    let at_first_verdict: f64 = too_many.map(|failures| binomial(minimum, failures, error_rate)).sum();
    let filling = (minimum + 1..=size).take(MAX_FILLING_CALLS as usize);
    let while_filling: f64 = filling.filter(|calls| needed(*calls) == needed(calls - 1)).map(crossing).sum();
    // In a full window, the call that drops out must have been a success.
    let once_full = f64::from(CALLS.saturating_sub(size - minimum)) * crossing(size) * (1.0 - error_rate);
    // A window near the threshold crosses it again and again, but only the first crossing opens the breaker.
    let repeats = (error_rate * (1.0 - threshold)) / (threshold * (1.0 - error_rate));

    let run = |length: u32| f64::from(CALLS) * libm::pow(error_rate, length.into()) * (1.0 - error_rate);
    let at_start = at_first_verdict + while_filling * (1.0 - repeats);
    // Later openings are rare and independent, so their number has a Poisson distribution.
    let expected_later = once_full * (1.0 - repeats) + breaker.consecutive_failures.map_or(0.0, run);
    1.0 - (1.0 - at_start) * libm::exp(-expected_later)
}

/// The chance that exactly `failures` of so many calls fail.
fn binomial(calls: u32, failures: u32, error_rate: f64) -> f64 {
    let ln_factorial = |n: u32| libm::lgamma(f64::from(n) + 1.0);
    let successes = calls - failures;
    let ln_orders = ln_factorial(calls) - ln_factorial(failures) - ln_factorial(successes);
    let ln_each =
        f64::from(failures) * libm::log(error_rate) + f64::from(successes) * libm::log1p(-error_rate);
    libm::exp(ln_orders + ln_each)
}
