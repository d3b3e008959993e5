//! The whole decision that `record` gives, and a policy that drains.

use serde_json::{Value as Json, json};
use tripline::host::{Ending, Step};
use tripline::http::Resend;
use tripline::{Ask, Counter, ErrorCode, Nanos, Outcome};

use crate::host::{FAILURE, Host, OK, failure, ms, told_to_wait};
use crate::test;

/// The waits that a caller is told to make, if every attempt ends in `outcome`.
fn waits(host: &mut Host, mut ask: Ask, outcome: Outcome) -> Vec<u64> {
    let mut waits = Vec::new();
    loop {
        let permit = host.policy.acquire(ask, host.now).unwrap();
        assert_eq!(permit.attempt() as usize, waits.len() + 1);
        let Some(retry) = host.policy.record(permit, &outcome, host.now).retry else { return waits };
        waits.push(retry.delay().as_millis());
        host.now += retry.delay();
        ask.retry_of = Some(retry);
    }
}

fn waits_under(settings: Json, outcome: Outcome) -> Vec<u64> {
    waits(&mut Host::new(settings), Ask::default(), outcome)
}

#[test]
fn record_weighs_the_backoff_the_server_the_deadline_the_budget_and_the_breaker() {
    let retry = json!({ "maxAttempts": 4, "waitDuration": 100, "exponentialBackoffMultiplier": 2 });
    assert_eq!(waits_under(json!({ "retry": retry }), FAILURE), [100, 200, 400]);
    assert_eq!(waits_under(json!({ "retry": retry }), told_to_wait(429, 250)), [250, 250, 400]);
    assert_eq!(
        waits_under(json!({ "retry": retry, "timeLimiter": { "totalDuration": 500 } }), FAILURE),
        [100, 200]
    );
    assert_eq!(waits_under(json!({ "retry": { "budget": { "minRetries": 1 } } }), FAILURE), [500]);
    assert_eq!(
        waits_under(json!({ "retry": retry, "circuitBreaker": { "slidingWindowSize": 2 } }), FAILURE),
        [100]
    );
}

#[test]
fn record_offers_no_retry_of_a_success_a_404_or_a_write() {
    let mut host = Host::new(json!({ "retry": {} }));
    let write = Ask { resend: Some(Resend::IfUnsent), ..Ask::default() };
    for (ask, outcome) in [(Ask::default(), OK), (Ask::default(), Outcome::response(404)), (write, FAILURE)] {
        assert!(waits(&mut host, ask, outcome).is_empty(), "{outcome:?}");
    }
    assert_eq!(host.count(Counter::Retries), 0);
}

#[test]
fn with_jitter_callers_come_back_spread_above_the_servers_wait() {
    let mut host = Host::new(json!({ "retry": { "maxAttempts": 2, "jitter": "full" } }));
    let waits: Vec<u64> =
        (0..200).flat_map(|_| waits(&mut host, Ask::default(), told_to_wait(429, 10_000))).collect();
    let (least, most) = (*waits.iter().min().unwrap(), *waits.iter().max().unwrap());
    assert!((10_000..10_200).contains(&least) && (11_800..=12_000).contains(&most), "{least} to {most}");
}

#[test]
fn jitter_never_pushes_a_servers_wait_past_the_deadline() {
    let settings = json!({ "retry": { "maxAttempts": 2, "jitter": "full" }, "timeLimiter": { "totalDuration": 10_100 } });
    let mut host = Host::new(settings);
    assert!((0..50).all(|_| waits(&mut host, Ask::default(), told_to_wait(429, 10_000)).len() == 1));
}

#[test]
fn a_draining_policy_refuses_new_calls_and_retries_but_serves_those_that_wait() {
    let mut host =
        Host::new(json!({ "retry": {}, "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 5 } }));
    let mut retrying = host.running();
    assert_eq!(host.finish(&mut retrying, FAILURE), Step::Sleep);
    let mut running = host.running();
    let mut waiting = host.queued();

    host.policy.drain();
    assert_eq!(host.run(&[OK]).failure().message("api"), "api: the policy is draining");
    assert_eq!(failure(host.poll(&mut retrying)).code, ErrorCode::ServiceUnavailable);
    assert_eq!(failure(host.finish(&mut running, FAILURE)).attempts, 1);
    assert!(matches!(host.serve(&mut waiting), Some(Step::Start(_))));
    assert_eq!((host.finish(&mut waiting, OK), host.now), (Step::End(Ending::Served), Nanos::ZERO));
    assert!(host.policy.acquire(Ask::default(), ms(1)).is_err());
}
