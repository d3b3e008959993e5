//! The body of a response that has passed a policy. The call lasts until it ends.

use std::collections::VecDeque;
use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, io};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tripline::{Kind, Outcome};

use super::exchange::Protocol;
use crate::Error;
use crate::call::BodyWatch;
use crate::classify::{Cause, Redirects, learn, of_error};

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;
type Next = Option<Result<Frame<Bytes>, BoxError>>;

/// Bounds the memory, and the time in one poll, for a body of tiny or empty frames.
const MAX_FRAMES_AHEAD: usize = 1_024;

/// The inner service's body, or that of the policy's own reply. If the body stalls, its error is the policy's
/// `Error::<io::Error>::Timeout`.
pub struct ResponseBody<B>(Source<B>);

enum Source<B> {
    Reply(Bytes),
    #[cfg_attr(not(feature = "tower"), allow(dead_code))]
    Unwatched(Pin<Box<B>>),
    /// It is shared with the task that reads ahead.
    Watched(Arc<Mutex<Watched<B>>>),
}

struct Watched<B> {
    /// `None` once it has ended.
    inner: Option<Pin<Box<B>>>,
    watch: Option<BodyWatch>,
    protocol: Protocol,
    ahead: VecDeque<Result<Frame<Bytes>, BoxError>>,
    bytes_ahead: usize,
    has_reader: bool,
    /// The bytes that the reader has yet to get, if the body stated its length.
    unread: Option<u64>,
}

#[cfg(feature = "tower")]
impl<B> ResponseBody<B> {
    pub(crate) fn new(inner: B) -> Self {
        Self(Source::Unwatched(Box::pin(inner)))
    }

    pub(crate) fn reply(text: String) -> Self {
        Self(Source::Reply(text.into()))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> ResponseBody<B> {
    /// Makes the end of this body, if it is the inner service's, the end of the call.
    #[cfg(feature = "tower")]
    pub(crate) fn watch(self, watch: BodyWatch, protocol: Protocol) -> Self {
        match self.0 {
            Source::Unwatched(inner) => Self::watched(inner, watch, protocol),
            other => Self(other),
        }
    }

    /// A body whose end is the end of the call.
    pub(crate) fn watched(inner: Pin<Box<B>>, watch: BodyWatch, protocol: Protocol) -> Self {
        let mut watched = Watched {
            unread: inner.size_hint().exact(),
            inner: Some(inner),
            watch: Some(watch),
            protocol,
            ahead: VecDeque::new(),
            bytes_ahead: 0,
            has_reader: false,
        };
        // Most small bodies came with their headers, and end here with no task or timer.
        watched.read_ahead(&mut Context::from_waker(Waker::noop()), Watched::poll_inner);

        let watched = Arc::new(Mutex::new(watched));
        if let Some(watch) = &mut watched.lock().watch {
            let body = Arc::downgrade(&watched);
            watch.watch_unread(move |cx| {
                if let Some(body) = body.upgrade() {
                    body.lock().read_ahead(cx, Watched::poll_until_stall);
                }
            });
        }
        Self(Source::Watched(watched))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Watched<B> {
    fn poll_for_reader(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        self.has_reader = true;
        let next = match self.ahead.pop_front() {
            Some(frame) => {
                self.watch.iter().for_each(BodyWatch::note_progress);
                Some(frame)
            }
            None => ready!(self.poll_until_stall(cx)),
        };
        if let (Some(unread), Some(frame)) = (&mut self.unread, &next) {
            *unread = unread.saturating_sub(data_length(frame) as u64);
        }
        Poll::Ready(next)
    }

    /// Takes in a small body as it arrives, so that its call ends whether or not anybody reads it.
    fn read_ahead(&mut self, cx: &mut Context<'_>, poll: fn(&mut Self, &mut Context<'_>) -> Poll<Next>) {
        while !self.has_reader
            && self.bytes_ahead <= tripline::host::Body::SMALL_BYTES
            && self.ahead.len() < MAX_FRAMES_AHEAD
            && let Poll::Ready(Some(frame)) = poll(self, cx)
        {
            self.bytes_ahead += data_length(&frame);
            self.ahead.push_back(frame);
        }
    }

    fn poll_until_stall(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if let Poll::Ready(next) = self.poll_inner(cx) {
            return Poll::Ready(next);
        }
        let mut stall = ready!(self.watch.as_mut().map_or(Poll::Pending, |watch| watch.poll_stall(cx)));
        self.inner = None;
        self.watch = None;
        // Clients such as reqwest know a timeout by this cause.
        stall.cause =
            Some(io::Error::new(io::ErrorKind::TimedOut, "the upstream sent nothing for the idle time"));
        learn::<io::Error, _>();
        #[cfg(feature = "tower")]
        if self.protocol != Protocol::Http {
            stall.link_grpc_status();
        }
        Poll::Ready(Some(Err(Error::new(stall).into())))
    }

    fn poll_inner(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let Some(inner) = &mut self.inner else { return Poll::Ready(None) };
        let next = ready!(inner.as_mut().poll_frame(cx)).map(|frame| frame.map_err(Into::into));
        if matches!(&next, Some(Ok(frame)) if frame.is_data()) && !inner.is_end_stream() {
            self.watch.iter().for_each(BodyWatch::note_progress);
        } else {
            self.inner = None;
            self.finish(&next);
        }
        Poll::Ready(next)
    }

    fn finish(&mut self, last: &Next) {
        let Some(watch) = self.watch.take() else { return };
        let trailers = last.as_ref().and_then(|frame| frame.as_ref().ok()?.trailers_ref());
        match (last, trailers) {
            (Some(Err(error)), _) => {
                learn::<BoxError, _>();
                watch.finish(
                    |policy| of_error(error, Kind::Transport, Redirects::ByClient, policy),
                    &Cause(error),
                );
            }
            (_, Some(trailers)) => watch.finish(|policy| self.protocol.judge_trailers(policy, trailers), &""),
            _ if self.protocol == Protocol::Http => watch.finish(|_| Outcome::success(), &""),
            _ => watch.finish(|_| Outcome::of(Kind::Transport), &"the stream ended with no gRPC status"),
        }
    }
}

fn data_length(frame: &Result<Frame<Bytes>, BoxError>) -> usize {
    frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len)
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        match &mut self.get_mut().0 {
            Source::Reply(text) => {
                Poll::Ready((!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))))
            }
            Source::Unwatched(inner) => inner.as_mut().poll_frame(cx).map_err(Into::into),
            Source::Watched(watched) => watched.lock().poll_for_reader(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Reply(text) => text.is_empty(),
            Source::Unwatched(inner) => inner.is_end_stream(),
            Source::Watched(watched) => {
                let watched = watched.lock();
                watched.inner.is_none() && watched.ahead.is_empty()
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Reply(text) => SizeHint::with_exact(text.len() as u64),
            Source::Unwatched(inner) => inner.size_hint(),
            Source::Watched(watched) => {
                watched.lock().unread.map_or_else(SizeHint::new, SizeHint::with_exact)
            }
        }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self(Source::Reply(Bytes::new()))
    }
}

impl<B> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
