//! reqwest, over real sockets.

use std::time::Instant;

use http_body_util::Full;
use serde_json::{Value as Json, json};
use tripline_native::http::{Http, Idempotent};
use tripline_native::reqwest::{ClientBuilder, ClientWithMiddleware, PolicyMiddleware, policy_error};
use tripline_native::{Error, Policy, Reason};

use crate::upstream::{Upstream, refusing};
use crate::{ms, policy, repository_file};

fn plain() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

pub fn client(policy: &Policy) -> ClientWithMiddleware {
    ClientBuilder::new(plain().build().unwrap()).with(PolicyMiddleware::new(policy.clone())).build()
}

fn retrying() -> Policy {
    policy(json!({ "retry": { "waitDuration": 1 }, "circuitBreaker": {} }))
}

#[tokio::test]
async fn the_script_of_every_host_gives_the_same_attempts_and_states() {
    let script: Json = serde_json::from_str(&repository_file("tests/data/parity.json")).unwrap();
    let upstream = Upstream::start(json!([])).await;
    for run in script["runs"].as_array().unwrap() {
        let policy = policy(run["settings"].clone());
        let client = client(&policy);
        for call in run["calls"].as_array().unwrap() {
            tokio::time::sleep(ms(call["pauseMs"].as_u64().unwrap_or(0))).await;
            upstream.expect(call["replies"].clone());
            let method = call["method"].as_str().unwrap_or("GET").parse().unwrap();
            let (status, code) = match client.request(method, &upstream.url).send().await {
                Ok(response) => (Some(response.status().as_u16()), None),
                Err(error) => {
                    (None, Some(policy_error(&error).map_or("UNKNOWN", |error| error.code().as_str())))
                }
            };
            assert_eq!(
                json!([status, code, policy.state().as_str(), upstream.bodies().len()]),
                json!([
                    call["status"],
                    call["code"],
                    call["state"],
                    call["replies"].as_array().unwrap().len()
                ]),
                "{}: {call}",
                run["name"],
            );
        }
    }
}

#[tokio::test]
async fn a_post_is_sent_again_only_with_a_key_or_a_mark_and_then_with_the_same_bytes() {
    let (client, upstream) = (client(&retrying()), Upstream::start(json!([])).await);
    let post = || client.post(&upstream.url).body("seat 12A");
    for (request, sent) in [
        (post(), 1),
        (post().header("idempotency-key", "7"), 2),
        (post().with_extension(Idempotent(true)), 2),
        (client.put(&upstream.url).body("seat 12A").with_extension(Idempotent(false)), 1),
        (client.put(&upstream.url).body(reqwest::Body::wrap(Full::new(bytes::Bytes::from("seat 12A")))), 1),
    ] {
        upstream.expect(json!([503, 200]));
        assert_eq!(request.send().await.unwrap().status(), if sent == 1 { 503 } else { 200 });
        assert_eq!(upstream.bodies(), vec!["seat 12A"; sent]);
    }
}

#[tokio::test]
async fn a_post_that_was_redirected_to_a_dead_host_is_not_sent_again() {
    let (dead, _port) = refusing();
    let upstream = Upstream::start(json!([{ "status": 303, "headers": { "location": dead } }])).await;
    let error = client(&retrying()).post(&upstream.url).send().await.unwrap_err();
    let details = policy_error(&error).unwrap().details().unwrap();
    assert_eq!((details.reason(), details.may_have_executed()), (Reason::NotIdempotent, true));
    assert_eq!(upstream.bodies().len(), 1);
}

#[tokio::test]
async fn a_status_that_is_listed_as_not_executed_excuses_no_post_that_was_redirected_to_it() {
    let policy = policy(json!({ "retry": { "waitDuration": 0, "notExecutedStatuses": [429] } }));
    let redirect = json!({ "status": 303, "headers": { "location": "/receipt" } });
    let upstream = Upstream::start(json!([429, redirect, 429, 200])).await;
    assert_eq!(client(&policy).post(&upstream.url).send().await.unwrap().status(), 429);
    assert_eq!(upstream.bodies().len(), 3);
}

#[tokio::test]
async fn without_redirects_a_post_that_could_not_connect_is_sent_again() {
    let ((dead, _port), reqwest) =
        (refusing(), plain().redirect(reqwest::redirect::Policy::none()).build().unwrap());
    let client =
        ClientBuilder::new(reqwest).with(PolicyMiddleware::new(retrying()).without_redirects()).build();
    let error = client.post(dead).send().await.unwrap_err();
    let details = policy_error(&error).unwrap().details().unwrap();
    assert_eq!((details.attempts(), details.may_have_executed()), (3, false));
    assert!(details.cause().unwrap().is_connect());
}

#[tokio::test]
async fn a_retry_after_date_is_measured_from_the_servers_clock() {
    let headers =
        json!({ "date": "Sun, 06 Nov 1994 08:49:37 GMT", "retry-after": "Sun, 06 Nov 1994 08:49:38 GMT" });
    let (upstream, start) =
        (Upstream::start(json!([{ "status": 429, "headers": headers }, 200])).await, Instant::now());
    assert_eq!(client(&retrying()).get(&upstream.url).send().await.unwrap().status(), 200);
    assert!(start.elapsed() >= ms(1_000));
}

#[tokio::test]
async fn a_get_that_hangs_is_hedged() {
    let (policy, upstream) =
        (policy(json!({ "hedge": { "delay": 20 } })), Upstream::start(json!(["hang", 200])).await);
    assert_eq!(client(&policy).get(&upstream.url).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_refusal_of_an_inner_middleware_is_no_failure_of_an_outer_one() {
    let (outer, inner) = (retrying(), policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } })));
    let (upstream, client) = (Upstream::start(json!([])).await, ClientBuilder::from_client(client(&outer)));
    let error =
        client.with(PolicyMiddleware::new(inner)).build().get(&upstream.url).send().await.unwrap_err();
    assert!(matches!(policy_error(&error), Some(Error::BulkheadFull(_))));
    assert_eq!(outer.snapshot().buffered_calls, 0);
}

#[tokio::test]
async fn the_http_classifier_judges_an_error_by_the_status_that_it_carries() {
    let (policy, client, upstream) =
        (retrying(), plain().build().unwrap(), Upstream::start(json!([503, 404])).await);
    let result = policy
        .call()
        .classify(Http)
        .execute(|_| async { client.get(&upstream.url).send().await?.error_for_status() });
    let Err(Error::Inner(error)) = result.await else { panic!() };
    assert_eq!((error.status().unwrap().as_u16(), policy.snapshot().failed_calls), (404, 1));

    let result = policy.call().classify(Http).execute(|_| client.get("not a URL").send()).await;
    assert!(matches!(result, Err(Error::Inner(_))));
    assert_eq!(policy.snapshot().buffered_calls, 2);
}
