//! The call options that limits read, and what becomes of a permit that is not used.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, timeout};
use tripline_native::{Error, Priority};

use crate::{OK, Reply, manual, ms, policy};

#[tokio::test(start_paused = true)]
async fn a_caller_that_leaves_gives_its_permit_back() {
    let policy = policy(json!({ "rateLimiter": { "limitForPeriod": 1, "timeoutDuration": "1h" } }));
    let start = Instant::now();
    policy.execute(async |_| OK).await.unwrap();
    for _ in 0..50 {
        timeout(ms(1), policy.execute(async |_| OK)).await.unwrap_err();
    }
    policy.execute(async |_| OK).await.unwrap();
    assert_eq!(start.elapsed(), ms(1_000));
}

#[tokio::test(start_paused = true)]
async fn no_period_starts_more_than_its_limit_however_long_calls_were_queued() {
    let policy = policy(json!({
        "rateLimiter": { "limitForPeriod": 5, "timeoutDuration": "1h" },
        "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 100 },
    }));
    let (start, blocker, mut calls) = (Instant::now(), policy.acquire().unwrap(), JoinSet::new());
    for _ in 0..40 {
        let policy = policy.clone();
        calls.spawn(
            async move { policy.execute(async |_| Reply::Ok(start.elapsed().as_secs())).await.unwrap() },
        );
    }
    sleep(ms(10_000)).await;
    drop(blocker);
    let seconds = calls.join_all().await;
    assert!(
        seconds.iter().all(|second| seconds.iter().filter(|other| *other == second).count() <= 5),
        "{seconds:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_by_priority_and_a_full_queue_gives_up_its_lowest() {
    let policy = policy(json!({ "bulkhead": { "maxConcurrentCalls": 1, "queueCapacity": 3 } }));
    let (blocker, order, mut calls) =
        (policy.acquire().unwrap(), Arc::new(Mutex::new(Vec::new())), Vec::new());
    for (number, priority) in
        [Priority::Low, Priority::Normal, Priority::Low, Priority::High].into_iter().enumerate()
    {
        let (policy, order) = (policy.clone(), Arc::clone(&order));
        calls.push(tokio::spawn(async move {
            policy
                .call()
                .priority(priority)
                .execute(async |_| OK.map(|()| order.lock().unwrap().push(number)))
                .await
        }));
        yield_now().await;
    }
    assert!(matches!(calls.remove(2).await.unwrap(), Err(Error::BulkheadFull(_))));
    drop(blocker);
    futures::future::join_all(calls).await;
    assert_eq!(*order.lock().unwrap(), [3, 1, 0]);
}

fn hundred_tokens() -> serde_json::Value {
    json!({ "costLimiter": { "limitForPeriod": 100, "limitRefreshPeriod": "1h", "timeoutDuration": 0 } })
}

#[test]
fn settling_corrects_an_estimated_cost_up_or_down() {
    let (policy, _) = manual(hundred_tokens());
    let spend = |estimate, actual| {
        policy.call().cost(estimate).execute_blocking(|attempt| OK.map(|()| attempt.settle(actual)))
    };
    spend(90, 10).unwrap();
    spend(10, 80).unwrap();
    assert!(matches!(spend(11, 11), Err(Error::RateLimited(_))));
    spend(10, 10).unwrap();

    let Err(Error::RateLimited(details)) = spend(101, 101) else {
        panic!("a cost over the limit was admitted")
    };
    assert_eq!(details.retry_after(), None);
}

#[tokio::test(start_paused = true)]
async fn a_stream_can_settle_its_cost_at_its_end() {
    let policy = policy(hundred_tokens());
    let usage = policy.call().cost(100).stream(async |attempt| {
        let attempt = attempt.into_owned();
        Reply::Ok(stream::iter([0, 30]).map(move |tokens| {
            if tokens > 0 {
                attempt.settle(tokens);
            }
            OK
        }))
    });
    assert_eq!(usage.await.unwrap().count().await, 2);
    assert!(policy.call().cost(71).execute(async |_| OK).await.is_err());
    assert!(policy.call().cost(70).execute(async |_| OK).await.is_ok());
}
