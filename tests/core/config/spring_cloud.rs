//! The keys of Spring Cloud, its Gateway and Zuul, and configs that serve their own name.

use crate::*;

const TIMEOUT: &str = "timeLimiter.timeoutDuration";
const CAP: &str = "bulkhead.maxConcurrentCalls";

fn with_breakers(mut keys: Json) -> Config {
    keys["resilience4j.circuitbreaker.instances"] = json!({ "a": {}, "b": {} });
    keys["resilience4j.timelimiter.instances"] = json!({ "a.timeoutDuration": "4s", "alone": {} });
    read(keys)
}

#[test]
fn spring_cloud_gives_every_breaker_a_time_limit() {
    assert_eq!(setting(&with_breakers(json!({})), "b", TIMEOUT), Json::Null);
    let feign = "spring.cloud.openfeign.circuitbreaker.enabled";
    let config = with_breakers(json!({ feign: true }));
    assert_eq!([setting(&config, "a", TIMEOUT), setting(&config, "b", TIMEOUT)], [4000, 1000]);
    assert_notice(&config, feign, "have it too: b");
    let config =
        with_breakers(json!({ feign: true, "resilience4j.timelimiter.configs.default.timeoutDuration": 9 }));
    assert_eq!(setting(&config, "b", TIMEOUT), 9);
}

#[test]
fn the_time_limit_is_turned_off_for_all_breakers_or_by_name() {
    let limits = |keys| {
        let config = with_breakers(json!({ "spring.cloud.circuitbreaker.resilience4j": keys }));
        json!(["a", "b", "alone"].map(|name| setting(&config, name, TIMEOUT)))
    };
    assert_eq!(limits(json!({ "disable-time-limiter": true })), json!([null, null, 1000]));
    assert_eq!(limits(json!({ "disableTimeLimiterMap.a": true })), json!([null, 1000, 1000]));
    assert_eq!(
        limits(json!({ "disableTimeLimiter": true, "disableTimeLimiterMap.a": false })),
        json!([4000, null, 1000])
    );
}

#[test]
fn a_key_without_a_counterpart_or_with_a_bad_value_gets_a_notice() {
    for (key, value, words) in [
        ("spring.cloud.circuitbreaker.resilience4j.disableThreadPool", json!(true), "no counterpart"),
        ("spring.cloud.circuitbreaker.resilience4j.enabled", json!(false), "still apply"),
        ("spring.cloud.circuitbreaker.resilience4j.disableTimeLimiter", json!("${OFF}"), "is not set"),
        ("spring.cloud.loadbalancer.retry.enabled", json!(true), "is ignored"),
        ("spring.cloud.gateway.httpclient.response-timeout", json!("5s"), "not carried over"),
    ] {
        assert_notice(&with_breakers(json!({ key: value })), key, words);
    }
}

#[test]
fn gateways_filters_become_the_routes_policy() {
    let config = read(json!({
        "resilience4j.circuitbreaker.configs.default.slidingWindowSize": 7,
        "spring.cloud.gateway.routes": [
            { "id": "orders", "filters": [
                "StripPrefix=1",
                { "name": "CircuitBreaker", "args": { "name": "shop", "statusCodes": [500, "NOT_FOUND"], "fallbackUri": "forward:/x" } },
                { "name": "Retry", "args": { "retries": 2, "statuses": "TOO_MANY_REQUESTS", "methods": "GET,POST",
                    "backoff": { "firstBackoff": "10ms", "maxBackoff": "50ms", "factor": 3 } } },
                { "name": "RequestRateLimiter" },
            ] },
            { "id": "news", "filters": ["Retry=4,BAD_GATEWAY"] },
            { "id": "broken", "filters": ["Retry=many"] },
        ],
    }));
    for (key, value) in [
        ("circuitBreaker.slidingWindowSize", json!(7)),
        ("circuitBreaker.failureStatuses", json!([500, 404])),
        ("retry.maxAttempts", json!(3)),
        ("retry.retryStatuses", json!([429, "5xx"])),
        ("retry.retryMethods", json!(["GET", "POST"])),
        ("retry.waitDuration", json!(10)),
        ("retry.maxWaitDuration", json!(50)),
        ("retry.exponentialBackoffMultiplier", json!(3)),
        (TIMEOUT, json!(1000)),
    ] {
        assert_eq!(setting(&config, "shop", key), value, "{key}");
    }
    assert_eq!(setting(&config, "news", "retry.maxAttempts"), 5);
    assert_notice(&config, "spring.cloud.gateway.routes[0].filters[1]", "fallbackUri");
    assert_notice(&config, "spring.cloud.gateway.routes[0].filters[3]", "rate limiter");
    assert_notice(&config, "spring.cloud.gateway.routes[2].filters[0].args.retries", "got \"many\"");
}

#[test]
fn gateways_routes_read_the_same_as_properties_and_a_later_list_replaces_them() {
    let routes = "spring.cloud.gateway.server.webflux.routes";
    let first = json!({
        format!("{routes}[0].id"): "a",
        format!("{routes}[0].filters[0].name"): "Retry",
        format!("{routes}[0].filters[0].args.retries"): "1",
    });
    assert_eq!(setting(&read(first.clone()), "a", "retry.maxAttempts"), 2);
    let config = read(json!([first, { routes: [{ "id": "b", "filters": ["CircuitBreaker=c"] }] }]));
    assert_eq!(config.policies().map(|(name, _)| name).collect::<Vec<_>>(), ["c"]);
    let everywhere = read(json!({ "spring.cloud.gateway.default-filters": ["Retry=1"] }));
    assert_eq!(setting(&everywhere, "any", "retry.maxAttempts"), 2);
}

#[test]
fn zuul_isolates_with_its_own_semaphores() {
    let semaphores = "execution.isolation.semaphore.maxConcurrentRequests";
    let config = read(json!({
        "zuul": { "semaphore.max-semaphores": 500, "eureka.orders.semaphore.maxSemaphores": 40, "retryable": true },
        "hystrix.command": { "default": { semaphores: 5 }, "pay": { semaphores: 6 }, "news": {} },
    }));
    assert_eq!(["any", "news", "orders", "pay"].map(|name| setting(&config, name, CAP)), [500, 500, 40, 6]);
    assert_notice(&config, &format!("hystrix.command.default.{semaphores}"), "is ignored");
    assert_notice(&config, "zuul.retryable", "not carried over");

    let with_pools = |zuul| read(json!({ "zuul": zuul, "hystrix.threadpool.default.coreSize": 30 }));
    assert_eq!(setting(&with_pools(json!({ "routes.a.path": "/a/**" })), "a", CAP), 100);
    assert_eq!(setting(&with_pools(json!({ "ribbon-isolation-strategy": "thread" })), "a", CAP), 30);
}

#[test]
fn zuuls_default_timeout_covers_ribbons_tries() {
    let config = read(
        json!({ "zuul.semaphore.maxSemaphores": 1, "slow.ribbon": { "ReadTimeout": 9000, "MaxAutoRetries": 2 } }),
    );
    assert_eq!([setting(&config, "any", TIMEOUT), setting(&config, "slow", TIMEOUT)], [4000, 60_000]);
}

#[test]
fn a_hystrix_breaker_has_no_rule_for_slow_calls() {
    let config =
        read(json!({ "hystrix.command.a.execution.isolation.thread.timeoutInMilliseconds": 600_000 }));
    let breaker = config.get("a").unwrap().circuit_breaker.clone().unwrap();
    assert_eq!(breaker.slow_call_duration_threshold, tripline::config::NEVER_SLOW);
    assert_eq!(config.notices(), []);
}

#[test]
fn a_config_without_an_instance_serves_its_own_name() {
    let config = read(json!({ "resilience4j": {
        "retry.configs": { "default.maxAttempts": 2, "slow.maxAttempts": 5, "base.maxAttempts": 6 },
        "retry.instances.a.baseConfig": "base",
        "bulkhead.configs": { "default.maxConcurrentCalls": 3, "a.maxConcurrentCalls": 4 },
    }}));
    assert_eq!(["other", "slow", "base"].map(|name| setting(&config, name, "retry.maxAttempts")), [2, 5, 6]);
    assert_eq!(["slow", "base", "a"].map(|name| setting(&config, name, CAP)), [3, 3, 4]);
    assert!(config.declares("slow") && !config.declares("base"));
}
