//! What a registry does once it has `maxKeys` keys.

use crate::*;

#[test]
fn past_the_bound_new_keys_share_one_policy_with_one_warning_and_a_counter() {
    let mut rig = Rig::with_room(100, limit(2, "1h"));
    let admitted = (0..3).flat_map(|_| 0..150).filter(|n| rig.call(&n.to_string())).count();
    assert_eq!(admitted, 100 * 2 + 2);
    assert_eq!(rig.registry.key_count(), 100);
    assert_eq!(rig.metric("tripline_key_overflows_total"), 150.0);
    assert_eq!(
        rig.warnings,
        ["api: the registry is full (maxKeys is 100), so new keys share one policy until others are idle"]
    );

    rig.now += HOUR;
    assert!((100..200).all(|n| rig.call(&n.to_string()) && !rig.overflows(&n.to_string())));
}

#[test]
fn packed_keys_hold_their_places_until_their_limits_renew() {
    let mut rig = Rig::with_room(12_000, limit(1, "1m"));
    assert!((0..12_000).all(|n| rig.call(&n.to_string())));
    assert!(rig.overflows("late"));
    assert!((0..12_000).all(|n| !rig.call(&n.to_string())));
    rig.now += SECOND.times(60);
    assert!((12_000..24_000).all(|n| rig.call(&n.to_string())));
}

#[test]
fn a_large_registry_that_was_full_still_finds_its_one_idle_place() {
    let mut rig = Rig::with_room(2_000, limit(1, "1h"));
    let held = rig.get("held");
    assert!((1..2_000).all(|n| rig.call(&n.to_string())));
    assert!(rig.overflows("new"));
    drop(held);
    assert!((0..100).any(|_| !rig.overflows("new")));
}

#[test]
fn one_idle_place_serves_any_number_of_keys() {
    let mut rig = Rig::with_room(200, fragile());
    (0..199).for_each(|n| _ = rig.fail(&n.to_string()));
    assert!((200..1_000).all(|n| rig.call(&n.to_string())));
    assert!(rig.warnings.is_empty());
    assert!((0..199).all(|n| rig.state(&n.to_string()) == State::Open));
}

#[test]
fn a_key_that_is_held_busy_or_forced_keeps_its_place() {
    let mut rig = Rig::with_room(3, json!({ "circuitBreaker": {}, "bulkhead": {} }));
    let held = rig.get("held");
    let _permit = rig.get("busy").with_policy(|policy| policy.acquire(Ask::default(), rig.now));
    rig.get("forced").with_policy(|policy| policy.transition_to(State::ForcedOpen, rig.now)).unwrap();
    rig.now += HOUR.times(5);
    assert!(rig.overflows("new"));
    drop(held);
    assert!(!rig.overflows("new"));
    assert!(rig.is_live("busy") && rig.is_live("forced"));
}

#[test]
fn idle_keys_go_before_those_in_demand_and_those_before_keys_that_have_failed() {
    let mut rig = Rig::with_room(3, json!({ "circuitBreaker": {} }));
    rig.fail("failed");
    let hot = Rc::downgrade(&rig.get("hot").policy);
    for _ in 0..50 {
        rig.get("hot");
        rig.flood(1);
    }
    assert!(hot.upgrade().is_some() && rig.is_live("failed"));

    assert!((0..20).all(|n| rig.fail(&n.to_string())));
    assert!(!rig.is_live("failed") && rig.warnings.is_empty());
}

#[test]
fn calls_through_a_handle_show_demand_as_lookups_do() {
    let mut rig = Rig::with_room(3, json!({ "circuitBreaker": {} }));
    let kept = Rc::downgrade(&rig.get("kept").policy);
    for _ in 0..100 {
        let policy = kept.upgrade().unwrap();
        for _ in 0..2 {
            let permit = policy.borrow_mut().acquire(Ask::default(), rig.now).unwrap();
            policy.borrow_mut().record(permit, &Outcome::success(), rig.now);
        }
        drop(policy);
        rig.flood(1);
    }
}

#[test]
fn an_open_breaker_keeps_its_place_until_an_hour_after_its_wait() {
    let mut rig = Rig::with_room(1, fragile());
    rig.fail("dead");
    rig.now += HOUR + SECOND.times(59);
    assert!(rig.overflows("new"));
    rig.now += SECOND.times(2);
    assert!(!rig.overflows("new"));
}

#[test]
fn a_state_that_the_config_forces_holds_no_place_but_one_that_an_operator_lifted_does() {
    let mut rig = Rig::with_room(2, json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" } }));
    rig.get("lifted").with_policy(|policy| policy.reset(rig.now));
    rig.flood(100);
    assert!(rig.warnings.is_empty());
    assert_eq!(rig.state("lifted"), State::Closed);
}

#[test]
fn a_declared_names_own_policy_needs_no_room() {
    let mut rig = Rig::with_room(1, limit(1, "1h"));
    rig.call("only");
    assert_eq!(rig.get_named("api", None).key, None);
    assert_eq!(rig.registry.key_count(), 1);
}

#[test]
fn removing_a_key_makes_room_and_keeps_its_totals() {
    let mut rig = Rig::with_room(1, fragile());
    rig.fail("goes");
    assert!(rig.registry.remove(&rig.hasher.lookup("api", Some("goes"))).is_some());
    assert!(!rig.overflows("new"));
    assert_eq!(rig.metric("resilience4j_circuitbreaker_calls_seconds"), 1.0);
}

#[test]
fn undeclared_names_are_bounded_too_and_share_the_default_names_overflow() {
    let mut rig = Rig::of(config(json!({ "default": limit(1, "1h") })), 2);
    let mut admitted = 0;
    for name in 0..50 {
        let handle = rig.get_named(&name.to_string(), None);
        admitted += usize::from(handle.with_policy(|policy| policy.acquire(Ask::default(), rig.now).is_ok()));
    }
    assert_eq!(admitted, 3);
    let names: Vec<_> =
        rig.registry.report(rig.now).into_readings().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["default", "0", "1"]);
}

#[test]
fn the_totals_of_undeclared_names_are_bounded() {
    let mut rig = Rig::of(config(json!({ "default": {} })), 2);
    (0..10_100).for_each(|name| drop(rig.get_named(&name.to_string(), None)));
    assert!((10_002..10_005).contains(&rig.registry.report(rig.now).into_readings().len()));
}

#[test]
fn shards_share_one_exact_bound_which_expired_keys_give_up() {
    const MAX_KEYS: usize = 100_000;
    let mut shards = Registry::sharded(config(json!({ "api": limit(1, "1h") })), MAX_KEYS);
    assert!(shards.len() > 1);
    let hasher = KeyHasher::new(3);
    let mut has_room = |key: &usize, now| {
        let lookup = hasher.lookup("api", Some(&key.to_string()));
        let make = |settings: &ValidSettings, _| Handle {
            key: None,
            policy: Rc::new(RefCell::new(Policy::new(settings.clone(), 1, now))),
        };
        let index = lookup.shard(shards.len());
        let Found::Made(handle) = shards[index].get(&lookup, now, make).unwrap() else { return false };
        handle.with_policy(|policy| policy.acquire(Ask::default(), now).is_ok())
    };
    assert_eq!((0..MAX_KEYS + 100).filter(|key| has_room(key, HOUR)).count(), MAX_KEYS);
    assert!((2 * MAX_KEYS..3 * MAX_KEYS).all(|key| has_room(&key, HOUR.times(2))));
}
