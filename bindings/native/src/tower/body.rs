//! The body of a response that has passed a policy.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tripline::{Kind, Outcome};

use super::grpc_status;
use crate::flight::Unjudged;
use crate::http::of_response;

pin_project_lite::pin_project! {
    /// The inner service's body, unchanged, or that of the policy's own reply.
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        reply: Bytes,
        // A gRPC call, until its trailers come.
        call: Option<Box<Unjudged>>,
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn new(inner: B) -> Self {
        Self { inner: Some(inner), ..Self::default() }
    }

    pub(super) fn reply(text: String) -> Self {
        Self { reply: text.into(), ..Self::default() }
    }

    pub(super) fn judge_at_end(&mut self, call: Unjudged) {
        self.call = Some(Box::new(call));
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { inner: None, reply: Bytes::new(), call: None }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(inner) = this.inner.as_pin_mut() else {
            let reply = std::mem::take(this.reply);
            return Poll::Ready((!reply.is_empty()).then(|| Ok(Frame::data(reply))));
        };
        let next = ready!(inner.poll_frame(cx));
        let frame = next.as_ref().and_then(|frame| frame.as_ref().ok());
        if let Some(call) = this.call.take_if(|_| !frame.is_some_and(Frame::is_data)) {
            let outcome = match frame.and_then(Frame::trailers_ref) {
                Some(trailers) => of_response(call.policy(), grpc_status(trailers), trailers),
                None => Outcome::of(Kind::Transport),
            };
            call.finish(outcome);
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.reply.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or(SizeHint::with_exact(self.reply.len() as u64), B::size_hint)
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
