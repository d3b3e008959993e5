use serde_json::json;
use tripline::{Ask, ErrorCode};

use super::service::{Service, costing};
use crate::host::{Host, ms};

fn tokens(timeout: &str) -> serde_json::Value {
    json!({ "limitForPeriod": 1_000, "limitRefreshPeriod": "1m", "timeoutDuration": timeout })
}

fn left(service: &mut Service) -> i64 {
    service.policy.snapshot(service.now).available_cost.unwrap()
}

#[test]
fn costs_add_up_in_a_sliding_window() {
    let mut service = Service::new(json!({ "costLimiter": tokens("0s") }));
    service.run(50_000);
    service.call(costing(700));
    service.run(20_000);
    let (large, small) = (service.call(costing(301)), service.call(costing(300)));
    assert_eq!(service.failed[&large].retry_after, Some(ms(40_000)));
    assert_eq!(service.start_order(), [0, small]);
}

#[test]
fn a_cost_over_the_whole_limit_is_refused_at_once_and_for_good() {
    for sliding in [true, false] {
        let limiter = json!({ "limitForPeriod": 1_000, "timeoutDuration": "1h", "sliding": sliding });
        let mut service = Service::new(json!({ "costLimiter": limiter }));
        service.call(costing(1_001));
        assert_eq!((service.failed[&0].code, service.failed[&0].retry_after), (ErrorCode::RateLimited, None));
        assert_eq!(left(&mut service), 1_000);
    }
}

#[test]
fn a_call_that_one_limiter_refuses_takes_nothing_of_the_other() {
    let rate = json!({ "limitForPeriod": 2, "timeoutDuration": 0 });
    let mut service = Service::new(json!({ "rateLimiter": rate, "costLimiter": tokens("0s") }));
    [600, 600, 100, 100].into_iter().for_each(|cost| _ = service.call(costing(cost)));
    assert_eq!(service.start_order(), [0, 2]);
    assert_eq!(left(&mut service), 300);
}

#[test]
fn calls_that_waited_for_cost_still_start_at_the_rate_limit() {
    let rate = json!({ "limitForPeriod": 1, "timeoutDuration": "2m" });
    let mut service = Service::new(json!({ "rateLimiter": rate, "costLimiter": tokens("2m") }));
    [1_000, 10, 10, 10].into_iter().for_each(|cost| _ = service.call(costing(cost)));
    service.run(70_000);
    assert_eq!(service.start_times(), [0, 60_000, 61_000, 62_000]);
}

#[test]
fn a_lower_actual_cost_lets_the_waiters_start() {
    let mut service = Service::new(json!({ "costLimiter": tokens("5m") }));
    [800, 800, 100, 800].into_iter().for_each(|cost| _ = service.call(costing(cost)));
    service.run(3_000);
    service.settle(0, 100);
    assert_eq!(service.start_times(), [0, 3_000, 3_000]);
}

#[test]
fn a_higher_actual_cost_counts_even_past_the_limit() {
    let mut service = Service::new(json!({ "costLimiter": tokens("0s") }));
    service.call(costing(100));
    service.run(30_000);
    service.settle(0, 1_500);
    assert_eq!(left(&mut service), -500);
    let id = service.call(costing(1));
    assert_eq!(service.failed[&id].retry_after, Some(ms(60_000)));
}

#[test]
fn a_lower_cost_frees_nothing_once_its_period_is_over() {
    for sliding in [true, false] {
        let limiter = json!({ "limitForPeriod": 1_000, "sliding": sliding });
        let mut service = Service::new(json!({ "costLimiter": limiter }));
        service.call(costing(900));
        service.run(1_500);
        service.call(costing(900));
        service.settle(0, 0);
        assert_eq!(left(&mut service), 100);
    }
}

#[test]
fn small_calls_do_not_starve_a_large_one() {
    let mut service = Service::new(json!({ "costLimiter": tokens("5m") }));
    for second in 0..200 {
        service.call(costing(if second == 70 { 900 } else { 15 }));
        service.run(1_000);
    }
    assert!(service.start_order().is_sorted() && service.start_order().contains(&70));
}

#[test]
fn a_reservation_that_the_cost_puts_off_counts_in_the_period_that_it_starts_in() {
    for permits in [1, 3] {
        let rate = json!({ "limitForPeriod": permits, "timeoutDuration": 0 });
        let mut host = Host::new(json!({ "rateLimiter": rate, "costLimiter": tokens("2m") }));
        let ask = |cost| Ask { permits, cost, reserve: true, ..Ask::default() };
        assert!(host.policy.acquire(ask(1_000), ms(0)).is_ok());
        assert_eq!(host.policy.acquire(ask(1), ms(1_000)).unwrap().starts_at(), ms(60_000));
        assert!(host.at(60_500).acquire().is_err(), "{permits} permits");
    }
}

#[test]
fn a_lower_cost_comes_back_after_a_higher_one() {
    for sliding in [true, false] {
        let mut host = Host::new(json!({ "costLimiter": { "limitForPeriod": 100, "sliding": sliding } }));
        let _permits =
            [50, 50].map(|cost| host.policy.acquire(Ask { cost, ..Ask::default() }, ms(0)).unwrap());
        host.policy.settle_cost(50, 70, ms(0), ms(500));
        host.policy.settle_cost(50, 0, ms(0), ms(500));
        host.policy.settle_cost(70, 0, ms(0), ms(500));
        // A fixed window has charged the excess to its next period.
        let left = if sliding { 100 } else { 80 };
        assert_eq!(host.at(500).snapshot().available_cost, Some(left));
    }
}
