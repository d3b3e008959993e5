//! A policy as a tower layer: around a hyper or tonic client, or inside an axum or tonic server.
//!
//! The services are always ready, so a permit is taken only by a request that exists. Each attempt waits for
//! a clone of the inner service to be ready, and that wait counts towards its time limit: to queue requests,
//! use the policy's bulkhead. A response is judged when its headers arrive, and a gRPC response at its status.

mod body;
mod client;
mod server;

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

pub use body::ResponseBody;
pub use client::{AnyError, ClientLayer, ClientService};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body::Body;
pub use server::{ServerLayer, ServerService};
use tower_service::Service;
use tripline::http::{Resend, status_of_grpc_header};
use tripline::{CallOptions, Outcome};

use crate::ending::Ended;
use crate::flight::{Flight, Unjudged};
use crate::future::drive;
use crate::http::{Head, of_request, of_response, resend};
pub use crate::upload::RequestBody;
use crate::{Policy, detachable};

/// The future of both services.
pub type ResponseFuture<B, E> = Pin<Box<dyn Future<Output = Result<Response<ResponseBody<B>>, E>> + Send>>;

/// Clones a request's body for another attempt. The body must be `Clone`, as `Full<Bytes>` and `String` are.
#[derive(Clone, Copy, Debug)]
pub struct Cloned;

/// Sends a body once, unless it is empty. The body must be `Default`, as those of tonic and axum are.
#[derive(Debug)]
pub struct Streamed<B>(fn(RequestBody<B>) -> B);

impl<B> Clone for Streamed<B> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

use sealed::Replay;

mod sealed {
    use super::{Body, Cloned, RequestBody, Streamed};

    /// How a request's body is copied for another attempt.
    pub trait Replay<B> {
        fn can_copy(body: &B) -> bool;
        fn copy(body: &B) -> B;
        /// How the body gets back the type that the client takes.
        fn restore(&self) -> fn(RequestBody<B>) -> B;
    }

    impl<B: Clone> Replay<B> for Cloned {
        fn can_copy(_: &B) -> bool {
            true
        }

        fn copy(body: &B) -> B {
            body.clone()
        }

        fn restore(&self) -> fn(RequestBody<B>) -> B {
            RequestBody::into_inner
        }
    }

    impl<B: Body + Default> Replay<B> for Streamed<B> {
        fn can_copy(body: &B) -> bool {
            body.is_end_stream()
        }

        fn copy(_: &B) -> B {
            B::default()
        }

        fn restore(&self) -> fn(RequestBody<B>) -> B {
            self.0
        }
    }
}

/// What differs between a client and a server, whose inner service takes a body `D` and fails with an `F`.
struct Side<B, D, F, E> {
    /// Whether the request is somebody else's, so that its headers prove nothing.
    is_proxied: bool,
    to_body: fn(RequestBody<B>) -> D,
    to_error: fn(F) -> E,
    of_error: fn(&E) -> Outcome<'static>,
}

/// Sends `request` to `inner` under the policy, and gives what `end` makes of its ending and of whether it is
/// gRPC.
fn exchange<R: Replay<B>, S, B, D, C, E, G>(
    policy: Policy,
    inner: S,
    request: Request<B>,
    Side { is_proxied, to_body, to_error, of_error }: Side<B, D, S::Error, E>,
    end: impl FnOnce(&Policy, Ended<Response<ResponseBody<C>>, E>, bool) -> Result<Response<ResponseBody<C>>, G>
    + Send
    + 'static,
) -> ResponseFuture<C, G>
where
    S: Service<Request<D>, Response = Response<C>, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
    D: 'static,
    C: 'static,
    E: Display + Send + 'static,
{
    let is_grpc_call = is_grpc(request.headers());
    let mut facts = of_request(request.method(), request.headers(), request.extensions());
    (facts.is_proxied, facts.is_replayable) = (is_proxied, R::can_copy(request.body()));
    let upload = (!facts.is_replayable).then(Arc::default);
    let settings = policy.shared.settings();
    // A hedge could not be called off by a response whose status is yet to come.
    let resend = resend(&settings, facts).min(if is_grpc_call { Resend::Always } else { Resend::AndHedge });
    let goes_on = settings.time_limiter.as_ref().is_some_and(|limits| !limits.cancel_running_future);
    drop(settings);

    let (copy, mut original): (fn(&B) -> B, _) = (R::copy, Some(request.into_parts()));
    Box::pin(async move {
        let (original, policy, upload) = (&mut original, &policy, upload.as_ref());
        let send = move |_| {
            let (head, body) = match original {
                Some((head, body)) if resend != Resend::Never => (head.clone(), copy(body)),
                _ => original.take().expect("a request is replayable or sent once"),
            };
            let mut inner = inner.clone();
            async move {
                poll_fn(|cx| inner.poll_ready(cx)).await.map_err(to_error)?;
                let body = to_body(RequestBody::new(body, upload, policy));
                let response = inner.call(Request::from_parts(head, body));
                let response = if goes_on { detachable(response).await } else { response.await };
                Ok(response.map_err(to_error)?.map(ResponseBody::new))
            }
        };
        let options = CallOptions { resend: Some(resend), ..CallOptions::default() };
        let ended =
            drive(policy, options, upload.map(Arc::as_ref), send, |result, flight, attempt| match result {
                Ok(response) if is_grpc_call => of_grpc_response(policy, response, flight, attempt),
                Ok(response) => Some(response.outcome(policy)),
                Err(error) => Some(of_error(error)),
            })
            .await;
        end(policy, ended, is_grpc_call)
    })
}

/// Gives `None`, and leaves the flight to the response's body, if the status is yet to come.
fn of_grpc_response<C>(
    policy: &Policy,
    response: &mut Response<ResponseBody<C>>,
    flight: &mut Flight<'_>,
    attempt: u32,
) -> Option<Outcome<'static>> {
    let headers = response.headers();
    if response.status() != StatusCode::OK || !is_grpc(headers) {
        Some(response.outcome(policy))
    } else if headers.contains_key(GRPC_STATUS) {
        Some(of_response(policy, grpc_status(headers), headers))
    } else {
        response.body_mut().judge_at_end(Unjudged::new(policy.clone(), flight, attempt));
        None
    }
}

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| tripline::http::is_grpc(value.as_bytes()))
}

fn grpc_status(headers: &HeaderMap) -> u16 {
    status_of_grpc_header(headers.get(GRPC_STATUS).map(HeaderValue::as_bytes))
}
