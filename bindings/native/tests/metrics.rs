//! The metrics, as the `metrics` crate's Prometheus exporter renders them.

use std::io;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tripline::config::{Config, Environment, Format};
use tripline::{ManualClock, State};
use tripline_native::metrics::Publisher;
use tripline_native::{Options, Registry};

fn config(yaml: &str) -> Config {
    Config::parse(yaml.as_bytes(), Format::Yaml, &Environment::default()).unwrap()
}

struct Exporter(Publisher, PrometheusRecorder);

impl Exporter {
    fn new() -> Self {
        Self(Publisher::new(), PrometheusBuilder::new().build_recorder())
    }

    fn assert_shows(&self, registry: &Registry, lines: &[&str]) -> String {
        metrics::with_local_recorder(&self.1, || self.0.publish(|| registry.readings()));
        let text = self.1.handle().render();
        for line in lines {
            assert!(text.lines().any(|it| it == *line), "{line} is not in\n{text}");
        }
        text
    }
}

#[test]
fn calls_of_every_key_show_under_the_name_and_a_second_scrape_adds_nothing() {
    let clock = ManualClock::new();
    let policies = config("policies: { users: { circuitBreaker: { slidingWindowSize: 1 } } }");
    let registry = Registry::with_options(policies, Options::new().clock(clock.clone()));
    for (key, is_well) in [("a", true), ("a", true), ("b", false), ("b", false)] {
        let policy = registry.get_keyed("users", key).unwrap();
        let result = policy.execute_blocking(|_| {
            clock.advance(Duration::from_millis(250));
            if is_well { Ok(()) } else { Err(io::Error::other("down")) }
        });
        assert_eq!(result.is_ok(), is_well);
    }

    let exporter = Exporter::new();
    for _ in 0..2 {
        let text = exporter.assert_shows(
            &registry,
            &[
                r#"resilience4j_circuitbreaker_state{name="users",state="open"} 1"#,
                r#"resilience4j_circuitbreaker_calls_seconds_count{name="users",kind="successful"} 2"#,
                r#"resilience4j_circuitbreaker_calls_seconds_sum{name="users",kind="successful"} 0.5"#,
                r#"resilience4j_circuitbreaker_slow_call_rate{name="users"} 0"#,
                r#"tripline_refusals_total{name="users",code="CIRCUIT_BREAKER_OPEN"} 1"#,
                r#"tripline_call_duration_seconds_bucket{name="users",le="0.1"} 0"#,
                r#"tripline_call_duration_seconds_bucket{name="users",le="0.25"} 3"#,
                "# TYPE tripline_refusals_total counter",
            ],
        );
        assert!(!text.contains("resilience4j_retry_calls_total"));
    }
}

#[test]
fn a_breaker_that_is_removed_while_open_stops_showing_as_open() {
    for after in ["policies: { other: {} }", "policies: { users: { retry: {} } }"] {
        let registry = Registry::new(config("policies: { users: { circuitBreaker: {} } }"));
        registry.get("users").unwrap().transition_to(State::Open).unwrap();
        let exporter = Exporter::new();
        exporter
            .assert_shows(&registry, &[r#"resilience4j_circuitbreaker_state{name="users",state="open"} 1"#]);
        registry.reload(config(after));
        exporter
            .assert_shows(&registry, &[r#"resilience4j_circuitbreaker_state{name="users",state="open"} 0"#]);
    }
}
