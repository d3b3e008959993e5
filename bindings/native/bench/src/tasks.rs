//! 64 tasks that call work which yields once, as in a server. The time is a call's, as a worker sees it.

use std::future::{Ready, poll_fn};
use std::io;
use std::task::Poll;
use std::time::{Duration, Instant};

use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;
use tripline_native::settings::{Bulkhead, CircuitBreaker, Retry, TimeLimiter};
use tripline_native::{Policy, Settings};

use crate::{Contender, SLICE, Table};

const TASKS: usize = 64;
const BATCH: u32 = 20;
const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

async fn work(request: u32) -> Result<u32, io::Error> {
    yield_once().await;
    Ok(request)
}

/// What a task calls: each has its own clone.
trait Client: Clone + Send + 'static {
    fn send(&mut self, request: u32) -> impl Future<Output = bool> + Send;
}

impl Client for Policy {
    async fn send(&mut self, request: u32) -> bool {
        self.execute(|_| work(request)).await.is_ok()
    }
}

#[derive(Clone)]
struct Stack<S>(S);

impl<S: Service<u32, Future: Send, Error: Send> + Clone + Send + 'static> Client for Stack<S> {
    async fn send(&mut self, request: u32) -> bool {
        self.0.ready().await.is_ok() && self.0.call(request).await.is_ok()
    }
}

fn contender(name: &'static str, workers: usize, client: impl Client) -> Contender {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_time().build().unwrap();
    let measure = move || {
        let start = Instant::now();
        let spawn = |mut client: _| {
            runtime.spawn(async move {
                let mut calls = 0;
                while start.elapsed() < SLICE {
                    for request in 0..BATCH {
                        assert!(Client::send(&mut client, request).await, "{name}");
                    }
                    calls += BATCH;
                }
                calls
            })
        };
        let tasks: Vec<_> = vec![client.clone(); TASKS].into_iter().map(spawn).collect();
        let calls: u32 = tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).sum();
        start.elapsed().as_nanos() as f64 * workers as f64 / f64::from(calls)
    };
    Contender(name, Box::new(measure))
}

pub fn full_stack(slots: u32) -> Settings {
    Settings::new()
        .retry(Retry::new())
        .circuit_breaker(CircuitBreaker::new())
        .time_limiter(TimeLimiter::new().timeout_duration(TIMEOUT))
        .bulkhead(Bulkhead::new().max_concurrent_calls(slots).queue_capacity(1_000))
}

fn tripline(workers: usize, slots: u32) -> Contender {
    contender("tripline", workers, Policy::new("bench", full_stack(slots)).unwrap())
}

fn tower_resilience(workers: usize, slots: u32) -> Contender {
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::builder().max_attempts(3).build())
        .layer(CircuitBreakerLayer::builder().sliding_window_size(100).build().unwrap())
        .layer(TimeLimiterLayer::builder().timeout_duration(TIMEOUT).build())
        .layer(BulkheadLayer::builder().max_concurrent_calls(slots as usize).build().unwrap())
        .service(service_fn(work));
    contender("tower-resilience", workers, Stack(stack))
}

#[derive(Clone)]
struct Retries(u32);

impl<T, E> tower::retry::Policy<u32, T, E> for Retries {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut u32, result: &mut Result<T, E>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1).filter(|_| result.is_err())?;
        Some(std::future::ready(()))
    }

    fn clone_request(&mut self, request: &u32) -> Option<u32> {
        Some(*request)
    }
}

/// The limit is outermost, where it is not cloned for every call.
fn tower(workers: usize, slots: u32) -> Contender {
    let layers = ServiceBuilder::new().concurrency_limit(slots as usize).retry(Retries(2)).timeout(TIMEOUT);
    contender("tower, with no breaker", workers, Stack(layers.service(service_fn(work))))
}

pub fn rows(table: &Table) {
    for (on, workers, target) in [("1 worker", 1, 3.0), ("2 workers", 2, 5.0)] {
        let case = format!("full stack, 64 tasks on {on}");
        table.row(&case, Some(target), || vec![tripline(workers, 1_000), tower_resilience(workers, 1_000)]);
        table.row(&case, Some(1.0), || vec![tripline(workers, 1_000), tower(workers, 1_000)]);
    }
    let case = "full queue, 64 tasks for 8 slots on 2 workers";
    table.row(case, None, || vec![tripline(2, 8), tower_resilience(2, 8)]);
    table.row(case, None, || vec![tripline(2, 8), tower(2, 8)]);
}
