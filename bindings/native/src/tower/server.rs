//! The layer for servers.

use std::convert::identity;
use std::fmt::Display;
use std::task::{Context, Poll};

use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;
use tripline::http::Reply;
use tripline::{Failure, Kind, Outcome};

use super::{RequestBody, ResponseBody, ResponseFuture, Side, Streamed, exchange};
use crate::classify::{name_of, of_nested};
use crate::ending::Ended;
use crate::{Details, Policy};

/// Runs a server's handlers under a policy, and answers for them as the Envoy filter does.
///
/// A refusal or a timeout becomes a 503, 429 or 504 with `Retry-After` where that is known, the code in
/// `x-tripline-error` and an `application/problem+json` body; for a gRPC caller, the matching status. If the
/// policy has a `fallback`, that is served for every failure instead. A request with a body is handled once.
///
/// The inner service is given a [`RequestBody`], which axum's routes and tonic's services take as they do any body.
///
/// ```
/// use axum::{Router, routing::get};
/// use tripline_native::{Policy, Settings, settings::Bulkhead, tower::ServerLayer};
///
/// let policy = Policy::new("inbound", Settings::new().bulkhead(Bulkhead::new().max_concurrent_calls(100)))?;
/// let app: Router = Router::new().route("/", get(async || "hello")).layer(ServerLayer::new(policy));
/// # Ok::<(), tripline_native::SettingsError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ServerLayer {
    policy: Policy,
}

impl ServerLayer {
    /// The layer for `policy`.
    pub fn new(policy: Policy) -> Self {
        Self { policy }
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = ServerService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ServerService { policy: self.policy.clone(), inner }
    }
}

/// A handler inside a [`ServerLayer`].
#[derive(Clone, Debug)]
pub struct ServerService<S> {
    policy: Policy,
    inner: S,
}

impl<S, B, C> Service<Request<B>> for ServerService<S>
where
    S: Service<Request<RequestBody<B>>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
    S::Error: Display + Send + 'static,
    B: Body + Default + Send + 'static,
    C: 'static,
{
    type Response = Response<ResponseBody<C>>;
    type Error = S::Error;
    type Future = ResponseFuture<C, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (policy, inner) = (self.policy.clone(), self.inner.clone());
        let end = |policy: &Policy, ended, is_grpc_call| match ended {
            Ended::Served(result) => result,
            Ended::Failed { details: Details { failure, .. }, value } => {
                Ok(answer(policy, &failure, value, is_grpc_call))
            }
        };
        let side = Side { is_proxied: true, to_body: identity, to_error: identity, of_error };
        exchange::<Streamed<B>, _, _, _, _, _, _>(policy, inner, request, side, end)
    }
}

/// Whatever the error says, the handler may have done anything before it.
fn of_error<E: Display>(error: &E) -> Outcome<'static> {
    Outcome { error_name: name_of::<E>(), ..of_nested(error).unwrap_or(Outcome::of(Kind::Transport)) }
}

fn answer<C>(
    policy: &Policy,
    failure: &Failure,
    last_response: Option<Response<ResponseBody<C>>>,
    is_grpc_call: bool,
) -> Response<ResponseBody<C>> {
    let settings = policy.settings();
    if settings.fallback_for(is_grpc_call).is_some() {
        policy.fallback_started(failure.code);
        policy.fallback_ended(true);
    } else if let Some(response) = last_response {
        return response;
    }
    let reply = Reply::to_failure(&settings, policy.name(), failure, is_grpc_call);
    let mut response = Response::new(ResponseBody::reply(reply.body));
    // The core has checked the status and the headers.
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    let headers = reply.headers.into_iter();
    response.headers_mut().extend(
        headers.filter_map(|(name, value)| {
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
        }),
    );
    response
}
