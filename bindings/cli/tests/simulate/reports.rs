//! Scenario files, the figures, and the page.

use serde_json::{Value, json};

use crate::{POLICIES, assert_refused, figure, file, name, printed, report};

/// The run of one policy.
fn run(policy: Value, scenario: &str) -> Value {
    let (config, scenario) = (file(json!({ "policies": { "it": policy } }).to_string()), file(scenario));
    report(&[name(&config), "--scenario", name(&scenario)])["runs"][1].take()
}

#[test]
fn a_seed_gives_one_run_and_every_policy_meets_the_same_calls() {
    let with_seed = |seed| report(&[POLICIES, "--scenario", "flapping", "--duration", "22s", "--seed", seed]);
    let first = with_seed("1");
    assert_eq!(first, with_seed("1"));
    assert_ne!(first["runs"], with_seed("2")["runs"]);
    let runs = first["runs"].as_array().unwrap();
    assert!(runs.len() > 2 && runs.iter().all(|run| run["overall"]["calls"] == runs[0]["overall"]["calls"]));
}

#[test]
fn by_default_the_policies_are_compared_with_the_standard_preset() {
    let names = |config: &str, options: &[&str]| {
        let report = report(&[&[name(&file(config)), "--duration", "1s"], options].concat());
        Value::from_iter(report["runs"].as_array().unwrap().iter().map(|run| run["policy"].clone()))
    };
    assert_eq!(names("policies.a.retry: {}", &[]), json!([null, "a", "preset: standard"]));
    assert_eq!(names("policies.a.retry: {}", &["--policy", "a"]), json!([null, "a"]));
    assert_eq!(names("policies.a.preset: standard", &[]), json!([null, "a"]));
}

#[test]
fn with_no_file_the_presets_are_compared() {
    let runs = report(&["--duration", "1s"])["runs"].take();
    let names = Value::from_iter(runs.as_array().unwrap().iter().map(|run| run["policy"].clone()));
    assert_eq!(names, json!([null, "standard", "patient", "llm", "aggressive", "conservative"]));
}

#[test]
fn a_hung_attempt_is_never_answered_so_only_a_timeout_ends_it() {
    let policy = json!({ "retry": { "maxAttempts": 2, "waitDuration": 0 }, "timeLimiter": { "timeoutDuration": "1s" } });
    let run = run(policy, "{ duration: 1m, hangRate: 50 }");
    assert!((figure(&run, "overall/successRate") - 0.75).abs() < 0.02);
    assert!((figure(&run, "overall/failureLatencyMs/p50") - 2_000.0).abs() < 5.0);
}

#[test]
fn a_target_has_its_own_conditions_and_may_have_its_own_settings() {
    let config =
        file("policies: { api: { retry: {} }, api/b: { circuitBreaker: { initialState: FORCED_OPEN } } }");
    let changes =
        "[{ at: 1s, target: a, errorRate: 100 }, { at: 1s, target: <c>, latency: 80ms, spread: 0 }]";
    let scenario = file(format!("{{ duration: 20s, targets: [a, b, <c>], changes: {changes} }}"));
    let page = file("");
    let runs = report(&[name(&config), "--scenario", name(&scenario), "--html", name(&page)])["runs"].take();
    assert_eq!([&runs[1]["policy"], &runs[2]["policy"]], ["api", "preset: standard"]);
    assert_eq!([figure(&runs, "1/attemptsByTarget/1"), figure(&runs, "1/incident/successRate")], [0.0, 1.0]);
    assert!((figure(&runs, "1/incident/latencyMs/p50") - 80.0).abs() < 1.0);
    assert!(std::fs::read_to_string(&page).unwrap().contains(">&lt;c&gt;</th>"));
}

/// Erlang's loss formula: of 2 erlangs offered to 2 workers with no queue, two fifths are turned away.
#[test]
fn the_upstream_and_the_bulkhead_lose_what_queueing_theory_says() {
    let by_upstream = run(json!({}), "{ duration: 10m, rate: 40, workers: 2, queue: 0 }");
    let by_bulkhead = run(json!({ "bulkhead": { "maxConcurrentCalls": 2 } }), "{ duration: 10m, rate: 40 }");
    for run in [by_upstream, by_bulkhead] {
        assert!((figure(&run, "overall/successRate") - 0.6).abs() < 0.015);
    }
}

#[test]
fn the_times_to_open_and_to_recover_follow_from_the_breaker() {
    let breaker =
        json!({ "circuitBreaker": { "slidingWindowSize": 1000, "waitDurationInOpenState": "10s" } });
    let changes = "[{ at: 5s, errorRate: 100% }, { at: 8s, errorRate: 0 }]";
    let run = run(breaker, &format!("{{ duration: 20s, rate: 1000, workers: 100, changes: {changes} }}"));
    let opened = figure(&run, "timeToOpenMs");
    assert!((430.0..580.0).contains(&opened), "500 calls take about half a second, not {opened}ms");
    assert!((figure(&run, "timeToRecoverMs") - (opened + 7_000.0)).abs() < 500.0);
    let states: Vec<_> = run["states"].as_array().unwrap().iter().map(|change| &change["state"]).collect();
    assert_eq!(states, ["CLOSED", "OPEN", "HALF_OPEN", "CLOSED"]);
}

#[test]
fn work_that_is_left_running_keeps_its_slot() {
    let attempts = [true, false].map(|cancels| {
        let timeout = json!({ "timeoutDuration": "100ms", "cancelRunningFuture": cancels });
        let policy =
            json!({ "timeLimiter": timeout, "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 } });
        figure(&run(policy, "{ duration: 10s, latency: 1s, spread: 0 }"), "overall/attempts")
    });
    assert_eq!(attempts, [101.0, 11.0]);
}

#[test]
fn calls_that_would_wait_for_ever_have_failed() {
    let run = run(json!({ "bulkhead": { "maxConcurrentCalls": 0, "queueCapacity": 5 } }), "duration: 1s");
    assert_eq!((figure(&run, "overall/failed"), figure(&run, "overall/succeeded")), (5.0, 0.0));
}

#[test]
fn a_restless_breaker_fills_no_more_than_the_timeline() {
    let breaker = json!({ "slidingWindowSize": 1, "waitDurationInOpenState": 1, "permittedNumberOfCallsInHalfOpenState": 1 });
    let run = run(json!({ "circuitBreaker": breaker }), "{ duration: 5m, errorRate: 100 }");
    assert!(figure(&run, "openings") > 10_000.0);
    assert!(run["states"].as_array().unwrap().len() < 1_000);
}

#[test]
fn a_bad_scenario_is_refused_with_its_place() {
    for (scenario, cause) in [
        ("latancy: 5ms", "latancy: unknown key; the keys here are description"),
        ("errorRate: 0.5", "errorRate: got 0.5, which may be a percentage or a share"),
        ("workers: 0", "workers: got 0, but it must be a whole number from 1"),
        ("rate: 1e9", "rate: got 1000000000, but it must be a number from 0 to 1000000"),
        ("changes: [{ rate: 5 }]", "change 1: it needs a time"),
        ("changes: [{ at: 9s }, { at: 5s }]", "change 2: at: got 5s, but it must be later"),
        ("targets: [a, a]", "targets: \"a\" is listed twice"),
        ("changes: [{ at: 9s, target: a }]", "change 1: target: got \"a\""),
        ("{ targets: [a, b], changes: [{ at: 9s, target: a, rate: 5 }] }", "rate: it is the callers'"),
        ("changes: [{ at: 3m }]", "the scenario's duration is 120s"),
        ("changes: [{ at: 9s, latency: soon }]", "change 1: latency: got \"soon\""),
    ] {
        assert_refused(&[POLICIES, "--scenario", name(&file(scenario))], cause);
    }
    assert_refused(&[POLICIES, "--scenario", "outrage"], "built-in scenario: outage, random-errors");
    assert_refused(&[POLICIES, "--policy", "nobody"], "nobody");
}

#[test]
fn the_page_stands_alone_and_keeps_names_as_text() {
    let config = file(r#"policies: { "<b x=\"y\">": { preset: standard } }"#);
    let page = file("");
    for scenario in
        ["{ duration: 5s, description: <script>, changes: [{ at: 1s, errorRate: 100 }] }", "rate: 0"]
    {
        printed(&[name(&config), "--scenario", name(&file(scenario)), "--html", name(&page)]);
        let html = std::fs::read_to_string(&page).unwrap();
        assert_eq!(html.matches("<svg").count(), 6);
        assert!(html.contains("<h2>&lt;b x=&quot;y&quot;&gt;</h2>") && html.contains("breaker closed"));
        assert!(["<b x", "<script", "src=", "href=\"http", "NaN"].iter().all(|text| !html.contains(text)));
    }
    assert_refused(&[name(&config), "--html", name(&config)], "--html would overwrite");
}
