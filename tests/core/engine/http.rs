//! What statuses, errors and methods mean, and the reply for a call that failed.

use serde_json::{Value as Json, json};
use tripline::Verdict::{self, Failure, Ignored, Success};
use tripline::host::{CallOptions, Ending};
use tripline::http::{Reply, Request};
use tripline::{ErrorCode, Kind, Nanos, Outcome, Reason};

use crate::host::{FAILURE, Host, OK, read};
use crate::test;

const UNAVAILABLE: Outcome = Outcome::response(503);
const UNSENT: Outcome = Outcome::of(Kind::Unsent);

/// The breaker's verdict, and whether the call is tried again.
fn meaning(breaker: Json, retry: Json, outcome: Outcome) -> (Verdict, bool) {
    let mut host = Host::new(json!({ "circuitBreaker": breaker, "retry": retry }));
    let permit = host.permit();
    (host.policy.record(permit, &outcome, host.now).verdict, host.run(&[outcome, OK]).starts.len() == 2)
}

fn by_default(outcome: Outcome) -> (Verdict, bool) {
    meaning(json!({}), json!({}), outcome)
}

/// Why the request is not sent again after this outcome; `None` if it is.
fn held_back(retry: Json, request: Request, outcome: Outcome) -> Option<Reason> {
    let mut host = Host::new(json!({ "retry": retry }));
    let options =
        CallOptions { resend: Some(host.policy.settings().resend(&request)), ..CallOptions::default() };
    let run = host.run_with(options, &[outcome, OK]);
    (run.ending != Ending::Served).then(|| run.failure().reason)
}

fn failed(code: ErrorCode, retry_after: Option<Nanos>) -> tripline::Failure {
    let reason = Reason::Refused;
    tripline::Failure { reason, ..tripline::Failure::of_error(code, 2, retry_after, true) }
}

fn header<'a>(reply: &'a Reply, wanted: &str) -> Option<&'a str> {
    reply.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
}

#[test]
fn every_status_has_its_meaning_whether_returned_or_thrown() {
    for status in 200..600 {
        let expected = match status {
            408 | 425 | 429 => (Ignored, true),
            500 | 502 | 503 | 504 | 529 => (Failure, true),
            501.. => (Failure, false),
            _ => (Success, false),
        };
        assert_eq!(by_default(Outcome::response(status)), expected, "{status}");
        if status >= 300 {
            assert_eq!(by_default(Outcome { status: Some(status), ..FAILURE }), expected, "{status}");
        }
    }
}

#[test]
fn errors_are_retryable_failures_except_those_of_validation() {
    for kind in [Kind::Error, Kind::Transport, Kind::Unsent, Kind::Timeout, Kind::Deadline] {
        assert_eq!(by_default(Outcome::of(kind)), (Failure, true), "{kind:?}");
    }
    for name in ["ZodError", "ValidationError", "SchemaValidationError"] {
        assert_eq!(by_default(Outcome::error(name)), (Ignored, false), "{name}");
    }
}

#[test]
fn written_statuses_replace_the_default_ones_and_leave_errors_alone() {
    let under = |outcome| {
        meaning(json!({ "failureStatuses": [429, 503] }), json!({ "retryStatuses": ["4xx"] }), outcome)
    };
    assert_eq!(under(Outcome::response(429)), (Failure, true));
    assert_eq!(under(Outcome::response(503)), (Failure, false));
    assert_eq!(under(Outcome::response(500)), (Success, false));
    assert_eq!(under(Outcome::response(409)), (Success, true));
    assert_eq!(under(Outcome::of(Kind::Transport)), (Failure, true));
}

#[test]
fn exception_lists_select_by_name_and_ignoring_wins() {
    let ignored = json!(["com.example.SoldOut"]);
    let breaker = json!({ "recordExceptions": ["java.lang.Exception"], "ignoreExceptions": ignored });
    let retry = json!({ "retryExceptions": ["java.io.IOException", "SoldOut"], "ignoreExceptions": ignored });
    let under = |outcome| meaning(breaker.clone(), retry.clone(), outcome);
    assert_eq!(under(Outcome::error("SoldOut")), (Ignored, false));
    assert_eq!(under(Outcome::of(Kind::Transport)), (Failure, true));
    assert_eq!(under(FAILURE), (Failure, false));
}

#[test]
fn a_fallback_is_due_on_the_upstreams_faults_but_not_on_the_callers_own() {
    let is_due = |outcome| Host::new(json!({})).run(&[outcome]).ending != Ending::Served;
    for outcome in [FAILURE, Outcome::response(501), Outcome::response(429), Outcome::of(Kind::Refused)] {
        assert!(is_due(outcome), "{outcome:?}");
    }
    for outcome in
        [Outcome::response(404), Outcome { status: Some(404), ..FAILURE }, Outcome::error("ZodError")]
    {
        assert!(!is_due(outcome), "{outcome:?}");
    }
}

#[test]
fn only_idempotent_methods_are_sent_again() {
    for method in ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "delete", "QUERY"] {
        assert_eq!(held_back(json!({}), Request::new(method), UNAVAILABLE), None, "{method}");
    }
    for method in ["POST", "PATCH", "CONNECT", "LOCK"] {
        assert_eq!(held_back(json!({}), Request::new(method), UNAVAILABLE), Some(Reason::NotIdempotent));
    }
}

#[test]
fn a_post_is_sent_again_if_it_is_listed_marked_or_never_left() {
    let post = Request::new("POST");
    assert_eq!(held_back(json!({ "retryMethods": ["post"] }), post, UNAVAILABLE), None);
    assert_eq!(held_back(json!({ "idempotent": true }), post, UNAVAILABLE), None);
    assert_eq!(held_back(json!({}), Request { idempotent: Some(true), ..post }, UNAVAILABLE), None);
    assert_eq!(held_back(json!({}), post, UNSENT), None);
    for kind in [Kind::Transport, Kind::Timeout, Kind::Deadline] {
        assert_eq!(held_back(json!({}), post, Outcome::of(kind)), Some(Reason::NotIdempotent));
    }
}

#[test]
fn a_proxy_trusts_an_idempotency_key_only_when_told_to() {
    let keyed = Request { idempotency_key: b"7", ..Request::new("POST") };
    let proxied = Request { is_proxied: true, ..keyed };
    assert_eq!(held_back(json!({}), keyed, UNAVAILABLE), None);
    assert_eq!(held_back(json!({}), proxied, UNAVAILABLE), Some(Reason::NotIdempotent));
    assert_eq!(held_back(json!({ "trustIdempotencyKey": true }), proxied, UNAVAILABLE), None);
}

#[test]
fn a_body_that_cannot_be_replayed_is_sent_once() {
    let upload = Request { is_replayable: false, idempotent: Some(true), ..Request::new("PUT") };
    for outcome in [UNAVAILABLE, UNSENT] {
        assert_eq!(held_back(json!({}), upload, outcome), Some(Reason::BodyNotReplayable));
    }
}

#[test]
fn a_function_is_run_again_unless_it_is_marked_or_its_error_shows_an_unsafe_method() {
    let (function, unsafe_to_repeat) = (Request::FUNCTION, Some(Reason::NotIdempotent));
    let post = Outcome { method: Some("post"), ..FAILURE };
    assert_eq!(held_back(json!({}), function, FAILURE), None);
    assert_eq!(held_back(json!({ "idempotent": false }), function, FAILURE), unsafe_to_repeat);
    assert_eq!(
        held_back(json!({}), Request { idempotent: Some(false), ..function }, FAILURE),
        unsafe_to_repeat
    );
    assert_eq!(held_back(json!({}), function, post), unsafe_to_repeat);
    assert_eq!(held_back(json!({}), function, Outcome { retry: Some(true), ..post }), unsafe_to_repeat);
    assert_eq!(held_back(json!({}), function, Outcome { idempotency_key: b"7", ..post }), None);
    let blank_key = Outcome { idempotency_key: b" ", ..post };
    assert_eq!(held_back(json!({}), function, blank_key), Some(Reason::NotIdempotent));
    assert_eq!(held_back(json!({}), function, Outcome { kind: Kind::Unsent, ..post }), None);
    assert_eq!(held_back(json!({}), Request { idempotent: Some(true), ..function }, post), None);
}

#[test]
fn each_code_has_its_http_and_grpc_status() {
    for (code, status, grpc_status) in [
        (ErrorCode::CircuitBreakerOpen, 503, "14"),
        (ErrorCode::BulkheadFull, 503, "14"),
        (ErrorCode::ServiceUnavailable, 503, "14"),
        (ErrorCode::RateLimited, 429, "8"),
        (ErrorCode::Timeout, 504, "4"),
        (ErrorCode::Unknown, 502, "14"),
    ] {
        let (http, grpc) = (Reply::problem("p", &failed(code, None)), Reply::grpc(&failed(code, None)));
        assert_eq!((http.status, header(&http, Reply::ERROR_HEADER)), (status, Some(code.as_str())));
        assert_eq!(header(&http, "retry-after"), None);
        assert_eq!((grpc.status, header(&grpc, "grpc-status")), (200, Some(grpc_status)));
    }
}

#[test]
fn a_problem_rounds_its_wait_up_and_keeps_the_policys_name_as_text() {
    let name = "a\"b\\c\r\n\u{e9}";
    let reply = Reply::problem(name, &failed(ErrorCode::CircuitBreakerOpen, Some(Nanos(2_000_000_001))));
    assert_eq!(header(&reply, "content-type"), Some("application/problem+json"));
    assert_eq!(header(&reply, "retry-after"), Some("3"));
    let expected = json!({
        "title": "Service Unavailable",
        "status": 503,
        "code": "CIRCUIT_BREAKER_OPEN",
        "policy": name,
        "attempts": 2,
        "mayHaveExecuted": true,
        "retryAfterMs": 2_001,
    });
    assert_eq!(reply.body.parse::<Json>().unwrap(), expected);
}

#[test]
fn a_fixed_fallback_is_marked_with_the_error_that_it_replaces() {
    let fallback = json!({ "status": 203, "body": "[]", "headers": { "Content-Type": "application/json" } });
    let settings = read(json!({ "fallback": fallback })).unwrap();
    let reply = Reply::fallback(settings.fallback.as_ref().unwrap(), ErrorCode::Timeout);
    assert_eq!((reply.status, reply.body.as_str(), reply.headers.len()), (203, "[]", 2));
    assert_eq!(header(&reply, "content-type"), Some("application/json"));
    assert_eq!(header(&reply, Reply::ERROR_HEADER), Some("TIMEOUT"));
}

#[test]
fn a_list_of_known_exceptions_excuses_other_errors_but_not_a_nested_policys_giving_up() {
    let verdict = |names: Json, outcome| meaning(json!({ "recordExceptions": names }), json!({}), outcome).0;
    assert_eq!(verdict(json!(["java.io.IOException"]), FAILURE), Success);
    assert_eq!(verdict(json!(["java.io.IOException"]), Outcome::of(Kind::GaveUp)), Failure);
    // Any error might be the one that a class unknown here stood for.
    assert_eq!(verdict(json!(["java.io.IOException", "com.example.SoldOut"]), FAILURE), Failure);
}

#[test]
fn a_classifiers_failure_is_retried_by_itself_only_if_it_looked_like_a_success() {
    let is_retried = |outcome| by_default(Outcome { verdict: Some(Failure), ..outcome }).1;
    assert!(is_retried(OK) && is_retried(Outcome::response(299)));
    assert!(!is_retried(Outcome::response(300)) && !is_retried(Outcome::error("ZodError")));
}

#[test]
fn headers_below_400_are_wanted_only_for_pacing_or_a_status_that_is_retried() {
    let wanted = |retry: Json| {
        [200, 202, 400].map(|status| read(json!({ "retry": retry })).unwrap().wants_hints(status))
    };
    assert_eq!(wanted(json!({})), [false, false, true]);
    assert_eq!(wanted(json!({ "retryStatuses": [202] })), [false, true, true]);
    assert_eq!(wanted(json!({ "retryAfterScope": "policy" })), [true; 3]);
}

#[test]
fn a_post_that_never_left_does_not_end_a_function_that_has_run_before() {
    let unsent_post = Outcome { method: Some("post"), ..UNSENT };
    assert_eq!(Host::new(json!({ "retry": {} })).run(&[FAILURE, unsent_post, OK]).ending, Ending::Served);
}

#[test]
fn the_fixed_fallback_goes_to_every_client_but_those_of_grpc() {
    let failure = failed(ErrorCode::Timeout, None);
    let reply = |settings, is_grpc| Reply::to_failure(&read(settings).unwrap(), "p", &failure, is_grpc);
    let fallback = json!({ "fallback": { "body": "[]" } });
    assert_eq!(reply(fallback.clone(), false).body, "[]");
    assert_eq!(reply(fallback, true), Reply::grpc(&failure));
    assert_eq!(reply(json!({}), false), Reply::problem("p", &failure));
}
