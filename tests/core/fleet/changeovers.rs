//! Policies that are made anew, overrides that meet each other, and a share that several instances want at once.

use tripline::Policy;
use tripline::State::{Closed, Disabled, ForcedOpen, MetricsOnly, Open};

use crate::world::Instance;
use crate::{BREAKER, World, fleets};

/// Replaces an instance's policy, as a registry does that evicted it and is asked for it again.
fn remake(world: &mut World, index: usize) {
    let Instance { fleet, policies, skew, .. } = &mut world.instances[index];
    let now = world.now + *skew;
    policies[0] = Policy::new(policies[0].settings().clone(), 7, now);
    fleet.welcome("upstream", None, &mut policies[0], now);
}

#[test]
fn a_policy_that_is_made_anew_in_an_outage_starts_open() {
    for mut world in fleets(BREAKER, 4) {
        (0..3).for_each(|index| world.trip(index));
        world.run(1_000);
        remake(&mut world, 3);
        assert!(world.all_are(Open));
    }
}

#[test]
fn a_policy_that_is_made_anew_keeps_an_override_that_the_store_has_not_seen() {
    let mut world = World::new(BREAKER, 1).with_instances(2);
    world.cut_off(true);
    world.hold(0, ForcedOpen, 60).unwrap();
    remake(&mut world, 0);
    assert_eq!(world.states(), [ForcedOpen, Closed]);
}

#[test]
fn only_a_state_that_stays_can_be_held() {
    let mut world = World::new(BREAKER, 1).with_instances(1);
    for state in [Open, Closed] {
        assert_eq!(world.hold(0, state, 60).unwrap_err().path(), "state");
    }
}

#[test]
fn an_override_that_runs_out_gives_way_to_the_configured_state_and_a_release_to_closed() {
    for mut world in fleets(r#"{ "circuitBreaker": { "initialState": "METRICS_ONLY" } }"#, 2) {
        world.hold(0, ForcedOpen, 5).unwrap();
        world.run(7_000);
        assert!(world.all_are(MetricsOnly));

        world.hold(0, ForcedOpen, 60).unwrap();
        world.run(1_000);
        world.release(0);
        world.run(1_000);
        assert!(world.all_are(Closed));
    }
}

#[test]
fn an_override_made_before_the_store_first_answers_beats_those_in_it() {
    for mut world in fleets(BREAKER, 2) {
        for _ in 0..2 {
            world.hold(0, ForcedOpen, 60).unwrap();
            world.run(1_000);
        }
        let script = world.start();
        world.hold(script, Disabled, 60).unwrap();
        world.run(2_000);
        assert!(world.all_are(Disabled));
    }
}

#[test]
fn an_override_that_was_replaced_twice_is_not_brought_back() {
    for mut world in fleets(BREAKER, 3) {
        for (by, seconds) in [(0, 7_200), (1, 60), (1, 5)] {
            world.hold(by, ForcedOpen, seconds).unwrap();
            world.run(1_000);
            world.instances[0].is_cut_off = true;
        }
        world.run(10_000);
        world.cut_off(false);
        world.run(3_000);
        assert!(world.all_are(Closed));
    }
}

#[test]
fn one_failure_among_many_successes_does_not_open_a_healthy_instance_with_its_peers() {
    for mut world in fleets(BREAKER, 4) {
        (0..3).for_each(|index| world.trip(index));
        (0..50).for_each(|_| assert!(world.call(3, 200)));
        world.run(1_000);
        world.call(3, 503);
        world.run(1_000);
        assert_eq!(world.state(3), Closed);
    }
}

#[test]
fn what_one_instance_gives_up_is_not_taken_whole_by_each_of_the_others() {
    let settings = r#"{ "rateLimiter": { "limitForPeriod": 6000, "limitRefreshPeriod": "1m", "timeoutDuration": 0,
        "scope": "fleet" } }"#;
    let mut world = World::new(settings, 1).with_instances(6);
    let mut admitted = 0;
    for tick in 0..2_000 {
        world.run(10);
        for index in if tick < 1_000 { 0..1 } else { 1..6 } {
            admitted += (0..4).filter(|_| world.call(index, 200)).count();
        }
    }
    assert!((5_700..=6_300).contains(&admitted), "{admitted}");
}
