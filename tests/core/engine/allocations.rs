//! What the core asks of the allocator. Only this thread's requests are counted.

use allocation_counter::measure;
use serde_json::json;
use tripline::Outcome;
use tripline::host::{Driver, Ending, Step};

use crate::host::{Host, OK, ms};

fn succeed(host: &mut Host, calls: u32) {
    for _ in 0..calls {
        host.now += ms(10);
        let mut call = host.running();
        assert_eq!(host.finish(&mut call, Outcome::response(200)), Step::End(Ending::Served));
        host.report(&[OK]);
        while host.policy.poll_event().is_some() {}
    }
}

#[test]
fn a_successful_call_allocates_nothing() {
    let mut host =
        Host::new(json!({ "preset": "standard", "bulkhead": {}, "rateLimiter": { "limitForPeriod": 500 } }));
    host.policy.subscribe([]);
    assert_eq!(measure(|| succeed(&mut host, 1_000)).count_total, 0);
}

#[test]
fn listeners_a_time_window_and_a_latency_percentile_allocate_only_while_they_fill() {
    let breaker = json!({ "slidingWindowType": "TIME_BASED", "slidingWindowSize": 30 });
    let mut host =
        Host::new(json!({ "circuitBreaker": breaker, "hedge": {}, "bulkhead": { "adaptive": {} } }));
    succeed(&mut host, 3_000);
    assert_eq!(measure(|| succeed(&mut host, 10_000)).count_total, 0);
}

#[test]
fn waiters_that_come_and_go_behind_one_that_stays_leave_nothing_behind() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 0, "queueCapacity": 2 } }));
    let mut driver = Driver::default();
    driver.track(&mut host.queued(), || 0);
    let memory = measure(|| {
        for waiter in 1..100_000 {
            let mut call = host.queued();
            driver.track(&mut call, || waiter);
            driver.drive(&mut call, || waiter, |call| host.cancel(call));
        }
    });
    assert!(memory.bytes_max < 1_000, "{memory:?}");
}
