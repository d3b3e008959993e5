use proptest::prelude::*;
use serde_json::json;
use tripline::http::Hints;

use crate::host::read;

/// Tue, 14 Nov 2023 22:13:20 GMT.
const NOW: i64 = 1_700_000_000_000;

fn hints(scope: &str, headers: &str) -> Hints {
    let settings = read(json!({ "retry": { "retryAfterScope": scope } })).unwrap();
    let header = |name: &str| headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Hints::read(&settings, 200, header, NOW)
}

#[track_caller]
fn assert_resets(cases: &[(&str, Option<u64>)]) {
    for (headers, millis) in cases {
        assert_eq!(hints("policy", headers).quota_reset.map(|reset| reset.as_millis()), *millis, "{headers}");
    }
}

#[test]
fn the_structured_field_gives_the_longest_reset_of_a_spent_quota() {
    assert_resets(&[
        (r#"ratelimit: "default";r=0;t=30"#, Some(30_000)),
        (r#"ratelimit: "default"; t=30; pk=:cHJvamVjdA==:; r=0"#, Some(30_000)),
        (r#"ratelimit: "default";r=1;t=30"#, None),
        (r#"ratelimit: "second";r=0;t=1, "hour";r=0;t=900, "day";r=5;t=9000"#, Some(900_000)),
        (r#"ratelimit: "second";r=0, "day";r=5;t=9000"#, None),
        (r#"ratelimit: "day";r=5;t=9000, "second";r=0"#, None),
        (r#"ratelimit: "a\";r=0;t=5;";r=3;t=9"#, None),
        (r#"ratelimit: "a,b";r=0;t=5, "c\\";r=0;t=7"#, Some(7_000)),
        (r#"ratelimit: "a";r=0, "tier=2";t=9000"#, None),
        (r#"ratelimit: "a;r=0;t=5;b";r=3;t=9"#, None),
        ("ratelimit: limit=100, remaining=0, reset=30", Some(30_000)),
        ("ratelimit: limit=100, remaining=7, reset=30", None),
        ("ratelimit: default;r=0;t=soon", None),
    ]);
}

#[test]
fn a_reset_is_read_in_the_forms_that_servers_send() {
    let forms = [
        ("30", 30_000),
        ("1.25", 1_250),
        ("1700000030", 30_000),
        ("1700000030.5", 30_500),
        ("1700000030000", 30_000),
        ("1600000000", 0),
        ("6m0s", 360_000),
        ("2023-11-14T22:14Z", 40_000),
        ("Tue, 14 Nov 2023 22:13:50 GMT", 30_000),
    ];
    for family in ["ratelimit", "x-ratelimit", "x-rate-limit"] {
        for (reset, millis) in forms {
            assert_resets(&[(&format!("{family}-remaining: 0\n{family}-reset: {reset}"), Some(millis))]);
        }
    }
}

#[test]
fn only_a_spent_quota_counts() {
    assert_resets(&[
        ("x-ratelimit-remaining: 10\nx-ratelimit-reset: 30", None),
        ("x-ratelimit-remaining: -1\nx-ratelimit-reset: 30", None),
        ("x-ratelimit-reset: 30", None),
        ("x-ratelimit-remaining: 0", None),
        ("x-ratelimit-remaining: 0.0\nx-ratelimit-reset: 30", Some(30_000)),
        ("x-ratelimit-remaining: 0, 1400\nx-ratelimit-reset: 1, 86000", Some(1_000)),
        (
            "x-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 12ms\nx-ratelimit-reset-requests: 1s",
            Some(12),
        ),
    ]);
}

#[test]
fn each_of_anthropics_quotas_is_read() {
    for quota in ["requests", "tokens", "input-tokens", "output-tokens"] {
        let name = format!("anthropic-ratelimit-{quota}");
        let headers = |left| format!("{name}-remaining: {left}\n{name}-reset: 2023-11-14T22:13:32Z");
        assert_resets(&[(&headers(0), Some(12_000)), (&headers(1_000), None)]);
    }
}

#[test]
fn the_clocks_need_not_agree() {
    assert_resets(&[
        (
            "x-ratelimit-remaining: 0\nx-ratelimit-reset: 1700003630\ndate: Tue, 14 Nov 2023 23:13:20 GMT",
            Some(30_000),
        ),
        (
            "x-ratelimit-remaining: 0\nx-ratelimit-reset: 1700003630\nx-ratelimit-reset-after: 2.5",
            Some(2_500),
        ),
    ]);
}

#[test]
fn a_policy_that_does_not_pace_reads_no_quota() {
    assert_eq!(hints("call", "ratelimit-remaining: 0\nratelimit-reset: 30"), Hints::NONE);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(8), ..Default::default() })]

    #[test]
    fn any_value_gives_a_bounded_reset_or_none(value in r#"([0-9]{1,30}|r=0|t=|[;,"\\.é msT:-]){0,8}"#) {
        let headers = format!("ratelimit: {value}\nx-ratelimit-remaining: 0\nx-ratelimit-reset: {value}");
        prop_assert!(hints("policy", &headers).quota_reset.is_none_or(|reset| reset.as_secs() <= 1 << 31));
    }
}
