use tripline::State::{Closed, Disabled, ForcedOpen, Open};

use crate::{BREAKER, World, fleets};

#[test]
fn forcing_and_releasing_reach_everyone_within_three_rounds() {
    for mut world in fleets(BREAKER, 5) {
        for (by, state) in [(0, ForcedOpen), (1, Closed), (2, Disabled), (0, ForcedOpen), (0, Closed)] {
            let (policy, now) = world.policy(by);
            policy.transition_to(state, now).unwrap();
            let millis = world.time_until(|world| world.all_are(state));
            assert!(millis <= 770, "{millis}");
            world.run(2_000);
            assert!(world.all_are(state));
        }
    }
}

#[test]
fn an_override_outlives_every_instance_and_ends_on_time() {
    for mut world in fleets(BREAKER, 3) {
        world.hold(0, ForcedOpen, 30).unwrap();
        world.run(1_000);
        (0..3).for_each(|index| world.instances[index].is_running = false);
        world.run(10_000);
        world.start();
        world.run(10);
        assert!(world.all_are(ForcedOpen));
        world.start();
        world.run(18_900);
        assert!(world.all_are(ForcedOpen));
        world.run(1_000);
        for _ in 0..50 {
            assert!(world.all_are(Closed));
            world.run(100);
        }
        assert!(world.store.index.iter().all(|name| name.starts_with("report:")));
    }
}

#[test]
fn an_override_is_put_back_in_an_emptied_store_and_ends_without_one() {
    for mut world in fleets(BREAKER, 3) {
        world.hold(0, ForcedOpen, 20).unwrap();
        world.run(1_000);
        world.instances[0].is_running = false;
        world.empty_store();
        world.run(1_000);
        world.start();
        world.run(10);
        assert!(world.all_are(ForcedOpen));
        world.cut_off(true);
        world.run(21_000);
        assert!(world.all_are(Closed));
    }
}

#[test]
fn an_instance_that_was_cut_off_does_not_undo_a_release() {
    for mut world in fleets(BREAKER, 3) {
        world.hold(0, ForcedOpen, 7_200).unwrap();
        world.run(1_000);
        world.instances[0].is_cut_off = true;
        world.release(1);
        world.run(5_000);
        assert_eq!(world.states(), [ForcedOpen, Closed, Closed]);
        world.instances[0].is_cut_off = false;
        world.run(2_000);
        assert!(world.all_are(Closed));
    }
}

#[test]
fn overrides_made_at_once_settle_on_one() {
    for mut world in fleets(BREAKER, 4) {
        world.hold(0, ForcedOpen, 60).unwrap();
        world.hold(1, Disabled, 60).unwrap();
        world.run(2_000);
        assert!(world.all_are(ForcedOpen) || world.all_are(Disabled), "{:?}", world.states());
    }
}

#[test]
fn a_short_lived_instance_can_force_and_release_as_it_leaves() {
    for (seed, mut world) in (0..).zip(fleets(BREAKER, 3)) {
        for state in [ForcedOpen, Closed] {
            let script = world.start();
            world.run(seed % 2 * 10);
            let (policy, now) = world.policy(script);
            policy.transition_to(state, now).unwrap();
            world.instances[script].fleet.leave();
            world.run(1_000);
            assert!(world.all_are(state));
            assert_eq!(world.instances[0].fleet.status().instances, 3);
            world.instances[script].is_running = false;
        }
    }
}

#[test]
fn an_override_can_be_left_for_a_fleet_that_is_not_running() {
    let mut world = World::new(BREAKER, 1);
    world.start();
    world.hold(0, ForcedOpen, 60).unwrap();
    world.instances[0].fleet.leave();
    world.run(5_000);
    let first = world.start();
    world.run(10);
    assert_eq!(world.state(first), ForcedOpen);
}

#[test]
fn a_reset_leaves_other_breakers_to_their_own_evidence() {
    for mut world in fleets(BREAKER, 5) {
        (0..4).for_each(|index| world.trip(index));
        world.run(1_000);
        world.release(4);
        world.run(2_000);
        assert_eq!(world.states(), [Open, Open, Open, Open, Closed]);
    }
}

#[test]
fn an_instance_that_was_cut_off_does_not_bring_back_an_override_that_was_shortened() {
    for mut world in fleets(BREAKER, 3) {
        world.hold(0, ForcedOpen, 7_200).unwrap();
        world.run(1_000);
        world.instances[0].is_cut_off = true;
        world.hold(1, ForcedOpen, 5).unwrap();
        world.run(10_000);
        world.instances[0].is_cut_off = false;
        for _ in 0..30 {
            world.run(100);
            assert_eq!(world.states()[1..], [Closed; 2]);
        }
        assert!(world.all_are(Closed));
    }
}

#[test]
fn an_override_too_short_to_be_seen_still_ends_the_one_before() {
    for mut world in fleets(BREAKER, 3) {
        world.hold(0, ForcedOpen, 7_200).unwrap();
        world.run(1_000);
        world.hold(1, ForcedOpen, 0).unwrap();
        world.run(2_000);
        assert!(world.all_are(Closed));
    }
}

#[test]
fn an_override_is_posted_though_its_policy_is_gone_by_the_next_round() {
    for mut world in fleets(BREAKER, 2) {
        world.hold(0, ForcedOpen, 60).unwrap();
        world.instances[0].policies.clear();
        world.run(1_000);
        assert_eq!(world.state(1), ForcedOpen);
    }
}
