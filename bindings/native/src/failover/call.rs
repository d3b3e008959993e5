//! Calls through a fail-over. They run as a policy's do, and their work is also given its target.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_core::Stream;
use tripline::Priority;

use super::Failover;
use crate::{Attempt, Call, Classify, Error, PolicyStream, Standard, WorkError};

/// A call that is being set up; see [`Failover::call`].
#[derive(Debug)]
#[must_use = "a call does nothing until it is executed"]
pub struct FailoverCall<'a, Target, C = Standard> {
    call: Call<'a, C>,
    target: PhantomData<fn() -> Target>,
}

fn with_target<'a, Target: Send + Sync + 'static, R>(
    mut work: impl FnMut(Arc<Target>, Attempt<'a>) -> R,
) -> impl FnMut(Attempt<'a>) -> R {
    move |attempt| work(attempt.target().expect("a fail-over's targets are all of its type"), attempt)
}

impl<Target: Send + Sync + 'static> Failover<Target> {
    /// Sets up a call with options of its own.
    pub fn call(&self) -> FailoverCall<'_, Target> {
        FailoverCall { call: self.shared.own.call(), target: PhantomData }
    }

    /// As [`Policy::execute`](crate::Policy::execute). `work` also gets the target of its attempt.
    ///
    /// `work` may be run at more than one target. If it writes, use [`FailoverCall::idempotent`].
    pub fn execute<'a, T: 'static, E: WorkError<Form>, F: Future<Output = Result<T, E>>, Form>(
        &'a self,
        work: impl FnMut(Arc<Target>, Attempt<'a>) -> F,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        self.call().execute(work)
    }

    /// As [`Policy::execute_blocking`](crate::Policy::execute_blocking). `work` also gets the target of its attempt.
    pub fn execute_blocking<'a, T: 'static, E: WorkError<Form>, Form>(
        &'a self,
        work: impl FnMut(Arc<Target>, Attempt<'a>) -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.call().execute_blocking(work)
    }

    /// As [`Policy::stream`](crate::Policy::stream). The call fails over until the stream's first item.
    pub async fn stream<'a, S, T: 'static, E: WorkError<Form>, F, Form>(
        &'a self,
        open: impl FnMut(Arc<Target>, Attempt<'a>) -> F,
    ) -> Result<PolicyStream<S, T, E>, Error<E>>
    where
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
    {
        self.call().stream(open).await
    }
}

impl<'a, Target: Send + Sync + 'static, C> FailoverCall<'a, Target, C> {
    fn with<D>(self, option: impl FnOnce(Call<'a, C>) -> Call<'a, D>) -> FailoverCall<'a, Target, D> {
        FailoverCall { call: option(self.call), target: PhantomData }
    }

    /// If `false`, the call moves on only while it was provably not executed. See [`Call::idempotent`].
    pub fn idempotent(self, idempotent: bool) -> Self {
        self.with(|call| call.idempotent(idempotent))
    }

    /// See [`Call::total_duration`].
    pub fn total_duration(self, limit: Duration) -> Self {
        self.with(|call| call.total_duration(limit))
    }

    /// See [`Call::deadline`].
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        self.with(|call| call.deadline(deadline))
    }

    /// See [`Call::cost`].
    pub fn cost(self, cost: u32) -> Self {
        self.with(|call| call.cost(cost))
    }

    /// See [`Call::priority`].
    pub fn priority(self, priority: Priority) -> Self {
        self.with(|call| call.priority(priority))
    }

    /// See [`Call::permits`].
    pub fn permits(self, permits: u32) -> Self {
        self.with(|call| call.permits(permits))
    }

    /// See [`Call::classify`].
    pub fn classify<D>(self, classifier: D) -> FailoverCall<'a, Target, D> {
        self.with(|call| call.classify(classifier))
    }

    /// See [`Failover::execute`].
    pub fn execute<T, E: WorkError<Form>, F, Form>(
        self,
        work: impl FnMut(Arc<Target>, Attempt<'a>) -> F,
    ) -> impl Future<Output = Result<T, Error<E>>>
    where
        F: Future<Output = Result<T, E>>,
        C: Classify<T, E>,
    {
        self.call.execute(with_target(work))
    }

    /// See [`Failover::execute_blocking`].
    pub fn execute_blocking<T, E: WorkError<Form>, Form>(
        self,
        work: impl FnMut(Arc<Target>, Attempt<'a>) -> Result<T, E>,
    ) -> Result<T, Error<E>>
    where
        C: Classify<T, E>,
    {
        self.call.execute_blocking(with_target(work))
    }

    /// See [`Failover::stream`].
    pub async fn stream<S, T, E: WorkError<Form>, F, Form>(
        self,
        open: impl FnMut(Arc<Target>, Attempt<'a>) -> F,
    ) -> Result<PolicyStream<S, T, E, C>, Error<E>>
    where
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        C: Classify<T, E> + Clone,
    {
        self.call.stream(with_target(open)).await
    }
}
