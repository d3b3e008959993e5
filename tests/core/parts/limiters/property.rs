//! No period starts more than its limit, under any mix of waiting, leaving, priorities, stalls and reloads.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;
use tripline::host::CallOptions;
use tripline::{Nanos, Priority};

use super::service::Service;
use crate::host::ms;

const RATE_PERIOD: u64 = 1_000;
const COST_PERIOD: u64 = 1_700;

/// What a reload can change.
#[derive(Clone, Copy, Debug)]
struct Limits {
    permits: u32,
    cost: u32,
    timeout: u64,
    /// Slots, and places in their queue.
    bulkhead: Option<(u32, u32)>,
}

#[derive(Clone, Debug)]
enum Input {
    Call(CallOptions),
    Cancel(Index),
    /// Settles a call at no more than its estimate.
    Settle(Index, u32),
    Run(u64),
    /// Time passes and no timer fires.
    Stall(u64),
    Latency(u64),
    Reload(Limits),
}

fn limits() -> impl Strategy<Value = Limits> {
    let bulkhead = proptest::option::of((1..4u32, select(vec![0, 3, 100])));
    (4..12u32, 50..200u32, select(vec![0, 400, 5_000, 60_000]), bulkhead)
        .prop_map(|(permits, cost, timeout, bulkhead)| Limits { permits, cost, timeout, bulkhead })
}

fn input() -> impl Strategy<Value = Input> {
    let deadline = select(vec![None, None, Some(ms(1_500))]);
    let call = (1..4u32, 0..60u32, select(Priority::ALL), deadline).prop_map(
        |(permits, cost, priority, total_duration)| {
            Input::Call(CallOptions { permits, cost, priority, total_duration, ..CallOptions::default() })
        },
    );
    prop_oneof![
        12 => call,
        2 => any::<Index>().prop_map(Input::Cancel),
        2 => (any::<Index>(), 0..60u32).prop_map(|(which, cost)| Input::Settle(which, cost)),
        4 => (0..1_200u64).prop_map(Input::Run),
        1 => (0..4_000u64).prop_map(Input::Stall),
        1 => select(vec![0, 30, 700, 4_000]).prop_map(Input::Latency),
        1 => limits().prop_map(Input::Reload),
    ]
}

fn settings(limits: Limits, [rate_slides, cost_slides]: [bool; 2]) -> serde_json::Value {
    let limiter = |limit, period, sliding| json!({ "limitForPeriod": limit, "limitRefreshPeriod": period, "timeoutDuration": limits.timeout, "sliding": sliding });
    json!({
        "rateLimiter": limiter(limits.permits, RATE_PERIOD, rate_slides),
        "costLimiter": limiter(limits.cost, COST_PERIOD, cost_slides),
        "bulkhead": limits.bulkhead.map(|(slots, places)| json!({ "maxConcurrentCalls": slots, "queueCapacity": places })),
    })
}

/// Checks each attempt from number `from` on against the attempts before it in its period.
fn check_starts(service: &Service, from: usize, limits: Limits, slides: [bool; 2]) {
    for (index, (id, time)) in service.starts.iter().enumerate().skip(from) {
        for (which, period, limit) in
            [(0, ms(RATE_PERIOD), limits.permits), (1, ms(COST_PERIOD), limits.cost)]
        {
            let amount = |id: usize| [service.options[id].permits, service.options[id].cost][which];
            let shares_period = |other: Nanos| match slides[which] {
                true => *time - other < period,
                false => time.0 / period.0 == other.0 / period.0,
            };
            let earlier = service.starts[..=index].iter().filter(|(_, other)| shares_period(*other));
            let total: u32 = earlier.map(|(id, _)| amount(*id)).sum();
            let usable =
                if service.options[*id].priority == Priority::Low { limit - limit / 5 } else { limit };
            assert!(amount(*id) == 0 || total <= usable, "call {id} makes {total} of {usable} at {time}");
        }
    }
}

#[test]
fn no_period_starts_more_than_its_limit() {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(TestRunner::default().rng().next_u64());
    }
    println!("PROPTEST_RNG_SEED={}", config.rng_seed);
    let scenario = (limits(), any::<[bool; 2]>(), 0..5u64, vec(input(), 0..150));
    let result = TestRunner::new(config).run(&scenario, |(mut limits, slides, lag, mut inputs)| {
        let mut service = Service::new(settings(limits, slides));
        service.timer_lag = ms(lag);
        inputs.push(Input::Run(1_000_000));
        for input in inputs {
            let started = service.starts.len();
            match input {
                Input::Call(options) => _ = service.call(options),
                Input::Cancel(which) => service.cancel(which.index(service.options.len() + 1)),
                Input::Settle(which, cost) if started > 0 => {
                    let (id, _) = *which.get(&service.starts);
                    service.settle(id, cost.min(service.options[id].cost));
                }
                Input::Settle(..) => {}
                Input::Run(millis) => service.run(millis),
                Input::Stall(millis) => service.now += ms(millis),
                Input::Latency(millis) => service.latency = ms(millis),
                Input::Reload(next) => {
                    limits = next;
                    service.reconfigure(settings(limits, slides));
                }
            }
            check_starts(&service, started, limits, slides);
        }
        let readings = service.policy.snapshot(service.now);
        assert!(service.is_idle(), "a call waits for ever");
        assert_eq!(readings.available_permissions, Some(limits.permits.into()));
        assert_eq!(readings.available_cost, Some(limits.cost.into()));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error:?}"));
}
