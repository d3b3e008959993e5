//! Which keys get a notice, and which pass in silence.

use crate::*;

/// The paths of a config's notices, each without `prefix`.
fn noticed(tree: Json, prefix: &str) -> Vec<String> {
    read(tree).notices().iter().map(|notice| notice.path.trim_start_matches(prefix).to_owned()).collect()
}

#[test]
fn settings_at_the_very_edge_of_a_conflict_pass() {
    let timed = |minimum: u32| {
        let breaker = json!({ "slidingWindowType": "TIME_BASED", "slidingWindowSize": 5, "minimumNumberOfCalls": minimum });
        json!({ "circuitBreaker": breaker, "rateLimiter": { "limitForPeriod": 2 } })
    };
    let conflicts = |settings: Json| noticed(json!({ "policies.a": settings }), "policies.a.");
    for settings in [
        json!({ "timeLimiter": { "timeoutDuration": "2s", "totalDuration": "2s" } }),
        json!({ "circuitBreaker": { "failureRateThreshold": 1 } }),
        json!({ "circuitBreaker": { "slidingWindowSize": 5, "minimumNumberOfCalls": 5 } }),
        json!({ "circuitBreaker": { "ignoreExceptions": "java.io.IOException" } }),
        json!({ "retry": { "waitDuration": "1s", "maxWaitDuration": "1s" } }),
        timed(12),
    ] {
        assert_eq!(conflicts(settings.clone()), [""; 0], "{settings}");
    }
    assert_eq!(conflicts(timed(13)), ["circuitBreaker.minimumNumberOfCalls"]);
}

#[test]
fn a_slow_call_threshold_a_queue_or_a_deadline_that_defeats_another_setting_is_noticed() {
    let limits = |timeout: Option<&str>, total: Option<&str>| {
        let mut keys = json!({ "timeoutDuration": timeout, "totalDuration": total });
        keys.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        keys
    };
    let slow = Some("circuitBreaker.slowCallDurationThreshold");
    for (mut settings, timeout, total, wanted) in [
        (json!({ "circuitBreaker": {} }), Some("5m"), None, slow),
        (json!({ "circuitBreaker": {} }), Some("1m"), None, None),
        (json!({ "circuitBreaker.slowCallDurationThreshold": "1m" }), Some("5m"), None, None),
        (json!({ "preset": "standard", "circuitBreaker.slidingWindowSize": 50 }), None, Some("1m"), slow),
        (json!({ "preset": "standard" }), None, Some("1m"), None),
        (json!({ "preset": "standard" }), None, Some("2s"), None),
        (json!({ "preset": "standard" }), Some("1m"), None, None),
        (json!({ "retry": {} }), Some("5s"), Some("5.4s"), Some("timeLimiter.totalDuration")),
        (json!({ "retry": {} }), Some("5s"), Some("6s"), None),
        (json!({ "bulkhead.maxWaitDuration": "5s" }), None, Some("5s"), Some("bulkhead.maxWaitDuration")),
        (json!({ "bulkhead.maxWaitDuration": "4s" }), None, Some("5s"), None),
        (json!({ "bulkhead.queueCapacity": 9 }), Some("1s"), None, Some("bulkhead.queueCapacity")),
        (json!({ "bulkhead.queueCapacity": 9 }), Some("1s"), Some("5s"), None),
        (
            json!({ "costLimiter.timeoutDuration": "9s" }),
            None,
            Some("5s"),
            Some("costLimiter.timeoutDuration"),
        ),
        (json!({ "rateLimiter": {} }), None, Some("2s"), None),
        (
            json!({ "hedge": {}, "bulkhead.maxConcurrentCalls": 1 }),
            None,
            None,
            Some("bulkhead.maxConcurrentCalls"),
        ),
    ] {
        settings["timeLimiter"] = limits(timeout, total);
        assert_eq!(
            noticed(json!({ "policies.a": settings }), "policies.a."),
            Vec::from_iter(wanted),
            "{settings}"
        );
    }
}

#[test]
fn a_wait_without_a_queue_is_noticed() {
    let config = read(json!({ "policies.a.bulkhead": { "maxWaitDuration": 100, "queueCapacity": 0 } }));
    assert_notice(&config, "policies.a.bulkhead.maxWaitDuration", "no call waits");
}

#[test]
fn a_conflict_in_the_defaults_is_noticed_once() {
    let own = json!({ "policies.default.timeLimiter.timeoutDuration": 0 });
    let spring = json!({ "resilience4j.timelimiter.configs.default.timeoutDuration": 0 });
    assert_eq!([own, spring].map(|tree| read(tree).notices().len()), [1, 1]);
}

#[test]
fn a_backoff_key_is_noticed_only_where_resilience4j_would_ignore_it() {
    const FLAG: &str = "enableExponentialBackoff";
    const MULTIPLIER: &str = "exponentialBackoffMultiplier";
    const CAP: &str = "exponentialMaxWaitDuration";
    for (instance, expected) in [
        (json!({ "waitDuration": "1s", FLAG: true, MULTIPLIER: 2, CAP: "9s" }), &[][..]),
        (json!({ "waitDuration": "1s", FLAG: false, MULTIPLIER: 2, CAP: "9s" }), &[]),
        (json!({ FLAG: false, MULTIPLIER: 2 }), &[]),
        (json!({ "waitDuration": "1s", FLAG: true, CAP: "9s" }), &[CAP]),
        (json!({ "waitDuration": "1s", MULTIPLIER: 2, CAP: "9s" }), &[MULTIPLIER, CAP]),
        (json!({ FLAG: true, MULTIPLIER: 2, CAP: "9s" }), &[FLAG, MULTIPLIER, CAP]),
    ] {
        let tree = json!({ "resilience4j.retry.instances.a": instance });
        assert_eq!(noticed(tree, "resilience4j.retry.instances.a."), expected, "{instance}");
    }
}

#[test]
fn an_open_wait_that_keeps_an_inherited_backoff_is_noticed() {
    const WAIT: &str = "waitDurationInOpenState";
    let notices = |default: Json, instance: Json| {
        let blocks = json!({ "configs.default": default, "instances.a": instance });
        noticed(json!({ "resilience4j.circuitbreaker": blocks }), "resilience4j.circuitbreaker.instances.a.")
    };
    assert_eq!(notices(json!({ WAIT: "1s" }), json!({ WAIT: "2s" })), [""; 0]);
    for flag in ["enableExponentialBackoff", "enableRandomizedWait"] {
        let default = json!({ WAIT: "1s", flag: true });
        assert_eq!(notices(default.clone(), json!({ WAIT: "2s" })), [WAIT], "{flag}");
        assert_eq!(notices(default, json!({ WAIT: "2s", flag: true })), [""; 0], "{flag}");
    }
}

#[test]
fn a_spring_config_is_noticed_only_if_nothing_inherits_from_it() {
    let configs = json!({ "used.maxAttempts": 2, "spare.maxAttempts": 4 });
    let tree = json!({ "resilience4j.retry": { "configs": configs, "instances.a.baseConfig": "used" } });
    assert_eq!(noticed(tree, "resilience4j.retry.configs."), ["spare"]);
}

#[test]
fn a_hystrix_property_that_is_not_read_says_why() {
    for (path, value, words) in [
        ("collapser.a.maxRequestsInBatch", json!(5), "only hystrix.command and hystrix.threadpool"),
        ("command.coreSize", json!(5), "a name or \"default\" must stand before"),
        ("command.a.requestCache.enabled", json!(true), "has no counterpart"),
        ("command.a.circuitBreaker.forceOpn", json!(true), "did you mean \"circuitBreaker.forceOpen\""),
        ("command.a.metrics.rollingStats.timeInMilliseconds", json!(1_500), "rounded up"),
        ("command.default.threadPoolKeyOverride", json!("pool"), "only a named command"),
    ] {
        let path = format!("hystrix.{path}");
        assert_notice(&read(json!({ "hystrix.command.b": {}, &path: value })), &path, words);
    }
}

#[test]
fn a_hystrix_command_that_is_read_whole_gets_no_notice() {
    let properties = json!({
        "metrics.rollingStats.timeInMilliseconds": 2_000,
        "execution.isolation.thread.timeoutInMilliseconds": 2_500,
    });
    let config = read(json!({ "hystrix": { "command": { "a": properties, "b": " " }, "collapser": {} } }));
    assert_eq!(config.notices(), []);
    assert_eq!(setting(&config, "a", "timeLimiter.timeoutDuration"), 2_500);
}

#[test]
fn a_stray_block_is_noticed_once_and_an_unrelated_one_never() {
    let stray = json!({ "retry.maxAttempts": 2, "retry.waitDuration": 5 });
    let tree =
        json!({ "policies.a": {}, "b": stray, "c": stray, "police": { "on": 1 }, "pollutants": { "on": 1 } });
    assert_eq!(noticed(tree, ""), ["b", "c", "police"]);
}

#[test]
fn a_policy_that_is_made_in_code_with_no_settings_gets_a_notice() {
    let notices = tripline::config::Notice::about(&tripline::Settings::new());
    assert!(matches!(&notices[..], [notice] if notice.message.contains("no part is written")), "{notices:?}");
}
