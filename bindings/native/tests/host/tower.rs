//! The tower layers, around a hyper client and inside an axum router.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::routing::{any, get};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value as Json, json};
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tripline_native::http::{Cost, Permits};
use tripline_native::tower::{AnyError, ClientLayer, ServerLayer};
use tripline_native::{Counter, Error, Policy, State};

use crate::upstream::{Upstream, refusing};
use crate::{held, ms, policy, poll_once};

fn request<B>(method: &str, url: &str, body: B) -> Request<B> {
    Request::builder().method(method).uri(url).body(body).unwrap()
}

fn retrying() -> Policy {
    policy(json!({ "retry": { "waitDuration": 1 } }))
}

#[tokio::test]
async fn a_hyper_client_sends_a_cloned_body_again() {
    let upstream = Upstream::start(json!([503, "reset", 200])).await;
    let client = ClientLayer::new(retrying()).layer(Client::builder(TokioExecutor::new()).build_http());
    let response = client.oneshot(request("PUT", &upstream.url, Full::new(Bytes::from("seat 12A")))).await;
    assert_eq!(response.unwrap().status(), 200);
    assert_eq!(upstream.bodies(), ["seat 12A"; 3]);
}

#[tokio::test]
async fn a_post_is_sent_again_only_if_it_could_not_connect() {
    let ((dead, _port), upstream) = (refusing(), Upstream::start(json!(["reset"])).await);
    let client = ClientLayer::new(retrying()).layer(Client::builder(TokioExecutor::new()).build_http());
    for (url, expected) in [(&dead, (3, false)), (&upstream.url, (1, true))] {
        let error = client.clone().oneshot(request("POST", url, String::new())).await.unwrap_err();
        let Error::ServiceUnavailable(details) = error else { panic!("{error:?}") };
        assert_eq!((details.attempts(), details.may_have_executed()), expected);
    }
}

#[tokio::test]
async fn a_body_that_cannot_be_cloned_is_sent_once_unless_it_is_empty() {
    let upstream = Upstream::start(json!([503, 503, 200])).await;
    let client = ClientLayer::streamed(retrying(), Body::new)
        .layer(Client::builder(TokioExecutor::new()).build_http());
    for (body, status) in [(Body::from("upload"), 503), (Body::empty(), 200)] {
        assert_eq!(
            client.clone().oneshot(request("PUT", &upstream.url, body)).await.unwrap().status(),
            status
        );
    }
    assert_eq!(upstream.bodies(), ["upload", "", ""]);
}

#[tokio::test]
async fn of_ten_ready_clones_one_gets_the_last_slot_and_dropping_it_returns_that() {
    let policy = policy(json!({ "bulkhead": { "maxConcurrentCalls": 1 } }));
    let service =
        ClientLayer::streamed(policy.clone(), Body::new).layer(Router::new().fallback(pending::<()>));
    let mut clones = vec![service; 10];
    for clone in &mut clones {
        ServiceExt::<Request<Body>>::ready(clone).await.unwrap();
    }
    let mut calls: Vec<_> =
        clones.iter_mut().map(|clone| clone.call(request("GET", "/", Body::empty()))).collect();
    calls.retain_mut(|call| poll_once(call.as_mut()).is_pending());
    assert_eq!(calls.len(), 1);
    drop(calls);
    assert_eq!(held(&policy), (0, 0));
}

/// `Buffer` and `ConcurrencyLimit` panic if they are called before they are ready.
#[tokio::test]
async fn a_client_wraps_towers_own_layers_and_sees_through_their_boxed_errors() {
    let ((dead, _port), upstream) = (refusing(), Upstream::start(json!([503, 200])).await);
    let client = ServiceBuilder::new()
        .timeout(ms(60_000))
        .layer(ClientLayer::new(retrying()).boxed_errors())
        .concurrency_limit(1)
        .buffer(1)
        .service(Client::builder(TokioExecutor::new()).build_http());
    let response = client.clone().oneshot(request("GET", &upstream.url, String::new())).await;
    assert_eq!(response.unwrap().status(), 200);

    let error = client.oneshot(request("POST", &dead, String::new())).await.unwrap_err();
    let details = error.downcast_ref::<Error<AnyError>>().unwrap().details().unwrap();
    assert_eq!((details.attempts(), details.may_have_executed()), (3, false));
    assert!(details.cause().unwrap().is::<hyper_util::client::legacy::Error>());
}

#[tokio::test]
async fn only_the_resolver_can_say_that_a_host_is_unknown() {
    let resolver = service_fn(|_| {
        std::future::ready(Err::<std::iter::Empty<_>, _>(std::io::Error::other("no such host")))
    });
    let hyper = Client::builder(TokioExecutor::new()).build(HttpConnector::new_with_resolver(resolver));
    let post = || request("POST", "http://flights.invalid/", String::new());
    let error = ClientLayer::new(retrying()).layer(hyper).oneshot(post()).await.unwrap_err();
    assert_eq!(error.details().unwrap().attempts(), 3);

    let echo = service_fn(async |_| Err::<Response<String>, BoxError>("dns error".into()));
    let error = ClientLayer::new(retrying()).boxed_errors().layer(echo).oneshot(post()).await.unwrap_err();
    assert_eq!(error.details().unwrap().attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_answers_for_a_service_that_fails_with_a_boxed_error() {
    let service = ServiceBuilder::new()
        .layer(ServerLayer::new(retrying()))
        .timeout(ms(10))
        .service(Router::new().fallback(pending::<()>));
    assert_eq!(service.oneshot(request("GET", "/", Body::empty())).await.unwrap().status(), 503);
}

fn server(policy: &Policy) -> Router {
    Router::new()
        .route("/", get("hello"))
        .route("/hang", get(pending::<()>))
        .route("/broken", get((StatusCode::INTERNAL_SERVER_ERROR, "oops")))
        .layer(ServerLayer::new(policy.clone()))
}

/// The status, the error header, `Retry-After` and the body.
async fn visit(policy: &Policy, path: &str) -> Json {
    let (head, body) =
        server(policy).oneshot(request("GET", path, Body::empty())).await.unwrap().into_parts();
    let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap());
    let body = body.collect().await.unwrap().to_bytes();
    let body = match header("content-type") {
        Some("application/problem+json") => serde_json::from_slice(&body).unwrap(),
        _ => json!(String::from_utf8_lossy(&body)),
    };
    json!([head.status.as_u16(), header("x-tripline-error"), header("retry-after"), body])
}

#[tokio::test(start_paused = true)]
async fn a_server_answers_a_refusal_or_a_timeout_as_the_envoy_filter_does() {
    let policy = policy(json!({
        "rateLimiter": { "limitForPeriod": 3, "limitRefreshPeriod": "10s", "timeoutDuration": 0 },
        "timeLimiter": { "timeoutDuration": "1s" }, "circuitBreaker": {},
    }));
    assert_eq!(visit(&policy, "/").await, json!([200, null, null, "hello"]));
    assert_eq!(visit(&policy, "/broken").await, json!([500, null, null, "oops"]));
    let problem = json!({
        "title": "Gateway Timeout", "status": 504, "code": "TIMEOUT", "policy": "test", "attempts": 1, "mayHaveExecuted": true,
    });
    assert_eq!(visit(&policy, "/hang").await, json!([504, "TIMEOUT", null, problem]));
    assert_eq!(
        visit(&policy, "/").await.as_array().unwrap()[..3],
        [json!(429), json!("RATE_LIMITED"), json!("9")]
    );
    policy.transition_to(State::ForcedOpen).unwrap();
    assert_eq!(
        visit(&policy, "/").await.as_array().unwrap()[..2],
        [json!(503), json!("CIRCUIT_BREAKER_OPEN")]
    );
}

#[tokio::test]
async fn a_server_serves_the_fallback_for_a_failure_but_not_for_a_404() {
    let policy = policy(json!({ "fallback": { "status": 203, "body": "stale" } }));
    assert_eq!(visit(&policy, "/broken").await, json!([203, "UNKNOWN", null, "stale"]));
    assert_eq!(visit(&policy, "/absent").await, json!([404, null, null, ""]));
    assert_eq!(policy.counters()[Counter::SuccessfulFallbacks], 1);
}

#[tokio::test]
async fn a_clients_idempotency_key_does_not_make_a_server_run_its_handler_again() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let handler = async || (StatusCode::SERVICE_UNAVAILABLE, RUNS.fetch_add(1, SeqCst).to_string());
    let app = Router::new().route("/", any(handler)).layer(ServerLayer::new(retrying()));
    app.oneshot(Request::post("/").header("idempotency-key", "7").body(Body::empty()).unwrap())
        .await
        .unwrap();
    assert_eq!(RUNS.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_may_not_be_cancelled_runs_to_its_end_in_its_slot() {
    static ENDS: AtomicU32 = AtomicU32::new(0);
    let policy = policy(json!({ "timeLimiter": { "cancelRunningFuture": false }, "bulkhead": {} }));
    let handler = async || {
        tokio::time::sleep(ms(5_000)).await;
        ENDS.fetch_add(1, SeqCst);
    };
    let app = Router::new().route("/", any(handler)).layer(ServerLayer::new(policy.clone()));
    assert_eq!(app.oneshot(request("POST", "/", Body::empty())).await.unwrap().status(), 504);
    assert_eq!((ENDS.load(SeqCst), held(&policy)), (0, (1, 0)));
    tokio::time::sleep(ms(5_000)).await;
    assert_eq!((ENDS.load(SeqCst), held(&policy)), (1, (0, 0)));
}

#[tokio::test]
async fn the_refusal_of_a_proxys_client_layer_is_no_failure_of_its_server_layer() {
    let (outer, full) = (crate::guarded(), policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } })));
    let proxy = ServiceBuilder::new()
        .layer(ServerLayer::new(outer.clone()))
        .layer(ClientLayer::streamed(full.clone(), Body::new))
        .service(Router::new());
    assert_eq!(proxy.oneshot(request("GET", "/", Body::empty())).await.unwrap().status(), 502);
    assert_eq!((crate::window(&outer), full.counters()[Counter::RefusedByBulkhead]), ((0, 0), 1));
}

#[tokio::test]
async fn a_requests_extensions_say_what_it_takes_from_the_limiters() {
    let ten_an_hour = json!({ "limitForPeriod": 10, "limitRefreshPeriod": "1h" });
    let policy = policy(json!({ "rateLimiter": ten_an_hour, "costLimiter": ten_an_hour }));
    let request = Request::get("/").extension(Permits(3)).extension(Cost(8)).body(Body::empty()).unwrap();
    server(&policy).oneshot(request).await.unwrap();
    assert_eq!(
        (policy.snapshot().available_permissions, policy.snapshot().available_cost),
        (Some(7), Some(2))
    );
}
