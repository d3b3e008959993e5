//! How a request's body is copied for another attempt, or else watched while it is sent once.

use bytes::Bytes;
use http_body::Body;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{Empty, Full};

use super::RequestBody;

/// Clones a request's body for another attempt. The body must be `Clone`, as `Full<Bytes>` and `String` are.
#[derive(Clone, Copy, Debug)]
pub struct Cloned;

/// Sends a body once, unless it is empty. The body must be `Default`, as those of tonic and axum are.
#[derive(Debug)]
pub struct Streamed<B>(pub(super) fn(RequestBody<B>) -> B);

impl<B> Clone for Streamed<B> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

/// A kind of layer that takes HTTP requests.
pub trait ForHttp {}

impl ForHttp for Cloned {}
impl<B> ForHttp for Streamed<B> {}

pub trait Replay<B>: Clone + Send + 'static {
    fn can_copy(body: &B) -> bool;
    fn copy(body: &B) -> B;
    /// Gives a watched body the type that the inner service takes.
    fn restore(&self, body: RequestBody<B>) -> B;
}

impl<B: Clone> Replay<B> for Cloned {
    fn can_copy(_: &B) -> bool {
        true
    }

    fn copy(body: &B) -> B {
        body.clone()
    }

    fn restore(&self, body: RequestBody<B>) -> B {
        body.into_inner()
    }
}

impl<B: Body + Default + 'static> Replay<B> for Streamed<B> {
    fn can_copy(body: &B) -> bool {
        body.is_end_stream()
    }

    fn copy(_: &B) -> B {
        B::default()
    }

    fn restore(&self, body: RequestBody<B>) -> B {
        self.0(body)
    }
}

/// A request body that [`ServerLayer`](super::ServerLayer) can watch and pass on with its type unchanged.
///
/// The bodies of axum and tonic are such bodies. Box any other: `request.map(BodyExt::boxed)`.
pub trait ServerBody: Body + Default + Send + 'static {
    /// A body of this type that reads from `watched`.
    fn wrap(watched: RequestBody<Self>) -> Self;
}

impl ServerBody for axum_core::body::Body {
    fn wrap(watched: RequestBody<Self>) -> Self {
        Self::new(watched)
    }
}

impl ServerBody for tonic::body::Body {
    fn wrap(watched: RequestBody<Self>) -> Self {
        Self::new(watched)
    }
}

impl<E: 'static> ServerBody for BoxBody<Bytes, E> {
    fn wrap(watched: RequestBody<Self>) -> Self {
        Self::new(watched)
    }
}

impl<E: 'static> ServerBody for UnsyncBoxBody<Bytes, E> {
    fn wrap(watched: RequestBody<Self>) -> Self {
        Self::new(watched)
    }
}

/// A body that is in memory keeps nobody waiting, so it needs no watch.
macro_rules! bodies_in_memory {
    ($($body:ty),*) => {$(
        impl ServerBody for $body {
            fn wrap(watched: RequestBody<Self>) -> Self {
                watched.into_inner()
            }
        }
    )*};
}

bodies_in_memory!(String, Full<Bytes>, Empty<Bytes>);
