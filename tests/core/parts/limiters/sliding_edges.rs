//! A sliding window across reloads, and with a queue of several periods.

use serde_json::{Value as Json, json};
use tripline::Ask;
use tripline::host::Step;

use crate::host::{Host, ms};

fn limit(period: &str, sliding: bool) -> Json {
    json!({ "rateLimiter": { "limitForPeriod": 2, "limitRefreshPeriod": period, "timeoutDuration": 0, "sliding": sliding } })
}

#[test]
fn a_reload_to_a_longer_period_holds_the_permits_for_that_period() {
    let mut host = Host::new(limit("1s", true));
    host.at(100_000).reconfigure(limit("10s", true));
    assert!(host.acquire().is_ok() && host.acquire().is_ok());
    assert!(host.at(105_000).acquire().is_err() && host.at(111_000).acquire().is_ok());
}

#[test]
fn after_a_reload_to_fixed_periods_all_permits_come_back_at_once() {
    let mut host = Host::new(limit("1s", true));
    assert!(host.at(100_000).acquire().is_ok());
    host.reconfigure(limit("1s", false));
    assert!(host.at(100_900).acquire().is_ok() && host.acquire().is_err());
    assert!(host.at(101_100).acquire().is_ok() && host.acquire().is_ok());
}

#[test]
fn a_waiter_several_periods_back_is_given_the_turn_of_the_permit_that_it_will_get() {
    let limiter = json!({ "limitForPeriod": 2, "sliding": true, "timeoutDuration": 1_700 });
    let mut host = Host::new(json!({ "rateLimiter": limiter }));
    assert!(host.at(100_000).acquire().is_ok() && host.at(100_500).acquire().is_ok());
    // Their turns come after 0.5s, 1s, 1.5s and 2s.
    let may_wait = [(); 4].map(|()| host.begin().1 == Step::Sleep);
    assert_eq!(may_wait, [true, true, true, false]);
}

#[test]
fn a_lower_cost_is_taken_off_its_own_entry_and_not_an_earlier_one() {
    let mut host = Host::new(json!({ "costLimiter": { "limitForPeriod": 100 } }));
    for millis in [100_000, 100_500] {
        assert!(host.policy.acquire(Ask { cost: 40, ..Ask::default() }, ms(millis)).is_ok());
    }
    host.policy.settle_cost(40, 10, ms(100_500), ms(100_600));
    assert_eq!(host.at(101_200).snapshot().available_cost, Some(90));
}
