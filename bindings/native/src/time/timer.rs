//! Wakes a future at one time, on tokio or on any other executor.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_timer::Delay;
use tripline::Nanos;

use super::Clock;
#[cfg(feature = "tokio")]
use super::alarms::{Alarm, NEAR};

/// Its first poll sets it, so work that is ready at once never pays for a timer.
pub(crate) struct Timer {
    time: Nanos,
    stage: Stage,
}

enum Stage {
    Unset {
        #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
        made_at: Nanos,
    },
    /// The time is far off, and the call shares a tokio timer with others.
    #[cfg(feature = "tokio")]
    Shared(Alarm),
    #[cfg(feature = "tokio")]
    Tokio(Pin<Box<tokio::time::Sleep>>),
    /// There is no tokio runtime, so `futures-timer`'s thread keeps the time.
    Thread(Delay),
}

impl Timer {
    #[inline]
    pub fn new(time: Nanos, now: Nanos) -> Self {
        Self { time, stage: Stage::Unset { made_at: now } }
    }

    pub fn time(&self) -> Nanos {
        self.time
    }

    #[inline]
    pub fn poll(&mut self, clock: &Clock, cx: &mut Context<'_>) -> Poll<()> {
        if self.time == Nanos::NEVER {
            return Poll::Pending;
        }
        #[cfg(feature = "tokio")]
        match (&self.stage, clock) {
            (Stage::Unset { made_at }, Clock::System { origin }) if self.time - *made_at > NEAR => {
                let due = self.time + *origin;
                if due != Nanos::NEVER
                    && let Some(alarm) = Alarm::set(due, cx.waker())
                {
                    self.stage = Stage::Shared(alarm);
                    return Poll::Pending;
                }
            }
            (Stage::Shared(alarm), _) if alarm.is_waiting(cx.waker()) => return Poll::Pending,
            _ => {}
        }
        self.poll_own_timer(clock, cx)
    }

    fn poll_own_timer(&mut self, clock: &Clock, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.stage {
            // Work that uses up the task's budget at every poll must not starve its own timeout.
            #[cfg(feature = "tokio")]
            Stage::Tokio(sleep) => Pin::new(&mut tokio::task::coop::unconstrained(sleep)).poll(cx),
            Stage::Thread(delay) => Pin::new(delay).poll(cx),
            _ if clock.now() >= self.time => Poll::Ready(()),
            _ if matches!(clock, Clock::Manual(_)) => Poll::Pending,
            _ => {
                self.stage = Self::own_timer(clock.until(self.time));
                self.poll_own_timer(clock, cx)
            }
        }
    }

    fn own_timer(wait: std::time::Duration) -> Stage {
        #[cfg(feature = "tokio")]
        if tokio::runtime::Handle::try_current().is_ok() {
            return Stage::Tokio(Box::pin(tokio::time::sleep(wait)));
        }
        Stage::Thread(Delay::new(wait))
    }
}
