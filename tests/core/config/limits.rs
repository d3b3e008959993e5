use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

use crate::*;

fn map(count: usize, entry: impl Fn(usize) -> (String, Json)) -> Json {
    Json::Object((0..count).map(entry).collect())
}

#[test]
fn ten_thousand_policies_may_extend_each_other_in_one_line() {
    let line = |count| {
        let settings =
            |n| if n == 0 { json!({ "retry": {} }) } else { json!({ "extends": format!("p{}", n - 1) }) };
        json!({ "policies": map(count, |n| (format!("p{n}"), settings(n))) })
    };
    assert_eq!(setting(&read(line(10_000)), "p9999", "retry.maxAttempts"), 3);
    assert_error(line(10_001), "limit of 10,000 named policies");
}

#[test]
fn the_limit_on_names_spans_modules() {
    let instances =
        |prefix: &str| json!({ "instances": map(5_001, |n| (format!("{prefix}{n}"), json!({}))) });
    assert_error(
        json!({ "resilience4j": { "retry": instances("r"), "bulkhead": instances("b") } }),
        "limit of 10,000",
    );
}

#[test]
fn cycles_are_named() {
    assert_error(
        json!({ "policies": { "a": { "extends": "b" }, "b": { "extends": "c" }, "c": { "extends": "b" } } }),
        "cycle: b, c",
    );
    assert_error(
        json!({ "resilience4j.retry.configs": { "default.baseConfig": "x", "x": {} } }),
        "cycle: default, x",
    );
    assert_error(
        json!({ "a": "${b}", "b": "${a}", "policies.p.retry.maxAttempts": "${a}" }),
        "${a} is part of a cycle",
    );
}

#[test]
fn what_would_expand_without_bound_is_refused() {
    let mut doubling = map(40, |n| (format!("k{n}"), json!(format!("${{k{0}:x}}${{k{0}:x}}", n + 1))));
    doubling["policies.p.fallback.body"] = json!("${k0}");
    assert_error(doubling, "placeholders expand past the limit");

    let mut heirs = map(100, |n| (format!("p{n}"), json!({ "extends": "big" })));
    heirs["big"] = json!({ "fallback.body": "x".repeat(1 << 20) });
    assert_error(json!({ "policies": heirs }), "limit of 32 MiB");
    let mut commands = map(100, |n| (format!("c{n}"), json!({})));
    commands["default.execution.isolation.strategy"] = json!("THREAD".to_owned() + &"_".repeat(1 << 20));
    assert_error(json!({ "hystrix.command": commands }), "limit of 32 MiB");

    assert_error(
        json!({ "policies.p.fallback.body": "${x:".repeat(70) + &"}".repeat(70) }),
        "limit of 64 levels",
    );
    assert_error(json!({ "a.".repeat(65): 1 }), "limit of 64 levels");
    assert_error(json!({ "policies": { "p".repeat(2_000): {} } }), "limit of 1,024 bytes");
}

#[test]
fn no_tree_makes_the_reader_panic() {
    const KEYS: &str = "policies resilience4j hystrix command threadpool retry circuitbreaker thread-pool-bulkhead \
        instances configs default a extends baseConfig maxAttempts retryExceptions [0] [ ] é fallback headers body \
        spring profiles active group circuitBreaker.forceOpen coreSize budget";
    const STARTS: &[&str] =
        &["", "policies.a.", "resilience4j.retry.instances.a.", "hystrix.command.", "spring.profiles"];
    let words =
        prop::collection::vec(prop::sample::select(KEYS.split_whitespace().collect::<Vec<_>>()), 0..4);
    let key =
        (prop::sample::select(STARTS), words).prop_map(|(start, words)| start.to_owned() + &words.join("."));
    let value = prop_oneof![
        "[a$\\\\{}:é!&(), 1]{0,10}".prop_map(Json::from),
        prop::sample::select(vec![
            json!(null),
            json!(true),
            json!(2),
            json!({}),
            json!([]),
            json!([[1], {}]),
            json!("${a}")
        ]),
    ];
    let document =
        prop::collection::vec((key, value), 0..4).prop_map(|entries| entries.into_iter().collect::<Json>());
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let outcome = TestRunner::new_with_rng(ProptestConfig::with_cases(3_000), rng).run(
        &prop::collection::vec(document, 1..3),
        |documents| {
            if let Err(error) = read_with(json!(documents), &[], "") {
                prop_assert!(!error.to_string().contains('\n'));
            }
            Ok(())
        },
    );
    outcome.unwrap();
}

#[test]
fn names_that_start_from_a_huge_default_are_refused() {
    let names = || (0..5_000).map(|index| format!("n{index}"));
    let keyed = |value: Json| Json::from_iter(names().map(|name| (name, value.clone())));
    let routes = Json::from_iter(names().map(|name| json!({ "id": name, "filters": ["Retry=1"] })));
    for (key, value) in [
        ("resilience4j.bulkhead.configs", keyed(json!({}))),
        ("spring.cloud.circuitbreaker.resilience4j.disableTimeLimiterMap", keyed(json!(true))),
        ("spring.cloud.gateway.routes", routes),
    ] {
        let list = "resilience4j.circuitbreaker.configs.default.recordExceptions";
        assert_error(json!({ list: "A".repeat(1 << 20), key: value }), "limit of 32 MiB");
    }
}

#[test]
fn every_kind_of_list_and_text_counts_towards_the_limit_on_inherited_copies() {
    let statuses = json!("500,".repeat(50_000));
    let name = json!("a".repeat(1 << 20));
    for (key, value) in [
        ("retry.notExecutedStatuses", &statuses),
        ("failover.onStatuses", &statuses),
        ("proxy.key.header", &name),
        ("proxy.priority.header", &name),
    ] {
        let mut heirs = map(40, |n| (format!("p{n}"), json!({ "extends": "big" })));
        heirs["big"] = json!({ key: value });
        assert_error(json!({ "policies": heirs }), "limit of 32 MiB");
    }
}
