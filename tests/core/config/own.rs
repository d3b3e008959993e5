use crate::*;

fn policy(settings: Json) -> Json {
    json!({ "policies": { "a": settings } })
}

#[test]
fn a_policy_overrides_the_one_it_extends_key_by_key() {
    let config = read(json!({ "policies": {
        "child": { "extends": "middle", "retry": { "maxAttempts": 7 }, "timeLimiter": false },
        "middle": { "extends": "base", "retry": { "waitDuration": "1.5s" } },
        "base": { "preset": "standard" },
    }}));
    assert_eq!(setting(&config, "child", "retry.maxAttempts"), 7);
    assert_eq!(setting(&config, "child", "retry.waitDuration"), 1500);
    assert_eq!(setting(&config, "child", "retry.jitter"), "equal");
    assert_eq!(setting(&config, "child", "timeLimiter"), Json::Null);
    assert_eq!(setting(&config, "middle", "retry.maxAttempts"), 5);
    assert_eq!(config.notices(), []);
}

#[test]
fn only_undeclared_names_get_the_default() {
    let config = read(json!({ "policies": { "default": { "retry": {} }, "a": { "bulkhead": true } } }));
    assert_eq!(setting(&config, "other", "retry.maxAttempts"), 3);
    assert_eq!(setting(&config, "a", "retry"), Json::Null);
}

#[test]
fn without_a_default_an_unknown_name_lists_the_known_ones() {
    let config = read(json!({ "policies": { "users": {}, "payments": {} } }));
    let message = config.get("user").unwrap_err().to_string();
    assert!(message.contains("did you mean \"users\"") && message.contains("payments, users"), "{message}");
}

#[test]
fn names_may_hold_dots() {
    let nested = read(json!({ "policies": { "api.example.com": { "retry.maxAttempts": 2 } } }));
    let flat = read(json!({ "policies[api.example.com].retry.max-attempts": "2" }));
    assert_eq!(setting(&nested, "api.example.com", "retry.maxAttempts"), 2);
    assert_eq!(nested.to_value(), flat.to_value());
}

#[test]
fn mistakes_are_errors_that_name_their_place() {
    assert_error(
        policy(json!({ "retry": { "maxAtempts": 2 } })),
        "policies.a.retry.maxAtempts: unknown key; did you mean \"maxAttempts\"",
    );
    assert_error(
        policy(json!({ "maxAttempts": 2 })),
        "policies.a.maxAttempts: unknown key here; it belongs inside retry",
    );
    assert_error(policy(json!({ "retry": { "max-attempts": 0 } })), "policies.a.retry.max-attempts: got 0");
    assert_error(policy(json!({ "retry": { "maxAttempts": { "b": 1 } } })), "takes a value, not a map");
    assert_error(
        policy(json!({ "retry": { "maxAttempts": {} } })),
        "policies.a.retry.maxAttempts: got a map",
    );
    assert_error(policy(json!({ "retry": { "maxAttempts": 2 }, "retry.max_attempts": 3 })), "written twice");
    assert_error(policy(json!({ "extends": "b" })), "policies.a.extends: there is no \"b\"");
    assert_error(policy(json!({ "baseConfig": "b" })), "did you mean \"extends\"");
    assert_error(policy(Json::Null), "policies.a: got nothing");
    assert_error(json!({ "policies": ["a"] }), "policies: got a list");
    assert_error(json!("text"), "a config is a map");
}

#[test]
fn another_librarys_name_for_a_setting_leads_to_ours() {
    assert_error(policy(json!({ "retry": { "retries": 3 } })), "did you mean \"maxAttempts\"?");
    assert_error(policy(json!({ "timeout": 100 })), "did you mean \"timeoutDuration\" inside timeLimiter?");
    assert_error(policy(json!({ "rateLimiter.timeout": 100 })), "did you mean \"timeoutDuration\"?");
}

#[test]
fn a_config_without_policies_must_say_so() {
    assert_error(json!({}), "found no policy");
    assert_error(json!([]), "found no policy");
    assert_error(json!({ "policies": null }), "found no policy");
    assert_error(json!({ "polices": { "a": { "retry": {} } } }), "polices: is not under");
    assert_eq!(read(json!({ "policies": {} })).policies().count(), 0);
}

#[test]
fn a_policy_that_slipped_out_of_its_block_is_noticed() {
    let config = read(json!({ "policies": { "a": {} }, "b": { "retry": { "maxAttempts": 2 } },
        "x-shared": { "retry": {} }, "server": { "port": 80 }, "$schema": "schema.json" }));
    assert_notice(&config, "b", "is not read");
    assert_eq!(config.notices().len(), 1);
}

#[test]
fn a_key_without_a_value_unsets_what_is_inherited_or_is_noticed() {
    let config = read(json!({ "policies": { "base": { "preset": "standard" },
        "a": { "extends": "base", "timeLimiter.totalDuration": null, "retry.maxAttempts": null, "bulkhead": null } } }));
    assert_eq!(setting(&config, "a", "timeLimiter.totalDuration"), Json::Null);
    assert_notice(&config, "policies.a.retry.maxAttempts", "has no value");
    assert_notice(&config, "policies.a.bulkhead", "has no value");
    assert_eq!(config.notices().len(), 2);
}

#[test]
fn a_later_document_turns_parts_off_and_on() {
    let first = policy(json!({ "retry": { "maxAttempts": 5 }, "bulkhead": { "maxConcurrentCalls": 2 } }));
    let config = read(json!([first, policy(json!({ "retry": false, "bulkhead": true }))]));
    assert_eq!(setting(&config, "a", "retry"), Json::Null);
    assert_eq!(setting(&config, "a", "bulkhead.maxConcurrentCalls"), 2);
}

#[test]
fn it_adds_to_what_another_dialect_says() {
    let config = read(json!({ "resilience4j.retry.instances.a.maxAttempts": 5,
        "policies": { "a": { "retry": { "jitter": "full" } }, "b": { "extends": "a" } } }));
    assert_eq!(setting(&config, "b", "retry.maxAttempts"), 5);
    assert_eq!(setting(&config, "b", "retry.jitter"), "full");
}

#[test]
fn a_body_keeps_what_only_looks_like_a_placeholder() {
    let fallback = json!({ "body": "$5 ${who} \\${HOST} ${HOST} ${open", "headers": { "X.Via": "${HOST}" } });
    let config = read_with(policy(json!({ "fallback": fallback })), &[("HOST", "h")], "").unwrap();
    assert_eq!(setting(&config, "a", "fallback.body"), "$5 ${who} ${HOST} h ${open");
    assert_eq!(setting(&config, "a", "fallback.headers"), json!({ "x.via": "h" }));
    assert_notice(&config, "policies.a.fallback.body", "stays as text");
}

#[test]
fn effective_settings_read_back_the_same() {
    let config =
        read(policy(json!({ "preset": "standard", "bulkhead": { "adaptive": true }, "rateLimiter": {},
        "hedge": {}, "fallback": {} })));
    let again = read(policy(json!(config.get("a").unwrap().to_value())));
    assert_eq!(again.get("a"), config.get("a"));
}

#[test]
fn settings_that_defeat_each_other_are_noticed() {
    let timeout = json!({ "timeoutDuration": "1s" });
    for (settings, key) in [
        (
            json!({ "circuitBreaker": { "slowCallDurationThreshold": "2s" }, "timeLimiter": timeout }),
            "circuitBreaker.slowCallDurationThreshold",
        ),
        (
            json!({ "circuitBreaker": { "slidingWindowSize": 5, "minimumNumberOfCalls": 9 } }),
            "circuitBreaker.minimumNumberOfCalls",
        ),
        (
            json!({ "circuitBreaker": { "slidingWindowType": "TIME_BASED", "slidingWindowSize": 5 }, "rateLimiter": { "limitForPeriod": 2 } }),
            "circuitBreaker.minimumNumberOfCalls",
        ),
        (
            json!({ "circuitBreaker": { "ignoreExceptions": "java.lang.Exception" } }),
            "circuitBreaker.ignoreExceptions",
        ),
        (
            json!({ "timeLimiter": { "timeoutDuration": "9s", "totalDuration": "2s" } }),
            "timeLimiter.timeoutDuration",
        ),
        (json!({ "circuitBreaker": { "failureRateThreshold": 0.5 } }), "circuitBreaker.failureRateThreshold"),
        (json!({ "timeLimiter": { "timeoutDuration": 0 } }), "timeLimiter.timeoutDuration"),
        (
            json!({ "retry": { "waitDuration": "1s" }, "timeLimiter": { "totalDuration": "2s" } }),
            "retry.maxAttempts",
        ),
        (json!({ "retry": { "waitDuration": "2s", "maxWaitDuration": "1s" } }), "retry.waitDuration"),
        (json!({ "bulkhead": { "queueCapacity": 5, "maxWaitDuration": 0 } }), "bulkhead.queueCapacity"),
        (json!({ "hedge": { "delay": "1s" }, "timeLimiter": timeout }), "hedge.delay"),
    ] {
        let config = read(policy(settings));
        let paths: Vec<_> = config.notices().iter().map(|notice| notice.path.as_str()).collect();
        assert_eq!(paths, [format!("policies.a.{key}")]);
    }
    for preset in ["standard", "aggressive", "conservative"] {
        assert_eq!(read(policy(json!({ "preset": preset, "bulkhead": true }))).notices(), []);
    }
}

#[test]
fn headers_are_inherited_one_by_one() {
    let config = read(json!([
        { "policies.a.fallback.headers": { "A": "1", "B": "1", "C": "1" } },
        { "policies.a.fallback.headers": { "D": "2", "b": "2" } },
        { "policies.heir": { "extends": "a", "fallback.headers": { "a": "3", "C": null } } },
    ]));
    assert_eq!(setting(&config, "a", "fallback.headers"), json!({ "a": "1", "b": "2", "c": "1", "d": "2" }));
    assert_eq!(setting(&config, "heir", "fallback.headers"), json!({ "a": "3", "b": "2", "d": "2" }));
}

#[test]
fn a_fallback_that_could_not_be_sent_as_written_is_refused() {
    let many: Json = (0..101).map(|n| (format!("h{n}"), json!("x"))).collect();
    for (fallback, words) in [
        (json!({ "status": 204, "body": "x" }), "fallback.body: a 204 response has no body"),
        (json!({ "headers": { "Content-Length": 5 } }), "Content-Length: the server writes this header"),
        (json!({ "headers": { "a b": "x" } }), "a b: a header's name must be"),
        (json!({ "headers": { "A": "x", "a": "y" } }), "written twice"),
        (json!({ "headers": { "id": 1e22 } }), "put the number in quotes"),
        (json!({ "headers": many }), "limit of 100"),
    ] {
        assert_error(policy(json!({ "fallback": fallback })), words);
    }
}

#[test]
fn a_mistyped_list_is_refused_and_not_taken_for_one_name() {
    for list in ["-java.io.IOException", "a.B c.D", "[a.B, c.D]", "\"a.B\"", "a.B;c.D"] {
        assert_error(policy(json!({ "retry.retryExceptions": list })), "must be a list of names");
    }
    let config = read(policy(json!({ "retry.retryMethods": ["POST, PATCH", "LOCK"] })));
    assert_eq!(setting(&config, "a", "retry.retryMethods"), json!(["POST", "PATCH", "LOCK"]));
}
