//! Faults that the policy injects itself.

use serde_json::json;
use tripline::host::Ending;
use tripline::{ErrorCode, Event, Level, Topic};

use crate::host::{Host, OK, ms, read};
use crate::test;

#[test]
fn an_injected_error_takes_the_place_of_the_work_and_is_judged_as_its_status() {
    let mut host = Host::new(json!({ "chaos": { "errorRate": 100 }, "retry": {}, "circuitBreaker": {} }));
    let run = host.run(&[OK]);
    let failure = run.failure();
    assert_eq!((run.starts.len(), failure.attempts, host.snapshot().failed_calls), (0, 3, 3));
    assert_eq!(failure.message("api"), "api: gave up after 3 attempts (chaos injected a 503)");
}

#[test]
fn an_injected_status_that_is_no_failure_still_ends_the_call_with_an_error() {
    let mut host = Host::new(json!({ "chaos": { "errorRate": 100, "status": 404 }, "circuitBreaker": {} }));
    let failure = host.run(&[OK]).failure();
    assert_eq!(
        (failure.injected_status, failure.keeps_result, host.snapshot().failed_calls),
        (Some(404), false, 0)
    );
}

#[test]
fn an_injected_delay_counts_as_the_attempts_own_time() {
    let settings = |timeout| json!({ "chaos": { "delayRate": 100, "delay": 300 }, "timeLimiter": { "timeoutDuration": timeout } });
    let run = Host::new(settings(400)).run(&[OK]);
    assert_eq!((run.ending, run.starts), (Ending::Served, vec![300]));

    let mut host = Host::new(settings(200));
    let run = host.run(&[OK]);
    assert_eq!((run.failure().code, run.starts.len(), host.now), (ErrorCode::Timeout, 0, ms(200)));
}

#[test]
fn rates_are_percentages() {
    let mut host = Host::new(json!({ "chaos": { "errorRate": 25 } }));
    let failed = (0..4_000).filter(|_| host.run(&[OK]).ending != Ending::Served).count();
    assert!((900..1_100).contains(&failed), "{failed}");
    let error = read(json!({ "chaos": { "errorRate": 101 } })).unwrap_err().to_string();
    assert!(error.contains("chaos.errorRate") && error.contains("from 0 to 100"), "{error}");
}

#[test]
fn turning_it_on_is_logged_once() {
    let warnings = |host: &mut Host| -> Vec<Event> {
        host.events().into_iter().filter(|event| event.topic() == Topic::Warning).collect()
    };
    let mut host = Host::new(json!({ "chaos": { "errorRate": 1 } }));
    let line = warnings(&mut host)[0].log_line("api", "").unwrap();
    assert_eq!(
        (line.level, line.text.as_str()),
        (Level::Warn, "api: chaos is on: calls fail or are delayed on purpose")
    );
    let counts = [2, 0, 3].map(|rate| {
        host.reconfigure(json!({ "chaos": { "errorRate": rate } }));
        warnings(&mut host).len()
    });
    assert_eq!(counts, [0, 0, 1]);
}
