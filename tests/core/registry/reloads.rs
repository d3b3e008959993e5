//! What a new config does to live and packed keys.

use crate::*;

#[test]
fn a_longer_period_keeps_a_packed_keys_used_permits() {
    let mut rig = Rig::new(limit(1, "1s"));
    rig.call("key");
    rig.flood(FLOOD);
    rig.reload(limit(1, "1h"));
    rig.now += SECOND.times(60);
    rig.flood(FLOOD);
    assert!(!rig.call("key"));
}

#[test]
fn a_new_initial_state_reaches_packed_keys_and_their_metrics() {
    let mut rig = Rig::new(fragile());
    rig.fail("down");
    rig.flood(FLOOD);
    rig.reload(json!({ "circuitBreaker": { "initialState": "DISABLED" } }));
    assert_eq!(rig.metric("tripline_open_circuitbreakers"), 0.0);
    assert_eq!(rig.state("down"), State::Disabled);
}

#[test]
fn a_name_that_a_reload_takes_away_comes_back_with_its_state() {
    let mut rig = Rig::new(fragile());
    rig.fail("packed");
    rig.flood(FLOOD);
    rig.fail("live");
    rig.registry.reload(Arc::new(config(json!({ "other": {} }))), rig.now);
    assert!(rig.registry.find(&rig.hasher.lookup("api", Some("live"))).is_none());
    assert_eq!(rig.registry.report(rig.now).into_readings().len(), 1);

    rig.reload(json!({ "circuitBreaker": { "slidingWindowSize": 7 } }));
    for key in ["packed", "live"] {
        assert_eq!(rig.state(key), State::Open);
        let settings = rig.get(key).with_policy(|policy| policy.settings().clone());
        assert_eq!(settings.circuit_breaker.as_ref().unwrap().sliding_window_size, 7);
    }
}

#[test]
fn a_name_counts_as_a_key_only_while_it_is_undeclared() {
    let mut rig = Rig::of(config(json!({ "default": {} })), 5);
    rig.get_named("api", None);
    assert_eq!(rig.registry.key_count(), 1);
    rig.reload(json!({}));
    assert_eq!(rig.registry.key_count(), 0);
    rig.registry.reload(Arc::new(config(json!({ "default": {} }))), rig.now);
    assert_eq!(rig.registry.key_count(), 1);
}
