use std::collections::VecDeque;

use serde_json::json;
use tripline::host::CallOptions;
use tripline::{Nanos, Outcome};

use crate::host::{Host, OK, ms};
use crate::world::{Conditions, World};

fn adaptive(initial: u32, min: u32, max: u32) -> Host {
    let adaptive = json!({ "minLimit": min, "maxLimit": max });
    Host::new(json!({ "bulkhead": { "maxConcurrentCalls": initial, "adaptive": adaptive } }))
}

/// Keeps `callers` busy against an upstream with so many workers, and gives the limit after each answer.
fn load(host: &mut Host, callers: usize, workers: usize, millis: u64, outcome: Outcome) -> Vec<u32> {
    let mut free_at = VecDeque::from(vec![Nanos::ZERO; workers]);
    let (mut running, mut limits) = (VecDeque::new(), Vec::new());
    loop {
        while limits.len() < 5_000 && running.len() < callers {
            let Ok(permit) = host.acquire() else { break };
            let done_at = free_at.pop_front().unwrap().max(host.now) + ms(millis);
            free_at.push_back(done_at);
            running.push_back((done_at, permit));
        }
        let Some((done_at, permit)) = running.pop_front() else { return limits[..5_000].to_vec() };
        host.now = done_at;
        host.record(permit, outcome);
        limits.push(host.snapshot().max_allowed_concurrent_calls.unwrap());
    }
}

/// The median of the last thousand.
fn settled(limits: &[u32]) -> u32 {
    let mut last = limits[limits.len() - 1_000..].to_vec();
    last.sort();
    last[500]
}

#[test]
fn it_settles_a_little_above_the_capacity_from_below_and_from_under_overload() {
    for initial in [1, 25, 120, 200] {
        let limit = settled(&load(&mut adaptive(initial, 1, 200), 500, 10, 50, OK));
        assert!((10..=20).contains(&limit), "from {initial} to {limit}");
    }
}

#[test]
fn it_follows_the_capacity_down_and_up() {
    let mut host = adaptive(25, 1, 200);
    for workers in [40, 10, 40] {
        let limit = settled(&load(&mut host, 500, workers, 50, OK)) as usize;
        assert!((workers..=2 * workers).contains(&limit), "{limit} for {workers} workers");
    }
}

#[test]
fn an_upstream_that_became_slower_is_not_taken_for_a_queue() {
    let mut host = adaptive(25, 1, 200);
    load(&mut host, 500, 40, 50, OK);
    let limit = settled(&load(&mut host, 500, 40, 500, OK));
    assert!((40..=80).contains(&limit), "{limit}");
}

#[test]
fn it_stays_in_its_range() {
    let mut host = adaptive(25, 8, 30);
    let limits = [load(&mut host, 500, 100, 50, OK), load(&mut host, 500, 1, 50, OK)].concat();
    assert_eq!((limits.iter().min(), limits.iter().max()), (Some(&8), Some(&30)));
}

#[test]
fn a_limit_that_is_not_in_use_does_not_move() {
    let mut host = adaptive(25, 1, 200);
    let limits = [load(&mut host, 3, 100, 50, OK), load(&mut host, 3, 100, 500, OK)].concat();
    assert!(limits.iter().all(|limit| *limit == 25));
}

#[test]
fn quick_failures_do_not_raise_it() {
    let limits = load(&mut adaptive(25, 1, 200), 500, 500, 1, Outcome::response(503));
    assert!(limits.iter().all(|limit| *limit == 25));
}

/// The share of calls that are refused in a fault of 30s, after 20s of health.
fn refused(time_limiter: serde_json::Value, healthy: Conditions, fault: Conditions) -> f64 {
    let settings = json!({ "bulkhead": { "adaptive": true }, "timeLimiter": time_limiter });
    let mut world = World::new(settings, CallOptions::default());
    world.play(20.0, healthy);
    let calls = world.play(30.0, fault);
    world.share(&calls, |call| call.is_refused())
}

#[test]
fn beside_an_idle_upstream_it_refuses_few_calls_when_latency_rises() {
    for rate in [10.0, 50.0, 100.0] {
        for (factor, spread) in [(20.0, 0.0), (20.0, 0.5), (20.0, 0.9), (8.0, 0.3), (3.0, 0.3)] {
            let healthy = Conditions { rate, spread, ..Conditions::HEALTHY };
            let share = refused(json!(false), healthy, Conditions { latency: 50.0 * factor, ..healthy });
            assert!(share < 0.1, "{share} at {rate} calls a second, {factor} times as slow, spread {spread}");
        }
    }
}

#[test]
fn beside_an_idle_upstream_it_refuses_few_calls_when_a_quarter_of_the_attempts_hang() {
    for timeout in ["500ms", "2s", "10s"] {
        let fault = Conditions { hangs: 0.25, ..Conditions::HEALTHY };
        let share = refused(json!({ "timeoutDuration": timeout }), Conditions::HEALTHY, fault);
        assert!(share < 0.02, "{share} with a timeout of {timeout}");
    }
}

#[test]
fn in_an_overload_it_serves_nearly_the_capacity_and_soon_keeps_the_queue_short() {
    let healthy = Conditions { rate: 300.0, workers: 20, ..Conditions::HEALTHY };
    for (fault, capacity) in [
        (Conditions { rate: 1_000.0, ..healthy }, 400.0),
        (Conditions { workers: 10, ..healthy }, 200.0),
        (Conditions { workers: 3, ..healthy }, 60.0),
    ] {
        let mut world = World::new(json!({ "bulkhead": { "adaptive": true } }), CallOptions::default());
        world.play(5.0, healthy);
        world.play(10.0, fault);
        let calls = world.play(30.0, fault);
        world.settle();
        let served = world.share(&calls, |call| call.is_served());
        let queued = world.share(&calls, |call| call.duration() > ms(200)) / served;
        assert!(
            served * fault.rate > 0.9 * capacity && queued < 0.02,
            "{served} served, {queued} late in {fault:?}"
        );
    }
}

#[test]
fn it_follows_the_capacity_within_seconds_when_calls_come_in_bursts() {
    let settings = json!({ "bulkhead": { "adaptive": { "minLimit": 2, "maxLimit": 100 } } });
    let mut world = World::new(settings, CallOptions::default());
    for workers in [20, 5, 20] {
        let overload = Conditions { rate: 800.0, batch: 8, workers, spread: 0.0, ..Conditions::HEALTHY };
        world.play(4.0, overload);
        let limit = world.host.snapshot().max_allowed_concurrent_calls.unwrap() as usize;
        assert!((workers / 2..=2 * workers).contains(&limit), "{limit} for {workers} workers");
    }
}
