//! The times that a body's events report, and the moments from which its waits count.

use serde_json::json;
use tripline::host::{Body, BodyWait, Call, Ending, Step};
use tripline::{Counter, Event, Outcome};

use crate::host::{Host, OK, ms};
use crate::test;

/// A call that began at 10s, and was answered 200ms later.
fn answered(host: &mut Host) -> Call {
    let mut call = host.at(10_000).running();
    let step = call.answer(&mut host.policy, 1, &Outcome::response(200), Body::Finite, ms(10_200));
    assert_eq!(step, Step::Answered(Ending::Served));
    call
}

#[test]
fn a_call_lasts_until_its_answer_and_a_stalled_attempt_until_the_stall() {
    let mut host = Host::new(json!({}));
    let mut call = answered(&mut host);
    let _ = host.at(15_000).finish(&mut call, OK);
    assert_eq!(host.events(), [Event::Success { attempts: 1, duration: ms(200) }]);

    let mut host = Host::new(json!({}));
    let mut call = answered(&mut host);
    let _ = host.wake(&mut call);
    assert_eq!(host.events()[0], Event::Timeout { attempt: 1, after: ms(30_200) });
}

#[test]
fn a_reader_has_the_whole_idle_time_from_when_bytes_were_ready() {
    let mut host = Host::new(json!({}));
    let mut call = answered(&mut host);
    call.note_body(BodyWait::Reader(ms(35_000)));
    assert_eq!((host.wake(&mut call), call.wake_at()), (Step::Wait, ms(65_000)));
}

#[test]
fn a_reader_that_leaves_after_a_silence_that_is_usual_here_is_no_failure() {
    let mut host = Host::new(json!({ "circuitBreaker": {} }));
    let mut slow = host.running();
    let _ = host.at(2_000).finish(&mut slow, OK);
    let mut call = answered(&mut host);
    host.at(13_000).cancel(&mut call);
    assert_eq!(host.snapshot().failed_calls, 0);
}

#[test]
fn in_shadow_mode_only_a_stall_is_reported_as_a_timeout() {
    for stalls in [false, true] {
        let mut host = Host::new(json!({ "mode": "shadow" }));
        let mut call = answered(&mut host);
        let step = if stalls { host.wake(&mut call) } else { host.finish(&mut call, OK) };
        assert_eq!((step, host.count(Counter::ShadowTimeouts)), (Step::End(Ending::Served), stalls.into()));
    }
}

#[test]
fn a_429_with_a_body_is_retried_although_it_is_no_failure() {
    let mut host = Host::new(json!({ "retry": {} }));
    let mut call = host.running();
    assert_eq!(
        call.answer(&mut host.policy, 1, &Outcome::response(429), Body::Finite, host.now),
        Step::Sleep
    );
}
