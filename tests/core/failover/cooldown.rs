//! When a target cools down, for how long, and what that costs the calls.

use serde_json::json;
use tripline::host::{CallOptions, FastPath, TargetId};
use tripline::{Outcome, Reason};

use crate::world::{Reply, World, ms, read, status};

fn two_targets() -> World {
    let mut world = World::new(2, json!({ "retry": {} }));
    world.now = ms(100_000);
    world
}

/// Makes a call to which the first target would give `reply`, and says whether it went there.
fn tries_first(world: &mut World, reply: Reply) -> bool {
    let run = world.call(CallOptions::default(), |target, _| if target == 0 { reply } else { status(200) });
    run.targets()[0] == 0
}

/// The whole seconds until a call next goes to the first target, which then gives `reply`.
fn seconds_to_probe(world: &mut World, reply: Reply) -> u64 {
    let start = world.now;
    while !tries_first(world, reply) {
        world.now += ms(90);
    }
    (world.now - start + ms(100)).as_secs()
}

fn fail_three_times(world: &mut World) {
    assert!((0..3).all(|_| tries_first(world, status(503))));
}

#[test]
fn a_429_or_a_servers_wait_starts_a_cooldown_at_once() {
    let mut busy = Outcome::response(503);
    busy.hints.retry_after = Some(ms(4_000));
    for (reply, seconds) in [(status(429), 1), ((10, busy), 4), (status(503), 0)] {
        let mut world = two_targets();
        assert!(tries_first(&mut world, reply));
        assert_eq!(seconds_to_probe(&mut world, status(200)), seconds, "{reply:?}");
    }
}

#[test]
fn cooldowns_double_until_the_target_has_been_well_for_a_while() {
    for (well_for, next_cooldown) in [(0, 8), (31_000, 1)] {
        let mut world = two_targets();
        fail_three_times(&mut world);
        assert_eq!([503, 503, 200].map(|code| seconds_to_probe(&mut world, status(code))), [1, 2, 4]);
        assert!((0..4).all(|_| tries_first(&mut world, status(200))));
        world.now += ms(well_for);
        fail_three_times(&mut world);
        assert_eq!(seconds_to_probe(&mut world, status(200)), next_cooldown);
    }
}

#[test]
fn it_takes_five_good_probes_before_one_failure_is_forgiven() {
    for (good_probes, is_well) in [(4, false), (5, true)] {
        let mut world = two_targets();
        fail_three_times(&mut world);
        world.now += ms(1_000);
        assert!((0..good_probes).all(|_| tries_first(&mut world, status(200))));
        assert!(tries_first(&mut world, status(503)));
        assert_eq!(tries_first(&mut world, status(200)), is_well);
    }
}

#[test]
fn a_last_resort_that_fails_does_not_prolong_the_cooldown() {
    let mut world = World::new(2, json!({}));
    fail_three_times(&mut world);
    assert_eq!(world.call(CallOptions::default(), |_, _| status(503)).targets(), [1, 0]);
    assert_eq!(seconds_to_probe(&mut world, status(200)), 1);
}

#[test]
fn a_move_between_targets_that_are_both_in_trouble_is_charged_to_the_budget() {
    let mut world = World::new(4, json!({ "preset": "standard", "circuitBreaker": false }));
    world.load(CallOptions::default(), 50, 20_000, |_, _| status(503));
    let attempts: usize = world.runs.iter().map(|run| run.attempts.len()).sum();
    assert!(attempts <= 2 * world.runs.len(), "{attempts} attempts");
    assert_eq!(world.runs[200].failure().reason, Reason::BudgetSpent);
}

#[test]
fn fastest_spreads_calls_that_run_at_once_even_if_one_target_is_a_little_quicker() {
    let mut world = World::new(2, json!({}));
    world.failover.reconfigure(read(json!({ "failover": { "order": "fastest" } })), world.now);
    world.load(CallOptions::default(), 5, 5_000, |target, _| ([100, 150][target], status(200).1));
    let at_slower = world.runs.iter().filter(|run| run.targets() == [1]).count();
    assert!((250..400).contains(&at_slower), "{at_slower} of 1,000");
}

#[test]
fn fastest_remembers_a_slow_answer_for_some_seconds() {
    let mut world = World::new(2, json!({ "failover": { "order": "fastest" } }));
    let reply = |millis| (millis, status(200).1);
    world.load(CallOptions::default(), 50, 5_000, |target, _| reply([10, 30][target]));
    assert!(tries_first(&mut world, reply(300)));
    // 300ms decays to the other target's 10ms in about 34s, however quickly that one answers meanwhile.
    assert!((25..40).contains(&seconds_to_probe(&mut world, reply(10))));
}

#[test]
fn a_target_is_not_slow_while_the_others_are_no_quicker() {
    let mut world = World::new(2, json!({}));
    let reply = |millis| (millis, status(200).1);
    for _ in 0..5 {
        world.call(CallOptions::default(), |target, _| [status(503), reply(500)][target]);
        tries_first(&mut world, reply(10));
    }
    assert!((0..10).all(|_| tries_first(&mut world, reply(400))));
}

#[test]
fn only_a_target_that_is_well_and_known_takes_a_call_on_its_fast_path() {
    let begin_fast = |world: &mut World| {
        let World { failover, policies, now, .. } = world;
        failover.begin_fast(&CallOptions::default(), *now, |target, options| {
            let FastPath::Admit { limits, .. } = policies.all[target.0 as usize].0.fast_path(*now) else {
                return None;
            };
            limits.begin(options, *now)
        })
    };
    let mut world = two_targets();
    assert!(begin_fast(&mut world).is_none());
    world.load(CallOptions::default(), 20, 101_000, |_, _| status(200));
    let fast = begin_fast(&mut world).unwrap();
    assert_eq!((fast.target(), fast.wake_at()), (TargetId(0), world.now + ms(100)));

    // Its success counts as any other, and ends a run of failures.
    assert!((0..2).all(|_| tries_first(&mut world, status(503))));
    let fast = begin_fast(&mut world).unwrap();
    world.failover.finish_fast(&fast, world.now + ms(10));
    fail_three_times(&mut world);
    world.now += ms(1_000);
    assert!(begin_fast(&mut world).is_none(), "a probe must be watched");
}
