//! Lists by index, profile expressions, placeholders and typed configs, at their edges.

use tripline::Settings;
use tripline::settings::Retry;

use crate::*;

/// Whether a last document on this condition applies after the `earlier` ones.
fn applies(condition: &str, earlier: &[Json], profiles: &str) -> Result<bool, SettingsError> {
    let last = json!({ "spring.config.activate.on-profile[0]": condition, "policies.b": {} });
    let documents = [&[json!({ "policies.a": {} })], earlier, &[last]].concat();
    Ok(read_with(json!(documents), &[], profiles)?.declares("b"))
}

#[test]
fn any_of_several_alternatives_makes_a_profile_expression_hold() {
    for (profiles, expected) in [("x", true), ("y", true), ("x,y", true), ("x,z", true), ("w", false)] {
        assert_eq!(applies("x | y | z", &[], profiles), Ok(expected), "{profiles}");
    }
}

#[test]
fn a_profile_expression_nests_at_most_64_deep() {
    for (open, close) in [("!", ""), ("(", ")")] {
        let nested = |depth| applies(&[open.repeat(depth), close.repeat(depth)].join("x"), &[], "x");
        assert_eq!((nested(64), nested(65).is_err()), (Ok(true), true), "{open}");
    }
}

#[test]
fn active_profiles_add_up_within_a_document_and_are_replaced_by_a_later_one() {
    let first = json!({ "spring.profiles.active[0]": "x", "spring.profiles.active[1]": "y" });
    assert_eq!(applies("x & y", std::slice::from_ref(&first), ""), Ok(true));
    assert_eq!(applies("z & !x", &[first, json!({ "spring.profiles.active": "z" })], ""), Ok(true));
}

#[test]
fn a_chain_of_placeholders_is_at_most_64_long() {
    let chain = |links: usize| {
        let mut tree: Json = (1..links).map(|n| (format!("k{n}"), format!("${{k{}}}", n + 1))).collect();
        tree[format!("k{links}")] = json!(2);
        tree["policies.a.retry.maxAttempts"] = json!("${k1}");
        tree
    };
    assert_eq!(setting(&read(chain(64)), "a", "retry.maxAttempts"), 2);
    assert_error(chain(65), "limit of 64 levels");
    let names_in_names = "${".repeat(70) + "x" + &"}".repeat(70);
    assert_error(json!({ "policies.a.fallback.body": names_in_names }), "limit of 64 levels");
}

#[test]
fn a_list_may_be_written_item_by_item_but_only_a_list() {
    let items = json!({ "retryStatuses[0]": 503, "retryStatuses[1]": 504 });
    let config = read(json!([{ "policies.a.retry": items }]));
    assert_eq!(setting(&config, "a", "retry.retryStatuses"), json!([503, 504]));
    for key in ["maxAttempts[0]", "retryStatuses.first", "retryStatuses[0].code"] {
        assert_error(json!({ "policies.a.retry": { key: 503 } }), "takes a value, not a map");
    }
    assert_error(
        json!({ "policies.a.retry": { "retryStatuses[0]": 503, "retry-statuses[0]": 504 } }),
        "twice",
    );
}

#[test]
fn inherited_lists_count_towards_the_limit() {
    let mut heirs: Json = (0..100).map(|n| (format!("p{n}"), json!({ "extends": "big" }))).collect();
    heirs["big"] = json!({ "retry.retryMethods": ["x".repeat(1 << 20)] });
    assert_error(json!({ "policies": heirs }), "limit of 32 MiB");
}

#[test]
fn another_dialects_default_is_a_base_only_for_the_policy_named_default() {
    let config = read(json!({
        "resilience4j.retry.configs.default.maxAttempts": 5,
        "policies": { "default": { "bulkhead": {} }, "a": { "bulkhead": {} } },
    }));
    assert_eq!(setting(&config, "other", "retry.maxAttempts"), 5);
    assert_eq!(setting(&config, "a", "retry"), Json::Null);
}

#[test]
fn a_name_that_was_not_utf_8_is_an_error() {
    assert_error(json!({ "policies": { "caf\u{FFFD}": {} } }), "UTF-8");
}

#[test]
fn typed_settings_make_the_config_that_a_file_would() {
    let typed = Config::from_settings([("default", Settings::new().retry(Retry::new()))]).unwrap();
    let written = read(json!({ "policies.default.retry": {} }));
    assert_eq!(typed.undeclared(), Some(written.get("other").unwrap()));
    assert!(Config::from_settings([("a", Settings::new()), ("a", Settings::new())]).is_err());
}

#[test]
fn a_config_shows_its_effective_settings_and_its_notices() {
    let shown = json!(read(json!({ "policies.a.timeLimiter.timeoutDuration": 0 })).to_value());
    assert_eq!(shown["policies"]["a"]["timeLimiter"]["cancelRunningFuture"], true);
    assert_eq!(shown["notices"][0]["path"], "policies.a.timeLimiter.timeoutDuration");
}

#[test]
fn a_key_has_one_value_in_each_document_however_it_is_spelled() {
    let retry = |keys: Json| json!({ "resilience4j.retry.instances.a": keys });
    let twice = |second: u32| retry(json!({ "max-attempts": 2, "maxAttempts": second }));
    assert_error(twice(5), "is also written as resilience4j.retry.instances.a.max-attempts");
    assert_eq!(setting(&read(twice(2)), "a", "retry.maxAttempts"), 2);
    let documents = json!([twice(2), retry(json!({ "MAX_ATTEMPTS": 5 }))]);
    assert_eq!(setting(&read(documents), "a", "retry.maxAttempts"), 5);
}

#[test]
fn a_key_that_may_have_swallowed_one_of_ours_is_refused() {
    let beside_a_policy = |key: &str| json!({ "policies.a": {}, key: 1 });
    assert_error(beside_a_policy("\u{A0} retry"), "no-break space");
    assert_error(beside_a_policy("/* old */ \"retry\""), "JSON has no comments");
    assert_error(beside_a_policy("r\0e\0"), "not UTF-8");
    assert!(read(beside_a_policy("/**")).declares("a"));
}
