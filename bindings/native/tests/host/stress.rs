//! Many threads and tasks at once, with failures, cancellations and reloads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Poll;

use fastrand::Rng;
use serde_json::{Value as Json, json};
use tripline_native::{Counter, Policy, State};

use crate::{DOWN, OK, Reply, held, policy, settings};

#[derive(Default)]
struct Upstream {
    inside: AtomicU64,
    most_inside: AtomicU64,
    entered: AtomicU64,
}

struct Visit<'a>(&'a Upstream);

impl Upstream {
    fn enter(&self) -> Visit<'_> {
        self.entered.fetch_add(1, SeqCst);
        self.most_inside.fetch_max(self.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        Visit(self)
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.inside.fetch_sub(1, SeqCst);
    }
}

fn reply(rng: &mut Rng) -> Reply {
    if rng.u8(..20) == 0 { DOWN } else { OK }
}

async fn call_and_cancel(policy: Policy, upstream: Arc<Upstream>, mut rng: Rng) {
    for _ in 0..500 {
        let mut polls_left = rng.u32(1..12);
        let mut call = std::pin::pin!(policy.execute(|_| {
            let (visit, yields, reply) = (upstream.enter(), rng.u8(..4), reply(&mut rng));
            async move {
                let _visit = visit;
                for _ in 0..yields {
                    tokio::task::yield_now().await;
                }
                reply
            }
        }));
        std::future::poll_fn(|cx| {
            polls_left -= 1;
            if call.as_mut().poll(cx).is_ready() || polls_left == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

fn stress(slots: u64, queue: u64, retry: Json) {
    const PERMITS: u64 = 15_000;
    let json = |window: u32| {
        json!({
            "circuitBreaker": { "slidingWindowSize": window, "failureRateThreshold": 90, "waitDurationInOpenState": 1 },
            "retry": retry,
            "timeLimiter": { "timeoutDuration": "1m" },
            "bulkhead": { "maxConcurrentCalls": slots, "queueCapacity": queue },
            "rateLimiter": { "limitForPeriod": PERMITS, "limitRefreshPeriod": "1000h", "timeoutDuration": 0 },
        })
    };
    let (policy, upstream) = (&policy(json(50)), &Arc::<Upstream>::default());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(6).enable_time().build().unwrap();
    let spawn =
        |seed| runtime.spawn(call_and_cancel(policy.clone(), Arc::clone(upstream), Rng::with_seed(seed)));
    let tasks: Vec<_> = (0..32).map(spawn).collect();
    std::thread::scope(|scope| {
        for mut rng in (100..106).map(Rng::with_seed) {
            scope.spawn(move || {
                for _ in 0..1_000 {
                    match rng.u32(..500) {
                        0 => policy.reconfigure(settings(json(rng.u32(20..80)))).unwrap(),
                        1 => policy.transition_to(State::Closed).unwrap(),
                        2..20 => assert!(u64::from(held(policy).0) <= slots),
                        _ => drop(policy.execute_blocking(|_| (upstream.enter(), reply(&mut rng)).1)),
                    }
                }
            });
        }
    });
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());

    let (counters, entered) = (policy.counters(), upstream.entered.load(SeqCst));
    assert!((1..=slots).contains(&upstream.most_inside.load(SeqCst)));
    assert!(entered <= PERMITS);
    assert_eq!(held(policy), (0, 0));
    let attempts = [Counter::SuccessfulAttempts, Counter::FailedAttempts, Counter::IgnoredAttempts];
    assert_eq!(attempts.map(|counter| counters[counter]).iter().sum::<u64>(), entered);
    assert_eq!(u64::from(policy.snapshot().available_concurrent_calls.unwrap()), slots);
}

#[test]
fn a_narrow_bulkhead_with_a_queue_is_never_overrun_and_ends_empty() {
    stress(4, 16, json!({ "waitDuration": 0 }));
}

#[test]
fn a_bulkhead_that_is_sometimes_full_is_never_overrun_and_ends_empty() {
    stress(24, 0, json!({ "waitDuration": 0 }));
    stress(24, 0, json!(false));
}

#[test]
fn threads_share_exactly_the_rate_limit() {
    let policy = policy(json!({
        "rateLimiter": { "limitForPeriod": 100_001, "limitRefreshPeriod": "1000h", "timeoutDuration": 0 },
    }));
    let served = || (0..20_000).filter(|_| policy.execute_blocking(|_| OK).is_ok()).count();
    let counts = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(served)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(counts.iter().sum::<usize>(), 100_001);
    assert_eq!(policy.counters().durations.count(), 100_001);
}
