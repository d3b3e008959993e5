//! Work that goes on after its attempt has timed out, as `cancelRunningFuture: false` asks.

use std::cell::Cell;
use std::sync::Arc;

use tripline::OneLine;
use tripline::host::TimedOutSlot;

use crate::Policy;

/// Frees the bulkhead slot of an attempt, if it has one, when the last of its work has ended.
struct KeptSlot(Policy, Option<TimedOutSlot>);

impl Drop for KeptSlot {
    fn drop(&mut self) {
        if let Some(slot) = self.1 {
            self.0.release(slot);
        }
    }
}

/// The chance for work to go on as a task, in the slot of its attempt.
struct Offer {
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    slot: Arc<KeptSlot>,
    is_taken: bool,
}

thread_local! {
    /// Set while this thread drops an attempt, so that detachable work finds it however deep inside it is.
    static OFFER: Cell<Option<Offer>> = const { Cell::new(None) };
}

/// Runs `drop_attempt`, and spawns whatever [`detachable`] work that drops.
#[cold]
pub(crate) fn let_go_on(policy: &Policy, slot: Option<TimedOutSlot>, drop_attempt: impl FnOnce()) {
    /// Withdraws the offer even if a destructor panics.
    struct Restore(Option<Offer>);

    impl Drop for Restore {
        fn drop(&mut self) {
            OFFER.set(self.0.take());
        }
    }

    let slot = Arc::new(KeptSlot(policy.clone(), slot));
    let _restore = Restore(OFFER.replace(Some(Offer { slot, is_taken: false })));
    drop_attempt();
    if OFFER.take().is_none_or(|offer| !offer.is_taken) {
        let advice =
            "work that timed out was dropped despite cancelRunningFuture: false; wrap it in `detachable`";
        tracing::warn!(target: "tripline", policy = policy.name(), "{}: {advice}", OneLine(policy.name()));
    }
}

#[cfg(feature = "tokio")]
pub(super) mod task {
    use std::pin::Pin;
    use std::task::{Context, Poll, ready};

    use super::{Arc, Cell, OFFER, Offer};

    /// Lets `future` run on as a task of its own if its attempt times out under `cancelRunningFuture: false`. It
    /// keeps its bulkhead slot until it ends, for 60 seconds at most. If it succeeds before the retry starts, the
    /// caller gets its value.
    ///
    /// Other work may borrow from its caller, and so is dropped whatever the settings say. This is dropped too if
    /// the setting is `true`, if the call is cancelled, or if it loses to its hedge. The tower layers use it by
    /// themselves.
    ///
    /// ```
    /// use std::{io, time::Duration};
    /// use tripline_native::{Policy, Settings, detachable, settings::TimeLimiter};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let policy = Policy::new("ledger", Settings::new().time_limiter(TimeLimiter::new().cancel_running_future(false))).unwrap();
    /// let (sender, mut committed) = tokio::sync::mpsc::channel(1);
    /// let result = policy.execute(|_| {
    ///     let sender = sender.clone();
    ///     detachable(async move {
    ///         tokio::time::sleep(Duration::from_secs(5)).await;
    ///         sender.send("entry 7").await.map_err(io::Error::other)
    ///     })
    /// });
    ///
    /// assert!(result.await.is_err());
    /// assert_eq!(committed.recv().await, Some("entry 7"));
    /// # }
    /// ```
    pub fn detachable<F: Future + Send + 'static>(
        future: F,
    ) -> impl Future<Output = F::Output> + Send + 'static {
        Detachable(Some(Box::pin(future)))
    }

    /// `None` once it has ended.
    struct Detachable<F: Future + Send + 'static>(Option<Pin<Box<F>>>);

    impl<F: Future + Send + 'static> Future for Detachable<F> {
        type Output = F::Output;

        fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
            let output =
                ready!(self.0.as_mut().expect("a future is not polled after its end").as_mut().poll(cx));
            self.0 = None;
            Poll::Ready(output)
        }
    }

    impl<F: Future + Send + 'static> Drop for Detachable<F> {
        fn drop(&mut self) {
            if let Some(future) = self.0.take()
                && let Ok(runtime) = tokio::runtime::Handle::try_current()
                && let Ok(Some(Offer { slot, .. })) = OFFER.try_with(Cell::take)
            {
                OFFER.set(Some(Offer { slot: Arc::clone(&slot), is_taken: true }));
                runtime.spawn(async move {
                    let _slot = slot;
                    future.await;
                });
            }
        }
    }
}
