//! The readings of a name with several keys, as health and metrics show them.

use serde_json::{Value as Json, json};
use tripline::telemetry::{FAMILIES, Readings, health};
use tripline::{Ask, Nanos};

use crate::host::{FAILURE, Host, OK};
use crate::test;

/// The readings of two keys that are both as `host` is.
fn of_two(host: &mut Host) -> Readings {
    let mut readings = Readings::of(&mut host.policy, host.now);
    readings.add(&mut host.policy, host.now);
    readings
}

fn indicator(readings: &Readings, group: &str) -> Json {
    json!(health([("a", readings)].into_iter()))["components"][group]["details"]["a"].clone()
}

fn booked(limiter: Json, turns: u32) -> Readings {
    let mut host = Host::new(json!({ "rateLimiter": limiter }));
    for _ in 0..turns {
        let _permit =
            host.policy.acquire(Ask { permits: 1, reserve: true, ..Ask::default() }, Nanos::ZERO).unwrap();
    }
    of_two(&mut host)
}

#[test]
fn the_windows_of_keys_add_up_but_their_rates_do_not() {
    let breaker = json!({ "minimumNumberOfCalls": 4, "slowCallDurationThreshold": 100 });
    let mut host = Host::new(json!({ "circuitBreaker": breaker }));
    let slow = [OK, OK, FAILURE].map(|outcome| (host.permit(), outcome));
    host.report(&[OK]);
    slow.into_iter().for_each(|(permit, outcome)| host.at(101).record(permit, outcome));
    let details = &indicator(&of_two(&mut host), "circuitBreakers")["details"];
    let shown = ["bufferedCalls", "slowCalls", "slowFailedCalls", "slowCallRate"].map(|key| &details[key]);
    assert_eq!(json!(shown), json!([8, 6, 2, "75.0%"]));
}

#[test]
fn a_rate_limiter_that_is_allowed_to_is_down_only_while_calls_wait_and_no_more_may() {
    let status = |timeout: u32, turns| {
        let limiter = json!({
            "limitForPeriod": 1,
            "timeoutDuration": timeout,
            "registerHealthIndicator": true,
            "allowHealthIndicatorToFail": true,
        });
        indicator(&booked(limiter, turns), "rateLimiters")["status"].clone()
    };
    assert_eq!([status(0, 1), status(1_000, 2)], ["UP", "DOWN"]);
}

#[test]
fn booked_turns_make_the_permits_negative_except_in_the_series_that_has_no_sign() {
    let readings = booked(json!({ "limitForPeriod": 1 }), 3);
    let family = FAMILIES.iter().find(|family| family.name.ends_with("available_permissions")).unwrap();
    let series = &family.series[0];
    assert_eq!((series.read(&readings), series.read_integer(&readings)), (-4.0, 0));
    assert_ne!(family.integer_name(series), family.name);
}
