//! A policy over a `Stream`, on tokio's paused clock.

use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};
use tripline_native::{Counter, Error, ErrorCode, Policy, State};

use crate::{Reply, held, ms, policy, window};

const NEVER: u64 = 1 << 32;

/// Gives each item after its wait in milliseconds.
fn script(items: &[(u64, Reply<u32>)]) -> impl Stream<Item = Reply<u32>> + use<> {
    stream::iter(items.to_vec()).then(async |(wait, item)| {
        sleep(ms(wait)).await;
        item
    })
}

fn protected() -> Policy {
    policy(json!({
        "circuitBreaker": {}, "retry": { "waitDuration": 10 }, "bulkhead": { "maxConcurrentCalls": 1 },
        "timeLimiter": { "timeoutDuration": "1s", "totalDuration": "5s" },
    }))
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_opened_again_until_its_first_item() {
    let policy = policy(json!({ "circuitBreaker": {}, "retry": { "maxAttempts": 4 }, "timeLimiter": {} }));
    let items = policy.stream(async |attempt| match attempt.number() {
        1 => Err("refused"),
        2 => Ok(script(&[(0, Err("overloaded"))])),
        3 => Ok(script(&[(NEVER, Ok(0))])),
        _ => Ok(script(&[(5, Ok(1)), (20_000, Ok(2))])),
    });
    assert_eq!(items.await.unwrap().collect::<Vec<_>>().await, [Ok(1), Ok(2)]);
    assert_eq!((window(&policy), policy.snapshot().slow_calls), ((4, 3), 0));
}

#[tokio::test(start_paused = true)]
async fn an_error_after_the_first_item_ends_the_stream_and_is_one_failure() {
    let policy = protected();
    let items =
        policy.stream(async |_| Ok(script(&[(0, Ok(1)), (0, Err("reset")), (0, Ok(2))]))).await.unwrap();
    assert_eq!(items.collect::<Vec<_>>().await, [Ok(1), Err(Error::Inner("reset"))]);
    assert_eq!((window(&policy), held(&policy), policy.counters()[Counter::Retries]), ((1, 1), (0, 0), 0));
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_a_timeout_that_stops_the_work() {
    let (policy, work) = (protected(), Arc::new(()));
    let open = async |_| {
        let work = Arc::clone(&work);
        Ok(script(&[(0, Ok(1)), (29_000, Ok(2)), (NEVER, Ok(3))]).inspect(move |_| _ = &work))
    };
    let mut items = pin!(policy.stream(open).await.unwrap());
    assert_eq!([items.next().await, items.next().await], [Some(Ok(1)), Some(Ok(2))]);

    let start = Instant::now();
    assert_eq!(items.next().await.unwrap().unwrap_err().code(), ErrorCode::Timeout);
    assert_eq!((start.elapsed(), Arc::strong_count(&work)), (ms(30_000), 1));
    assert_eq!((items.next().await, window(&policy), held(&policy)), (None, (1, 1), (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn leaving_the_loop_frees_the_slot_and_is_no_failure() {
    let policy = protected();
    let open = || policy.stream(async |_| Ok(script(&[(0, Ok(1)), (NEVER, Ok(2))])));
    let items = open().await.unwrap();
    assert!(matches!(open().await, Err(Error::BulkheadFull(_))));
    drop(items);
    assert_eq!((held(&policy), policy.snapshot().failed_calls), ((0, 0), 0));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_nobody_reads_gives_up_its_slot_and_stays_readable() {
    let policy = protected();
    let items = policy.stream(async |_| Ok(script(&[(0, Ok(1)), (5, Ok(2))]))).await.unwrap();
    sleep(ms(29_000)).await;
    assert_eq!(held(&policy), (1, 0));
    sleep(ms(2_000)).await;
    assert_eq!(held(&policy), (0, 0));
    assert_eq!(items.collect::<Vec<_>>().await, [Ok(1), Ok(2)]);
    assert_eq!(window(&policy), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_empty_stream_is_a_success_and_a_first_item_settles_a_probe() {
    let breaker = json!({ "initialState": "HALF_OPEN", "permittedNumberOfCallsInHalfOpenState": 2 });
    let policy = policy(json!({ "circuitBreaker": breaker }));
    assert_eq!(policy.stream(async |_| Ok(script(&[]))).await.unwrap().count().await, 0);
    let _open = policy.stream(async |_| Ok(script(&[(0, Ok(1)), (NEVER, Ok(2))]))).await.unwrap();
    assert_eq!(policy.state(), State::Closed);
}
