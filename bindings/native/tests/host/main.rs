//! The native host, through its public names.

mod blocking;
mod events;
mod futures;
mod grpc;
mod lane;
mod middleware;
mod registry;
mod scenarios;
mod stress;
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

fn repository_file(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path))
        .unwrap()
}
