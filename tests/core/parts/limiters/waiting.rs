use serde_json::json;
use tripline::host::CallOptions;
use tripline::{ErrorCode, Nanos};

use super::service::Service;
use crate::host::ms;

fn per_second(limit: u32) -> serde_json::Value {
    json!({ "limitForPeriod": limit, "limitRefreshPeriod": "1s" })
}

#[test]
fn waiters_move_up_when_a_caller_ahead_of_them_leaves() {
    let mut service = Service::new(json!({ "rateLimiter": per_second(1) }));
    service.calls(5);
    service.run(500);
    service.cancel(1);
    service.cancel(3);
    service.run(10_000);
    assert_eq!(service.start_order(), [0, 2, 4]);
    assert_eq!(service.start_times(), [0, 1_000, 2_000]);
}

#[test]
fn the_whole_limit_is_used_when_callers_leave_before_the_limiter_would_refuse_them() {
    let limiters = [(10, 1_000, false), (10, 1_000, true), (1, 100, false)];
    for ((limit, period, sliding), has_driver) in
        limiters.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let limiter = json!({ "limitForPeriod": limit, "limitRefreshPeriod": period, "sliding": sliding });
        let mut service = Service::new(json!({ "rateLimiter": limiter }));
        service.has_driver = has_driver;
        for _ in 0..600 {
            service.call_and_leave(CallOptions::default(), ms(1_520));
            service.run(50);
        }
        assert!((280..=310).contains(&service.served.len()), "{} with {limiter}", service.served.len());
    }
}

#[test]
fn without_a_driver_waiters_keep_their_order_while_nobody_leaves() {
    let mut service = Service::new(json!({ "costLimiter": { "limitForPeriod": 100 } }));
    service.has_driver = false;
    for cost in [20, 20, 20, 20, 20, 100, 10, 10] {
        service.call(CallOptions { cost, ..CallOptions::default() });
        service.run(130);
    }
    service.run(5_000);
    assert_eq!(service.start_order(), Vec::from_iter(0..8));
}

#[test]
fn a_call_that_would_wait_too_long_is_refused_at_once_and_told_when_to_come_back() {
    let mut service = Service::new(json!({ "rateLimiter": per_second(2) }));
    service.run(300);
    service.calls(13);
    assert_eq!(Vec::from_iter(service.failed.keys()), [&12]);
    assert_eq!(service.failed[&12].retry_after, Some(ms(700)));
    assert_eq!(service.policy.snapshot(service.now).available_permissions, Some(-10));
    service.run(5_000);
    assert_eq!(service.served.len(), 12);
}

#[test]
fn a_waiter_whose_turn_is_at_its_timeout_is_served_though_timers_are_late() {
    for sliding in [false, true] {
        let mut service =
            Service::new(json!({ "rateLimiter": { "limitForPeriod": 10, "sliding": sliding } }));
        service.timer_lag = ms(3);
        service.calls(60);
        service.run(6_000);
        assert_eq!(service.served, Vec::from_iter(0..60));
    }
}

#[test]
fn waiters_that_wake_late_together_do_not_start_together() {
    let mut service = Service::new(json!({ "rateLimiter": per_second(2) }));
    service.calls(8);
    service.now = ms(3_500);
    service.run(5_000);
    assert_eq!(service.start_times(), [0, 0, 3_500, 3_500, 4_000, 4_000, 5_000, 5_000]);
}

#[test]
fn waiters_start_at_once_when_a_reload_raises_the_limit_or_removes_it() {
    for settings in [json!({ "rateLimiter": per_second(10) }), json!({})] {
        let mut service = Service::new(json!({ "rateLimiter": per_second(1) }));
        service.calls(4);
        service.run(200);
        service.reconfigure(settings);
        assert_eq!(service.start_times(), [0, 200, 200, 200]);
    }
}

#[test]
fn a_call_for_more_than_a_periods_permits_waits_out_the_periods_that_it_uses() {
    let mut service = Service::new(json!({ "rateLimiter": per_second(2) }));
    service.call(CallOptions { permits: 6, ..CallOptions::default() });
    service.calls(1);
    service.run(5_000);
    assert_eq!(service.start_times(), [2_000, 3_000]);
}

#[test]
fn a_full_bulkhead_does_not_refuse_the_waiters_of_later_periods() {
    let settings = json!({ "rateLimiter": per_second(10), "bulkhead": { "maxConcurrentCalls": 10 } });
    let mut service = Service::new(settings);
    service.latency = ms(1_500);
    service.calls(50);
    service.run(10_000);
    assert!(service.served.len() >= 30, "{}", service.served.len());
}

#[test]
fn calls_enter_the_bulkheads_queue_at_the_limiters_pace() {
    let bulkhead = json!({ "maxConcurrentCalls": 5, "maxWaitDuration": 500 });
    let mut service = Service::new(json!({ "rateLimiter": per_second(10), "bulkhead": bulkhead }));
    service.latency = ms(100);
    service.calls(100);
    assert_eq!(service.failed.len(), 40);
    service.run(6_000);
    assert_eq!(service.served, Vec::from_iter(0..60));
}

#[test]
fn a_backlog_at_the_bulkhead_drains_at_the_full_rate() {
    let bulkhead = json!({ "maxConcurrentCalls": 2, "queueCapacity": 100 });
    let mut service = Service::new(json!({ "rateLimiter": per_second(5), "bulkhead": bulkhead }));
    for _ in 0..200 {
        service.latency = (ms(10_000) - service.now).max(ms(10));
        service.calls(1);
        service.run(100);
    }
    let in_second = |second| service.starts.iter().filter(|(_, time)| time.as_secs() == second).count();
    assert_eq!(Vec::from_iter((10..20).map(in_second)), [5; 10]);
}

#[test]
fn under_overload_waiters_start_with_time_left_even_after_the_upstream_slows_down() {
    let limiter = json!({ "limitForPeriod": 1, "limitRefreshPeriod": 20 });
    let mut service =
        Service::new(json!({ "rateLimiter": limiter, "timeLimiter": { "totalDuration": "2s" } }));
    for latency in [100, 600] {
        service.latency = ms(latency);
        let before = service.served.len();
        for _ in 0..3_000 {
            service.calls(1);
            service.run(10);
        }
        let served = service.served.len() - before;
        assert!(served >= 1_400, "{served} of 1,500 at {latency} ms");
    }
}

#[test]
fn a_call_whose_deadline_comes_before_its_turn_is_refused_at_once() {
    let mut service = Service::new(json!({ "rateLimiter": per_second(1) }));
    service.calls(1);
    let id = service.call(CallOptions { deadline: Nanos::from_millis(900), ..CallOptions::default() });
    assert_eq!(service.failed[&id].code, ErrorCode::RateLimited);
}
