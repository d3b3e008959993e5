//! What a caller can say about one call, and what its work is told.

use std::time::{Duration, Instant};

use tripline::http::Request;
use tripline::{CallOptions, Nanos};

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
    /// hedged. Unsaid, it may be run again but is not hedged.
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

/// What the work is told about the attempt that it is making.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) attempt: tripline::Attempt,
}

impl Attempt<'_> {
    /// Its number, from 1.
    pub fn number(&self) -> u32 {
        self.attempt.number
    }

    /// The time left until its timeout or the call's deadline; `None` if it has neither.
    pub fn remaining(&self) -> Option<Duration> {
        let expires_at = self.attempt.expires_at;
        (expires_at != Nanos::NEVER).then(|| self.policy.shared.clock.until(expires_at))
    }

    /// The moment at which no time [remains](Self::remaining).
    pub fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.remaining()?)
    }
}
