//! Mistakes that are common in libraries of this kind, as a service would meet them.

use std::future::pending;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use http::{Request, Response};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tripline_native::tower::ClientLayer;
use tripline_native::{Error, ErrorCode, Policy, Reason, State};

use crate::{DOWN, OK, Reply, ms, policy, poll_once};

async fn answer_after(policy: Policy, millis: u64, reply: Reply) -> Result<(), Error<&'static str>> {
    let work = async |_| {
        sleep(ms(millis)).await;
        reply
    };
    policy.execute(work).await
}

#[tokio::test(start_paused = true)]
async fn of_a_crowd_at_the_end_of_the_open_wait_only_the_probes_pass() {
    let policy = policy(json!({ "circuitBreaker": { "permittedNumberOfCallsInHalfOpenState": 2 } }));
    policy.transition_to(State::Open).unwrap();
    assert!(answer_after(policy.clone(), 0, OK).await.is_err());
    sleep(ms(60_001)).await;
    let calls: JoinSet<_> = (0..500).map(|_| answer_after(policy.clone(), 5, OK)).collect();
    assert_eq!((calls.join_all().await.iter().flatten().count(), policy.state()), (2, State::Closed));
}

#[tokio::test(start_paused = true)]
async fn cancellations_neither_add_to_a_run_of_failures_nor_end_it() {
    let policy = policy(json!({ "circuitBreaker": { "consecutiveFailures": 5 } }));
    for reply in [OK; 100].into_iter().chain([DOWN; 4]) {
        assert_eq!(answer_after(policy.clone(), 0, reply).await.is_ok(), reply.is_ok());
    }
    for _ in 0..20 {
        timeout(ms(1), answer_after(policy.clone(), 5, OK)).await.unwrap_err();
    }
    assert_eq!(answer_after(policy.clone(), 0, DOWN).await, Err(Error::Inner("down")));
    assert_eq!(policy.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn a_call_from_before_the_breaker_opened_is_not_taken_for_a_probe() {
    let policy = policy(json!({ "circuitBreaker": {
        "consecutiveFailures": 1, "waitDurationInOpenState": 100, "permittedNumberOfCallsInHalfOpenState": 1,
        "automaticTransitionFromOpenToHalfOpenEnabled": true,
    }}));
    answer_after(policy.clone(), 0, OK).await.unwrap();
    let calls = [(200, OK), (300, DOWN), (1, DOWN)];
    let calls: JoinSet<_> =
        calls.map(|(millis, reply)| answer_after(policy.clone(), millis, reply)).into_iter().collect();
    calls.join_all().await;
    assert_eq!((policy.state(), policy.snapshot().buffered_calls), (State::HalfOpen, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_a_rate_limit_all_run_in_order_a_period_apart() {
    let policy = policy(json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": "1m" } }));
    let start = Instant::now();
    let call = async |policy: Policy, start: Instant, number: u64| {
        policy.execute(async |_| Reply::Ok((number, start.elapsed().as_secs()))).await.unwrap()
    };
    let calls: JoinSet<_> = (0..6).map(|number| call(policy.clone(), start, number)).collect();
    assert_eq!(calls.join_all().await, [0, 1, 2, 3, 4, 5].map(|number| (number, number)));
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_a_month_or_without_end_does_not_fire_early() {
    let (policy, start) = (policy(json!({ "timeLimiter": { "timeoutDuration": "720h" } })), Instant::now());
    for (total, hours) in [(Duration::MAX, 720), (Duration::from_secs(1 << 33), 1_440)] {
        let error = policy.call().total_duration(total).execute(|_| pending::<Reply>()).await.unwrap_err();
        assert_eq!((error.code(), start.elapsed().as_secs()), (ErrorCode::Timeout, hours * 3_600));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_sleep_past_its_deadline() {
    let policy =
        policy(json!({ "retry": { "waitDuration": 400 }, "timeLimiter": { "totalDuration": "1s" } }));
    let (start, error) = (Instant::now(), answer_after(policy, 900, DOWN).await.unwrap_err());
    let details = error.details().unwrap();
    assert_eq!(
        (start.elapsed(), details.reason(), details.cause()),
        (ms(900), Reason::NoTimeLeft, Some(&"down"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_one_request_was_told_of_holds_back_the_next() {
    static SENT: Mutex<Vec<Instant>> = Mutex::new(Vec::new());
    let server = service_fn(async |_: Request<String>| {
        let mut sent = SENT.lock().unwrap();
        sent.push(Instant::now());
        let status = if sent.len() == 2 { 429 } else { 200 };
        Response::builder().status(status).header("retry-after", "10").body(String::new())
    });
    let client = ClientLayer::new(policy(json!({ "retry": { "retryAfterScope": "policy" } }))).layer(server);
    let send = || client.clone().oneshot(Request::default());
    send().await.unwrap();
    let mut told = pin!(send());
    assert!(poll_once(told.as_mut()).is_pending());
    sleep(ms(1_000)).await;
    assert_eq!(send().await.unwrap().status(), 200);
    let sent = SENT.lock().unwrap();
    assert!(sent[2] - sent[1] >= ms(10_000));
}
