//! Shadow mode, injected faults and draining.

use std::future::pending;
use std::sync::mpsc::channel;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::{Request, StatusCode};
use serde_json::json;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tripline_native::tower::ServerLayer;
use tripline_native::{Counter, Error, ErrorCode, State, Topic};

use crate::upstream::Upstream;
use crate::{DOWN, OK, Reply, manual, middleware, ms, policy, window};

#[tokio::test(start_paused = true)]
async fn in_shadow_mode_every_call_runs_once_untouched_and_the_policy_says_what_it_would_have_done() {
    let policy = policy(json!({
        "mode": "shadow", "retry": {}, "timeLimiter": { "timeoutDuration": "1s" },
        "circuitBreaker": { "consecutiveFailures": 2 }, "fallback": {},
    }));
    let (sender, events) = channel();
    policy.on(Topic::Shadow, move |event| sender.send(format!("{event:?}")).unwrap());
    let heard = || events.try_iter().collect::<String>();
    let mut runs = 0;

    let failed =
        policy.execute_blocking_or(|_| DOWN.inspect_err(|_| runs += 1), |_| panic!("the fallback ran"));
    assert_eq!((failed, runs), (Err(Error::Inner("down")), 1));
    assert!(heard().contains("Retry"));

    let slow = policy.execute(async |_| {
        sleep(ms(5_000)).await;
        OK
    });
    assert_eq!((slow.await, policy.state()), (Ok(()), State::Open));
    assert!(heard().contains("Timeout"));

    let app = Router::new().route("/", get(StatusCode::BAD_GATEWAY)).layer(ServerLayer::new(policy.clone()));
    let response = app.oneshot(Request::new(Body::empty())).await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers().get("x-tripline-error")), (502, None));
    assert!(heard().contains("Reject"));
}

#[test]
fn chaos_fails_attempts_in_place_of_the_work_and_delays_others() {
    let (policy, _) =
        manual(json!({ "chaos": { "errorRate": 100, "status": 503 }, "retry": {}, "circuitBreaker": {} }));
    let error = policy.execute_blocking(|_| -> Reply { panic!("the work ran") }).unwrap_err();
    assert_eq!((error.code(), window(&policy)), (ErrorCode::ServiceUnavailable, (3, 3)));

    let (policy, clock) = manual(json!({ "chaos": { "delayRate": 100, "delay": "2s" } }));
    let started = policy.execute_blocking(|_| Reply::Ok(tripline_native::Clock::now(&clock).as_secs()));
    assert_eq!(started, Ok(2));
}

#[tokio::test]
async fn chaos_reaches_its_share_of_a_clients_requests() {
    let upstream = Upstream::start(json!(vec![200; 100])).await;
    let (policy, _) =
        manual(json!({ "chaos": { "errorRate": 30 }, "circuitBreaker": { "initialState": "METRICS_ONLY" } }));
    let client = middleware::client(&policy);
    let mut served = 0;
    for _ in 0..100 {
        served += usize::from(
            client.get(&upstream.url).send().await.is_ok_and(|response| response.status() == 200),
        );
    }
    assert!((55..85).contains(&served), "{served}");
    assert_eq!((upstream.bodies().len(), window(&policy)), (served, (100, 100 - served as u32)));
}

#[tokio::test(start_paused = true)]
async fn draining_refuses_new_calls_starts_no_retry_and_ends_with_the_last_call() {
    let policy = policy(json!({ "retry": { "waitDuration": "1h" }, "circuitBreaker": {} }));
    policy.execute(async |_| OK).await.unwrap();
    let spawn = |takes, reply: Reply| {
        let policy = policy.clone();
        let work = async move || {
            sleep(ms(takes)).await;
            reply
        };
        tokio::spawn(async move { policy.execute(|_| work()).await.is_ok() })
    };
    let calls = [spawn(300, OK), spawn(200, DOWN), spawn(0, DOWN)];
    sleep(ms(10)).await;

    let start = Instant::now();
    assert!(policy.drain(ms(60_000)).await);
    assert!((ms(290)..ms(320)).contains(&start.elapsed()), "{:?}", start.elapsed());
    let ends: Vec<_> = futures::future::join_all(calls).await.into_iter().flatten().collect();
    assert_eq!(ends, [true, false, false]);
    let refused = policy.execute(async |_| -> Reply { panic!("it ran") }).await.unwrap_err();
    assert_eq!(refused.to_string(), "test: the policy is draining");
    assert_eq!(policy.counters()[Counter::FailedAttempts], 2);
}

#[tokio::test(start_paused = true)]
async fn draining_gives_up_at_its_timeout() {
    let policy = policy(json!({}));
    let hung = policy.clone();
    tokio::spawn(async move { hung.execute(|_| pending::<Reply>()).await });
    yield_now().await;
    let start = Instant::now();
    assert_eq!((policy.drain(ms(500)).await, start.elapsed()), (false, ms(500)));
}
