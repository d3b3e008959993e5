//! Every metric. Those that Resilience4j has keep its names and labels, so that its dashboards still work.

use super::readings::Gauge;
use super::series::Source::{
    self, Balance, Bucket, CallCount, CallSeconds, Count, Difference, InState, Rate, Reading, Seconds, Total,
};
use super::{Family, MetricType, Series};
use crate::base::counters::Counter;
use crate::base::failure::ErrorCode;
use crate::base::state::State;
use crate::settings::Settings;

const fn series(label_value: &'static str, source: Source) -> Series {
    Series { label_value, source }
}

type Needs = fn(&Settings) -> bool;
const ALWAYS: Needs = |_| true;
const BREAKER: Needs = |settings| settings.circuit_breaker.is_some();
const RETRY: Needs = |settings| settings.retry.is_some();
const TIME_LIMITER: Needs = |settings| settings.time_limiter.is_some();
const BULKHEAD: Needs = |settings| settings.bulkhead.is_some();
const RATE_LIMITER: Needs = |settings| settings.rate_limiter.is_some();
const COST_LIMITER: Needs = |settings| settings.cost_limiter.is_some();
const HEDGE: Needs = |settings| settings.hedge.is_some();
const CHAOS: Needs = |settings| settings.chaos.is_some();
const SHADOW: Needs = Settings::is_shadow;

/// A row is: type, name, the part that it needs, help, label, and each value of the label with its source.
macro_rules! families {
    ($($kind:ident $name:literal if $needs:ident, $help:literal, $label:literal { $($value:expr => $source:expr),+ $(,)? })+) => {
        &[$(Family {
            name: $name,
            help: $help,
            kind: MetricType::$kind,
            label: $label,
            series: &[$(series($value, $source)),+],
            needs: $needs,
        }),+]
    };
}

/// Every metric family. Each series also has the label [`NAME_LABEL`](super::NAME_LABEL).
pub static FAMILIES: &[Family] = families! {
    Gauge "resilience4j_circuitbreaker_state" if BREAKER, "1 for the state that the breaker is in", "state" {
        "closed" => InState(State::Closed),
        "open" => InState(State::Open),
        "half_open" => InState(State::HalfOpen),
        "forced_open" => InState(State::ForcedOpen),
        "disabled" => InState(State::Disabled),
        "metrics_only" => InState(State::MetricsOnly),
    }
    Summary "resilience4j_circuitbreaker_calls_seconds" if BREAKER, "Attempts that the breaker admitted", "kind" {
        "successful" => Count(Counter::SuccessfulAttempts),
        "successful" => Seconds(Counter::SuccessfulMicros),
        "failed" => Count(Counter::FailedAttempts),
        "failed" => Seconds(Counter::FailedMicros),
        "ignored" => Count(Counter::IgnoredAttempts),
        "ignored" => Seconds(Counter::IgnoredMicros),
    }
    Counter "resilience4j_circuitbreaker_not_permitted_calls_total" if BREAKER, "Calls that the breaker refused", "kind" {
        "not_permitted" => Total(Counter::RefusedByBreaker),
    }
    Gauge "resilience4j_circuitbreaker_buffered_calls" if BREAKER, "Calls in the window", "kind" {
        "successful" => Reading(Gauge::SuccessfulCalls),
        "failed" => Reading(Gauge::FailedCalls),
    }
    Gauge "resilience4j_circuitbreaker_slow_calls" if BREAKER, "Slow calls in the window", "kind" {
        "successful" => Reading(Gauge::SlowSuccessfulCalls),
        "failed" => Reading(Gauge::SlowFailedCalls),
    }
    Gauge "resilience4j_circuitbreaker_failure_rate" if BREAKER, "Percent of the window that failed, or -1", "" {
        "" => Rate(Gauge::FailureRate),
    }
    Gauge "resilience4j_circuitbreaker_slow_call_rate" if BREAKER, "Percent of the window that was slow, or -1", "" {
        "" => Rate(Gauge::SlowCallRate),
    }
    Counter "resilience4j_retry_calls_total" if RETRY, "Whole calls, by how they ended", "kind" {
        "successful_without_retry" => Total(Counter::SuccessfulWithoutRetry),
        "successful_with_retry" => Total(Counter::SuccessfulWithRetry),
        "failed_without_retry" => Total(Counter::FailedWithoutRetry),
        "failed_with_retry" => Total(Counter::FailedWithRetry),
    }
    Counter "resilience4j_timelimiter_calls_total" if TIME_LIMITER, "Attempts under a time limit", "kind" {
        "successful" => Total(Counter::SuccessfulAttempts),
        "failed" => Difference(Counter::FailedAttempts, Counter::TimedOutAttempts),
        "timeout" => Total(Counter::TimedOutAttempts),
    }
    Gauge "resilience4j_bulkhead_available_concurrent_calls" if BULKHEAD, "Free slots", "" {
        "" => Reading(Gauge::FreeSlots),
    }
    Gauge "resilience4j_bulkhead_max_allowed_concurrent_calls" if BULKHEAD, "All slots", "" {
        "" => Reading(Gauge::Slots),
    }
    Gauge "resilience4j_ratelimiter_available_permissions" if RATE_LIMITER, "Permits left in this period", "" {
        "" => Balance,
    }
    Gauge "resilience4j_ratelimiter_waiting_threads" if RATE_LIMITER, "Permits booked from later periods", "" {
        "" => Reading(Gauge::BookedPermits),
    }
    Gauge "tripline_open_circuitbreakers" if BREAKER, "Open breakers among the keys of this name", "" {
        "" => Reading(Gauge::OpenBreakers),
    }
    Gauge "tripline_bulkhead_queued_calls" if BULKHEAD, "Calls that wait for a slot", "" {
        "" => Reading(Gauge::QueuedCalls),
    }
    Gauge "tripline_costlimiter_available_cost" if COST_LIMITER, "Cost that is left in this period", "" {
        "" => Reading(Gauge::Cost),
    }
    Counter "tripline_retries_total" if RETRY, "Retries that were scheduled", "" {
        "" => Total(Counter::Retries),
    }
    Counter "tripline_hedges_total" if HEDGE, "Hedges that were started", "" {
        "" => Total(Counter::Hedges),
    }
    Counter "tripline_refusals_total" if ALWAYS, "Calls that were refused", "code" {
        ErrorCode::CircuitBreakerOpen.as_str() => Total(Counter::RefusedByBreaker),
        ErrorCode::BulkheadFull.as_str() => Total(Counter::RefusedByBulkhead),
        ErrorCode::RateLimited.as_str() => Total(Counter::RefusedByRateLimiter),
    }
    Counter "tripline_key_overflows_total" if ALWAYS, "Times that a new key shared a policy, past maxKeys", "" {
        "" => Total(Counter::KeyOverflows),
    }
    Counter "tripline_shadow_total" if SHADOW, "What a policy in shadow mode would have done", "action" {
        "reject" => Total(Counter::ShadowRejections),
        "timeout" => Total(Counter::ShadowTimeouts),
        "retry" => Total(Counter::ShadowRetries),
    }
    Counter "tripline_chaos_faults_total" if CHAOS, "Faults that chaos injected", "kind" {
        "error" => Total(Counter::InjectedErrors),
        "delay" => Total(Counter::InjectedDelays),
    }
    Counter "tripline_fallbacks_total" if ALWAYS, "Fallbacks that ran", "kind" {
        "successful" => Total(Counter::SuccessfulFallbacks),
        "failed" => Total(Counter::FailedFallbacks),
    }
    Histogram "tripline_call_duration_seconds" if ALWAYS, "Whole calls that made an attempt, waits included", "le" {
        "0.001" => Bucket(0),
        "0.005" => Bucket(1),
        "0.01" => Bucket(2),
        "0.025" => Bucket(3),
        "0.05" => Bucket(4),
        "0.1" => Bucket(5),
        "0.25" => Bucket(6),
        "0.5" => Bucket(7),
        "1" => Bucket(8),
        "2.5" => Bucket(9),
        "5" => Bucket(10),
        "10" => Bucket(11),
        "30" => Bucket(12),
        "+Inf" => Bucket(13),
        "" => CallSeconds,
        "" => CallCount,
    }
};
