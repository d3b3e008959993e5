//! Reading one policy's settings: defaults, presets, durations, limits and errors.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tripline::settings::{CircuitBreaker, Retry, parse_duration};
use tripline::{Nanos, Settings, Value};

use crate::host::{ms, read};
use crate::test;

fn effective(written: Json) -> Json {
    serde_json::to_value(read(written).unwrap().to_value()).unwrap()
}

/// Checks the keys that `expected` has; a null stands for a key or a part that is absent.
#[track_caller]
fn assert_holds(actual: &Json, expected: &Json) {
    match expected.as_object() {
        Some(keys) => keys.iter().for_each(|(key, value)| assert_holds(&actual[key], value)),
        None => assert_eq!(actual, expected),
    }
}

fn error(written: Json) -> String {
    read(written).unwrap_err().to_string()
}

#[test]
fn an_absent_part_is_off_and_an_empty_one_has_the_defaults() {
    assert_eq!(effective(json!({})), json!({}));
    let parts =
        json!({ "circuitBreaker": {}, "retry": true, "timeLimiter": {}, "bulkhead": {}, "rateLimiter": {} });
    let defaults = json!({
        "circuitBreaker": {
            "slidingWindowType": "COUNT_BASED", "slidingWindowSize": 100, "minimumNumberOfCalls": 100,
            "failureRateThreshold": 50, "slowCallRateThreshold": 100, "slowCallDurationThreshold": 60_000,
            "waitDurationInOpenState": 60_000, "permittedNumberOfCallsInHalfOpenState": 10,
        },
        "retry": { "maxAttempts": 3, "waitDuration": 500, "maxRetryAfter": 60_000, "budget": null },
        "timeLimiter": { "timeoutDuration": 1_000, "totalDuration": null, "cancelRunningFuture": true },
        "bulkhead": { "maxConcurrentCalls": 25, "maxWaitDuration": 0, "queueCapacity": 1_000 },
        "rateLimiter": { "limitForPeriod": 50, "limitRefreshPeriod": 1_000, "timeoutDuration": 5_000 },
    });
    assert_holds(&effective(parts), &defaults);
}

#[test]
fn a_total_duration_alone_sets_no_attempt_timeout() {
    assert_eq!(
        effective(json!({ "timeLimiter": { "totalDuration": "9s" } }))["timeLimiter"]["timeoutDuration"],
        Json::Null
    );
}

#[test]
fn the_presets_have_their_documented_values() {
    for (preset, window, rate, open, attempts, wait, timeout) in
        [("aggressive", 5, 30, 5_000, 2, 500, 5_000), ("conservative", 20, 70, 30_000, 5, 2_000, 30_000)]
    {
        let expected = json!({
            "circuitBreaker": { "slidingWindowSize": window, "failureRateThreshold": rate, "waitDurationInOpenState": open },
            "retry": { "maxAttempts": attempts, "waitDuration": wait, "enableExponentialBackoff": true, "exponentialBackoffMultiplier": 2 },
            "timeLimiter": { "timeoutDuration": timeout },
        });
        assert_holds(&effective(json!({ "preset": preset })), &expected);
    }
    let standard = json!({
        "circuitBreaker": {
            "slidingWindowSize": 20, "failureRateThreshold": 50, "waitDurationInOpenState": 10_000,
            "minimumNumberOfCalls": 10, "slowCallRateThreshold": 80, "slowCallDurationThreshold": 5_000,
            "permittedNumberOfCallsInHalfOpenState": 3,
        },
        "retry": { "maxAttempts": 5, "waitDuration": 200, "maxWaitDuration": 5_000, "jitter": "equal" },
        "timeLimiter": { "timeoutDuration": null, "totalDuration": 30_000 },
    });
    assert_holds(&effective(json!({ "preset": "standard" })), &standard);
}

#[test]
fn written_keys_override_a_preset_and_false_drops_a_part() {
    let written =
        json!({ "circuitBreaker": { "slidingWindowSize": 50 }, "preset": "standard", "retry": false });
    let expected =
        json!({ "circuitBreaker": { "slidingWindowSize": 50, "minimumNumberOfCalls": 10 }, "retry": null });
    assert_holds(&effective(written), &expected);
}

#[test]
fn a_preset_does_not_mask_a_written_factor_or_cap() {
    let retry = json!({ "randomizedWaitFactor": 0.1, "exponentialMaxWaitDuration": "20s" });
    let expected = json!({ "enableRandomizedWait": true, "jitter": null, "maxWaitDuration": 20_000 });
    assert_holds(&effective(json!({ "preset": "standard", "retry": retry }))["retry"], &expected);
}

#[test]
fn keys_and_values_are_read_as_people_write_them() {
    let loose = json!({
        "circuit-breaker": { "sliding_window_type": "time-based", "SlidingWindowSize": "30" },
        "retry": { "retry-statuses": "503, 4XX", "enableExponentialBackoff": "yes" },
    });
    let strict = json!({
        "circuitBreaker": { "slidingWindowType": "TIME_BASED", "slidingWindowSize": 30 },
        "retry": { "retryStatuses": [503, "4xx"], "enableExponentialBackoff": true },
    });
    assert_eq!(effective(loose), effective(strict));
}

#[test]
fn durations_are_read_in_every_documented_form() {
    for (text, millis) in [
        ("10s", 10_000),
        ("1.5s", 1_500),
        ("500ms", 500),
        ("1m30s", 90_000),
        (" 2 h ", 7_200_000),
        ("PT10S", 10_000),
        ("P1DT0.25S", 86_400_250),
        ("250", 250),
        ("0", 0),
    ] {
        assert_eq!(parse_duration(text), Some(ms(millis)), "{text}");
    }
    assert_eq!(parse_duration("99999999999999999999d"), Some(Nanos::NEVER));
    for text in ["", "s", "-1s", "1.s", "1,5s", "10x", "1s5", "P1M", "PT", "NaN"] {
        assert_eq!(parse_duration(text), None, "{text}");
    }
}

#[test]
fn a_bad_value_is_named_with_its_path_and_what_is_allowed() {
    assert_eq!(
        error(json!({ "retry": { "maxAttempts": 0 } })),
        "retry.maxAttempts: got 0, but it must be a whole number from 1 to 1000"
    );
    for (part, key, value, shown, allowed) in [
        ("retry", "maxAttempts", json!(2.5), "2.5", "a whole number"),
        ("retry", "waitDuration", json!(-1), "-1", "a duration"),
        ("retry", "waitDuration", json!("soon\n"), r#""soon\n""#, "a duration"),
        ("retry", "jitter", json!("some"), r#""some""#, "none, full, equal, decorrelated"),
        ("retry", "retryStatuses", json!([503, 600]), "600", "from 100 to 599"),
        ("retry", "randomizedWaitFactor", json!(1), "1", "below 1"),
        ("circuitBreaker", "failureRateThreshold", json!(150), "150", "at most 100"),
        ("circuitBreaker", "failureRateThreshold", json!("NaN"), r#""NaN""#, "at most 100"),
        ("circuitBreaker", "waitDurationInOpenState", json!(0), "0", "at least 1ms"),
        ("rateLimiter", "limitRefreshPeriod", json!([]), "a list", "a duration"),
        ("timeLimiter", "cancelRunningFuture", json!("maybe"), r#""maybe""#, "true or false"),
        ("fallback", "contentType", json!("a\r\nb"), r#""a\r\nb""#, "printable ASCII"),
    ] {
        let message = error(json!({ part: { key: value } }));
        assert!(message.starts_with(&format!("{part}.{key}: got {shown}")), "{message}");
        assert!(message.contains(allowed), "{message}");
    }
}

#[test]
fn an_unknown_key_gets_the_nearest_right_one() {
    for (written, path, help) in [
        (json!({ "retry": { "maxAtempts": 3 } }), "retry.maxAtempts", r#"did you mean "maxAttempts"?"#),
        (json!({ "retry": { "budget": { "ration": 1 } } }), "retry.budget.ration", r#""ratio""#),
        (json!({ "timeLimiter": { "timeout": 3 } }), "timeLimiter.timeout", r#""timeoutDuration""#),
        (json!({ "breaker": {} }), "breaker", r#""circuitBreaker""#),
        (json!({ "maxAttempts": 3 }), "maxAttempts", "inside retry"),
        (json!({ "hedge": { "zzz": 3 } }), "hedge.zzz", "delay, percentile"),
    ] {
        let error = read(written).unwrap_err();
        assert_eq!(error.path(), path);
        assert!(error.problem().contains(help), "{error}");
    }
}

#[test]
fn a_key_in_two_spellings_or_a_tree_of_the_wrong_shape_is_an_error() {
    assert!(error(json!({ "retry": { "maxAttempts": 2, "max-attempts": 5 } })).contains("written twice"));
    assert!(error(json!({ "retry": 3 })).starts_with("retry: got 3"));
    assert!(error(json!([])).starts_with("settings: got a list"));
    assert!(error(json!({ "preset": "fast" })).ends_with("standard, patient, llm, aggressive, conservative"));
}

#[test]
fn each_limit_is_allowed_and_one_more_is_refused_by_name() {
    let sized =
        |kind, size| json!({ "circuitBreaker": { "slidingWindowType": kind, "slidingWindowSize": size } });
    let limits: [(&dyn Fn(u32) -> Json, u32); 3] = [
        (&|size| sized("COUNT_BASED", size), 1_000_000),
        (&|size| sized("TIME_BASED", size), 3_600),
        (&|attempts| json!({ "retry": { "maxAttempts": attempts } }), 1_000),
    ];
    for (written, limit) in limits {
        assert!(read(written(limit)).is_ok());
        assert!(error(written(limit + 1)).contains(&limit.to_string()));
    }
}

#[test]
fn a_tree_that_is_too_deep_or_too_large_is_refused() {
    let nested = |depth| serde_json::from_str::<Value>(&("[".repeat(depth) + &"]".repeat(depth)));
    assert!(nested(64).is_ok());
    assert!(nested(65).unwrap_err().to_string().contains("limit of 64"));
    let large = serde_json::from_value::<Value>("x".repeat(4 << 20).into());
    assert!(large.unwrap_err().to_string().contains("limit of 4 MiB"));
}

#[test]
fn builders_are_checked_like_files() {
    let retry = Retry::new().wait_duration(Duration::from_secs(2)).retry_statuses([503]);
    assert_eq!(
        Settings::new().retry(retry).validate(),
        read(json!({ "retry": { "waitDuration": "2s", "retryStatuses": [503] } }))
    );

    let breaker = CircuitBreaker::new().failure_rate_threshold(f64::NAN);
    assert_eq!(
        Settings::new().circuit_breaker(breaker).validate().unwrap_err().path(),
        "circuitBreaker.failureRateThreshold"
    );
    assert_eq!(
        Settings::new().retry(Retry::new().retry_statuses([42])).validate().unwrap_err().path(),
        "retry.retryStatuses"
    );
}
