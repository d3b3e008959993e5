//! A share of a fleet's rate limit, against a rate limiter with that limit of its own.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use tripline::fleet::{Fleet, Options};
use tripline::{Ask, Nanos};

use super::check;
use crate::host::{Host, ms};
use crate::test;

#[test]
fn a_share_of_whole_permits_decides_as_a_limit_of_that_size() {
    let asks = vec((select(vec![0, 0, 0, 70, 400, 1_000, 3_300]), any::<bool>()), 0..40);
    check((1..8u32, select(vec![0, 1_000, 3_000, 5_000]), asks), |(limit, timeout, asks)| {
        let limited = |limit, scope| {
            Host::new(
                json!({ "rateLimiter": { "limitForPeriod": limit, "timeoutDuration": timeout, "scope": scope } }),
            )
        };
        let (mut alone, mut shared) = (limited(limit, "instance"), limited(limit * 10, "fleet"));
        let mut fleet = Fleet::new(Options::new().expected_instances(10), 7).unwrap();
        fleet.advance(Err("the store is down"), Nanos::ZERO);
        fleet.visit("p", None, &mut shared.policy, Nanos::ZERO);
        for (after, reserve) in asks {
            let answer = |host: &mut Host| {
                host.now += ms(after);
                let start =
                    host.policy.acquire(Ask { reserve, ..Ask::default() }, host.now).map(|it| it.starts_at());
                (start, host.snapshot().available_permissions)
            };
            assert_eq!(answer(&mut shared), answer(&mut alone));
        }
    });
}
