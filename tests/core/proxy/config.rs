//! What the filter's config may say.

use tripline::http::parse_grpc_timeout;
use tripline::proxy::router::RetriedStatuses;

use super::*;

#[test]
fn a_config_that_a_proxy_cannot_honour_is_refused_with_its_path() {
    let fleet = r#""fleet": {"cluster": "redis"},"#;
    let shared = r#""rateLimiter": {"scope": "fleet"}"#;
    for (top, policy, path) in [
        ("", shared.to_owned(), "pay.rateLimiter.scope"),
        (fleet, format!(r#"{shared}, "proxy": {{"key": "clientAddress"}}"#), "pay.rateLimiter.scope"),
        (r#""fleet": {},"#, String::new(), "fleet.cluster"),
        (r#""fleet": {"cluster": "redis", "namspace": "a"},"#, String::new(), "fleet.namspace"),
        ("", r#""proxy": {"match": ["other"]}"#.to_owned(), "pay.proxy.match"),
        ("", r#""proxy": {"match": ["a*b"]}"#.to_owned(), "policies.pay.proxy.match"),
        ("", r#""proxy": {"key": "tenant"}"#.to_owned(), "policies.pay.proxy.key"),
        ("", r#""proxy": {"key": {"header": "x y"}}"#.to_owned(), "policies.pay.proxy.key.header"),
    ] {
        let json = format!(r#"{{{top} "policies": {{"other": {{}}, "pay": {{{policy}}}}}}}"#);
        assert_eq!(read_config(&json).unwrap_err().path(), path, "{json}");
    }
    assert!(read_config(&format!(r#"{{{fleet} "policies": {{"pay": {{{shared}}}}}}}"#)).is_ok());
}

#[test]
fn the_defaults_can_match_every_request_that_no_other_policy_does() {
    let json =
        r#"{"policies": {"default": {"proxy": {"match": ["*"]}}, "pay": {"proxy": {"match": ["pay.*"]}}}}"#;
    let selector = read_config(json).unwrap().selector;
    let select = |route: &str, cluster: &str| selector.select(route.as_bytes(), || cluster.into());
    assert_eq!(
        [select("", ""), select("pay.v2", "x"), select("x", "pay")],
        ["default", "pay", "pay"].map(Some)
    );
}

#[test]
fn without_the_gate_an_unsafe_request_is_retried_only_on_statuses_that_executed_nothing() {
    let settings = settings(r#"{"retry": {"retryStatuses": [429, 503], "notExecutedStatuses": [429]}}"#);
    let lists = [true, false].map(|is_repeatable| RetriedStatuses::new(&settings, is_repeatable));
    assert_eq!(
        lists.each_ref().map(|list| (list.http.as_str(), list.grpc.as_str())),
        [("429,503", "resource-exhausted,unavailable"), ("429", "resource-exhausted")]
    );
}

#[test]
fn a_grpc_timeout_is_a_number_and_a_unit() {
    let millis = |text: &str| parse_grpc_timeout(text.as_bytes()).map(Nanos::as_millis);
    assert_eq!(["2H", "2M", "2S", "2m", "2000u"].map(millis), [7_200_000, 120_000, 2_000, 2, 2].map(Some));
    assert_eq!(["", "m", "5", "-5m", "5s"].map(millis), [None; 5]);
}
