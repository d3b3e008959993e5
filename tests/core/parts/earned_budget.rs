//! How many retries a self-tuning policy allows.

use serde_json::{Value as Json, json};
use tripline::Outcome;

use crate::host::{FAILURE, Host, OK, overlay};

/// No breaker, and retries 10ms apart, so that only the budget holds them back.
fn settings(preset: &str) -> Json {
    let retry = json!({ "waitDuration": 10, "enableExponentialBackoff": false, "jitter": "none" });
    json!({ "preset": preset, "circuitBreaker": false, "retry": retry })
}

fn retries(host: &mut Host, calls: usize, outcomes: &[Outcome]) -> usize {
    (0..calls).map(|_| host.run(outcomes).starts.len() - 1).sum()
}

#[test]
fn while_retries_help_a_call_earns_most_of_one() {
    let mut host = Host::new(settings("standard"));
    assert!((935..=941).contains(&retries(&mut host, 1_000, &[FAILURE, OK])));
}

#[test]
fn while_retries_do_not_help_a_call_earns_a_twentieth_of_one_and_a_reload_gives_none_back() {
    let mut host = Host::new(settings("standard"));
    retries(&mut host, 100, &[FAILURE; 5]);
    host.reconfigure(overlay(settings("standard"), json!({ "bulkhead": {} })));
    assert!((49..=51).contains(&retries(&mut host, 1_000, &[FAILURE; 5])));

    // Two good retries show that the trouble has changed.
    retries(&mut host, 60, &[FAILURE, OK]);
    assert!(retries(&mut host, 100, &[FAILURE, OK]) >= 92);
}

#[test]
fn for_five_seconds_after_a_429_a_call_earns_little_even_if_retries_help() {
    let mut host = Host::new(settings("standard"));
    host.at(60_000).run(&[Outcome::response(429), OK]);
    assert!(retries(&mut host, 100, &[FAILURE, OK]) <= 15);
    assert!(retries(host.at(64_000), 100, &[FAILURE, OK]) <= 6);
    assert!(retries(host.at(65_000), 100, &[FAILURE, OK]) >= 92);
}

#[test]
fn a_patient_call_that_has_spent_the_budget_tries_only_now_and_then() {
    let mut host = Host::new(settings("patient"));
    let run = host.at(60_000).run(&[FAILURE; 1_000]);
    let gaps: Vec<_> = run.starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(gaps[..10], [10; 10]);
    assert!(gaps.len() >= 14 && gaps[10..].iter().all(|gap| (4_500..6_000).contains(gap)), "{gaps:?}");

    // A first attempt needs no token.
    let now = host.now.as_millis();
    assert_eq!(host.run(&[OK]).starts, [now]);
}
