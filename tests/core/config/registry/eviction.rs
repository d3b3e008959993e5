//! Which of two keys a full registry gives up.

use tripline::Permit;
use tripline::host::{Call, CallOptions, Step};
use tripline::http::Hints;

use super::*;

const HOUR: Nanos = Nanos::from_secs(3_600);

fn rig(max_keys: usize, settings: Json) -> Rig {
    Rig { registry: Registry::new(read(json!({ "policies": { "a": settings } })), max_keys), now: HOUR }
}

fn take(policy: &mut Policy, permits: u32) -> Permit {
    policy.acquire(Ask { permits, reserve: false, ..Ask::default() }, HOUR).unwrap()
}

fn answer(policy: &mut Policy, permits: u32, outcome: Outcome) {
    let permit = take(policy, permits);
    policy.record(permit, &outcome, HOUR);
}

/// Whether the key "old" keeps its place against newer ones, each of which has seen a failure.
fn outlasts_failing_keys(rig: &mut Rig) -> bool {
    (0..20).for_each(|n| rig.call(&format!("~{n}"), 500));
    rig.keys() == "old"
}

/// Whether the key "old" keeps its place against idle ones, after so much more time.
fn outlasts_idle_keys(rig: &mut Rig, after: Nanos) -> bool {
    rig.now += after;
    rig.flood();
    rig.keys() == "old"
}

#[test]
fn a_key_that_is_busy_spent_or_paused_outlasts_those_that_only_saw_failures() {
    type Act = fn(&mut Policy);
    let uses: [(Act, bool); 5] = [
        (|_| {}, false),
        (|policy| drop(take(policy, 1)), true),
        (|policy| answer(policy, 1, Outcome::success()), false),
        (|policy| answer(policy, 3, Outcome::success()), true),
        (
            |policy| {
                let hints = Hints { retry_after: Some(Nanos::from_secs(9)), ..Hints::NONE };
                answer(policy, 1, Outcome { hints, ..Outcome::response(429) });
            },
            true,
        ),
    ];
    for (row, (use_it, expected)) in uses.into_iter().enumerate() {
        let parts = json!({
            "circuitBreaker": {},
            "bulkhead": {},
            "rateLimiter": { "limitForPeriod": 3 },
            "retry": { "retryAfterScope": "policy" },
        });
        let mut rig = rig(3, parts);
        rig.get("old").with_policy(use_it);
        assert_eq!(outlasts_failing_keys(&mut rig), expected, "row {row}");
    }
}

#[test]
fn a_key_with_a_waiter_is_not_idle() {
    let mut rig = rig(3, json!({ "bulkhead": { "maxConcurrentCalls": 0, "queueCapacity": 1 } }));
    let step = rig
        .get("old")
        .with_policy(|policy| Call::new(policy, CallOptions::default(), HOUR).poll(policy, HOUR));
    assert_eq!(step, Step::Queue);
    assert!(outlasts_idle_keys(&mut rig, Nanos::ZERO));
}

#[test]
fn a_key_that_gave_out_permits_is_not_idle_until_the_period_ends() {
    let mut rig = rig(3, json!({ "rateLimiter": {} }));
    rig.call("old", 200);
    assert!(outlasts_idle_keys(&mut rig, Nanos::ZERO));
    assert!(!outlasts_idle_keys(&mut rig, Nanos::from_secs(1)));
}

#[test]
fn a_failure_or_an_open_breaker_keeps_a_key_for_an_hour_after_its_last_use() {
    for breaker in [json!({}), json!({ "consecutiveFailures": 1 })] {
        let mut rig = rig(3, json!({ "circuitBreaker": breaker }));
        rig.call("old", 500);
        let kept = [Nanos::ZERO, HOUR, Nanos(1)].map(|after| outlasts_idle_keys(&mut rig, after));
        assert_eq!(kept, [true, true, false], "{breaker}");
    }
}

#[test]
fn a_breaker_keeps_its_key_for_the_whole_of_a_long_open_wait() {
    let mut rig =
        rig(3, json!({ "circuitBreaker": { "consecutiveFailures": 1, "waitDurationInOpenState": "3h" } }));
    rig.call("old", 500);
    let kept = [0, 2, 2].map(|hours| outlasts_idle_keys(&mut rig, HOUR.times(hours)));
    assert_eq!(kept, [true, true, false]);
}

#[test]
fn calls_through_a_handle_count_as_use_though_the_registry_is_never_asked_again() {
    let mut rig = rig(3, json!({ "circuitBreaker": {} }));
    rig.call("old", 500);
    let handle = rig.get("old");
    rig.flood();
    rig.now += HOUR.times(2);
    handle.with_policy(|policy| {
        let permit = policy.acquire(Ask::default(), rig.now).unwrap();
        policy.record(permit, &Outcome::success(), rig.now);
    });
    drop(handle);
    assert!(outlasts_idle_keys(&mut rig, Nanos::ZERO));
}

#[test]
fn a_state_that_an_operator_lifted_is_kept_like_one_that_was_forced() {
    let mut rig = rig(3, json!({ "circuitBreaker": { "initialState": "FORCED_OPEN" } }));
    rig.get("old").with_policy(|policy| policy.reset(HOUR));
    assert!(outlasts_idle_keys(&mut rig, HOUR.times(2)));
}

#[test]
fn removing_a_key_makes_room_for_another() {
    let mut rig = Rig::new(2);
    ["stays", "goes"].into_iter().for_each(|key| drop(rig.get(key)));
    rig.registry.remove("a", Some("goes"));
    rig.get("new");
    assert_eq!(rig.keys(), "new stays");
    assert!(rig.registry.find("a", Some("stays")).is_some());
    rig.flood();
    assert_eq!((rig.keys().as_str(), rig.registry.members().count()), ("", 2));
}

#[test]
fn after_a_reload_keys_are_still_bounded_and_a_declared_policy_still_stays() {
    let mut rig = Rig::new(2);
    ["", "old"].into_iter().for_each(|key| drop(rig.get(key)));
    rig.registry.reload(config(json!({})), rig.now);
    rig.flood();
    assert_eq!(rig.keys(), "-");
}

#[test]
fn undeclared_names_are_reported_once_each_and_their_totals_are_bounded() {
    const MOST_NAMES: usize = 10_000 + 2;
    let config = read(json!({ "policies": { "default": {} } }));
    let mut registry = Registry::new(config, 2);
    let mut report_after = |names: std::ops::Range<usize>| {
        for name in std::iter::once("default".to_owned()).chain(names.map(|n| n.to_string())) {
            let make = |settings| Handle(Rc::new(RefCell::new(Policy::new(settings, 1, HOUR))));
            registry.get(&name, None, HOUR, make).unwrap();
        }
        registry.readings(HOUR).len()
    };
    assert_eq!(report_after(0..10), 1 + 10);
    assert_eq!(report_after(10..MOST_NAMES + 50), MOST_NAMES + 1);
}
