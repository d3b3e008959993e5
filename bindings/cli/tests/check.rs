//! `tripline check` and `tripline schema`, and the files that are generated from the tables of keys.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tripline::settings::{Allowed, Key};
use tripline::{Ask, Nanos, Outcome, Policy, Settings, ValidSettings};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn tripline(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_tripline")).args(args).current_dir(ROOT).output().unwrap()
}

fn printed(args: &[&str]) -> String {
    let output = tripline(args);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn explained(yaml: &str) -> String {
    let file = tempfile::NamedTempFile::with_suffix(".yml").unwrap();
    std::fs::write(&file, yaml).unwrap();
    printed(&["check", file.path().to_str().unwrap()])
}

#[test]
fn the_manual_shows_what_is_printed() {
    let report = printed(&["check", "tests/data/configs/flight-search.yml"]);
    let manual = std::fs::read_to_string(Path::new(ROOT).join("docs/resilience4j.md")).unwrap();
    assert!(manual.contains(&report), "docs/resilience4j.md should show:\n{report}");
}

#[test]
fn the_worst_case_counts_every_wait() {
    for (settings, sentence) in [
        ("retry: {}", "any time, since there is no timeout"),
        ("preset: standard", "takes up to 30s."),
        ("preset: standard", "waiting up to 2s in all."),
        ("preset: standard", "Tunes itself"),
        ("preset: standard, retry: { maxAttempts: 3 }", "waiting 100ms to 200ms, 200ms to 400ms."),
        ("preset: standard, circuitBreaker: { slidingWindowSize: 50 }", "Opens by chance once"),
        ("mode: shadow, chaos: { errorRate: 5 }", "Fails 5% of attempts on purpose"),
        ("timeLimiter: {}, rateLimiter: {}, bulkhead: { maxWaitDuration: 2s }", "takes up to 8s."),
        ("timeLimiter: {}, bulkhead: { queueCapacity: 2 }", "no totalDuration ends its waiting"),
        ("retry: {}, hedge: {}", "at most 4 calls"),
    ] {
        let report = explained(&format!("policies: {{ a: {{ {settings} }} }}"));
        assert!(report.contains(sentence), "{report}");
    }
}

/// Of 50 breakers that each get 10,000 calls with random errors, how many open.
fn openings(breaker: &str, percent: u32) -> usize {
    let tree = serde_json::from_str(&format!(r#"{{ "circuitBreaker": {breaker} }}"#)).unwrap();
    let settings = ValidSettings::read(&tree).unwrap();
    let opens = |seed: &u64| {
        let mut policy = Policy::new(settings.clone(), *seed, Nanos::ZERO);
        let mut rng = fastrand::Rng::with_seed(*seed);
        (0..10_000).any(|_| {
            let Ok(permit) = policy.acquire(Ask::default(), Nanos::ZERO) else { return true };
            let status = if rng.u32(0..100) < percent { 503 } else { 200 };
            _ = policy.record(permit, &Outcome::response(status), Nanos::ZERO);
            false
        })
    };
    (0..50).filter(opens).count()
}

#[test]
fn a_real_breaker_starts_to_open_by_chance_at_the_error_rate_that_is_printed() {
    for breaker in [
        r#"{ "slidingWindowSize": 5, "failureRateThreshold": 30 }"#,
        r#"{ "slidingWindowSize": 20, "minimumNumberOfCalls": 10 }"#,
        r#"{ "minimumNumberOfCalls": 3 }"#,
        r#"{ "consecutiveFailures": 5 }"#,
        "{}",
    ] {
        let report = explained(&format!("policies.a.circuitBreaker: {breaker}"));
        let (_, rest) = report.split_once("by chance once ").unwrap();
        let percent: u32 = rest.split_once('%').unwrap().0.parse().unwrap();
        assert!(openings(breaker, percent.saturating_sub(3)) < 25, "{breaker} opens well below {percent}%");
        assert!(openings(breaker, percent + 2) > 25, "{breaker} stays closed well above {percent}%");
    }
}

#[test]
fn a_name_cannot_forge_a_line() {
    assert!(explained("policies: { \"a\\nNotices\\e[2J\": {} }").starts_with("a\\nNotices\\u{1b}[2J\n"));
}

#[test]
fn it_fails_on_an_error_and_when_strict_on_a_notice() {
    let missing = tripline(&["check", "missing.yml"]);
    assert_eq!(missing.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&missing.stderr).contains("cannot read missing.yml"));
    assert_eq!(tripline(&["check", "--strict", "tests/data/configs/shop.yml"]).status.code(), Some(1));
    assert!(tripline(&["check", "--strict", "tests/data/configs/gateway.json"]).status.success());
}

/// Holds a file to what `generate` makes of it, or rewrites it if `TRIPLINE_REGENERATE` is set.
fn assert_fresh(file: &str, generate: impl Fn(&str) -> String) {
    let path = Path::new(ROOT).join(file);
    let found = std::fs::read_to_string(&path).unwrap();
    if std::env::var_os("TRIPLINE_REGENERATE").is_some() {
        return std::fs::write(path, generate(&found)).unwrap();
    }
    let fix = "TRIPLINE_REGENERATE=1 cargo test -p tripline-cli --test check";
    assert!(found == generate(&found), "{file} is stale; run: {fix}");
}

#[test]
fn the_shipped_schema_is_fresh() {
    assert_fresh("pkg-templates/tripline.schema.json", |_| printed(&["schema"]));
}

fn values(allowed: Allowed) -> String {
    match allowed {
        Allowed::Whole(min, max) if max == i32::MAX as u32 => format!("from {min}"),
        Allowed::Whole(min, max) => format!("{min} to {max}"),
        Allowed::Duration(min) if min.0 == 0 => "duration".into(),
        Allowed::Duration(min) => format!("duration from {min}"),
        Allowed::Statuses => "statuses".into(),
        Allowed::Part(_) => "see below".into(),
        other => other.to_string().trim_start_matches("one of ").trim_start_matches("a number ").into(),
    }
}

fn write_tables(page: &mut String, prefix: &str, keys: &[Key], schemas: &Value) {
    for part in keys {
        let Allowed::Part(keys) = part.allowed else { continue };
        let (name, schema) = (format!("{prefix}{}", part.name), &schemas[part.name]);
        let (about, schemas) = (schema["description"].as_str().unwrap(), &schema["anyOf"][0]["properties"]);
        write!(page, "\n### {name}\n\n{about}\n\n| Key | Default | Values | Meaning |\n|---|---|---|---|\n")
            .unwrap();
        for key in keys {
            let default = match (key.allowed, &schemas[key.name]["default"]) {
                (Allowed::Duration(_), Value::Number(millis)) => {
                    Nanos::from_millis_f64(millis.as_f64().unwrap()).to_string()
                }
                (_, Value::String(text)) => text.clone(),
                (_, Value::Array(items)) => items.iter().map(Value::to_string).collect::<Vec<_>>().join(", "),
                (_, Value::Null | Value::Object(_)) => String::new(),
                (_, other) => other.to_string(),
            };
            let meaning = schemas[key.name]["description"].as_str().unwrap();
            writeln!(page, "| `{}` | {default} | {} | {meaning} |", key.name, values(key.allowed)).unwrap();
        }
        write_tables(page, &format!("{name}."), keys, schemas);
    }
}

#[test]
fn the_reference_is_fresh() {
    const MARK: &str = "<!-- The rest is generated from the tables of keys in src/settings. -->\n";
    let schema: Value = serde_json::from_str(&printed(&["schema"])).unwrap();
    assert_fresh("docs/settings.md", |page| {
        let mut page = page.split_once(MARK).unwrap().0.to_owned() + MARK;
        write_tables(&mut page, "", Settings::KEYS, &schema["definitions"]["policy"]["properties"]);
        page
    });
}
