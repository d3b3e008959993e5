//! The layer for clients.

use std::error::Error as StdError;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::{Cloned, Replay, ResponseBody, ResponseFuture, Side, Streamed, exchange};
use crate::{Error, Policy};

/// Sends a client's requests under a policy. The caller gets the last response, whatever its status.
///
/// A request that could not connect is sent again whatever its method, so a layer that follows redirects
/// belongs outside this one. The inner error must be a `std::error::Error`: map a `BoxError` to an `Arc`.
///
/// ```
/// use http_body_util::Full;
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use tower::Layer;
/// use tripline_native::{Policy, Preset, tower::ClientLayer};
///
/// let hyper = Client::builder(TokioExecutor::new()).build_http::<Full<bytes::Bytes>>();
/// let client = ClientLayer::new(Policy::new("flights", Preset::Standard)?).layer(hyper);
/// # Ok::<(), tripline_native::SettingsError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ClientLayer<R = Cloned> {
    policy: Policy,
    replay: R,
}

impl ClientLayer {
    /// The layer for a client whose request bodies can be cloned.
    pub fn new(policy: Policy) -> Self {
        Self { policy, replay: Cloned }
    }
}

impl ClientLayer<Streamed> {
    /// The layer for a client whose request bodies cannot be cloned, such as tonic's `Channel`. A request
    /// that has a body is sent once.
    pub fn streamed(policy: Policy) -> Self {
        Self { policy, replay: Streamed }
    }
}

impl<R> ClientLayer<R> {
    /// The layer for a client whose request bodies `replay` knows how to copy.
    pub fn with_replay(policy: Policy, replay: R) -> Self {
        Self { policy, replay }
    }
}

impl<S, R: Clone> Layer<S> for ClientLayer<R> {
    type Service = ClientService<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        ClientService { layer: Self { policy: self.policy.clone(), replay: self.replay.clone() }, inner }
    }
}

/// A client inside a [`ClientLayer`].
#[derive(Clone, Debug)]
pub struct ClientService<S, R = Cloned> {
    layer: ClientLayer<R>,
    inner: S,
}

impl<S, R, B, C> Service<Request<B>> for ClientService<S, R>
where
    S: Service<Request<B>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
    S::Error: StdError + Send + 'static,
    R: Replay<B> + 'static,
    B: Send + 'static,
    C: 'static,
{
    type Response = Response<ResponseBody<C>>;
    type Error = Error<S::Error>;
    type Future = ResponseFuture<C, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (policy, inner) = (self.layer.policy.clone(), self.inner.clone());
        Box::pin(
            async move { exchange::<R, _, _, _>(&policy, inner, request, Side::Client).await.into_result() },
        )
    }
}
