//! Blocking calls from threads that share one breaker or rate limiter. The time is a call's, as a thread sees it.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use failsafe::{CircuitBreaker as _, FailurePolicy, backoff, failure_policy};
use tripline_native::settings::{CircuitBreaker, RateLimiter, Retry, WindowType};
use tripline_native::{Policy, Settings, State};

use crate::{Contender, SLICE, Table};

const OPEN_WAIT: Duration = Duration::from_secs(60);
const BATCH: u32 = 1_000;
const POLICIES: usize = 10_000;

type Reply = Result<u32, &'static str>;

#[derive(Clone, Copy)]
struct Load {
    threads: usize,
    /// How many calls in a hundred fail, evenly spaced.
    failures: u32,
}

impl Load {
    /// `call` is given the reply that the work is to give, and says whether the caller got a value.
    fn on(self, name: &'static str, call: impl Fn(&Reply) -> bool + Sync + 'static) -> Contender {
        let fails = |n: u32| self.failures > 0 && (n + 1).is_multiple_of(100 / self.failures);
        let replies: Vec<Reply> = (0..BATCH).map(|n| if fails(n) { Err("down") } else { Ok(n) }).collect();
        let served = replies.iter().flatten().count();
        let measure = move || {
            let barrier = Barrier::new(self.threads);
            let run = || {
                barrier.wait();
                let (start, mut calls) = (Instant::now(), 0);
                while start.elapsed() < SLICE {
                    assert_eq!(
                        replies.iter().filter(|reply| call(black_box(reply))).count(),
                        served,
                        "{name}"
                    );
                    calls += BATCH;
                }
                f64::from(calls) / start.elapsed().as_nanos() as f64
            };
            let rate: f64 = std::thread::scope(|scope| {
                let threads: Vec<_> = (0..self.threads).map(|_| scope.spawn(run)).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).sum()
            });
            self.threads as f64 / rate
        };
        Contender(name, Box::new(measure))
    }

    fn tripline(self, settings: Settings) -> Contender {
        let policy = Policy::new("bench", settings).unwrap();
        self.on("tripline", move |reply| policy.execute_blocking(|_| *reply).is_ok())
    }

    fn breaker(self, breaker: CircuitBreaker) -> Contender {
        self.tripline(Settings::new().circuit_breaker(breaker))
    }

    /// Its fastest policy, which keeps no window and reads no clock.
    fn failsafe(self) -> Contender {
        let policy = failure_policy::consecutive_failures(50, backoff::constant(OPEN_WAIT));
        let breaker = failsafe::Config::new().failure_policy(policy).build();
        self.on("failsafe", move |reply| breaker.call(|| *reply).is_ok())
    }

    fn failsafe_over_time(self) -> Contender {
        let window = Duration::from_secs(10);
        let policy =
            failure_policy::success_rate_over_time_window(0.5, 100, window, backoff::constant(OPEN_WAIT));
        let breaker = failsafe::Config::new().failure_policy(policy).build();
        self.on("failsafe", move |reply| breaker.call(|| *reply).is_ok())
    }

    fn recloser(self, window: u32) -> Contender {
        let breaker = recloser::Recloser::custom().closed_len(window as usize).open_wait(OPEN_WAIT).build();
        self.on("recloser", move |reply| breaker.call(|| *reply).is_ok())
    }

    fn governor(self, quota: governor::Quota) -> Contender {
        let limiter = governor::RateLimiter::direct(quota);
        self.on("governor", move |reply| limiter.check().is_ok() && reply.is_ok())
    }

    /// What any library pays that times its calls.
    fn two_clock_readings(self) -> Contender {
        let clock = quanta::Clock::new();
        self.on("clock", move |reply| {
            let (start, is_ok) = (clock.raw(), reply.is_ok());
            black_box(clock.delta_as_nanos(start, clock.raw()));
            is_ok
        })
    }

    /// A window of the last calls must know how many successes came before each failure, on any thread.
    fn shared_order(self) -> Contender {
        #[repr(align(128))]
        #[derive(Default)]
        struct Count(AtomicU64);
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static OWN: usize = THREADS.fetch_add(1, Relaxed) % 2;
        }
        let (clock, counts) = (quanta::Clock::new(), <[Count; 2]>::default());
        self.on("order", move |reply| {
            let (own, start) = (OWN.with(|own| *own), clock.raw());
            black_box(clock.delta_as_nanos(start, clock.raw()));
            counts[own].0.fetch_add(1, Relaxed);
            reply.inspect_err(|_| _ = black_box(counts[1 - own].0.load(Relaxed))).is_ok()
        })
    }

    /// Three attempts with no wait between them, then a fallback.
    fn tripline_with_fallback(self, breaker: CircuitBreaker) -> Contender {
        let settings =
            Settings::new().circuit_breaker(breaker).retry(Retry::new().wait_duration(Duration::ZERO));
        let policy = Policy::new("bench", settings).unwrap();
        self.on("tripline", move |reply| {
            policy.execute_blocking_or(|_| reply.map(Some), |_| Ok(None)).unwrap().is_some()
        })
    }

    /// `attempt` gives `Err(true)` for a failure, and `Err(false)` for a refusal, which is not retried.
    fn backon(
        self,
        name: &'static str,
        attempt: impl Fn(&Reply) -> Result<u32, bool> + Sync + 'static,
    ) -> Contender {
        let waits = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(2);
        self.on(name, move |reply| (|| attempt(reply)).retry(waits).when(|failed| *failed).call().is_ok())
    }

    fn backon_and_failsafe(self, opens_after: u32) -> Contender {
        let policy = failure_policy::consecutive_failures(opens_after, backoff::constant(OPEN_WAIT));
        self.backon_and("backon and failsafe, with no window, clock or metrics", policy)
    }

    /// It never opens, but reads the clock and keeps a window of every result, as tripline does.
    fn backon_and_failsafe_over_time(self) -> Contender {
        let (window, waits) = (Duration::from_secs(10), backoff::constant(OPEN_WAIT));
        let policy = failure_policy::success_rate_over_time_window(0.5, u32::MAX, window, waits);
        self.backon_and("backon and failsafe, with a window", policy)
    }

    fn backon_and(self, name: &'static str, policy: impl FailurePolicy + Send + Sync + 'static) -> Contender {
        let breaker = failsafe::Config::new().failure_policy(policy).build();
        self.backon(name, move |reply| {
            breaker.call(|| *reply).map_err(|error| matches!(error, failsafe::Error::Inner(_)))
        })
    }

    fn backon_and_recloser(self) -> Contender {
        let breaker = recloser::Recloser::custom().open_wait(OPEN_WAIT).build();
        self.backon("backon and recloser", move |reply| {
            breaker.call(|| *reply).map_err(|error| matches!(error, recloser::Error::Inner(_)))
        })
    }

    /// Each call goes to another of many breakers, in an order that the processor cannot foresee.
    fn spread<T: Sync + 'static>(
        self,
        name: &'static str,
        make: impl Fn() -> T,
        call: impl Fn(&T, &Reply) -> bool + Sync + 'static,
    ) -> Contender {
        thread_local! {
            static DICE: Cell<u64> = Cell::new(RandomState::new().hash_one(()));
        }
        let breakers: Vec<_> = (0..POLICIES).map(|_| make()).collect();
        self.on(name, move |reply| {
            DICE.set(DICE.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
            call(&breakers[(DICE.get() >> 32) as usize % POLICIES], reply)
        })
    }
}

pub fn rows(table: &Table) {
    breakers(table);
    fallbacks(table);
    limiters(table);
}

fn breakers(table: &Table) {
    let breakers = [
        ("breaker, healthy, 2 threads", 2, 0, Some(2.0)),
        ("breaker, 1% failures, 2 threads", 2, 1, Some(1.0)),
        ("breaker, healthy, 1 thread", 1, 0, None),
        ("breaker, 10% failures, 2 threads", 2, 10, None),
        ("breaker, 10% failures, 1 thread", 1, 10, None),
        ("breaker, 100% failures and so open, 2 threads", 2, 100, None),
    ];
    for (case, threads, failures, target) in breakers {
        let load = Load { threads, failures };
        table.row(case, target, || {
            vec![load.breaker(CircuitBreaker::new()), load.failsafe(), load.recloser(100)]
        });
    }

    let load = Load { threads: 2, failures: 1 };
    for window in [10, 100_000] {
        table.row(&format!("window of {window} calls, 1% failures, 2 threads"), None, || {
            vec![load.breaker(CircuitBreaker::new().sliding_window_size(window)), load.recloser(window)]
        });
    }
    table.row("window of 10 seconds, 1% failures, 2 threads", None, || {
        let breaker =
            CircuitBreaker::new().sliding_window_type(WindowType::TimeBased).sliding_window_size(10);
        vec![load.breaker(breaker), load.failsafe_over_time()]
    });

    let load = Load { threads: 2, failures: 0 };
    table.row("10,000 breakers, healthy, 2 threads", None, || {
        let ours = || Policy::new("bench", Settings::new().circuit_breaker(CircuitBreaker::new())).unwrap();
        let policy = || failure_policy::consecutive_failures(50, backoff::constant(OPEN_WAIT));
        let failsafe = || failsafe::Config::new().failure_policy(policy()).build();
        let recloser = || recloser::Recloser::custom().closed_len(100).build();
        vec![
            load.spread("tripline", ours, |policy, reply| policy.execute_blocking(|_| *reply).is_ok()),
            load.spread("failsafe", failsafe, |breaker, reply| breaker.call(|| *reply).is_ok()),
            load.spread("recloser", recloser, |breaker, reply| breaker.call(|| *reply).is_ok()),
        ]
    });
    let load = Load { threads: 1, failures: 0 };
    table.row("floor: two clock readings and no policy, 1 thread", None, || {
        vec![load.two_clock_readings(), load.failsafe(), load.recloser(100)]
    });
    let load = Load { threads: 2, failures: 10 };
    table.row("floor: the same, and the order of 10% failures, 2 threads", None, || {
        vec![load.shared_order(), load.failsafe(), load.recloser(100)]
    });
}

fn fallbacks(table: &Table) {
    let load = Load { threads: 2, failures: 100 };
    table.row("retry and fallback, 100% failures and so open, 2 threads", None, || {
        let ours = load.tripline_with_fallback(CircuitBreaker::new());
        vec![ours, load.backon_and_failsafe(50), load.backon_and_recloser()]
    });
    // A call that fails does so in all three attempts.
    for (case, threads, failures) in [
        ("retry and fallback, 1% failures, 2 threads", 2, 1),
        ("retry and fallback, 100% failures and never open, 2 threads", 2, 100),
        ("retry and fallback, 100% failures and never open, 1 thread", 1, 100),
    ] {
        let load = Load { threads, failures };
        let state = if failures < 100 { State::Closed } else { State::MetricsOnly };
        let ours = || load.tripline_with_fallback(CircuitBreaker::new().initial_state(state));
        table.row(case, None, || vec![ours(), load.backon_and_failsafe(u32::MAX)]);
        table.row(case, None, || vec![ours(), load.backon_and_failsafe_over_time()]);
    }
}

fn limiters(table: &Table) {
    for (case, threads, target) in
        [("rate limiter, 2 threads", 2, Some(1.0)), ("rate limiter, 1 thread", 1, None)]
    {
        // governor counts in whole nanoseconds, so it has no higher rate.
        const RATE: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();
        let (load, limiter) =
            (Load { threads, failures: 0 }, RateLimiter::new().limit_for_period(RATE.get()));
        table.row(case, target, || {
            vec![
                load.tripline(Settings::new().rate_limiter(limiter)),
                load.governor(governor::Quota::per_second(RATE)),
            ]
        });
    }
    // The one call that is admitted fails, so that no caller gets a value.
    let load = Load { threads: 2, failures: 100 };
    table.row("rate limiter, used up, 2 threads", None, || {
        let limiter = RateLimiter::new().limit_for_period(1).limit_refresh_period(Duration::from_secs(3_600));
        let quota = governor::Quota::per_hour(NonZeroU32::MIN);
        vec![load.tripline(Settings::new().rate_limiter(limiter)), load.governor(quota)]
    });
}
