use serde_json::json;
use tripline::Reason;

use crate::host::{FAILURE, Host, OK};

fn host(budget: serde_json::Value) -> Host {
    Host::new(json!({ "retry": { "maxAttempts": 3, "waitDuration": 0, "budget": budget } }))
}

fn retries_of_a_failing_call(host: &mut Host) -> usize {
    host.run(&[FAILURE; 3]).starts.len() - 1
}

#[test]
fn retries_stay_near_a_fifth_of_calls_in_every_second_of_an_outage() {
    let mut host = host(json!(true));
    for tick in 0..2_000 {
        host.at(tick * 10).run(&[OK]);
    }
    let by_second: Vec<usize> = (20..50)
        .map(|second| {
            (0..100).map(|tick| retries_of_a_failing_call(host.at(second * 1_000 + tick * 10))).sum()
        })
        .collect();
    assert!(by_second[0] <= 100, "little is saved up: {by_second:?}");
    assert!(by_second[1..].iter().all(|retries| (18..=22).contains(retries)), "{by_second:?}");
}

#[test]
fn a_quiet_policy_has_its_floor_in_every_ten_seconds() {
    let mut host = host(json!({ "minRetries": 3 }));
    let retries = [0, 1_000, 9_999, 10_000].map(|millis| retries_of_a_failing_call(host.at(millis)));
    assert_eq!(retries, [2, 1, 0, 2]);
}

#[test]
fn calls_of_long_ago_earn_nothing() {
    let mut host = host(json!({ "minRetries": 0 }));
    for _ in 0..1_000 {
        host.run(&[OK]);
    }
    assert_eq!(retries_of_a_failing_call(&mut host), 2);
    assert_eq!(host.at(3_600_000).run(&[FAILURE]).failure().reason, Reason::BudgetSpent);
}

#[test]
fn what_calls_have_earned_halves_every_two_seconds() {
    let retries_at = |millis| {
        let budget = json!({ "minRetries": 0 });
        let mut host =
            Host::new(json!({ "retry": { "maxAttempts": 99, "waitDuration": 0, "budget": budget } }));
        for _ in 0..200 {
            host.at(100_000).run(&[OK]);
        }
        host.at(millis).run(&[FAILURE; 99]).starts.len() - 1
    };
    assert_eq!([101_999, 102_000, 104_000].map(retries_at), [40, 20, 10]);
}
