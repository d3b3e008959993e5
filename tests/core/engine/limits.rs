//! The bulkhead with its queue, and the rate limiter.

use serde_json::json;
use tripline::host::{Attempt, CallOptions, Ending, Step, TimedOutSlot};
use tripline::{Ask, ErrorCode, Nanos, Outcome, Refusal};

use crate::host::{FAILURE, Host, OK, failure, ms, told_to_wait};
use crate::test;

/// Starts a call, lets it time out, and gives the slot that its work keeps.
fn time_out(host: &mut Host) -> TimedOutSlot {
    let mut call = host.running();
    let Step::TimedOut { slot: Some(slot), .. } = host.wake(&mut call) else { panic!("no timeout") };
    assert_eq!(failure(host.poll(&mut call)).code, ErrorCode::Timeout);
    slot
}

#[test]
fn a_cancelled_call_frees_its_slot_once() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 2 } }));
    let (mut cancelled, _other) = (host.running(), host.running());
    host.cancel(&mut cancelled);
    host.cancel(&mut cancelled);
    assert_eq!(host.finish(&mut cancelled, OK), Step::End(Ending::Cancelled));
    assert_eq!((0..10).filter(|_| host.acquire().is_ok()).count(), 1);
}

#[test]
fn a_call_in_its_backoff_holds_no_slot() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 1 }, "retry": {} }));
    let mut call = host.running();
    assert_eq!(host.finish(&mut call, FAILURE), Step::Sleep);
    let _other = host.permit();
    assert_eq!(failure(host.wake(&mut call)).code, ErrorCode::BulkheadFull);
}

#[test]
fn work_that_timed_out_keeps_its_slot_until_it_ends_or_for_a_minute() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 1 }, "timeLimiter": {} }));
    let ended = time_out(&mut host);
    assert!(host.acquire().is_err());
    host.policy.release(ended);

    let stuck = time_out(&mut host);
    assert!(host.at(61_999).acquire().is_err());
    let _next = host.at(62_000).permit();
    host.policy.release(stuck);
    assert!(host.acquire().is_err());
}

#[test]
fn a_waiter_wakes_for_the_slot_of_work_that_never_ends() {
    let bulkhead = json!({ "maxConcurrentCalls": 1, "queueCapacity": 1 });
    let mut host = Host::new(json!({ "bulkhead": bulkhead, "timeLimiter": {} }));
    let (mut stuck, mut waiter) = (host.running(), host.queued());
    assert!(matches!(host.wake(&mut stuck), Step::TimedOut { .. }));
    while host.serve(&mut waiter).is_none() {
        assert_eq!(host.wake(&mut waiter), Step::Queue);
    }
    assert_eq!((host.now, waiter.attempts()), (ms(61_000), 1));
}

#[test]
fn the_queue_is_bounded_in_length_and_in_time() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 1, "maxWaitDuration": 100 } }));
    let _holder = host.permit();
    let mut waiters: Vec<_> = (0..1_000).map(|_| host.queued()).collect();
    assert_eq!(failure(host.begin().1).code, ErrorCode::BulkheadFull);
    assert_eq!((failure(host.wake(&mut waiters[0])).code, host.now), (ErrorCode::BulkheadFull, ms(100)));
    assert_eq!(host.snapshot().queued_calls, 999);
}

#[test]
fn with_only_a_capacity_a_waiter_stays_until_its_deadline_and_blames_nobody() {
    let mut host = Host::new(json!({
        "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 },
        "timeLimiter": { "totalDuration": "5m" },
        "circuitBreaker": {},
    }));
    let _holder = host.permit();
    let failure = host.run(&[]).failure();
    assert_eq!((failure.code, failure.may_have_executed, host.now), (ErrorCode::Timeout, false, ms(300_000)));
    assert_eq!(host.snapshot().buffered_calls, 0);
}

#[test]
fn a_newcomer_does_not_overtake_a_waiter() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 5 } }));
    let (holder, mut waiter) = (host.permit(), host.queued());
    host.record(holder, OK);
    assert_eq!(host.acquire().unwrap_err().code, ErrorCode::BulkheadFull);
    assert!(matches!(host.serve(&mut waiter), Some(Step::Start(_))));
}

#[test]
fn time_in_a_queue_is_not_slowness_and_leaves_the_timeout_whole() {
    let mut host = Host::new(json!({
        "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 },
        "rateLimiter": { "limitForPeriod": 1 },
        "timeLimiter": { "timeoutDuration": 500 },
        "circuitBreaker": { "slowCallDurationThreshold": 500 },
    }));
    let (holder, (mut call, _)) = (host.permit(), host.begin());
    assert_eq!(host.at(1_000).poll(&mut call), Step::Queue);
    host.at(3_000).record(holder, Outcome::response(429));
    assert_eq!(host.serve(&mut call), Some(Step::Start(Attempt { number: 1, expires_at: ms(3_500) })));
    assert_eq!(host.at(3_400).finish(&mut call, OK), Step::End(Ending::Served));
    assert_eq!((host.snapshot().buffered_calls, host.snapshot().slow_calls), (1, 0));
}

#[test]
fn a_lowered_limit_admits_nobody_until_enough_calls_have_ended() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 3 } }));
    let permits = [(); 3].map(|()| host.permit());
    host.reconfigure(json!({ "bulkhead": { "maxConcurrentCalls": 1 } }));
    for permit in permits {
        assert!(host.acquire().is_err());
        host.record(permit, OK);
    }
    assert!(host.acquire().is_ok());
}

#[test]
fn six_callers_of_a_limit_of_one_run_in_order_a_default_period_apart() {
    let mut host = Host::new(json!({ "rateLimiter": { "limitForPeriod": 1 } }));
    let _first = host.running();
    let waiting = [(); 5].map(|()| host.begin().0);
    for (turn, mut call) in (1..).zip(waiting) {
        while host.wake(&mut call) == Step::Sleep {}
        assert_eq!(call.attempts(), 1);
        assert_eq!(host.now, ms(turn * 1_000));
    }
}

#[test]
fn a_clock_that_stands_still_gives_refusals_with_a_delay() {
    let mut host = Host::new(json!({ "rateLimiter": { "limitForPeriod": 10 } }));
    let refusals: Vec<_> = (0..1_000).filter_map(|_| host.at(250).acquire().err()).collect();
    assert_eq!(refusals, [Refusal { code: ErrorCode::RateLimited, retry_after: Some(ms(750)) }; 990]);
    assert!(host.at(1_000).acquire().is_ok());
}

#[test]
fn more_permits_than_can_ever_be_had_get_no_time_to_come_back() {
    let mut host = Host::new(json!({ "rateLimiter": { "limitForPeriod": 10 } }));
    let mut ask =
        |permits, reserve| host.policy.acquire(Ask { permits, reserve, ..Ask::default() }, Nanos::ZERO);
    assert_eq!(ask(11, false).unwrap_err().retry_after, None);
    assert_eq!(ask(1_000, true).unwrap_err().retry_after, None);
    assert_eq!(ask(11, true).unwrap().starts_at(), ms(1_000));
}

#[test]
fn a_turn_past_the_deadline_is_refused_now_and_books_nothing() {
    let mut host = Host::new(json!({ "rateLimiter": { "limitForPeriod": 1 } }));
    host.at(400).report(&[OK]);
    let hurried = CallOptions { total_duration: Some(ms(600)), ..CallOptions::default() };
    assert_eq!(host.run_with(hurried, &[OK]).failure().code, ErrorCode::RateLimited);
    assert_eq!((host.now, host.snapshot().available_permissions), (ms(400), Some(0)));
}

#[test]
fn the_breaker_is_asked_before_the_rate_limiter_and_that_before_the_bulkhead() {
    let mut host = Host::new(json!({
        "circuitBreaker": { "initialState": "FORCED_OPEN" },
        "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": 0 },
        "bulkhead": { "maxConcurrentCalls": 1 },
    }));
    assert_eq!(host.run(&[]).failure().code, ErrorCode::CircuitBreakerOpen);
    host.policy.reset(host.now);
    let _holder = host.permit();
    assert_eq!(host.run(&[]).failure().code, ErrorCode::RateLimited);
    assert_eq!(host.at(1_000).run(&[]).failure().code, ErrorCode::BulkheadFull);
}

#[test]
fn a_reload_does_not_refill_the_rate_limiter() {
    let mut host = Host::new(json!({ "rateLimiter": { "limitForPeriod": 2 } }));
    host.report(&[OK, OK]);
    host.reconfigure(json!({ "rateLimiter": { "limitForPeriod": 3 } }));
    assert_eq!(host.snapshot().available_permissions, Some(1));
}

#[test]
fn a_caller_who_would_wait_is_told_when_the_wait_will_be_short_enough() {
    let mut host = Host::new(json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": 900 } }));
    let mut reserve =
        |millis| host.policy.acquire(Ask { permits: 1, reserve: true, ..Ask::default() }, ms(millis));
    assert!(reserve(250).is_ok() && reserve(250).is_ok());
    assert_eq!(reserve(250).unwrap_err().retry_after, Some(ms(850)));
    assert_eq!(reserve(1_100).unwrap().starts_at(), ms(2_000));
}

#[test]
fn work_that_the_callers_own_deadline_ends_keeps_its_slot() {
    let mut host = Host::new(json!({ "bulkhead": { "maxConcurrentCalls": 1 } }));
    let mut call = host.running();
    let Some(Step::TimedOut { slot: Some(slot), .. }) = call.expire(&mut host.policy, ms(5)) else {
        panic!("no timeout")
    };
    assert_eq!(call.expire(&mut host.policy, ms(5)), None);
    host.cancel(&mut call);
    assert!(host.acquire().is_err());
    host.policy.release(slot);
    assert!(host.acquire().is_ok());
}

#[test]
fn a_call_whose_turn_comes_during_a_servers_pause_sleeps_until_the_pause_ends() {
    let mut host = Host::new(
        json!({ "rateLimiter": { "limitForPeriod": 1 }, "retry": { "retryAfterScope": "policy" } }),
    );
    let (first, (mut call, _)) = (host.permit(), host.begin());
    host.record(first, told_to_wait(429, 3_000));
    assert_eq!((host.at(1_000).poll(&mut call), call.wake_at()), (Step::Sleep, ms(3_000)));
}
