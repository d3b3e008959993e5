//! Where a lane's room for failures ends, and when a used-up limit refuses without asking.

use serde_json::{Value as Json, json};
use tripline::http::Hints;
use tripline::{Ask, CallOptions, ErrorCode, Nanos, Outcome, Policy, State, ValidSettings};

const NOW: Nanos = Nanos::ZERO;
const OK: Outcome = Outcome::success();
const DOWN: Outcome = Outcome::error("Down");

fn policy(json: Json) -> Policy {
    Policy::new(ValidSettings::read(&serde_json::from_value(json).unwrap()).unwrap(), 7, NOW)
}

fn report(policy: &mut Policy, outcome: Outcome, count: u32) {
    for _ in 0..count {
        let permit = policy.acquire(Ask::default(), NOW).unwrap();
        policy.record(permit, &outcome, NOW);
    }
}

#[test]
fn the_tolerance_is_one_failure_short_of_opening() {
    for (breaker, expected) in [(json!({}), 39), (json!({ "consecutiveFailures": 15 }), 4)] {
        let mut policy = policy(json!({ "circuitBreaker": breaker }));
        report(&mut policy, OK, 90);
        assert_eq!(policy.tolerance(), 0, "the window is short of its minimum");
        report(&mut policy, DOWN, 10);
        assert_eq!(policy.tolerance(), expected);

        (0..expected).for_each(|_| policy.absorb_failure(0, Nanos::ZERO));
        assert_eq!(policy.state(NOW), State::Closed);
        report(&mut policy, DOWN, 1);
        assert_eq!(policy.state(NOW), State::Open);
    }
}

#[test]
fn a_lane_is_kept_only_for_an_input_that_cannot_change_it() {
    let mut policy = policy(json!({ "circuitBreaker": { "slidingWindowSize": 10 }, "rateLimiter": {} }));
    report(&mut policy, OK, 8);
    report(&mut policy, DOWN, 2);
    let lane = policy.lane(NOW).unwrap();
    assert!(policy.keeps_lane(&lane, Some(&DOWN), NOW));

    let pause = Outcome { hints: Hints { retry_after: Some(Nanos(1)), ..Hints::NONE }, ..DOWN };
    for (outcome, now) in [(Some(&pause), NOW), (None, NOW), (Some(&DOWN), lane.until)] {
        assert!(!policy.keeps_lane(&lane, outcome, now), "{outcome:?} at {now}");
    }
    report(&mut policy, DOWN, 1);
    assert!(!policy.keeps_lane(&lane, Some(&DOWN), NOW), "with its hedge it could open the breaker");
}

#[test]
fn a_barrier_stands_at_a_used_up_limit_only_while_nobody_would_wait() {
    let limiter =
        |patience: u32| json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": patience } });
    let bulkhead = |queue: u32| json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": queue } });
    for (json, expected) in [
        (limiter(300), Some((ErrorCode::RateLimited, Some(Nanos::from_millis(700))))),
        (limiter(1_000), None),
        (bulkhead(0), Some((ErrorCode::BulkheadFull, None))),
        (bulkhead(1), None),
    ] {
        let mut policy = policy(json);
        assert_eq!(policy.barrier(NOW), None);
        let _permit = policy.acquire(Ask::default(), NOW).unwrap();
        let failure = policy.barrier(NOW).and_then(|barrier| barrier.refuses(&CallOptions::default(), NOW));
        assert_eq!(failure.map(|failure| (failure.code, failure.retry_after)), expected);
    }
}
