//! Typed settings agree with the same keys in a file.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tripline::Settings;
use tripline::settings::{Budget, CircuitBreaker, Preset, Retry, TimeLimiter};

fn written(tree: Json) -> Settings {
    serde_json::from_value(tree).unwrap()
}

#[test]
fn a_builder_refines_a_preset_as_the_same_keys_in_a_file_do() {
    let minute = Duration::from_secs(60);
    type Refine = Box<dyn Fn(Settings) -> Settings>;
    let cases: [(Refine, Json); 8] = [
        (Box::new(|it| it.retry(Retry::new().max_attempts(5))), json!({ "retry": { "maxAttempts": 5 } })),
        // Three is the default, and still wins over a preset's number.
        (Box::new(|it| it.retry(Retry::new().max_attempts(3))), json!({ "retry": { "maxAttempts": 3 } })),
        (Box::new(|it| it.retry(Retry::new())), json!({ "retry": {} })),
        (
            Box::new(move |it| it.retry(Retry::new().wait_duration(minute).randomized_wait_factor(0.1))),
            json!({ "retry": { "waitDuration": "1m", "randomizedWaitFactor": 0.1 } }),
        ),
        (
            Box::new(|it| it.retry(Retry::new().budget(Budget::new().ratio(0.5)))),
            json!({ "retry": { "budget": { "ratio": 0.5 } } }),
        ),
        (
            Box::new(move |it| it.time_limiter(TimeLimiter::new().timeout_duration(minute))),
            json!({ "timeLimiter": { "timeoutDuration": "1m" } }),
        ),
        (
            Box::new(move |it| {
                it.time_limiter(TimeLimiter::new().timeout_duration(minute).total_duration(minute / 4))
            }),
            json!({ "timeLimiter": { "timeoutDuration": "1m", "totalDuration": "15s" } }),
        ),
        (
            Box::new(|it| it.circuit_breaker(CircuitBreaker::new().failure_rate_threshold(20.0))),
            json!({ "circuitBreaker": { "failureRateThreshold": 20 } }),
        ),
    ];
    for preset in Preset::ALL {
        for (refine, keys) in &cases {
            let mut tree = keys.clone();
            tree["preset"] = preset.as_str().into();
            assert_eq!(
                refine(Settings::from(*preset)).validate(),
                written(tree.clone()).validate(),
                "{tree}"
            );
        }
    }
}

#[test]
fn settings_inside_an_applications_own_config_are_checked_as_they_are_read() {
    let error = serde_json::from_value::<Settings>(json!({ "retry": { "maxAttempts": 0 } })).unwrap_err();
    assert!(error.to_string().contains("retry.maxAttempts"), "{error}");
}

#[test]
fn effective_settings_make_the_same_policy_again() {
    for preset in Preset::ALL {
        let effective = Settings::from(*preset).validate().unwrap();
        assert_eq!(Settings::from(effective.clone()).validate().unwrap(), effective);
    }
}
