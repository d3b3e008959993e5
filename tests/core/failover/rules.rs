//! Where one call goes.

use serde_json::json;
use tripline::host::{CallOptions, TargetId};
use tripline::http::Resend;
use tripline::{ErrorCode, Event, Nanos, Priority, Reason, State};

use crate::world::{DEAD, HANGS, Reply, Run, World, ms, read, status, told_to_wait, with};

fn call(world: &mut World, replies: &[Reply]) -> Run {
    world.call(CallOptions::default(), |target, _| replies[target])
}

#[test]
fn a_retry_goes_to_an_untried_target_at_once_and_backs_off_only_after_all() {
    let mut world = World::new(2, json!({ "retry": { "maxAttempts": 4 } }));
    let run = call(&mut world, &[status(503); 2]);
    assert_eq!(run.attempts, [(0, 0), (1, 10), (0, 520), (1, 530)]);
    assert_eq!(run.message, "api: gave up after 4 attempts (a: HTTP 503; b: HTTP 503)");
    assert_eq!(world.policy(0).poll_event(), Some(Event::Retry { attempt: 1, delay: Nanos::ZERO }));
}

#[test]
fn with_no_retry_part_each_target_gets_one_attempt() {
    let mut world = World::new(3, json!({}));
    assert!(call(&mut world, &[DEAD, status(500), status(200)]).is_served());
    let run = call(&mut world, &[status(503); 3]);
    assert_eq!((run.targets(), run.failure().keeps_result), (vec![0, 1, 2], true));
}

#[test]
fn an_answer_about_the_request_itself_goes_to_the_caller() {
    let run = call(&mut World::new(2, json!({ "retry": {} })), &[status(404), status(200)]);
    assert_eq!((run.targets(), run.is_served()), (vec![0], true));
}

#[test]
fn a_refusal_costs_no_attempt_no_wait_and_no_budget() {
    let retry = json!({ "maxAttempts": 1, "budget": { "minRetries": 0, "ratio": 0.001 } });
    let mut world = World::new(3, json!({ "circuitBreaker": {}, "retry": retry }));
    (0..2).for_each(|target| world.policy(target).transition_to(State::Open, Nanos::ZERO).unwrap());
    assert_eq!(call(&mut world, &[status(200); 3]).attempts, [(2, 0)]);
}

#[test]
fn when_every_target_refuses_the_error_has_each_cause_and_the_earliest_time() {
    let limiter = json!({ "limitForPeriod": 1, "limitRefreshPeriod": "5s", "timeoutDuration": 0 });
    let mut world = World::new(2, json!({ "circuitBreaker": {}, "rateLimiter": limiter }));
    world.policy(0).transition_to(State::Open, Nanos::ZERO).unwrap();
    call(&mut world, &[status(200); 2]);
    let run = call(&mut world, &[status(200); 2]);
    assert_eq!((run.failure().code, run.failure().retry_after), (ErrorCode::RateLimited, Some(ms(4_990))));
    assert_eq!(
        run.message,
        "api: every target refused the call (a: the circuit breaker is open; b: the rate limit is reached)"
    );
}

#[test]
fn a_call_spills_over_rather_than_wait_and_waits_only_where_that_is_shortest() {
    let mut world =
        World::new(2, json!({ "rateLimiter": { "limitForPeriod": 1, "limitRefreshPeriod": "3s" } }));
    world.policy(1).reconfigure(read(json!({ "rateLimiter": { "limitForPeriod": 1 } })), Nanos::ZERO);
    let attempts = [(); 3].map(|()| call(&mut world, &[status(200); 2]).attempts[0]);
    assert_eq!(attempts, [(0, 0), (1, 10), (1, 1_000)]);
}

#[test]
fn calls_that_find_every_target_full_queue_by_priority() {
    let mut world = World::new(2, json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 5 } }));
    let mut upstream = |_, _| status(200);
    for priority in [Priority::Normal, Priority::Normal, Priority::Low, Priority::High] {
        world.begin(CallOptions { priority, ..CallOptions::default() }, &mut upstream);
    }
    world.run_until(Nanos::NEVER, &mut upstream);
    assert_eq!(world.runs.iter().map(|run| run.ended).collect::<Vec<_>>(), [10, 10, 30, 20]);
}

#[test]
fn the_attempts_share_one_deadline_one_count_and_one_budget() {
    let limits = json!({ "timeoutDuration": 400, "totalDuration": "1s" });
    let run = call(&mut World::new(4, json!({ "timeLimiter": limits })), &[HANGS; 4]);
    assert_eq!((run.targets(), run.ended, run.failure().code), (vec![0, 1, 2], 1_000, ErrorCode::Timeout));

    let run = call(&mut World::new(4, json!({ "retry": { "maxAttempts": 2 } })), &[DEAD; 4]);
    assert_eq!((run.targets(), run.failure().reason), (vec![0, 1], Reason::AttemptsUsed));

    let run = call(&mut World::new(4, json!({ "retry": { "budget": { "minRetries": 1 } } })), &[DEAD; 4]);
    assert_eq!((run.targets(), run.failure().reason), (vec![0, 1], Reason::BudgetSpent));
}

#[test]
fn a_servers_wait_holds_only_for_that_target() {
    let mut world = World::new(2, json!({ "retry": { "maxAttempts": 3 } }));
    let run = call(&mut world, &[told_to_wait(9_000), told_to_wait(2_000)]);
    assert_eq!(run.attempts, [(0, 0), (1, 10), (1, 2_020)]);
}

#[test]
fn a_refused_key_is_that_targets_failure_and_moves_even_a_write_on() {
    let mut world = World::new(2, json!({ "retry": {}, "circuitBreaker": {} }));
    let run = world.call(with(Resend::IfUnsent), |target, _| [status(401), status(200)][target]);
    assert_eq!((run.targets(), run.is_served()), (vec![0, 1], true));
    assert_eq!(world.policy(0).snapshot(Nanos::ZERO).failed_calls, 1);

    let run = call(&mut World::new(2, json!({ "retry": {} })), &[status(402); 2]);
    assert_eq!((run.targets(), run.failure().keeps_result), (vec![0, 1], true));
}

#[test]
fn a_write_moves_on_only_if_nothing_was_executed() {
    for (reply, targets) in [(DEAD, vec![0, 1]), (status(503), vec![0])] {
        let mut world = World::new(2, json!({ "retry": {} }));
        assert_eq!(
            world.call(with(Resend::IfUnsent), |target, _| [reply, status(200)][target]).targets(),
            targets
        );
    }
}

#[test]
fn a_hedge_goes_to_an_untried_target_and_its_loser_is_no_failure() {
    let mut world = World::new(2, json!({ "hedge": { "delay": 900 }, "circuitBreaker": {}, "bulkhead": {} }));
    let run = world.call(with(Resend::AndHedge), |target, _| [HANGS, status(200)][target]);
    assert_eq!((run.attempts.as_slice(), run.is_served()), ([(0, 0), (1, 900)].as_slice(), true));
    let loser = world.policy(0).snapshot(Nanos::ZERO);
    assert_eq!((loser.failed_calls, loser.concurrent_calls), (0, 0));
}

#[test]
fn a_lone_target_is_an_ordinary_policy() {
    let mut world = World::new(1, json!({ "retry": {}, "circuitBreaker": {} }));
    assert_eq!(call(&mut world, &[status(503)]).attempts, [(0, 0), (0, 510), (0, 1_020)]);
    assert!((0..10).all(|_| call(&mut world, &[status(401)]).is_served()));
    assert_eq!(world.policy(0).snapshot(Nanos::ZERO).failed_calls, 3);
}

#[test]
fn targets_that_stay_keep_their_cooldown() {
    let mut world = World::new(3, json!({}));
    world.failover.set_targets([0, 1].map(TargetId));
    let replies = [status(401), status(200), status(200)];
    assert_eq!(call(&mut world, &replies).targets(), [0, 1]);
    world.failover.set_targets([0, 2].map(TargetId));
    world.failover.reconfigure(read(json!({ "retry": {} })), world.now);
    assert_eq!(call(&mut world, &replies).targets(), [2]);
}

#[test]
fn chaos_at_one_target_sends_the_call_to_the_next() {
    let mut world = World::new(2, json!({ "retry": {} }));
    world.policy(0).reconfigure(read(json!({ "retry": {}, "chaos": { "errorRate": 100 } })), Nanos::ZERO);
    let run = call(&mut world, &[status(200); 2]);
    assert_eq!((run.targets(), run.is_served()), (vec![1], true));
}

#[test]
fn in_shadow_mode_an_overdue_attempt_is_neither_hedged_nor_aborted() {
    for resend in [Resend::AndHedge, Resend::Always] {
        let mut world = World::new(2, json!({ "preset": "standard", "mode": "shadow" }));
        let run = world.call(with(resend), |_, _| (25_000, status(200).1));
        assert_eq!((run.targets(), run.is_served()), (vec![0], true), "{resend:?}");
    }
}

#[test]
fn in_shadow_mode_every_call_goes_to_the_first_target() {
    let mut world =
        World::new(2, json!({ "retry": {}, "mode": "shadow", "failover": { "order": "fastest" } }));
    assert!((0..10).all(|_| call(&mut world, &[status(503), status(200)]).targets() == [0]));
}
