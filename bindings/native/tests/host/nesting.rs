//! What a call learns of the calls inside its work.

use std::cell::Cell;
use std::future::pending;
use std::io::{self, ErrorKind};

use http::{Request, Response};
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};
use tripline_native::http::Idempotent;
use tripline_native::reqwest::{ClientBuilder, PolicyMiddleware};
use tripline_native::tower::ClientLayer;
use tripline_native::{Counter, Failover, Policy, Preset, Reason};

use crate::middleware::client;
use crate::upstream::{Upstream, refusing};
use crate::{DOWN, OK, Reply, guarded, ms, policy, settings, window};

#[tokio::test]
async fn work_is_not_run_again_after_a_post_through_the_middleware() {
    let upstream = Upstream::start(json!([])).await;
    for inner in [guarded(), policy(json!({ "circuitBreaker": {} }))] {
        let client = client(&inner);
        for reply in [json!(503), json!("reset")] {
            upstream.expect(json!([reply, 200]));
            drop(guarded().execute(|_| client.post(&upstream.url).send()).await);
            assert_eq!(upstream.bodies().len(), 1, "{reply}");
        }
        // The work makes an error of the response, or fails at a later step that never leaves.
        for reply in [503, 200] {
            upstream.expect(json!([reply, 200]));
            let work = async |_| {
                client
                    .post(&upstream.url)
                    .send()
                    .await
                    .unwrap()
                    .error_for_status()
                    .map_err(io::Error::other)?;
                Err::<(), _>(io::Error::from(ErrorKind::ConnectionRefused))
            };
            let error = guarded().execute(work).await.unwrap_err();
            let details = error.details().unwrap();
            assert_eq!((details.reason(), details.may_have_executed()), (Reason::NotIdempotent, true));
            assert_eq!(upstream.bodies().len(), 1, "{reply}");
        }
    }
}

#[tokio::test]
async fn work_is_run_again_after_a_post_that_is_safe_or_never_left() {
    let (upstream, once) = (Upstream::start(json!([503, 200, 503, 200, 503, 200])).await, policy(json!({})));
    let (outer, client) = (guarded(), client(&once));
    let post = || client.post(&upstream.url);
    for response in [
        outer.execute(|attempt| post().header("idempotency-key", attempt.idempotency_key()).send()).await,
        outer.execute(|_| post().with_extension(Idempotent(true)).send()).await,
        outer.call().idempotent(true).execute(|_| post().send()).await,
    ] {
        assert_eq!(response.unwrap().status(), 200);
    }

    let (dead, _port) = refusing();
    let reqwest = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let client = ClientBuilder::new(reqwest.build().unwrap())
        .with(PolicyMiddleware::new(once).without_redirects())
        .build();
    let error = outer.execute(|_| client.post(&dead).send()).await.unwrap_err();
    assert_eq!(error.details().unwrap().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_post_that_hangs_in_a_layer_is_sent_once_whichever_policy_times_it_out() {
    let hasty = || policy(json!({ "timeLimiter": { "timeoutDuration": "1s" } }));
    for (method, content_type, is_sent_again) in
        [("POST", "text/plain", false), ("PUT", "text/plain", true), ("POST", "application/grpc", true)]
    {
        for inner in [hasty, || policy(json!({}))] {
            let (sent, mut requests) = tokio::sync::mpsc::unbounded_channel();
            let hang = service_fn(move |_| {
                sent.send(()).unwrap();
                pending::<io::Result<Response<String>>>()
            });
            let service = ClientLayer::new(inner()).layer(hang);
            let request = || Request::builder().method(method).header("content-type", content_type).body(());
            let send = || service.clone().oneshot(request().unwrap());
            let mut count = || std::iter::from_fn(|| requests.try_recv().ok()).count();

            guarded().execute(|_| send()).await.unwrap_err();
            assert_eq!(count() > 1, is_sent_again, "{method} {content_type}");
            let regions = Failover::new("api", [("eu", ()), ("us", ())], Preset::Standard).unwrap();
            regions.execute(|_, _| send()).await.unwrap_err();
            assert_eq!(count() > 1, is_sent_again, "{method} {content_type} in a fail-over");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_not_idempotent_is_run_once_however_many_policies_are_around_it() {
    let runs = Cell::new(0);
    let write = || {
        runs.set(runs.get() + 1);
        DOWN
    };
    let (outer, middle, plain) = (guarded(), policy(json!({})), policy(json!({})));
    let of_writes = policy(json!({ "retry": { "idempotent": false }, "timeLimiter": {} }));
    // Calls that succeed open the fast paths.
    for policy in [&outer, &middle, &plain, &of_writes].repeat(5) {
        policy.execute_blocking(|_| OK).unwrap();
    }

    let inner = || plain.call().idempotent(false).execute_blocking(|_| write());
    outer.execute_blocking(|_| middle.execute_blocking(|_| inner()).map_err(io::Error::other)).unwrap_err();
    outer.execute(|_| std::future::ready(inner())).await.unwrap_err();
    let hang = async |_| {
        write().unwrap_err();
        pending::<Reply>().await
    };
    outer.execute(|_| of_writes.execute(hang)).await.unwrap_err();
    assert_eq!(runs.get(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_write_beside_a_call_in_the_same_task_does_not_stop_its_retries() {
    let (reads, writes) = (guarded(), guarded());
    let read = reads.execute(async |attempt| {
        tokio::time::sleep(ms(10)).await;
        if attempt.number() < 3 { DOWN } else { OK }
    });
    let write = writes.call().idempotent(false).execute(async |_| OK);
    assert_eq!(tokio::join!(read, write), (Ok(()), Ok(())));
}

#[tokio::test]
async fn retries_do_not_multiply_when_the_inner_call_ends_in_a_response() {
    let upstream = Upstream::start(json!([])).await;
    let (plain, protected) = (reqwest::Client::builder().no_proxy().build().unwrap(), client(&guarded()));
    let assert_one_failure = |outer: &Policy| {
        assert_eq!((upstream.bodies().len(), window(outer)), (3, (1, 1)));
        assert_eq!(outer.counters()[Counter::Retries], 0);
    };

    upstream.expect(json!([503, 503, 503]));
    let outer = guarded();
    let get = async |_| anyhow::Ok(protected.get(&upstream.url).send().await?.error_for_status()?);
    outer.execute(get).await.unwrap_err();
    assert_one_failure(&outer);

    upstream.expect(json!([503, 503, 503]));
    let (outer, inner) = (guarded(), guarded());
    outer.execute(|_| inner.execute(|_| plain.get(&upstream.url).send())).await.unwrap();
    assert_one_failure(&outer);
}

#[tokio::test]
async fn a_url_that_does_not_name_the_failover_is_the_callers_mistake() {
    let upstream = Upstream::start(json!([])).await;
    let targets = [("eu", tripline_native::reqwest::Endpoint::new(&upstream.url).unwrap())];
    let regions = Failover::new("api", targets, settings(json!({}))).unwrap();
    let (outer, client) = (guarded(), regions.client(reqwest::Client::builder().no_proxy()).unwrap().build());
    outer.execute(|_| client.get(&upstream.url).send()).await.unwrap_err();
    assert_eq!((window(&outer), outer.counters()[Counter::Retries]), ((0, 0), 0));
}
