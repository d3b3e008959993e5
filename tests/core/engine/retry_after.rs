//! Reading a server's wait, and sitting it out.

use serde_json::{Value as Json, json};
use tripline::host::{Ending, Step};
use tripline::http::{Hints, parse_retry_after};
use tripline::{ErrorCode, Nanos, Outcome, Reason, Settings};

use crate::host::{Host, OK, ms, told_to_wait};
use crate::test;

/// 2026-03-10T12:00:00Z.
const NOON: i64 = 1_773_144_000_000;

/// Counts the days one by one, so that it shares no arithmetic with the parser.
fn epoch_millis(time: &str) -> i64 {
    let fields: Vec<i64> =
        time.split_terminator(['-', 'T', ':', '.', 'Z']).map(|n| n.parse().unwrap()).collect();
    let leap_day = |year| i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
    let months = [31, 28 + leap_day(fields[0]), 31, 30, 31, 30, 31, 31, 30, 31, 30];
    let days = (1970..fields[0]).map(|year| 365 + leap_day(year)).sum::<i64>()
        + months[..fields[1] as usize - 1].iter().sum::<i64>()
        + (fields[2] - 1);
    (((days * 24 + fields[3]) * 60 + fields[4]) * 60 + fields[5]) * 1_000 + fields.get(6).unwrap_or(&0)
}

fn hints(headers: &[(&str, &str)], wall_millis: i64) -> Hints {
    let header = |wanted: &str| headers.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value);
    Hints::read(&Settings::new(), 503, header, wall_millis)
}

/// When the attempts start, if two are answered with this `Retry-After`.
fn starts_after(value: &str) -> Vec<u64> {
    let mut host = Host::new(json!({ "retry": { "waitDuration": 100, "exponentialBackoffMultiplier": 2 } }));
    let reply = Outcome { hints: hints(&[("retry-after", value)], NOON), ..Outcome::response(429) };
    host.run(&[reply, reply, OK]).starts
}

#[test]
fn every_case_parses_as_expected() {
    let cases: Vec<Json> =
        include_str!("../../data/retry-after.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(cases.len(), 60);
    for case in cases {
        let (value, now) = (case["value"].as_str().unwrap(), epoch_millis(case["now"].as_str().unwrap()));
        let wait = parse_retry_after(value.as_bytes(), now, case["date"].as_str().map(str::as_bytes));
        assert_eq!(wait, case["expect_ms"].as_u64().map(ms), "{case}");
    }
}

#[test]
fn a_value_over_one_kibibyte_or_not_text_is_ignored() {
    assert_eq!(parse_retry_after(format!("{:01024}", 5).as_bytes(), NOON, None), Some(ms(5_000)));
    assert_eq!(parse_retry_after(format!("{:01025}", 5).as_bytes(), NOON, None), None);
    assert_eq!(parse_retry_after(b"5\xff", NOON, None), None);
}

#[test]
fn the_millisecond_headers_win_unless_they_are_unreadable() {
    for name in ["retry-after-ms", "x-ms-retry-after-ms"] {
        assert_eq!(hints(&[("retry-after", "2"), (name, "1500")], NOON).retry_after, Some(ms(1_500)));
        assert_eq!(hints(&[(name, "0.5")], NOON).retry_after, Some(ms(1)));
        assert_eq!(hints(&[("retry-after", "2"), (name, "soon")], NOON).retry_after, Some(ms(2_000)));
    }
    assert_eq!(hints(&[], NOON), Hints::NONE);
}

#[test]
fn a_date_is_measured_by_the_servers_own_clock() {
    let headers =
        [("retry-after", "Tue, 10 Mar 2026 12:00:30 GMT"), ("date", "Tue, 10 Mar 2026 12:00:00 GMT")];
    assert_eq!(hints(&headers, NOON + 40_000).retry_after, Some(ms(30_000)));
}

#[test]
fn zero_a_past_date_and_garbage_leave_the_backoff_growing() {
    for value in ["0", "Tue, 10 Mar 2026 11:59:00 GMT", "soon"] {
        assert_eq!(starts_after(value), [0, 100, 300], "{value}");
    }
}

#[test]
fn seconds_fractions_and_dates_are_sat_out() {
    assert_eq!(starts_after("45"), [0, 45_000, 90_000]);
    assert_eq!(starts_after("0.25"), [0, 250, 500]);
    assert_eq!(starts_after("Tue, 10 Mar 2026 12:00:20 GMT"), [0, 20_000, 40_000]);
}

#[test]
fn an_epoch_time_sent_as_a_delay_ends_the_call() {
    assert_eq!(starts_after("1773144060"), [0]);
}

#[test]
fn neither_the_cap_nor_jitter_shortens_the_servers_wait() {
    for jitter in ["none", "full", "equal", "decorrelated"] {
        let mut host = Host::new(json!({ "retry": { "maxWaitDuration": "1s", "jitter": jitter } }));
        let latest = if jitter == "none" { 30_000 } else { 35_000 };
        let retried_at = host.run(&[told_to_wait(503, 30_000), OK]).starts[1];
        assert!((30_000..=latest).contains(&retried_at), "{jitter}: {retried_at}");
    }
}

#[test]
fn a_wait_over_max_retry_after_ends_the_call_now_and_says_when_to_return() {
    assert_eq!(
        Host::new(json!({ "retry": {} })).run(&[told_to_wait(503, 60_000), OK]).ending,
        Ending::Served
    );

    let mut host = Host::new(json!({ "retry": {} }));
    let failure = host.run(&[told_to_wait(503, 60_001)]).failure();
    assert_eq!((failure.code, failure.reason), (ErrorCode::ServiceUnavailable, Reason::ServerWaitTooLong));
    assert_eq!((failure.retry_after, host.now), (Some(ms(60_001)), Nanos::ZERO));
    assert_eq!(host.policy.next_delay(1, Some(ms(60_001)), None), None);
}

#[test]
fn a_wait_past_the_deadline_ends_the_call_now() {
    let mut host = Host::new(json!({ "retry": {}, "timeLimiter": { "totalDuration": "5s" } }));
    let failure = host.run(&[told_to_wait(429, 5_000)]).failure();
    assert_eq!((failure.reason, failure.retry_after), (Reason::NoTimeLeft, Some(ms(5_000))));
    assert_eq!(host.now, Nanos::ZERO);
}

#[test]
fn a_redirect_is_not_retried() {
    let run = Host::new(json!({ "retry": {} })).run(&[told_to_wait(302, 1_000)]);
    assert_eq!((run.ending, run.starts), (Ending::Served, vec![0]));
}

#[test]
fn a_pause_for_the_whole_policy_holds_back_other_callers() {
    let mut host = Host::new(json!({ "retry": { "retryAfterScope": "policy" } }));
    host.report(&[told_to_wait(429, 10_000)]);
    let refusal = host.at(1_000).acquire().unwrap_err();
    assert_eq!((refusal.code, refusal.retry_after), (ErrorCode::RateLimited, Some(ms(9_000))));
    assert!(host.run(&[OK]).starts[0] >= 10_000);
}

#[test]
fn a_pause_holds_back_a_call_that_was_already_waiting_for_its_turn() {
    let retry = json!({ "retryAfterScope": "policy" });
    let mut host = Host::new(json!({ "retry": retry, "rateLimiter": { "limitForPeriod": 1 } }));
    let (first, (mut throttled, _)) = (host.permit(), host.begin());
    host.record(first, told_to_wait(429, 10_000));
    assert_eq!(host.wake(&mut throttled), Step::Sleep);
    assert!(throttled.wake_at() >= ms(10_000));

    let mut host =
        Host::new(json!({ "retry": retry, "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 } }));
    let (first, mut queued) = (host.permit(), host.queued());
    host.record(first, told_to_wait(429, 10_000));
    assert_eq!(host.serve(&mut queued), Some(Step::Sleep));
    assert_eq!((host.snapshot().concurrent_calls, host.snapshot().queued_calls), (0, 0));
}

#[test]
fn a_redirects_wait_is_sat_out_within_max_retry_after_and_the_deadline() {
    let sits_out = |settings: Json, waits: [u64; 2]| {
        waits.map(|wait| {
            Host::new(settings.clone()).policy.settings().refuses_wait(ms(wait), ms(2_000)).is_none()
        })
    };
    assert_eq!(sits_out(json!({}), [60_000, 60_001]), [true, false]);
    assert_eq!(sits_out(json!({ "retry": { "maxRetryAfter": "1s" } }), [1_000, 1_001]), [true, false]);
    assert_eq!(sits_out(json!({ "timeLimiter": { "totalDuration": "5s" } }), [2_999, 3_000]), [true, false]);
}
