//! Wakes a future at one time, on tokio or on any other executor.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_timer::Delay;
use tripline::Nanos;

use super::Clock;
#[cfg(feature = "tokio")]
use super::alarms::{Alarm, NEAR};

/// Its first poll sets it, so work that is ready at once never pays for a timer.
pub(crate) struct Timer {
    time: Nanos,
    /// How far off `time` was when the timer was made. The first poll takes this.
    #[cfg(feature = "tokio")]
    wait: Nanos,
    /// While the time is far off, the call shares a tokio timer with others.
    #[cfg(feature = "tokio")]
    alarm: Option<Alarm>,
    sleep: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl Timer {
    #[inline(always)]
    #[cfg_attr(not(feature = "tokio"), allow(unused_variables))]
    pub fn new(time: Nanos, now: Nanos) -> Self {
        Self {
            time,
            #[cfg(feature = "tokio")]
            wait: time - now,
            #[cfg(feature = "tokio")]
            alarm: None,
            sleep: None,
        }
    }

    pub fn time(&self) -> Nanos {
        self.time
    }

    #[inline(always)]
    pub fn poll(&mut self, clock: &Clock, cx: &mut Context<'_>) -> Poll<()> {
        #[cfg(feature = "tokio")]
        if std::mem::take(&mut self.wait) > NEAR
            && let Clock::System { origin } = clock
            && self.time + *origin != Nanos::NEVER
            && let Some(alarm) = Alarm::set(self.time + *origin, cx.waker())
        {
            self.alarm = Some(alarm);
            return Poll::Pending;
        }
        self.poll_further(clock, cx)
    }

    fn poll_further(&mut self, clock: &Clock, cx: &mut Context<'_>) -> Poll<()> {
        if self.time == Nanos::NEVER {
            return Poll::Pending;
        }
        if let Some(sleep) = &mut self.sleep {
            return sleep.as_mut().poll(cx);
        }
        if clock.now() >= self.time {
            return Poll::Ready(());
        }
        // A future with a new waker may be in another runtime too, so it sets a timer there.
        #[cfg(feature = "tokio")]
        {
            self.alarm.take_if(|alarm| !alarm.will_wake(cx.waker()));
            if self.alarm.is_some() {
                return Poll::Pending;
            }
        }
        if let Clock::Manual(_) = clock {
            return Poll::Pending;
        }
        let sleep = self.sleep.insert(sleep(clock.until(self.time)));
        sleep.as_mut().poll(cx)
    }
}

/// A timer of tokio's or, outside its runtime, one that `futures-timer`'s thread keeps.
fn sleep(wait: Duration) -> Pin<Box<dyn Future<Output = ()> + Send + Sync>> {
    #[cfg(feature = "tokio")]
    if tokio::runtime::Handle::try_current().is_ok() {
        // Work that uses up the task's budget at every poll must not starve its own timeout.
        return Box::pin(tokio::task::coop::unconstrained(tokio::time::sleep(wait)));
    }
    Box::pin(Delay::new(wait))
}
