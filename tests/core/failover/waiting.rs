//! Calls that a target refuses or makes wait, while another could serve them.

use serde_json::json;
use tripline::host::CallOptions;
use tripline::{Nanos, State};

use crate::world::{DEAD, Reply, Run, World, read, status};

fn burst(world: &mut World, calls: usize, mut upstream: impl FnMut(usize, u64) -> Reply) {
    (0..calls).for_each(|_| world.begin(CallOptions::default(), &mut upstream));
    world.run_until(Nanos::NEVER, &mut upstream);
}

#[test]
fn a_retry_returns_to_the_target_that_failed_if_the_others_refuse() {
    let mut world = World::new(2, json!({ "retry": {}, "circuitBreaker": {} }));
    world.policy(1).transition_to(State::Open, Nanos::ZERO).unwrap();
    let run = world.call(CallOptions::default(), |_, now| status(if now == 0 { 503 } else { 200 }));
    assert_eq!((run.attempts.as_slice(), run.is_served()), ([(0, 0), (0, 510)].as_slice(), true));
}

#[test]
fn a_retry_returns_to_the_target_that_failed_if_a_wait_at_another_is_in_vain() {
    let mut world = World::new(2, json!({ "retry": {} }));
    let full = json!({ "bulkhead": { "maxConcurrentCalls": 0, "maxWaitDuration": 100 } });
    world.policy(1).reconfigure(read(full), Nanos::ZERO);
    let run = world.call(CallOptions::default(), |_, now| status(if now == 0 { 503 } else { 200 }));
    assert_eq!((run.targets(), run.is_served()), (vec![0, 0], true));
    assert!(run.attempts[1].1 >= 510, "the retry waits for its backoff");
}

#[test]
fn a_burst_is_spread_over_the_queues_of_all_targets() {
    let mut world = World::new(2, json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 100 } }));
    burst(&mut world, 8, |_, _| status(200));
    assert_eq!(world.runs.iter().map(|run| run.ended).max(), Some(40));
}

#[test]
fn a_waiter_leaves_for_a_target_that_has_become_free() {
    let mut world = World::new(2, json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 100 } }));
    burst(&mut world, 3, |target, _| ([5_000, 10][target], status(200).1));
    assert_eq!(world.runs[2].attempts, [(1, 50)]);
    assert_eq!(world.policy(0).snapshot(Nanos::ZERO).queued_calls, 0);
}

#[test]
fn a_call_waits_for_a_target_that_is_well_before_it_tries_one_that_cools_down() {
    let mut world = World::new(2, json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 100 } }));
    let upstream = |target, _| [status(401), status(200)][target];
    world.call(CallOptions::default(), upstream);
    burst(&mut world, 20, upstream);
    assert!(world.runs[1..].iter().all(|run| run.targets() == [1]));
}

#[test]
fn patient_calls_are_not_held_at_a_dead_target_once_another_is_back() {
    let mut world = World::new(2, json!({ "preset": "patient" }));
    let upstream = |target, now| if target == 1 && now > 8_000 { status(200) } else { DEAD };
    world.load(CallOptions::default(), 100, 6_000, upstream);
    assert_eq!(world.runs.iter().filter(|run| run.is_served()).count(), 60);
}

#[test]
fn no_call_is_lost_when_every_target_becomes_slow() {
    let mut world = World::new(2, json!({ "preset": "standard" }));
    let upstream = |_, now| (if now < 20_000 { 300 } else { 18_000 }, status(200).1);
    world.load(CallOptions::default(), 100, 40_000, upstream);
    assert!(world.runs.iter().all(Run::is_served));
}
