//! When a host may go around the policy. That it then decides the same is among the properties.

use serde_json::{Value as Json, json};
use tripline::{
    Attempt, Call, CallOptions, Counter, Kind, Lane, Nanos, Outcome, State, Step, Terms, Topic, Usage,
};

use crate::host::{FAILURE, Host, OK, ms, overlay, told_to_wait};
use crate::test;

fn unobserved(settings: Json) -> Host {
    let mut host = Host::new(settings);
    host.policy.subscribe([]);
    host
}

fn lane(host: &mut Host) -> Option<Lane> {
    host.policy.lane(host.now)
}

fn terms(host: &mut Host) -> Terms {
    lane(host).unwrap().terms(host.policy.settings())
}

/// A policy whose only slot has just come free, and the call that has waited for it since 0.
fn with_a_waiter(settings: Json) -> (Host, Call) {
    let bulkhead = json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 } });
    let mut host = unobserved(overlay(bulkhead, settings));
    let (holder, waiter) = (host.permit(), host.queued());
    host.record(holder, OK);
    (host, waiter)
}

fn start_unasked(host: &mut Host, waiter: &mut Call) -> Option<Attempt> {
    let slot = host.policy.offer_slot(host.now).unwrap();
    waiter.accept_unasked(host.policy.handover(host.now)?, host.policy.settings(), slot, host.now).ok()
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
fn a_barrier_leaves_a_call_without_time_to_the_policy() {
    let forced = json!({ "initialState": "FORCED_OPEN" });
    let mut host = unobserved(json!({ "circuitBreaker": forced }));
    let no_time = CallOptions { total_duration: Some(Nanos::ZERO), ..CallOptions::default() };
    assert_eq!(host.policy.barrier(host.now).unwrap().refuses(&no_time, host.now), None);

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
    let terms = terms(&mut host);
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
    let generation = terms(&mut host).generation;
    for failures_left in [1, 0] {
        host.policy.absorb_usage(generation, Usage { successes: 1, ..Usage::default() });
        assert_eq!(host.snapshot().failed_calls, failures_left);
    }
}

#[test]
fn no_call_begins_once_the_lane_has_ended() {
    let terms = terms(&mut unobserved(json!({ "rateLimiter": {} })));
    let begins = [999, 1_000].map(|millis| terms.begin(&CallOptions::default(), ms(millis)).is_some());
    assert_eq!(begins, [true, false]);
}

#[test]
fn calls_are_counted_only_for_a_budget_or_a_rate_limiter() {
    let parts =
        [json!({ "retry": {} }), json!({ "retry": { "budget": true } }), json!({ "rateLimiter": {} })];
    assert_eq!(parts.map(|settings| terms(&mut unobserved(settings)).counts_calls), [false, true, true]);
}

#[test]
fn a_pass_keeps_its_deadline_through_a_reload() {
    let mut host = unobserved(json!({ "timeLimiter": { "totalDuration": "2s" } }));
    let pass = terms(&mut host).begin(&CallOptions::default(), ms(300)).unwrap();
    host.reconfigure(json!({ "timeLimiter": { "totalDuration": "9s" } }));
    assert_eq!(pass.into_call(host.policy.settings(), CallOptions::default()).deadline(), ms(2_300));
}

#[test]
fn time_that_is_excused_does_not_make_a_pass_slow() {
    let terms = terms(&mut unobserved(json!({ "circuitBreaker": { "slowCallDurationThreshold": 100 } })));
    let mut pass = terms.begin(&CallOptions::default(), Nanos::ZERO).unwrap();
    pass.excuse(ms(4_900));
    assert_eq!(terms.absorbs(&pass, ms(5_000)), Some(ms(100)));
}

#[test]
fn successes_from_before_a_reset_stay_out_of_the_new_window() {
    let mut host = unobserved(json!({ "circuitBreaker": {} }));
    let generation = terms(&mut host).generation;
    host.policy.reset(host.now);
    host.policy.absorb_usage(generation, Usage { successes: 5, ..Usage::default() });
    assert_eq!(host.snapshot().buffered_calls, 0);
}

#[test]
fn a_lane_that_saw_no_success_does_not_end_a_run_of_failures() {
    let breaker = json!({ "consecutiveFailures": 2, "minimumNumberOfCalls": 5 });
    let mut host = unobserved(json!({ "circuitBreaker": breaker }));
    host.report(&[OK, OK, OK, OK, FAILURE]);
    let generation = terms(&mut host).generation;
    host.policy.absorb_usage(generation, Usage::default());
    host.report(&[FAILURE]);
    assert_eq!(host.state(), State::Open);
}

#[test]
fn a_waiter_starts_unasked_while_the_breaker_stays_as_it_was() {
    let (mut host, mut waiter) = with_a_waiter(json!({ "circuitBreaker": {}, "timeLimiter": {} }));
    assert_eq!(start_unasked(host.at(300), &mut waiter), Some(Attempt { number: 1, expires_at: ms(1_300) }));
}

#[test]
fn a_waiter_must_ask_once_the_breaker_has_moved_or_its_deadline_has_come() {
    let (mut host, mut waiter) = with_a_waiter(json!({ "circuitBreaker": {} }));
    host.move_to(State::ForcedOpen);
    assert_eq!(start_unasked(&mut host, &mut waiter), None);

    let (mut host, mut waiter) = with_a_waiter(json!({ "timeLimiter": { "totalDuration": 300 } }));
    assert_eq!(start_unasked(host.at(300), &mut waiter), None);
}

#[test]
fn no_waiter_starts_unasked_while_the_clock_could_move_the_breaker() {
    let host = unobserved(json!({ "circuitBreaker": { "initialState": "HALF_OPEN" } }));
    assert_eq!(host.policy.handover(host.now), None);
}

#[test]
fn a_waiter_must_ask_once_its_earlier_attempt_has_shown_an_unsafe_method() {
    let bulkhead = json!({ "maxConcurrentCalls": 1, "queueCapacity": 1 });
    let mut host = unobserved(json!({ "bulkhead": bulkhead, "retry": {}, "timeLimiter": {} }));
    let mut call = host.running();
    let Step::TimedOut { lingering: Some(lingering), .. } = host.wake(&mut call) else {
        panic!("no timeout")
    };
    assert_eq!([host.poll(&mut call), host.wake(&mut call)], [Step::Sleep, Step::Queue]);
    call.heed(host.policy.settings(), &Outcome { method: Some("post"), ..FAILURE });
    host.policy.release(lingering);
    assert_eq!(start_unasked(&mut host, &mut call), None);
}

#[test]
fn a_barrier_ends_when_a_retry_budget_next_ages() {
    let until = |retry: Json| {
        let mut host =
            unobserved(json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" }, "retry": retry }));
        host.policy.barrier(host.now).unwrap().until
    };
    assert_eq!([json!({}), json!({ "budget": true })].map(until), [Nanos::NEVER, ms(2_000)]);
}

#[test]
fn a_routine_failure_ends_its_call_and_is_counted_as_if_the_policy_had_been_asked() {
    let [mut asked, mut unasked] = [(); 2].map(|()| unobserved(json!({ "circuitBreaker": {} })));
    for outcome in [FAILURE, Outcome::response(503), Outcome::of(Kind::Unsent)] {
        asked.run(&[OK]);
        assert_eq!(
            outcome.routine_failure(|| &**unasked.policy.settings()),
            Some(asked.run(&[outcome]).failure())
        );
        unasked.policy.absorb_failure(1, Nanos::ZERO);
    }
    assert_eq!(unasked.snapshot(), asked.snapshot());
    assert_eq!(unasked.count(Counter::FailedWithoutRetry), asked.count(Counter::FailedWithoutRetry));
}

#[test]
fn a_timeout_a_servers_wait_and_a_failure_that_is_retried_are_not_routine() {
    for (settings, outcome) in [
        (json!({}), Outcome::of(Kind::Deadline)),
        (json!({}), told_to_wait(503, 1_000)),
        (json!({ "retry": {} }), FAILURE),
    ] {
        let host = unobserved(settings);
        assert_eq!(outcome.routine_failure(|| &**host.policy.settings()), None, "{outcome:?}");
    }
}

#[test]
fn a_lane_is_spent_with_its_last_slot_or_permit() {
    for limit in [
        json!({ "bulkhead": { "maxConcurrentCalls": 1 } }),
        json!({ "rateLimiter": { "limitForPeriod": 1 } }),
    ] {
        let mut host = unobserved(limit);
        assert!(!lane(&mut host).unwrap().is_spent());
        let _permit = host.permit();
        assert!(lane(&mut host).unwrap().is_spent());
    }
}

#[test]
fn only_a_rate_limiters_barrier_leaves_a_call_with_its_own_deadline_to_the_policy() {
    let hurried = CallOptions { total_duration: Some(ms(500)), ..CallOptions::default() };
    let mut host = unobserved(json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" } }));
    assert!(host.policy.barrier(host.now).unwrap().refuses(&hurried, host.now).is_some());

    // The next turn comes at the policy's very deadline, which is too late.
    let mut host = unobserved(
        json!({ "rateLimiter": { "limitForPeriod": 1 }, "timeLimiter": { "totalDuration": "1s" } }),
    );
    host.report(&[OK]);
    assert_eq!(host.policy.barrier(host.now).unwrap().refuses(&hurried, host.now), None);
}

#[test]
fn refusals_in_bulk_are_counted_and_earn_retries_as_any_call_does() {
    let retry = json!({ "budget": { "minRetries": 0 } });
    let mut host = unobserved(json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" }, "retry": retry }));
    let barrier = host.policy.barrier(host.now).unwrap();
    host.policy.absorb_refusals(&barrier, 20);
    assert_eq!((host.count(Counter::RefusedByBreaker), host.count(Counter::FailedWithoutRetry)), (20, 20));
    host.policy.reset(host.now);
    assert_eq!(host.run(&[FAILURE, OK]).starts.len(), 2);
}

#[test]
fn a_reload_does_not_make_a_pass_safe_to_send_again() {
    let mut host = unobserved(json!({ "retry": { "idempotent": false } }));
    let pass = terms(&mut host).begin(&CallOptions::default(), host.now).unwrap();
    host.reconfigure(json!({ "retry": {} }));
    let mut call = pass.into_call(host.policy.settings(), CallOptions::default());
    assert!(matches!(host.finish(&mut call, FAILURE), Step::End(_)));
}
