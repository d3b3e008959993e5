//! Keys that are not among the most recently used are packed, and forget nothing that matters.

use tripline::http::Hints;

use crate::*;

#[test]
fn every_tenants_limit_holds_with_thirty_thousand_tenants() {
    for sliding in [false, true] {
        let mut settings = limit(2, "1h");
        settings["rateLimiter"]["sliding"] = json!(sliding);
        let mut rig = Rig::new(settings);
        let admitted = (0..90_000).filter(|n| rig.call(&(n % 30_000).to_string())).count();
        assert_eq!(admitted, 60_000, "sliding: {sliding}");
        assert_eq!(rig.registry.key_count(), 30_000);
        assert!(rig.registry.members().count() < 10_100);
        assert_eq!(rig.metric("tripline_refusals_total"), 30_000.0);
    }
}

#[test]
fn keys_are_told_apart_whatever_their_length() {
    let mut rig = Rig::new(limit(1, "1h"));
    let long = "x".repeat(10_000);
    let alike = ["abcd", "abcdabcd", "abcdabcdabcd", "abcdefgh", "abcdefghabcdefgh", "abcdefgh-bcdefgh"];
    assert!(alike.iter().all(|key| rig.call(key)));
    let keys =
        ["", "\0", "\0\0", &long[..16], &long[..17], &long, &format!("{long}y"), "é"].map(str::to_owned);
    assert!(keys.iter().all(|key| rig.call(key)));
    rig.flood(FLOOD);
    assert!(keys.iter().all(|key| !rig.is_live(key) && !rig.call(key)));
}

#[test]
fn keys_that_take_turns_push_few_others_out_and_one_that_becomes_busy_stays_live() {
    let mut rig = Rig::new(limit(1_000, "1h"));
    assert!((0..FLOOD).all(|n| rig.call(&n.to_string())));
    let bystander = Rc::downgrade(&rig.get("bystander").policy);
    for n in 1..10_000 {
        rig.call(&n.to_string());
        if n % 50 == 0 {
            rig.call("0");
        }
    }
    assert!(bystander.upgrade().is_some() && rig.is_live("0"));
}

#[test]
fn a_packed_limit_renews_when_it_would_have() {
    let mut rig = Rig::new(limit(1, "10s"));
    rig.call("key");
    rig.now += SECOND.times(4);
    rig.flood(FLOOD);
    let refusal = rig.get("key").with_policy(|policy| policy.acquire(Ask::default(), rig.now)).unwrap_err();
    assert_eq!(refusal.retry_after, Some(SECOND.times(6)));
}

#[test]
fn a_packed_breaker_stays_open_and_is_reported_so() {
    let mut rig = Rig::new(fragile());
    rig.fail("down");
    rig.flood(FLOOD);
    assert!(!rig.is_live("down"));
    assert_eq!(rig.metric("tripline_open_circuitbreakers"), 1.0);
    assert_eq!(rig.health()["components"]["circuitBreakers"]["details"]["api"]["status"], "CIRCUIT_OPEN");

    assert!(!rig.call("down"));
    assert_eq!(rig.metric("tripline_open_circuitbreakers"), 1.0);
    rig.get("down").with_policy(|policy| policy.reset(rig.now));
    assert_eq!(rig.metric("tripline_open_circuitbreakers"), 0.0);
}

#[test]
fn a_packed_breaker_that_half_opens_by_itself_lets_the_service_come_up_again() {
    let mut settings = fragile();
    settings["circuitBreaker"]["automaticTransitionFromOpenToHalfOpenEnabled"] = json!(true);
    settings["circuitBreaker"]["allowHealthIndicatorToFail"] = json!(true);
    let mut rig = Rig::new(settings);
    rig.fail("down");
    rig.flood(FLOOD);
    assert_eq!(rig.health()["status"], "DOWN");
    rig.now += SECOND.times(60);
    assert_eq!(rig.health()["status"], "UP");
    assert_eq!(rig.state("down"), State::HalfOpen);
}

#[test]
fn failures_add_up_though_the_key_is_packed_between_them() {
    let mut rig = Rig::new(json!({ "circuitBreaker": { "consecutiveFailures": 2 } }));
    rig.fail("flaky");
    rig.flood(FLOOD);
    assert!(!rig.is_live("flaky"));
    rig.fail("flaky");
    assert_eq!(rig.state("flaky"), State::Open);
}

#[test]
fn a_servers_pause_outlasts_packing() {
    let mut rig = Rig::new(json!({ "retry": { "retryAfterScope": "policy" } }));
    let hints = Hints { retry_after: Some(SECOND.times(9)), ..Hints::NONE };
    rig.call_with("paused", Outcome { hints, ..Outcome::response(429) });
    rig.flood(FLOOD);
    assert!(!rig.is_live("paused") && !rig.call("paused"));
}

#[test]
fn keys_that_are_busy_held_forced_in_demand_or_given_their_own_settings_stay_live() {
    let mut settings = limit(5, "1h");
    settings["bulkhead"] = json!({});
    settings["circuitBreaker"] = json!({});
    let mut rig = Rig::new(settings);
    let _permit = rig.get("busy").with_policy(|policy| policy.acquire(Ask::default(), rig.now));
    let _held = rig.get("held");
    rig.get("forced").with_policy(|policy| policy.transition_to(State::ForcedOpen, rig.now)).unwrap();
    let own = config(json!({ "api": limit(1, "1h") })).get("api").unwrap().clone();
    rig.get("special").with_policy(|policy| policy.reconfigure(own, rig.now));
    rig.call("special");
    rig.call("ordinary");
    let hot = Rc::downgrade(&rig.get("hot").policy);
    for _ in 0..25 {
        rig.flood(FLOOD / 25);
        rig.get("hot");
    }
    assert_eq!(
        ["busy", "held", "forced", "special", "ordinary"].map(|key| rig.is_live(key)),
        [true, true, true, true, false]
    );
    assert!(hot.upgrade().is_some());
}

#[test]
fn idle_keys_keep_their_own_listeners_and_settings_unless_a_great_many_have_some() {
    let mut rig = Rig::new(limit(5, "1h"));
    let listen = |policy: &mut Policy| policy.subscribe([Topic::StateChange]);
    rig.get("heard").with_policy(listen);
    let own = config(json!({ "api": limit(1, "1h") })).get("api").unwrap().clone();
    rig.get("special").with_policy(|policy| policy.reconfigure(own, rig.now));
    rig.flood(FLOOD);
    assert!(rig.is_live("heard") && rig.is_live("special"));

    (0..FLOOD).for_each(|n| rig.get(&n.to_string()).with_policy(listen));
    assert!(rig.registry.members().count() < 20_100);
}

#[test]
fn a_service_that_an_open_breaker_took_down_comes_up_again_with_no_call() {
    for mut settings in [fragile(), json!({ "preset": "standard" })] {
        settings["circuitBreaker"]["allowHealthIndicatorToFail"] = json!(true);
        for flood in [0, FLOOD] {
            let mut rig = Rig::new(settings.clone());
            while rig.fail("down") {
                rig.now += Nanos::from_millis(1);
            }
            rig.flood(flood);
            assert_eq!(rig.is_live("down"), flood == 0);
            assert_eq!(rig.health()["status"], "DOWN", "{settings}");
            rig.now += SECOND.times(61);
            assert_eq!(rig.health()["status"], "UP", "{settings}");
        }
    }
}

#[test]
fn idle_keys_and_spent_periods_leave_nothing_behind_but_their_totals() {
    let mut settings = limit(1, "1s");
    settings["circuitBreaker"] = json!({});
    let mut rig = Rig::new(settings);
    for n in 0..FLOOD {
        rig.call(&n.to_string());
    }
    assert_eq!(rig.registry.key_count(), FLOOD);
    rig.now += SECOND;
    rig.flood(FLOOD);
    assert!(rig.registry.key_count() < 10_100, "{}", rig.registry.key_count());
    assert_eq!(rig.metric("resilience4j_circuitbreaker_calls_seconds"), FLOOD as f64);
}

#[cfg(not(target_arch = "wasm32"))]
#[test]
fn a_key_with_a_used_limit_takes_little_memory() {
    let mut with_preset = limit(10, "1h");
    with_preset["preset"] = json!("standard");
    for settings in [limit(10, "1h"), with_preset] {
        let mut rig = Rig::new(settings.clone());
        let mut call_each = |numbers: std::ops::Range<u32>| {
            numbers.for_each(|n| assert!(rig.call(&format!("0b7e6f1c-93a4-4d0e-8a55-{n:012}"))));
        };
        call_each(0..16_000);
        let growth = allocation_counter::measure(|| call_each(16_000..32_000)).bytes_current / 16_000;
        assert!(growth <= 110, "{growth} bytes a key with {settings}");
    }
}
