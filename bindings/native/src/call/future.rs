//! Calls that are futures.

use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tripline::Outcome;
use tripline::host::{Body, CallOptions, Step};

use super::attempt::CallId;
use super::ending::{Ended, LastResult};
use super::running::RunningAttempts;
use super::watch::BodyWatch;
use super::{ActiveCall, UploadTimer};
use crate::classify::learn;
use crate::time::Timer;
use crate::{Attempt, Call, Classify, Error, Policy, WorkError};

impl Policy {
    /// Runs `work` under the policy. The policy retries `work`. If it writes, use [`Call::idempotent`].
    ///
    /// An attempt that times out, or loses to its hedge, is dropped. Dropping the call cancels it and frees all
    /// that it holds. The call is `Send` if `work`, its future and its error are. It runs on any executor.
    ///
    /// ```
    /// use std::io;
    /// use tripline_native::{Policy, Preset};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = Policy::new("search", Preset::Standard)?;
    /// let answer = policy.execute(|attempt| async move {
    ///     match attempt.number() {
    ///         1 => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
    ///         _ => Ok("LH 400"),
    ///     }
    /// });
    /// assert_eq!(answer.await?, "LH 400");
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If it has to set a timer in a tokio runtime that was built without `enable_time`.
    #[inline]
    pub fn execute<'a, T: 'static, E: WorkError<Form>, F: Future<Output = Result<T, E>>, Form>(
        &'a self,
        work: impl FnMut(Attempt<'a>) -> F,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        self.call().execute(work)
    }

    /// As [`execute`](Self::execute), but `fallback` answers for a call that was refused, timed out or
    /// failed. It does not run on the caller's own error, such as a 404.
    pub fn execute_or<'a, T: 'static, E: WorkError<Form>, F, G, Form>(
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

    /// As [`execute`](Self::execute), with a closure as the [classifier](Classify). It follows the work, so the
    /// compiler knows the type of its argument.
    ///
    /// ```
    /// use std::io::{Error, ErrorKind};
    /// use tripline_native::{Outcome, Policy, Preset};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let policy = Policy::new("uploads", Preset::Standard).unwrap();
    /// let result = policy.execute_classified(
    ///     |_| async { Err::<(), _>(Error::from(ErrorKind::QuotaExceeded)) },
    ///     |result| match result {
    ///         Err(error) if error.kind() == ErrorKind::QuotaExceeded => Some(Outcome::success()),
    ///         _ => None,
    ///     },
    /// );
    /// assert!(result.await.is_err());
    /// assert_eq!(policy.snapshot().failed_calls, 0);
    /// # }
    /// ```
    pub fn execute_classified<'a, T: 'static, E: WorkError<Form>, F: Future<Output = Result<T, E>>, Form>(
        &'a self,
        work: impl FnMut(Attempt<'a>) -> F,
        classifier: impl Fn(&Result<T, E>) -> Option<Outcome<'static>>,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        self.call().classify(classifier).execute(work)
    }
}

impl<'a, C> Call<'a, C> {
    /// See [`Policy::execute`].
    #[inline]
    pub fn execute<T, E: WorkError<Form>, F, Form>(
        self,
        work: impl FnMut(Attempt<'a>) -> F,
    ) -> impl Future<Output = Result<T, Error<E>>>
    where
        F: Future<Output = Result<T, E>>,
        C: Classify<T, E>,
    {
        drive(self.policy, self.options, None, work, ByClassifier(self.classifier), Ended::into_result)
    }

    /// See [`Policy::execute_or`].
    pub async fn execute_or<T, E: WorkError<Form>, F, G, Form>(
        self,
        work: impl FnMut(Attempt<'a>) -> F,
        fallback: impl FnOnce(Error<E>) -> G,
    ) -> Result<T, Error<E>>
    where
        F: Future<Output = Result<T, E>>,
        G: Future<Output = Result<T, Error<E>>>,
        C: Classify<T, E>,
    {
        let Self { policy, options, classifier } = self;
        let end = |ended: Ended<T, E>| ended.into_fallback(policy);
        let answer = match drive(policy, options, None, work, ByClassifier(classifier), end).await {
            Break(result) => return result,
            Continue(error) => fallback(error),
        };
        let result = answer.await;
        policy.fallback_ended(result.is_ok());
        result
    }
}

/// What [`drive`] asks about the results of its work.
pub(crate) trait Judge<T, E> {
    /// Gives the result back, with its facts.
    fn judge(&self, result: Result<T, E>, policy: &Policy) -> (Result<T, E>, Outcome<'static>);

    /// What follows `value`, if the call is not finished with it.
    fn body(&self, _value: &T) -> Option<Body> {
        None
    }

    /// Leaves the rest of the call to the body of a value that the caller is about to get.
    fn watch(&self, value: T, _watch: BodyWatch) -> T {
        value
    }
}

struct ByClassifier<C>(C);

impl<T, E, C: Classify<T, E>> Judge<T, E> for ByClassifier<C> {
    #[inline]
    fn judge(&self, result: Result<T, E>, policy: &Policy) -> (Result<T, E>, Outcome<'static>) {
        let outcome = self.0.classify(&result, policy);
        (result, outcome)
    }
}

enum Woken<R> {
    Result { attempt: u32, result: R },
    Timer,
    Waiter,
}

/// Does what the core says until the caller has its answer, and gives what `end` makes of that.
#[inline]
#[allow(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(crate) fn drive<'a, T, E: WorkError<Form>, F: Future<Output = Result<T, E>>, R, Form>(
    policy: &'a Policy,
    options: CallOptions,
    upload: Option<Arc<UploadTimer>>,
    mut work: impl FnMut(Attempt<'a>) -> F,
    judge: impl Judge<T, E>,
    end: impl FnOnce(Ended<T, E>) -> R,
) -> impl Future<Output = R> {
    async move {
        let id = CallId::next();
        let mut last = LastResult::NONE;
        // The call is declared before its attempts, so that their work is dropped before their slots are freed.
        let mut call = ActiveCall::new(policy, options);
        call.upload = upload;
        let room = pin!(None);
        let mut attempts = RunningAttempts::new(room);
        let mut step = call.begin();
        loop {
            match step {
                Step::Start(attempt) => {
                    call.working = Some(attempt.number);
                    attempts.start(attempt.number, || work(Attempt::new(policy, &call, id, attempt)));
                    call.working = None;
                }
                Step::TimedOut { attempt, slot, abort } => {
                    if abort {
                        attempts.stop(attempt);
                    } else {
                        attempts.keep_after_timeout(attempt, slot, call.attempts_policy());
                    }
                    step = call.input(&last, |call| {
                        if let (true, Some(slot)) = (abort, slot) {
                            call.release(slot);
                        }
                        call.poll()
                    });
                    continue;
                }
                Step::End(ending) | Step::Answered(ending) => return end(last.end(&call, ending)),
                Step::Sleep => policy.shared.clock.skip_to(call.wake_at()),
                Step::Wait | Step::Queue => {}
            }
            let woken = {
                let mut timer = Timer::new(call.wake_at(), call.now);
                poll_fn(|cx| {
                    if let Poll::Ready((attempt, result)) = attempts.poll(&mut call.working, cx) {
                        Poll::Ready(Woken::Result { attempt, result })
                    } else if call.waiter().is_some_and(|waiter| waiter.take_notification(cx.waker())) {
                        Poll::Ready(Woken::Waiter)
                    } else {
                        timer.poll(&policy.shared.clock, cx).map(|()| Woken::Timer)
                    }
                })
                .await
            };
            call.now = policy.shared.clock.now();
            if let Woken::Timer = woken {
                call.now = call.now.max(call.wake_at());
            }
            if call.now > call.wake_at() && !matches!(woken, Woken::Waiter) {
                call.note_lateness();
            }
            let Woken::Result { attempt, result } = woken else {
                step = call.input(&last, |call| call.poll());
                continue;
            };

            if result.is_err() {
                learn::<E, Form>();
            }
            let (mut result, outcome) = judge.judge(result, policy);
            let body = result.as_ref().ok().and_then(|value| judge.body(value));
            if body.is_none() && call.absorb(&outcome) {
                return end(Ended::Served(result));
            }
            step = last.report(&result, &outcome, |cause| match body {
                Some(body) => call.answer(attempt, &outcome, body, cause),
                None => call.finish(attempt, &outcome, cause),
            });
            if let Step::Answered(_) = step {
                result = result.map(|value| judge.watch(value, BodyWatch::new(call.take_owned(), attempt)));
            }
            if let Break(ended) = last.keep(&call, result, step) {
                return end(ended);
            }
        }
    }
}
