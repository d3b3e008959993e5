//! Ordinary Rust that has to compile, and the glue that a service should not have to write.

use std::io;

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::routing::get;
use axum::{Extension, Router};
use serde_json::json;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tripline_native::config::Config;
use tripline_native::http::Http;
use tripline_native::tower::{ClientLayer, ServerLayer};
use tripline_native::{Error, ErrorCode, Hints, Outcome, Policy, Priority, Registry, Settings, State};

use crate::upstream::Upstream;
use crate::{DOWN, OK, Reply, guarded, policy, settings, window};

#[tokio::test]
async fn the_question_mark_passes_on_a_boxed_error_with_its_cause() {
    async fn with_anyhow(policy: &Policy) -> anyhow::Result<u32> {
        Ok(policy
            .execute(async |_| Err(anyhow::Error::from(io::Error::other("root")).context("loading")))
            .await?)
    }
    async fn with_box(policy: &Policy) -> Result<u32, BoxError> {
        Ok(policy.execute(async |_| Err::<_, BoxError>(io::Error::other("root").into())).await?)
    }
    let chain = |error: anyhow::Error| error.chain().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(
        chain(with_anyhow(&guarded()).await.unwrap_err()),
        ["test: gave up after 3 attempts", "loading", "root"]
    );
    assert_eq!(chain(with_anyhow(&policy(json!({}))).await.unwrap_err()), ["loading", "root"]);
    assert!(with_box(&guarded()).await.unwrap_err().source().unwrap().is::<io::Error>());
}

#[tokio::test]
async fn work_may_borrow_a_connection_mutably_in_a_spawned_task() {
    struct Connection(u32);
    impl Connection {
        async fn query(&mut self, sql: &str) -> Reply<usize> {
            tokio::task::yield_now().await;
            self.0 += 1;
            if self.0 < 3 { Err("down") } else { Ok(sql.len()) }
        }
    }
    let task = tokio::spawn(async {
        let (policy, mut connection, sql) = (guarded(), Connection(0), String::from("SELECT 1"));
        let rows =
            policy.execute_mut(&mut connection, async |connection, _| connection.query(&sql).await).await;
        (rows, connection.0)
    });
    assert_eq!(task.await.unwrap(), (Ok(8), 3));
}

#[test]
fn settings_can_be_part_of_an_applications_config_or_come_from_another_policy() {
    #[derive(serde::Deserialize)]
    struct App {
        upstream: Settings,
    }
    let app: App = serde_json::from_value(json!({ "upstream": { "retry": { "maxAttempts": 7 } } })).unwrap();
    let copy = Policy::new("copy", Policy::new("first", app.upstream).unwrap().settings()).unwrap();
    assert_eq!(copy.settings().retry.as_ref().unwrap().max_attempts, 7);
    assert_eq!(Outcome::success().hints, Hints::NONE);
}

#[tokio::test]
async fn http_judges_work_that_reads_the_body() {
    let (policy, upstream) = (guarded(), Upstream::start(json!([503, 200])).await);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let call = policy
        .call()
        .classify(Http)
        .execute(|_| async { client.get(&upstream.url).send().await?.error_for_status()?.text().await });
    assert_eq!((call.await.unwrap().as_str(), window(&policy)), ("", (2, 1)));
}

#[tokio::test]
async fn a_classifier_that_follows_the_work_needs_no_type_annotation() {
    let policy = guarded();
    let result = policy.execute_classified(
        |_| async { Err::<(), _>(io::Error::from(io::ErrorKind::StorageFull)) },
        |result| match result {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Some(Outcome::success()),
            _ => None,
        },
    );
    assert!(matches!(result.await, Err(Error::Inner(_))));
    assert_eq!(window(&policy), (1, 0));
}

#[tokio::test]
async fn a_layer_protects_a_service_that_is_not_http() {
    let policy = guarded();
    let echo = ClientLayer::new(policy.clone()).layer(service_fn(|n: u32| async move { io::Result::Ok(n) }));
    assert_eq!(echo.oneshot(1).await.unwrap(), 1);

    #[derive(Clone)]
    struct Lookup;
    let broken = service_fn(async |_: Lookup| Err::<(), BoxError>("down".into()));
    let error = ClientLayer::any_request(policy.clone()).boxed_errors().layer(broken).oneshot(Lookup).await;
    assert_eq!((error.unwrap_err().code(), window(&policy)), (ErrorCode::ServiceUnavailable, (4, 3)));
}

#[tokio::test]
async fn the_server_layer_stacks_with_axums_own_middleware() {
    async fn authorise(mut request: Request, next: Next) -> axum::response::Response {
        request.extensions_mut().insert("ada");
        next.run(request).await
    }
    let policy = guarded();
    let app = Router::new().route("/", get(async |Extension(user): Extension<&'static str>| user)).layer(
        ServiceBuilder::new().layer(ServerLayer::new(policy.clone())).layer(middleware::from_fn(authorise)),
    );
    assert_eq!(app.oneshot(Request::new(Body::empty())).await.unwrap().status(), 200);
    assert_eq!(window(&policy), (1, 0));
}

async fn status(app: &Router, header: (&str, &str)) -> u16 {
    let request = Request::get("/").header(header.0, header.1).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_keyed_server_layer_limits_each_tenant_by_itself() {
    let once =
        json!({ "rateLimiter": { "limitForPeriod": 1, "limitRefreshPeriod": "1h", "timeoutDuration": 0 } });
    let registry = Registry::new(Config::from_settings([("api", settings(once))]).unwrap());
    let tenant = |head: &http::request::Parts| Some(head.headers.get("x-tenant")?.to_str().ok()?.to_owned());
    assert!(ServerLayer::keyed(&registry, "absent", tenant).is_err());
    let app =
        Router::new().route("/", get("ok")).layer(ServerLayer::keyed(&registry, "api", tenant).unwrap());

    let mut seen = Vec::new();
    for header in [("x-tenant", "a"), ("x-tenant", "b"), ("x-tenant", "a"), ("other", "1"), ("other", "2")] {
        seen.push(status(&app, header).await);
    }
    assert_eq!(seen, [200, 200, 429, 200, 429]);
}

#[tokio::test]
async fn a_server_layer_keeps_the_last_permits_from_requests_of_low_priority() {
    let policy = policy(
        json!({ "rateLimiter": { "limitForPeriod": 5, "limitRefreshPeriod": "1h", "timeoutDuration": 0 } }),
    );
    let layer = ServerLayer::new(policy)
        .priority(|head| if head.headers.contains_key("x-batch") { Priority::Low } else { Priority::Normal });
    let app = Router::new().route("/", get("ok")).layer(layer);
    let mut seen = Vec::new();
    for name in ["x-batch"; 5].into_iter().chain(["x-user"]) {
        seen.push(status(&app, (name, "1")).await);
    }
    assert_eq!(seen, [200, 200, 200, 200, 429, 200]);
}

#[tokio::test]
async fn a_handler_can_return_a_policys_error() {
    let policy = guarded();
    let inner = policy.clone();
    let handler =
        async move || inner.execute(async |_| Err::<(), _>(io::Error::other("password=hunter2"))).await;
    let app = Router::new().route("/", get(handler));
    for (state, code) in [(State::Closed, "SERVICE_UNAVAILABLE"), (State::Open, "CIRCUIT_BREAKER_OPEN")] {
        policy.transition_to(state).unwrap();
        let response = app.clone().oneshot(Request::new(Body::empty())).await.unwrap();
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers()["x-tripline-error"], code);
        let body = axum::body::to_bytes(response.into_body(), 1_000).await.unwrap();
        assert!(!String::from_utf8_lossy(&body).contains("hunter2"));
    }
}

#[test]
fn retries_and_timeouts_work_on_an_executor_that_is_not_tokio() {
    let policy = policy(json!({ "retry": { "waitDuration": 5 }, "timeLimiter": { "timeoutDuration": 50 } }));
    let call = policy.execute(async |attempt| match attempt.number() {
        1 => DOWN,
        2 => std::future::pending().await,
        _ => OK,
    });
    assert_eq!(futures::executor::block_on(call), Ok(()));
}
