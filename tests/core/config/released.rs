//! The config files of version 0.1.0 still load, and mean what they meant.
#![cfg(feature = "text")]

use tripline::config::{Format, NEVER_SLOW};

use crate::*;

/// Whether a key has changed on purpose. CHANGELOG.md describes each case.
fn has_changed(settings: &Json, part: &str, key: &str) -> bool {
    let is_standard_preset = settings.get("selfTuning").is_some();
    let is_hystrix = settings[part][key].as_f64() == Some(NEVER_SLOW.as_millis_f64());
    is_hystrix || (is_standard_preset && ["circuitBreaker", "retry", "timeLimiter"].contains(&part))
}

#[test]
fn every_key_keeps_its_value() {
    let mut compared = 0;
    for line in include_str!("../../data/configs-0.1.0.jsonl").lines() {
        let file: Json = serde_json::from_str(line).unwrap();
        let format = Format::of(format!("file.{}", file["extension"].as_str().unwrap()));
        let config = Config::parse(file["text"].as_str().unwrap().as_bytes(), format, &Environment::default());
        let config = config.unwrap_or_else(|error| panic!("{}: {error}", file["name"]));

        let mut policies = file["policies"].as_object().unwrap().clone();
        if file["undeclared"] != json!({}) {
            policies.insert("any other name".into(), file["undeclared"].clone());
        }
        for (name, parts) in &policies {
            let settings = json!(config.get(name).unwrap().to_value());
            for (part, keys) in parts.as_object().unwrap() {
                for (key, value) in keys.as_object().unwrap() {
                    if !has_changed(&settings, part, key) {
                        assert_eq!(&settings[part][key], value, "{}: {name}.{part}.{key}", file["name"]);
                        compared += 1;
                    }
                }
            }
        }
    }
    assert!(compared > 500, "only {compared} keys were compared");
}
