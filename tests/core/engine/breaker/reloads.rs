//! What a breaker keeps when its settings change.

use serde_json::json;
use tripline::{Event, State};

use super::{half_open, open_wait, opened, settings};
use crate::host::{FAILURE, Host, OK};
use crate::test;

#[test]
fn a_reload_keeps_the_open_wait_and_the_listeners() {
    let mut host = opened(json!({}));
    host.events();
    host.at(4_000)
        .reconfigure(settings(json!({ "failureRateThreshold": 10, "waitDurationInOpenState": "1s" })));
    assert_eq!(open_wait(&mut host), 6_001);
    let _probe = host.at(10_001).permit();
    assert_eq!(host.events().last(), Some(&Event::StateChange { from: State::Open, to: State::HalfOpen }));
}

#[test]
fn a_resized_window_keeps_its_newest_calls() {
    let sized = |size: u32| settings(json!({ "slidingWindowSize": size }));
    let mut host = Host::new(sized(5));
    host.report(&[OK, OK, FAILURE, FAILURE, OK, FAILURE, OK]);
    for (size, calls, failed) in [(8, 5, 3), (3, 3, 1), (1, 1, 0)] {
        host.reconfigure(sized(size));
        assert_eq!((host.snapshot().buffered_calls, host.snapshot().failed_calls), (calls, failed));
    }
}

#[test]
fn a_reload_that_lowers_the_probes_decides_on_those_that_reported() {
    let mut host = half_open(json!({ "permittedNumberOfCallsInHalfOpenState": 3 }));
    host.report(&[OK, OK]);
    host.reconfigure(settings(json!({ "initialState": "HALF_OPEN" })));
    assert_eq!(host.state(), State::Closed);
}

#[test]
fn a_reload_applies_the_initial_state_only_when_it_changes() {
    let mut host = Host::new(settings(json!({})));
    host.reconfigure(settings(json!({ "initialState": "FORCED_OPEN" })));
    assert_eq!(host.state(), State::ForcedOpen);
    host.policy.reset(host.now);
    host.reconfigure(settings(json!({ "initialState": "FORCED_OPEN" })));
    assert_eq!(host.state(), State::Closed);
}

#[test]
fn a_reload_does_not_bring_back_a_ramp_up_that_has_ended() {
    let ramped = |span| settings(json!({ "initialState": "HALF_OPEN", "rampUpDuration": span }));
    let mut host = Host::new(ramped("1s"));
    host.report(&[OK]);
    host.at(1_000).reconfigure(ramped("1h"));
    assert!((0..100).all(|_| host.acquire().is_ok()));
}

#[test]
fn a_call_that_a_removed_breaker_admitted_is_not_judged_by_the_next() {
    let mut host = Host::new(settings(json!({})));
    let old = host.permit();
    host.reconfigure(json!({}));
    host.reconfigure(settings(json!({})));
    host.record(old, FAILURE);
    assert_eq!(host.snapshot().buffered_calls, 0);
}
