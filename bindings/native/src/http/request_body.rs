//! A request's streamed body, which tells an [`UploadTimer`] when it keeps its attempt waiting.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http_body::{Body, Frame, SizeHint};

use crate::Policy;
use crate::call::UploadTimer;
use crate::time::Clock;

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
    pub(crate) fn new(inner: B, timer: &Arc<UploadTimer>, policy: &Policy) -> Self {
        Self { inner, watch: Some(Watch { timer: Arc::clone(timer), clock: policy.shared.clock.clone() }) }
    }

    #[cfg(feature = "tower")]
    pub(crate) fn into_inner(self) -> B {
        self.inner
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.timer.stop(&self.clock);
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
        if let Some(Watch { timer, clock }) = this.watch {
            match &polled {
                Poll::Pending => timer.note_wait(clock),
                Poll::Ready(frame) => timer.note_frame(matches!(frame, Some(Err(_))), clock),
            }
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
