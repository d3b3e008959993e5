//! Whose fault an attempt is that a caller cuts short, or that a stall of this process holds up.

use serde_json::{Value as Json, json};
use tripline::host::{CallOptions, Ending, Step};
use tripline::http::Resend;
use tripline::{Counter, ErrorCode, Kind, Outcome, Reason};

use crate::host::{FAILURE, Host, OK, failure, ms, overlay};
use crate::test;

fn guarded(changes: Json) -> Host {
    let breaker = json!({ "slidingWindowSize": 1_000, "slowCallDurationThreshold": "800ms" });
    Host::new(overlay(
        json!({ "circuitBreaker": breaker, "timeLimiter": { "timeoutDuration": "10s" } }),
        changes,
    ))
}

fn succeed(host: &mut Host, calls: u32, millis: u64) {
    for _ in 0..calls {
        let permit = host.permit();
        host.now += ms(millis);
        host.record(permit, OK);
    }
}

fn is_blamed_for_cancelling_after(host: &mut Host, millis: u64) -> bool {
    let before = host.snapshot().failed_calls;
    let mut call = host.running();
    host.now += ms(millis);
    host.cancel(&mut call);
    host.snapshot().failed_calls > before
}

#[test]
fn a_cancelled_attempt_is_a_failure_only_past_three_times_the_usual_and_a_floor() {
    for (successes, each, longest_unblamed) in
        [(0, 0, 500), (19, 10, 500), (5, 400, 1_200), (20, 10, 100), (300, 200, 600)]
    {
        let mut host = guarded(json!({}));
        succeed(&mut host, successes, each);
        let blamed = [0, 1].map(|extra| is_blamed_for_cancelling_after(&mut host, longest_unblamed + extra));
        assert_eq!(blamed, [false, true], "after {successes} successes of {each} ms");
    }
}

#[test]
fn the_usual_time_follows_a_slow_route_but_not_one_straggler() {
    let mut host = guarded(json!({}));
    for _ in 0..10 {
        succeed(&mut host, 49, 60);
        succeed(&mut host, 1, 700);
    }
    succeed(&mut host, 25, 60);
    assert!(!is_blamed_for_cancelling_after(&mut host, 1_500));

    succeed(&mut host, 500, 60);
    succeed(&mut host, 1, 9_000);
    succeed(&mut host, 200, 60);
    assert!(is_blamed_for_cancelling_after(&mut host, 300));
}

#[test]
fn a_callers_own_deadline_is_blamed_only_if_the_attempt_was_abnormally_slow() {
    for (millis, failures) in [(5, 0), (600, 1)] {
        let within = CallOptions { total_duration: Some(ms(millis)), ..CallOptions::default() };
        for options in [within, CallOptions { deadline: ms(millis), ..CallOptions::default() }] {
            let mut host = guarded(json!({}));
            assert_eq!(host.run_with(options, &[]).failure().code, ErrorCode::Timeout);
            assert_eq!((host.now, host.snapshot().buffered_calls), (ms(millis), failures));
        }
    }
}

#[test]
fn a_deadline_in_the_past_ends_the_call_before_any_attempt() {
    let run =
        guarded(json!({})).at(50).run_with(CallOptions { deadline: ms(20), ..CallOptions::default() }, &[OK]);
    assert_eq!((run.failure().code, run.starts.len()), (ErrorCode::Timeout, 0));
}

#[test]
fn the_policys_own_timeout_is_a_failure_however_short() {
    let mut host = guarded(json!({ "timeLimiter": { "timeoutDuration": 5 } }));
    host.run(&[]);
    assert_eq!(host.snapshot().failed_calls, 1);
}

#[test]
fn an_abort_that_only_the_client_saw_reaches_the_caller_and_is_judged_by_its_time() {
    for (millis, failures) in [(30, 0), (3_000, 1)] {
        let mut host = guarded(json!({ "retry": {} }));
        let mut call = host.running();
        let aborted = Outcome { cut_short: true, ..Outcome::of(Kind::Cancelled) };
        assert_eq!(host.at(millis).finish(&mut call, aborted), Step::End(Ending::Served));
        assert_eq!(host.snapshot().buffered_calls, failures);
    }
}

#[test]
fn an_attempt_that_loses_to_its_hedge_is_never_a_failure() {
    let mut host = guarded(json!({ "hedge": { "delay": "5s" } }));
    let (mut call, _) =
        host.begin_with(CallOptions { resend: Some(Resend::AndHedge), ..CallOptions::default() });
    assert!(matches!(host.wake(&mut call), Step::Start(_)));
    assert_eq!(host.finish(&mut call, OK), Step::End(Ending::Served));
    assert_eq!(host.snapshot().failed_calls, 0);
}

#[test]
fn an_answer_that_arrived_during_a_stall_is_read_and_is_not_slow() {
    let mut host = guarded(json!({ "timeLimiter": { "timeoutDuration": "1s" } }));
    let mut call = host.running();
    host.at(2_000).policy.note_timer(call.wake_at(), ms(2_000));
    assert_eq!(host.poll(&mut call), Step::Wait);
    assert_eq!(host.at(2_005).finish(&mut call, OK), Step::End(Ending::Served));
    assert_eq!((host.snapshot().buffered_calls, host.snapshot().slow_calls), (1, 0));
}

#[test]
fn a_timeout_is_put_off_once_and_only_a_long_stall_excuses_it() {
    for (fired_at, times_out_at, failures) in [(1_010, 1_010, 1), (1_030, 1_060, 1), (3_000, 3_250, 0)] {
        let mut host = guarded(json!({ "timeLimiter": { "timeoutDuration": "1s" } }));
        let mut call = host.running();
        host.at(fired_at).policy.note_timer(ms(1_000), ms(fired_at));
        while host.wake(&mut call) == Step::Wait {}
        assert_eq!((host.now, host.snapshot().failed_calls), (ms(times_out_at), failures));
    }
}

#[test]
fn work_that_succeeds_after_its_timeout_ends_the_call_in_place_of_its_retry() {
    let mut host = guarded(json!({ "retry": {} }));
    let mut call = host.running();
    assert!(matches!(host.wake(&mut call), Step::TimedOut { .. }));
    assert_eq!(host.poll(&mut call), Step::Sleep);
    assert_eq!(host.finish(&mut call, OK), Step::End(Ending::Served));
    assert_eq!(
        (call.attempts(), host.snapshot().buffered_calls, host.count(Counter::TimedOutAttempts)),
        (1, 1, 1)
    );
}

#[test]
fn work_that_fails_after_its_timeout_calls_off_the_retry_only_if_it_shows_a_write() {
    let after_late_error = |method| {
        let mut host = guarded(json!({ "retry": {} }));
        let mut call = host.running();
        let _ = [host.wake(&mut call), host.poll(&mut call)];
        host.finish(&mut call, Outcome { method: Some(method), ..FAILURE })
    };
    assert_eq!(after_late_error("GET"), Step::Sleep);
    let ended = failure(after_late_error("POST"));
    assert_eq!((ended.code, ended.reason), (ErrorCode::Timeout, Reason::NotIdempotent));
}
