//! Fail-over: futures, threads, streams, registries and reqwest.

use std::future::pending;
use std::io;
use std::sync::{Arc, Mutex, mpsc};

use axum::extract::Request;
use futures::{StreamExt, stream};
use http::{HeaderName, HeaderValue};
use serde_json::{Value as Json, json};
use tripline_native::config::{Config, Environment, Format};
use tripline_native::reqwest::{ClientWithMiddleware, Endpoint};
use tripline_native::{Counter, Error, ErrorCode, Failover, ManualClock, Options, Registry, State, Topic};

use crate::upstream::{Upstream, refusing, serve};
use crate::{DOWN, OK, Reply, held, ms, poll_once, settings};

const TARGETS: [(&str, &str); 2] = [("eu", "eu"), ("us", "us")];

fn pair(json: Json) -> Failover<&'static str> {
    Failover::new("api", TARGETS, settings(json)).unwrap()
}

#[allow(clippy::redundant_allocation, reason = "a fail-over hands out its targets in an `Arc`")]
fn only_us(target: Arc<&'static str>) -> Reply<&'static str> {
    if *target == "us" { Ok("us") } else { Err("down") }
}

#[test]
fn every_call_is_served_before_and_after_the_bad_targets_breaker_opens() {
    let api =
        pair(json!({ "circuitBreaker": { "consecutiveFailures": 2 }, "retry": { "waitDuration": "1h" } }));
    let mut visits = Vec::new();
    for _ in 0..5 {
        let served = api.execute_blocking(|target, attempt| {
            visits.push(format!("{}{}", attempt.target_name().unwrap(), attempt.number()));
            only_us(target)
        });
        assert_eq!(served, Ok("us"));
    }
    assert_eq!(visits.join(" "), "eu1 us2 eu1 us2 us1 us1 us1");
    assert_eq!(api.policy("eu").unwrap().state(), State::Open);
}

#[test]
fn an_unsafe_call_moves_on_only_if_it_never_left() {
    let api = pair(json!({ "retry": {} }));
    for (kind, expected) in [(io::ErrorKind::ConnectionRefused, 2), (io::ErrorKind::ConnectionReset, 1)] {
        let mut attempts = 0;
        let _ = api.call().idempotent(false).execute_blocking(|target, _| {
            attempts += 1;
            only_us(target).map_err(|_| io::Error::from(kind))
        });
        assert_eq!(attempts, expected, "{kind}");
    }
}

#[test]
fn when_every_target_refuses_the_error_has_each_cause_and_the_earliest_wait() {
    let limit = json!({ "limitForPeriod": 1, "limitRefreshPeriod": "10s", "timeoutDuration": 0 });
    let parts = settings(json!({ "circuitBreaker": {}, "rateLimiter": limit }));
    let api =
        Failover::with_options("api", TARGETS, parts, Options::new().clock(ManualClock::new())).unwrap();
    api.policy("eu").unwrap().transition_to(State::Open).unwrap();
    api.execute_blocking(|_, _| OK).unwrap();

    let error = api.execute_blocking(|_, _| OK).unwrap_err();
    assert_eq!(
        error.to_string(),
        "api: every target refused the call (eu: the circuit breaker is open; us: the rate limit is reached)"
    );
    let details = error.details().unwrap();
    assert_eq!(details.retry_after(), Some(ms(10_000)));
    let causes: Vec<_> = details.causes().iter().map(|cause| (cause.target(), cause.code())).collect();
    assert_eq!(causes, [("eu", ErrorCode::CircuitBreakerOpen), ("us", ErrorCode::RateLimited)]);
}

#[tokio::test(start_paused = true)]
async fn a_hung_target_times_out_and_gives_its_slot_back() {
    let api = pair(json!({ "timeLimiter": { "timeoutDuration": "1s" }, "bulkhead": {}, "retry": {} }));
    let start = tokio::time::Instant::now();
    let task = tokio::spawn({
        let api = api.clone();
        async move {
            api.execute(async |target, _| if *target == "eu" { pending().await } else { only_us(target) })
                .await
        }
    });
    assert_eq!(task.await.unwrap(), Ok("us"));
    assert_eq!(start.elapsed().as_secs(), 1);
    assert_eq!(["eu", "us"].map(|name| held(&api.policy(name).unwrap())), [(0, 0); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_attempt_is_hedged_at_another_target() {
    let api = pair(json!({ "hedge": { "delay": "50ms" }, "bulkhead": {} }));
    let call = api.call().idempotent(true);
    let served =
        call.execute(async |target, _| if *target == "eu" { pending().await } else { only_us(target) }).await;
    assert_eq!(served, Ok("us"));
    assert_eq!(held(&api.policy("eu").unwrap()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_a_slot_when_every_target_is_full_and_a_dropped_one_frees_its_own() {
    let api = pair(json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 } }));
    let mut hung: Vec<_> = (0..2).map(|_| Box::pin(api.execute(|_, _| pending::<Reply>()))).collect();
    assert!(hung.iter_mut().all(|call| poll_once(call.as_mut()).is_pending()));
    let mut waiting = Box::pin(api.execute(async |target, _| Reply::Ok(*target)));
    assert!(poll_once(waiting.as_mut()).is_pending());
    assert_eq!(held(&api.policy("eu").unwrap()), (1, 1));

    hung.clear();
    assert_eq!(waiting.await, Ok("eu"));
}

#[tokio::test(start_paused = true)]
async fn a_stream_fails_over_until_its_first_item_and_holds_its_targets_slot() {
    let api = pair(json!({ "bulkhead": {}, "retry": {} }));
    let open = async |target, _| Reply::Ok(stream::iter([only_us(target), Ok("more"), Err("cut")]));
    let mut items = api.stream(open).await.unwrap();
    assert_eq!(held(&api.policy("us").unwrap()), (1, 0));
    assert_eq!(items.by_ref().collect::<Vec<_>>().await, [Ok("us"), Ok("more"), Err(Error::Inner("cut"))]);
    assert_eq!(held(&api.policy("us").unwrap()), (0, 0));
}

#[test]
fn a_cost_is_settled_with_the_target_that_served_the_call() {
    let api = pair(json!({ "costLimiter": { "limitForPeriod": 100, "limitRefreshPeriod": "1h" } }));
    api.call().cost(50).execute_blocking(|_, attempt| OK.map(|()| attempt.settle(10))).unwrap();
    assert_eq!(
        ["eu", "us"].map(|name| api.policy(name).unwrap().snapshot().available_cost),
        [Some(90), Some(100)]
    );
}

#[tokio::test(start_paused = true)]
async fn new_targets_keep_the_state_of_those_that_stay_and_calls_in_flight_go_on() {
    let api = pair(json!({ "circuitBreaker": {}, "retry": {} }));
    api.policy("us").unwrap().transition_to(State::Open).unwrap();
    let mut call = Box::pin(api.execute(async |target, _| {
        tokio::time::sleep(ms(10)).await;
        if *target == "eu" { Err("down") } else { Ok(*target) }
    }));
    assert!(poll_once(call.as_mut()).is_pending());

    api.set_targets([("us", "us"), ("asia", "asia")]).unwrap();
    assert_eq!(call.await, Ok("asia"));
    assert!(api.policy("eu").is_none());
    assert_eq!(api.policy("us").unwrap().state(), State::Open);
    assert!(api.set_targets([("a", "a"); 2]).unwrap_err().to_string().contains("the name a is given twice"));
    assert!(api.set_targets([("a", "a"); 0]).unwrap_err().to_string().contains("needs at least one"));
}

#[test]
fn listeners_name_the_target_and_may_use_the_failover() {
    let api = pair(json!({ "circuitBreaker": { "consecutiveFailures": 1 } }));
    let (sender, heard) = mpsc::channel();
    let same = api.clone();
    let id = api.on(Topic::StateChange, move |event| {
        sender.send((event.to_string(), same.execute_blocking(|target, _| only_us(target)))).unwrap();
    });
    api.execute_blocking(|target, _| only_us(target)).unwrap();
    api.off(id);
    assert_eq!(
        heard.iter().collect::<Vec<_>>(),
        [("api[eu]: circuit breaker went from CLOSED to OPEN".to_owned(), Ok("us"))]
    );
}

#[test]
fn in_a_registry_a_declared_target_has_its_own_settings_and_reloads_are_followed() {
    let config = |yaml: &str| Config::parse(yaml.as_bytes(), Format::Yaml, &Environment::default()).unwrap();
    let registry =
        Registry::new(config("policies: { api: { retry: { maxAttempts: 1 }, circuitBreaker: {} } }"));
    let api = registry.failover("api", TARGETS).unwrap();
    assert!(api.execute_blocking(|target, _| only_us(target)).is_err());

    registry.reload(config("policies: { api: { retry: {}, circuitBreaker: {} }, api/us: { bulkhead: {} } }"));
    assert_eq!(api.execute_blocking(|target, _| only_us(target)), Ok("us"));
    assert_eq!(api.policy("us").unwrap().name(), "api/us");
    assert_eq!(registry.get_keyed("api", "eu").unwrap().snapshot().failed_calls, 2);

    registry.failover("api", [("asia", "asia")]).unwrap();
    assert!(api.policy("asia").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_drain_ends_a_backoff_waits_for_running_calls_and_refuses_new_ones() {
    for whole_registry in [false, true] {
        let api = pair(json!({ "retry": { "maxAttempts": 5, "waitDuration": "1h" } }));
        let mut sleeping = Box::pin(api.execute(async |_, _| DOWN));
        let mut running = Box::pin(api.execute(|_, _| pending::<Reply>()));
        assert!(poll_once(sleeping.as_mut()).is_pending() && poll_once(running.as_mut()).is_pending());
        let drain = async || {
            if whole_registry { api.registry().drain(ms(10)).await } else { api.drain(ms(10)).await }
        };

        assert!(!drain().await);
        assert!(poll_once(sleeping.as_mut()).is_ready());
        assert_eq!(api.execute_blocking(|_, _| OK).unwrap_err().code(), ErrorCode::ServiceUnavailable);
        drop(running);
        assert!(drain().await);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_on_a_targets_fast_path_are_counted_once_and_can_still_fail_over() {
    let limit = json!({ "limitForPeriod": 60, "limitRefreshPeriod": "1h", "timeoutDuration": 0 });
    let api = pair(json!({ "rateLimiter": limit, "bulkhead": {}, "retry": {} }));
    let healthy = async || api.execute(async |target, _| Reply::Ok(*target)).await.unwrap();
    for _ in 0..40 {
        assert_eq!(healthy().await, "eu");
    }
    assert_eq!(api.execute(async |target, _| only_us(target)).await, Ok("us"));
    assert!(poll_once(Box::pin(api.execute(|_, _| pending::<Reply>())).as_mut()).is_pending());
    for call in 42..70 {
        assert_eq!(healthy().await, if call < 60 { "eu" } else { "us" });
    }

    let counters = api.policy("eu").unwrap().counters();
    assert_eq!([Counter::SuccessfulAttempts, Counter::RefusedByRateLimiter].map(|it| counters[it]), [58, 10]);
    assert_eq!(held(&api.policy("eu").unwrap()), (0, 0));
    assert!(api.registry().drain(ms(1)).await);
}

#[tokio::test(start_paused = true)]
async fn a_call_on_the_fast_path_of_a_target_that_is_removed_settles_there_and_moves_on() {
    let api = pair(json!({ "bulkhead": {}, "retry": {} }));
    let eu = api.policy("eu").unwrap();
    for _ in 0..10 {
        api.execute_blocking(|_, _| OK).unwrap();
    }
    let mut call = Box::pin(api.execute(async |target, _| {
        tokio::time::sleep(ms(10)).await;
        only_us(target)
    }));
    assert!(poll_once(call.as_mut()).is_pending());
    api.set_targets([("us", "us"), ("asia", "asia")]).unwrap();

    assert_eq!(call.await, Ok("us"));
    assert_eq!((held(&eu), eu.counters()[Counter::FailedAttempts]), ((0, 0), 1));
    assert!(eu.drain(ms(0)).await && api.drain(ms(0)).await);
}

#[test]
fn threads_that_share_a_failover_lose_no_call_and_no_slot() {
    let api = pair(json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 8 } }));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!((0..500).all(|_| api.execute_blocking(|_, _| OK).is_ok())));
        }
        scope.spawn(|| (0..100).for_each(|_| api.set_targets(TARGETS).unwrap()));
    });
    assert_eq!(["eu", "us"].map(|name| held(&api.policy(name).unwrap())), [(0, 0); 2]);
}

fn client(endpoints: [Endpoint; 2]) -> ClientWithMiddleware {
    let api = Failover::new("api", ["eu", "us"].into_iter().zip(endpoints), settings(json!({}))).unwrap();
    api.client(reqwest::Client::builder().no_proxy()).unwrap().build()
}

#[tokio::test]
async fn a_request_goes_under_each_base_url_with_that_targets_headers_alone() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let mut endpoints = Vec::new();
    for (status, base, header) in [(503, "/v1/", "x-eu-key"), (200, "/v2?region=us", "x-us-key")] {
        let seen = Arc::clone(&seen);
        let url = serve(axum::Router::new().fallback(async move |request: Request| {
            let keys = request.headers().keys().filter(|name| name.as_str().ends_with("-key"));
            seen.lock().unwrap().push(format!("{} {:?}", request.uri(), keys.collect::<Vec<_>>()));
            (http::StatusCode::from_u16(status).unwrap(), "body")
        }));
        let endpoint = Endpoint::new(url.await + base).unwrap();
        endpoints.push(endpoint.header(HeaderName::from_static(header), HeaderValue::from_static("secret")));
    }
    let client = client(endpoints.try_into().unwrap());

    let response = client.get("http://api/a/../../flights?from=FRA").send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "body");
    assert_eq!(
        *seen.lock().unwrap(),
        [r#"/v1/flights?from=FRA ["x-eu-key"]"#, r#"/v2/flights?region=us&from=FRA ["x-us-key"]"#]
    );
}

#[tokio::test]
async fn a_post_moves_on_from_a_refused_connection_but_not_from_a_503() {
    let (closed, _socket) = refusing();
    let (sick, well) = (Upstream::start(json!([503])).await, Upstream::start(json!([201])).await);
    for (first, status) in [(&sick.url, 503), (&closed, 201)] {
        let client = client([first, &well.url].map(|url| Endpoint::new(url).unwrap()));
        assert_eq!(client.post("http://api/orders").body("one").send().await.unwrap().status(), status);
    }
    assert_eq!((sick.bodies().len(), well.bodies().len()), (1, 1));
}

#[tokio::test]
async fn the_client_follows_no_redirect_and_refuses_another_host() {
    let other = Upstream::start(json!([200])).await;
    let target = Upstream::start(json!([{ "status": 302, "headers": { "location": other.url } }])).await;
    let client = client([&target.url; 2].map(|url| Endpoint::new(url).unwrap()));

    assert_eq!(client.get("http://api/").send().await.unwrap().status(), 302);
    let error = client.get(&other.url).send().await.unwrap_err();
    assert!(error.to_string().contains("must be the fail-over's name, api"), "{error}");
    assert!(other.bodies().is_empty());
}
