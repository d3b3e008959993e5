//! Calls that block their thread, and need no runtime.

use std::ops::ControlFlow::{Break, Continue};

use tripline::Nanos;
use tripline::host::Step;
use tripline::http::Resend;

use super::attempt::CallId;
use super::ending::{Ended, LastResult};
use super::{ActiveCall, Waiter};
use crate::classify::learn;
use crate::{Attempt, Call, Classify, Error, Policy, WorkError};

impl Policy {
    /// Runs `work` on this thread under the policy, sleeping through any wait.
    ///
    /// A thread cannot be interrupted, so give [`Attempt::remaining`] to whatever blocks. Work that runs
    /// longer keeps its bulkhead slot until it returns, and then counts as a timeout. If it returns `Ok`, the
    /// caller still gets that value.
    ///
    /// The policy retries `work`. If it writes, use [`Call::idempotent`].
    #[inline]
    pub fn execute_blocking<'a, T: 'static, E: WorkError<Form>, Form>(
        &'a self,
        work: impl FnMut(Attempt<'a>) -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.call().execute_blocking(work)
    }

    /// As [`execute_blocking`](Self::execute_blocking), but `fallback` answers for a call that was refused,
    /// timed out or failed. It does not run on an error that is no fault of the upstream's.
    pub fn execute_blocking_or<'a, T: 'static, E: WorkError<Form>, Form>(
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
    pub fn execute_blocking<T, E: WorkError<Form>, Form>(
        self,
        work: impl FnMut(Attempt<'a>) -> Result<T, E>,
    ) -> Result<T, Error<E>>
    where
        C: Classify<T, E>,
    {
        self.block(
            work,
            #[inline(always)]
            |ended| ended.into_result(),
        )
    }

    /// See [`Policy::execute_blocking_or`].
    pub fn execute_blocking_or<T, E: WorkError<Form>, Form>(
        self,
        work: impl FnMut(Attempt<'a>) -> Result<T, E>,
        fallback: impl FnOnce(Error<E>) -> Result<T, Error<E>>,
    ) -> Result<T, Error<E>>
    where
        C: Classify<T, E>,
    {
        let policy = self.policy;
        let result = match self.block(work, |ended| ended.into_fallback(policy)) {
            Break(result) => return result,
            Continue(error) => fallback(error),
        };
        policy.fallback_ended(result.is_ok());
        result
    }

    /// Runs the call, and gives what `end` makes of its ending.
    #[inline]
    fn block<T, E: WorkError<Form>, R, Form>(
        self,
        mut work: impl FnMut(Attempt<'a>) -> Result<T, E>,
        end: impl FnOnce(Ended<T, E>) -> R,
    ) -> R
    where
        C: Classify<T, E>,
    {
        let Self { policy, mut options, classifier } = self;
        // One thread cannot run a hedge.
        options.resend = options.resend.min(Some(Resend::Always));
        let id = CallId::next();
        let mut last = LastResult::NONE;
        let mut call = ActiveCall::new(policy, options, None);
        let mut step = call.begin();
        loop {
            step = match step {
                Step::Start(attempt) => {
                    let before = call.start_work(attempt.number);
                    let result = work(Attempt::new(&call, id, attempt));
                    call.working.leave(before);
                    call.read_clock();
                    // In shadow mode the work is told of no limit, but the policy still has one.
                    let limit =
                        if attempt.expires_at == Nanos::NEVER { call.wake_at() } else { attempt.expires_at };
                    // A value is judged apart from an error, so that the compiler can see that a plain one is a success.
                    let outcome = if result.is_ok() {
                        let outcome = classifier.classify(&result, policy);
                        if call.now < limit && call.absorb(&outcome) {
                            return end(Ended::Served(result));
                        }
                        outcome
                    } else {
                        learn::<E, Form>();
                        classifier.classify(&result, policy)
                    };
                    if call.now >= limit {
                        time_out(&mut call);
                    }
                    let step = last.report(&mut call, attempt.number, &result, &outcome, None);
                    match last.keep(&call, result, step) {
                        Break(ended) => return end(ended),
                        Continue(step) => step,
                    }
                }
                Step::End(ending) => return end(last.end(&call, ending)),
                _ => {
                    wait(&mut call, step);
                    call.input(&last, |call| call.poll())
                }
            };
        }
    }
}

/// Times out an attempt whose work has just returned, and so needs its slot no longer.
#[cold]
fn time_out(call: &mut ActiveCall<&Policy>) {
    let _ = call.input(&"", |call| {
        let step = call.poll();
        if let Step::TimedOut { slot: Some(slot), .. } = step {
            call.release(slot);
        }
        step
    });
}

/// Blocks until the call's time has come, or it is woken.
#[cold]
fn wait(call: &mut ActiveCall<&Policy>, step: Step) {
    let clock = &call.policy().shared.clock;
    let wake_at = call.wake_at();
    // Only real time lets another thread free a slot, so in a queue a manual clock moves after the wait.
    if step != Step::Queue {
        clock.skip_to(wake_at);
    }
    let was_woken = call.waiter().unwrap_or(&Waiter::default()).block(clock.until(wake_at));
    call.now = if was_woken {
        clock.now()
    } else {
        clock.skip_to(wake_at);
        clock.after(wake_at)
    };
}
