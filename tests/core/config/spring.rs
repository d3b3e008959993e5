use crate::*;

fn module(name: &str, blocks: Json) -> Json {
    json!({ "resilience4j": { name: blocks } })
}

fn attempts(value: Json) -> Json {
    json!({ "resilience4j.retry.instances.a.maxAttempts": value })
}

#[test]
fn a_breaker_picks_its_parent_as_resilience4j_does() {
    let config = read(module(
        "circuitbreaker",
        json!({
            "configs": {
                "default": { "slidingWindowSize": 11, "allowHealthIndicatorToFail": true },
                "alone": { "failureRateThreshold": 22 },
                "twin": { "baseConfig": "default", "failureRateThreshold": 33 },
            },
            "instances": { "plain": {}, "based": { "baseConfig": "alone" }, "twin": {}, "chained": { "baseConfig": "twin" } },
        }),
    ));
    let of = |name| {
        let value = |key| setting(&config, name, &format!("circuitBreaker.{key}"));
        json!([
            value("slidingWindowSize"),
            value("failureRateThreshold"),
            value("allowHealthIndicatorToFail")
        ])
    };
    assert_eq!(of("plain"), json!([11, 50, true]));
    assert_eq!(of("based"), json!([100, 22, true]));
    assert_eq!(of("twin"), json!([100, 33, true]));
    assert_eq!(of("chained"), json!([11, 33, true]));
}

#[test]
fn the_other_modules_always_fall_back_to_the_default_config() {
    let config = read(module(
        "retry",
        json!({
            "configs": { "default": { "maxAttempts": 9 }, "slow": { "waitDuration": "3s" } },
            "instances": { "a": { "baseConfig": "slow" }, "slow": null, "default": { "waitDuration": 1 } },
        }),
    ));
    assert_eq!(setting(&config, "a", "retry.maxAttempts"), 9);
    assert_eq!(setting(&config, "a", "retry.waitDuration"), 3000);
    assert_eq!(setting(&config, "slow", "retry.waitDuration"), 500);
    assert_eq!(setting(&config, "default", "retry.maxAttempts"), 3);
    assert_eq!(setting(&config, "undeclared", "retry.maxAttempts"), 9);
}

#[test]
fn a_declared_name_gets_only_the_parts_that_name_it() {
    let config = read(json!({ "resilience4j": { "retry.configs.default": {}, "bulkhead.instances.a": {} } }));
    assert_eq!(setting(&config, "a", "retry"), Json::Null);
    assert_eq!(setting(&config, "b", "bulkhead"), Json::Null);
    assert_notice(&config, "resilience4j.retry.configs.default", ": a");
}

#[test]
fn old_names_take_effect_unless_the_new_one_is_written() {
    let config = read(json!({ "resilience4j": {
        "circuitbreaker.backends.a": { "minimumNumberOfCalls": 2, "ringBufferSizeInClosedState": 7, "waitInterval": 300 },
        "retry.backends.a": { "maxAttempts": 4, "maxRetryAttempts": 9 },
        "bulkhead.backends.a": { "maxConcurrentCall": 3, "maxWaitTime": 20 },
        "ratelimiter.limiters.a": { "limitRefreshPeriodInMillis": 250, "timeoutInMillis": 0 },
    }}));
    for (path, value) in [
        ("circuitBreaker.slidingWindowSize", 7),
        ("circuitBreaker.minimumNumberOfCalls", 2),
        ("circuitBreaker.waitDurationInOpenState", 300),
        ("retry.maxAttempts", 4),
        ("bulkhead.maxConcurrentCalls", 3),
        ("bulkhead.maxWaitDuration", 20),
        ("rateLimiter.limitRefreshPeriod", 250),
        ("rateLimiter.timeoutDuration", 0),
    ] {
        assert_eq!(setting(&config, "a", path), value, "{path}");
    }
    assert_error(
        json!({ "resilience4j.retry.instances.a.max-retry-attempts": 0 }),
        "a.max-retry-attempts: got 0",
    );
}

#[test]
fn a_thread_pool_is_a_cap_with_a_queue_unless_there_is_a_plain_bulkhead() {
    let config = read(json!({ "resilience4j": {
        "thread-pool-bulkhead": {
            "configs.wide.maxThreadPoolSize": 8,
            "instances": { "a": { "baseConfig": "wide", "coreThreadPoolSize": 2, "queueCapacity": 5 },
                "core": { "coreThreadPoolSize": 3 }, "bare": {}, "both": { "maxThreadPoolSize": 1 } },
        },
        "bulkhead.instances.both.maxConcurrentCalls": 6,
    }}));
    assert_eq!(setting(&config, "a", "bulkhead"), json!({ "maxConcurrentCalls": 8, "queueCapacity": 5 }));
    assert_eq!(
        setting(&config, "core", "bulkhead"),
        json!({ "maxConcurrentCalls": 3, "queueCapacity": 100 })
    );
    assert_eq!(setting(&config, "bare", "bulkhead.maxConcurrentCalls"), 25);
    assert_eq!(setting(&config, "both", "bulkhead.maxConcurrentCalls"), 6);
    assert_notice(&config, "resilience4j.thread-pool-bulkhead.instances.both", "is ignored");
}

#[test]
fn nothing_is_dropped_silently() {
    let written = [
        ("retry.instances.a.maxAtempts", json!(2), "did you mean \"maxAttempts\""),
        ("retry.instances.a.maxAttempts:2", Json::Null, "a space must follow"),
        ("retry.instances.a.resultPredicate", json!("x.Y"), "Java predicate"),
        ("retry.instances.a.exponentialBackoffMultiplier", json!(2), "takes effect here"),
        ("retry.instances.a.maxWaitDuration", json!("9s"), "takes effect here"),
        ("retry.instances.a.waitDuration", Json::Null, "has no value"),
        ("retry.instances.a.retryExceptions", json!("x.Y"), "only errors with these names"),
        ("retry.instances.b.c.maxAttempts", json!(2), "a name with dots"),
        ("retry.instance.a.maxAttempts", json!(2), "did you mean \"instances\""),
        ("retry.retryAspectOrder", json!(2), "the order is always"),
        ("retry.tags.team", json!("x"), "is ignored"),
        ("retry.configs", json!(5), "where a map belongs"),
        ("retri.instances.a.maxAttempts", json!(2), "did you mean \"retry\""),
        ("ratelimiter.instances.a.limitForPeriod", json!(2), "500ns in Resilience4j"),
        ("circuitbreaker.instances.a.recordExceptions", json!("x.Y"), "default failures count too"),
        ("circuitbreaker.instances.a.slowCallDurationThreshold", json!("5s"), "timeout of 1s"),
    ];
    let mut tree = json!({ "resilience4j.timelimiter.instances.a": {} });
    for (path, value, _) in &written {
        tree[format!("resilience4j.{path}")] = value.clone();
    }
    let config = read(tree);
    for (path, _, words) in written {
        assert_notice(&config, &format!("resilience4j.{path}"), words);
    }
}

#[test]
fn a_bad_value_or_parent_is_an_error_even_in_an_unused_config() {
    assert_error(
        module("retry", json!({ "configs.unused.wait-duration": "soon" })),
        "configs.unused.wait-duration: got \"soon\"",
    );
    assert_error(
        module("retry", json!({ "instances": { "a.baseConfig": "b", "b": {} } })),
        "a.baseConfig: there is no \"b\"",
    );
    let window = json!({ "instances.a": { "slidingWindowType": "time-based", "sliding_window_size": 3601 } });
    assert_error(module("circuitbreaker", window), "a.sliding_window_size: got 3601");
}

#[test]
fn a_later_document_replaces_a_list_whole() {
    let key = "resilience4j.retry.instances.a.retryExceptions";
    let first = json!({ format!("{key}[0]"): "A", format!("{key}[1]"): "B" });
    assert_eq!(setting(&read(first.clone()), "a", "retry.retryExceptions"), json!(["A", "B"]));
    let config = read(json!([first, { format!("{key}[0]"): "C" }]));
    assert_eq!(setting(&config, "a", "retry.retryExceptions"), json!(["C"]));
    assert_eq!(setting(&read(json!([first, { key: "" }])), "a", "retry.retryExceptions"), json!([]));
}

#[test]
fn profiles_choose_documents() {
    let applies = |condition: Json, first: Json, variables: &[(&str, &str)], profiles: &str| {
        let mut second = attempts(json!(2));
        second["spring.config.activate.on-profile"] = condition;
        let config = read_with(json!([attempts(json!(1)), first, second]), variables, profiles).unwrap();
        setting(&config, "a", "retry.maxAttempts") == 2
    };
    for (condition, profiles, wanted) in [
        ("prod", "", false),
        ("prod", "eu, prod", true),
        ("default", "", true),
        ("default", "prod", false),
        ("!prod", "", true),
        ("dev,prod", "prod", true),
        ("prod & (eu | us)", "prod", false),
        ("prod & (eu | us)", "prod,us", true),
    ] {
        assert_eq!(
            applies(json!(condition), json!({}), &[], profiles),
            wanted,
            "{condition} with {profiles}"
        );
    }
    let (prod, active) = (json!(["prod"]), json!({ "spring.profiles.active": "${STAGE:prod}" }));
    assert!(applies(prod.clone(), active.clone(), &[], ""));
    assert!(!applies(prod.clone(), active.clone(), &[], "dev"));
    assert!(!applies(prod.clone(), active, &[("SPRING_PROFILES_ACTIVE", "dev")], ""));
    assert!(applies(prod, json!({ "spring.profiles.group.live": "prod,eu" }), &[], "live"));
    assert_error(
        json!([attempts(json!(1)), { "spring.profiles": "a & (" }]),
        "spring.profiles: got \"a & (\"",
    );
}

#[test]
fn what_lies_outside_the_file_is_noticed() {
    let mut platform = attempts(json!(2));
    platform["spring.config.activate"] =
        json!({ "on-cloud-platform": "kubernetes", "on-profile": "default" });
    let config = read(json!([attempts(json!(1)), platform, { "spring.config.import": "more.yml" }]));
    assert_eq!(setting(&config, "a", "retry.maxAttempts"), 1);
    assert_notice(&config, "spring.config.activate.on-cloud-platform", "left out");
    assert_notice(&config, "spring.config.import", "not followed");
}

#[test]
fn placeholders_stand_for_variables_and_keys() {
    for (text, wanted) in [
        ("${TRIES}", 4),
        ("${MISSING:5}", 5),
        ("${MISSING:${ALSO_MISSING:${TRIES}}}0", 40),
        ("${app.max-tries}", 41),
        ("${from.the-env}", 7),
    ] {
        let tree =
            json!([attempts(json!(text)), { "app": { "maxTries": "${TRIES}1", "unused": "${NOWHERE}" } }]);
        let config = read_with(tree, &[("TRIES", "4"), ("FROM_THEENV", "7")], "").unwrap();
        assert_eq!(setting(&config, "a", "retry.maxAttempts"), wanted, "{text}");
    }
    assert_error(attempts(json!("${TRIES}")), "a.maxAttempts: ${TRIES} is not set");
    assert_eq!(
        setting(&read(json!([attempts(json!("${TRIES}")), attempts(json!(2))])), "a", "retry.maxAttempts"),
        2
    );
}

#[test]
fn a_condition_is_filled_in_or_noted() {
    let tree = |key: &str, condition| json!([{ "policies.a.retry": {}, format!("spring.config.activate.{key}"): condition }]);
    assert!(read_with(tree("on-profile", "${STAGE}"), &[("STAGE", "prod")], "prod").unwrap().declares("a"));
    assert_error(tree("on-profile", "prod"), "for the active profiles");
    assert_notice(&read(tree("on-profiles", "prod")), "spring.config.activate.on-profiles", "does not keep");
}
