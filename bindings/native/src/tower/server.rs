//! The layer for servers.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;
use tripline::http::Reply;
use tripline::{Kind, Outcome, Priority, SettingsError};

use super::exchange::{Answer, Side, Watchable, exchange};
use super::{ResponseBody, ResponseFuture, ServerBody, Streamed};
use crate::call::Ended;
use crate::classify::{Redirects, of_error};
use crate::http::exchange::{Protocol, injected_response};
use crate::http::reply::to_response;
use crate::http::response_body::BoxError;
use crate::{Policy, Registry};

type ByRequest<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

/// Runs a server's handlers under a policy, and answers for them as the Envoy filter does.
///
/// A refusal or a timeout becomes a 503, 429 or 504 with `Retry-After` where that is known, the code in
/// `x-tripline-error` and an `application/problem+json` body. A gRPC caller gets the matching status. If the
/// policy has a `fallback`, that is served for every failure instead. A request with a body is handled once.
///
/// ```
/// use axum::{Router, routing::get};
/// use tripline_native::{Policy, Settings, settings::Bulkhead, tower::ServerLayer};
///
/// let policy = Policy::new("inbound", Settings::new().bulkhead(Bulkhead::new().max_concurrent_calls(100)))?;
/// let app: Router = Router::new().route("/", get(async || "hello")).layer(ServerLayer::new(policy));
/// # Ok::<(), tripline_native::SettingsError>(())
/// ```
#[derive(Clone)]
pub struct ServerLayer {
    policy: Policy,
    keyed: Option<ByRequest<Option<Policy>>>,
    priority: Option<ByRequest<Priority>>,
}

impl ServerLayer {
    /// The layer for `policy`.
    pub fn new(policy: Policy) -> Self {
        Self { policy, keyed: None, priority: None }
    }

    /// The layer for the registry's policy `name`, with a state of its own for each key that `key` finds in a
    /// request. Requests with no key share one state.
    ///
    /// ```
    /// use tripline_native::{Preset, Registry, config::Config, tower::ServerLayer};
    ///
    /// let registry = Registry::new(Config::from_settings([("api", Preset::Standard.into())])?);
    /// let layer = ServerLayer::keyed(&registry, "api", |request| {
    ///     Some(request.headers.get("x-tenant")?.to_str().ok()?.to_owned())
    /// })?;
    /// # Ok::<(), tripline_native::SettingsError>(())
    /// ```
    pub fn keyed(
        registry: &Registry,
        name: &str,
        key: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Result<Self, SettingsError> {
        let shared = Self::new(registry.get(name)?);
        let registry = registry.clone();
        let name = name.to_owned();
        Ok(Self { keyed: Some(Arc::new(move |head| registry.get_keyed(&name, &key(head)?).ok())), ..shared })
    }

    /// Gives each request the priority that `priority` chooses for it.
    #[must_use]
    pub fn priority(self, priority: impl Fn(&Parts) -> Priority + Send + Sync + 'static) -> Self {
        Self { priority: Some(Arc::new(priority)), ..self }
    }
}

impl fmt::Debug for ServerLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerLayer").field("policy", &self.policy).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = ServerService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ServerService { layer: self.clone(), inner }
    }
}

/// A handler inside a [`ServerLayer`].
#[derive(Clone, Debug)]
pub struct ServerService<S> {
    layer: ServerLayer,
    inner: S,
}

impl<S, B: ServerBody, C: Watchable> Service<Request<B>> for ServerService<S>
where
    S: Service<Request<B>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
    S::Error: Display + Send + 'static,
{
    type Response = Response<ResponseBody<C>>;
    type Error = S::Error;
    type Future = ResponseFuture<C, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let ServerLayer { policy, keyed, priority } = &self.layer;
        let (mut head, body) = request.into_parts();
        let policy = keyed.as_ref().and_then(|keyed| keyed(&head)).unwrap_or_else(|| policy.clone());
        if let Some(priority) = priority {
            head.extensions.insert(priority(&head));
        }
        let side = Side { is_proxied: true, to_error: HandlerError, judge_error, end };
        exchange(policy, self.inner.clone(), Request::from_parts(head, body), Streamed(B::wrap), side)
    }
}

/// The inner service's error, which need only implement `Display`.
struct HandlerError<E>(E);

impl<E: Display> Display for HandlerError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<E: Display + 'static> crate::WorkError for HandlerError<E> {}

/// Only a nested policy's error is believed. Whatever another says, the handler may have done anything before it.
fn judge_error<E: 'static>(HandlerError(error): &HandlerError<E>, policy: &Policy) -> Outcome<'static> {
    crate::classify::learn::<BoxError, _>();
    let outcome = of_error(error, Kind::Transport, Redirects::ByClient, policy);
    if outcome.nested.is_some() {
        return outcome;
    }
    Outcome { error_name: outcome.error_name, ..Outcome::of(Kind::Transport) }
}

fn end<C, E>(
    policy: &Policy,
    ended: Ended<Answer<C>, HandlerError<E>>,
    protocol: Protocol,
) -> Result<Answer<C>, E> {
    let (failure, last_response) = match ended {
        Ended::Served(result) => return result.map_err(|HandlerError(error)| error),
        Ended::Failed { details, value } => (details.failure, value),
    };
    let is_grpc = protocol != Protocol::Http;
    let settings = policy.settings();
    if settings.fallback_for(is_grpc).is_some() {
        policy.fallback_started(failure.code);
        policy.fallback_ended(true);
    } else if let Some(response) = last_response {
        return Ok(response);
    } else if !is_grpc && let Some(response) = injected_response(&failure) {
        return Ok(response.map(ResponseBody::reply));
    }
    let reply = Reply::to_failure(&settings, policy.name(), &failure, is_grpc);
    Ok(to_response(reply, &failure).map(ResponseBody::reply))
}
