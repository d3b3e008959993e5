//! Letting a policy's calls end as the process shuts down.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::Policy;
use crate::call::Waiter;
use crate::shared::wake_all;
use crate::time::Timer;

impl Policy {
    /// Refuses new calls and starts no retry from now on, then waits until no call is left, for at most
    /// `timeout`. Gives whether every call has ended. A call lasts until its response's body does.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tripline_native::{Policy, Preset};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let policy = Policy::new("search", Preset::Standard).unwrap();
    /// assert!(policy.drain(Duration::from_secs(10)).await);
    /// assert!(policy.acquire().is_err());
    /// # }
    /// ```
    pub fn drain(&self, timeout: Duration) -> impl Future<Output = bool> + Send + use<> {
        let waiter = self.start_drain();
        let clock = self.shared.clock.clone();
        let now = clock.now();
        let mut timer = Timer::new(now + timeout.into(), now);
        poll_fn(move |cx| {
            if waiter.take_notification(cx.waker()) {
                Poll::Ready(true)
            } else {
                timer.poll(&clock, cx).map(|()| false)
            }
        })
    }

    /// As [`drain`](Self::drain), but blocks the thread.
    pub fn drain_blocking(&self, timeout: Duration) -> bool {
        self.start_drain().block(timeout)
    }

    /// Begins the drain. The waiter is notified when no call is left.
    pub(crate) fn start_drain(&self) -> Arc<Waiter> {
        let waiter = Arc::<Waiter>::default();
        let sleepers: Vec<_> = self.with_locked(|locked, _| {
            locked.core.drain();
            // A drain that timed out has left its waiter behind.
            locked.drainers.retain(|drainer| Arc::strong_count(drainer) > 1);
            locked.drainers.push(Arc::clone(&waiter));
            locked.sleepers.iter().filter_map(|(_, sleeper)| sleeper.notify()).collect()
        });
        wake_all(sleepers);
        waiter
    }
}
