//! The health document, in the shape of Spring Boot's actuator.

use super::Readings;
use super::readings::Gauge;
use crate::base::counters::Counter;
use crate::base::state::State;
use crate::base::value::Value;

const UP: &str = "UP";
const DOWN: &str = "DOWN";
const UNKNOWN: &str = "UNKNOWN";

/// The health of a service with these policies. Its `status` is `UP`, or `DOWN` if a part with
/// `allowHealthIndicatorToFail` refuses calls; only then should the endpoint answer 503.
pub fn health<'a>(policies: impl IntoIterator<Item = (&'a str, &'a Readings)>) -> Value {
    let mut breakers = Group::default();
    let mut limiters = Group::default();
    for (name, readings) in policies {
        breakers.add(name, breaker(readings));
        limiters.add(name, limiter(readings));
    }
    let status = if breakers.any_down || limiters.any_down { DOWN } else { UP };
    let limiters = if limiters.members.is_empty() { Value::Null } else { limiters.into_value() };
    let components = Value::map([("circuitBreakers", breakers.into_value()), ("rateLimiters", limiters)]);
    Value::map([("status", status.into()), ("components", components)])
}

/// A status with its details.
type Indicator = (&'static str, Value);

fn to_value((status, details): Indicator) -> Value {
    Value::map([("status", status.into()), ("details", details)])
}

#[derive(Default)]
struct Group {
    members: Vec<(String, Value)>,
    any_down: bool,
    any_up: bool,
}

impl Group {
    fn add(&mut self, name: &str, indicator: Option<Indicator>) {
        let Some(indicator) = indicator else { return };
        self.any_down |= indicator.0 == DOWN;
        self.any_up |= indicator.0 == UP;
        self.members.push((name.to_owned(), to_value(indicator)));
    }

    fn into_value(self) -> Value {
        let status = match (self.any_down, self.any_up) {
            (true, _) => DOWN,
            (_, true) => UP,
            _ => UNKNOWN,
        };
        to_value((status, Value::Map(self.members)))
    }
}

fn breaker(readings: &Readings) -> Option<Indicator> {
    let settings = readings.settings().circuit_breaker.as_ref().filter(|it| it.register_health_indicator)?;
    let status = match readings.state() {
        State::Closed => UP,
        // A service that is down gets no calls, so it must come up again for a call to close the breaker.
        State::Open if settings.allow_health_indicator_to_fail && readings.is_open_and_waiting => DOWN,
        State::Open => "CIRCUIT_OPEN",
        State::HalfOpen => "CIRCUIT_HALF_OPEN",
        State::ForcedOpen | State::Disabled | State::MetricsOnly => UNKNOWN,
    };
    let failed = readings.gauge(Gauge::FailedCalls);
    let slow_failed = readings.gauge(Gauge::SlowFailedCalls);
    let details = Value::map([
        ("failureRate", percent(readings.gauge(Gauge::FailureRate))),
        ("failureRateThreshold", percent(settings.failure_rate_threshold)),
        ("slowCallRate", percent(readings.gauge(Gauge::SlowCallRate))),
        ("slowCallRateThreshold", percent(settings.slow_call_rate_threshold)),
        ("bufferedCalls", Value::Number(readings.gauge(Gauge::SuccessfulCalls) + failed)),
        ("slowCalls", Value::Number(readings.gauge(Gauge::SlowSuccessfulCalls) + slow_failed)),
        ("slowFailedCalls", Value::Number(slow_failed)),
        ("failedCalls", Value::Number(failed)),
        ("notPermittedCalls", Value::Number(readings.counters[Counter::RefusedByBreaker] as f64)),
        ("state", readings.state().as_str().into()),
    ]);
    Some((status, details))
}

fn limiter(readings: &Readings) -> Option<Indicator> {
    let settings = readings.settings().rate_limiter.as_ref().filter(|it| it.register_health_indicator)?;
    let waiting = readings.gauge(Gauge::BookedPermits);
    let status = match readings.is_rate_limited {
        true if settings.allow_health_indicator_to_fail => DOWN,
        true => "RATE_LIMITED",
        false if waiting > 0.0 => UNKNOWN,
        false => UP,
    };
    let details = Value::map([
        ("availablePermissions", Value::Number(readings.balance())),
        ("numberOfWaitingThreads", Value::Number(waiting)),
    ]);
    Some((status, details))
}

/// As Java prints a `float`: `50.0%`, `33.333332%`.
fn percent(rate: f64) -> Value {
    let rate = rate as f32;
    Value::Text(format!("{rate:?}%"))
}
