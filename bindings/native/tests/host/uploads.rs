//! A request whose body is slow to come, through each HTTP host and over real sockets.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::Router;
use axum::body::Body;
use axum::routing::put;
use bytes::Bytes;
use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc};
use tower::{Layer, ServiceExt};
use tripline_native::reqwest::Endpoint;
use tripline_native::tower::{ClientLayer, ServerLayer};
use tripline_native::{Failover, ManualClock, Options, Policy, Settings};

use crate::{manual, middleware, ms};

#[derive(Clone, Copy, Debug)]
enum Host {
    Server,
    Client,
    Reqwest,
}

const HOSTS: [Host; 3] = [Host::Server, Host::Client, Host::Reqwest];

/// Gives what the test sends it, and says when it is asked in vain.
struct Source(mpsc::UnboundedReceiver<io::Result<Bytes>>, Arc<Notify>);

impl http_body::Body for Source {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<http_body::Frame<Bytes>>>> {
        let next = self.0.poll_recv(cx).map_ok(http_body::Frame::data);
        if next.is_pending() {
            self.1.notify_one();
        }
        next
    }
}

struct Uploader {
    policy: Policy,
    clock: ManualClock,
    chunks: Option<mpsc::UnboundedSender<io::Result<Bytes>>>,
    /// Told when a handler that never answers has all of the body.
    received: Arc<Notify>,
    call: Call,
}

impl Uploader {
    /// Begins a request, and returns once that waits for its body.
    async fn start(host: Host, path: &str) -> Self {
        let (policy, clock) = manual(json!({
            "circuitBreaker": { "slowCallDurationThreshold": "1m" },
            "timeLimiter": { "timeoutDuration": "10m" },
        }));
        let ((chunks, queue), asked, received) =
            (mpsc::unbounded_channel(), Arc::new(Notify::new()), Arc::new(Notify::new()));
        let (source, receipt) = (Source(queue, Arc::clone(&asked)), Arc::clone(&received));
        let hang = async move |_: Bytes| {
            receipt.notify_one();
            pending::<()>().await;
        };
        let app = Router::new().route("/echo", put(async |body: Bytes| body)).route("/hang", put(hang));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}{path}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app.clone()).into_future());

        let request = |source| Request::put(&url).body(Body::new(source)).unwrap();
        let mut call = match host {
            Host::Server => boxed(app.layer(ServerLayer::new(policy.clone())).oneshot(request(source))),
            Host::Client => {
                let hyper = Client::builder(TokioExecutor::new()).build_http();
                boxed(ClientLayer::streamed(policy.clone(), Body::new).layer(hyper).oneshot(request(source)))
            }
            Host::Reqwest => {
                boxed(middleware::client(&policy).put(&url).body(reqwest::Body::wrap(source)).send())
            }
        };
        run_until(&mut call, &asked).await;
        Self { policy, clock, chunks: Some(chunks), received, call }
    }

    fn pass(&self, minutes: u64) {
        self.clock.advance(ms(minutes * 60_000));
    }

    async fn window_at_end(self) -> [u32; 3] {
        self.call.await;
        window(&self.policy)
    }
}

type Call = Pin<Box<dyn Future<Output = ()>>>;

fn boxed(call: impl Future + 'static) -> Call {
    Box::pin(async { drop(call.await) })
}

async fn run_until(call: &mut Call, event: &Notify) {
    tokio::select! {
        () = call => panic!("the call ended too soon"),
        () = event.notified() => {}
    }
}

/// The calls in the breaker's window, the failed ones and the slow ones.
fn window(policy: &Policy) -> [u32; 3] {
    let snapshot = policy.snapshot();
    [snapshot.buffered_calls, snapshot.failed_calls, snapshot.slow_calls]
}

#[tokio::test]
async fn a_slow_upload_is_not_a_slow_call() {
    for host in HOSTS {
        let mut uploader = Uploader::start(host, "/echo").await;
        uploader.pass(5);
        uploader.chunks = None;
        assert_eq!(uploader.window_at_end().await, [1, 0, 0], "{host:?}");
    }
}

#[tokio::test]
async fn an_upload_that_stalls_times_out_and_is_no_failure() {
    for host in HOSTS {
        let uploader = Uploader::start(host, "/echo").await;
        uploader.pass(10);
        assert_eq!(uploader.window_at_end().await, [0, 0, 0], "{host:?}");
    }
}

#[tokio::test]
async fn silence_after_the_upload_is_a_failure() {
    for host in HOSTS {
        let mut uploader = Uploader::start(host, "/hang").await;
        uploader.pass(2);
        uploader.chunks = None;
        run_until(&mut uploader.call, &uploader.received).await;
        uploader.pass(8);
        assert_eq!(uploader.window_at_end().await, [1, 1, 1], "{host:?}");
    }
}

#[tokio::test]
async fn a_caller_that_leaves_during_its_upload_is_not_a_slow_call() {
    for host in HOSTS {
        let uploader = Uploader::start(host, "/echo").await;
        uploader.pass(5);
        drop(uploader.call);
        assert_eq!(window(&uploader.policy), [0, 0, 0], "{host:?}");
    }
}

#[tokio::test]
async fn an_upload_that_breaks_is_no_failure() {
    for host in HOSTS {
        let uploader = Uploader::start(host, "/echo").await;
        uploader.chunks.as_ref().unwrap().send(Err(io::ErrorKind::ConnectionReset.into())).unwrap();
        assert_eq!(uploader.window_at_end().await[1], 0, "{host:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_stalls_or_breaks_with_its_upload_is_no_failure() {
    let policy = crate::guarded();
    let app = Router::new().route("/", put(async |body: Body| body)).layer(ServerLayer::new(policy.clone()));
    for has_broken in [false, true] {
        let (chunks, queue) = mpsc::unbounded_channel();
        let request = Request::put("/").body(Body::new(Source(queue, Arc::default()))).unwrap();
        let response = app.clone().oneshot(request).await.unwrap();
        if has_broken {
            chunks.send(Err(io::ErrorKind::ConnectionReset.into())).unwrap();
        }
        axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_err();
        assert_eq!(window(&policy), [0, 0, 0], "{has_broken}");
    }
}

#[tokio::test]
async fn slow_uploads_turn_no_calls_away_from_a_failovers_first_target() {
    let url = crate::upstream::serve(Router::new().fallback(async |body: Bytes| body)).await;
    let targets = ["eu", "us"].map(|name| (name, Endpoint::new(format!("{url}/{name}")).unwrap()));
    let clock = ManualClock::new();
    let api = Failover::with_options("api", targets, Settings::new(), Options::new().clock(clock.clone()));
    let client = api.unwrap().client(reqwest::Client::builder().no_proxy()).unwrap().build();
    let put = async |body| client.put("http://api/").body(body).send().await.unwrap().url().path().to_owned();
    for _ in 0..30 {
        put(reqwest::Body::from("seat 12A")).await;
    }

    for _ in 0..10 {
        let ((chunks, queue), asked) = (mpsc::unbounded_channel(), Arc::new(Notify::new()));
        let send_late = async {
            asked.notified().await;
            clock.advance(ms(5_000));
            drop(chunks);
        };
        let body = reqwest::Body::wrap(Source(queue, Arc::clone(&asked)));
        assert_eq!(tokio::join!(put(body), send_late).0, "/eu/");
    }
}
