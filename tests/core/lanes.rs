//! When a host may go around the policy. That it then decides the same is among the properties.

use serde_json::{Value as Json, json};
use tripline::{CallOptions, Lane, Nanos, Outcome, State, Topic, Usage};

use crate::host::{FAILURE, Host, OK, ms};
use crate::test;

fn unobserved(settings: Json) -> Host {
    let mut host = Host::new(settings);
    host.policy.subscribe([]);
    host
}

fn lane(host: &mut Host) -> Option<Lane> {
    host.policy.lane(host.now)
}

#[test]
fn a_lane_is_closed_while_a_success_could_open_the_breaker() {
    let mut host = unobserved(json!({ "circuitBreaker": { "minimumNumberOfCalls": 3 } }));
    host.report(&[FAILURE, OK]);
    assert_eq!(lane(&mut host), None);
    host.report(&[OK]);
    assert_eq!(lane(&mut host).unwrap().until, Nanos::NEVER);
    host.move_to(State::Open);
    assert_eq!(lane(&mut host), None);
}

#[test]
fn a_lane_ends_with_the_windows_second_or_the_limiters_period() {
    let mut host = unobserved(json!({ "circuitBreaker": { "slidingWindowType": "TIME_BASED" } }));
    assert_eq!(lane(host.at(2_100)).unwrap().until, ms(3_000));
    host.reconfigure(json!({ "rateLimiter": { "limitRefreshPeriod": 500 } }));
    assert_eq!(lane(&mut host).unwrap().until, ms(2_500));
}

#[test]
fn a_lane_absorbs_only_fast_successes_that_nobody_listens_for() {
    let mut host = unobserved(json!({ "circuitBreaker": { "slowCallDurationThreshold": 100 } }));
    let (open, settings) = (lane(&mut host).unwrap(), &**host.policy.settings());
    let terms = open.terms(settings);
    let pass = terms.begin(&CallOptions::default(), Nanos::ZERO).unwrap();
    assert_eq!(terms.absorbs(&pass, ms(100)), Some(ms(100)));
    assert_eq!(terms.absorbs(&pass, ms(101)), None);
    assert!(Outcome::response(200).is_routine(|| settings));
    assert!(!Outcome::response(429).is_routine(|| settings));

    host.policy.subscribe([Topic::Success]);
    assert_eq!(lane(&mut host), None);
}

#[test]
fn a_lane_is_closed_while_more_calls_run_than_a_lowered_limit_allows() {
    let mut host = unobserved(json!({ "bulkhead": { "maxConcurrentCalls": 2 } }));
    let (first, _second) = (host.permit(), host.permit());
    host.reconfigure(json!({ "bulkhead": { "maxConcurrentCalls": 1 } }));
    assert_eq!(lane(&mut host), None);
    host.record(first, OK);
    assert_eq!(lane(&mut host).unwrap().slots, Some(0));
}

#[test]
fn a_barrier_refuses_as_the_open_breaker_would_until_its_wait_is_over() {
    let mut host = unobserved(json!({ "circuitBreaker": { "waitDurationInOpenState": 1_000 } }));
    assert_eq!(host.policy.barrier(host.now), None);
    let options = CallOptions::default();
    for state in [State::ForcedOpen, State::Open] {
        host.move_to(state);
        let barrier = host.policy.barrier(host.now).unwrap();
        assert_eq!(barrier.refuses(&options, host.now), Some(host.run(&[]).failure()));
    }

    let barrier = host.policy.barrier(host.now).unwrap();
    assert_eq!(barrier.refuses(&options, ms(1_000)), Some(host.at(1_000).run(&[]).failure()));
    let opens_at = ms(1_000) + Nanos(1);
    assert_eq!((barrier.refuses(&options, opens_at), host.policy.barrier(opens_at)), (None, None));
}

#[test]
fn a_barrier_leaves_a_call_without_time_and_a_listener_for_refusals_to_the_policy() {
    let forced = json!({ "initialState": "FORCED_OPEN" });
    let mut host = unobserved(json!({ "circuitBreaker": forced }));
    let no_time = CallOptions { total_duration: Some(Nanos::ZERO), ..CallOptions::default() };
    assert_eq!(host.policy.barrier(host.now).unwrap().refuses(&no_time, host.now), None);
    host.policy.subscribe([Topic::Rejected]);
    assert_eq!(host.policy.barrier(host.now), None);

    let mut host = unobserved(json!({ "circuitBreaker": forced, "timeLimiter": { "totalDuration": 0 } }));
    assert_eq!(host.policy.barrier(host.now), None);
}

#[test]
fn a_breaker_that_never_opens_leaves_the_lane_open() {
    for state in ["METRICS_ONLY", "DISABLED"] {
        let mut host = unobserved(json!({ "circuitBreaker": { "initialState": state } }));
        host.report(&[FAILURE]);
        assert!(lane(&mut host).is_some(), "{state}");
    }
}

#[test]
fn a_pass_wakes_for_its_timeout_and_is_not_absorbed_once_the_lane_has_ended() {
    let mut host = unobserved(json!({ "timeLimiter": { "timeoutDuration": 2_000 }, "rateLimiter": {} }));
    let terms = lane(&mut host).unwrap().terms(host.policy.settings());
    let pass = terms.begin(&CallOptions::default(), ms(300)).unwrap();
    assert_eq!(pass.wake_at(), ms(2_300));
    let no_time = CallOptions { total_duration: Some(Nanos::ZERO), ..CallOptions::default() };
    assert!(terms.begin(&no_time, ms(300)).is_none());
    assert_eq!((terms.absorbs(&pass, ms(999)), terms.absorbs(&pass, ms(1_000))), (Some(ms(699)), None));
}

#[test]
fn successes_in_bulk_push_a_failure_out_of_the_window() {
    let mut host = unobserved(json!({ "circuitBreaker": { "slidingWindowSize": 4 } }));
    host.report(&[OK, FAILURE, OK, OK]);
    let generation = lane(&mut host).unwrap().terms(host.policy.settings()).generation;
    for failures_left in [1, 0] {
        host.policy.absorb_usage(generation, Usage { successes: 1, ..Usage::default() });
        assert_eq!(host.snapshot().failed_calls, failures_left);
    }
}
