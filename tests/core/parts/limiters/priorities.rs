use serde_json::json;
use tripline::Priority::{self, High, Low, Normal};
use tripline::host::CallOptions;

use super::service::{Service, with_priority};
use crate::host::ms;

#[test]
fn low_calls_leave_the_last_fifth_rounded_down() {
    for (part, sliding) in [("rateLimiter", false), ("rateLimiter", true), ("costLimiter", true)] {
        for (limit, usable) in [(4, 4), (10, 8), (14, 12)] {
            let limiter = json!({ "limitForPeriod": limit, "timeoutDuration": 0, "sliding": sliding });
            let mut service = Service::new(json!({ part: limiter }));
            (0..20).for_each(|_| _ = service.call(with_priority(Low)));
            assert_eq!(service.starts.len(), usable);
            service.calls(20);
            assert_eq!(service.starts.len(), limit);
        }
    }
}

#[test]
fn low_calls_that_wait_leave_the_last_fifth_of_every_period_and_hold_up_nobody() {
    let mut service = Service::new(json!({ "rateLimiter": { "limitForPeriod": 5 } }));
    (0..10).for_each(|_| _ = service.call(with_priority(Low)));
    service.run(1_500);
    service.calls(1);
    service.run(2_000);
    assert_eq!(service.start_times(), [0, 0, 0, 0, 1_000, 1_000, 1_000, 1_000, 1_500, 2_000, 2_000]);
}

#[test]
fn waiters_are_served_by_priority_and_then_in_order() {
    let mut service =
        Service::new(json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": "1m" } }));
    for priority in [Normal, Low, Normal, Normal, High, Low, High] {
        service.call(with_priority(priority));
    }
    service.run(10_000);
    assert_eq!(service.start_order(), [0, 4, 6, 2, 3, 1, 5]);
}

#[test]
fn a_high_call_takes_the_turn_of_the_last_waiter_when_no_other_may_wait() {
    let mut service =
        Service::new(json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": "2s" } }));
    [Normal, Normal, Normal, High].into_iter().for_each(|priority| _ = service.call(with_priority(priority)));
    service.run(10_000);
    assert_eq!(service.start_order(), [0, 3, 1]);
    assert_eq!(Vec::from_iter(service.failed.keys()), [&2]);
}

#[test]
fn one_high_call_that_was_refused_keeps_nothing_back() {
    let mut service = Service::new(json!({ "rateLimiter": { "limitForPeriod": 10, "timeoutDuration": 0 } }));
    service.calls(10);
    (0..10).for_each(|_| _ = service.call(with_priority(High)));
    service.run(1_000);
    service.calls(10);
    assert_eq!(service.starts.len(), 20);
}

/// Offers 200 calls a second at random moments for two minutes, a fifth of them high. Gives the percentage of
/// those that were lost, and how many calls were served a second.
fn overload(settings: serde_json::Value, others: Priority) -> (f64, usize) {
    let mut service = Service::new(settings);
    service.latency = ms(100);
    for _ in 0..120_000 {
        if service.below(5) == 0 {
            let priority = if service.below(5) == 0 { High } else { others };
            let cost = 50 + service.below(101) as u32;
            service.call(CallOptions { priority, cost, ..CallOptions::default() });
        }
        service.run(1);
    }
    let is_high = |id: &usize| service.options[*id].priority == High;
    let lost = service.failed.keys().copied().filter(is_high).count();
    (
        100.0 * lost as f64 / (0..service.options.len()).filter(is_high).count() as f64,
        service.served.len() / 120,
    )
}

#[test]
fn at_twice_the_capacity_high_calls_lose_under_one_percent() {
    for settings in [
        json!({ "rateLimiter": { "limitForPeriod": 100 } }),
        json!({ "rateLimiter": { "limitForPeriod": 100, "timeoutDuration": 0 } }),
        json!({ "rateLimiter": { "limitForPeriod": 100, "timeoutDuration": 0, "sliding": true } }),
        json!({ "rateLimiter": { "limitForPeriod": 100, "timeoutDuration": 200 } }),
        json!({ "costLimiter": { "limitForPeriod": 10_000 } }),
        json!({ "costLimiter": { "limitForPeriod": 10_000, "timeoutDuration": 0 } }),
        json!({ "bulkhead": { "maxConcurrentCalls": 10, "queueCapacity": 20 } }),
    ] {
        for others in [Normal, Low] {
            let (lost, served) = overload(settings.clone(), others);
            let least = if others == Low { 72 } else { 85 };
            println!("{lost:.2}% lost, {served} served a second, beside {others} with {settings}");
            assert!(lost < 1.0 && served >= least);
        }
    }
}
