//! Blocking calls, errors, fallbacks, classifiers and permits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use serde_json::json;
use tripline_native::settings::{CircuitBreaker, Retry};
use tripline_native::{
    Clock, Counter, Error, ErrorCode, Hints, Nanos, Outcome, Policy, Registry, Settings, State, Verdict,
};

use crate::{DOWN, OK, Reply, held, manual, ms, policy, settings};

#[test]
fn handles_can_be_shared_between_threads() {
    fn is_shareable<T: Clone + Send + Sync + 'static>() {}
    is_shareable::<(Policy, Registry, Error<String>)>();
}

#[test]
fn bad_settings_name_their_key_and_change_nothing() {
    let bad = Settings::new().retry(Retry::new().max_attempts(0));
    assert_eq!(Policy::new("test", bad.clone()).unwrap_err().path(), "retry.maxAttempts");
    let policy = policy(json!({ "retry": {} }));
    assert!(policy.reconfigure(bad).is_err());
    assert_eq!(policy.settings().retry.as_ref().unwrap().max_attempts, 3);
}

#[test]
fn giving_up_keeps_the_last_error() {
    let (policy, clock) =
        manual(json!({ "retry": { "waitDuration": "1s", "exponentialBackoffMultiplier": 2 } }));
    let error =
        policy.execute_blocking(|attempt| Err::<(), _>(std::io::Error::other(attempt.number().to_string())));
    let error = error.unwrap_err();

    assert_eq!(error.to_string(), "test: gave up after 3 attempts");
    assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "3");
    let Error::ServiceUnavailable(details) = error else { panic!("{error:?}") };
    assert_eq!((details.policy(), details.attempts(), details.may_have_executed()), ("test", 3, true));
    assert_eq!(clock.now(), Nanos::from_secs(3));
}

#[test]
fn without_a_retry_the_error_is_unchanged() {
    assert_eq!(policy(json!({ "circuitBreaker": {} })).execute_blocking(|_| DOWN), Err(Error::Inner("down")));
}

#[test]
fn work_is_handed_its_deadline_and_a_late_error_is_a_timeout() {
    let (policy, clock) = manual(json!({
        "retry": { "waitDuration": 100 }, "circuitBreaker": {}, "bulkhead": { "maxConcurrentCalls": 1 },
        "timeLimiter": { "timeoutDuration": "1s", "totalDuration": "1.5s" },
    }));
    let mut given = Vec::new();
    let result = policy.execute_blocking(|attempt| {
        given.extend(attempt.remaining());
        clock.advance(ms(1_200));
        DOWN
    });
    assert_eq!(given, [ms(1_000), ms(200)]);
    assert_eq!(result.unwrap_err().code(), ErrorCode::Timeout);
    assert_eq!((policy.snapshot().failed_calls, held(&policy)), (2, (0, 0)));
}

#[test]
fn a_late_error_is_the_cause_and_has_not_the_status_of_an_earlier_attempt() {
    let (policy, clock) = manual(json!({ "retry": { "maxAttempts": 2 }, "timeLimiter": {} }));
    let call = policy.call().classify(|reply: &Reply| reply.ok().map(|()| Outcome::response(503)));
    let result = call.execute_blocking(|attempt| match attempt.number() {
        1 => OK,
        _ => DOWN.inspect_err(|_| clock.advance(ms(2_000))),
    });
    let Err(Error::Timeout(details)) = result else { panic!("{result:?}") };
    assert_eq!((details.cause(), details.status()), (Some(&"down"), None));
}

#[test]
fn a_call_keeps_its_timeout_through_a_reload() {
    let (policy, clock) = manual(json!({ "timeLimiter": { "timeoutDuration": "1s" } }));
    policy.execute_blocking(|_| OK).unwrap();
    let result = policy.execute_blocking(|_| {
        policy.reconfigure(settings(json!({ "timeLimiter": { "timeoutDuration": "1h" } }))).unwrap();
        clock.advance(ms(2_000));
        DOWN
    });
    assert_eq!(result.unwrap_err().code(), ErrorCode::Timeout);
}

#[test]
fn a_panic_frees_every_permit_and_poisons_nothing() {
    let policy = policy(json!({
        "bulkhead": { "maxConcurrentCalls": 1 }, "circuitBreaker": { "permittedNumberOfCallsInHalfOpenState": 3 },
    }));
    let in_work = || policy.execute_blocking(|_| -> Reply { panic!("in the work") });
    let in_classifier =
        || policy.call().classify(|_: &Reply| panic!("in the classifier")).execute_blocking(|_| OK);
    for state in [State::Closed, State::Open, State::HalfOpen] {
        policy.transition_to(state).unwrap();
        if state != State::Open {
            assert!(catch_unwind(AssertUnwindSafe(in_work)).is_err());
            assert!(catch_unwind(AssertUnwindSafe(in_classifier)).is_err());
            assert!((0..2).all(|_| policy.execute_blocking(|_| OK).is_ok()));
        }
    }
    assert_eq!((policy.state(), held(&policy)), (State::Closed, (0, 0)));
}

#[test]
fn threads_get_their_slots_in_order() {
    let policy = &policy(json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 10 } }));
    let (first, order) = (policy.acquire().unwrap(), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for n in 0..6 {
            scope.spawn(move || policy.execute_blocking(|_| OK.inspect(|()| order.lock().unwrap().push(n))));
            while held(policy).1 <= n {
                thread::yield_now();
            }
        }
        drop(first);
    });
    assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_thread_gives_up_on_the_queue() {
    let policy = policy(json!({ "bulkhead": { "maxConcurrentCalls": 1, "maxWaitDuration": 20 } }));
    let _first = policy.acquire().unwrap();
    assert!(matches!(policy.execute_blocking(|_| OK), Err(Error::BulkheadFull(_))));
    assert_eq!(held(&policy), (1, 0));
}

#[test]
fn a_thread_gives_up_on_the_queue_even_if_the_clock_stands_still() {
    let json = json!({ "bulkhead": { "maxConcurrentCalls": 0, "maxWaitDuration": 20 } });
    let (on_manual_clock, clock) = manual(json.clone());
    assert!(matches!(on_manual_clock.execute_blocking(|_| OK), Err(Error::BulkheadFull(_))));
    assert_eq!(clock.now(), Nanos::from_millis(20));

    let paused =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let result = paused.block_on(async { policy(json).execute_blocking(|_| OK) });
    assert!(matches!(result, Err(Error::BulkheadFull(_))));
}

#[test]
fn a_fallback_is_given_the_cause_and_the_failure_still_counts() {
    let policy = policy(json!({ "circuitBreaker": { "consecutiveFailures": 1 } }));
    let call = || policy.execute_blocking_or(|_| Err("down"), |error| Ok(error.to_string()));
    assert_eq!([call().unwrap(), call().unwrap()], ["down", "test: the circuit breaker is open"]);
    assert!(policy.execute_blocking_or(|_| OK, Err).is_err());

    let counters = policy.counters();
    assert_eq!((counters[Counter::SuccessfulFallbacks], counters[Counter::FailedFallbacks]), (2, 1));
}

#[test]
fn a_fallback_runs_on_a_bad_value_but_not_on_the_callers_own_error() {
    let policy = policy(json!({ "circuitBreaker": {} }));
    let as_status =
        |result: &Result<u16, u16>| Some(Outcome::response(result.unwrap_or_else(|status| status)));
    let status_seen = |error: Error<u16>| match error {
        Error::BadResult(details) => Ok(details.status().unwrap() + 1_000),
        other => panic!("{other:?}"),
    };
    let call = || policy.call().classify(as_status);
    assert_eq!(call().execute_blocking_or(|_| Err(404), status_seen), Err(Error::Inner(404)));
    assert_eq!(call().execute_blocking_or(|_| Ok(503), status_seen), Ok(1_503));
    assert_eq!(call().execute_blocking(|_| Ok(503)), Ok(503));
}

#[test]
fn errors_are_selected_by_the_name_of_their_type() {
    let policy = policy(json!({ "retry": { "ignoreExceptions": ["ParseIntError"] } }));
    assert!(matches!(policy.execute_blocking(|_| "x".parse::<u8>()), Err(Error::Inner(_))));
}

#[test]
fn a_nested_refusal_is_neither_retried_nor_a_failure_even_in_a_box() {
    let (outer, _) = manual(json!({ "retry": {}, "circuitBreaker": {} }));
    let inner = policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } }));
    let refused = || inner.execute_blocking(|_| std::io::Result::Ok(()));

    assert!(matches!(outer.execute_blocking(|_| refused()), Err(Error::Inner(Error::BulkheadFull(_)))));
    let boxed = outer.execute_blocking(|_| refused().map_err(Box::<dyn std::error::Error>::from));
    assert!(matches!(boxed, Err(Error::Inner(_))));
    assert_eq!(outer.snapshot().buffered_calls, 0);

    let shown_then_failed =
        outer.execute_blocking(|_| Err::<(), _>(refused().unwrap_err().to_string().len()));
    assert_eq!(shown_then_failed.unwrap_err().code(), ErrorCode::ServiceUnavailable);
}

#[test]
fn the_words_of_a_refusal_do_not_pass_for_one() {
    let (outer, _) = manual(json!({ "retry": {}, "circuitBreaker": {} }));
    let inner = policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } }));
    let _ = outer.execute_blocking(|_| inner.execute_blocking(|_| OK).map_err(|error| error.to_string()));
    assert_eq!(outer.snapshot().failed_calls, 3);
}

#[test]
fn a_nested_refusal_does_not_hide_that_an_earlier_attempt_may_have_executed() {
    let breaker = CircuitBreaker::new().consecutive_failures(1);
    let inner = Policy::new("inner", Settings::new().circuit_breaker(breaker)).unwrap();
    let outer =
        Policy::new("outer", Settings::new().retry(Retry::new().wait_duration(Duration::ZERO))).unwrap();

    let result = outer.execute_blocking(|_| inner.execute_blocking(|_| Err::<(), _>("down")));

    let Err(Error::CircuitBreakerOpen(details)) = result else { panic!("{result:?}") };
    assert_eq!((details.policy(), details.attempts(), details.may_have_executed()), ("outer", 2, true));
}

#[test]
fn a_nested_policy_that_gave_up_is_not_retried() {
    let ((outer, _), (inner, _)) = (manual(json!({ "retry": {} })), manual(json!({ "retry": {} })));
    let mut attempts = 0;
    let _ = outer.execute_blocking(|_| inner.execute_blocking(|_| DOWN.inspect_err(|_| attempts += 1)));
    assert_eq!(attempts, 3);
}

#[test]
fn a_call_can_take_several_permits_and_have_its_own_deadline() {
    let (policy, _) = manual(json!({ "rateLimiter": { "limitForPeriod": 5, "timeoutDuration": "5s" } }));
    policy.call().permits(2).execute_blocking(|_| OK).unwrap();
    policy.call().permits(3).execute_blocking(|_| OK).unwrap();
    let hurried = policy.call().total_duration(ms(500)).execute_blocking(|_| OK);
    assert!(matches!(hurried, Err(Error::RateLimited(_))), "{hurried:?}");
    assert_eq!(policy.execute_blocking(|_| OK), Ok(()));
}

#[test]
fn a_dropped_permit_is_cancelled() {
    let policy = policy(json!({
        "circuitBreaker": { "initialState": "HALF_OPEN", "permittedNumberOfCallsInHalfOpenState": 1 },
    }));
    let probe = policy.acquire().unwrap();
    assert_eq!(policy.acquire().unwrap_err().code, ErrorCode::CircuitBreakerOpen);
    drop(probe);
    assert_eq!(policy.acquire().unwrap().record(&Outcome::success()).verdict, Verdict::Success);
    assert_eq!(policy.state(), State::Closed);
}

#[test]
fn record_gives_the_whole_decision_and_a_retry_continues_its_call() {
    let (policy, clock) = manual(json!({
        "retry": { "maxAttempts": 9, "waitDuration": 100, "budget": { "minRetries": 2, "ratio": 0.001 } },
    }));
    // The third call gets its permit from the fast path.
    for _ in 0..2 {
        assert_eq!(policy.acquire().unwrap().record(&Outcome::success()).retry, None);
    }
    let asks_to_wait = Hints { retry_after: Some(Nanos::from_secs(3)), ..Hints::NONE };
    let mut permit = policy.acquire().unwrap();
    for (hints, delay) in [(Hints::NONE, ms(100)), (asks_to_wait, ms(3_000))] {
        let retry = permit.record(&Outcome { hints, ..Outcome::response(503) }).retry.unwrap();
        assert_eq!(Duration::from(retry.delay()), delay);
        clock.advance(delay);
        permit = policy.acquire_retry(retry).unwrap();
    }
    let out_of_budget = permit.record(&Outcome::response(503));
    assert_eq!((out_of_budget.verdict, out_of_budget.retry), (Verdict::Failure, None));
    assert!(policy.drain_blocking(ms(0)));
}
