//! The three questions, for those who drive the loop themselves. None of them waits or queues.

use std::time::Duration;

use tripline::host::FastAttempt;
use tripline::{Ask, Decision, Kind, Nanos, Outcome, Refusal, Verdict};

use crate::Policy;

/// Permission to start one attempt. Report the attempt's outcome with [`record`](Self::record).
///
/// A permit that is dropped counts as cancelled.
#[derive(Debug)]
#[must_use = "dropping a permit cancels its attempt"]
pub struct Permit {
    policy: Policy,
    grant: Grant,
}

#[derive(Debug)]
enum Grant {
    /// From the fast path, which only a plain [`Policy::acquire`] uses.
    Fast(FastAttempt),
    Core(Box<tripline::Permit>),
    Recorded,
}

impl Policy {
    /// May a call start now?
    ///
    /// ```
    /// use tripline_native::{Outcome, Policy, Preset};
    ///
    /// let policy = Policy::new("search", Preset::Aggressive)?;
    /// let mut statuses = [503, 200].into_iter();
    /// let mut permit = policy.acquire()?;
    /// // Send the request, and record how it went.
    /// while let Some(retry) = permit.record(&Outcome::response(statuses.next().unwrap())).retry {
    ///     std::thread::sleep(retry.delay().into());
    ///     permit = policy.acquire_retry(retry)?;
    /// }
    /// # assert_eq!(statuses.next(), None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn acquire(&self) -> Result<Permit, Refusal> {
        let shared = &self.shared;
        let options = Ask::default().options();
        let now = shared.clock.now();
        if let Some(attempt) = shared.shards.admit(&options, now) {
            return Ok(Permit { policy: self.clone(), grant: Grant::Fast(attempt) });
        }
        if let Some(failure) = shared.shards.refuse(&options, now) {
            shared.tell_refusal(&failure);
            return Err(Refusal { code: failure.code, retry_after: failure.retry_after });
        }
        self.acquire_with(Ask::default())
    }

    /// May the retry that [`Permit::record`] allowed start now? It is the next attempt of the same call.
    pub fn acquire_retry(&self, retry: tripline::NextAttempt) -> Result<Permit, Refusal> {
        self.acquire_with(Ask { retry_of: Some(retry), ..Ask::default() })
    }

    /// As [`acquire`](Self::acquire), with options such as a cost, a priority or a later turn.
    pub fn acquire_with(&self, ask: Ask) -> Result<Permit, Refusal> {
        let permit = self.with_locked(|locked, now| {
            let permit = locked.core.acquire(ask, now);
            locked.active_calls += 1;
            if permit.is_err() {
                locked.end_call(true);
            }
            permit
        })?;
        Ok(Permit { policy: self.clone(), grant: Grant::Core(Box::new(permit)) })
    }

    /// How long to wait after failed attempt number `attempt`, from 1; `None` to give up.
    ///
    /// `retry_after` is the server's wait, and `previous` the last delay, which decorrelated jitter builds on.
    /// This is the schedule alone. [`Permit::record`] also weighs the deadline, the budget and the breaker.
    pub fn next_delay(
        &self,
        attempt: u32,
        retry_after: Option<Duration>,
        previous: Option<Duration>,
    ) -> Option<Duration> {
        let retry_after = retry_after.map(Nanos::from);
        let previous = previous.map(Nanos::from);
        self.with_locked(|locked, _| locked.core.next_delay(attempt, retry_after, previous))
            .map(Duration::from)
    }
}

impl Permit {
    /// How long to wait before the attempt: zero, unless a later turn was reserved.
    pub fn wait(&self) -> Duration {
        match &self.grant {
            Grant::Core(permit) => self.policy.shared.clock.until(permit.starts_at()),
            _ => Duration::ZERO,
        }
    }

    /// Reports how the attempt went. The decision says whether to retry, and after how long.
    #[inline]
    pub fn record(mut self, outcome: &Outcome<'_>) -> Decision {
        let shared = &self.policy.shared;
        if let Grant::Fast(attempt) = &self.grant
            && shared.absorb(attempt, outcome, Nanos::ZERO, shared.clock.now())
        {
            self.grant = Grant::Recorded;
            return Decision::SUCCESS;
        }
        self.record_in_core(outcome)
    }

    #[cold]
    fn record_in_core(&mut self, outcome: &Outcome<'_>) -> Decision {
        let grant = std::mem::replace(&mut self.grant, Grant::Recorded);
        self.policy.with_locked(|locked, now| {
            let permit = match grant {
                Grant::Fast(attempt) => attempt.into_permit(locked.core.settings(), &Ask::default()),
                Grant::Core(permit) => *permit,
                Grant::Recorded => unreachable!("`record` takes the permit, and `drop` checks"),
            };
            let decision = locked.core.record(permit, outcome, now);
            locked.end_call(decision.verdict != Verdict::Failure);
            decision
        })
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.grant, Grant::Recorded) {
            self.record_in_core(&Outcome::of(Kind::Cancelled));
        }
    }
}
