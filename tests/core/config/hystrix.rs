use tripline::{Ask, Nanos, Outcome, Policy, State};

use crate::*;

fn command(properties: Json) -> Config {
    read(json!({ "hystrix.command.a": properties }))
}

#[test]
fn six_failures_and_four_successes_open_it_and_one_probe_decides() {
    let config = read(json!({ "hystrix.command.default.circuitBreaker":
        { "requestVolumeThreshold": 10, "errorThresholdPercentage": 50, "sleepWindowInMilliseconds": 5000 } }));
    let mut policy = Policy::new(config.get("users").unwrap().clone(), 1, Nanos::ZERO);
    for status in [500, 500, 500, 500, 500, 500, 200, 200, 200, 200] {
        let permit = policy.acquire(Ask::default(), Nanos::ZERO).unwrap();
        policy.record(permit, &Outcome::response(status), Nanos::ZERO);
    }
    assert!(policy.acquire(Ask::default(), Nanos::from_millis(5000)).is_err());
    let later = Nanos::from_millis(5001);
    let probe = policy.acquire(Ask::default(), later).unwrap();
    assert!(policy.acquire(Ask::default(), later).is_err());
    policy.record(probe, &Outcome::success(), later);
    assert_eq!(policy.state(later), State::Closed);
}

#[test]
fn the_switches_choose_the_state() {
    for (switches, state) in [
        (json!({ "forceOpen": true, "forceClosed": true }), "FORCED_OPEN"),
        (json!({ "forceClosed": "true" }), "METRICS_ONLY"),
        (json!({ "enabled": false, "forceOpen": true }), "DISABLED"),
    ] {
        assert_eq!(
            setting(&command(json!({ "circuitBreaker": switches })), "a", "circuitBreaker.initialState"),
            state
        );
    }
    assert_eq!(
        setting(&command(json!({ "execution.timeout.enabled": false })), "a", "timeLimiter"),
        Json::Null
    );
}

#[test]
fn a_pool_is_found_by_its_name_or_by_an_override() {
    let config = read(json!({ "hystrix": {
        "command": { "a": {}, "b.threadPoolKeyOverride": "shared" },
        "threadpool": { "a": { "coreSize": 2, "maximumSize": 9 }, "group.coreSize": 4, "default.maxQueueSize": -1,
            "shared": { "maximumSize": 30, "allowMaximumSizeToDivergeFromCoreSize": true, "maxQueueSize": 50 } },
    }}));
    assert_eq!(setting(&config, "a", "bulkhead.maxConcurrentCalls"), 2);
    assert_eq!(setting(&config, "a", "bulkhead.maxWaitDuration"), 0);
    assert_eq!(
        setting(&config, "b", "bulkhead"),
        json!({ "maxConcurrentCalls": 30, "queueCapacity": 5, "maxWaitDuration": 1000 })
    );
    assert_eq!(setting(&config, "group", "bulkhead.maxConcurrentCalls"), 4);
    assert!(!config.declares("shared"));
}

#[test]
fn errors_name_the_property() {
    for (property, value) in [
        ("circuitBreaker.errorThresholdPercentage", json!(150)),
        ("circuitBreaker.requestVolumeThreshold", json!("many")),
        ("metrics.rollingStats.timeInMilliseconds", json!(4_000_000)),
        ("execution.isolation.strategy", json!("FIBER")),
    ] {
        let path = format!("hystrix.command.a.{property}");
        assert_error(json!({ &path: value }), &format!("{path}: got"));
    }
}
