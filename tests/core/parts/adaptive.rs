use std::collections::VecDeque;

use serde_json::json;
use tripline::{Nanos, Outcome};

use crate::host::{Host, OK, ms};

pub fn adaptive(initial: u32, min: u32, max: u32) -> Host {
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
