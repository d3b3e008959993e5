//! The waits between attempts.

use serde_json::{Value as Json, json};
use tripline::Nanos;

use crate::host::{FAILURE, Host, ms, overlay};
use crate::test;

fn waits(retry: Json) -> Vec<u64> {
    let run = Host::new(json!({ "retry": overlay(json!({ "maxAttempts": 4 }), retry) })).run(&[FAILURE; 4]);
    run.starts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// The shortest and the longest of many draws of the wait after that attempt.
fn spread(retry: Json, attempt: u32, previous: Option<Nanos>) -> (u64, u64) {
    let mut host = Host::new(json!({ "retry": overlay(json!({ "maxAttempts": 1_000 }), retry) }));
    let mut draw = || host.policy.next_delay(attempt, None, previous).unwrap().as_millis();
    (0..1_000).map(|_| draw()).fold((u64::MAX, 0), |(low, high), wait| (low.min(wait), high.max(wait)))
}

#[test]
fn a_multiplier_turns_growth_on_unless_the_flag_is_false() {
    let doubling =
        json!({ "waitDuration": "1s", "exponentialBackoffMultiplier": 2, "maxWaitDuration": "10s" });
    assert_eq!(waits(doubling.clone()), [1_000, 2_000, 4_000]);
    assert_eq!(waits(overlay(doubling, json!({ "enableExponentialBackoff": false }))), [1_000; 3]);
}

#[test]
fn a_factor_turns_randomness_on_unless_the_flag_is_false() {
    let varied = json!({ "waitDuration": 40, "randomizedWaitFactor": 0.25 });
    assert_eq!(spread(varied.clone(), 1, None), (30, 50));
    assert_eq!(spread(overlay(varied, json!({ "enableRandomizedWait": false })), 1, None), (40, 40));
}

#[test]
fn flags_work_with_the_default_wait() {
    assert_eq!(waits(json!({ "enableExponentialBackoff": true })), [500, 750, 1_125]);
    let (low, high) = spread(json!({ "enableRandomizedWait": true }), 1, None);
    assert!((250..260).contains(&low) && (740..=750).contains(&high), "{low} to {high}");
}

#[test]
fn a_cap_always_caps() {
    for cap in ["maxWaitDuration", "exponentialMaxWaitDuration"] {
        assert_eq!(waits(json!({ cap: 200 })), [200; 3]);
        assert_eq!(waits(json!({ cap: 800, "enableExponentialBackoff": true })), [500, 750, 800]);
        assert_eq!(spread(json!({ cap: 500, "enableRandomizedWait": true }), 1, None).1, 500);
    }
}

#[test]
fn each_jitter_spans_its_range_and_wins_over_the_factor() {
    let base = json!({ "waitDuration": 10, "exponentialBackoffMultiplier": 2, "randomizedWaitFactor": 0.9 });
    for (jitter, range) in
        [("none", (40, 40)), ("full", (0, 40)), ("equal", (20, 40)), ("decorrelated", (10, 75))]
    {
        assert_eq!(
            spread(overlay(base.clone(), json!({ "jitter": jitter })), 3, Some(ms(25))),
            range,
            "{jitter}"
        );
    }
}

#[test]
fn late_attempts_neither_overflow_the_cap_nor_collapse_to_zero() {
    let doubling =
        json!({ "waitDuration": "2s", "exponentialBackoffMultiplier": 2, "maxWaitDuration": "5m" });
    assert_eq!(spread(doubling.clone(), 100, None), (300_000, 300_000));
    let (low, high) = spread(overlay(doubling, json!({ "jitter": "equal" })), 999, None);
    assert!((150_000..160_000).contains(&low) && (290_000..=300_000).contains(&high), "{low} to {high}");
}

#[test]
fn the_seed_decides_every_wait() {
    let starts =
        |seed| Host::seeded(json!({ "retry": { "jitter": "full" } }), seed).run(&[FAILURE; 3]).starts;
    assert_eq!(starts(1), starts(1));
    assert_ne!(starts(1), starts(2));
}

#[test]
fn a_nominal_wait_grows_to_its_cap_without_its_jitter() {
    let retry = json!({ "exponentialBackoffMultiplier": 2, "maxWaitDuration": 1_500, "jitter": "full" });
    let backoff = Host::new(json!({ "retry": retry })).policy.settings().retry.as_ref().unwrap().backoff();
    assert_eq!([1, 2, 3].map(|n| backoff.nominal(n)), [500, 1_000, 1_500].map(ms));
}

#[test]
fn a_seed_gives_the_same_waits_on_every_platform() {
    // SplitMix64's outputs for this seed. A wait of up to 2^40 milliseconds shows their first 40 bits.
    let outputs: [u64; 3] = [6_457_827_717_110_365_317, 3_203_168_211_198_807_973, 9_817_491_932_198_370_423];
    let mut host = Host::new(json!({ "retry": { "jitter": "full", "waitDuration": (1u64 << 40) - 1 } }));
    host.policy.reseed(1_234_567);
    for output in outputs {
        assert_eq!(host.policy.next_delay(1, None, None), Some(ms(output >> 24)));
    }
}
