//! Wakes a future at the time that the core asked for.

mod watch;

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep};
use tripline::Nanos;
use watch::{Alarm, NEAR};

use crate::clock::Clock;

/// It is set by its first poll, so that work which is ready at once never pays for it.
pub(crate) struct Timer {
    time: Nanos,
    stage: Stage,
}

enum Stage {
    /// It was made at this time.
    Unset(Nanos),
    Far(Alarm),
    Near(Pin<Box<Sleep>>),
}

impl Timer {
    #[inline]
    pub fn new(time: Nanos, now: Nanos) -> Self {
        Self { time, stage: Stage::Unset(now) }
    }

    #[inline]
    pub fn poll(&mut self, clock: &Clock, cx: &mut Context<'_>) -> Poll<()> {
        if self.time == Nanos::NEVER {
            return Poll::Pending;
        }
        if let (Stage::Unset(now), Clock::Counter(_)) = (&self.stage, clock)
            && self.time - *now > NEAR
            && let Some(alarm) = Alarm::set(self.time)
        {
            alarm.wakes(cx.waker());
            self.stage = Stage::Far(alarm);
            return Poll::Pending;
        }
        self.poll_closely(clock, cx)
    }

    fn poll_closely(&mut self, clock: &Clock, cx: &mut Context<'_>) -> Poll<()> {
        if let Stage::Near(sleep) = &mut self.stage {
            // Work that uses up the task's budget at every poll must not starve its own timeout.
            return pin!(unconstrained(sleep)).poll(cx);
        }
        let left = self.time - clock.now();
        let sleep = match (&self.stage, clock) {
            _ if left == Nanos::ZERO => return Poll::Ready(()),
            (_, Clock::Manual(_)) => return Poll::Pending,
            (Stage::Far(alarm), _) if left > NEAR => {
                alarm.wakes(cx.waker());
                return Poll::Pending;
            }
            _ => sleep(left.into()),
        };
        self.stage = Stage::Near(Box::pin(sleep));
        self.poll_closely(clock, cx)
    }
}

/// These tests build tokio with `test-util`, so the others never run on the counter.
#[cfg(all(test, not(tripline_loom)))]
mod tests {
    use std::future::{pending, poll_fn};
    use std::time::{Duration, Instant};

    use tripline::settings::{Settings, TimeLimiter};

    use crate::clock::{Clock, Counter};
    use crate::{ErrorCode, Policy};

    async fn time_out(limit: Duration) {
        let settings = Settings::new().time_limiter(TimeLimiter::new().timeout_duration(limit));
        let policy =
            Policy::assemble("test", settings.validate().unwrap(), None, Clock::Counter(Counter::get()));
        let (start, mut call) = (Instant::now(), Box::pin(policy.execute(|_| pending::<Result<(), &str>>())));
        // The first poll leaves a waker that wakes nobody, as when a future moves to another task.
        let _ = call.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));

        let error = poll_fn(|cx| call.as_mut().poll(cx)).await.unwrap_err();
        assert_eq!(error.code(), ErrorCode::Timeout);
        // The counter is calibrated, not exact.
        assert!(start.elapsed() >= limit.mul_f64(0.99));
    }

    #[tokio::test]
    async fn timeouts_fire_be_they_near_or_far_and_more_than_a_table_holds() {
        // The watcher parks between the waves.
        for limit in [250, 20, 150].map(Duration::from_millis) {
            let calls: tokio::task::JoinSet<_> = (0..600).map(|_| time_out(limit)).collect();
            tokio::time::timeout(Duration::from_secs(60), calls.join_all()).await.unwrap();
            tokio::time::sleep(Duration::from_millis(80)).await;
        }
    }
}
