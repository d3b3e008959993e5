//! When the concurrency limit of a self-tuning policy begins, and when it ends.

use serde_json::{Value as Json, json};
use tripline::host::{CallOptions, FastPath, Step};
use tripline::http::Resend;
use tripline::{ErrorCode, Intervention, State};

use crate::host::{FAILURE, ms};
use crate::world::{Conditions, World};

/// Five workers answer 100 calls a second.
const USUAL: Conditions = Conditions { workers: 5, ..Conditions::HEALTHY };
const SPIKE: Conditions = Conditions { rate: 300.0, ..USUAL };

fn standard(has_limit: bool) -> Json {
    json!({ "preset": "standard", "selfTuning": { "concurrencyLimit": has_limit } })
}

fn after_a_spike(settings: Json) -> World {
    let options = CallOptions {
        resend: Some(Resend::Never),
        total_duration: Some(ms(1_000)),
        ..CallOptions::default()
    };
    let mut world = World::new(settings, options);
    world.play(3.0, USUAL);
    world.play(5.0, SPIKE);
    world
}

fn limit(world: &mut World) -> Option<u32> {
    match world.host.snapshot().reason {
        Some(Intervention::Overloaded(attempts)) => Some(attempts),
        _ => None,
    }
}

#[test]
fn the_limit_is_what_the_upstream_answers_in_three_quarters_of_the_deadline_and_follows_its_pace() {
    let mut world = after_a_spike(standard(true));
    world.play(5.0, SPIKE);
    let at_full_pace = limit(&mut world).unwrap();
    world.play(5.0, Conditions { latency: 100.0, ..SPIKE });
    let at_half_pace = limit(&mut world).unwrap();
    assert!(
        (65..=85).contains(&at_full_pace) && (30..=45).contains(&at_half_pace),
        "{at_full_pace}, {at_half_pace}"
    );
}

#[test]
fn the_limit_grows_with_quick_answers_and_ends_two_deadlines_after_the_last_slow_one() {
    let mut world = after_a_spike(standard(true));
    world.play(1.5, USUAL);
    let before = limit(&mut world).unwrap();
    world.play(0.8, USUAL);
    assert!((19..=21).contains(&(limit(&mut world).unwrap() - before)));
    assert!(matches!(world.host.policy.fast_path(world.host.now), FastPath::Ask));
    world.settle();
    world.host.now += ms(2_000);
    assert_eq!(limit(&mut world), None);
}

#[test]
fn a_reload_keeps_the_limit_unless_it_turns_it_off() {
    let mut world = after_a_spike(standard(true));
    world.host.reconfigure(json!({ "preset": "standard", "retry": { "maxAttempts": 2 } }));
    assert!(limit(&mut world).is_some());
    world.host.reconfigure(standard(false));
    assert_eq!(limit(&mut world), None);
    let calls = world.play(3.0, SPIKE);
    assert_eq!(world.share(&calls, |call| call.code() == Some(ErrorCode::BulkheadFull)), 0.0);
}

#[test]
fn a_call_with_more_time_may_join_a_longer_queue() {
    let mut world = after_a_spike(standard(true));
    let mut admit_all = |total| {
        let options = CallOptions { total_duration: Some(ms(total)), ..world.options };
        (0..1_000).take_while(|_| matches!(world.host.begin_with(options).1, Step::Start(_))).count()
    };
    admit_all(1_000);
    let with_twice_the_time = admit_all(2_000) as u32;
    assert!(with_twice_the_time.abs_diff(limit(&mut world).unwrap()) <= 1);
}

#[test]
fn attempts_that_hang_in_an_outage_do_not_keep_its_probes_out() {
    let mut world = after_a_spike(standard(true));
    world.settle();
    let mut in_flight: Vec<_> = (0..400).map(|_| world.host.permit()).collect();
    in_flight.drain(..200).for_each(|permit| world.host.record(permit, FAILURE));
    assert_eq!(world.host.state(), State::Open);
    world.host.now += ms(50);
    assert!(matches!(world.host.begin_with(world.options).1, Step::Start(_)));
}
