//! A policy that only reports what it would have done.

use serde_json::{Value as Json, json};
use tripline::host::{Attempt, Ending, Step};
use tripline::{Counter, ErrorCode, Event, Nanos, ShadowAction, State};

use crate::host::{FAILURE, Host, OK, ms, overlay};
use crate::test;

fn shadow(settings: Json) -> Host {
    Host::new(overlay(settings, json!({ "mode": "shadow" })))
}

fn reports(host: &mut Host) -> Vec<(ShadowAction, ErrorCode)> {
    let report = |event| if let Event::Shadow { action, code } = event { Some((action, code)) } else { None };
    host.events().into_iter().filter_map(report).collect()
}

#[test]
fn a_call_that_would_be_refused_runs_and_teaches_the_breaker_nothing() {
    let mut host = shadow(json!({ "circuitBreaker": { "slidingWindowSize": 2 } }));
    for outcome in [FAILURE, FAILURE, OK] {
        let run = host.run(&[outcome]);
        assert_eq!((run.ending, run.starts.len()), (Ending::Served, 1));
    }
    host.report(&[OK]);
    assert_eq!(reports(&mut host), [(ShadowAction::Reject, ErrorCode::CircuitBreakerOpen); 2]);
    assert_eq!(
        (host.state(), host.count(Counter::ShadowRejections), host.count(Counter::RefusedByBreaker)),
        (State::Open, 2, 0)
    );
}

#[test]
fn a_failure_is_not_retried_and_chaos_injects_nothing() {
    let mut host = shadow(json!({ "retry": {}, "chaos": { "errorRate": 100 } }));
    let run = host.run(&[FAILURE, OK]);
    assert_eq!((run.ending, run.starts.len()), (Ending::Served, 1));
    assert_eq!(reports(&mut host), [(ShadowAction::Retry, ErrorCode::ServiceUnavailable)]);
}

#[test]
fn a_timeout_is_reported_when_it_falls_due_and_the_work_goes_on() {
    let mut host = shadow(json!({ "timeLimiter": {}, "bulkhead": {} }));
    let (mut call, step) = host.begin();
    assert_eq!(step, Step::Start(Attempt { number: 1, expires_at: Nanos::NEVER }));
    assert_eq!((host.wake(&mut call), host.now), (Step::Wait, ms(1_000)));
    assert_eq!(reports(&mut host), [(ShadowAction::Timeout, ErrorCode::Timeout)]);
    assert_eq!(host.at(9_000).finish(&mut call, OK), Step::End(Ending::Served));
    assert_eq!(host.snapshot().concurrent_calls, 0);
}

#[test]
fn no_call_waits_and_only_those_past_the_queue_are_reported() {
    let mut host = shadow(json!({
        "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 },
    }));
    let _running = [host.running(), host.running(), host.running()];
    assert_eq!(reports(&mut host), [(ShadowAction::Reject, ErrorCode::BulkheadFull)]);

    let mut host = shadow(json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": "1s" } }));
    let _running = [host.running(), host.running(), host.running()];
    assert_eq!(reports(&mut host), [(ShadowAction::Reject, ErrorCode::RateLimited)]);
}
