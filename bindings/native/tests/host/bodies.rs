//! A call lasts until its response's body ends, in each HTTP host and over real sockets.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State as Shared};
use axum::routing::get;
use bytes::Bytes;
use fastrand::Rng;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value as Json, json};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};
use tripline_native::tower::{ClientLayer, ServerLayer};
use tripline_native::{Counter, Policy, State};

use crate::upstream::serve;
use crate::{eventually, held, middleware, ms, policy, window};

#[derive(Clone, Copy, Debug)]
enum Host {
    Server,
    Client,
    Reqwest,
}

const HOSTS: [Host; 3] = [Host::Server, Host::Client, Host::Reqwest];
const LARGE: usize = 4 << 20;

/// Counts the bodies that the upstream is still sending.
struct Sending(Arc<AtomicU32>);

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

async fn answer(Path(kind): Path<String>, Shared(sending): Shared<Arc<AtomicU32>>) -> Response<Body> {
    let start = stream::iter([Ok(Bytes::from("[1,"))]);
    let after_a_pause = |last: io::Result<Bytes>| {
        stream::once(async {
            sleep(ms(10)).await;
            last
        })
    };
    let chunks = match kind.as_str() {
        "small" => return Response::new("small".into()),
        "chunked" => start.chain(after_a_pause(Ok("2]".into()))).boxed(),
        "large" => stream::repeat(Bytes::from(vec![b'x'; 16 << 10])).take(LARGE / (16 << 10)).map(Ok).boxed(),
        "breaks" => start.chain(after_a_pause(Err(io::ErrorKind::ConnectionReset.into()))).boxed(),
        _ => start.chain(stream::pending()).boxed(),
    };
    sending.fetch_add(1, SeqCst);
    let sending = Sending(sending);
    let body = Body::from_stream(chunks.inspect(move |_| _ = &sending));
    let content_type = if kind == "events" { "text/event-stream" } else { "application/json" };
    Response::builder().header("content-type", content_type).body(body).unwrap()
}

#[derive(Clone)]
struct Caller {
    host: Host,
    policy: Policy,
    app: Router,
    url: String,
    reqwest: tripline_native::reqwest::ClientWithMiddleware,
    sending: Arc<AtomicU32>,
}

impl Caller {
    async fn new(host: Host, settings: Json) -> Self {
        let sending = Arc::<AtomicU32>::default();
        let app = Router::new().route("/{kind}", get(answer)).with_state(Arc::clone(&sending));
        let policy = policy(settings);
        Self {
            host,
            reqwest: middleware::client(&policy),
            policy,
            url: serve(app.clone()).await,
            app,
            sending,
        }
    }

    /// The body of the response, or `None` if the call was refused.
    async fn get(&self, kind: &str) -> Option<Body> {
        let url = format!("{}/{kind}", self.url);
        let request = Request::get(&url).body(Body::empty()).unwrap();
        let response = match self.host {
            Host::Server => {
                self.app.clone().layer(ServerLayer::new(self.policy.clone())).oneshot(request).await.unwrap()
            }
            Host::Client => {
                let hyper = Client::builder(TokioExecutor::new()).build_http();
                let client = ClientLayer::streamed(self.policy.clone(), Body::new).layer(hyper);
                client.oneshot(request).await.ok()?.map(Body::new)
            }
            Host::Reqwest => {
                let response = self.reqwest.get(&url).send().await.ok()?;
                assert_eq!(response.url().as_str(), url);
                assert!(response.remote_addr().is_some());
                assert_eq!(response.content_length(), (kind == "small").then_some(5));
                Response::from(response).map(Body::new)
            }
        };
        response.status().is_success().then(|| response.into_body())
    }
}

async fn read(body: Option<Body>) -> Result<Bytes, axum::Error> {
    Ok(body.unwrap().collect().await?.to_bytes())
}

fn with_slots(slots: u32, idle_millis: Option<u32>) -> Json {
    json!({
        "circuitBreaker": {}, "retry": { "waitDuration": 1 }, "bulkhead": { "maxConcurrentCalls": slots },
        "timeLimiter": { "timeoutDuration": "20s", "idleTimeout": idle_millis },
    })
}

#[tokio::test]
async fn a_body_arrives_whole_and_is_one_success() {
    for host in HOSTS {
        let caller = Caller::new(host, with_slots(1, None)).await;
        assert_eq!(read(caller.get("small").await).await.unwrap(), "small");
        assert_eq!(read(caller.get("chunked").await).await.unwrap(), "[1,2]");
        assert_eq!(read(caller.get("large").await).await.unwrap().len(), LARGE);
        assert_eq!((window(&caller.policy), held(&caller.policy)), ((3, 0), (0, 0)), "{host:?}");
    }
}

#[tokio::test]
async fn a_body_that_stalls_for_the_default_idle_time_is_a_timeout_and_one_failure() {
    for host in HOSTS {
        let caller = Caller::new(host, with_slots(1, None)).await;
        let body = caller.get("stalls").await;
        tokio::time::pause();
        let start = tokio::time::Instant::now();
        let error = anyhow::Error::from(read(body).await.unwrap_err());
        assert!((30..40).contains(&start.elapsed().as_secs()), "{host:?}: {:?}", start.elapsed());
        tokio::time::resume();

        assert!(
            error.chain().any(|link| link.to_string().contains("test: timed out")),
            "{host:?}: {error:?}"
        );
        assert_eq!((window(&caller.policy), held(&caller.policy)), ((1, 1), (0, 0)), "{host:?}");
        eventually(|| caller.sending.load(SeqCst) == 0).await;
    }
}

#[tokio::test]
async fn a_body_that_breaks_is_one_failure_and_is_not_asked_for_again() {
    for host in HOSTS {
        let caller = Caller::new(host, with_slots(1, None)).await;
        read(caller.get("breaks").await).await.unwrap_err();
        assert_eq!((window(&caller.policy), held(&caller.policy)), ((1, 1), (0, 0)), "{host:?}");
        assert_eq!(caller.policy.counters()[Counter::Retries], 0);
    }
}

#[tokio::test]
async fn a_call_holds_its_slot_until_its_body_is_dropped() {
    for host in HOSTS {
        let caller = Caller::new(host, with_slots(2, None)).await;
        let open = [caller.get("events").await.unwrap(), caller.get("stalls").await.unwrap()];
        assert!(caller.get("small").await.is_none(), "{host:?}");
        drop(open);
        assert_eq!((held(&caller.policy), caller.policy.snapshot().failed_calls), ((0, 0), 0), "{host:?}");
        eventually(|| caller.sending.load(SeqCst) == 0).await;
    }
}

#[tokio::test]
async fn small_bodies_that_nobody_reads_use_up_no_slots() {
    for host in HOSTS {
        let caller = Caller::new(host, with_slots(1, None)).await;
        let mut unread = Vec::new();
        for _ in 0..10 {
            unread.push(caller.get("small").await.expect("a slot is free"));
        }
        let late = caller.get("chunked").await;
        eventually(|| held(&caller.policy) == (0, 0)).await;
        assert_eq!(window(&caller.policy), (11, 0), "{host:?}");
        assert_eq!(read(late).await.unwrap(), "[1,2]");
    }
}

#[tokio::test]
async fn a_large_body_that_nobody_reads_gives_up_its_slot_and_stays_readable() {
    for host in HOSTS {
        let caller = Caller::new(host, with_slots(1, Some(1_000))).await;
        let unread = caller.get("large").await;
        eventually(|| held(&caller.policy) == (0, 0)).await;
        assert_eq!(read(unread).await.unwrap().len(), LARGE);
        assert_eq!(window(&caller.policy), (1, 0), "{host:?}");
    }
}

#[tokio::test]
async fn a_body_that_gave_up_its_slot_still_times_out_when_its_reader_comes_back() {
    for host in HOSTS {
        let caller = Caller::new(host, with_slots(1, Some(200))).await;
        let mut body = caller.get("stalls").await.unwrap();
        body.frame().await.unwrap().unwrap();
        eventually(|| held(&caller.policy) == (0, 0)).await;

        tokio::time::pause();
        let rest = timeout(ms(60_000), read(Some(body))).await;
        tokio::time::resume();
        assert!(rest.expect("the idle time ends the wait").is_err(), "{host:?}");
        assert!(caller.policy.drain(ms(0)).await, "{host:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_body_of_a_success_that_came_after_its_timeout_is_timed_too() {
    let policy = policy(json!({
        "retry": { "waitDuration": "5s" },
        "timeLimiter": { "timeoutDuration": "1s", "cancelRunningFuture": false, "idleTimeout": "3s" },
    }));
    let late = async || {
        sleep(ms(2_000)).await;
        Body::from_stream(stream::pending::<io::Result<Bytes>>())
    };
    let app = Router::new().route("/", get(late)).layer(ServerLayer::new(policy.clone()));
    let start = tokio::time::Instant::now();

    let response = app.oneshot(Request::new(Body::empty())).await.unwrap();
    assert_eq!((response.status().as_u16(), start.elapsed()), (200, ms(2_000)));
    timeout(ms(60_000), read(Some(response.into_body()))).await.unwrap().unwrap_err();
    assert_eq!(start.elapsed(), ms(5_000));
    assert!(policy.drain(ms(0)).await);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_never_a_stall() {
    let caller = Caller::new(Host::Server, with_slots(1, Some(100))).await;
    let mut body = caller.get("large").await.unwrap();
    while let Some(frame) = body.frame().await {
        frame.unwrap();
        sleep(ms(60_000)).await;
    }
    assert_eq!((window(&caller.policy), held(&caller.policy)), ((1, 0), (0, 0)));
}

#[tokio::test]
async fn an_idle_event_stream_is_cut_only_if_the_idle_time_is_written() {
    for (host, idle) in HOSTS.into_iter().flat_map(|host| [(host, None), (host, Some(5_000))]) {
        let caller = Caller::new(host, with_slots(1, idle)).await;
        let body = caller.get("events").await;
        tokio::time::pause();
        let end = timeout(ms(3_600_000), read(body)).await;
        tokio::time::resume();
        assert_eq!(end.map(|read| read.is_err()).ok(), idle.map(|_| true), "{host:?}");
    }
}

#[tokio::test]
async fn a_probe_is_settled_by_the_headers() {
    for host in HOSTS {
        let breaker = json!({ "initialState": "HALF_OPEN", "permittedNumberOfCallsInHalfOpenState": 2 });
        let caller = Caller::new(host, json!({ "circuitBreaker": breaker })).await;
        let _open = [caller.get("events").await.unwrap(), caller.get("events").await.unwrap()];
        assert_eq!(caller.policy.state(), State::Closed, "{host:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_storm_of_stalls_breaks_slow_readers_and_aborts_leaves_nothing_behind() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    for host in HOSTS {
        let settings = json!({
            "circuitBreaker": { "initialState": "METRICS_ONLY" },
            "bulkhead": { "maxConcurrentCalls": 16, "queueCapacity": 200 },
            "timeLimiter": { "timeoutDuration": "2s", "idleTimeout": 100 },
        });
        let tasks_before = tasks();
        let caller = Caller::new(host, settings).await;
        let calls =
            (0..150).map(|number| tokio::spawn(misbehave(caller.clone(), Rng::with_seed(seed ^ number))));
        let mut unread = Vec::new();
        for call in calls.collect::<Vec<_>>() {
            unread.extend(call.await.unwrap());
        }
        let (policy, sending) = (caller.policy.clone(), Arc::clone(&caller.sending));
        eventually(|| held(&policy) == (0, 0)).await;
        drop((unread, caller));
        // Only the server's listener is left: every connection, timer and watching task has ended.
        eventually(|| sending.load(SeqCst) == 0 && tasks() <= tasks_before + 1).await;
        assert!(policy.drain(ms(0)).await, "{host:?}");
    }
}

/// Makes one call, and gives its body if it leaves that unread.
async fn misbehave(caller: Caller, mut rng: Rng) -> Option<Body> {
    let kind = rng.choice(["small", "chunked", "large", "breaks", "stalls", "events"]).unwrap();
    match rng.u8(..5) {
        0 => drop(timeout(ms(rng.u64(..5)), caller.get(kind)).await),
        1 => return caller.get(kind).await,
        2 => {
            let mut body = caller.get(kind).await?;
            drop(body.frame().await);
            sleep(ms(rng.u64(..200))).await;
            return Some(body);
        }
        3 => drop(timeout(ms(rng.u64(..50)), caller.get(kind).await?.collect()).await),
        _ => drop(caller.get(kind).await?.collect().await),
    }
    None
}
