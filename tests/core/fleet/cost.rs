//! A cost limit that a fleet shares.

use tripline::host::{Call, CallOptions, Driver, Step};
use tripline::{Ask, Nanos, Outcome};

use crate::World;

const LIMIT: u32 = 100_000;

fn fleet(period: &str, timeout: &str, instances: usize) -> World {
    let limiter = |limit| {
        format!(
            r#"{{ "limitForPeriod": {limit}, "limitRefreshPeriod": "{period}", "timeoutDuration": "{timeout}",
                "scope": "fleet" }}"#
        )
    };
    let settings = format!(r#"{{ "rateLimiter": {}, "costLimiter": {} }}"#, limiter(10_000), limiter(LIMIT));
    World::new(&settings, 1).with_instances(instances)
}

/// Makes a call with an `estimate`, settles it at `actual`, and gives what it has cost.
fn spend(world: &mut World, index: usize, estimate: u32, actual: u32) -> u32 {
    let (policy, now) = world.policy(index);
    let Ok(permit) = policy.acquire(Ask { cost: estimate, ..Ask::default() }, now) else { return 0 };
    policy.record(permit, &Outcome::success(), now);
    policy.settle_cost(estimate, actual, now, now);
    actual
}

#[test]
fn settled_costs_fill_the_limit_once_through_a_deploy() {
    let mut world = fleet("1h", "0s", 3);
    let mut spent = 0;
    for tick in 0..600 {
        world.run(50);
        if tick % 100 == 20 {
            world.start();
            world.instances[tick / 100].fleet.leave();
        }
        let first = if tick > 20 { (tick - 21) / 100 + 1 } else { 0 };
        spent +=
            (first..world.instances.len()).map(|index| spend(&mut world, index, 1_000, 300)).sum::<u32>();
    }
    assert!((LIMIT * 95 / 100..=LIMIT).contains(&spent), "{spent}");
}

#[test]
fn calls_that_are_larger_than_every_share_are_still_sent_within_the_limit_on_average() {
    let mut world = fleet("1s", "0s", 10);
    let mut spent = 0;
    for _ in 0..1_200 {
        world.run(50);
        spent += (0..10).map(|index| spend(&mut world, index, 25_000, 25_000)).sum::<u32>();
    }
    assert!((LIMIT * 45..=LIMIT * 63).contains(&spent), "{spent}");
}

#[test]
fn a_call_that_is_larger_than_its_share_waits_for_the_fleets_unused_limit() {
    let mut world = fleet("1m", "5s", 10);
    let mut driver = Driver::default();
    let (policy, began) = world.policy(0);
    let mut call = Call::new(policy, CallOptions { cost: 40_000, ..CallOptions::default() }, began);
    let mut step = driver.drive(&mut call, || (), |call| call.poll(policy, began));
    while step == Step::Sleep {
        world.run(10);
        let (policy, now) = world.policy(0);
        if driver.next_to_wake(policy).is_some() || now >= call.wake_at() {
            step = driver.drive(&mut call, || (), |call| call.poll(policy, now));
        }
    }
    assert!(matches!(step, Step::Start(_)), "{step:?}");
    assert!(world.policy(0).1 - began < Nanos::from_secs(2));
}
