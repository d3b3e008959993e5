//! What the manual teaches, on the scenarios and policies that it uses.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{POLICIES, ROOT, figure, file, name, report};

/// The runs with no protection and with each of `policies`, for two seeds.
fn runs<const N: usize>(scenario: &str, policies: &[&str]) -> [[Value; N]; 2] {
    ["1", "2"].map(|seed| {
        let mut args = vec![POLICIES, "--scenario", scenario, "--seed", seed];
        args.extend(policies.iter().flat_map(|policy| ["--policy", policy]));
        report(&args)["runs"].as_array().unwrap().clone().try_into().unwrap()
    })
}

#[test]
fn in_an_outage_three_attempts_triple_the_load_and_the_budget_holds_it_to_a_quarter_more() {
    for [none, retries, budget] in runs("outage", &["retries", "budget"]) {
        assert_eq!(figure(&none, "incident/load"), 1.0);
        assert!((2.95..=3.0).contains(&figure(&retries, "incident/load")));
        assert!((1.15..=1.25).contains(&figure(&budget, "incident/load")));
    }
}

#[test]
fn after_a_short_overload_retries_keep_the_upstream_down_and_the_standard_preset_lets_it_recover() {
    for [none, retries, standard] in runs("overload", &["retries", "standard"]) {
        assert!(retries["timeToRecoverMs"].is_null());
        assert!(retries["timeline"].as_array().unwrap()[60..200].iter().all(|step| step["succeeded"] == 0.0));
        assert!(figure(&standard, "timeToRecoverMs") < figure(&none, "timeToRecoverMs"));
    }
}

#[test]
fn at_half_the_capacity_the_adaptive_limit_keeps_it_in_use_and_latency_low() {
    let unloaded = file("rate: 50");
    let [[calm, _], _] = runs(name(&unloaded), &["adaptive"]);
    for [none, adaptive] in runs("half-capacity", &["adaptive"]) {
        assert!(figure(&adaptive, "incident/capacityUsed") >= 0.9);
        assert!(figure(&adaptive, "incident/latencyMs/p99") < 3.0 * figure(&calm, "overall/latencyMs/p99"));
        assert!(figure(&none, "incident/latencyMs/p99") > 30.0 * figure(&calm, "overall/latencyMs/p99"));
    }
}

#[test]
fn the_adaptive_limit_does_not_take_widely_spread_latencies_for_overload() {
    let noisy = file("{ duration: 40s, rate: 300, workers: 1000, spread: 1.5 }");
    for [_, adaptive] in runs(name(&noisy), &["adaptive"]) {
        assert!(figure(&adaptive, "overall/successRate") > 0.98);
    }
}

#[test]
fn hedging_cuts_a_slow_tail_for_little_load() {
    for [none, hedged] in runs("slow-tail", &["hedged"]) {
        assert!(figure(&hedged, "overall/latencyMs/p99") * 3.0 <= figure(&none, "overall/latencyMs/p99"));
        assert!(figure(&hedged, "overall/load") <= 1.05);
    }
}

#[test]
fn pacing_earns_a_tenth_of_the_429s_and_still_uses_the_quota() {
    for [none, retries, paced] in runs("rate-limited", &["retries", "paced"]) {
        let throttled = |run| figure(run, "overall/throttled");
        assert!(
            throttled(&paced) > 0.0 && throttled(&paced) * 10.0 <= throttled(&none).min(throttled(&retries))
        );
        assert!(figure(&paced, "incident/capacityUsed") > 0.95);
    }
}

#[test]
fn the_standard_preset_serves_through_random_errors_and_hung_attempts() {
    for scenario in ["random-errors", "hung-attempts"] {
        for [none, standard] in runs(scenario, &["standard"]) {
            assert!(figure(&none, "incident/successRate") < 0.77);
            assert!(figure(&standard, "incident/successRate") > 0.95, "{scenario}");
        }
    }
}

#[test]
fn a_failover_serves_nearly_every_call_while_one_of_three_targets_is_in_trouble() {
    for scenario in ["target-dead", "target-hung", "target-rate-limited", "target-slow"] {
        for [none, standard] in runs(scenario, &["standard"]) {
            assert_eq!(figure(&none, "attemptsByTarget/0"), figure(&none, "incident/attempts"));
            assert!(figure(&standard, "incident/successRate") >= 0.999, "{scenario}");
            assert!(figure(&standard, "incident/latencyMs/p95") < 150.0, "{scenario}");
        }
    }
}

/// The blocks of a page that are fenced as `language`.
fn samples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// What a command of the manual prints. Its `tripline.yml` is the first YAML sample of its page.
fn output_of(command: &str, page: &str) -> String {
    let config = samples(page, "yaml").first().map(file);
    let arguments = command.split(' ').map(|word| match (word, &config) {
        ("tripline.yml", Some(config)) => name(config),
        _ => word,
    });
    let output =
        Command::new(env!("CARGO_BIN_EXE_tripline")).current_dir(ROOT).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each sample shows one paragraph of the output. `TRIPLINE_REGENERATE=1` rewrites those that are stale.
#[test]
fn the_manual_shows_what_its_commands_print() {
    let mut checked = 0;
    for entry in std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap() {
        let path = entry.unwrap().path();
        let page = std::fs::read_to_string(&path).unwrap();
        let mut fresh = page.clone();
        for sample in samples(&page, "console") {
            let (command, shown) = sample.split_once('\n').unwrap();
            let Some(arguments) = command.strip_prefix("$ tripline ") else { continue };
            let output = output_of(arguments, &page);
            let title = shown.lines().next().unwrap();
            let table = output.split("\n\n").find(|table| table.starts_with(title)).unwrap();
            fresh = fresh.replace(sample, &format!("{command}\n{table}\n"));
            checked += 1;
        }
        if std::env::var_os("TRIPLINE_REGENERATE").is_some() {
            std::fs::write(path, fresh).unwrap();
        } else {
            assert!(
                page == fresh,
                "{path:?} is stale; run: TRIPLINE_REGENERATE=1 cargo test -p tripline-cli"
            );
        }
    }
    assert!(checked >= 2);
}

#[test]
fn the_manuals_scenarios_and_calls_can_be_played() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/simulator.md")).unwrap();
    for (language, option) in [("yaml", "--scenario"), ("csv", "--replay")] {
        assert!(!samples(&page, language).is_empty());
        for sample in samples(&page, language).into_iter().map(file) {
            assert!(
                report(&[POLICIES, "--policy", "standard", option, name(&sample)])["incident"].is_object()
            );
        }
    }
}
