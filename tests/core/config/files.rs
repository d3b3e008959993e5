//! The files that are read beside the main one, and files that are still being written.
#![cfg(feature = "file")]

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use tripline::config::{LoadError, WatchedFile, quiet_time};

use crate::*;

const ATTEMPTS: &str = "resilience4j.retry.instances.a.maxAttempts";

/// Loads the first of these files.
fn load(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Config, LoadError> {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    let environment = Environment::new(variables, Vec::new());
    Config::load_with(&Path::new("conf").join(files[0].0), &environment, |path| {
        let file = files.iter().find(|(name, _)| Path::new("conf").join(name) == path);
        Ok(file.ok_or(ErrorKind::NotFound)?.1.replace("ATTEMPTS", ATTEMPTS).into_bytes())
    })
}

fn attempts(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Json {
    setting(&load(files, variables).unwrap(), "a", "retry.maxAttempts")
}

#[test]
fn the_last_active_profiles_file_wins() {
    let files = [
        ("application.yml", "ATTEMPTS: 1\nspring.profiles.group.live: [eu, prod]"),
        ("application-default.yml", "ATTEMPTS: 2"),
        ("application-prod.properties", "ATTEMPTS=3"),
        ("application-prod.yml", "ATTEMPTS: 9"),
        ("application-eu.yaml", "ATTEMPTS: 4"),
    ];
    assert_eq!(attempts(&files, &[]), 2);
    assert_eq!(attempts(&files, &[("SPRING_PROFILES_DEFAULT", "eu")]), 4);
    for (profiles, wanted) in
        [("dev", 1), ("prod", 3), ("prod,eu", 4), ("eu,prod", 3), ("live", 3), ("../x", 1)]
    {
        assert_eq!(attempts(&files, &[("SPRING_PROFILES_ACTIVE", profiles)]), wanted, "{profiles}");
    }
    assert_eq!(attempts(&files, &[("SPRING_PROFILES_INCLUDE", "eu")]), 4);
    assert_eq!(attempts(&files, &[("SPRING_PROFILES_INCLUDE", "eu"), ("SPRING_PROFILES_ACTIVE", "prod")]), 3);
}

#[test]
fn an_import_overrides_its_document_and_not_the_next() {
    let imported =
        ("more/limits.yml", "ATTEMPTS: 2\nspring.config.import: [nested.yml, 'classpath:application.yml']");
    let main = "ATTEMPTS: 1\nspring.config.import: 'optional:classpath:/more/limits.yml'";
    assert_eq!(attempts(&[("application.yml", main), imported], &[]), 2);
    let nested = ("more/nested.yml", "spring.profiles.active: eu");
    let for_profile = ("more/limits-eu.yml", "ATTEMPTS: 3");
    assert_eq!(attempts(&[("application.yml", main), imported, nested, for_profile], &[]), 3);
    assert_eq!(attempts(&[("application.yml", &format!("{main}\n---\nATTEMPTS: 4")), imported], &[]), 4);
}

#[test]
fn what_is_not_read_gets_a_notice() {
    let main = "ATTEMPTS: 1\nspring.config.import: 'configserver:http://config, file:gone.yml'";
    let files =
        [("application.yml", main), ("application.properties", "ATTEMPTS=2"), ("application.yaml", "{")];
    let config = load(&files, &[("SPRING_CONFIG_ADDITIONAL_LOCATION", "/etc/app/")]).unwrap();
    assert_notice(&config, "spring.config.import", "only files are imported");
    assert_notice(&config, "spring.config.import", "file:gone.yml is not followed");
    assert_notice(&config, "application.properties", "not read with application.yml");
    assert_notice(&config, "spring.config.additional-location", "are not read");
}

#[test]
fn an_error_names_the_file_that_it_is_in() {
    for (text, words) in [("ATTEMPTS: 0", "maxAttempts: got 0"), ("a: [", "line ")] {
        let error = load(&[("application.yml", "ATTEMPTS: 1"), ("application-default.yml", text)], &[]);
        let message = error.unwrap_err().to_string();
        assert!(message.contains(words) && message.ends_with("(in application-default.yml)"), "{message}");
    }
}

#[test]
fn maven_tokens_load_unless_a_setting_needs_their_value() {
    let text = "version: @project.version@-@build@ # filtered\nspring.profiles.active: @env@\nATTEMPTS: 2\n";
    let config = load(&[("application.yml", text)], &[]).unwrap();
    assert_eq!(setting(&config, "a", "retry.maxAttempts"), 2);
    assert_notice(&config, "spring.profiles.active", "Maven");
    for text in ["ATTEMPTS: @tries@", "tags: [@a@]\nATTEMPTS: 2"] {
        let message = load(&[("application.yml", text)], &[]).unwrap_err().to_string();
        assert!(message.contains("Maven"), "{message}");
    }
}

#[test]
fn a_config_map_is_named_as_the_cause() {
    let text = "kind: ConfigMap\ndata:\n  app.yaml: |\n    ATTEMPTS: 2\n";
    let message = load(&[("map.yml", text)], &[]).unwrap_err().to_string();
    assert!(message.contains("ConfigMap") && message.contains("app.yaml"), "{message}");
}

#[test]
fn a_file_that_lacks_its_end_must_stay_unchanged_for_longer() {
    let loaded = "a: 1\nb: 50\nc: 3\n";
    let is_slow =
        |text, was_replaced| quiet_time(loaded, text, was_replaced).unwrap() > Duration::from_secs(1);
    for text in ["a: 1\nb: 50\n", "a: 2\n", "a: 2\nb: 50\nc: 3"] {
        assert!(is_slow(text, false) && !is_slow(text, true), "{text}");
    }
    for text in ["a: 1\nb: 5\nc: 3\n", "a: 1\nc: 3\n", "a: 1\nb: 50\nc: 4\n"] {
        assert!(!is_slow(text, false), "{text}");
    }
    assert!(quiet_time(loaded, "a: 1\nb: 5", false).is_err());
}

#[test]
fn a_watched_file_is_loaded_once_it_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("app.yml", "policies.a: {}\npolicies.b: {}\n");
    let (mut watched, _) = WatchedFile::open(folder.path().join("app.yml"), vec!["eu".into()]).unwrap();
    let mut names_after = |polls| -> Vec<String> {
        let names = |config: Config| config.policies().map(|(name, _)| name).collect();
        (0..polls).filter_map(|_| watched.poll()).map(|it| it.map_or("error".to_owned(), names)).collect()
    };
    assert!(names_after(30).is_empty());

    write("app.yml", "policies.c: {}\n");
    assert!(names_after(20).is_empty());
    write("app.yml", "policies.c: {}\npolicies.b: {}\n");
    assert_eq!(names_after(2), ["cb"]);
    write("app.yml", "policies.c: {}\n");
    assert_eq!(names_after(30), ["c"]);

    write("app-eu.yml", "policies.d: {\n");
    assert_eq!(names_after(30), ["error"]);
    write("app-eu.yml", "policies.d: {}\n");
    assert_eq!(names_after(2), ["cd"]);
}

#[test]
fn a_properties_file_may_escape_a_character_as_two_halves() {
    let text = r"policies.a.fallback.body=\ud83d\uDE00 \u00e9\u00e9 \\ud83d\\ude00";
    let config = load(&[("a.properties", text)], &[]).unwrap();
    assert_eq!(setting(&config, "a", "fallback.body"), r"😀 éé \ud83d\ude00");
}
