//! Headers that change what a status means.

use serde_json::json;
use tripline::http::{Hints, Reply};
use tripline::{ErrorCode, Failure, Kind, Outcome, Settings};

use crate::host::{Host, OK};
use crate::{FAILURE, IGNORED, RETRIED_FAILURE, RETRIED_SUCCESS, SUCCESS, THROTTLED, effect, effect_under};

fn response(status: u16, headers: &str) -> Outcome<'static> {
    let header = |name: &str| headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Outcome { hints: Hints::read(&Settings::new(), status, header, 0), ..Outcome::response(status) }
}

fn post(outcome: Outcome<'static>) -> Outcome<'static> {
    Outcome { method: Some("POST"), ..outcome }
}

/// When the attempts start, in milliseconds, if the backoff is 10 ms.
fn starts(outcome: Outcome) -> Vec<u64> {
    Host::new(json!({ "retry": { "waitDuration": 10 } })).run(&[outcome, OK]).starts
}

#[test]
fn a_403_or_a_413_is_throttling_only_with_retry_after() {
    for status in [403, 413] {
        assert_eq!(effect(response(status, "retry-after: 1")), THROTTLED);
        assert_eq!(effect(response(status, "")), SUCCESS);
    }
    assert_eq!(effect(response(404, "retry-after: 1")), SUCCESS);
}

#[test]
fn a_should_retry_header_decides_the_retry_and_leaves_the_verdict() {
    for name in ["x-should-retry", "stripe-should-retry"] {
        assert_eq!(effect(response(500, &format!("{name}: false"))), FAILURE);
        assert_eq!(effect(response(429, &format!("{name}: False"))), IGNORED);
        assert_eq!(effect(response(409, &format!("{name}: true"))), RETRIED_SUCCESS);
        assert_eq!(effect(response(500, &format!("{name}: perhaps"))), RETRIED_FAILURE);
    }
}

#[test]
fn a_should_retry_header_repeats_neither_a_success_nor_an_unsafe_call() {
    assert_eq!(effect(response(200, "x-should-retry: true")), SUCCESS);
    assert_eq!(effect(post(response(500, "x-should-retry: true"))), FAILURE);
}

#[test]
fn grpc_pushback_sets_the_wait_and_a_negative_one_forbids_a_retry() {
    assert_eq!(starts(response(503, "grpc-retry-pushback-ms: 800")), [0, 800]);
    for value in ["-1", "soon"] {
        assert_eq!(effect(response(503, &format!("grpc-retry-pushback-ms: {value}"))), FAILURE);
    }
}

#[test]
fn a_layer_that_gave_up_is_a_failure_and_is_not_asked_again() {
    for status in [429, 500, 503] {
        let headers = "x-tripline-error: SERVICE_UNAVAILABLE\nx-should-retry: true";
        assert_eq!(effect(response(status, headers)), FAILURE);
    }
    assert_eq!(effect(response(503, "x-tripline-error: BULKHEAD_FULL")), RETRIED_FAILURE);
}

#[test]
fn a_layer_that_timed_out_is_asked_again_only_if_it_made_one_attempt() {
    for (attempts, expected) in [(1, RETRIED_FAILURE), (3, FAILURE)] {
        let failure = Failure::of_error(ErrorCode::Timeout, attempts, None, true);
        for reply in [Reply::problem("gateway", &failure), Reply::grpc(&failure)] {
            let lines: Vec<_> =
                reply.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
            assert_eq!(effect(response(504, &lines.join("\n"))), expected, "{lines:?}");
        }
    }
}

#[test]
fn a_429_with_no_retry_after_waits_for_its_spent_quota() {
    let spent = "x-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 7s";
    assert_eq!(starts(response(429, spent)), [0, 7_000]);
    assert_eq!(starts(response(429, &format!("{spent}\nretry-after: 2"))), [0, 2_000]);
    assert_eq!(starts(response(503, spent)), [0, 10]);
}

#[test]
fn an_unsafe_call_is_sent_again_after_a_status_that_is_listed_as_not_executed() {
    let under = |outcome| effect_under(json!({ "notExecutedStatuses": [429, 529] }), post(outcome));
    assert_eq!(under(response(429, "")), THROTTLED);
    assert_eq!(under(response(529, "")), RETRIED_FAILURE);
    assert_eq!(under(response(503, "")), FAILURE);
    assert_eq!(effect(post(response(429, ""))), IGNORED);
}

#[test]
fn a_body_that_was_used_up_is_not_sent_again_even_by_an_idempotent_call() {
    let upload = Outcome { body_is_spent: true, ..response(503, "") };
    assert_eq!(effect_under(json!({ "idempotent": true }), upload), FAILURE);
}

#[test]
fn a_mistake_and_a_bug_are_not_counted_or_retried_and_a_bad_certificate_is_not_retried() {
    assert_eq!(effect(Outcome::of(Kind::Mistake)), IGNORED);
    assert_eq!(effect(Outcome::of(Kind::Bug)), IGNORED);
    assert_eq!(effect(Outcome::of(Kind::Untrusted)), FAILURE);
}
