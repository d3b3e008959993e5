use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tripline::State::{Closed, Open};
use tripline::fleet::{Connection, Fleet, Options, Step};
use tripline::{Ask, Level, Nanos, Policy, ValidSettings};

use crate::{BREAKER, World, fleets};

fn plant(world: &mut World, name: &str, text: &str) {
    world.store.index.insert(name.into());
    world.store.texts.insert(format!("tripline:{{default}}:{name}"), (text.into(), Nanos::NEVER));
}

fn levels(world: &mut World, index: usize) -> Vec<Level> {
    std::mem::take(&mut world.instances[index].log)
}

#[test]
fn a_store_that_fails_is_mentioned_once_and_rejoined() {
    for mut world in fleets(BREAKER, 5) {
        assert_eq!(levels(&mut world, 0), []);
        world.cut_off(true);
        world.empty_store();
        (0..3).for_each(|index| world.trip(index));
        world.run(10_000);
        assert_eq!(world.states(), [Open, Open, Open, Closed, Closed]);
        assert_eq!(world.instances[0].fleet.status().connection, Connection::Disconnected);
        assert_eq!(levels(&mut world, 0), [Level::Warn]);

        world.cut_off(false);
        world.run(2_000);
        assert!(world.all_are(Open));
        assert_eq!(world.instances[0].fleet.status().connection, Connection::Connected);
        world.run(10_000);
        assert_eq!(levels(&mut world, 0), [Level::Info]);
    }
}

#[test]
fn a_store_that_fails_every_other_round_is_mentioned_once() {
    for mut world in fleets(BREAKER, 3) {
        for turn in 0..40 {
            world.store.forbidden = ["SADD", ""][turn % 2];
            world.run(700);
        }
        assert_eq!(levels(&mut world, 0), [Level::Warn]);
    }
}

#[test]
fn a_store_that_keeps_evicting_the_summary_is_mentioned_once() {
    for mut world in fleets(BREAKER, 3) {
        for _ in 0..40 {
            world.store.texts.remove("tripline:{default}:summary:1");
            world.run(700);
        }
        assert!(levels(&mut world, 0).len() <= 1);
    }
}

#[test]
fn an_instance_that_gets_no_summary_says_so_and_is_ready() {
    for has_joined in [false, true] {
        let mut world = World::new(BREAKER, 1).with_instances(has_joined.into());
        // Each of these is within the limit, and their summary is not.
        for name in ["a", "b"] {
            plant(
                &mut world,
                &format!("report:{name}"),
                &format!("tripline/1\n{} v1\n", name.repeat(1 << 21)),
            );
        }
        if !has_joined {
            world.start();
        }
        world.time_until(|world| world.instances[0].fleet.status().connection == Connection::Disconnected);
        assert!(world.instances[0].is_ready);
    }
}

#[test]
fn keys_that_come_and_go_while_the_store_is_down_are_forgotten() {
    let mut world = World::new(BREAKER, 1).with_instances(1);
    world.cut_off(true);
    let (policy, now) = world.policy(0);
    let mut policy = policy.clone();
    world.instances[0].fleet.welcome("upstream", Some("passing"), &mut policy, now);
    let is_kept = |world: &World| format!("{:?}", world.instances[0].fleet).contains("passing");
    assert!(is_kept(&world));
    world.run(5_000);
    assert!(!is_kept(&world));
}

#[test]
fn an_evicted_index_makes_no_quorum() {
    for mut world in fleets(BREAKER, 7) {
        (0..3).for_each(|index| world.trip(index));
        for _ in 0..20 {
            world.run(1_013);
            world.store.index.clear();
        }
        assert_eq!(world.states()[3..], [Closed; 4]);
    }
}

#[test]
fn a_half_filled_store_neither_makes_nor_ends_a_quorum() {
    for (sick, wanted) in [(2, Closed), (3, Open)] {
        for mut world in fleets(BREAKER, 5) {
            (0..sick).for_each(|index| world.trip(index));
            world.run(1_000);
            world.cut_off(true);
            world.empty_store();
            world.run(2_000);
            for index in [4, 0, 1, 2, 3] {
                world.instances[index].is_cut_off = false;
                world.run(800);
            }
            assert_eq!(world.state(4), wanted);
            assert_eq!(world.call(4, 200), wanted == Closed);
        }
    }
}

#[test]
fn a_fleet_that_shrank_while_the_store_was_down_is_believed_in_the_end() {
    let mut world = World::new(BREAKER, 1).with_instances(3);
    world.instances[2].is_running = false;
    world.empty_store();
    world.run(9_000);
    assert_eq!((0..2).flat_map(|index| levels(&mut world, index)).next(), Some(Level::Warn));
    assert_eq!(world.instances[0].fleet.status().instances, 3);
    world.run(2_500);
    assert_eq!(world.instances[0].fleet.status().instances, 2);
}

#[test]
fn corrupt_and_newer_reports_are_ignored_and_counted() {
    for text in
        ["tripline/2\nupstream v1\n", "tripline/1\nupstream v1", "tripline/1\nupstream v-1\n", "\u{0}"]
    {
        let mut world = World::new(BREAKER, 1).with_instances(2);
        (0..5).for_each(|index| plant(&mut world, &format!("report:{index}"), text));
        world.run(2_000);
        assert!(world.all_are(Closed));
        for index in 0..2 {
            let status = world.instances[index].fleet.status();
            assert!(status.instances == 2 && status.ignored_reports >= 5, "{status:?}");
            assert_eq!(levels(&mut world, index), [Level::Warn]);
        }
    }
}

#[test]
fn a_report_is_one_vote_and_may_hold_unknown_letters() {
    let mut world = World::new(BREAKER, 1).with_instances(1);
    plant(&mut world, "report:a", "tripline/1\nupstream v9\nupstream v1\n");
    world.run(1_000);
    assert_eq!(world.state(0), Closed);
    plant(&mut world, "report:b", "tripline/1 z1\nupstream z7 v1\n");
    world.run(1_000);
    assert_eq!(world.state(0), Open);
}

#[test]
fn a_lease_and_a_summary_that_never_expire_are_replaced() {
    let mut world = World::new(BREAKER, 1).with_instances(3);
    for name in ["lease:1", "summary:1"] {
        world.store.texts.insert(format!("tripline:{{default}}:{name}"), ("junk".into(), Nanos::NEVER));
    }
    (0..2).for_each(|index| world.trip(index));
    assert!(world.time_until(|world| world.all_are(Open)) <= 2_000);
}

#[test]
fn any_name_travels() {
    let mut world = World::new(BREAKER, 1);
    world.names = ["a b\n{é}/%20", "a%20b", ""].map(String::from).into();
    let mut world = world.with_instances(3);
    (0..2).for_each(|index| world.trip(index));
    world.run(1_000);
    let (_, now) = world.policy(2);
    let states: Vec<_> = world.instances[2].policies.iter_mut().map(|policy| policy.state(now)).collect();
    assert_eq!(states, [Open, Closed, Closed]);
}

#[test]
fn an_instances_load_on_the_store_does_not_grow_with_the_fleet() {
    let [few, many] = [10, 200].map(|instances| {
        let mut world = World::new(BREAKER, 1).with_instances(instances);
        let before = (world.store.commands, world.store.bytes_out);
        world.run(5_000);
        [world.store.commands - before.0, world.store.bytes_out - before.1]
            .map(|load| load / instances as u64)
    });
    assert!(many[0] <= few[0] && many[1] <= few[1] * 3 / 2, "{few:?} {many:?}");
}

#[test]
fn bad_options_name_their_key() {
    for (written, key) in [
        (r#"{ "namespace": "a}b" }"#, "namespace"),
        (r#"{ "interval": "1m" }"#, "interval"),
        (r#"{ "intervall": 100 }"#, "interval"),
        (r#"{ "quorum": 0.5 }"#, "quorum"),
        (r#"{ "overrideDuration": "800h" }"#, "overrideDuration"),
    ] {
        let error = Options::read(&serde_json::from_str(written).unwrap()).unwrap_err().to_string();
        assert!(error.contains(key), "{error}");
    }
}

fn reply() -> impl Strategy<Value = String> {
    let field = "( [nxsvfrdhepotz](0|1|2|3|1000000|[0-9]{1,16}|999999999999999)){0,8}";
    let document = format!("tripline/1 s[0-9]{field}\n(p{field}\n){{0,2}}");
    prop_oneof![
        6 => proptest::string::string_regex(&document).unwrap(),
        3 => "OK|override:p|report:p|-1|-2|[0-9]{1,15}|",
        1 => any::<String>(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..Default::default() })]

    #[test]
    fn no_reply_causes_a_panic(steps in prop::collection::vec((prop::collection::vec(reply(), 0..4), 0..64u32), 50)) {
        let settings = r#"{ "circuitBreaker": true, "retry": { "retryAfterScope": "policy" },
            "rateLimiter": { "scope": "fleet" } }"#;
        let settings = ValidSettings::read(&serde_json::from_str(settings).unwrap()).unwrap();
        let (mut policy, mut now) = (Policy::new(settings, 1, Nanos::ZERO), Nanos::ZERO);
        let mut fleet = Fleet::new(Options::new(), 1).unwrap();
        for (replies, scale) in steps {
            now += Nanos(1 << if scale == 63 { 63 } else { scale / 2 });
            if fleet.advance(if scale == 0 { Err("down") } else { Ok(replies) }, now) == Step::Visit {
                fleet.visit("p", None, &mut policy, now);
            }
            let _ = policy.acquire(Ask { permits: scale, reserve: true, ..Ask::default() }, now);
            prop_assert!(policy.snapshot(now).available_permissions <= Some(51));
        }
    }
}
