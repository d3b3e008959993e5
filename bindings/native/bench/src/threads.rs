//! Blocking calls from threads that share one breaker or rate limiter. The time is a call's, as a thread sees it.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use failsafe::{CircuitBreaker as _, backoff, failure_policy};
use tripline_native::settings::{CircuitBreaker, RateLimiter, WindowType};
use tripline_native::{Policy, Settings};

use crate::{Contender, SLICE, Table};

const OPEN_WAIT: Duration = Duration::from_secs(60);
const BATCH: u32 = 1_000;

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

    fn governor(self) -> Contender {
        // It counts in whole nanoseconds, so it has no higher rate.
        let quota = governor::Quota::per_second(NonZeroU32::new(1_000_000_000).unwrap());
        let limiter = governor::RateLimiter::direct(quota);
        self.on("governor", move |reply| limiter.check().is_ok() && reply.is_ok())
    }
}

pub fn rows(table: &Table) {
    let breakers = [
        ("breaker, healthy, 2 threads", 2, 0, Some(2.0)),
        ("breaker, 1% failures, 2 threads", 2, 1, Some(1.0)),
        ("breaker, healthy, 1 thread", 1, 0, None),
        ("breaker, 10% failures, 2 threads", 2, 10, None),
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

    for (case, threads, target) in
        [("rate limiter, 2 threads", 2, Some(1.0)), ("rate limiter, 1 thread", 1, None)]
    {
        let (load, limiter) =
            (Load { threads, failures: 0 }, RateLimiter::new().limit_for_period(1_000_000_000));
        table.row(case, target, || {
            vec![load.tripline(Settings::new().rate_limiter(limiter)), load.governor()]
        });
    }
}
