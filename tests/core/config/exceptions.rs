use tripline::{Ask, Kind, Nanos, Outcome, Policy};

use crate::*;

const OUTCOMES: [(&str, Outcome); 7] = [
    ("deadline", Outcome::of(Kind::Deadline)),
    ("timeout", Outcome::of(Kind::Timeout)),
    ("reset", Outcome::of(Kind::Transport)),
    ("404", Outcome::response(404)),
    ("500", Outcome::response(500)),
    ("503", Outcome::response(503)),
    ("Sold", Outcome::error("SoldOutException")),
];

/// The outcomes that a breaker with this record list counts as failures.
fn recorded(classes: &str) -> String {
    let config = read(json!({ "resilience4j.circuitbreaker.instances.a.recordExceptions": classes }));
    let fails = |(_, outcome): &&(&str, Outcome)| {
        let mut policy = Policy::new(config.get("a").unwrap().clone(), 1, Nanos::ZERO);
        let permit = policy.acquire(Ask::default(), Nanos::ZERO).unwrap();
        policy.record(permit, outcome, Nanos::ZERO);
        policy.snapshot(Nanos::ZERO).failed_calls == 1
    };
    OUTCOMES.iter().filter(fails).map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
}

#[test]
fn well_known_classes_stand_for_kinds_of_failure() {
    for (class, wanted) in [
        ("java.util.concurrent.TimeoutException", "deadline timeout"),
        ("java.net.ConnectException", "reset"),
        ("java.io.IOException", "timeout reset"),
        ("feign.RetryableException", "timeout reset"),
        ("org.springframework.web.client.HttpServerErrorException", "500 503"),
        ("org.springframework.web.client.HttpClientErrorException.NotFound", "404"),
        ("feign.FeignException$ServiceUnavailable", "503"),
        ("org.springframework.web.reactive.function.client.WebClientResponseException", "404 500 503"),
        ("org.springframework.web.client.RestClientException", "timeout reset 404 500 503"),
        ("java.lang.Exception", "deadline timeout reset 500 503 Sold"),
    ] {
        assert_eq!(recorded(class), wanted, "{class}");
    }
}

#[test]
fn a_class_that_cannot_be_mapped_keeps_the_default_failures() {
    assert_eq!(
        recorded("java.net.ConnectException, shop.TimeoutException"),
        "deadline timeout reset 500 503 Sold"
    );
}
