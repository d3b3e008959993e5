//! The metrics table and the health document.

use serde_json::json;
use tripline::telemetry::{FAMILIES, MetricType, Readings, health};
use tripline::{Ask, Histogram, Nanos, Outcome, Policy, State, ValidSettings};

const LATER: Nanos = Nanos::from_millis(20);

fn policy(settings: serde_json::Value) -> Policy {
    Policy::new(ValidSettings::read(&serde_json::from_value(settings).unwrap()).unwrap(), 1, Nanos::ZERO)
}

fn breaker() -> Policy {
    policy(json!({ "circuitBreaker": { "slidingWindowSize": 3 } }))
}

fn answer(policy: &mut Policy, statuses: &[u16]) {
    let permits: Vec<_> =
        statuses.iter().map(|_| policy.acquire(Ask::default(), Nanos::ZERO).unwrap()).collect();
    for (permit, status) in permits.into_iter().zip(statuses) {
        policy.record(permit, &Outcome::response(*status), LATER);
    }
}

/// The value of a series, under its usual name or its name as an integer.
fn value(readings: &Readings, name: &str, label: &str) -> Option<f64> {
    let families = FAMILIES.iter().filter(|family| family.applies_to(readings.settings()));
    families.flat_map(|family| family.series.iter().map(move |series| (family, series))).find_map(
        |(family, series)| {
            if family.label_of(series).map_or("", |(_, value)| value) != label {
                None
            } else if format!("{}{}", family.name, series.suffix()) == name {
                Some(series.read(readings))
            } else {
                (family.integer_name(series) == name).then(|| series.read_integer(readings) as f64)
            }
        },
    )
}

fn document(policies: &mut [(&str, Policy)]) -> serde_json::Value {
    let readings: Vec<_> = policies.iter_mut().map(|(name, it)| (*name, Readings::of(it, LATER))).collect();
    serde_json::to_value(health(readings.iter().map(|(name, readings)| (*name, readings)))).unwrap()
}

#[test]
fn series_follow_the_calls() {
    let mut policy = breaker();
    answer(&mut policy, &[200, 503, 429, 200]);
    let readings = Readings::of(&mut policy, LATER);
    for (name, label, expected) in [
        ("resilience4j_circuitbreaker_state", "closed", 1.0),
        ("resilience4j_circuitbreaker_state", "open", 0.0),
        ("resilience4j_circuitbreaker_calls_seconds_count", "successful", 2.0),
        ("resilience4j_circuitbreaker_calls_seconds_count", "ignored", 1.0),
        ("resilience4j_circuitbreaker_calls_seconds_sum", "successful", 0.04),
        ("tripline_circuitbreaker_calls_microseconds_total", "successful", 40_000.0),
        ("resilience4j_circuitbreaker_buffered_calls", "successful", 2.0),
        ("resilience4j_circuitbreaker_buffered_calls", "failed", 1.0),
        ("resilience4j_circuitbreaker_slow_call_rate", "", 0.0),
        ("tripline_circuitbreaker_failure_rate_shifted_basis_points", "", 3433.0),
        ("tripline_call_duration_seconds_bucket", "0.01", 0.0),
        ("tripline_call_duration_seconds_bucket", "0.025", 4.0),
        ("tripline_call_duration_seconds_bucket", "+Inf", 4.0),
        ("tripline_call_duration_seconds_count", "", 4.0),
        ("tripline_call_duration_microseconds_total", "", 80_000.0),
    ] {
        assert_eq!(value(&readings, name, label), Some(expected), "{name} {label}");
    }
    assert_eq!(value(&readings, "resilience4j_retry_calls_total", "failed_with_retry"), None);
}

#[test]
fn bucket_labels_are_the_bounds_of_the_histogram() {
    let family = FAMILIES.iter().find(|family| family.kind == MetricType::Histogram).unwrap();
    let labels: Vec<_> = family.series.iter().filter_map(|series| Some(family.label_of(series)?.1)).collect();
    let bounds = Histogram::BOUNDS.map(|millis| (millis as f64 / 1e3).to_string());
    assert_eq!(labels, bounds.iter().map(String::as_str).chain(["+Inf"]).collect::<Vec<_>>());
}

#[test]
fn keys_fold_into_the_worst_state_and_summed_counts() {
    let mut keys = [breaker(), breaker(), breaker(), breaker()];
    answer(&mut keys[0], &[200, 200, 200]);
    answer(&mut keys[1], &[503, 503, 503]);
    answer(&mut keys[3], &[200]);
    let [live @ .., evicted] = &mut keys;
    let mut readings = Readings::new(evicted.settings().clone());
    assert_eq!(value(&readings, "resilience4j_circuitbreaker_failure_rate", ""), Some(-1.0));
    live.iter_mut().for_each(|policy| readings.add(policy, LATER));
    readings.add_counters(evicted.counters());

    assert_eq!(value(&readings, "resilience4j_circuitbreaker_state", "open"), Some(1.0));
    assert_eq!(value(&readings, "resilience4j_circuitbreaker_state", "closed"), Some(0.0));
    assert_eq!(value(&readings, "tripline_open_circuitbreakers", ""), Some(1.0));
    assert_eq!(value(&readings, "resilience4j_circuitbreaker_failure_rate", ""), Some(100.0));
    assert_eq!(value(&readings, "resilience4j_circuitbreaker_calls_seconds_count", "successful"), Some(4.0));
}

#[test]
fn a_name_without_a_policy_reads_as_a_fresh_one() {
    let mut fresh = policy(json!({ "preset": "standard", "bulkhead": {}, "rateLimiter": {} }));
    let (unused, made) = (Readings::new(fresh.settings().clone()), Readings::of(&mut fresh, LATER));
    for family in FAMILIES {
        for series in family.series {
            assert_eq!(series.read(&unused), series.read(&made), "{}", family.name);
        }
    }
}

#[test]
fn health_has_the_shape_of_the_actuator() {
    let mut users = breaker();
    answer(&mut users, &[200, 503, 200]);
    let hidden = policy(json!({ "circuitBreaker": { "registerHealthIndicator": false } }));
    let details = json!({
        "failureRate": "33.333332%", "failureRateThreshold": "50.0%",
        "slowCallRate": "0.0%", "slowCallRateThreshold": "100.0%",
        "bufferedCalls": 3, "slowCalls": 0, "slowFailedCalls": 0, "failedCalls": 1,
        "notPermittedCalls": 0, "state": "CLOSED",
    });
    let breakers = json!({ "status": "UP", "details": { "users": { "status": "UP", "details": details } } });
    assert_eq!(
        document(&mut [("users", users), ("hidden", hidden), ("bare", policy(json!({})))]),
        json!({ "status": "UP", "components": { "circuitBreakers": breakers } })
    );
}

#[test]
fn only_a_breaker_that_is_allowed_to_takes_the_service_down() {
    for (state, may_fail, expected) in [
        (State::Open, false, ["UP", "UNKNOWN", "CIRCUIT_OPEN"]),
        (State::Open, true, ["DOWN", "DOWN", "DOWN"]),
        (State::HalfOpen, true, ["UP", "UNKNOWN", "CIRCUIT_HALF_OPEN"]),
        (State::ForcedOpen, true, ["UP", "UNKNOWN", "UNKNOWN"]),
    ] {
        let mut policy = policy(json!({ "circuitBreaker": { "allowHealthIndicatorToFail": may_fail } }));
        policy.transition_to(State::Open, Nanos::ZERO).unwrap();
        policy.transition_to(state, Nanos::ZERO).unwrap();
        let health = document(&mut [("a", policy)]);
        let group = &health["components"]["circuitBreakers"];
        assert_eq!([&health["status"], &group["status"], &group["details"]["a"]["status"]], expected);
    }
}

#[test]
fn a_rate_limiter_is_unwell_once_no_more_calls_may_wait() {
    let mut policy = policy(json!({
        "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": "2s", "registerHealthIndicator": true }
    }));
    for (status, balance) in [("UP", 0), ("UNKNOWN", -1), ("RATE_LIMITED", -2)] {
        let _permit =
            policy.acquire(Ask { permits: 1, reserve: true, ..Ask::default() }, Nanos::ZERO).unwrap();
        let details = json!({ "availablePermissions": balance, "numberOfWaitingThreads": -balance });
        assert_eq!(
            document(&mut [("a", policy.clone())])["components"]["rateLimiters"]["details"]["a"],
            json!({ "status": status, "details": details })
        );
    }
}

#[test]
fn shadow_mode_chaos_and_the_cost_limiter_have_series_of_their_own() {
    let limiter = json!({ "limitForPeriod": 10, "limitRefreshPeriod": "1h", "timeoutDuration": 0 });
    let mut shadowed = policy(json!({ "mode": "shadow", "costLimiter": limiter }));
    for _ in 0..2 {
        let _permit = shadowed.acquire(Ask { cost: 7, ..Ask::default() }, Nanos::ZERO).unwrap();
    }
    let readings = Readings::of(&mut shadowed, LATER);
    assert_eq!(value(&readings, "tripline_shadow_total", "reject"), Some(1.0));
    assert_eq!(value(&readings, "tripline_costlimiter_available_cost", ""), Some(3.0));
    assert_eq!(value(&readings, "tripline_chaos_faults_total", "error"), None);

    let mut chaotic = policy(json!({ "chaos": { "errorRate": 100 } }));
    let mut call = tripline::host::Call::new(&mut chaotic, Default::default(), Nanos::ZERO);
    let _ = call.poll(&mut chaotic, Nanos::ZERO);
    let readings = Readings::of(&mut chaotic, LATER);
    assert_eq!(
        ["error", "delay"].map(|kind| value(&readings, "tripline_chaos_faults_total", kind)),
        [Some(1.0), Some(0.0)]
    );
}
