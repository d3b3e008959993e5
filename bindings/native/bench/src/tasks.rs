//! Tasks that call work which yields once, as in a server. The time is a call's, as a worker sees it.

use std::future::{Ready, poll_fn};
use std::hint::black_box;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use failsafe::{StateMachine, backoff, failure_policy};
use tokio::sync::Semaphore;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;
use tripline_native::settings::{Bulkhead, CircuitBreaker, Retry, TimeLimiter};
use tripline_native::{Failover, Policy, Preset, Settings, Topic};

use crate::{Contender, SLICE, Table};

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
pub trait Client: Clone + Send + 'static {
    fn send(&mut self, request: u32) -> impl Future<Output = bool> + Send;
}

impl Client for Policy {
    async fn send(&mut self, request: u32) -> bool {
        self.execute(|_| work(request)).await.is_ok()
    }
}

impl Client for Failover<()> {
    async fn send(&mut self, request: u32) -> bool {
        self.execute(|_, _| work(request)).await.is_ok()
    }
}

/// The stack that people build by hand: backon's retry around failsafe's breaker around tokio's timeout.
#[derive(Clone)]
struct HandBuilt {
    /// Its fastest policy, which keeps no window and reads no clock.
    breaker: StateMachine<failure_policy::ConsecutiveFailures<backoff::Constant>, ()>,
    timeout: Duration,
    slots: Option<Arc<Semaphore>>,
}

impl HandBuilt {
    fn new(timeout: Duration, slots: Option<u32>) -> Self {
        let policy = failure_policy::consecutive_failures(50, backoff::constant(Duration::from_secs(60)));
        let slots = slots.map(|slots| Arc::new(Semaphore::new(slots as usize)));
        Self { breaker: StateMachine::new(policy, ()), timeout, slots }
    }

    async fn attempt(&self, request: u32) -> io::Result<u32> {
        if !self.breaker.is_call_permitted() {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let _slot = match &self.slots {
            Some(slots) => Some(slots.acquire().await),
            None => None,
        };
        let result =
            tokio::time::timeout(self.timeout, work(request)).await.unwrap_or_else(|late| Err(late.into()));
        if result.is_ok() {
            self.breaker.on_success()
        } else {
            self.breaker.on_error()
        }
        result
    }
}

impl Client for HandBuilt {
    async fn send(&mut self, request: u32) -> bool {
        (|| self.attempt(request)).retry(ExponentialBuilder::new().with_jitter()).await.is_ok()
    }
}

/// The work with no protection, which no library can beat.
#[derive(Clone)]
struct Bare;

impl Client for Bare {
    async fn send(&mut self, request: u32) -> bool {
        work(request).await.is_ok()
    }
}

/// Makes each call from a new task, as a server does that has a task for each request.
#[derive(Clone)]
struct Spawning<C>(C);

impl<C: Client> Client for Spawning<C> {
    async fn send(&mut self, request: u32) -> bool {
        let mut client = self.0.clone();
        tokio::spawn(async move { client.send(request).await }).await.unwrap()
    }
}

/// A tower service, and how its requests are made.
#[derive(Clone)]
pub struct Stack<S, R>(pub S, pub fn(u32) -> R);

impl<R: Clone + 'static, S: Service<R, Future: Send, Error: Send> + Clone + Send + 'static> Client
    for Stack<S, R>
{
    async fn send(&mut self, request: u32) -> bool {
        if self.0.ready().await.is_err() {
            return false;
        }
        let response = self.0.call(self.1(request));
        response.await.is_ok()
    }
}

#[derive(Clone, Copy)]
pub struct Crowd {
    pub tasks: usize,
    pub workers: usize,
    pub slots: u32,
    /// Whether a listener hears of every success.
    pub is_heard: bool,
}

impl Crowd {
    pub const USUAL: Self = Self { tasks: 64, workers: 2, slots: 1_000, is_heard: false };

    pub fn on(self, name: &'static str, client: impl Client) -> Contender {
        let Self { tasks, workers, .. } = self;
        let batch = if tasks > 1_000 { 4 } else { 20 };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .enable_time()
            .build()
            .unwrap();
        let measure = move || {
            // No task calls until all are there, or the first would be done before the last began.
            let gate = Arc::new(tokio::sync::RwLock::new(Instant::now()));
            let mut start = gate.blocking_write();
            let spawn = |mut client: _| {
                let gate = Arc::clone(&gate);
                runtime.spawn(async move {
                    let start = *gate.read().await;
                    let mut calls = 0;
                    while calls == 0 || start.elapsed() < SLICE {
                        for request in 0..batch {
                            assert!(Client::send(&mut client, request).await, "{name}");
                        }
                        calls += batch;
                    }
                    (calls, start.elapsed())
                })
            };
            let tasks: Vec<_> = vec![client.clone(); tasks].into_iter().map(spawn).collect();
            *start = Instant::now();
            drop(start);
            let mut calls = 0;
            let mut time = Duration::ZERO;
            // The last first, so that this thread is seldom woken.
            for task in tasks.into_iter().rev() {
                let (its_calls, its_time) = runtime.block_on(task).unwrap();
                calls += its_calls;
                time = time.max(its_time);
            }
            time.as_nanos() as f64 * workers as f64 / f64::from(calls)
        };
        Contender(name, Box::new(measure))
    }

    pub fn policy(self) -> Policy {
        let policy = Policy::new("bench", full_stack(self.slots)).unwrap();
        if self.is_heard {
            policy.on(Topic::Success, |event| _ = black_box(event));
        }
        policy
    }

    fn tripline(self) -> Contender {
        self.on("tripline", self.policy())
    }

    pub fn tower_resilience<R, T, F>(self, request: fn(u32) -> R, work: fn(R) -> F) -> Contender
    where
        R: Clone + Send + Sync + 'static,
        T: Send + 'static,
        F: Future<Output = Result<T, io::Error>> + Send + 'static,
    {
        let breaker = CircuitBreakerLayer::builder().sliding_window_size(100);
        let breaker = if self.is_heard { breaker.on_success(|state| _ = black_box(state)) } else { breaker };
        let stack = ServiceBuilder::new()
            .layer(RetryLayer::builder().max_attempts(3).build())
            .layer(breaker.build().unwrap())
            .layer(TimeLimiterLayer::builder().timeout_duration(TIMEOUT).build())
            .layer(BulkheadLayer::builder().max_concurrent_calls(self.slots as usize).build().unwrap())
            .service(service_fn(work));
        self.on("tower-resilience", Stack(stack, request))
    }

    /// The limit is outermost, where it is not cloned for every call. Its queue has no bound and no timer.
    pub fn tower<R, T, F>(self, request: fn(u32) -> R, work: fn(R) -> F) -> Contender
    where
        R: Clone + Send + 'static,
        T: Send + 'static,
        F: Future<Output = Result<T, io::Error>> + Send + 'static,
    {
        let layers =
            ServiceBuilder::new().concurrency_limit(self.slots as usize).retry(Retries(2)).timeout(TIMEOUT);
        self.on("tower, with no breaker or queue limit", Stack(layers.service(service_fn(work)), request))
    }
}

pub fn full_stack(slots: u32) -> Settings {
    Settings::new()
        .retry(Retry::new())
        .circuit_breaker(CircuitBreaker::new())
        .time_limiter(TimeLimiter::new().timeout_duration(TIMEOUT))
        .bulkhead(Bulkhead::new().max_concurrent_calls(slots).queue_capacity(1_000))
}

#[derive(Clone)]
struct Retries(u32);

impl<R: Clone, T, E> tower::retry::Policy<R, T, E> for Retries {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut R, result: &mut Result<T, E>) -> Option<Ready<()>> {
        self.0 = self.0.checked_sub(1).filter(|_| result.is_err())?;
        Some(std::future::ready(()))
    }

    fn clone_request(&mut self, request: &R) -> Option<R> {
        Some(request.clone())
    }
}

pub fn rows(table: &Table) {
    standard(table);
    full_stacks(table);
}

fn standard(table: &Table) {
    const PEER: &str = "backon, failsafe and tokio's timeout";
    for (on, workers, target) in [("1 worker", 1, 2.0), ("2 workers", 2, 4.0)] {
        let crowd = Crowd { workers, ..Crowd::USUAL };
        for timeout in [Duration::from_millis(100), TIMEOUT] {
            table.row(&format!("standard, {timeout:?} timeout, 64 tasks on {on}"), Some(target), || {
                let settings = Settings::from(Preset::Standard)
                    .time_limiter(TimeLimiter::new().timeout_duration(timeout));
                let policy = Policy::new("bench", settings).unwrap();
                vec![crowd.on("tripline", policy), crowd.on(PEER, HandBuilt::new(timeout, None))]
            });
        }
        table.row(&format!("standard, untuned, 64 tasks on {on}"), Some(target), || {
            let policy = Policy::new("bench", Preset::Standard).unwrap();
            vec![crowd.on("tripline", policy), crowd.on(PEER, HandBuilt::new(TIMEOUT, None))]
        });
        table.row(&format!("standard, a new task for each call, 64 at once on {on}"), None, || {
            let policy = Policy::new("bench", Preset::Standard).unwrap();
            vec![
                crowd.on("tripline", Spawning(policy)),
                crowd.on(PEER, Spawning(HandBuilt::new(TIMEOUT, None))),
            ]
        });
        // It may cost at most 1.5 times as much as a policy.
        table.row(&format!("fail-over, three targets, 64 tasks on {on}"), Some(0.67), || {
            let failover =
                Failover::new("bench", [("a", ()), ("b", ()), ("c", ())], Preset::Standard).unwrap();
            let policy = Policy::new("bench", Preset::Standard).unwrap();
            vec![crowd.on("tripline", failover), crowd.on("a Policy", policy)]
        });
        table.row(&format!("floor: the work with no policy, 64 tasks on {on}"), None, || {
            vec![crowd.on("bare", Bare), crowd.on(PEER, HandBuilt::new(TIMEOUT, None))]
        });
    }
}

fn full_stacks(table: &Table) {
    let usual = Crowd::USUAL;
    let queued = Crowd { slots: 8, ..usual };
    let cases = [
        ("full stack, 64 tasks on 1 worker", Crowd { workers: 1, ..usual }),
        ("full stack, 64 tasks on 2 workers", usual),
        ("full stack, 100,000 tasks on 2 workers", Crowd { tasks: 100_000, slots: 100_000, ..usual }),
        ("full queue, 64 tasks for 8 slots on 1 worker", Crowd { workers: 1, ..queued }),
        ("full queue, 64 tasks for 8 slots on 2 workers", queued),
    ];
    for (case, crowd) in cases {
        table.row(case, None, || {
            let by_hand = HandBuilt::new(TIMEOUT, Some(crowd.slots));
            vec![
                crowd.tripline(),
                crowd.on("backon, failsafe, tokio's timeout and a semaphore", by_hand),
                crowd.tower_resilience(|n| n, work),
            ]
        });
    }
    let heard = Crowd { is_heard: true, ..usual };
    table.row("full stack with a listener for every success, 2 workers", None, || {
        vec![heard.tripline(), heard.tower_resilience(|n| n, work)]
    });
}
