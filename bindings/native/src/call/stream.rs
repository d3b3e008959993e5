//! A policy over a `Stream`: retried until its first item, and watched until its last.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem::replace;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};
use tripline::Outcome;
use tripline::host::Body;

use super::ActiveCall;
use super::drive::{Judge, drive};
use super::ending::Ended;
use super::watch::BodyWatch;
use crate::classify::{Cause, learn};
use crate::{Attempt, Call, Classify, Error, Policy, Standard, WorkError};

impl Policy {
    /// Opens a stream under the policy, and waits for its first item.
    ///
    /// Until that item, the attempt's timeout applies and `open` is retried. After it, nothing is sent again.
    /// The call holds its bulkhead slot until the stream ends or is dropped. An `Err` item ends the stream, and
    /// so does silence for `timeLimiter.idleTimeout`. Either is one failure.
    ///
    /// ```
    /// use futures::{StreamExt, stream};
    /// use tripline_native::{Policy, Preset};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let policy = Policy::new("completions", Preset::Standard)?;
    /// let mut words = policy.stream(|_| async { std::io::Result::Ok(stream::iter(["to", "be"].map(Ok))) }).await?;
    /// while let Some(word) = words.next().await {
    ///     println!("{}", word?);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn stream<'a, S, T: 'static, E: WorkError<Form>, F, Form>(
        &'a self,
        open: impl FnMut(Attempt<'a>) -> F,
    ) -> Result<PolicyStream<S, T, E>, Error<E>>
    where
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
    {
        self.call().stream(open).await
    }
}

impl<'a, C> Call<'a, C> {
    /// See [`Policy::stream`]. The classifier judges the first item, and any error.
    pub async fn stream<S, T, E: WorkError<Form>, F, Form>(
        self,
        mut open: impl FnMut(Attempt<'a>) -> F,
    ) -> Result<PolicyStream<S, T, E, C>, Error<E>>
    where
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        C: Classify<T, E> + Clone,
    {
        learn::<E, Form>();
        let Self { policy, options, classifier } = self;
        let until_first_item = |attempt| {
            let opening = open(attempt);
            async move {
                let mut items = Box::pin(opening.await?);
                let first = poll_fn(|cx| items.as_mut().poll_next(cx)).await.transpose()?;
                Ok(Opened { rest: first.is_some().then_some(items), first, watch: None })
            }
        };
        let judge = ByFirstItem(classifier.clone());
        let opened =
            drive(ActiveCall::new(policy, options, None), until_first_item, judge, Ended::into_result)
                .await?;
        Ok(PolicyStream { opened, classifier, error: PhantomData })
    }
}

struct Opened<S, T> {
    first: Option<T>,
    /// `None` once the stream has ended.
    rest: Option<Pin<Box<S>>>,
    watch: Option<BodyWatch>,
}

struct ByFirstItem<C>(C);

impl<S, T, E, C: Classify<T, E>> Judge<Opened<S, T>, E> for ByFirstItem<C> {
    fn judge(&self, result: &mut Result<Opened<S, T>, E>, policy: &Policy) -> Outcome<'static> {
        // A classifier takes a `Result` of the item, so the item is taken out for it and then put back.
        let (item, rest) = match replace(result, Ok(Opened { first: None, rest: None, watch: None })) {
            Ok(Opened { first: None, .. }) => return Outcome::success(),
            Ok(Opened { first: Some(first), rest, .. }) => (Ok(first), rest),
            Err(error) => (Err(error), None),
        };
        let outcome = self.0.classify(&item, policy);
        *result = item.map(|first| Opened { first: Some(first), rest, watch: None });
        outcome
    }

    fn body(&self, opened: &Opened<S, T>) -> Option<Body> {
        opened.rest.is_some().then_some(Body::Items)
    }

    fn watch(&self, opened: Opened<S, T>, mut watch: BodyWatch) -> Opened<S, T> {
        watch.watch_unread(|_| ());
        Opened { watch: Some(watch), ..opened }
    }
}

/// The items of a stream that a policy watches; see [`Policy::stream`]. Dropping it ends the call.
#[must_use = "dropping the stream ends its call"]
pub struct PolicyStream<S, T, E, C = Standard> {
    opened: Opened<S, T>,
    classifier: C,
    error: PhantomData<fn() -> E>,
}

// The inner stream is boxed, and no other field is ever pinned.
impl<S, T, E, C> Unpin for PolicyStream<S, T, E, C> {}

impl<S, T, E, C> Stream for PolicyStream<S, T, E, C>
where
    S: Stream<Item = Result<T, E>>,
    E: fmt::Display + 'static,
    C: Classify<T, E>,
{
    type Item = Result<T, Error<E>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { opened: Opened { first, rest, watch }, classifier, .. } = self.get_mut();
        let polled = match (first.take(), rest.as_mut()) {
            (Some(first), _) => Poll::Ready(Some(Ok(first))),
            (None, Some(items)) => items.as_mut().poll_next(cx),
            (None, None) => return Poll::Ready(None),
        };
        match polled {
            Poll::Ready(Some(Ok(item))) => {
                watch.iter().for_each(BodyWatch::note_progress);
                Poll::Ready(Some(Ok(item)))
            }
            Poll::Ready(last) => {
                *rest = None;
                match (watch.take(), &last) {
                    (Some(watch), Some(item @ Err(error))) => {
                        watch.finish(|policy| classifier.classify(item, policy), &Cause(error));
                    }
                    (Some(watch), _) => watch.finish(|_| Outcome::success(), &""),
                    (None, _) => {}
                }
                Poll::Ready(last.map(|item| item.map_err(Error::Inner)))
            }
            Poll::Pending => {
                let stall = ready!(watch.as_mut().map_or(Poll::Pending, |watch| watch.poll_stall(cx)));
                *rest = None;
                *watch = None;
                Poll::Ready(Some(Err(Error::new(stall))))
            }
        }
    }
}

impl<S, T, E, C> FusedStream for PolicyStream<S, T, E, C>
where
    Self: Stream,
{
    fn is_terminated(&self) -> bool {
        self.opened.first.is_none() && self.opened.rest.is_none()
    }
}

impl<S, T, E, C> fmt::Debug for PolicyStream<S, T, E, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyStream").finish_non_exhaustive()
    }
}
