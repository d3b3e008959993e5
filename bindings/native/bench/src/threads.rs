//! Blocking calls from threads that share one breaker or rate limiter. The time is a call's, as a thread sees it.

use std::hint::black_box;
use std::io;
use std::num::NonZeroU32;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use failsafe::{CircuitBreaker as _, FailurePolicy, backoff, failure_policy};
use tripline_native::settings::{CircuitBreaker, RateLimiter, Retry, WindowType};
use tripline_native::{Outcome, Policy, Priority, Settings, State};

use crate::{Contender, SLICE, Table};

const OPEN_WAIT: Duration = Duration::from_secs(60);
const BATCH: u32 = 1_000;

/// What the work is to give: a value, or the number of an error of the operating system.
type Reply = Result<u32, i32>;

const CONNECTION_RESET: i32 = 104;

fn work(reply: &Reply) -> io::Result<u32> {
    reply.map_err(io::Error::from_raw_os_error)
}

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
        let replies: Vec<Reply> =
            (0..BATCH).map(|n| if fails(n) { Err(CONNECTION_RESET) } else { Ok(n) }).collect();
        let served = replies.iter().flatten().count();
        let measure = move || {
            let barrier = Barrier::new(self.threads);
            let run = || {
                barrier.wait();
                let start = Instant::now();
                let mut calls = 0;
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
        self.on("tripline", move |reply| policy.execute_blocking(|_| work(reply)).is_ok())
    }

    fn breaker(self, breaker: CircuitBreaker) -> Contender {
        self.tripline(Settings::new().circuit_breaker(breaker))
    }

    /// Its fastest policy, which keeps no window and reads no clock.
    fn failsafe(self) -> Contender {
        let policy = failure_policy::consecutive_failures(50, backoff::constant(OPEN_WAIT));
        let breaker = failsafe::Config::new().failure_policy(policy).build();
        self.on("failsafe", move |reply| breaker.call(|| work(reply)).is_ok())
    }

    fn failsafe_over_time(self) -> Contender {
        let window = Duration::from_secs(10);
        let policy =
            failure_policy::success_rate_over_time_window(0.5, 100, window, backoff::constant(OPEN_WAIT));
        let breaker = failsafe::Config::new().failure_policy(policy).build();
        self.on("failsafe, with a window", move |reply| breaker.call(|| work(reply)).is_ok())
    }

    fn recloser(self, window: u32) -> Contender {
        let breaker = recloser::Recloser::custom().closed_len(window as usize).open_wait(OPEN_WAIT).build();
        self.on("recloser", move |reply| breaker.call(|| work(reply)).is_ok())
    }

    fn governor(self, quota: governor::Quota, permits: NonZeroU32) -> Contender {
        let limiter = governor::RateLimiter::direct(quota);
        if permits == NonZeroU32::MIN {
            return self.on("governor", move |reply| limiter.check().is_ok() && work(reply).is_ok());
        }
        self.on("governor", move |reply| limiter.check_n(permits) == Ok(Ok(())) && work(reply).is_ok())
    }

    /// What any library pays that times its calls.
    fn two_clock_readings(self) -> Contender {
        let clock = quanta::Clock::new();
        self.on("clock", move |reply| {
            let start = clock.raw();
            let is_ok = reply.is_ok();
            black_box(clock.delta_as_nanos(start, clock.raw()));
            is_ok
        })
    }

    /// Three attempts with no wait between them, then a fallback.
    fn tripline_with_fallback(self, breaker: CircuitBreaker) -> Contender {
        let settings =
            Settings::new().circuit_breaker(breaker).retry(Retry::new().wait_duration(Duration::ZERO));
        let policy = Policy::new("bench", settings).unwrap();
        self.on("tripline", move |reply| {
            policy.execute_blocking_or(|_| work(reply).map(Some), |_| Ok(None)).unwrap().is_some()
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
            breaker.call(|| work(reply)).map_err(|error| matches!(error, failsafe::Error::Inner(_)))
        })
    }

    fn backon_and_recloser(self) -> Contender {
        let breaker = recloser::Recloser::custom().open_wait(OPEN_WAIT).build();
        self.backon("backon and recloser", move |reply| {
            breaker.call(|| work(reply)).map_err(|error| matches!(error, recloser::Error::Inner(_)))
        })
    }
}

pub fn rows(table: &Table) {
    breakers(table);
    permits(table);
    fallbacks(table);
    limiters(table);
}

fn breakers(table: &Table) {
    let breakers = [
        ("breaker, healthy, 2 threads", 2, 0),
        ("breaker, 1% failures, 2 threads", 2, 1),
        ("breaker, healthy, 1 thread", 1, 0),
        ("breaker, 10% failures, 2 threads", 2, 10),
        ("breaker, 10% failures, 1 thread", 1, 10),
        ("breaker, 100% failures and so open, 2 threads", 2, 100),
    ];
    for (case, threads, failures) in breakers {
        let load = Load { threads, failures };
        table.row(case, None, || {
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

    let load = Load { threads: 1, failures: 0 };
    table.row("floor: two clock readings and no policy, 1 thread", None, || {
        vec![load.two_clock_readings(), load.failsafe(), load.recloser(100)]
    });
}

fn permits(table: &Table) {
    for (case, threads) in [("acquire and record, 1 thread", 1), ("acquire and record, 2 threads", 2)] {
        let load = Load { threads, failures: 0 };
        let ours = || {
            let policy =
                Policy::new("bench", Settings::new().circuit_breaker(CircuitBreaker::new())).unwrap();
            load.on("tripline", move |reply| {
                let Ok(permit) = policy.acquire() else { return false };
                let is_ok = work(reply).is_ok();
                permit.record(&if is_ok { Outcome::success() } else { Outcome::error("Error") });
                is_ok
            })
        };
        table.row(case, Some(1.0), || vec![ours(), load.failsafe()]);
        table.row(case, None, || vec![ours(), load.failsafe_over_time()]);
    }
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
        ("retry and fallback, every attempt fails, 2 threads", 2, 100),
        ("retry and fallback, every attempt fails, 1 thread", 1, 100),
    ] {
        let load = Load { threads, failures };
        let state = if failures < 100 { State::Closed } else { State::MetricsOnly };
        let ours = || load.tripline_with_fallback(CircuitBreaker::new().initial_state(state));
        let target = (failures == 100).then_some(1.0);
        table.row(case, target, || vec![ours(), load.backon_and_failsafe_over_time()]);
    }
}

fn limiters(table: &Table) {
    // governor counts in whole nanoseconds, so it has no higher rate.
    const RATE: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();
    for (on, threads) in [("1 thread", 1), ("2 threads", 2)] {
        for (taking, permits) in [("1 permit", 1), ("3 permits", 3)] {
            let load = Load { threads, failures: 0 };
            table.row(&format!("rate limiter, {taking}, {on}"), Some(1.0), || {
                let limiter = RateLimiter::new().limit_for_period(RATE.get());
                let policy = Policy::new("bench", Settings::new().rate_limiter(limiter)).unwrap();
                let ours = load.on("tripline", move |reply| {
                    policy.call().permits(permits).execute_blocking(|_| work(reply)).is_ok()
                });
                vec![
                    ours,
                    load.governor(governor::Quota::per_second(RATE), NonZeroU32::new(permits).unwrap()),
                ]
            });
        }
    }
    let load = Load { threads: 1, failures: 0 };
    for cost in [3, 1_000] {
        table.row(&format!("cost limiter, sliding, cost {cost}, 1 thread"), Some(1.0), || {
            // governor could not admit this cost at this speed. Its time does not depend on the number of permits.
            let limiter = RateLimiter::new()
                .limit_for_period(i32::MAX as u32)
                .limit_refresh_period(Duration::from_millis(10));
            let policy = Policy::new("bench", Settings::new().cost_limiter(limiter)).unwrap();
            let ours = load.on("tripline", move |reply| {
                policy.call().cost(cost).execute_blocking(|_| work(reply)).is_ok()
            });
            vec![ours, load.governor(governor::Quota::per_second(RATE), NonZeroU32::MIN)]
        });
    }
    table.row("rate limiter, low priority, 1 thread", Some(1.0), || {
        let limiter = RateLimiter::new().limit_for_period(RATE.get());
        let policy = Policy::new("bench", Settings::new().rate_limiter(limiter)).unwrap();
        let ours = load.on("tripline", move |reply| {
            policy.call().priority(Priority::Low).execute_blocking(|_| work(reply)).is_ok()
        });
        vec![ours, load.governor(governor::Quota::per_second(RATE), NonZeroU32::MIN)]
    });
    // The one call that is admitted fails, so that no caller gets a value.
    let load = Load { threads: 2, failures: 100 };
    table.row("rate limiter, used up, 2 threads", None, || {
        let limiter = RateLimiter::new().limit_for_period(1).limit_refresh_period(Duration::from_secs(3_600));
        let quota = governor::Quota::per_hour(NonZeroU32::MIN);
        vec![load.tripline(Settings::new().rate_limiter(limiter)), load.governor(quota, NonZeroU32::MIN)]
    });
}
