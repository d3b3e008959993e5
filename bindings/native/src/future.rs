//! Calls that are futures, with tokio's timers.

use std::fmt::Display;
use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tripline::{CallOptions, Outcome, Step};

use crate::detach::let_go_on;
use crate::ending::{Ended, Last};
use crate::flight::Flight;
use crate::timer::Timer;
use crate::upload::UploadTimer;
use crate::{Attempt, Call, Classify, Error, Policy};

impl Policy {
    /// Runs `work` under the policy. `work` may be run again: for work that must not be, see
    /// [`Call::idempotent`].
    ///
    /// An attempt that times out, or loses to its hedge, is dropped; see [`detachable`](crate::detachable) for
    /// work that must go on. Dropping the call cancels it and frees all that it holds. It is `Send` if
    /// `work`, its future and its error are.
    ///
    /// ```
    /// use std::{future::pending, io};
    /// use tripline_native::{Policy, Preset};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = Policy::new("search", Preset::Standard)?;
    /// let answer = policy.execute(|attempt| async move {
    ///     if attempt.number() == 1 {
    ///         pending::<()>().await; // times out after 10 seconds
    ///     }
    ///     io::Result::Ok(attempt.number())
    /// });
    /// assert_eq!(answer.await?, 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If it has to set a timer outside a tokio runtime that has time enabled.
    #[inline]
    pub fn execute<'a, T, E: Display, F: Future<Output = Result<T, E>>>(
        &'a self,
        work: impl FnMut(Attempt<'a>) -> F,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        self.call().execute(work)
    }

    /// As [`execute`](Self::execute), but `fallback` answers for a call that was refused, timed out or
    /// failed. It does not run on an error that is no fault of the upstream's.
    pub fn execute_or<'a, T, E: Display, F, G>(
        &'a self,
        work: impl FnMut(Attempt<'a>) -> F,
        fallback: impl FnOnce(Error<E>) -> G,
    ) -> impl Future<Output = Result<T, Error<E>>>
    where
        F: Future<Output = Result<T, E>>,
        G: Future<Output = Result<T, Error<E>>>,
    {
        self.call().execute_or(work, fallback)
    }
}

impl<'a, C> Call<'a, C> {
    /// See [`Policy::execute`].
    #[inline]
    pub async fn execute<T, E: Display, F>(self, work: impl FnMut(Attempt<'a>) -> F) -> Result<T, Error<E>>
    where
        F: Future<Output = Result<T, E>>,
        C: Classify<T, E>,
    {
        self.drive(work).await.into_result()
    }

    /// See [`Policy::execute_or`].
    pub async fn execute_or<T, E: Display, F, G>(
        self,
        work: impl FnMut(Attempt<'a>) -> F,
        fallback: impl FnOnce(Error<E>) -> G,
    ) -> Result<T, Error<E>>
    where
        F: Future<Output = Result<T, E>>,
        G: Future<Output = Result<T, Error<E>>>,
        C: Classify<T, E>,
    {
        let policy = self.policy;
        let answer = match self.drive(work).await.into_fallback(policy) {
            Break(result) => return result,
            Continue(error) => fallback(error),
        };
        let result = answer.await;
        policy.fallback_ended(result.is_ok());
        result
    }

    #[inline]
    fn drive<T, E: Display, F>(self, work: impl FnMut(Attempt<'a>) -> F) -> impl Future<Output = Ended<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        C: Classify<T, E>,
    {
        let Self { policy, options, classifier } = self;
        drive(policy, options, None, work, move |result, _, _| Some(classifier.classify(result, policy)))
    }
}

enum Woken<R> {
    Finished { attempt: u32, result: R },
    Due,
    Served,
}

/// Does what the core says until the call ends. If `judge` gives no outcome for an attempt's result, it has
/// taken over the flight, and the result goes to the caller.
#[inline]
#[allow(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(crate) fn drive<'a, T, E: Display, F: Future<Output = Result<T, E>>>(
    policy: &'a Policy,
    options: CallOptions,
    upload: Option<&'a UploadTimer>,
    mut work: impl FnMut(Attempt<'a>) -> F,
    mut judge: impl FnMut(&mut Result<T, E>, &mut Flight<'_>, u32) -> Option<Outcome<'static>>,
) -> impl Future<Output = Ended<T, E>> {
    async move {
        let clock = &policy.shared.clock;
        let mut last = Last::NOTHING;
        // It is declared before the attempts, so that their work is dropped before their slots are freed.
        let mut flight = Flight::new(&policy.shared, options);
        flight.upload = upload;
        let mut attempts = Attempts { first: pin!(None), first_number: 0, hedge: None };
        let mut step = flight.begin();
        loop {
            match step {
                Step::Start(attempt) => attempts.start(attempt.number, work(Attempt { policy, attempt })),
                Step::TimedOut { attempt, mut lingering, abort } => {
                    if abort {
                        attempts.stop(attempt);
                    } else {
                        let_go_on(policy, lingering.take(), || attempts.stop(attempt));
                    }
                    step = flight.poll(flight.now, lingering, &last);
                    continue;
                }
                Step::End(ending) => return last.end(policy, ending),
                Step::Sleep => clock.skip_to(flight.wake_at()),
                Step::Wait | Step::Queue => {}
            }
            let woken = {
                let mut timer = Timer::new(flight.wake_at(), flight.now);
                poll_fn(|cx| {
                    if let Poll::Ready((attempt, result)) = attempts.poll(cx) {
                        Poll::Ready(Woken::Finished { attempt, result })
                    } else if flight.waiter().is_some_and(|waiter| waiter.has_slot(cx.waker())) {
                        Poll::Ready(Woken::Served)
                    } else {
                        timer.poll(clock, cx).map(|()| Woken::Due)
                    }
                })
                .await
            };
            step = match woken {
                Woken::Finished { attempt, mut result } => {
                    let now = clock.now();
                    let outcome = judge(&mut result, &mut flight, attempt);
                    let Some(outcome) = outcome.filter(|outcome| !flight.absorb(outcome, now)) else {
                        return Ended::Served(result);
                    };
                    match last.report(policy, &mut flight, attempt, result, &outcome) {
                        Break(ended) => return ended,
                        Continue(step) => step,
                    }
                }
                Woken::Due => flight.poll(clock.after(flight.wake_at()), None, &last),
                Woken::Served => flight.leave_queue(clock.now(), &last),
            };
        }
    }
}

/// The attempts that are running. Few calls are hedged, so only the first has room in the future.
struct Attempts<'p, F> {
    first: Pin<&'p mut Option<F>>,
    first_number: u32,
    hedge: Option<(u32, Pin<Box<F>>)>,
}

impl<F: Future> Attempts<'_, F> {
    #[inline]
    fn start(&mut self, number: u32, future: F) {
        if self.first.is_none() {
            self.first.set(Some(future));
            self.first_number = number;
        } else {
            self.hedge = Some((number, Box::pin(future)));
        }
    }

    #[inline]
    fn stop(&mut self, number: u32) {
        if number == self.first_number {
            self.first.set(None);
        } else {
            self.hedge = None;
        }
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(u32, F::Output)> {
        let (number, output) = if let Some(first) = self.first.as_mut().as_pin_mut()
            && let Poll::Ready(output) = first.poll(cx)
        {
            (self.first_number, output)
        } else if let Some((number, hedge)) = &mut self.hedge
            && let Poll::Ready(output) = hedge.as_mut().poll(cx)
        {
            (*number, output)
        } else {
            return Poll::Pending;
        };
        self.stop(number);
        Poll::Ready((number, output))
    }
}
