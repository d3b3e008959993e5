//! The layer for clients.

use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;
use tripline::Kind;

use super::exchange::{Answer, Side, Watchable, exchange};
use super::replay::{ForHttp, Replay};
use super::{Cloned, RequestBody, ResponseBody, ResponseFuture, Streamed};
use crate::call::Ended;
use crate::classify::{Redirects, learn, of_error};
use crate::http::exchange::{Protocol, injected_response};
use crate::http::response_body::BoxError;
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
    pub(super) policy: Policy,
    pub(super) replay: R,
}

impl ClientLayer {
    /// The layer for a client whose request bodies can be cloned.
    pub fn new(policy: Policy) -> Self {
        Self { policy, replay: Cloned }
    }
}

impl<B> ClientLayer<Streamed<B>> {
    /// The layer for a client whose request bodies cannot be cloned, such as tonic's `Channel`. A request
    /// that has a body is sent once. The body must be `Default`: box one that is not. A refusal or a timeout
    /// reaches a tonic caller with its proper code.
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
    pub(super) layer: ClientLayer<R, BOXED>,
    pub(super) inner: S,
}

/// The inner service's error: a `std::error::Error`, or with `BOXED` anything that converts to a box of one.
pub trait ServiceError<const BOXED: bool> {
    type Error: StdError + Send + 'static;

    fn into_error(self) -> Self::Error;
}

impl<E: StdError + Send + 'static> ServiceError<false> for E {
    type Error = E;

    fn into_error(self) -> E {
        self
    }
}

impl<E: Into<BoxError>> ServiceError<true> for E {
    type Error = AnyError;

    fn into_error(self) -> AnyError {
        AnyError::from(self.into())
    }
}

impl<S, R: ForHttp + Replay<B>, B: Send + 'static, C: Watchable, const BOXED: bool> Service<Request<B>>
    for ClientService<S, R, BOXED>
where
    S: Service<Request<B>, Response = Response<C>, Error: ServiceError<BOXED>, Future: Send>,
    S: Clone + Send + 'static,
{
    type Response = Response<ResponseBody<C>>;
    type Error = Error<<S::Error as ServiceError<BOXED>>::Error>;
    type Future = ResponseFuture<C, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let ClientLayer { policy, replay } = self.layer.clone();
        let side = Side {
            is_proxied: false,
            to_error: ServiceError::<BOXED>::into_error,
            judge_error: |error, policy| of_error(error, Kind::Transport, Redirects::Never, policy),
            end,
        };
        exchange(policy, self.inner.clone(), request, replay, side)
    }
}

fn end<C, E: StdError + 'static>(
    _: &Policy,
    mut ended: Ended<Answer<C>, E>,
    protocol: Protocol,
) -> Result<Answer<C>, Error<E>> {
    if let Ended::Failed { details, value: None } = &mut ended {
        // A server layer around this one knows no more of its error than `Display`.
        learn::<Error<E>, _>();
        if protocol != Protocol::Http {
            details.link_grpc_status();
        } else if let Some(response) = injected_response(&details.failure) {
            return Ok(response.map(ResponseBody::reply));
        }
    }
    ended.into_result()
}
