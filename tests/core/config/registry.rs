mod eviction;

use std::cell::RefCell;
use std::rc::Rc;

use tripline::registry::{Member, Registry};
use tripline::telemetry::FAMILIES;
use tripline::{Ask, Nanos, Outcome, Policy, State};

use crate::*;

#[derive(Clone)]
struct Handle(Rc<RefCell<Policy>>);

impl Member for Handle {
    fn with_policy<T>(&self, act: impl FnOnce(&mut Policy) -> T) -> T {
        act(&mut self.0.borrow_mut())
    }

    fn is_held(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

struct Rig {
    registry: Registry<Handle>,
    now: Nanos,
}

fn config(breaker: Json) -> Config {
    let mut settings =
        json!({ "circuitBreaker": breaker, "bulkhead": {}, "rateLimiter": { "limitForPeriod": 3 } });
    settings["circuitBreaker"]["consecutiveFailures"] = json!(1);
    read(json!({ "policies": { "a": settings } }))
}

impl Rig {
    fn new(max_keys: usize) -> Self {
        Self { registry: Registry::new(config(json!({})), max_keys), now: Nanos::ZERO }
    }

    fn get(&mut self, key: &str) -> Handle {
        let make = |settings| Handle(Rc::new(RefCell::new(Policy::new(settings, 1, self.now))));
        self.registry.get("a", Some(key).filter(|key| !key.is_empty()), self.now, make).unwrap().clone()
    }

    fn call(&mut self, key: &str, status: u16) {
        self.get(key).with_policy(|policy| {
            let permit = policy.acquire(Ask::default(), self.now).unwrap();
            policy.record(permit, &Outcome::response(status), self.now);
        });
    }

    fn force(&mut self, key: &str) {
        self.get(key).with_policy(|policy| policy.transition_to(State::ForcedOpen, self.now)).unwrap();
    }

    fn flood(&mut self) {
        (0..100).for_each(|n| drop(self.get(&format!("~{n}"))));
    }

    /// The live keys, without those of a flood.
    fn keys(&self) -> String {
        let mut keys: Vec<_> = self.registry.members().map(|live| live.key.unwrap_or("-")).collect();
        keys.retain(|key| !key.starts_with('~'));
        keys.sort();
        keys.join(" ")
    }
}

#[test]
fn idle_keys_go_first() {
    let mut rig = Rig::new(6);
    rig.get("");
    rig.get("idle");
    rig.call("open", 500);
    rig.force("forced");
    (0..3).for_each(|_| rig.call("limited", 200));
    let _permit = rig.get("busy").with_policy(|policy| policy.acquire(Ask::default(), Nanos::ZERO));
    let _held = rig.get("held");
    rig.flood();
    assert_eq!(rig.keys(), "- busy forced held limited open");
    assert_eq!(rig.registry.members().count(), 7);
}

#[test]
fn a_key_in_use_outlasts_the_others() {
    let mut rig = Rig::new(3);
    let first = Rc::downgrade(&rig.get("hot").0);
    for n in 0..50 {
        rig.get(&n.to_string());
        rig.get("hot");
    }
    assert!(first.upgrade().is_some());
}

#[test]
fn open_keys_go_when_nothing_else_can_and_forced_ones_never() {
    let mut rig = Rig::new(3);
    rig.force("forced");
    let _held = rig.get("held");
    rig.call("open", 500);
    rig.call("open2", 500);
    assert_eq!(rig.keys(), "forced open open2");
    (0..20).for_each(|n| rig.call(&format!("~{n}"), 500));
    assert_eq!((rig.keys().as_str(), rig.registry.members().count()), ("forced", 3));
    ["f1", "f2", "f3", "f4"].into_iter().for_each(|key| rig.force(key));
    rig.flood();
    assert_eq!(rig.keys(), "f1 f2 f3 f4 forced");
}

#[test]
fn a_state_that_the_config_forces_does_not_lift_the_bound() {
    let mut rig = Rig::new(5);
    rig.registry.reload(config(json!({ "initialState": "METRICS_ONLY" })), rig.now);
    rig.flood();
    assert_eq!(rig.registry.members().count(), 5);
}

#[test]
fn a_breaker_that_nobody_calls_any_more_does_not_keep_its_place() {
    let mut rig = Rig::new(3);
    rig.call("dead", 500);
    rig.flood();
    assert_eq!(rig.keys(), "dead");
    rig.now = Nanos::from_secs(7_200);
    rig.flood();
    assert_eq!(rig.keys(), "");
}

#[test]
fn the_totals_of_evicted_and_removed_keys_are_kept() {
    let mut rig = Rig::new(4);
    (0..50).for_each(|n| rig.call(&n.to_string(), 200));
    assert!(rig.registry.remove("a", Some("49")).is_some());
    let (_, readings) = &rig.registry.readings(rig.now)[0];
    let calls =
        FAMILIES.iter().find(|family| family.name == "resilience4j_circuitbreaker_calls_seconds").unwrap();
    let counts = calls.series.iter().filter(|series| series.suffix() == "_count");
    assert_eq!(counts.map(|series| series.read(readings)).sum::<f64>(), 50.0);
}

#[test]
fn a_name_that_a_reload_takes_away_comes_back_with_its_state() {
    let mut rig = Rig::new(4);
    rig.call("k", 500);
    rig.registry.reload(read(json!({ "policies": { "b": {} } })), rig.now);
    assert!(rig.registry.find("a", Some("k")).is_none());
    assert_eq!(rig.keys(), "");
    rig.registry.reload(config(json!({ "slidingWindowSize": 7 })), rig.now);
    rig.get("k").with_policy(|policy| {
        assert_eq!(policy.state(Nanos::ZERO), State::Open);
        assert_eq!(policy.settings().circuit_breaker.as_ref().unwrap().sliding_window_size, 7);
    });
}
