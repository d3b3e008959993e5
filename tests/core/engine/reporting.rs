//! Events, log lines, counters and the snapshot.

use serde_json::json;
use tripline::{Counter, ErrorCode, Event, Histogram, Kind, Nanos, Outcome, State, Topic};

use crate::host::{FAILURE, Host, OK, ms};
use crate::test;

fn log(host: &mut Host) -> Vec<String> {
    let lines = host.events().into_iter().filter_map(|event| event.log_line("amadeus", "HTTP 503"));
    lines.map(|line| format!("{} {}", line.level, line.text)).collect()
}

fn topics(host: &mut Host) -> Vec<Topic> {
    host.events().iter().map(Event::topic).collect()
}

#[test]
fn a_call_ends_in_one_event_after_those_of_its_attempts() {
    let mut host = Host::new(json!({ "retry": {}, "circuitBreaker": { "consecutiveFailures": 3 } }));
    host.run(&[FAILURE, OK]);
    assert_eq!(
        host.events(),
        [Event::Retry { attempt: 1, delay: ms(500) }, Event::Success { attempts: 2, duration: ms(500) }]
    );
    host.run(&[FAILURE; 3]);
    assert_eq!(topics(&mut host), [Topic::Retry, Topic::Retry, Topic::StateChange, Topic::Failure]);
    host.run(&[]);
    assert_eq!(topics(&mut host), [Topic::Rejected]);
}

#[test]
fn events_that_nobody_asked_for_are_not_kept() {
    let mut host = Host::new(json!({ "retry": {} }));
    host.policy.subscribe([Topic::Retry]);
    host.run(&[FAILURE, OK]);
    assert!(host.policy.has_events());
    assert_eq!(topics(&mut host), [Topic::Retry]);
    assert!(!host.policy.has_events());
}

#[test]
fn retries_state_changes_and_giving_up_are_logged_but_refusals_are_not() {
    let retry = json!({ "waitDuration": 750, "exponentialBackoffMultiplier": 2 });
    let mut host = Host::new(json!({ "retry": retry, "circuitBreaker": { "consecutiveFailures": 3 } }));
    host.policy.subscribe(Topic::LOGGED.iter().copied().chain([Topic::Rejected]));
    host.run(&[Outcome::response(503); 3]);
    host.run(&[]);
    host.policy.reset(host.now);
    assert_eq!(
        log(&mut host),
        [
            "warn amadeus: attempt 1 failed, retry in 750ms (HTTP 503)",
            "warn amadeus: attempt 2 failed, retry in 1.5s (HTTP 503)",
            "warn amadeus: circuit breaker went from CLOSED to OPEN",
            "error amadeus: gave up after 3 attempts (HTTP 503)",
            "info amadeus: circuit breaker went from OPEN to CLOSED",
        ]
    );
}

#[test]
fn a_timeout_is_logged_once_and_so_is_giving_up_on_timeouts() {
    let mut host = Host::new(json!({ "timeLimiter": { "timeoutDuration": "10s" } }));
    host.run(&[]);
    assert_eq!(log(&mut host), ["error amadeus: attempt 1 timed out after 10s"]);

    host.reconfigure(json!({ "retry": { "maxAttempts": 2 } }));
    host.run(&[Outcome::of(Kind::Timeout); 2]);
    assert_eq!(log(&mut host)[1..], ["error amadeus: timed out after 2 attempts (HTTP 503)"]);
}

#[test]
fn a_name_or_a_cause_cannot_break_or_flood_a_log_line() {
    let line = Event::Retry { attempt: 1, delay: ms(5) }
        .log_line("a\nb", &"\u{e9}\r\u{2028}".repeat(9_000))
        .unwrap();
    assert!(line.text.starts_with("a\\nb: attempt 1 failed") && line.text.ends_with("...)"), "{}", line.text);
    assert!(line.text.len() < 2_000 && !line.text.contains(['\r', '\n', '\u{2028}']));
}

#[test]
fn counters_tell_attempts_from_calls() {
    let mut host = Host::new(json!({ "retry": {}, "timeLimiter": {}, "circuitBreaker": {} }));
    host.run(&[OK]);
    host.run(&[Outcome::response(429), OK]);
    host.run(&[FAILURE, FAILURE]);
    host.run(&[Outcome::response(501)]);
    host.move_to(State::ForcedOpen);
    host.run(&[]);
    host.policy.fallback_started(ErrorCode::CircuitBreakerOpen);
    host.policy.fallback_ended(true);
    for (counter, expected) in [
        (Counter::SuccessfulAttempts, 2),
        (Counter::FailedAttempts, 4),
        (Counter::IgnoredAttempts, 1),
        (Counter::TimedOutAttempts, 1),
        (Counter::FailedMicros, 1_000_000),
        (Counter::Retries, 3),
        (Counter::RefusedByBreaker, 1),
        (Counter::SuccessfulWithoutRetry, 1),
        (Counter::SuccessfulWithRetry, 1),
        (Counter::FailedWithRetry, 1),
        (Counter::FailedWithoutRetry, 2),
        (Counter::SuccessfulFallbacks, 1),
        (Counter::FailedFallbacks, 0),
    ] {
        assert_eq!(host.count(counter), expected, "{counter:?}");
    }
    let durations = host.policy.counters().durations.clone();
    assert_eq!((durations.count(), durations.total_micros), (4, 2_500_000));
}

#[test]
fn a_histogram_bucket_includes_its_upper_bound() {
    let buckets = [Nanos::ZERO, ms(1), ms(1) + Nanos(1), Nanos::NEVER].map(Histogram::bucket);
    assert_eq!(buckets, [0, 0, 1, Histogram::BUCKETS - 1]);
}

#[test]
fn a_snapshot_shows_the_parts_that_are_there() {
    let mut host = Host::new(json!({ "circuitBreaker": { "minimumNumberOfCalls": 4 }, "bulkhead": {} }));
    host.report(&[OK, OK, FAILURE]);
    assert_eq!(host.snapshot().failure_rate, -1.0);
    host.report(&[OK]);
    let _running = host.permit();
    let tree = serde_json::to_value(host.snapshot().to_value()).unwrap();
    let shown = ["state", "failureRate", "bufferedCalls", "availableConcurrentCalls", "availablePermissions"];
    assert_eq!(json!(shown.map(|key| &tree[key])), json!(["CLOSED", 25, 4, 24, null]));
}

#[test]
fn a_recorded_permit_is_timed_unless_cancelled_and_may_have_run_unless_unsent() {
    let mut host = Host::new(json!({}));
    host.report(&[Outcome::of(Kind::Cancelled), Outcome::of(Kind::Unsent), FAILURE]);
    assert_eq!(host.policy.counters().durations.count(), 2);
    let may_have_run = |event| matches!(event, Event::Failure { failure, .. } if failure.may_have_executed);
    assert_eq!(host.events().into_iter().map(may_have_run).collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_deadline_that_the_host_reports_is_timed_from_its_attempts_start() {
    let mut host = Host::new(json!({}));
    let mut call = host.at(1_000).running();
    let _ = host.at(1_300).finish(&mut call, Outcome::of(Kind::Deadline));
    assert_eq!(host.events()[0], Event::Timeout { attempt: 1, after: ms(300) });
}

#[test]
fn an_events_duration_counts_from_its_own_call_or_attempt() {
    let mut host = Host::new(json!({ "retry": { "maxAttempts": 2 }, "timeLimiter": {} }));
    host.policy.subscribe([Topic::Success, Topic::Timeout, Topic::Failure]);
    let permit = host.at(7_000).permit();
    host.at(7_040).record(permit, OK);
    host.run(&[FAILURE, OK]);
    let failure = host.run(&[FAILURE]).failure();
    assert_eq!(
        host.events(),
        [
            Event::Success { attempts: 1, duration: ms(40) },
            Event::Success { attempts: 2, duration: ms(500) },
            Event::Timeout { attempt: 2, after: ms(1_000) },
            Event::Failure { failure, duration: ms(1_500) },
        ]
    );
}

#[test]
fn a_deadline_that_passes_in_a_queue_is_logged_as_a_wait() {
    let bulkhead = json!({ "maxConcurrentCalls": 0, "queueCapacity": 1 });
    let mut host = Host::new(json!({ "bulkhead": bulkhead, "timeLimiter": { "totalDuration": "2s" } }));
    host.at(7_000).run(&[]);
    assert_eq!(log(&mut host), ["error amadeus: timed out after waiting 2s"]);
}

#[test]
fn a_deadline_that_had_passed_is_logged_as_that() {
    let mut host = Host::new(json!({ "timeLimiter": { "totalDuration": 0 } }));
    host.at(7_000).run(&[]);
    assert_eq!(log(&mut host), ["error amadeus: the deadline had passed before the call began"]);
}

#[test]
fn a_log_line_leaves_out_parts_of_a_millisecond() {
    let retry = Event::Retry { attempt: 4, delay: tripline::Nanos(557_879_123) };
    assert_eq!(retry.message("amadeus", ""), "amadeus: attempt 4 failed, retry in 557ms");
}

#[test]
fn giving_up_with_attempts_left_says_why() {
    let mut host = Host::new(json!({ "retry": { "idempotent": false } }));
    assert_eq!(
        host.run(&[FAILURE]).failure().message("amadeus"),
        "amadeus: gave up after 1 attempt: the request is not idempotent, so it is not sent again"
    );
}

#[test]
fn a_fallback_is_announced_once_however_often_its_topic_is_named() {
    let mut host = Host::new(json!({}));
    host.policy.subscribe([Topic::Fallback, Topic::Fallback]);
    host.policy.fallback_started(ErrorCode::Timeout);
    assert_eq!(host.events(), [Event::Fallback(ErrorCode::Timeout)]);
}

#[test]
fn an_error_that_comes_after_the_deadline_is_logged_with_the_calls_duration() {
    let mut host = Host::new(json!({ "retry": {}, "timeLimiter": { "totalDuration": "2s" } }));
    let mut call = host.at(7_000).running();
    let _ = host.at(9_500).finish(&mut call, FAILURE);
    assert_eq!(host.events()[0], Event::Timeout { attempt: 0, after: ms(2_500) });
}
