//! Deadlines, hedges, and how a call ends.

use serde_json::{Value as Json, json};
use tripline::host::{Attempt, CallOptions, Ending, Step};
use tripline::http::Resend;
use tripline::{Counter, ErrorCode, Failure, Kind, Nanos, Outcome, Reason, State, Verdict};

use crate::host::{FAILURE, Host, OK, failure, ms, overlay, told_to_wait};
use crate::test;

fn hedgeable() -> CallOptions {
    CallOptions { resend: Some(Resend::AndHedge), ..CallOptions::default() }
}

#[test]
fn giving_up_reports_the_attempts_made() {
    let expected = Failure {
        code: ErrorCode::ServiceUnavailable,
        reason: Reason::AttemptsUsed,
        attempts: 3,
        retry_after: None,
        may_have_executed: true,
        keeps_result: false,
        injected_status: None,
    };
    let mut host = Host::new(json!({ "retry": {} }));
    assert_eq!(host.run(&[FAILURE; 3]).failure(), expected);
    assert_eq!(
        host.run(&[Outcome::of(Kind::Unsent); 3]).failure(),
        Failure { may_have_executed: false, ..expected }
    );
    assert_eq!(host.run(&[FAILURE, FAILURE, Outcome::of(Kind::Unsent)]).failure(), expected);
    assert_eq!(expected.message("amadeus"), "amadeus: gave up after 3 attempts");
}

#[test]
fn the_last_response_is_handed_over_unless_the_settings_want_an_error() {
    let last = |retry: Json| Host::new(json!({ "retry": retry })).run(&[Outcome::response(503); 3]).failure();
    assert!(last(json!({})).keeps_result);
    assert!(!last(json!({ "failAfterMaxAttempts": true })).keeps_result);
}

#[test]
fn without_a_retry_part_the_error_is_unchanged() {
    let failure = Host::new(json!({ "circuitBreaker": {} })).run(&[FAILURE]).failure();
    assert_eq!((failure.code, failure.keeps_result, failure.attempts), (ErrorCode::Unknown, true, 1));
}

#[test]
fn the_last_attempt_decides_whether_it_was_a_timeout() {
    let mut host = Host::new(json!({ "retry": { "maxAttempts": 2 }, "timeLimiter": {} }));
    let run = host.run(&[]);
    assert_eq!((run.failure().code, run.starts, host.now), (ErrorCode::Timeout, vec![0, 1_500], ms(2_500)));
    assert_eq!(host.run(&[FAILURE]).failure().code, ErrorCode::Timeout);
    assert_eq!(
        host.run(&[Outcome::of(Kind::Timeout), FAILURE]).failure().code,
        ErrorCode::ServiceUnavailable
    );
}

#[test]
fn a_refusal_is_not_retried_at_the_first_attempt_or_a_later_one() {
    let limiter = json!({ "limitForPeriod": 1, "limitRefreshPeriod": "1m" });
    let mut host = Host::new(json!({ "retry": {}, "rateLimiter": limiter }));
    for attempts in [1, 0] {
        let failure = host.run(&[FAILURE]).failure();
        assert_eq!((failure.code, failure.attempts, host.now), (ErrorCode::RateLimited, attempts, ms(500)));
        assert_eq!(failure.may_have_executed, attempts > 0);
    }
}

#[test]
fn a_retry_is_called_off_when_the_attempt_that_timed_out_shows_an_unsafe_method() {
    let step_after = |method| {
        let mut host = Host::new(json!({ "retry": {}, "timeLimiter": {} }));
        let mut call = host.running();
        assert!(matches!(host.wake(&mut call), Step::TimedOut { .. }));
        assert_eq!(host.poll(&mut call), Step::Sleep);
        host.finish(&mut call, Outcome { method: Some(method), ..Outcome::error("CanceledError") })
    };
    assert_eq!(step_after("get"), Step::Sleep);
    let Step::End(Ending::Failed(failure)) = step_after("post") else { panic!("it is sent again") };
    assert_eq!(
        (failure.code, failure.reason, failure.attempts),
        (ErrorCode::Timeout, Reason::NotIdempotent, 1)
    );
}

#[test]
fn a_failure_that_comes_after_the_deadline_but_before_its_timer_is_reported_as_a_timeout() {
    let mut host = Host::new(json!({ "retry": {}, "timeLimiter": { "totalDuration": "1s" } }));
    let mut call = host.running();
    host.now = Nanos::from_secs(2);
    assert!(matches!(host.finish(&mut call, Outcome::response(503)), Step::End(Ending::Failed(_))));
    assert!(host.events().contains(&tripline::Event::Timeout { attempt: 0, after: host.now }));
}

#[test]
fn a_nested_refusal_does_not_hide_that_an_earlier_attempt_may_have_executed() {
    let wait = Some(Nanos::from_secs(7));
    let refused = |attempts| {
        Outcome::nested(Failure::of_error(ErrorCode::CircuitBreakerOpen, attempts, wait, attempts > 0))
    };
    let mut host = Host::new(json!({ "retry": {} }));

    let failure = host.run(&[Outcome::response(503), refused(0)]).failure();
    assert_eq!(
        failure,
        Failure { reason: Reason::Nested, ..Failure::of_error(ErrorCode::CircuitBreakerOpen, 2, wait, true) }
    );
    assert_eq!(host.count(Counter::RefusedByBreaker), 0);

    assert!(host.run(&[Outcome::of(Kind::Unsent), refused(0)]).failure().keeps_result);
    assert!(host.run(&[Outcome::response(503), refused(1)]).failure().keeps_result);
    assert!(host.run(&[refused(1)]).failure().may_have_executed);
}

#[test]
fn a_nested_policys_refusal_or_giving_up_is_not_retried() {
    for (code, attempts, failed) in [
        (ErrorCode::CircuitBreakerOpen, 0, 0),
        (ErrorCode::BulkheadFull, 0, 0),
        (ErrorCode::RateLimited, 0, 0),
        (ErrorCode::ServiceUnavailable, 3, 1),
        (ErrorCode::Timeout, 3, 1),
    ] {
        let mut host = Host::new(json!({ "retry": {}, "circuitBreaker": {} }));
        let failure =
            host.run(&[Outcome::nested(Failure::of_error(code, attempts, None, attempts > 0))]).failure();
        assert_eq!((failure.attempts, failure.keeps_result), (1, true), "{code}");
        assert_eq!(
            (host.snapshot().buffered_calls, host.snapshot().failed_calls),
            (failed, failed),
            "{code}"
        );
    }
}

#[test]
fn nobody_sleeps_past_the_deadline() {
    let mut host =
        Host::new(json!({ "retry": { "waitDuration": 400 }, "timeLimiter": { "totalDuration": "1s" } }));
    let mut call = host.running();
    let failure = failure(host.at(900).finish(&mut call, FAILURE));
    assert_eq!((failure.code, failure.reason), (ErrorCode::ServiceUnavailable, Reason::NoTimeLeft));
}

#[test]
fn nobody_sleeps_while_the_breaker_stays_open() {
    let run = |open_for: u64| {
        let breaker = json!({ "consecutiveFailures": 1, "waitDurationInOpenState": open_for });
        let mut host = Host::new(json!({ "retry": {}, "circuitBreaker": breaker }));
        (host.at(7_000).run(&[FAILURE, OK]), host.now)
    };
    let (refused, ended_at) = run(500);
    assert_eq!((refused.failure().code, ended_at), (ErrorCode::CircuitBreakerOpen, ms(7_000)));
    assert_eq!(refused.failure().retry_after.map(Nanos::ceil_millis), Some(501));
    assert_eq!(run(499).0.ending, Ending::Served);
}

#[test]
fn nobody_sleeps_on_a_breaker_that_reopened_by_the_clock() {
    let breaker = json!({ "initialState": "HALF_OPEN", "maxWaitDurationInHalfOpenState": 100 });
    let mut host = Host::new(json!({ "retry": {}, "circuitBreaker": breaker }));
    let mut call = host.running();
    assert_eq!(
        failure(host.at(200).finish(&mut call, Outcome::response(429))).code,
        ErrorCode::CircuitBreakerOpen
    );
}

#[test]
fn the_deadline_covers_attempts_and_waits_and_starts_at_the_call() {
    let limits = json!({ "timeoutDuration": "1s", "totalDuration": "2s" });
    let mut host = Host::new(json!({ "retry": {}, "timeLimiter": limits }));
    let start = 1_800_000_000_000;
    let run = host.at(start).run(&[]);
    assert_eq!((run.failure().code, run.failure().reason), (ErrorCode::Timeout, Reason::DeadlinePassed));
    assert_eq!((run.starts, host.now), (vec![start, start + 1_500], ms(start + 2_000)));
}

#[test]
fn a_calls_own_deadline_replaces_the_policys_and_zero_is_not_forever() {
    let mut host = Host::new(json!({ "timeLimiter": { "totalDuration": "2s" } }));
    let within = |millis| CallOptions { total_duration: Some(ms(millis)), ..CallOptions::default() };
    assert_eq!(host.begin_with(within(5_000)).1, Step::Start(Attempt { number: 1, expires_at: ms(5_000) }));
    let failure = host.run_with(within(0), &[OK]).failure();
    assert_eq!((failure.code, failure.attempts, failure.may_have_executed), (ErrorCode::Timeout, 0, false));
}

#[test]
fn a_timeout_aborts_the_work_unless_told_not_to() {
    for abort in [true, false] {
        let mut host = Host::new(json!({ "timeLimiter": { "cancelRunningFuture": abort } }));
        let mut call = host.running();
        assert_eq!(host.at(999).poll(&mut call), Step::Wait);
        assert_eq!(host.at(1_000).poll(&mut call), Step::TimedOut { attempt: 1, abort, slot: None });
    }
}

#[test]
fn a_second_result_or_a_failure_after_its_timeout_does_nothing() {
    let mut host = Host::new(json!({ "retry": {}, "timeLimiter": {}, "circuitBreaker": {} }));
    let mut call = host.running();
    assert!(matches!(host.wake(&mut call), Step::TimedOut { .. }));
    assert_eq!(host.finish(&mut call, FAILURE), Step::Sleep);
    assert!(matches!(host.wake(&mut call), Step::Start(_)));
    assert_eq!(host.finish(&mut call, FAILURE), Step::Sleep);
    assert_eq!(host.finish(&mut call, OK), Step::Sleep);
    assert_eq!((host.snapshot().buffered_calls, host.count(Counter::SuccessfulAttempts)), (2, 0));
}

#[test]
fn a_call_that_is_cancelled_in_its_backoff_makes_no_further_attempt() {
    let mut host = Host::new(json!({ "retry": {} }));
    let mut call = host.running();
    assert_eq!(host.finish(&mut call, FAILURE), Step::Sleep);
    host.at(100).cancel(&mut call);
    assert_eq!((host.at(5_000).poll(&mut call), call.attempts()), (Step::End(Ending::Cancelled), 1));
    assert_eq!(host.run(&[Outcome::of(Kind::Cancelled)]).ending, Ending::Cancelled);
}

#[test]
fn a_classifier_overrides_the_settings() {
    let mut host = Host::new(json!({ "retry": {}, "circuitBreaker": {} }));
    let bad_value = Outcome { verdict: Some(Verdict::Failure), ..OK };
    assert_eq!(host.run(&[bad_value; 3]).failure().code, ErrorCode::ServiceUnavailable);
    assert_eq!(host.run(&[Outcome { retry: Some(false), ..FAILURE }]).failure().code, ErrorCode::Unknown);
    assert_eq!(host.run(&[Outcome { verdict: Some(Verdict::Ignored), ..FAILURE }]).ending, Ending::Served);
    assert_eq!(host.run(&[Outcome { retry: Some(true), ..Outcome::response(409) }, OK]).starts.len(), 2);
    assert_eq!((host.snapshot().buffered_calls, host.snapshot().failed_calls), (6, 4));
}

#[test]
fn a_hedge_is_never_a_probe() {
    let mut host =
        Host::new(json!({ "hedge": { "delay": 100 }, "circuitBreaker": { "waitDurationInOpenState": 10 } }));
    let (mut call, _) = host.begin_with(hedgeable());
    host.move_to(State::Open);
    assert_eq!((host.wake(&mut call), host.state()), (Step::Wait, State::Open));
}

#[test]
fn a_body_that_turns_out_too_large_is_not_hedged() {
    let mut host = Host::new(json!({ "hedge": { "delay": 100 } }));
    let (mut call, _) = host.begin_with(hedgeable());
    call.limit_resend(Resend::Never);
    assert_eq!(host.wake(&mut call), Step::Wait);
}

#[test]
fn a_servers_wait_outlives_the_hedge_that_ran_beside_it() {
    let mut host = Host::new(json!({ "hedge": { "delay": 100 }, "retry": {} }));
    let (mut call, _) = host.begin_with(hedgeable());
    assert!(matches!(host.wake(&mut call), Step::Start(_)));
    assert_eq!(call.finish(&mut host.policy, 1, &told_to_wait(503, 5_000), host.now), Step::Wait);
    assert_eq!((host.at(300).finish(&mut call, FAILURE), call.wake_at()), (Step::Sleep, ms(5_100)));
}

#[test]
fn a_failure_that_would_not_be_retried_stays_itself_at_the_deadline() {
    let mut host = Host::new(json!({ "timeLimiter": { "totalDuration": 100 } }));
    let (mut failing, mut hanging) = (host.running(), host.running());
    assert_eq!(failure(host.at(100).finish(&mut failing, FAILURE)).code, ErrorCode::Unknown);
    assert!(matches!(host.poll(&mut hanging), Step::TimedOut { .. }));
    assert_eq!(failure(host.poll(&mut hanging)).reason, Reason::DeadlinePassed);
}

#[test]
fn the_response_that_opened_the_breaker_is_still_handed_over() {
    let mut host = Host::new(json!({ "retry": {}, "circuitBreaker": { "consecutiveFailures": 1 } }));
    let failure = host.run(&[Outcome::response(503)]).failure();
    assert_eq!((failure.code, failure.keeps_result), (ErrorCode::CircuitBreakerOpen, true));
}

#[test]
fn giving_up_is_counted_as_such_and_names_no_wait_that_nobody_asked_for() {
    let mut host = Host::new(json!({ "retry": { "maxAttempts": 2, "waitDuration": 0 } }));
    assert_eq!(host.run(&[FAILURE; 2]).failure().retry_after, None);
    assert_eq!((host.count(Counter::FailedWithRetry), host.count(Counter::FailedWithoutRetry)), (1, 0));
}

#[test]
fn a_retry_that_falls_due_as_the_breaker_half_opens_is_its_probe() {
    let breaker = json!({
        "consecutiveFailures": 1,
        "waitDurationInOpenState": 500,
        "automaticTransitionFromOpenToHalfOpenEnabled": true,
    });
    let mut host = Host::new(json!({ "retry": { "waitDuration": 500 }, "circuitBreaker": breaker }));
    assert_eq!(host.run(&[FAILURE, OK]).starts, [0, 500]);
}

#[test]
fn a_nested_policy_that_only_limits_time_is_retried() {
    let timed_out = Host::new(json!({ "timeLimiter": {} })).run(&[]).failure();
    let run = Host::new(json!({ "retry": {} })).run(&[Outcome::nested(timed_out), OK]);
    assert_eq!(run.ending, Ending::Served);
}

#[test]
fn a_late_error_that_shows_an_unsafe_method_calls_off_a_retry_that_waits_for_its_turn_or_a_slot() {
    let limits = [
        (json!({ "rateLimiter": { "limitForPeriod": 1, "limitRefreshPeriod": "3s" } }), Step::Sleep),
        (json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 } }), Step::Queue),
    ];
    for (limit, waiting) in limits {
        let mut host = Host::new(overlay(json!({ "retry": {}, "timeLimiter": {} }), limit));
        let mut call = host.running();
        assert!(matches!(host.wake(&mut call), Step::TimedOut { .. }));
        assert_eq!([host.poll(&mut call), host.wake(&mut call)], [Step::Sleep, waiting]);
        let step = host.finish(&mut call, Outcome { method: Some("post"), ..FAILURE });
        assert_eq!((failure(step).reason, host.snapshot().queued_calls), (Reason::NotIdempotent, 0));
    }
}

#[test]
fn a_nested_policys_error_at_the_first_attempt_is_passed_on_as_it_is() {
    let gave_up = Host::new(json!({ "retry": {} })).run(&[Outcome::of(Kind::Unsent); 3]).failure();
    assert!(Host::new(json!({ "retry": {} })).run(&[Outcome::nested(gave_up)]).failure().keeps_result);
}
