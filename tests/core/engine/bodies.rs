//! A call between its answer and the end of its body.

use serde_json::{Value as Json, json};
use tripline::host::{Body, BodyWait, Call, Ending, Step};
use tripline::{Counter, ErrorCode, Kind, Outcome, State};

use crate::host::{Host, OK, failure, ms, overlay};
use crate::test;

const BROKEN: Outcome = Outcome::of(Kind::Transport);

fn guarded(changes: Json) -> Host {
    let breaker = json!({ "slowCallDurationThreshold": "1s", "permittedNumberOfCallsInHalfOpenState": 1 });
    Host::new(overlay(json!({ "circuitBreaker": breaker, "bulkhead": {}, "retry": {} }), changes))
}

#[track_caller]
fn answered(host: &mut Host, body: Body) -> Call {
    let mut call = host.running();
    let step = call.answer(&mut host.policy, 1, &Outcome::response(200), body, host.now);
    assert_eq!(step, Step::Answered(Ending::Served));
    call
}

/// The successes and failures in the window, and the slots in use.
fn books(host: &mut Host) -> (u32, u32, u32) {
    let readings = host.snapshot();
    (readings.buffered_calls - readings.failed_calls, readings.failed_calls, readings.concurrent_calls)
}

#[test]
fn a_call_keeps_its_slot_until_its_body_ends_and_a_long_body_is_not_slow() {
    let mut host = guarded(json!({}));
    let mut call = answered(&mut host, Body::Finite);
    assert_eq!(books(&mut host), (0, 0, 1));
    assert_eq!(host.at(20_000).finish(&mut call, OK), Step::End(Ending::Served));
    assert_eq!((books(&mut host), host.snapshot().slow_calls), ((1, 0, 0), 0));
}

#[test]
fn a_body_that_breaks_is_one_failure_and_is_not_sent_again() {
    let mut host = guarded(json!({}));
    let mut call = answered(&mut host, Body::Finite);
    assert!(failure(host.finish(&mut call, BROKEN)).keeps_result);
    assert_eq!((books(&mut host), host.count(Counter::SuccessfulWithoutRetry)), ((0, 1, 0), 0));
}

#[test]
fn a_body_stalls_after_thirty_seconds_or_the_attempts_timeout_or_the_written_time() {
    for (limits, idle) in [
        (json!(false), 30_000),
        (json!({ "timeoutDuration": "1m" }), 60_000),
        (json!({ "idleTimeout": 200 }), 200),
    ] {
        let mut host = guarded(json!({ "timeLimiter": limits }));
        let mut call = answered(&mut host, Body::Items);
        call.note_body(BodyWait::Upstream(ms(100)));
        assert_eq!(host.wake(&mut call), Step::Wait);
        assert_eq!(failure(host.wake(&mut call)).code, ErrorCode::Timeout);
        assert_eq!((host.now, books(&mut host)), (ms(100 + idle), (0, 1, 0)));
    }
}

#[test]
fn an_open_ended_body_may_be_silent_unless_the_idle_time_is_written() {
    let mut host = guarded(json!({}));
    let mut call = answered(&mut host, Body::OpenEnded);
    assert_eq!([host.wake(&mut call), host.wake(&mut call)], [Step::Wait; 2]);
    host.reconfigure(json!({ "timeLimiter": { "idleTimeout": "30s" } }));
    assert_eq!(failure(host.wake(&mut call)).code, ErrorCode::Timeout);
}

#[test]
fn event_streams_ndjson_grpc_and_upgrades_are_open_ended() {
    for kind in ["Text/Event-Stream; charset=utf-8", "application/x-ndjson", "application/grpc+proto"] {
        assert_eq!(Body::of_response(200, kind.as_bytes()), Body::OpenEnded, "{kind}");
    }
    assert_eq!(
        [101, 200].map(|status| Body::of_response(status, b"text/plain")),
        [Body::OpenEnded, Body::Finite]
    );
}

#[test]
fn a_body_that_nobody_reads_gives_up_its_slot_as_a_success() {
    let mut host = guarded(json!({}));
    let mut call = answered(&mut host, Body::Finite);
    call.note_body(BodyWait::Reader(ms(0)));
    assert_eq!(host.wake(&mut call), Step::End(Ending::Served));
    assert_eq!((host.now, books(&mut host)), (ms(30_000), (1, 0, 0)));
}

#[test]
fn a_reader_that_leaves_is_a_success_unless_an_ordinary_body_had_hung() {
    for (body, wait, expected) in [
        (Body::Finite, BodyWait::Upstream(ms(4_900)), (1, 0, 0)),
        (Body::Finite, BodyWait::Reader(ms(0)), (1, 0, 0)),
        (Body::Items, BodyWait::Upstream(ms(0)), (1, 0, 0)),
        (Body::Finite, BodyWait::Upstream(ms(0)), (0, 1, 0)),
    ] {
        let mut host = guarded(json!({}));
        let mut call = answered(&mut host, body);
        call.note_body(wait);
        host.at(5_000).cancel(&mut call);
        assert_eq!(books(&mut host), expected, "{body:?}, {wait:?}");
    }
}

#[test]
fn a_probe_is_settled_at_its_answer_and_its_broken_body_still_counts() {
    let mut host = guarded(json!({}));
    host.move_to(State::Open);
    host.move_to(State::HalfOpen);
    let mut call = answered(&mut host, Body::OpenEnded);
    assert_eq!(host.state(), State::Closed);
    failure(host.finish(&mut call, BROKEN));
    assert_eq!(books(&mut host), (0, 1, 0));
}

#[test]
fn a_failed_response_frees_its_slot_for_a_retry_and_keeps_it_if_the_caller_gets_it() {
    let mut host = guarded(json!({ "retry": { "maxAttempts": 2 } }));
    let mut call = host.running();
    let unavailable = Outcome::response(503);
    assert_eq!(call.answer(&mut host.policy, 1, &unavailable, Body::Finite, host.now), Step::Sleep);
    assert_eq!(books(&mut host), (0, 1, 0));

    assert!(matches!(host.wake(&mut call), Step::Start(_)));
    let step = call.answer(&mut host.policy, 2, &unavailable, Body::Finite, host.now);
    assert!(matches!(step, Step::Answered(Ending::Failed(failure)) if failure.keeps_result));
    assert_eq!(books(&mut host), (0, 2, 1));
    failure(host.finish(&mut call, BROKEN));
    assert_eq!(books(&mut host), (0, 2, 0));
}

#[test]
fn a_reader_that_comes_back_after_its_slot_was_given_up_is_still_told_of_a_stall() {
    let mut host = guarded(json!({}));
    let _other = answered(&mut host, Body::OpenEnded);
    let mut call = Call::resume_body(&mut host.policy, 1, Body::Finite, ms(50_000));
    assert_eq!(host.at(79_999).poll(&mut call), Step::Wait);
    assert_eq!(failure(host.at(80_000).poll(&mut call)).code, ErrorCode::Timeout);
    assert_eq!(books(&mut host), (0, 0, 1));
}
