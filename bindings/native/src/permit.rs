//! The three questions, for those who drive the loop themselves. None of them waits or queues.

use std::time::Duration;

use tripline::{Ask, Kind, Nanos, Outcome, Refusal, Verdict};

use crate::Policy;

/// Leave to make one attempt. Dropped without a [`record`](Self::record), it settles as cancelled.
#[derive(Debug)]
#[must_use = "dropping a permit cancels its attempt"]
pub struct Permit {
    policy: Policy,
    /// `None` once it is settled.
    permit: Option<tripline::Permit>,
}

impl Policy {
    /// May a call start now?
    ///
    /// ```
    /// use std::time::Duration;
    /// use tripline_native::{Outcome, Policy, Preset};
    ///
    /// let policy = Policy::new("search", Preset::Aggressive)?;
    /// let permit = policy.acquire()?;
    /// permit.record(&Outcome::response(503));
    /// assert_eq!(policy.next_delay(1, None, None), Some(Duration::from_millis(500)));
    /// assert_eq!(policy.next_delay(2, None, None), None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn acquire(&self) -> Result<Permit, Refusal> {
        self.acquire_with(Ask::default())
    }

    /// As [`acquire`](Self::acquire), for several of the rate limiter's permits or for a later turn.
    pub fn acquire_with(&self, ask: Ask) -> Result<Permit, Refusal> {
        let permit = self.with_locked(|locked, now| locked.core.acquire(ask, now))?;
        Ok(Permit { policy: self.clone(), permit: Some(permit) })
    }

    /// How long to wait after failed attempt number `attempt`, from 1; `None` to give up.
    ///
    /// `retry_after` is the server's wait, and `previous` the last delay, which decorrelated jitter builds on.
    pub fn next_delay(
        &self,
        attempt: u32,
        retry_after: Option<Duration>,
        previous: Option<Duration>,
    ) -> Option<Duration> {
        let (retry_after, previous) = (retry_after.map(Nanos::from), previous.map(Nanos::from));
        self.with_locked(|locked, _| locked.core.next_delay(attempt, retry_after, previous))
            .map(Duration::from)
    }
}

impl Permit {
    /// How long to wait before the attempt: zero, unless a later turn was reserved.
    pub fn wait(&self) -> Duration {
        self.permit
            .as_ref()
            .map_or(Duration::ZERO, |permit| self.policy.shared.clock.until(permit.starts_at()))
    }

    /// Here is how the attempt went. Gives what the policy made of it.
    pub fn record(mut self, outcome: &Outcome<'_>) -> Verdict {
        self.settle(outcome)
    }

    fn settle(&mut self, outcome: &Outcome<'_>) -> Verdict {
        let Some(permit) = self.permit.take() else { return Verdict::Ignored };
        self.policy.with_locked(|locked, now| locked.core.record(permit, outcome, now))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.settle(&Outcome::of(Kind::Cancelled));
    }
}
