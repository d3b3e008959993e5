//! What policies keep, as the growth of the process's resident memory.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use tripline_native::settings::{CircuitBreaker, Hedge, Retry, TimeLimiter};
use tripline_native::{Counter, Policy};

use crate::tasks::{full_stack, yield_once};

pub fn resident() -> usize {
    memory_stats::memory_stats().expect("the platform tells a process's memory").physical_mem
}

pub fn footprint() -> String {
    const COUNT: usize = 10_000;

    /// It gives the values too, so that the next measurement cannot reuse their memory.
    fn bytes_each<T>(make: impl Fn() -> T) -> (usize, Vec<T>) {
        drop(make());
        let before = resident();
        let values = (0..COUNT).map(|_| make()).collect();
        ((resident() - before) / COUNT, values)
    }

    let (ours, _policies) = bytes_each(|| {
        let policy = Policy::new("bench", full_stack(25)).unwrap();
        policy.execute_blocking(|_| Ok::<_, &str>(())).unwrap();
        policy
    });
    let (theirs, _breakers) = bytes_each(|| recloser::Recloser::custom().closed_len(100).build());
    format!("Memory, 10,000 of each: {ours} bytes a policy with four parts; {theirs} a recloser breaker.")
}

pub fn soak() -> String {
    const TASKS: u64 = 250;
    const MILLION: u64 = 1_000_000;
    let millis = Duration::from_millis;
    let settings = full_stack(200)
        .retry(Retry::new().wait_duration(Duration::ZERO))
        .circuit_breaker(CircuitBreaker::new().wait_duration_in_open_state(millis(1)))
        .time_limiter(TimeLimiter::new().timeout_duration(millis(5)))
        .hedge(Hedge::new().delay(millis(1)));
    let policy = Policy::new("soak", settings).unwrap();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    let run = |calls: u64| {
        let share = calls / TASKS;
        let spawn = |task| runtime.spawn(mixed_calls(policy.clone(), task * share..(task + 1) * share));
        (0..TASKS)
            .map(spawn)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|task| runtime.block_on(task).unwrap());
        resident() >> 10
    };

    let start = Instant::now();
    let (early, late) = (run(MILLION), run(9 * MILLION));
    let (seen, counters) = (policy.snapshot(), policy.counters());
    assert_eq!((seen.concurrent_calls, seen.queued_calls), (0, 0), "every permit is back");
    format!(
        "Soak, 10 million mixed calls in {:.1?} ({} retries, {} timeouts, {} hedges): {early} kB resident after the \
         first million, {late} kB after all.",
        start.elapsed(),
        counters[Counter::Retries],
        counters[Counter::TimedOutAttempts],
        counters[Counter::Hedges],
    )
}

/// Most succeed. Some fail, hang, are hedged, or are dropped while they run or queue.
async fn mixed_calls(policy: Policy, numbers: std::ops::Range<u64>) {
    for n in numbers {
        let mut call = pin!(policy.call().idempotent(n % 2 == 0).execute(|attempt| async move {
            yield_once().await;
            match attempt.number() {
                1 if n % 1_001 == 0 => pending().await,
                1 if n % 19 == 0 => Err("down"),
                _ => Ok(()),
            }
        }));
        if n % 23 == 0 {
            let _ = poll_fn(|cx| Poll::Ready(call.as_mut().poll(cx))).await;
        } else {
            let _ = call.await;
        }
    }
}
