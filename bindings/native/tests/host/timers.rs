//! Time limits across runtimes and threads.

use std::future::pending;
use std::pin::pin;
use std::task::Poll;

use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;
use tokio::time::{Instant, advance, sleep, timeout};
use tripline_native::{ErrorCode, Policy};

use crate::{OK, Reply, ms, policy, poll_once};

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// A call that is pending once, and so sets its timer.
async fn quick_call(policy: &Policy) {
    let work = async |_| {
        yield_now().await;
        OK
    };
    policy.execute(work).await.unwrap();
}

#[test]
fn timeouts_fire_on_every_kind_of_runtime_be_they_near_or_far_and_more_than_a_table_holds() {
    async fn time_out(limit: u64) {
        let policy = policy(json!({ "timeLimiter": { "timeoutDuration": limit } }));
        let start = std::time::Instant::now();
        let mut call = Box::pin(policy.execute(|_| pending::<Reply>()));
        // The first poll leaves a waker that wakes nobody, as when a future moves to another task.
        let result = match poll_once(call.as_mut()) {
            Poll::Ready(result) => result,
            Poll::Pending => call.await,
        };
        assert_eq!(result.unwrap_err().code(), ErrorCode::Timeout);
        assert!(start.elapsed() >= ms(limit - 1));
    }
    // One thread uses both in turn, while each still has its timer.
    let runtimes =
        [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
            .map(|mut builder| builder.worker_threads(2).enable_time().build().unwrap());
    for limit in [200, 10, 60] {
        for runtime in &runtimes {
            runtime.block_on(async {
                let patient = policy(json!({ "timeLimiter": { "timeoutDuration": "1h" } }));
                quick_call(&patient).await;
                let calls: tokio::task::JoinSet<_> = (0..2_100).map(|_| time_out(limit)).collect();
                timeout(ms(60_000), async { tokio::join!(time_out(limit), calls.join_all()) }).await.unwrap();
            });
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_that_call_again_and_again_under_different_limits_miss_no_timeout() {
    let limited = |limit| policy(json!({ "timeLimiter": { "timeoutDuration": limit } }));
    let policies = [limited("1h"), limited("40ms")];
    let call_in_turn = |task: u32| {
        let [patient, hasty] = policies.clone();
        async move {
            for _ in 0..10 {
                for _ in 0..task {
                    quick_call(&patient).await;
                }
                assert_eq!(
                    hasty.execute(|_| pending::<Reply>()).await.unwrap_err().code(),
                    ErrorCode::Timeout
                );
            }
        }
    };
    let tasks: tokio::task::JoinSet<_> = (0..200).map(call_in_turn).collect();
    timeout(ms(60_000), tasks.join_all()).await.unwrap();
}

#[test]
fn threads_that_come_and_go_or_change_runtimes_pile_up_no_timers() {
    let patient = policy(json!({ "timeLimiter": { "timeoutDuration": "1h" } }));
    let runtimes = [current_thread(), current_thread()];
    for runtime in runtimes.iter().cycle().take(200) {
        runtime.block_on(quick_call(&patient));
        std::thread::scope(|scope| scope.spawn(|| runtime.block_on(quick_call(&patient))).join().unwrap());
    }
    // Each table of alarms has a task.
    for runtime in &runtimes {
        assert!(runtime.metrics().num_alive_tasks() <= 2, "{}", runtime.metrics().num_alive_tasks());
    }
}

#[test]
fn a_call_times_out_in_another_runtime_whether_its_first_is_idle_or_gone() {
    let policy = policy(json!({ "timeLimiter": { "timeoutDuration": 200 } }));
    for is_gone in [false, true] {
        let mut first = Some(current_thread());
        let mut call = pin!(policy.execute(|_| pending::<Reply>()));
        let begin = std::future::poll_fn(|cx| Poll::Ready(call.as_mut().poll(cx).is_pending()));
        assert!(first.as_ref().unwrap().block_on(begin));
        first.take_if(|_| is_gone);
        current_thread().block_on(async {
            tokio::select! {
                biased;
                () = sleep(ms(30_000)) => panic!("the call was never woken"),
                result = call => assert_eq!(result.unwrap_err().code(), ErrorCode::Timeout),
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_polled_by_hand_times_out_as_soon_as_the_clock_is_advanced() {
    let policy = policy(json!({ "timeLimiter": { "timeoutDuration": "10s" } }));
    let mut call = pin!(policy.execute(|_| pending::<Reply>()));
    assert!(poll_once(call.as_mut()).is_pending());
    advance(ms(10_000)).await;
    assert!(poll_once(call).is_ready());
}

#[tokio::test(start_paused = true)]
async fn an_attempts_deadline_is_on_the_paused_clock() {
    let policy = policy(json!({ "timeLimiter": { "timeoutDuration": "10s" } }));
    advance(ms(60_000)).await;
    let deadline = policy.execute(async |attempt| Reply::Ok(attempt.deadline())).await.unwrap();
    assert_eq!(deadline, Some((Instant::now() + ms(10_000)).into_std()));
}

#[tokio::test]
async fn a_stall_of_the_process_that_sets_off_the_callers_timeouts_is_no_failure() {
    let policy = policy(json!({ "preset": "standard" }));
    let call = || policy.execute(|_| pending::<Reply>());
    // One caller polls its call once more before it gives up, and the other does not.
    let drop_unpolled = async {
        tokio::select! {
            biased;
            () = sleep(ms(300)) => {}
            _ = call() => {}
        }
    };
    let stall = async || std::thread::sleep(ms(700));
    tokio::join!(biased; drop_unpolled, stall());
    assert_eq!(policy.snapshot().failed_calls, 0);
    tokio::join!(biased; timeout(ms(300), call()), stall()).0.unwrap_err();
    assert_eq!(policy.snapshot().failed_calls, 0);
}
