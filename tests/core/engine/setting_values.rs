//! The edges of single settings: the forms that a value may take, and what is filled in beside it.

use serde_json::{Value as Json, json};
use tripline::settings::{Fallback, parse_duration};
use tripline::{Nanos, Settings, Value};

use crate::host::read;
use crate::test;

/// The effective value at a JSON pointer.
fn effective(written: Json, pointer: &str) -> Json {
    json!(read(written).unwrap().to_value()).pointer(pointer).cloned().unwrap_or_default()
}

fn is_refused(part: &str, key: &str, value: Json) -> bool {
    read(json!({ part: { key: value } })).is_err_and(|error| error.path() == format!("{part}.{key}"))
}

#[test]
fn a_flag_may_be_a_word_or_zero_or_one() {
    let flag = |value: Json| effective(json!({ "retry": { "idempotent": value } }), "/retry/idempotent");
    assert_eq!([json!(1), json!("1"), json!(" On ")].map(flag), [true; 3]);
    assert_eq!([json!(0), json!("0"), json!("false"), json!("No"), json!("off")].map(flag), [false; 5]);
    assert!(is_refused("retry", "idempotent", json!(2)));
}

#[test]
fn a_number_in_text_keeps_its_sign_and_its_fraction() {
    let written = json!({ "retry": { "randomizedWaitFactor": "+0.25" } });
    assert_eq!(effective(written, "/retry/randomizedWaitFactor"), 0.25);
    assert!(is_refused("retry", "maxAttempts", json!("-3")));
}

#[test]
fn text_that_was_parsed_as_a_number_or_a_flag_is_still_text() {
    let body = |value: Json| effective(json!({ "fallback": { "body": value } }), "/fallback/body");
    assert_eq!([json!(0), json!(false)].map(body), ["0", "false"]);
}

#[test]
fn units_below_a_millisecond_are_read() {
    assert_eq!(["250us", "250ns"].map(parse_duration), [Some(Nanos(250_000)), Some(Nanos(250))]);
}

#[test]
fn a_threshold_of_zero_is_refused() {
    assert!(is_refused("circuitBreaker", "failureRateThreshold", json!(0)));
}

#[test]
fn a_timed_transition_leads_only_to_open_or_closed() {
    assert!(is_refused("circuitBreaker", "transitionToStateAfterWaitDuration", json!("HALF_OPEN")));
}

#[test]
fn a_fallbacks_header_cannot_break_the_response() {
    for headers in [json!({ "": "1" }), json!({ "x: y": "1" }), json!({ "x": "1\r\nset-cookie: a" })] {
        assert!(is_refused("fallback", "headers", headers.clone()), "{headers}");
    }
}

#[test]
fn an_adaptive_range_may_be_one_limit_but_not_upside_down() {
    let from = |min: u32| read(json!({ "bulkhead": { "adaptive": { "minLimit": min, "maxLimit": 5 } } }));
    assert!(from(5).is_ok());
    assert_eq!(from(6).unwrap_err().path(), "bulkhead.adaptive.minLimit");
}

#[test]
fn any_key_in_two_spellings_is_an_error() {
    let error = read(json!({ "retry": { "waitDuration": 2, "wait-duration": 5 } })).unwrap_err();
    assert_eq!(error.path(), "retry.waitDuration");
}

#[test]
fn a_part_that_is_left_blank_keeps_the_presets() {
    assert_eq!(effective(json!({ "preset": "standard", "retry": null }), "/retry/waitDuration"), 200);
}

#[test]
fn a_presets_limits_rise_to_a_written_timeout_or_wait_but_written_ones_do_not() {
    for (part, first, limit) in
        [("timeLimiter", "timeoutDuration", "totalDuration"), ("retry", "waitDuration", "maxWaitDuration")]
    {
        let limit_of =
            |keys| effective(json!({ "preset": "standard", part: keys }), &format!("/{part}/{limit}"));
        assert_eq!(limit_of(json!({ first: "1m" })), 60_000, "{limit}");
        assert_eq!(limit_of(json!({ first: "1m", limit: "2s" })), 2_000, "{limit}");
    }
}

#[test]
fn the_effective_settings_show_what_a_multiplier_turned_on() {
    let written = json!({ "circuitBreaker": { "exponentialBackoffMultiplier": 2 } });
    assert_eq!(effective(written, "/circuitBreaker/enableExponentialBackoff"), true);
}

#[test]
fn a_hedge_without_a_delay_follows_the_95th_percentile() {
    let percentile = |hedge| effective(json!({ "hedge": hedge }), "/hedge/percentile");
    assert_eq!([json!({}), json!({ "delay": 50 })].map(percentile), [json!(95), Json::Null]);
}

#[test]
fn an_integer_beyond_64_bits_is_still_a_number() {
    use serde::Deserialize;
    use serde::de::value::{Error, I128Deserializer, U128Deserializer};

    let huge = (1u128 << 100) as f64;
    assert_eq!(Value::deserialize(U128Deserializer::<Error>::new(1 << 100)), Ok(Value::Number(huge)));
    assert_eq!(Value::deserialize(I128Deserializer::<Error>::new(-1 << 100)), Ok(Value::Number(-huge)));
}

#[test]
fn a_number_in_text_is_read_as_yaml_writes_it() {
    for text in ["0o14", "0b1100", "0xC", "1_2", "1200000000000e-11"] {
        assert_eq!(
            effective(json!({ "retry": { "maxAttempts": text } }), "/retry/maxAttempts"),
            12,
            "{text}"
        );
    }
    assert!(is_refused("retry", "maxAttempts", json!("0xC.0")));
}

#[test]
fn a_class_of_statuses_that_does_not_exist_is_refused() {
    assert!(is_refused("retry", "retryStatuses", json!(["6xx"])));
}

#[test]
fn a_fallback_has_at_most_a_hundred_headers() {
    let headers = |count| (0..count).map(|n| (format!("x-{n}"), "1")).collect::<Json>();
    assert_eq!([100, 101].map(|count| is_refused("fallback", "headers", headers(count))), [false, true]);
}

#[test]
fn a_header_that_is_set_in_code_is_checked_like_a_written_one() {
    let mut fallback = Fallback::new();
    fallback.headers.push(("x".into(), "1\r\nset-cookie: a".into()));
    assert!(Settings::new().fallback(fallback).validate().is_err());
}
