//! Attempts that wait for their own request's body.

use serde_json::json;
use tripline::host::{Call, CallOptions, Step, Upload};
use tripline::http::Resend;
use tripline::{ErrorCode, Event, Kind, Outcome, Verdict};

use crate::host::{FAILURE, Host, OK, failure, ms};
use crate::test;

fn host() -> Host {
    Host::new(json!({
        "circuitBreaker": { "slowCallDurationThreshold": 100 },
        "timeLimiter": { "timeoutDuration": 1_000 },
    }))
}

fn waited(millis: u64) -> Upload {
    Upload { waited: ms(millis), ..Upload::default() }
}

fn uploading(host: &mut Host, upload: Upload) -> Call {
    let mut call = host.running();
    call.note_upload(1, upload);
    call
}

/// The calls in the breaker's window, the failed ones and the slow ones.
fn window(host: &mut Host) -> [u32; 3] {
    let snapshot = host.snapshot();
    [snapshot.buffered_calls, snapshot.failed_calls, snapshot.slow_calls]
}

#[test]
fn the_wait_is_left_out_of_the_duration() {
    for (millis, duration, slow) in [(800, 100, 0), (799, 101, 1), (5_000, 0, 0)] {
        let mut host = host();
        let mut call = uploading(host.at(7_000), waited(millis));
        let _ = host.at(7_900).finish(&mut call, OK);
        assert_eq!(host.events(), [Event::Success { attempts: 1, duration: ms(duration) }]);
        assert_eq!(window(&mut host), [1, 0, slow]);
    }
}

#[test]
fn a_timeout_is_a_failure_unless_it_went_mostly_on_the_wait() {
    for (millis, expected) in [(500, [1, 1, 1]), (501, [0, 0, 0])] {
        let mut host = host();
        let mut call = uploading(host.at(7_000), waited(millis));
        assert!(matches!(host.at(8_000).poll(&mut call), Step::TimedOut { .. }));
        assert_eq!(failure(host.poll(&mut call)).code, ErrorCode::Timeout);
        assert_eq!(window(&mut host), expected);
    }
}

#[test]
fn a_caller_that_leaves_during_its_own_upload_shows_no_slowness() {
    for (millis, expected) in [(850, [0, 0, 0]), (50, [1, 1, 1])] {
        let mut host = host();
        uploading(&mut host, waited(millis)).cancel(&mut host.policy, ms(900));
        assert_eq!(window(&mut host), expected);
    }
}

#[test]
fn a_fault_is_the_callers_only_if_its_upload_explains_it() {
    let waiting = Upload { is_waiting: true, ..waited(10) };
    let broken = Upload { has_broken: true, ..waited(0) };
    for (upload, outcome, expected) in [
        (waiting, Outcome::of(Kind::Timeout), [0, 0, 0]),
        (waited(10), Outcome::of(Kind::Timeout), [1, 1, 0]),
        (waiting, Outcome::of(Kind::Transport), [1, 1, 0]),
        (waiting, Outcome::response(503), [1, 1, 0]),
        (broken, Outcome::of(Kind::Transport), [0, 0, 0]),
        (broken, Outcome::response(500), [0, 0, 0]),
        (broken, Outcome::response(499), [1, 0, 0]),
        (broken, Outcome::judged(Verdict::Failure), [1, 1, 0]),
    ] {
        let mut host = host();
        let mut call = uploading(&mut host, upload);
        let _ = host.at(10).finish(&mut call, outcome);
        assert_eq!(window(&mut host), expected, "{upload:?}, {outcome:?}");
    }
}

#[test]
fn an_upload_speaks_only_of_its_own_attempt() {
    let mut host = Host::new(json!({ "circuitBreaker": {}, "hedge": { "delay": 10 } }));
    let options = CallOptions { resend: Some(Resend::AndHedge), ..CallOptions::default() };
    let mut call = Call::new(&mut host.policy, options, ms(0));
    for now in [0, 10] {
        assert!(matches!(host.at(now).poll(&mut call), Step::Start(_)));
    }
    call.note_upload(2, Upload { has_broken: true, ..waited(0) });
    let _ = call.finish(&mut host.policy, 1, &FAILURE, ms(20));
    assert_eq!(window(&mut host), [1, 1, 0]);
    let _ = call.finish(&mut host.policy, 2, &FAILURE, ms(20));
    assert_eq!(window(&mut host), [1, 1, 0]);
}

#[test]
fn uploads_that_stall_do_not_shrink_an_adaptive_bulkhead() {
    let limit_after = |upload: Upload| {
        let mut host = Host::new(
            json!({ "bulkhead": { "maxConcurrentCalls": 20, "adaptive": { "minLimit": 2, "maxLimit": 20 } } }),
        );
        // Only a limit that is in use moves.
        let _others: Vec<_> = (0..9).map(|_| host.permit()).collect();
        for round in 0..108 {
            let (outcome, millis) = if round < 96 { (OK, 10) } else { (Outcome::of(Kind::Deadline), 1_000) };
            let mut call = uploading(host.at(round * 1_000), if round < 96 { waited(0) } else { upload });
            let _ = host.at(round * 1_000 + millis).finish(&mut call, outcome);
        }
        host.snapshot().max_allowed_concurrent_calls.unwrap()
    };
    assert_eq!(limit_after(waited(990)), 20);
    assert_eq!(limit_after(waited(0)), 5);
}
