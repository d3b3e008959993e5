//! Async calls, on tokio's paused clock.

use std::cell::RefCell;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake};
use std::time::Duration;

use serde_json::json;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep, timeout};
use tripline_native::{Counter, Error, ErrorCode, ManualClock, Policy, State, detachable};

use crate::{DOWN, OK, Reply, held, ms, policy, poll_once, settings};

async fn after<T>(millis: u64, result: T) -> T {
    sleep(ms(millis)).await;
    result
}

/// Spawns a call whose work takes `millis`, and lets it begin. It gives the time at which the work started.
async fn spawn(policy: &Policy, millis: u64) -> JoinHandle<Result<Instant, Error<&'static str>>> {
    let policy = policy.clone();
    let task = tokio::spawn(async move { policy.execute(|_| after(millis, Ok(Instant::now()))).await });
    yield_now().await;
    task
}

#[tokio::test(start_paused = true)]
async fn attempts_time_out_and_back_off_on_the_paused_clock() {
    let policy =
        policy(json!({ "retry": { "waitDuration": "1m" }, "timeLimiter": { "timeoutDuration": "1h" } }));
    let start = Instant::now();
    let result =
        policy.execute(|attempt| async move { if attempt.number() == 1 { DOWN } else { pending().await } });

    let Err(Error::Timeout(details)) = result.await else { panic!() };
    assert_eq!((details.attempts(), details.cause()), (3, Some(&"down")));
    assert_eq!(start.elapsed(), Duration::from_secs(2 * 3_600 + 2 * 60));
}

#[tokio::test]
async fn the_clock_may_be_paused_after_the_policy_is_made() {
    let policy =
        policy(json!({ "circuitBreaker": { "consecutiveFailures": 1, "waitDurationInOpenState": "1h" } }));
    let _ = policy.execute(|_| async { DOWN }).await;
    tokio::time::pause();
    assert!(matches!(policy.execute(|_| async { OK }).await, Err(Error::CircuitBreakerOpen(_))));
    tokio::time::advance(Duration::from_secs(3_601)).await;
    assert_eq!((policy.execute(|_| async { OK }).await, policy.state()), (Ok(()), State::HalfOpen));
}

#[tokio::test(start_paused = true)]
async fn work_need_not_be_send_and_its_value_never_has_to_be() {
    let policy = policy(json!({ "retry": {} }));
    let tries = Rc::new(RefCell::new(0));
    let _ = policy.execute(|_| after(1, DOWN.inspect_err(|_| *tries.borrow_mut() += 1))).await;
    assert_eq!(*tries.borrow(), 3);

    fn send<F: Send>(future: F) -> F {
        future
    }
    assert_eq!(*send(policy.execute(|_| async { Reply::Ok(Rc::new(1)) })).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_frees_what_it_holds_at_every_stage() {
    let policy = policy(json!({
        "circuitBreaker": { "initialState": "HALF_OPEN", "permittedNumberOfCallsInHalfOpenState": 3 },
        "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 5 },
    }));
    let mut calls = [(); 3].map(|()| Some(Box::pin(policy.execute(|_| pending::<Reply>()))));
    assert!(calls.iter_mut().flatten().all(|call| poll_once(call.as_mut()).is_pending()));
    assert_eq!(held(&policy), (1, 2));

    // A queued call, a running one, and one that was handed the slot but has not noticed.
    for (call, expected) in [(1, (1, 1)), (0, (1, 0)), (2, (0, 0))] {
        calls[call] = None;
        assert_eq!(held(&policy), expected);
    }
    for _ in 0..3 {
        policy.execute(|_| async { OK }).await.unwrap();
    }
    assert_eq!(policy.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_panics_frees_its_slot() {
    let policy = policy(json!({ "bulkhead": { "maxConcurrentCalls": 1 } }));
    let shared = policy.clone();
    let task = tokio::spawn(async move {
        shared.execute(|_| async { after(1, DOWN).await.map_err(|why| -> u8 { panic!("{why}") }) }).await
    });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(policy.execute(|_| async { OK }).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn waiters_run_in_order_and_a_queue_does_not_use_up_their_timeout() {
    for part in [
        json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 5 }, "timeLimiter": { "timeoutDuration": 1_001 } }),
        json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": "1m" } }),
    ] {
        let (policy, start, mut tasks) = (policy(part), Instant::now(), Vec::new());
        for _ in 0..6 {
            tasks.push(spawn(&policy, 1_000).await);
        }
        for (second, task) in (0..).zip(tasks) {
            assert_eq!(task.await.unwrap().unwrap() - start, Duration::from_secs(second));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_wakes_the_task_that_it_was_moved_to() {
    let policy = policy(json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 } }));
    spawn(&policy, 100).await;
    let mut call = pin!(policy.execute(|_| async { OK }));
    assert!(poll_once(call.as_mut()).is_pending());
    let start = Instant::now();
    assert_eq!((call.await, start.elapsed()), (Ok(()), ms(100)));
}

#[test]
fn a_waiter_that_is_slow_to_notice_its_slot_heeds_what_has_happened_since() {
    type Meanwhile = fn(&Policy, &ManualClock);
    let cases: [(Meanwhile, _); 3] = [
        (|_, clock| clock.advance(ms(4_000)), Ok(Some(ms(1_000)))),
        (|_, clock| clock.advance(ms(9_000)), Err(ErrorCode::Timeout)),
        (|policy, _| policy.transition_to(State::ForcedOpen).unwrap(), Err(ErrorCode::CircuitBreakerOpen)),
    ];
    for (meanwhile, expected) in cases {
        let (policy, clock) = crate::manual(json!({
            "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 1 }, "circuitBreaker": {},
            "timeLimiter": { "timeoutDuration": "1s", "totalDuration": "9s" },
        }));
        let permit = policy.acquire().unwrap();
        let mut call = pin!(policy.execute(async |attempt| OK.map(|()| attempt.remaining())));
        assert!(poll_once(call.as_mut()).is_pending());
        drop(permit);
        meanwhile(&policy, &clock);
        assert_eq!(poll_once(call).map_err(|error| error.code()), expected.into());
        assert_eq!(held(&policy), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wider_bulkhead_lets_waiters_in_at_once() {
    let policy = policy(json!({ "bulkhead": { "maxConcurrentCalls": 0, "queueCapacity": 1 } }));
    let (start, waiter) = (Instant::now(), spawn(&policy, 0).await);
    policy.reconfigure(settings(json!({ "bulkhead": {} }))).unwrap();
    assert_eq!(waiter.await.unwrap(), Ok(start));
}

#[tokio::test]
async fn work_that_always_uses_up_its_budget_still_times_out() {
    let policy = policy(json!({ "timeLimiter": { "timeoutDuration": 20 } }));
    async fn spin() -> Reply {
        loop {
            tokio::task::consume_budget().await;
        }
    }
    let busy = policy.execute(|_| spin());
    assert_eq!(busy.await.unwrap_err().code(), ErrorCode::Timeout);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_retried_is_dropped_before_the_wait() {
    let (policy, response) = (policy(json!({ "retry": {} })), Arc::new(()));
    let unavailable = |_: &Reply<Arc<()>>| Some(tripline_native::Outcome::response(503));
    let mut call = pin!(policy.call().classify(unavailable).execute(|_| async { Ok(Arc::clone(&response)) }));
    assert!(poll_once(call.as_mut()).is_pending());
    assert_eq!(Arc::strong_count(&response), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_answers_a_timeout_but_not_a_cancellation() {
    let policy = policy(json!({ "timeLimiter": { "timeoutDuration": "1s" } }));
    let call = || policy.execute_or(|_| pending::<Reply<ErrorCode>>(), async |error| Ok(error.code()));
    assert!(timeout(ms(500), call()).await.is_err());
    assert_eq!(call().await, Ok(ErrorCode::Timeout));
    assert_eq!(policy.counters()[Counter::SuccessfulFallbacks], 1);
}

#[tokio::test(start_paused = true)]
async fn detachable_work_outlives_its_timeout_only_if_asked_and_then_keeps_its_slot() {
    for (cancels, caller_waits, goes_on) in [(false, 2_000, true), (true, 2_000, false), (false, 500, false)]
    {
        let policy = policy(json!({
            "timeLimiter": { "timeoutDuration": "1s", "cancelRunningFuture": cancels }, "bulkhead": {},
        }));
        let (sender, ended) = std::sync::mpsc::channel();
        let write = |millis| {
            let sender = sender.clone();
            detachable(async move { sender.send(after(millis, millis).await) })
        };
        let call = policy.execute(async |_| tokio::try_join!(write(3_000), write(6_000)));
        assert!(!matches!(timeout(ms(caller_waits), call).await, Ok(Ok(_))));

        sleep(ms(3_000)).await;
        assert_eq!(held(&policy), (goes_on.into(), 0));
        sleep(ms(3_000)).await;
        assert_eq!((held(&policy), ended.try_iter().count()), ((0, 0), if goes_on { 2 } else { 0 }));
    }
}

#[test]
fn a_runtime_that_shuts_down_frees_the_slots_of_its_calls_for_another() {
    let policy = policy(json!({
        "bulkhead": { "maxConcurrentCalls": 2, "queueCapacity": 5 },
        "timeLimiter": { "timeoutDuration": "1s", "cancelRunningFuture": false },
    }));
    for _ in 0..2 {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            policy.execute(|_| detachable(pending::<Reply>())).await.unwrap_err();
            let _running_and_queued = (spawn(&policy, 500).await, spawn(&policy, 500).await);
        });
        assert_eq!(held(&policy), (2, 1));
        drop(runtime);
        assert_eq!(held(&policy), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_waker_that_panics_costs_nobody_else_a_turn() {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("in a waker");
        }
    }
    let policy = policy(json!({ "bulkhead": { "maxConcurrentCalls": 0, "queueCapacity": 2 } }));
    let mut first = pin!(policy.execute(|_| async { OK }));
    assert!(first.as_mut().poll(&mut Context::from_waker(&Arc::new(Broken).into())).is_pending());
    let (start, second) = (Instant::now(), spawn(&policy, 0).await);
    policy.reconfigure(settings(json!({ "bulkhead": {} }))).unwrap();
    assert_eq!(second.await.unwrap(), Ok(start));
}

/// Runs an idempotent call whose attempts take these times and end so. Gives its result, how long it took,
/// and the attempts in the order in which they ended or were dropped.
async fn hedged(policy: &Policy, attempts: &[(u64, Reply)]) -> (Option<u32>, Duration, Vec<u32>) {
    struct Alive<'a>(u32, &'a Mutex<Vec<u32>>);
    impl Drop for Alive<'_> {
        fn drop(&mut self) {
            self.1.lock().unwrap().push(self.0);
        }
    }
    let (start, ended) = (Instant::now(), &Mutex::new(Vec::new()));
    let result = policy.call().idempotent(true).execute(|attempt| async move {
        let (_alive, (millis, reply)) =
            (Alive(attempt.number(), ended), attempts[attempt.number() as usize - 1]);
        after(millis, reply.map(|()| attempt.number())).await
    });
    (result.await.ok(), start.elapsed(), ended.lock().unwrap().clone())
}

#[tokio::test(start_paused = true)]
async fn the_first_answer_of_a_hedged_call_wins_and_the_loser_is_no_failure() {
    let policy = policy(json!({ "hedge": { "delay": 100 }, "circuitBreaker": {}, "bulkhead": {} }));
    assert_eq!(hedged(&policy, &[(50, OK)]).await, (Some(1), ms(50), vec![1]));
    assert_eq!(hedged(&policy, &[(5_000, OK), (30, OK)]).await, (Some(2), ms(130), vec![2, 1]));
    assert_eq!(hedged(&policy, &[(120, OK), (500, OK)]).await, (Some(1), ms(120), vec![1, 2]));
    assert_eq!(
        (policy.snapshot().failed_calls, held(&policy), policy.counters()[Counter::Hedges]),
        (0, (0, 0), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hedged_call_outlives_the_failure_of_either_attempt() {
    let policy = policy(json!({
        "hedge": { "delay": 100 }, "retry": { "waitDuration": 10 }, "timeLimiter": { "timeoutDuration": 300 },
    }));
    assert_eq!(hedged(&policy, &[(200, OK), (10, DOWN)]).await, (Some(1), ms(200), vec![2, 1]));
    assert_eq!(hedged(&policy, &[(9_000, OK), (250, OK)]).await, (Some(2), ms(350), vec![1, 2]));
    assert_eq!(
        hedged(&policy, &[(150, DOWN), (9_000, OK), (5, OK)]).await,
        (Some(3), ms(415), vec![1, 2, 3])
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_not_marked_idempotent_is_not_hedged() {
    let policy = policy(json!({ "hedge": { "delay": 100 } }));
    assert_eq!(policy.execute(|attempt| after(5_000, Reply::Ok(attempt.number()))).await, Ok(1));
    assert_eq!(policy.counters()[Counter::Hedges], 0);
}

#[tokio::test(start_paused = true)]
async fn hedging_at_a_percentile_cuts_the_tail() {
    let policy = policy(json!({ "hedge": { "percentile": 95 } }));
    for _ in 0..100 {
        hedged(&policy, &[(10, OK), (10, OK)]).await;
    }
    let (winner, took, _) = hedged(&policy, &[(5_000, OK), (10, OK)]).await;
    assert!(winner == Some(2) && took < ms(30), "{took:?}");
}
