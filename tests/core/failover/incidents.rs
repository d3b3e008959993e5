//! Steady traffic, while one of three targets is in trouble.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::json;
use tripline::http::Resend;
use tripline::{Nanos, Outcome};

use crate::world::{DEAD, HANGS, Reply, Run, World, told_to_wait, with};

const TROUBLE: std::ops::Range<u64> = 10_000..70_000;

type Trouble = fn(u64) -> Reply;

/// From 30 to 70 ms, times `factor`.
fn answers(time: u64, factor: u64) -> Reply {
    (factor * (30 + BuildHasherDefault::<DefaultHasher>::new().hash_one(time) % 41), Outcome::response(200))
}

fn p99<'a>(runs: impl Iterator<Item = &'a Run>) -> u64 {
    let mut durations: Vec<u64> = runs.map(|run| run.ended - run.began).collect();
    durations.sort_unstable();
    durations[durations.len() * 99 / 100]
}

fn between(world: &World, from: u64, to: u64) -> impl Iterator<Item = &Run> {
    world.runs.iter().filter(move |run| (from..to).contains(&run.began))
}

fn share_of_first(world: &World, from: u64, to: u64) -> f64 {
    let at_first = between(world, from, to).filter(|run| run.attempts.first().is_some_and(|it| it.0 == 0));
    at_first.count() as f64 / between(world, from, to).count() as f64
}

fn incident(order: &str, resend: Resend, trouble: Trouble) -> World {
    let mut world = World::new(3, json!({ "preset": "standard", "failover": { "order": order } }));
    let upstream =
        |target, time| if target == 0 && TROUBLE.contains(&time) { trouble(time) } else { answers(time, 1) };
    world.load(with(resend), 20, 120_000, upstream);
    world
}

const TROUBLES: [(&str, Trouble); 4] = [
    ("dead", |_| DEAD),
    ("hung", |_| HANGS),
    ("rate-limited", |_| told_to_wait(1_000)),
    ("ten times slower", |time| answers(time, 10)),
];

#[test]
fn every_safe_call_is_served_and_the_tail_stays_short_once_the_trouble_is_noticed() {
    for order in ["listed", "fastest"] {
        for resend in [Resend::AndHedge, Resend::Assumed] {
            for (name, trouble) in TROUBLES {
                let world = incident(order, resend, trouble);
                let lost = world.runs.iter().filter(|run| !run.is_served()).count();
                let healthy = p99(between(&world, 0, TROUBLE.start));
                let noticed = p99(between(&world, TROUBLE.start + 2_000, TROUBLE.end));
                assert!(
                    lost == 0 && noticed <= 2 * healthy,
                    "{order}, {resend:?}, {name}: {lost} lost, p99 {noticed} ms against {healthy}"
                );
            }
        }
    }
}

#[test]
fn listed_returns_to_the_first_target_once_it_is_well() {
    for (name, trouble) in TROUBLES {
        let world = incident("listed", Resend::AndHedge, trouble);
        let shares = [(0, 10_000), (12_000, 70_000), (82_000, 120_000)]
            .map(|(from, to)| share_of_first(&world, from, to));
        assert!(shares[0] == 1.0 && shares[1] < 0.01 && shares[2] == 1.0, "{name}: {shares:?}");
    }
}

#[test]
fn listed_does_not_follow_a_target_that_flaps() {
    let mut world = World::new(2, json!({ "preset": "standard" }));
    let upstream = |target, time| if target == 0 && time % 1_000 < 500 { DEAD } else { answers(time, 1) };
    world.load(with(Resend::AndHedge), 20, 120_000, upstream);
    let moved = world.runs.iter().filter(|run| run.attempts.len() > 1).count();
    assert!(world.runs.iter().all(Run::is_served) && moved < 60, "{moved} of 6,000 calls failed first");
}

#[test]
fn fastest_follows_latency_and_keeps_probing_the_others() {
    let mut world = World::new(3, json!({ "preset": "standard", "failover": { "order": "fastest" } }));
    world.load(with(Resend::AndHedge), 20, 120_000, |target, time| {
        answers(time, if target == 0 { 8 } else { 1 })
    });
    let share = share_of_first(&world, 10_000, 120_000);
    assert!(share > 0.0 && share < 0.02, "{share}");
}

#[test]
fn a_burst_at_a_dead_target_does_not_run_out_of_budget() {
    let mut world = World::new(2, json!({ "preset": "standard" }));
    let mut upstream = |target, time| if target == 0 { DEAD } else { answers(time, 1) };
    (0..500).for_each(|_| world.begin(with(Resend::Assumed), &mut upstream));
    world.run_until(Nanos::NEVER, &mut upstream);
    assert!(world.runs.iter().all(Run::is_served));
}

#[test]
fn slow_and_billed_calls_are_never_hedged() {
    let mut world = World::new(2, json!({ "preset": "llm" }));
    world.load(with(Resend::AndHedge), 1_000, 100_000, |_, time| {
        answers(time, if time % 10_000 == 0 { 4_000 } else { 20 })
    });
    assert!(world.runs.iter().all(|run| run.is_served() && run.attempts.len() == 1));
}

#[test]
fn a_target_that_hangs_from_the_start_loses_no_call() {
    for resend in [Resend::AndHedge, Resend::Assumed] {
        let mut world = World::new(2, json!({ "preset": "standard" }));
        world.load(
            with(resend),
            20,
            60_000,
            |target, time| if target == 0 { HANGS } else { answers(time, 1) },
        );
        assert!(world.runs.iter().all(Run::is_served), "{resend:?}");
    }
}

#[test]
fn healthy_targets_that_take_half_the_deadline_get_each_call_once() {
    for resend in [Resend::AndHedge, Resend::Assumed] {
        let mut world = World::new(2, json!({ "preset": "standard" }));
        world.load(with(resend), 200, 200_000, |_, time| answers(time, 250));
        assert!(world.runs.iter().all(|run| run.is_served() && run.attempts.len() == 1), "{resend:?}");
        assert_eq!(share_of_first(&world, 100_000, 200_000), 1.0);
    }
}
