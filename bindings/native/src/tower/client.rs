//! The layer for clients.

use std::convert::identity;
use std::error::Error as StdError;
use std::fmt::Display;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;
use tripline::Outcome;

use super::{Cloned, Replay, RequestBody, ResponseBody, ResponseFuture, Side, Streamed, exchange};
use crate::http::{Redirects, of_chain, of_error};
use crate::{Error, Policy};

/// tower's `BoxError`, in a form that is a `std::error::Error` itself. It can be downcast in the same way.
pub type AnyError = Arc<dyn StdError + Send + Sync>;

/// Sends a client's requests under a policy. The caller gets the last response, whatever its status.
///
/// A request that could not connect is sent again whatever its method, so a layer that follows redirects
/// belongs outside this one. Around a service that fails with tower's `BoxError`, add
/// [`boxed_errors`](Self::boxed_errors).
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
pub struct ClientLayer<R = Cloned, const BOXED: bool = false> {
    policy: Policy,
    replay: R,
}

impl ClientLayer {
    /// The layer for a client whose request bodies can be cloned.
    pub fn new(policy: Policy) -> Self {
        Self { policy, replay: Cloned }
    }
}

impl<B> ClientLayer<Streamed<B>> {
    /// The layer for a client whose request bodies cannot be cloned, such as tonic's `Channel`. A request
    /// that has a body is sent once. The body must be `Default`: box one that is not.
    ///
    /// `new_body` makes such a body from any other: tonic's or axum's `Body::new`, or `BoxBody::new`.
    ///
    /// ```
    /// use tonic::{body::Body, transport::Channel};
    /// use tower::Layer;
    /// use tripline_native::Policy;
    /// use tripline_native::tower::{ClientLayer, ClientService, Streamed};
    ///
    /// fn protect(channel: Channel, policy: Policy) -> ClientService<Channel, Streamed<Body>> {
    ///     ClientLayer::streamed(policy, Body::new).layer(channel)
    /// }
    /// ```
    ///
    /// ```
    /// use http_body_util::{BodyExt, combinators::BoxBody};
    /// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
    /// use tower::{Layer, ServiceExt};
    /// use tripline_native::{Policy, tower::ClientLayer};
    ///
    /// async fn upload<B>(policy: Policy, request: http::Request<B>) -> bool
    /// where
    ///     B: http_body::Body<Data = bytes::Bytes, Error = std::io::Error> + Send + Sync + 'static,
    /// {
    ///     let hyper = Client::builder(TokioExecutor::new()).build_http();
    ///     let client = ClientLayer::streamed(policy, BoxBody::new).layer(hyper);
    ///     client.oneshot(request.map(BodyExt::boxed)).await.is_ok()
    /// }
    /// ```
    pub fn streamed(policy: Policy, new_body: fn(RequestBody<B>) -> B) -> Self {
        Self { policy, replay: Streamed(new_body) }
    }
}

impl<R> ClientLayer<R> {
    /// Takes a service that fails with a `BoxError`, as do tower's `Buffer`, `Balance` and `Timeout`. The
    /// layer's error is then an `Error<AnyError>`.
    pub fn boxed_errors(self) -> ClientLayer<R, true> {
        ClientLayer { policy: self.policy, replay: self.replay }
    }
}

impl<S, R: Clone, const BOXED: bool> Layer<S> for ClientLayer<R, BOXED> {
    type Service = ClientService<S, R, BOXED>;

    fn layer(&self, inner: S) -> Self::Service {
        ClientService { layer: self.clone(), inner }
    }
}

/// A client inside a [`ClientLayer`].
#[derive(Clone, Debug)]
pub struct ClientService<S, R = Cloned, const BOXED: bool = false> {
    layer: ClientLayer<R, BOXED>,
    inner: S,
}

impl<S, R, const BOXED: bool> ClientService<S, R, BOXED> {
    fn send<B: Send + 'static, C: 'static, E: Display + Send + 'static>(
        &self,
        request: Request<B>,
        to_error: fn(S::Error) -> E,
        of_error: fn(&E) -> Outcome<'static>,
    ) -> ResponseFuture<C, Error<E>>
    where
        S: Service<Request<B>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
        R: Replay<B>,
    {
        let (policy, inner) = (self.layer.policy.clone(), self.inner.clone());
        let side = Side { is_proxied: false, to_body: self.layer.replay.restore(), to_error, of_error };
        exchange::<R, _, _, _, _, _, _>(policy, inner, request, side, |_, ended, _| ended.into_result())
    }
}

impl<S, R, B: Send + 'static, C: 'static> Service<Request<B>> for ClientService<S, R>
where
    S: Service<Request<B>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
    S::Error: StdError + Send + 'static,
    R: Replay<B>,
{
    type Response = Response<ResponseBody<C>>;
    type Error = Error<S::Error>;
    type Future = ResponseFuture<C, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.send(request, identity, |error| of_error(error, Redirects::Never))
    }
}

impl<S, R, B: Send + 'static, C: 'static> Service<Request<B>> for ClientService<S, R, true>
where
    S: Service<Request<B>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<Box<dyn StdError + Send + Sync>>,
    R: Replay<B>,
{
    type Response = Response<ResponseBody<C>>;
    type Error = Error<AnyError>;
    type Future = ResponseFuture<C, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.send(request, |error| AnyError::from(error.into()), |error| of_chain(&**error, Redirects::Never))
    }
}
