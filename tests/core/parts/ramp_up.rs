use serde_json::json;
use tripline::State;

use crate::host::{FAILURE, Host, OK};

/// A breaker that closes at 62s.
fn recovered() -> Host {
    let mut host = Host::new(json!({ "circuitBreaker": {
        "slidingWindowSize": 2, "waitDurationInOpenState": "1s",
        "permittedNumberOfCallsInHalfOpenState": 1, "rampUpDuration": "10s",
    } }));
    host.at(60_000).report(&[FAILURE, FAILURE]);
    host.at(62_000).report(&[OK]);
    host
}

#[test]
fn the_admitted_share_rises_from_a_tenth_to_all() {
    let mut host = recovered();
    for (millis, expected) in [(62_000, 70..=130), (67_000, 500..=600), (72_000, 1_000..=1_000)] {
        let admitted = (0..1_000).filter(|_| host.at(millis).acquire().is_ok()).count();
        assert!(expected.contains(&admitted), "{admitted} at {millis}ms");
    }
}

#[test]
fn failures_during_the_ramp_open_the_breaker_again() {
    let mut host = recovered();
    let permits: Vec<_> = (0..1_000).filter_map(|_| host.acquire().ok()).take(2).collect();
    assert_eq!(host.state(), State::Closed);
    permits.into_iter().for_each(|permit| host.record(permit, FAILURE));
    assert_eq!(host.state(), State::Open);
}
