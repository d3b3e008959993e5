//! Calls that are futures.

use std::ops::ControlFlow::{Break, Continue};

use tripline::Outcome;

use super::ActiveCall;
use super::drive::{Judge, drive};
use super::ending::Ended;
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
        let call = ActiveCall::new(self.policy, self.options, None);
        drive(
            call,
            work,
            ByClassifier(self.classifier),
            #[inline(always)]
            |ended| ended.into_result(),
        )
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
        let answer =
            match drive(ActiveCall::new(policy, options, None), work, ByClassifier(classifier), end).await {
                Break(result) => return result,
                Continue(error) => fallback(error),
            };
        let result = answer.await;
        policy.fallback_ended(result.is_ok());
        result
    }
}

struct ByClassifier<C>(C);

impl<T, E, C: Classify<T, E>> Judge<T, E> for ByClassifier<C> {
    #[inline(always)]
    fn judge(&self, result: &mut Result<T, E>, policy: &Policy) -> Outcome<'static> {
        self.0.classify(result, policy)
    }
}
