//! Small races under loom: `cargo xtask test loom`. `LOOM_MAX_PREEMPTIONS=3` looks deeper.
#![cfg(tripline_loom)]

use std::future::pending;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::thread::spawn;
use tripline_native::settings::{Bulkhead, CircuitBreaker, RateLimiter, Retry, TimeLimiter};
use tripline_native::{Counter, ManualClock, Options, Outcome, Policy, Settings, State};

const OK: Result<(), &str> = Ok(());
const DOWN: Result<(), &str> = Err("down");

/// So many calls teach a breaker its upstream's latency, after which its fast path opens.
const WARM_UP: u64 = 20;

/// Runs `race` on a policy whose fast path is open, with one call in its window.
fn check(settings: Settings, race: fn(Policy)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.max_branches = 20_000;
    model.check(move || {
        let options = Options::new().clock(ManualClock::new()).seed(7);
        let policy = Policy::with_options("loom", settings.clone(), options).unwrap();
        for _ in 0..if settings.circuit_breaker.is_some() { WARM_UP } else { 1 } {
            succeed(&policy);
        }
        if policy.state() == State::Closed {
            policy.reset();
        }
        succeed(&policy);
        race(policy);
    });
}

/// Runs `other` on a second thread while this one runs `own`.
fn beside<A: 'static, B>(
    policy: &Policy,
    other: impl FnOnce(&Policy) -> A + 'static,
    own: impl FnOnce() -> B,
) -> (A, B) {
    let clone = policy.clone();
    let thread = spawn(move || other(&clone));
    let own = own();
    (thread.join().unwrap(), own)
}

fn succeed(policy: &Policy) -> bool {
    policy.execute_blocking(|_| OK).is_ok()
}

fn fail(policy: &Policy) -> bool {
    policy.execute_blocking(|_| DOWN).is_ok()
}

fn assert_idle(policy: &Policy) {
    assert_eq!((policy.snapshot().concurrent_calls, policy.snapshot().queued_calls), (0, 0));
}

fn one_slot(queue: u32) -> Settings {
    Settings::new().bulkhead(Bulkhead::new().max_concurrent_calls(1).queue_capacity(queue))
}

#[test]
fn a_success_is_counted_once_beside_a_failure() {
    check(Settings::new().circuit_breaker(CircuitBreaker::new()), |policy| {
        let _ = beside(&policy, succeed, || policy.execute_blocking(|_| DOWN));
        assert_eq!((policy.snapshot().buffered_calls, policy.snapshot().failed_calls), (3, 1));
        assert_eq!(policy.counters().durations.count(), WARM_UP + 3);
    });
}

#[test]
fn a_failure_beside_a_success_and_a_reading_loses_no_count_and_no_slot() {
    for retry in [Some(Retry::new().max_attempts(1)), None] {
        let mut settings = Settings::new()
            .circuit_breaker(CircuitBreaker::new().minimum_number_of_calls(9))
            .bulkhead(Bulkhead::new().max_concurrent_calls(4));
        settings.retry = retry;
        check(settings, |policy| {
            assert!(!fail(&policy) && (0..7).all(|_| succeed(&policy)));
            let snapshot = |policy: &Policy| (succeed(policy), policy.snapshot().failed_calls);
            let ((served, failed), _) = beside(&policy, snapshot, || fail(&policy));
            assert!(served && matches!(failed, 1 | 2));
            assert_eq!((policy.snapshot().buffered_calls, policy.snapshot().failed_calls), (11, 2));
            assert_idle(&policy);
        });
    }
}

#[test]
fn a_full_bulkhead_refuses_no_call_that_begins_after_its_slot_is_back() {
    check(one_slot(0), |policy| {
        let permit = policy.acquire().unwrap();
        let (theirs, ours) = beside(&policy, succeed, || (drop(permit), succeed(&policy)).1);
        assert!(theirs || ours);
        assert_eq!(policy.counters()[Counter::RefusedByBulkhead], u64::from(theirs != ours));
        assert_idle(&policy);
    });
}

#[test]
fn a_success_that_brings_the_window_to_its_minimum_opens_the_breaker() {
    let breaker = CircuitBreaker::new().minimum_number_of_calls(3).failure_rate_threshold(30.0);
    check(Settings::new().circuit_breaker(breaker), |policy| {
        let _ = beside(&policy, succeed, || policy.execute_blocking(|_| DOWN));
        assert_eq!(policy.state(), State::Open);
    });
}

#[test]
fn a_success_from_before_a_reset_stays_out_of_the_new_window() {
    check(Settings::new().circuit_breaker(CircuitBreaker::new()), |policy| {
        let mut resetter = None;
        let clone = policy.clone();
        let result = policy.execute_blocking(|_| {
            let clone = clone.clone();
            resetter = Some(spawn(move || clone.reset()));
            OK
        });
        resetter.unwrap().join().unwrap();
        assert_eq!((result, policy.snapshot().buffered_calls), (Ok(()), 0));
        assert_eq!(policy.counters()[Counter::SuccessfulAttempts], WARM_UP + 2);
    });
}

#[test]
fn the_last_permit_goes_to_exactly_one_thread() {
    let limiter = RateLimiter::new().limit_for_period(3).timeout_duration(Duration::ZERO);
    check(Settings::new().rate_limiter(limiter), |policy| {
        let (theirs, ours) = beside(&policy, succeed, || succeed(&policy));
        assert_ne!(theirs, ours);
    });
}

#[test]
fn one_slot_excludes_as_a_lock_does() {
    for queue in [0, 1] {
        check(one_slot(queue), |policy| {
            // loom fails the model if two accesses to the cell are not ordered.
            let cell = Arc::new(UnsafeCell::new(()));
            let enter = move |policy: &Policy| policy.execute_blocking(|_| cell.with_mut(|_| OK)).is_ok();
            let (theirs, ours) = beside(&policy, enter.clone(), || enter(&policy));
            let has_queue = policy.settings().bulkhead.as_ref().unwrap().queue_capacity > Some(0);
            assert!(if has_queue { theirs && ours } else { theirs || ours });
            assert_idle(&policy);
        });
    }
}

#[test]
fn a_slot_that_is_handed_to_a_future_as_it_is_dropped_goes_on_to_the_next() {
    check(one_slot(2), |policy| {
        let permit = policy.acquire().unwrap();
        let mut first = Box::pin(policy.execute(|_| pending::<Result<(), &str>>()));
        assert!(first.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let (served, ()) = beside(&policy, |policy| (drop(permit), succeed(policy)).1, || drop(first));
        assert!(served);
        assert_idle(&policy);
    });
}

#[test]
fn a_waiter_does_not_start_on_the_slot_of_the_failure_that_opened_the_breaker() {
    check(one_slot(1).circuit_breaker(CircuitBreaker::new().consecutive_failures(1)), |policy| {
        let permit = policy.acquire().unwrap();
        let (served, _) = beside(&policy, succeed, || permit.record(&Outcome::response(503)));
        assert!(!served);
        assert_idle(&policy);
    });
}

#[test]
fn a_call_sees_the_old_settings_or_the_new_and_never_a_mixture() {
    fn limits(attempt: u64, total: u64) -> Settings {
        let seconds = Duration::from_secs;
        Settings::new().time_limiter(
            TimeLimiter::new().timeout_duration(seconds(attempt)).total_duration(seconds(total)),
        )
    }
    check(limits(9, 2), |policy| {
        let remaining = |policy: &Policy| policy.execute_blocking(|attempt| OK.map(|()| attempt.remaining()));
        let (seen, _) = beside(&policy, remaining, || policy.reconfigure(limits(1, 9)));
        assert!(matches!(seen.unwrap().unwrap().as_secs(), 1 | 2));
    });
}

#[test]
fn a_refusal_is_counted_once_while_the_breaker_closes() {
    check(
        Settings::new().circuit_breaker(CircuitBreaker::new().initial_state(State::ForcedOpen)),
        |policy| {
            let (served, ()) = beside(&policy, succeed, || policy.reset());
            let seen = policy.snapshot();
            assert_eq!(
                (seen.not_permitted_calls, seen.buffered_calls),
                (WARM_UP + 1 + u64::from(!served), served.into())
            );
        },
    );
}

#[test]
fn a_drain_ends_only_after_every_call_that_it_did_not_refuse() {
    check(Settings::new(), |policy| {
        let cell = Arc::new(UnsafeCell::new(()));
        let written = Arc::clone(&cell);
        let work = move |policy: &Policy| policy.execute_blocking(|_| written.with_mut(|_| OK)).is_ok();
        beside(&policy, work, || {
            assert!(policy.drain_blocking(Duration::from_secs(3_600)));
            cell.with_mut(|_| ());
        });
    });
}
