//! The body that feeds an [`UploadTimer`].

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http_body::{Body, Frame, SizeHint};

use super::{UploadTimer, Waits};
use crate::Policy;
use crate::clock::Clock;

pin_project_lite::pin_project! {
    /// A request's body, unchanged. The policy does not hold the wait for it against the upstream.
    #[derive(Default)]
    pub struct RequestBody<B> {
        #[pin]
        inner: B,
        watch: Option<Watch>,
    }
}

struct Watch {
    timer: Arc<UploadTimer>,
    clock: Clock,
}

impl<B> RequestBody<B> {
    pub(crate) fn new(inner: B, timer: Option<&Arc<UploadTimer>>, policy: &Policy) -> Self {
        let watch = timer.map(|timer| Watch { timer: Arc::clone(timer), clock: policy.shared.clock.clone() });
        Self { inner, watch }
    }

    #[cfg(feature = "tower")]
    pub(crate) fn into_inner(self) -> B {
        self.inner
    }
}

impl Watch {
    fn note<T, E>(&self, polled: &Poll<Option<Result<T, E>>>) {
        let mut waits = self.timer.0.lock();
        waits.is_waiting = polled.is_pending();
        waits.has_broken |= matches!(polled, Poll::Ready(Some(Err(_))));
        if waits.is_waiting {
            waits.since.get_or_insert_with(|| self.clock.now());
        } else {
            self.end_wait(&mut waits);
        }
    }

    fn end_wait(&self, waits: &mut Waits) {
        if let Some(since) = waits.since.take() {
            waits.ended += self.clock.now() - since;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.end_wait(&mut self.timer.0.lock());
    }
}

impl<B: Body> Body for RequestBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let polled = this.inner.poll_frame(cx);
        if let Some(watch) = this.watch {
            watch.note(&polled);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl<B> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}
