use serde_json::json;
use tripline::host::Step;
use tripline::http::Hints;
use tripline::{ErrorCode, Outcome};

use crate::host::{Host, OK, failure, ms, told_to_wait};

fn paced() -> Host {
    Host::new(json!({ "retry": { "retryAfterScope": "policy" } }))
}

/// A response that takes 10ms.
fn answer(host: &mut Host, outcome: Outcome) {
    let permit = host.permit();
    host.now += ms(10);
    host.record(permit, outcome);
}

fn admitted_at(host: &mut Host, millis: u64) -> usize {
    host.at(millis);
    (0..1_000).take_while(|_| host.acquire().is_ok()).count()
}

#[test]
fn one_retry_after_holds_back_every_caller_until_the_reset() {
    let mut host = paced();
    host.report(&[told_to_wait(429, 10_000)]);
    let refusal = host.at(1_000).acquire().unwrap_err();
    assert_eq!((refusal.code, refusal.retry_after), (ErrorCode::RateLimited, Some(ms(9_000))));
    assert_eq!(host.run(&[OK]).starts, [10_000]);
}

#[test]
fn the_last_success_of_a_quota_pauses_too() {
    let mut host = paced();
    let hints = Hints { quota_reset: Some(ms(3_000)), ..Hints::NONE };
    host.report(&[Outcome { hints, ..Outcome::response(200) }]);
    assert_eq!(host.run(&[OK]).starts, [3_000]);
}

#[test]
fn a_retry_after_about_one_resource_pauses_nobody() {
    let mut host = paced();
    host.report(&[told_to_wait(202, 5_000), told_to_wait(302, 5_000)]);
    assert_eq!(host.run(&[OK]).starts, [0]);
}

#[test]
fn a_pause_is_capped_and_never_shortened() {
    let mut host = paced();
    let (first, second) = (host.permit(), host.permit());
    host.record(first, told_to_wait(429, 86_400_000));
    host.record(second, told_to_wait(429, 1_000));
    assert_eq!(host.run(&[OK]).starts, [60_000]);
}

#[test]
fn a_call_whose_deadline_comes_first_is_refused_at_once() {
    let mut host = Host::new(
        json!({ "retry": { "retryAfterScope": "policy" }, "timeLimiter": { "totalDuration": "5s" } }),
    );
    host.report(&[told_to_wait(429, 10_000)]);
    let refused = failure(host.begin().1);
    assert_eq!((refused.code, refused.retry_after), (ErrorCode::RateLimited, Some(ms(10_000))));
}

#[test]
fn after_the_reset_the_admitted_calls_double_with_each_round_trip() {
    let mut host = paced();
    answer(&mut host, told_to_wait(429, 990));
    let rounds = [999, 1_000, 1_014, 1_015, 1_030, 1_045, 1_060].map(|millis| admitted_at(&mut host, millis));
    assert_eq!(rounds, [0, 1, 0, 1, 2, 4, 8]);
    assert_eq!(admitted_at(&mut host, 3_000), 1_000, "a pause that is not repeated is forgotten");
}

#[test]
fn after_a_second_pause_what_the_server_took_passes_and_one_more() {
    let mut host = paced();
    answer(&mut host, told_to_wait(429, 990));
    for call in 0..30 {
        answer(host.at(1_000 + call * 20), OK);
    }
    answer(host.at(1_690), told_to_wait(429, 300));
    assert_eq!(admitted_at(&mut host, 2_000), 31);
}

#[test]
fn a_crowd_is_spread_out_within_its_deadline() {
    let mut host = Host::new(
        json!({ "retry": { "retryAfterScope": "policy" }, "timeLimiter": { "totalDuration": "12s" } }),
    );
    answer(&mut host, told_to_wait(429, 9_990));
    let wakes: Vec<u64> = (0..1_000).map(|_| host.begin().0.wake_at().as_millis()).collect();
    assert_eq!(wakes[0], 10_000);
    assert!(wakes.iter().all(|wake| (10_000..12_000).contains(wake)));
    assert!(wakes.iter().filter(|wake| **wake < 10_010).count() < 30);
}

#[test]
fn whoever_sat_out_the_longest_pause_is_not_turned_away_after_it() {
    let mut host = paced();
    answer(&mut host, told_to_wait(429, 60_000));
    let (mut first, mut second) = (host.begin().0, host.begin().0);
    assert!(matches!(host.wake(&mut first), Step::Start(_)));
    assert_eq!(host.wake(&mut second), Step::Sleep);
    assert!(matches!(host.wake(&mut second), Step::Start(_)));
}

#[test]
fn the_slow_start_outlasts_a_pause_that_was_shorter() {
    let mut host = paced();
    answer(&mut host, told_to_wait(429, 10));
    assert_eq!([20, 35, 50, 65].map(|millis| admitted_at(&mut host, millis)), [1, 1, 2, 4]);
}

#[test]
fn a_crowd_is_spread_over_no_more_than_half_of_what_it_waited() {
    let mut host = paced();
    answer(host.at(60_000), told_to_wait(429, 200));
    let last = (0..1_000).map(|_| host.begin().0.wake_at().as_millis()).max().unwrap();
    assert!((60_300..=60_310).contains(&last), "{last}");
}

#[test]
fn a_reload_keeps_a_pause_unless_it_turns_pacing_off() {
    let mut host = paced();
    host.report(&[told_to_wait(429, 10_000)]);
    host.reconfigure(json!({ "retry": { "retryAfterScope": "policy", "maxAttempts": 2 } }));
    assert!(host.acquire().is_err());
    host.reconfigure(json!({ "retry": {} }));
    assert!(host.acquire().is_ok());
}
