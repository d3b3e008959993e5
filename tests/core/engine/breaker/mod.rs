//! Where the breaker goes beyond the recorded traces: probes, late results and cancellations.

mod reloads;

use serde_json::{Value as Json, json};
use tripline::host::{CallOptions, Step};
use tripline::{
    Ask, Counter, ErrorCode, Event, Kind, Nanos, Outcome, Policy, Refusal, State, TransitionError,
};

use crate::host::{FAILURE, Host, OK, failure, ms, overlay, read};
use crate::test;

const CANCELLED: Outcome = Outcome::of(Kind::Cancelled);

/// Opens for 10s on two failures, and then takes one probe, unless `changes` say otherwise.
fn settings(changes: Json) -> Json {
    let base = json!({
        "slidingWindowSize": 2,
        "failureRateThreshold": 100,
        "waitDurationInOpenState": "10s",
        "permittedNumberOfCallsInHalfOpenState": 1,
    });
    json!({ "circuitBreaker": overlay(base, changes) })
}

fn opened(changes: Json) -> Host {
    let mut host = Host::new(settings(changes));
    host.move_to(State::Open);
    host
}

fn half_open(changes: Json) -> Host {
    Host::new(settings(overlay(json!({ "initialState": "HALF_OPEN" }), changes)))
}

fn open_wait(host: &mut Host) -> u64 {
    host.acquire().unwrap_err().retry_after.unwrap().ceil_millis()
}

#[test]
fn a_refusal_names_the_first_millisecond_that_is_admitted() {
    let mut host = opened(json!({}));
    assert_eq!(open_wait(host.at(4_000)), 6_001);
    assert_eq!(host.at(10_000).acquire().unwrap_err().code, ErrorCode::CircuitBreakerOpen);
    assert!(host.at(10_001).acquire().is_ok());

    let mut host = opened(json!({ "automaticTransitionFromOpenToHalfOpenEnabled": true }));
    assert_eq!(open_wait(host.at(4_000)), 6_000);
    assert!(host.at(10_000).acquire().is_ok());

    host.move_to(State::ForcedOpen);
    assert_eq!(
        host.acquire().err(),
        Some(Refusal { code: ErrorCode::CircuitBreakerOpen, retry_after: None })
    );
}

#[test]
fn state_follows_from_the_clock_and_reading_it_uses_up_nothing() {
    for (automatic, shown) in [(false, State::Open), (true, State::HalfOpen)] {
        let mut host = opened(json!({ "automaticTransitionFromOpenToHalfOpenEnabled": automatic }));
        for _ in 0..5 {
            assert_eq!((host.at(20_000).state(), host.snapshot().state), (shown, shown));
        }
        host.report(&[OK]);
        assert_eq!(host.state(), State::Closed);
    }
}

#[test]
fn a_failed_probe_reopens_whatever_the_minimum() {
    let mut host = opened(json!({ "slidingWindowType": "TIME_BASED", "minimumNumberOfCalls": 10 }));
    host.at(10_001).report(&[FAILURE]);
    assert_eq!(open_wait(&mut host), 10_001);
    assert!(host.at(20_002).acquire().is_ok());
}

#[test]
fn a_crowd_gets_only_the_permitted_probes() {
    let mut host = opened(json!({ "permittedNumberOfCallsInHalfOpenState": 2 }));
    assert_eq!((0..500).filter(|_| host.at(10_001).acquire().is_ok()).count(), 2);
}

#[test]
fn a_cancelled_ignored_or_refused_probe_frees_its_slot() {
    let mut host = half_open(json!({ "ignoreExceptions": ["Expected"] }));
    host.report(&[CANCELLED, Outcome::error("Expected"), Outcome::response(429), Outcome::of(Kind::Refused)]);
    assert_eq!((host.state(), host.snapshot().buffered_calls), (State::HalfOpen, 0));
    assert!(host.acquire().is_ok());
}

#[test]
fn a_probe_that_a_later_part_refuses_frees_its_slot() {
    let breaker = settings(json!({ "initialState": "HALF_OPEN" }));
    let mut host = Host::new(overlay(breaker.clone(), json!({ "bulkhead": { "maxConcurrentCalls": 0 } })));
    for _ in 0..2 {
        assert_eq!(host.acquire().unwrap_err().code, ErrorCode::BulkheadFull);
        assert_eq!(host.run(&[]).failure().code, ErrorCode::BulkheadFull);
    }

    host.reconfigure(overlay(
        breaker,
        json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": 0 } }),
    ));
    host.report(&[CANCELLED]);
    for _ in 0..2 {
        assert_eq!(host.run(&[]).failure().code, ErrorCode::RateLimited);
    }
}

#[test]
fn a_probe_that_leaves_or_gives_up_while_it_waits_frees_its_slot() {
    let limits = json!({
        "rateLimiter": { "limitForPeriod": 2 },
        "bulkhead": { "maxConcurrentCalls": 0, "maxWaitDuration": 100 },
    });
    let mut host = Host::new(overlay(settings(json!({ "initialState": "HALF_OPEN" })), limits));
    assert_eq!(host.run(&[]).failure().code, ErrorCode::BulkheadFull);
    for (permits, expected) in [(1, Step::Queue), (3, Step::Sleep), (3, Step::Sleep)] {
        let (mut call, step) = host.begin_with(CallOptions { permits, ..CallOptions::default() });
        assert_eq!(step, expected);
        host.cancel(&mut call);
    }
}

#[test]
fn a_silent_probe_is_written_off_after_a_minute_but_its_result_still_counts() {
    let mut host = half_open(json!({ "permittedNumberOfCallsInHalfOpenState": 3 }));
    host.report(&[OK, OK]);
    let silent = host.at(5_000).permit();
    assert!(host.at(64_999).acquire().is_err());
    let _replacement = host.at(65_000).permit();
    assert!(host.acquire().is_err());
    host.record(silent, OK);
    assert_eq!(host.state(), State::Closed);
}

#[test]
fn a_probe_that_was_written_off_cannot_free_its_replacements_slot() {
    let mut host = half_open(json!({}));
    let (silent, _replacement) = (host.permit(), host.at(60_000).permit());
    host.record(silent, Outcome::response(429));
    assert!(host.acquire().is_err());
}

#[test]
fn a_late_failure_is_counted_but_does_not_disturb_recovery() {
    let mut host = Host::new(settings(json!({})));
    let late = host.permit();
    host.report(&[FAILURE, FAILURE]);
    host.at(9_000).record(late, FAILURE);
    assert_eq!(host.count(Counter::FailedAttempts), 3);
    assert!(host.at(10_001).acquire().is_ok());
}

#[test]
fn an_old_call_is_neither_a_probe_nor_part_of_the_next_window() {
    let mut host = Host::new(settings(json!({})));
    let (old, older) = (host.permit(), host.permit());
    host.report(&[FAILURE, FAILURE]);
    let probe = host.at(10_001).permit();
    host.record(old, OK);
    assert_eq!(host.state(), State::HalfOpen);
    assert!(host.acquire().is_err());
    host.record(probe, OK);
    host.record(older, FAILURE);
    assert_eq!((host.state(), host.snapshot().buffered_calls), (State::Closed, 0));
}

#[test]
fn cancellations_neither_add_to_nor_reset_a_run_of_failures() {
    let changes =
        json!({ "slidingWindowSize": 100, "consecutiveFailures": 5, "slowCallDurationThreshold": 100 });
    let mut host = Host::new(settings(changes));
    host.report(&[FAILURE, OK, FAILURE, FAILURE, FAILURE, FAILURE]);
    host.report(&[CANCELLED; 20]);
    let slow = host.permit();
    host.at(200).record(slow, CANCELLED);
    assert_eq!(host.state(), State::Closed);
    host.report(&[FAILURE]);
    assert_eq!(host.state(), State::Open);
}

#[test]
fn a_cancellation_past_the_threshold_is_a_slow_call() {
    let mut host = Host::new(settings(json!({ "slowCallDurationThreshold": 100 })));
    let [mut prompt, mut slow, mut slower] = [(); 3].map(|()| host.running());
    host.at(100).cancel(&mut prompt);
    assert_eq!(host.snapshot().buffered_calls, 0);
    host.at(101).cancel(&mut slow);
    assert_eq!((host.snapshot().slow_calls, host.snapshot().failed_calls), (1, 0));
    host.cancel(&mut slower);
    assert_eq!(host.state(), State::Open);
}

#[test]
fn a_deadline_that_ends_a_hung_attempt_is_a_failure_be_it_ours_or_the_callers() {
    let mut host =
        Host::new(overlay(settings(json!({})), json!({ "timeLimiter": { "totalDuration": "1s" } })));
    assert_eq!(host.run(&[]).failure().code, ErrorCode::Timeout);
    let mut call = host.running();
    assert!(matches!(call.expire(&mut host.policy, ms(1_600)), Some(Step::TimedOut { attempt: 1, .. })));
    assert_eq!((host.state(), host.count(Counter::TimedOutAttempts)), (State::Open, 2));
}

#[test]
fn local_refusals_are_not_blamed_on_the_upstream() {
    for (limit, counter) in [
        (json!({ "bulkhead": { "maxConcurrentCalls": 10 } }), Counter::RefusedByBulkhead),
        (
            json!({ "rateLimiter": { "limitForPeriod": 10, "timeoutDuration": 0 } }),
            Counter::RefusedByRateLimiter,
        ),
    ] {
        let mut host = Host::new(overlay(settings(json!({})), limit));
        assert_eq!((0..100).filter(|_| matches!(host.begin().1, Step::Start(_))).count(), 10);
        assert_eq!(host.count(counter), 90);
        assert_eq!((host.snapshot().buffered_calls, host.count(Counter::FailedAttempts)), (0, 0));
    }
}

#[test]
fn the_breaker_is_asked_again_after_any_wait() {
    let waits = json!({ "retry": {}, "rateLimiter": { "limitForPeriod": 3 }, "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 } });
    let mut host = Host::new(overlay(settings(json!({})), waits));
    let mut backing_off = host.running();
    assert_eq!(host.finish(&mut backing_off, FAILURE), Step::Sleep);
    let (holder, mut queued, (mut throttled, step)) = (host.permit(), host.queued(), host.begin());
    assert_eq!(step, Step::Sleep);

    host.record(holder, FAILURE);
    for step in [host.serve(&mut queued).unwrap(), host.wake(&mut backing_off), host.wake(&mut throttled)] {
        assert_eq!(failure(step).code, ErrorCode::CircuitBreakerOpen);
    }
    assert_eq!(host.snapshot().concurrent_calls, 0);
}

#[test]
fn a_clock_that_steps_back_neither_reopens_nor_extends_the_wait() {
    let mut host = Host::new(settings(json!({})));
    host.at(3_600_000).report(&[FAILURE, FAILURE]);
    assert_eq!(open_wait(host.at(0)), 10_001);
    assert!(host.at(3_610_001).acquire().is_ok());
}

#[test]
fn decades_of_idleness_are_caught_up_in_a_few_steps() {
    let mut host = opened(json!({
        "slidingWindowType": "TIME_BASED",
        "waitDurationInOpenState": 1,
        "automaticTransitionFromOpenToHalfOpenEnabled": true,
        "maxWaitDurationInHalfOpenState": 1,
    }));
    assert_eq!(host.at(1_800_000_000_000).state(), State::Open);
    assert_eq!(host.at(1_800_000_000_001).state(), State::HalfOpen);
    assert!(host.events().len() < 10);
}

#[test]
fn a_multiplier_alone_grows_the_open_wait_up_to_its_cap() {
    let mut host =
        opened(json!({ "exponentialBackoffMultiplier": 2, "exponentialMaxWaitDurationInOpenState": "30s" }));
    for expected in [10_001, 20_001, 30_001, 30_001] {
        assert_eq!(open_wait(&mut host), expected);
        host.now += ms(expected);
        host.report(&[FAILURE]);
    }
}

#[test]
fn breakers_that_opened_together_do_not_probe_together() {
    let settings = settings(
        json!({ "waitDurationInOpenState": "60s", "randomizedWaitFactor": 0.2, "initialState": "OPEN" }),
    );
    let waits = (0..200).map(|seed| open_wait(&mut Host::seeded(settings.clone(), seed)) / 1_000);
    let seconds: std::collections::BTreeSet<u64> = waits.collect();
    assert_eq!(Vec::from_iter(seconds), Vec::from_iter(48..72));
}

#[test]
fn a_reset_cancels_the_half_open_time_limit() {
    let mut host = half_open(json!({ "maxWaitDurationInHalfOpenState": "1s" }));
    host.policy.reset(host.now);
    assert_eq!(host.at(5_000).state(), State::Closed);
}

#[test]
fn an_impossible_manual_transition_is_an_error() {
    let error =
        Host::new(settings(json!({}))).policy.transition_to(State::HalfOpen, Nanos::ZERO).unwrap_err();
    assert_eq!(error.to_string(), "a breaker cannot go from CLOSED to HALF_OPEN");

    let mut host = Host::new(json!({}));
    assert_eq!(host.policy.transition_to(State::Open, host.now), Err(TransitionError::NoBreaker));
    assert_eq!(host.state(), State::Closed);
}

#[test]
fn only_a_move_from_one_state_to_another_is_announced() {
    let mut host = Host::new(json!({}));
    host.reconfigure(settings(json!({})));
    host.move_to(State::Closed);
    assert_eq!(host.events(), []);
    host.move_to(State::Open);
    assert_eq!(host.events(), [Event::StateChange { from: State::Closed, to: State::Open }]);
}

#[test]
fn a_slow_failure_is_one_that_is_both() {
    let mut host = Host::new(json!({ "circuitBreaker": { "slowCallDurationThreshold": 100 } }));
    let (slow_success, slow_failure) = (host.permit(), host.permit());
    host.report(&[FAILURE]);
    host.at(101).record(slow_success, OK);
    host.record(slow_failure, FAILURE);
    let seen = host.snapshot();
    assert_eq!((seen.failed_calls, seen.slow_calls, seen.slow_failed_calls), (2, 2, 1));
}

#[test]
fn a_time_windows_seconds_count_from_the_policys_creation() {
    let settings = read(settings(json!({ "slidingWindowType": "TIME_BASED" }))).unwrap();
    let mut host = Host { policy: Policy::new(settings, 7, ms(300)), now: ms(300) };
    host.report(&[OK]);
    assert_eq!(host.at(2_299).snapshot().buffered_calls, 1);
    assert_eq!(host.at(2_300).snapshot().buffered_calls, 0);
}

#[test]
fn an_idle_breaker_cycles_alike_whether_or_not_it_is_watched() {
    let cycling = json!({
        "waitDurationInOpenState": "1s",
        "exponentialBackoffMultiplier": 2,
        "exponentialMaxWaitDurationInOpenState": "8s",
        "automaticTransitionFromOpenToHalfOpenEnabled": true,
        "maxWaitDurationInHalfOpenState": "3s",
    });
    let mut watched = opened(cycling.clone());
    for second in 0..100 {
        let answer =
            |host: &mut Host| host.at(second * 1_000).policy.clone().acquire(Ask::default(), host.now).err();
        watched.at(second * 1_000).state();
        assert_eq!(answer(&mut opened(cycling.clone())), answer(&mut watched), "after {second}s");
    }
}

#[test]
fn a_caller_who_comes_back_exactly_when_told_is_admitted() {
    let mut host = opened(json!({}));
    let wait = host.at(4_000).acquire().unwrap_err().retry_after.unwrap();
    host.now += wait;
    assert!(host.acquire().is_ok());
}

#[test]
fn successes_alone_reach_no_threshold_however_low() {
    let mut host = half_open(json!({ "failureRateThreshold": 1e-60, "slowCallRateThreshold": 1e-60 }));
    host.report(&[OK]);
    assert_eq!(host.state(), State::Closed);
}
