//! Calls that block their thread, and need no runtime.

use std::fmt::Display;
use std::ops::ControlFlow::{Break, Continue};

use tripline::Step;
use tripline::http::Resend;

use crate::ending::{Ended, Last};
use crate::flight::Flight;
use crate::{Attempt, Call, Classify, Error, Policy};

impl Policy {
    /// Runs `work` on this thread under the policy, sleeping through any wait.
    ///
    /// A thread cannot be interrupted, so give [`Attempt::remaining`] to whatever blocks. Work that runs
    /// longer keeps its bulkhead slot until it returns, and only then counts as a timeout. `work` may be run
    /// again: for work that must not be, see [`Call::idempotent`].
    #[inline]
    pub fn execute_blocking<'a, T, E: Display>(
        &'a self,
        work: impl FnMut(Attempt<'a>) -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.call().execute_blocking(work)
    }

    /// As [`execute_blocking`](Self::execute_blocking), but `fallback` answers for a call that was refused,
    /// timed out or failed. It does not run on an error that is no fault of the upstream's.
    pub fn execute_blocking_or<'a, T, E: Display>(
        &'a self,
        work: impl FnMut(Attempt<'a>) -> Result<T, E>,
        fallback: impl FnOnce(Error<E>) -> Result<T, Error<E>>,
    ) -> Result<T, Error<E>> {
        self.call().execute_blocking_or(work, fallback)
    }
}

impl<'a, C> Call<'a, C> {
    /// See [`Policy::execute_blocking`].
    #[inline]
    pub fn execute_blocking<T, E: Display>(
        self,
        work: impl FnMut(Attempt<'a>) -> Result<T, E>,
    ) -> Result<T, Error<E>>
    where
        C: Classify<T, E>,
    {
        self.block(work).into_result()
    }

    /// See [`Policy::execute_blocking_or`].
    pub fn execute_blocking_or<T, E: Display>(
        self,
        work: impl FnMut(Attempt<'a>) -> Result<T, E>,
        fallback: impl FnOnce(Error<E>) -> Result<T, Error<E>>,
    ) -> Result<T, Error<E>>
    where
        C: Classify<T, E>,
    {
        let policy = self.policy;
        let result = match self.block(work).into_fallback(policy) {
            Break(result) => return result,
            Continue(error) => fallback(error),
        };
        policy.fallback_ended(result.is_ok());
        result
    }

    #[inline]
    fn block<T, E: Display>(self, mut work: impl FnMut(Attempt<'a>) -> Result<T, E>) -> Ended<T, E>
    where
        C: Classify<T, E>,
    {
        let Self { policy, mut options, classifier } = self;
        // One thread cannot run a hedge.
        options.resend = options.resend.min(Some(Resend::Always));
        let clock = &policy.shared.clock;
        let mut last = Last::NOTHING;
        let mut flight = Flight::new(&policy.shared, options);
        let mut step = flight.begin();
        loop {
            step = match step {
                Step::Start(attempt) => {
                    let result = work(Attempt { policy, attempt });
                    let now = clock.now();
                    if now >= attempt.expires_at {
                        if let Err(error) = result {
                            last = Last::error(error);
                        }
                        flight.poll(now, None, &last)
                    } else {
                        let outcome = classifier.classify(&result, policy);
                        if flight.absorb(&outcome, now) {
                            return Ended::Served(result);
                        }
                        match last.report(policy, &mut flight, attempt.number, result, &outcome) {
                            Break(ended) => return ended,
                            Continue(step) => step,
                        }
                    }
                }
                Step::TimedOut { lingering, .. } => flight.poll(flight.now, lingering, &last),
                Step::End(ending) => return last.end(policy, ending),
                Step::Wait | Step::Sleep | Step::Queue => wait(policy, &mut flight, &last),
            };
        }
    }
}

#[cold]
fn wait(policy: &Policy, flight: &mut Flight<'_>, cause: &dyn Display) -> Step {
    let (clock, wake_at) = (&policy.shared.clock, flight.wake_at());
    match flight.waiter() {
        Some(waiter) if waiter.block(clock.until(wake_at)) => return flight.leave_queue(clock.now(), cause),
        // Only real time lets another thread free a slot, so a manual clock moves after the wait.
        Some(_) => clock.skip_to(wake_at),
        None => {
            clock.skip_to(wake_at);
            std::thread::sleep(clock.until(wake_at));
        }
    }
    flight.poll(clock.after(wake_at), None, cause)
}
