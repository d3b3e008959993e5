use tripline::State::{Closed, Open};
use tripline::fleet::Options;
use tripline::http::Hints;
use tripline::{Ask, Nanos, Outcome};

use crate::{BREAKER, World, fleets};

fn outage(world: &mut World, sick: usize) {
    (0..sick).for_each(|index| world.trip(index));
    world.run(1_000);
}

#[test]
fn a_minority_opens_only_itself() {
    for (instances, sick) in [(5, 1), (5, 2), (2, 1), (4, 2)] {
        for mut world in fleets(BREAKER, instances) {
            outage(&mut world, sick);
            world.run(5_000);
            assert_eq!(world.states(), [vec![Open; sick], vec![Closed; instances - sick]].concat());
        }
    }
}

#[test]
fn a_quorum_opens_the_idle_within_three_rounds_and_spares_the_healthy() {
    for mut world in fleets(BREAKER, 5) {
        world.call(4, 200);
        (0..3).for_each(|index| world.trip(index));
        let millis = world.time_until(|world| world.state(3) == Open);
        assert!(millis <= 770, "{millis}");
        world.run(15_000);
        assert_eq!(world.states(), [Open, Open, Open, Open, Closed]);
    }
}

#[test]
fn old_successes_and_new_failures_spare_nobody() {
    for mut world in fleets(BREAKER, 5) {
        world.call(3, 200);
        world.run(11_000);
        world.call(4, 200);
        outage(&mut world, 3);
        assert_eq!(world.states()[3..], [Open, Closed]);
        world.call(4, 503);
        world.run(260);
        assert_eq!(world.state(4), Open);
    }
}

#[test]
fn newcomers_start_open_however_many_they_are() {
    for mut world in fleets(BREAKER, 3) {
        world.call(2, 200);
        outage(&mut world, 2);
        for turn in 0..10 {
            let newcomer = world.start();
            if turn % 2 == 0 {
                world.run(1);
                assert_eq!(world.state(newcomer), Open);
            } else {
                // It has not asked its registry for the policy yet.
                world.instances[newcomer].policies.clear();
            }
            world.run(300);
        }
    }
}

#[test]
fn opening_with_peers_is_no_vote() {
    for mut world in fleets(BREAKER, 5) {
        outage(&mut world, 3);
        (0..3).for_each(|index| world.instances[index].is_running = false);
        world.run(4_000);
        let newcomer = world.start();
        world.run(1_000);
        assert_eq!(world.state(newcomer), Closed);
        // Nobody saw a recovery, so the followers do not close, but they probe early.
        assert_eq!(world.state(3), Open);
        assert!(world.call(3, 200));
    }
}

#[test]
fn a_low_quorum_still_takes_two() {
    let mut world = World::new(BREAKER, 1);
    world.options = Options::new().quorum(10);
    let mut world = world.with_instances(5);
    outage(&mut world, 1);
    assert_eq!(world.state(4), Closed);
    outage(&mut world, 2);
    assert!(world.all_are(Open));
}

#[test]
fn recovery_closes_the_followers_and_hastens_the_other_voters() {
    for mut world in fleets(BREAKER, 7) {
        (0..2).for_each(|index| world.trip(index));
        world.run(15_000);
        outage(&mut world, 4);
        world.time_until(|world| {
            (0..2).for_each(|index| _ = world.call(index, 200));
            world.states()[..2] == [Closed; 2]
        });
        let millis = world.time_until(|world| world.states()[4..] == [Closed; 3]);
        assert!(millis <= 770, "{millis}");
        world.run(1_260);
        assert!(world.call(2, 200) && world.call(3, 200));
        assert!(world.all_are(Closed));
    }
}

#[test]
fn a_follower_whose_probe_succeeds_stays_closed() {
    for mut world in fleets(BREAKER, 5) {
        outage(&mut world, 4);
        world.time_until(|world| world.call(4, 200));
        for _ in 0..600 {
            (0..4).for_each(|index| world.trip(index));
            world.run(100);
        }
        assert_eq!(world.states(), [Open, Open, Open, Open, Closed]);
    }
}

#[test]
fn probes_are_staggered_and_never_early() {
    let mut world = World::new(BREAKER, 1).with_instances(100);
    outage(&mut world, 60);
    let mut probes = [0; 32];
    for second in &mut probes[2..] {
        world.run(1_000);
        *second = (0..100).filter(|index| world.call(*index, 503)).count();
    }
    assert_eq!(probes[..20], [0; 20]);
    assert_eq!(probes.iter().sum::<usize>(), 100);
    assert!(probes.iter().all(|count| *count <= 20), "{probes:?}");
}

#[test]
fn votes_that_no_probe_renews_run_out() {
    let mut world = World::new(BREAKER, 1).with_instances(3);
    outage(&mut world, 3);
    world.run(61_000);
    let newcomer = world.start();
    world.run(1_000);
    assert_eq!(world.state(newcomer), Closed);
}

#[test]
fn a_pause_reaches_everyone_and_ends() {
    for mut world in fleets(r#"{ "retry": { "retryAfterScope": "policy" } }"#, 4) {
        for _ in 0..2 {
            let (policy, now) = world.policy(0);
            let hints = Hints { retry_after: Some(Nanos::from_secs(3)), ..Hints::NONE };
            let permit = policy.acquire(Ask::default(), now).unwrap();
            policy.record(permit, &Outcome { hints, ..Outcome::response(429) }, now);

            world.run(770);
            assert!((0..4).all(|index| !world.call(index, 200)));
            world.run(2_220);
            assert!((0..4).all(|index| !world.call(index, 200)));
            world.run(10);
            assert!(world.call(0, 200));
            world.run(520);
            assert!((1..4).all(|index| world.call(index, 200)));
            world.run(1_000);
        }
    }
}

#[test]
fn hastened_probes_are_spread_over_a_second_even_with_one_seed() {
    let mut world = World::new(BREAKER, 1);
    // Instances that start together run their rounds together, so only chance can tell their probes apart.
    for index in 0..200 {
        world.start();
        world.policy(index).0.reseed(7);
    }
    world.run(1_000);
    outage(&mut world, 101);
    (0..101).for_each(|index| world.instances[index].is_running = false);
    let probe = |world: &mut World| (101..200).filter(|index| world.call(*index, 503)).count();
    let mut probes = vec![0];
    world.time_until(|world| {
        probes[0] = probe(world);
        probes[0] > 0
    });
    for _ in 0..4 {
        world.run(250);
        probes.push(probe(&mut world));
    }
    assert_eq!(probes.iter().sum::<usize>(), 99);
    assert!(probes[1..].iter().all(|count| (10..=40).contains(count)), "{probes:?}");
}

#[test]
fn an_idle_follower_closes_on_a_recovery_that_comes_after_the_quorum_ended() {
    for mut world in fleets(BREAKER, 3) {
        outage(&mut world, 2);
        world.instances[0].is_running = false;
        world.run(3_000);
        assert_eq!(world.states(), [Open, Open]);
        world.time_until(|world| world.call(1, 200));
        world.run(770);
        assert!(world.all_are(Closed));
    }
}

#[test]
fn a_self_tuning_breaker_votes_once_its_outage_has_lasted_a_second() {
    for mut world in fleets(r#"{ "preset": "standard" }"#, 5) {
        let call_from_three = |world: &mut World, times: usize, status: u16| {
            (0..3).for_each(|index| (0..times).for_each(|_| _ = world.call(index, status)));
        };
        call_from_three(&mut world, 6, 503);
        world.run(1_500);
        assert_eq!(world.states(), [Open, Open, Open, Closed, Closed]);
        call_from_three(&mut world, 1, 503);
        world.run(1_000);
        assert_eq!(world.states(), [Open; 5]);
        call_from_three(&mut world, 1, 200);
        world.run(1_000);
        assert_eq!(world.states(), [Closed; 5]);
    }
}
