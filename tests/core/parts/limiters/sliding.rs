use serde_json::json;
use tripline::host::{BatchedCounts, FastPath};
use tripline::{Ask, Outcome};

use super::service::Service;
use crate::host::{Host, ms};

fn sliding(limit: u32, timeout: u64) -> serde_json::Value {
    json!({ "rateLimiter": { "limitForPeriod": limit, "timeoutDuration": timeout, "sliding": true } })
}

#[test]
fn a_permit_is_free_again_one_period_after_it_was_used() {
    let mut host = Host::new(sliding(2, 0));
    host.at(700).report(&[Outcome::success()]);
    host.at(900).report(&[Outcome::success()]);
    assert_eq!(host.at(1_000).acquire().unwrap_err().retry_after, Some(ms(700)));
    assert!(host.at(1_700).acquire().is_ok());
    assert_eq!(host.acquire().unwrap_err().retry_after, Some(ms(200)));
}

#[test]
fn steady_demand_gets_nearly_all_of_the_limit_and_no_span_gets_more() {
    for (limit, timeout) in [(1, 0), (7, 0), (100, 0), (1_000, 0), (7, 5_000), (1_000, 5_000)] {
        let mut service = Service::new(sliding(limit, timeout));
        for tick in 0..20_000 {
            let due = (tick + 1) * limit.max(50) / 800 - tick * limit.max(50) / 800;
            service.calls(due as usize);
            service.run(1);
        }
        let times = service.start_times();
        assert!(times.len() as u32 >= limit * 20 * 93 / 100, "{} at {limit} a second", times.len());
        assert!(times.windows(limit as usize + 1).all(|span| span[limit as usize] - span[0] >= 1_000));
    }
}

#[test]
fn the_state_does_not_grow_with_the_calls() {
    let mut host = Host::new(sliding(1_000_000, 0));
    (0..5_000).for_each(|millis| host.at(millis).report(&[Outcome::success()]));
    assert!(format!("{:?}", host.policy).matches("free_at").count() <= 17);
}

#[test]
fn reservations_are_a_period_apart() {
    let mut host = Host::new(sliding(1, 2_500));
    host.at(400);
    let mut reserve = || host.policy.acquire(Ask { reserve: true, ..Ask::default() }, host.now).ok();
    let starts = [(); 4].map(|()| reserve().map(|permit| permit.starts_at().as_millis()));
    assert_eq!(starts, [Some(400), Some(1_400), Some(2_400), None]);
}

#[test]
fn permits_taken_on_the_fast_path_count_from_the_last_moment_that_they_can_have_been_taken() {
    for (next_input, free_at) in [(20_000_000, 1_020_000_000), (900_000_000, 1_062_499_999)] {
        let mut host = Host::new(sliding(67, 0));
        assert_eq!(host.policy.fast_path(host.now), FastPath::Ask);
        host.at(10).report(&[Outcome::success(); 64]);
        let FastPath::Admit { limits, permits, .. } = host.at(10).policy.fast_path(ms(10)) else { panic!() };
        assert_eq!((permits, limits.until.0), (Some(3), 62_500_000));
        host.policy.absorb(limits.epoch, BatchedCounts { calls: 3, permits: 3, ..BatchedCounts::default() });
        host.now.0 = next_input;
        assert_eq!(host.acquire().unwrap_err().retry_after.unwrap().0, free_at - next_input);
    }
}

#[test]
fn a_reload_between_fixed_and_sliding_keeps_the_permits_in_use() {
    let mut host = Host::new(sliding(3, 0));
    host.at(100).report(&[Outcome::success(); 2]);
    host.reconfigure(json!({ "rateLimiter": { "limitForPeriod": 3 } }));
    assert_eq!(host.snapshot().available_permissions, Some(1));
    host.reconfigure(sliding(3, 0));
    assert_eq!(host.snapshot().available_permissions, Some(1));
}

#[test]
fn a_reload_of_the_period_counts_each_permit_from_when_it_was_taken() {
    let mut host = Host::new(sliding(2, 0));
    host.at(100).report(&[Outcome::success(); 2]);
    let longer =
        json!({ "limitForPeriod": 2, "limitRefreshPeriod": "2s", "timeoutDuration": 0, "sliding": true });
    host.at(900).reconfigure(json!({ "rateLimiter": longer }));
    assert_eq!(host.acquire().unwrap_err().retry_after, Some(ms(1_200)));
}

#[test]
fn permits_used_under_a_higher_limit_count_only_in_their_own_period() {
    let fixed = |limit| json!({ "rateLimiter": { "limitForPeriod": limit, "timeoutDuration": 0 } });
    let mut host = Host::new(fixed(100));
    host.report(&[Outcome::success(); 90]);
    host.reconfigure(fixed(2));
    assert_eq!(host.acquire().unwrap_err().retry_after, Some(ms(1_000)));
    host.reconfigure(fixed(100));
    assert_eq!(host.snapshot().available_permissions, Some(10));
    host.reconfigure(fixed(2));
    assert_eq!(host.at(1_000).snapshot().available_permissions, Some(2));
}
