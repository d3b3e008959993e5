//! The native host, through its public names.

mod async_calls;
mod blame;
mod blocking;
mod bodies;
mod clients;
mod events;
mod every_part;
mod everyday;
mod failover;
mod fast_path;
mod grpc;
mod limits;
mod middleware;
mod nesting;
mod registry;
mod rollout;
mod scenarios;
mod streams;
mod stress;
mod timers;
mod tower;
mod traces;
mod uploads;
mod upstream;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use serde_json::Value as Json;
use tripline_native::{ManualClock, Options, Policy, Settings};

type Reply<T = ()> = Result<T, &'static str>;

const OK: Reply = Ok(());
const DOWN: Reply = Err("down");

fn settings(json: Json) -> Settings {
    Settings::new().merged(&serde_json::from_value(json).unwrap()).unwrap()
}

fn policy(json: Json) -> Policy {
    Policy::new("test", settings(json)).unwrap()
}

/// Three attempts of ten seconds each, and a breaker that opens when half of the last ten failed.
fn guarded() -> Policy {
    policy(serde_json::json!({
        "circuitBreaker": { "slidingWindowSize": 10, "permittedNumberOfCallsInHalfOpenState": 3 },
        "retry": { "waitDuration": 1 },
        "timeLimiter": { "timeoutDuration": "10s" },
    }))
}

fn manual(json: Json) -> (Policy, ManualClock) {
    let clock = ManualClock::new();
    (
        Policy::with_options("test", settings(json), Options::new().clock(clock.clone()).seed(7)).unwrap(),
        clock,
    )
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// The slots that are taken, and the calls that wait for one.
fn held(policy: &Policy) -> (u32, u32) {
    let snapshot = policy.snapshot();
    (snapshot.concurrent_calls, snapshot.queued_calls)
}

/// The calls in the breaker's window, and the failed ones among them.
fn window(policy: &Policy) -> (u32, u32) {
    let snapshot = policy.snapshot();
    (snapshot.buffered_calls, snapshot.failed_calls)
}

/// Waits for something that other tasks or sockets bring about.
#[track_caller]
fn eventually(has_happened: impl Fn() -> bool) -> impl Future<Output = ()> {
    let (caller, start) = (std::panic::Location::caller(), std::time::Instant::now());
    async move {
        while !has_happened() {
            assert!(start.elapsed() < ms(30_000), "{caller} waited in vain");
            tokio::time::sleep(ms(5)).await;
        }
    }
}

fn repository_file(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path))
        .unwrap()
}
