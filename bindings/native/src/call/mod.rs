//! Calls: their options, and the loops that run their work as the core says.

mod active;
mod attempt;
mod blocking;
mod core_call;
mod detach;
mod drive;
mod ending;
mod future;
mod input;
mod lend;
mod running;
mod stream;
mod upload;
mod waiter;
mod watch;
mod working;

use std::time::{Duration, Instant};

pub(crate) use active::ActiveCall;
pub use attempt::Attempt;
#[cfg(feature = "tokio")]
pub use detach::task::detachable;
pub(crate) use input::Input;
pub use stream::PolicyStream;
use tripline::Priority;
use tripline::host::CallOptions;
use tripline::http::Request;
pub(crate) use upload::UploadTimer;
pub(crate) use waiter::{Sleeper, Sleepers, Waiter};
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) use {
    drive::{Judge, drive},
    ending::Ended,
    watch::BodyWatch,
};

use crate::{Policy, Standard};

/// A call that is being set up; see [`Policy::call`].
#[derive(Clone, Debug)]
#[must_use = "a call does nothing until it is executed"]
pub struct Call<'a, C = Standard> {
    pub(crate) policy: &'a Policy,
    pub(crate) options: CallOptions,
    pub(crate) classifier: C,
}

impl Policy {
    /// Sets up a call with options of its own.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tripline_native::{Policy, Preset};
    ///
    /// let policy = Policy::new("payments", Preset::Standard)?;
    /// let mut charges = 0;
    /// let result = policy.call().idempotent(false).total_duration(Duration::from_secs(5)).execute_blocking(|_| {
    ///     charges += 1;
    ///     Err::<(), _>("the connection was reset")
    /// });
    ///
    /// assert_eq!(charges, 1);
    /// assert!(result.unwrap_err().details().unwrap().may_have_executed());
    /// # Ok::<(), tripline_native::SettingsError>(())
    /// ```
    #[inline]
    pub fn call(&self) -> Call<'_> {
        Call { policy: self, options: CallOptions::default(), classifier: Standard }
    }
}

impl<'a, C> Call<'a, C> {
    /// If `false`, the work is run again only while it provably sent nothing. If `true`, it may also be
    /// hedged. By default it may be run again, but is not hedged.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        let request = Request { idempotent: Some(idempotent), ..Request::FUNCTION };
        self.options.resend = Some(self.policy.shared.settings().resend(&request));
        self
    }

    /// A deadline over all attempts and waits, in place of the policy's `totalDuration`.
    pub fn total_duration(mut self, limit: Duration) -> Self {
        self.options.total_duration = Some(limit.into());
        self
    }

    /// The caller's own deadline, as an `Instant` of std or of tokio. The earlier of it and the policy's counts.
    ///
    /// An attempt that it cuts short is a failure only if it was abnormally slow.
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        self.options.deadline = self.policy.shared.clock.time_of(deadline.into());
        self
    }

    /// How much of the cost limiter's limit each attempt is expected to use, such as tokens or bytes.
    pub fn cost(mut self, cost: u32) -> Self {
        self.options.cost = cost;
        self
    }

    /// How much the call matters when there is not room for all. Waiters are served in this order, and a call
    /// of low priority never takes the last fifth of the slots or permits.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = priority;
        self
    }

    /// How many of the rate limiter's permits each attempt uses, in place of one.
    pub fn permits(mut self, permits: u32) -> Self {
        self.options.permits = permits;
        self
    }

    /// Judges results with this [`Classify`](crate::Classify).
    pub fn classify<D>(self, classifier: D) -> Call<'a, D> {
        Call { policy: self.policy, options: self.options, classifier }
    }
}
