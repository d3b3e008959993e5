//! A fleet in which other instances run version 0.1.0. The texts were recorded from three of those on Valkey.

use tripline::{Nanos, State};

use crate::World;

const SETTINGS: &str = r#"{ "circuitBreaker": { "slidingWindowSize": 5, "waitDurationInOpenState": "5m" },
    "rateLimiter": { "limitForPeriod": 200, "timeoutDuration": 0, "scope": "fleet" } }"#;

fn key(name: &str) -> String {
    format!("tripline:{{default}}:{name}")
}

fn store(world: &mut World, name: &str, text: &str, seconds: u64) {
    world.store.index.insert(name.into());
    world.store.texts.insert(key(name), (text.into(), world.now + Nanos::from_secs(seconds)));
}

fn joining(reports: &[&str]) -> World {
    let mut world = World::new(SETTINGS, 1);
    for (number, report) in reports.iter().enumerate() {
        store(&mut world, &format!("report:{number}"), report, 60);
    }
    world.with_instances(1)
}

#[test]
fn the_shares_of_older_instances_are_respected() {
    let mut world =
        joining(&["tripline/1\nupstream d1500000 h496667\n", "tripline/1\nupstream d1000000 h333333\n"]);
    let mut admitted = 0;
    for _ in 0..10 {
        world.run(1_000);
        admitted = (0..500).filter(|_| world.call(0, 200)).count();
    }
    assert!((30..=35).contains(&admitted), "{admitted}");
    assert_eq!(world.instances[0].fleet.status().instances, 3);
}

#[test]
fn the_votes_of_older_instances_count() {
    let mut world =
        joining(&["tripline/1\nupstream v1 d257500 h256209\n", "tripline/1\nupstream v1 d256250 h254998\n"]);
    assert_eq!(world.state(0), State::Open);
}

#[test]
fn an_override_of_an_older_instance_holds_to_its_end() {
    let mut world = World::new(SETTINGS, 1);
    store(&mut world, "override:upstream", "tripline/1 s69951 o2\n", 30);
    let mut world = world.with_instances(2);
    assert!(world.all_are(State::ForcedOpen));
    world.time_until(|world| world.all_are(State::Closed));
    assert_eq!(world.now.as_secs(), 30);
}

#[test]
fn a_summary_that_an_older_instance_merged_is_applied() {
    let mut world = World::new(SETTINGS, 1);
    let summary = "tripline/1 n3 s152067611\nupstream s69951 d455937 h455937 o2 t598216\n";
    for (name, text) in [("summary:1", summary), ("lease:1", "1")] {
        world.store.texts.insert(key(name), (text.into(), Nanos::from_secs(1)));
    }
    world.start();
    world.run(100);
    assert_eq!((world.state(0), world.instances[0].fleet.status().instances), (State::ForcedOpen, 3));
}

/// An older instance takes every name in the index for a report or an override, and knows these letters.
#[test]
fn older_instances_can_read_all_that_the_index_and_the_summary_hold() {
    let settings = r#"{ "circuitBreaker": true, "rateLimiter": { "limitRefreshPeriod": "1h", "scope": "fleet" },
        "costLimiter": { "limitRefreshPeriod": "1h", "scope": "fleet" } }"#;
    let mut world = World::new(settings, 1).with_instances(3);
    (0..3).for_each(|index| assert!(world.call(index, 200)));
    world.hold(0, State::ForcedOpen, 60).unwrap();
    world.instances[2].fleet.leave();
    world.run(1_000);

    assert!(
        world.store.index.iter().all(|name| name.starts_with("report:") || name.starts_with("override:"))
    );
    for name in world.store.index.iter().map(String::as_str).chain(["summary:1"]) {
        let (text, _) = &world.store.texts[&key(name)];
        assert!(text.starts_with("tripline/1") && text.ends_with('\n'), "{text}");
        for field in text.lines().flat_map(|line| line.split(' ').skip(1)) {
            let (letter, digits) = field.split_at(1);
            assert!("nxusvfrdhepot".contains(letter) && digits.parse::<u64>().is_ok(), "{text}");
        }
    }
}
