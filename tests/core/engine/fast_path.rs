//! When a host may go around the policy. That it then decides the same is among the properties.

use serde_json::{Value as Json, json};
use tripline::host::{BatchedCounts, Body, CallOptions, Ending, FastPath, FastPathLimits, FastRefusal, Step};
use tripline::{Ask, Counter, ErrorCode, Nanos, Outcome, Priority, State};

use crate::host::{FAILURE, Host, OK, ms};
use crate::test;

/// A policy that has seen enough successes of 100 ms to stop asking about each, with an empty window.
fn warm(settings: Json) -> Host {
    let mut host = Host::new(settings);
    let permits: Vec<_> = (0..20).map(|_| host.permit()).collect();
    host.at(100);
    permits.into_iter().for_each(|permit| host.record(permit, OK));
    sample(&mut host);
    host.policy.reset(host.now);
    host
}

/// Makes the call whose latency the policy wants to know in this interval.
fn sample(host: &mut Host) {
    let mut call = host.running();
    host.cancel(&mut call);
}

fn path(host: &mut Host) -> FastPath {
    host.policy.fast_path(host.now)
}

#[track_caller]
fn limits(host: &mut Host) -> FastPathLimits {
    let FastPath::Admit { limits, .. } = path(host) else { panic!("{:?}", path(host)) };
    limits
}

#[track_caller]
fn refusal(host: &mut Host) -> FastRefusal {
    let FastPath::Refuse(refusal) = path(host) else { panic!("{:?}", path(host)) };
    refusal
}

fn successes(successes: u64) -> BatchedCounts {
    BatchedCounts { successes, ..BatchedCounts::default() }
}

fn within(millis: u64) -> CallOptions {
    CallOptions { total_duration: Some(ms(millis)), ..CallOptions::default() }
}

#[test]
fn every_call_asks_while_a_success_could_open_the_breaker() {
    let mut host = warm(json!({ "circuitBreaker": { "minimumNumberOfCalls": 3 } }));
    host.report(&[FAILURE, OK]);
    assert_eq!(path(&mut host), FastPath::Ask);
    host.report(&[OK]);
    assert!(matches!(path(&mut host), FastPath::Admit { .. }));
}

#[test]
fn one_call_in_each_interval_asks_so_that_its_latency_is_sampled() {
    let mut host = warm(json!({ "circuitBreaker": {} }));
    assert_eq!(limits(&mut host).until, ms(150));
    assert_eq!(path(host.at(150)), FastPath::Ask);
    sample(&mut host);
    assert_eq!(limits(&mut host).until, ms(200));
}

#[test]
fn the_limits_end_with_the_windows_second_or_the_limiters_period() {
    let mut host = warm(json!({ "circuitBreaker": { "slidingWindowType": "TIME_BASED" } }));
    sample(host.at(2_990));
    assert_eq!(limits(&mut host).until, ms(3_000));
    host.reconfigure(json!({ "rateLimiter": { "limitRefreshPeriod": 700 } }));
    assert_eq!(limits(&mut host).until, ms(3_500));
}

#[test]
fn a_slow_success_is_not_absorbed_unless_the_time_went_on_its_upload() {
    let mut host =
        warm(json!({ "circuitBreaker": { "slowCallDurationThreshold": 10, "minimumNumberOfCalls": 50 } }));
    let limits = limits(&mut host);
    let attempt = limits.begin(&CallOptions::default(), ms(100)).unwrap();
    assert_eq!(limits.absorbs(&attempt, Nanos::ZERO, ms(110)), Some(ms(10)));
    assert_eq!(limits.absorbs(&attempt, Nanos::ZERO, ms(111)), None);
    assert_eq!(limits.absorbs(&attempt, ms(30), ms(135)), Some(ms(5)));
    let settings = &**host.policy.settings();
    assert!(Outcome::response(200).is_routine(|| settings));
    assert!(!Outcome::response(429).is_routine(|| settings));
}

#[test]
fn a_body_is_absorbed_with_the_time_of_its_answer_or_goes_on_as_a_call() {
    let mut host = Host::new(json!({ "timeLimiter": { "idleTimeout": "2s" } }));
    let limits = limits(&mut host);
    let mut attempt = limits.begin(&CallOptions::default(), Nanos::ZERO).unwrap();
    assert!(limits.answer(&mut attempt, Body::Finite, Nanos::ZERO, ms(30)));
    assert_eq!(limits.absorbs(&attempt, Nanos::ZERO, ms(900)), Some(ms(30)));

    let mut call = attempt.into_call(host.policy.settings(), &CallOptions::default());
    assert_eq!((attempt.wake_at(), call.wake_at()), (ms(2_030), ms(2_030)));
    assert!(
        matches!(host.wake(&mut call), Step::End(Ending::Failed(failure)) if failure.code == ErrorCode::Timeout)
    );
}

#[test]
fn no_slot_is_lent_while_more_calls_run_than_a_lowered_limit_allows() {
    let bulkhead = |limit| json!({ "bulkhead": { "maxConcurrentCalls": limit } });
    let mut host = Host::new(bulkhead(2));
    let (first, second) = (host.permit(), host.permit());
    host.reconfigure(bulkhead(1));
    host.record(first, OK);
    assert_eq!(refusal(&mut host).code, ErrorCode::BulkheadFull);
    host.record(second, OK);
    assert!(matches!(path(&mut host), FastPath::Admit { slots: Some(1), .. }));
}

#[test]
fn a_call_of_low_priority_asks_wherever_there_is_a_limit() {
    let low = CallOptions { priority: Priority::Low, ..CallOptions::default() };
    let begins = [json!({ "bulkhead": {} }), json!({ "rateLimiter": {} }), json!({ "retry": {} })]
        .map(|settings| limits(&mut Host::new(settings)).begin(&low, Nanos::ZERO).is_some());
    assert_eq!(begins, [false, false, true]);
}

#[test]
fn a_host_refuses_as_the_open_breaker_would_until_its_wait_is_over() {
    let mut host = Host::new(json!({ "circuitBreaker": { "waitDurationInOpenState": 1_000 } }));
    let options = CallOptions::default();
    for state in [State::ForcedOpen, State::Open] {
        host.move_to(state);
        assert_eq!(refusal(&mut host).refuses(&options, host.now), Some(host.run(&[]).failure()));
    }

    let refusal = refusal(&mut host);
    assert_eq!(refusal.refuses(&options, ms(1_000)), Some(host.at(1_000).run(&[]).failure()));
    let opens_at = ms(1_000) + Nanos(1);
    assert_eq!((refusal.refuses(&options, opens_at), host.policy.fast_path(opens_at)), (None, FastPath::Ask));
}

#[test]
fn a_call_without_time_is_left_to_the_policy() {
    let forced = json!({ "initialState": "FORCED_OPEN" });
    let mut host = Host::new(json!({ "circuitBreaker": forced }));
    assert_eq!(refusal(&mut host).refuses(&within(0), host.now), None);
    assert!(limits(&mut Host::new(json!({}))).begin(&within(0), host.now).is_none());

    let mut host = Host::new(json!({ "circuitBreaker": forced, "timeLimiter": { "totalDuration": 0 } }));
    assert_eq!(path(&mut host), FastPath::Ask);
}

#[test]
fn a_breaker_that_never_opens_keeps_the_fast_path() {
    for state in [State::MetricsOnly, State::Disabled] {
        let mut host = warm(json!({ "circuitBreaker": {} }));
        host.move_to(state);
        host.report(&[FAILURE]);
        assert!(matches!(path(&mut host), FastPath::Admit { .. }), "{state}");
    }
}

#[test]
fn nothing_begins_or_is_absorbed_once_the_limits_have_ended() {
    let limits =
        limits(&mut Host::new(json!({ "timeLimiter": { "timeoutDuration": 2_000 }, "rateLimiter": {} })));
    let attempt = limits.begin(&CallOptions::default(), ms(300)).unwrap();
    assert_eq!(attempt.wake_at(), ms(2_300));
    assert_eq!([999, 1_000].map(|now| limits.absorbs(&attempt, Nanos::ZERO, ms(now))), [Some(ms(699)), None]);
    assert_eq!(
        [999, 1_000].map(|now| limits.begin(&CallOptions::default(), ms(now)).is_some()),
        [true, false]
    );
}

#[test]
fn successes_in_bulk_push_a_failure_out_of_the_window() {
    let mut host = warm(json!({ "circuitBreaker": { "slidingWindowSize": 4 } }));
    host.report(&[OK, FAILURE, OK, OK]);
    let epoch = limits(&mut host).epoch;
    for failures_left in [1, 0] {
        host.policy.absorb(epoch, successes(1));
        assert_eq!(host.snapshot().failed_calls, failures_left);
    }
}

#[test]
fn calls_are_counted_only_for_a_budget_or_a_rate_limiter() {
    let parts =
        [json!({ "retry": {} }), json!({ "retry": { "budget": true } }), json!({ "rateLimiter": {} })];
    assert_eq!(parts.map(|settings| limits(&mut Host::new(settings)).counts_calls), [false, true, true]);
}

#[test]
fn an_attempt_keeps_its_deadline_and_stays_unsafe_through_a_reload() {
    let mut host =
        Host::new(json!({ "timeLimiter": { "totalDuration": "2s" }, "retry": { "idempotent": false } }));
    let attempt = limits(&mut host).begin(&CallOptions::default(), ms(300)).unwrap();
    host.reconfigure(json!({ "timeLimiter": { "totalDuration": "9s" }, "retry": {} }));
    let mut call = attempt.into_call(host.policy.settings(), &CallOptions::default());
    assert_eq!(call.wake_at(), ms(2_300));
    assert!(matches!(host.finish(&mut call, FAILURE), Step::End(_)));
}

#[test]
fn an_attempt_can_go_on_as_a_permit() {
    let mut host = Host::new(json!({ "retry": {} }));
    let attempt = limits(&mut host).begin(&Ask::default().options(), host.now).unwrap();
    let permit = attempt.into_permit(host.policy.settings(), &Ask::default());
    assert_eq!(host.policy.record(permit, &FAILURE, host.now).retry.unwrap().delay(), ms(500));
}

#[test]
fn successes_from_before_a_reset_stay_out_of_the_new_window() {
    let mut host = warm(json!({ "circuitBreaker": {} }));
    let epoch = limits(&mut host).epoch;
    host.policy.reset(host.now);
    host.policy.absorb(epoch, successes(5));
    assert_eq!(host.snapshot().buffered_calls, 0);
}

#[test]
fn a_batch_without_a_success_does_not_end_a_run_of_failures() {
    let mut host = warm(json!({ "circuitBreaker": { "consecutiveFailures": 2, "minimumNumberOfCalls": 5 } }));
    host.report(&[OK, OK, OK, OK, FAILURE]);
    let epoch = limits(&mut host).epoch;
    host.policy.absorb(epoch, successes(0));
    host.report(&[FAILURE]);
    assert_eq!(host.state(), State::Open);
}

#[test]
fn a_refusal_ends_when_a_retry_budget_next_ages() {
    let until = |retry: Json| {
        refusal(&mut Host::new(
            json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" }, "retry": retry }),
        ))
        .until
    };
    assert_eq!([json!({}), json!({ "budget": true })].map(until), [Nanos::NEVER, ms(2_000)]);
}

#[test]
fn only_a_rate_limiter_leaves_a_call_with_its_own_deadline_to_the_policy() {
    let mut host = Host::new(json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" } }));
    assert!(refusal(&mut host).refuses(&within(500), host.now).is_some());

    // The next turn comes at the policy's very deadline, which is too late.
    let mut host = Host::new(
        json!({ "rateLimiter": { "limitForPeriod": 1 }, "timeLimiter": { "totalDuration": "1s" } }),
    );
    host.report(&[OK]);
    assert_eq!(refusal(&mut host).refuses(&within(500), host.now), None);
}

#[test]
fn refusals_in_bulk_are_counted_and_earn_retries_as_any_call_does() {
    let retry = json!({ "budget": { "minRetries": 0 } });
    let mut host = Host::new(json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" }, "retry": retry }));
    let code = refusal(&mut host).code;
    host.policy.absorb_refusals(code, 20);
    assert_eq!((host.count(Counter::RefusedByBreaker), host.count(Counter::FailedWithoutRetry)), (20, 20));
    host.policy.reset(host.now);
    assert_eq!(host.run(&[FAILURE, OK]).starts.len(), 2);
}
