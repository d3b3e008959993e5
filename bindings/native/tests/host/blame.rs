//! Only the upstream's own faults count against it, and no way of giving up hides them.

use std::future::pending;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::Context;
use axum::Router;
use axum::body::Body;
use axum::routing::get;
use fastrand::Rng;
use http::{Request, StatusCode};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;
use tripline_native::tower::ServerLayer;
use tripline_native::{Counter, Error, ErrorCode, Policy, State, WorkError, detachable};

use crate::upstream::serve;
use crate::{DOWN, OK, Reply, guarded, held, manual, middleware, ms, policy, window};

#[tokio::test(start_paused = true)]
async fn futures_that_are_dropped_when_abnormally_slow_open_the_breaker() {
    for (patience, state) in [(3_000, State::Open), (50, State::Closed)] {
        let policy = guarded();
        for _ in 0..10 {
            timeout(ms(patience), policy.execute(|_| pending::<Reply>())).await.unwrap_err();
        }
        assert_eq!(policy.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn no_mix_of_cancellations_deadlines_and_mistakes_opens_a_healthy_upstreams_breaker() {
    let seed = fastrand::u64(..);
    let mut rng = Rng::with_seed(seed);
    let policy = guarded();
    for _ in 0..2_000 {
        let (latency, patience) = (ms(rng.u64(20..60)), ms(rng.u64(0..40)));
        let answer = async || {
            sleep(latency).await;
            io::Result::Ok(())
        };
        match rng.u8(..6) {
            0 => drop(timeout(patience, policy.execute(|_| answer())).await),
            1 => drop(policy.call().deadline(Instant::now() + patience).execute(|_| answer()).await),
            2 => drop(policy.call().total_duration(patience).execute(|_| answer()).await),
            3 => drop(policy.execute(|_| timeout(patience, answer())).await),
            4 => drop(policy.execute(|_| tokio::net::TcpStream::connect("no port")).await),
            _ => policy.execute(|_| answer()).await.unwrap(),
        }
        assert_eq!(policy.snapshot().failed_calls, 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_earlier_of_the_calls_deadline_and_the_policys_counts() {
    let policy = policy(json!({ "timeLimiter": { "totalDuration": "2s" } }));
    for (deadline, expected) in [(500, 500), (9_000, 2_000)] {
        let start = Instant::now();
        let error =
            policy.call().deadline(start + ms(deadline)).execute(|_| pending::<Reply>()).await.unwrap_err();
        assert_eq!((error.code(), start.elapsed()), (ErrorCode::Timeout, ms(expected)));
    }
    let late =
        policy.call().deadline(Instant::now() - ms(1)).execute(async |_| -> Reply { panic!("it ran") });
    assert_eq!(late.await.unwrap_err().code(), ErrorCode::Timeout);
}

#[tokio::test]
async fn an_answer_that_arrived_during_a_stall_of_the_process_is_read_before_the_timeout() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (asked, is_asked) = tokio::sync::oneshot::channel();
    let (stalled, is_stalled) = std::sync::mpsc::channel();
    let server = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        assert!(io::Read::read(&mut socket, &mut [0; 1_024]).unwrap() > 0);
        asked.send(()).unwrap();
        is_stalled.recv().unwrap();
        io::Write::write_all(&mut socket, b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
    });
    let policy = policy(json!({
        "timeLimiter": { "timeoutDuration": "2s" }, "circuitBreaker": { "slowCallDurationThreshold": "2s" },
    }));
    let call = tokio::spawn(middleware::client(&policy).get(url).send());
    is_asked.await.unwrap();
    stalled.send(()).unwrap();
    server.join().unwrap();
    std::thread::sleep(ms(2_500));

    assert_eq!(call.await.unwrap().unwrap().status(), 200);
    assert_eq!((window(&policy), policy.snapshot().slow_calls), ((1, 0), 0));
}

#[test]
fn a_panic_in_blocking_work_is_a_failure_and_is_not_retried() {
    let policy = guarded();
    for _ in 0..3 {
        catch_unwind(AssertUnwindSafe(|| policy.execute_blocking(|_| -> Reply { panic!("a bug") })))
            .unwrap_err();
    }
    assert_eq!((window(&policy), policy.counters()[Counter::Retries]), ((3, 3), 0));
}

#[tokio::test]
async fn a_handler_that_panics_opens_the_breaker_but_a_panic_beside_a_call_does_not() {
    let policy = guarded();
    let beside = policy.clone();
    let task = tokio::spawn(async move {
        tokio::join!(beside.execute(|_| pending::<Reply>()), async { panic!("elsewhere in the task") })
    });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(window(&policy), (0, 0));

    let handler = async || -> () { panic!("a bug") };
    let app = Router::new().route("/", get(handler)).layer(ServerLayer::new(policy.clone()));
    for _ in 0..10 {
        assert!(tokio::spawn(app.clone().oneshot(Request::new(Body::empty()))).await.unwrap_err().is_panic());
    }
    assert_eq!((policy.state(), held(&policy)), (State::Open, (0, 0)));
}

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error("the lookup failed")]
    Hidden(#[from] Error<io::Error>),
    #[error(transparent)]
    Transparent(Error<io::Error>),
    #[error("the upstream says: {0}")]
    Quoted(Error<io::Error>, #[source] io::Error),
}

/// The runs of the work under two policies, and the outer one's window.
fn nest<E: WorkError<Form>, Form>(inner: &Policy, wrap: fn(Error<io::Error>) -> E) -> (u32, (u32, u32)) {
    let outer = guarded();
    let mut runs = 0;
    let mut work = || {
        runs += 1;
        Err::<(), _>(io::Error::other("down"))
    };
    assert!(outer.execute_blocking(|_| inner.execute_blocking(|_| work()).map_err(wrap)).is_err());
    (runs, window(&outer))
}

#[test]
fn a_nested_policys_error_is_found_through_any_wrapper_that_has_it_as_a_source() {
    let gives_up = policy(json!({ "retry": { "waitDuration": 0 } }));
    let refuses = policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } }));
    for (inner, expected) in [(&gives_up, (3, (1, 1))), (&refuses, (0, (0, 0)))] {
        assert_eq!(nest(inner, AppError::Hidden), expected);
        assert_eq!(nest(inner, AppError::Transparent), expected);
        assert_eq!(nest(inner, io::Error::other), expected);
        assert_eq!(nest(inner, tower::BoxError::from), expected);
        assert_eq!(nest(inner, Arc::new), expected);
        assert_eq!(nest(inner, |error| Err::<(), _>(error).context("in a lookup").unwrap_err()), expected);
    }
}

#[test]
fn a_real_failure_whose_message_quotes_a_refusal_counts() {
    let refuses = policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } }));
    assert_eq!(nest(&refuses, |error| AppError::Quoted(error, io::Error::other("down"))).1, (3, 3));
}

#[tokio::test]
async fn a_refusal_by_an_inner_layer_is_no_failure_of_the_outer_one() {
    let outer = guarded();
    let full = policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } }));
    let app = Router::new()
        .route("/report", get("report").route_layer(ServerLayer::new(full.clone())))
        .layer(ServerLayer::new(outer.clone()));
    for _ in 0..10 {
        let response =
            app.clone().oneshot(Request::get("/report").body(Body::empty()).unwrap()).await.unwrap();
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers()["x-tripline-error"], "BULKHEAD_FULL");
    }
    assert_eq!((window(&outer), full.counters()[Counter::RefusedByBulkhead]), ((0, 0), 10));
}

#[tokio::test]
async fn layers_in_a_server_and_its_client_do_not_multiply_their_attempts() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let handler = async || (StatusCode::BAD_GATEWAY, RUNS.fetch_add(1, SeqCst).to_string());
    let [in_client, outer, inner] = [(); 3].map(|()| guarded());
    let app = Router::new()
        .route("/", get(handler))
        .layer(ServerLayer::new(inner))
        .layer(ServerLayer::new(outer.clone()));

    let response = middleware::client(&in_client).get(serve(app).await).send().await.unwrap();

    assert_eq!(response.status(), 502);
    assert_eq!(response.headers()["x-tripline-error"], "SERVICE_UNAVAILABLE");
    assert_eq!((RUNS.load(SeqCst), window(&outer), window(&in_client)), (3, (1, 1), (1, 1)));
}

#[tokio::test]
async fn a_policy_around_a_protected_client_does_not_multiply_its_attempts() {
    let upstream = crate::upstream::Upstream::start(json!([503, 503, 503])).await;
    let (outer, client) = (guarded(), middleware::client(&guarded()));
    let response = outer.execute(|_| client.get(&upstream.url).send()).await.unwrap();
    assert_eq!((response.status().as_u16(), upstream.bodies().len(), window(&outer)), (503, 3, (1, 1)));
}

#[test]
fn blocking_work_that_succeeds_after_its_timeout_is_not_run_again() {
    let (policy, clock) =
        manual(json!({ "retry": {}, "circuitBreaker": {}, "timeLimiter": {}, "bulkhead": {} }));
    for calls in 1..=2 {
        let mut commits = 0;
        let result = policy.execute_blocking(|_| {
            clock.advance(ms(1_500));
            commits += 1;
            Reply::Ok("committed")
        });
        assert_eq!((commits, result), (1, Ok("committed")));
        assert_eq!((window(&policy), held(&policy)), ((calls, calls), (0, 0)));
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_goes_on_and_succeeds_before_its_retry_ends_the_call() {
    let policy = policy(json!({
        "retry": { "waitDuration": "5s" }, "circuitBreaker": {}, "bulkhead": {},
        "timeLimiter": { "timeoutDuration": "1s", "cancelRunningFuture": false },
    }));
    let start = Instant::now();
    let result = policy.execute(|attempt| {
        let number = attempt.number();
        detachable(async move {
            sleep(ms(2_000)).await;
            Reply::Ok(number)
        })
    });
    assert_eq!((result.await, start.elapsed()), (Ok(1), ms(2_000)));
    assert_eq!((window(&policy), held(&policy)), ((1, 1), (0, 0)));
}

#[test]
fn the_idempotency_key_is_the_same_in_every_attempt_of_a_call_and_in_no_other_call() {
    let mut keys = Vec::new();
    // The same seed and clock must not give the same key.
    for (policy, _) in [(); 2].map(|()| manual(json!({ "retry": {} }))) {
        for _ in 0..2 {
            let mut of_call = Vec::new();
            let _ = policy.execute_blocking(|attempt| {
                of_call.push(attempt.idempotency_key());
                if attempt.number() < 3 { DOWN } else { OK }
            });
            assert_eq!(of_call, vec![of_call[0].clone(); 3]);
            assert!(of_call[0].len() == 36 && !keys.contains(&of_call[0]), "{of_call:?}");
            keys.push(of_call.remove(0));
        }
    }
}
