//! The bulkhead's queue: priorities, and calls that have too little time left.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value as Json, json};
use tripline::host::{Call, CallOptions, Driver, Ending, Step};
use tripline::{ErrorCode, Nanos, Priority};

use crate::host::{Host, OK, failure, ms};
use crate::test;

fn with(priority: Priority) -> CallOptions {
    CallOptions { priority, ..CallOptions::default() }
}

/// Queues a call of each priority, known to the driver by its index.
fn enqueue(host: &mut Host, driver: &mut Driver<usize>, priorities: &[Priority]) -> Vec<Call> {
    let join = |(index, priority): (usize, &Priority)| {
        let (mut call, step) = host.begin_with(with(*priority));
        assert_eq!(step, Step::Queue);
        driver.track(&mut call, || index);
        call
    };
    priorities.iter().enumerate().map(join).collect()
}

#[test]
fn waiters_are_served_by_priority_and_then_in_order_of_arrival() {
    use Priority::{High, Low, Normal};
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 9 } }));
    let mut driver = Driver::default();
    let holder = host.permit();
    let mut calls = enqueue(&mut host, &mut driver, &[Low, Normal, High, Normal, High]);
    host.record(holder, OK);
    let mut order = Vec::new();
    while let Some(index) = driver.next_to_wake(&mut host.policy) {
        assert!(matches!(driver.drive(&mut calls[index], || index, |call| host.poll(call)), Step::Start(_)));
        assert_eq!(host.finish(&mut calls[index], OK), Step::End(Ending::Served));
        order.push(index);
    }
    assert_eq!(order, [2, 4, 1, 3, 0]);
}

#[test]
fn a_full_queue_gives_up_its_lowest_and_latest_waiter() {
    use Priority::{Low, Normal};
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 0, "queueCapacity": 2 } }));
    let mut driver = Driver::default();
    let mut calls = enqueue(&mut host, &mut driver, &[Low, Low, Normal]);
    assert_eq!(
        [driver.next_to_wake(&mut host.policy), driver.next_to_wake(&mut host.policy)],
        [Some(1), None]
    );
    assert_eq!(
        failure(driver.drive(&mut calls[1], || 1, |call| host.poll(call))).code,
        ErrorCode::BulkheadFull
    );
    assert_eq!(failure(host.begin_with(with(Low)).1).code, ErrorCode::BulkheadFull);
    assert_eq!(host.snapshot().queued_calls, 2);
}

#[test]
fn low_priority_never_takes_the_last_fifth_of_the_slots() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 14 } }));
    let mut admitted =
        |priority| (0..20).filter(|_| matches!(host.begin_with(with(priority)).1, Step::Start(_))).count();
    assert_eq!([admitted(Priority::Low), admitted(Priority::Normal)], [12, 2]);
}

#[test]
fn a_waiter_is_refused_once_it_has_less_time_left_than_calls_take() {
    let bulkhead = json!({ "maxConcurrentCalls": 1, "queueCapacity": 1 });
    let mut host = Host::new(json!({ "bulkhead": bulkhead, "timeLimiter": { "totalDuration": "2s" } }));
    let first = host.permit();
    host.at(400).record(first, OK);
    let _holder = host.permit();
    let mut waiter = host.queued();
    assert_eq!((failure(host.wake(&mut waiter)).code, host.now), (ErrorCode::BulkheadFull, ms(1_900)));
}

/// How many of 3,000 calls are served, when one arrives every 15 ms and each takes `millis(index)`.
fn served(bulkhead: Json, millis: impl Fn(u64) -> u64) -> usize {
    let mut host = Host::new(json!({ "bulkhead": bulkhead, "timeLimiter": { "totalDuration": "2s" } }));
    let mut driver = Driver::default();
    let mut calls: BTreeMap<u64, (Call, Nanos)> = BTreeMap::new();
    let mut served = 0;
    for tick in (0..48_000).step_by(5) {
        let now = host.at(tick).now;
        if tick % 15 == 0 && tick < 45_000 {
            calls.insert(tick / 15, (Call::new(&mut host.policy, CallOptions::default(), now), Nanos::NEVER));
        }
        let due = |calls: &BTreeMap<u64, (Call, Nanos)>| {
            calls.iter().find(|(_, (call, done_at))| call.wake_at().min(*done_at) <= now).map(|(id, _)| *id)
        };
        while let Some(id) = driver.next_to_wake(&mut host.policy).or_else(|| due(&calls)) {
            let (call, done_at) = calls.get_mut(&id).unwrap();
            let input =
                |call: &mut Call| if *done_at <= now { host.finish(call, OK) } else { host.poll(call) };
            match driver.drive(call, || id, input) {
                Step::Start(_) => *done_at = now + ms(millis(id)),
                Step::TimedOut { slot, .. } => host.policy.release(slot.unwrap()),
                Step::End(ending) => {
                    served += usize::from(ending == Ending::Served);
                    calls.remove(&id);
                }
                _ => {}
            }
        }
    }
    served
}

#[test]
fn under_overload_a_queue_serves_no_fewer_than_no_queue() {
    let steady = |_: u64| 100u64;
    let varied = |call: u64| {
        [40, 60, 80, 100, 120, 160, 500]
            [(BuildHasherDefault::<DefaultHasher>::new().hash_one(call) % 7) as usize]
    };
    let slowing = |call: u64| if call < 1_000 { 100u64 } else { 700 };
    for (shape, millis) in
        [("steady", &steady as &dyn Fn(u64) -> u64), ("varied", &varied), ("slowing", &slowing)]
    {
        let with_queue = served(json!({ "maxConcurrentCalls": 5, "queueCapacity": 1_000 }), millis);
        let without = served(json!({ "maxConcurrentCalls": 5 }), millis);
        assert!(with_queue >= without, "{shape}: {with_queue} against {without}");
    }
}
