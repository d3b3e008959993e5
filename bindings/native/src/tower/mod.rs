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

pub use body::ResponseBody;
pub use client::{AnyError, ClientLayer, ClientService};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body::Body;
pub use server::{ServerLayer, ServerService};
use tower_service::Service;
use tripline::http::{Resend, status_of_grpc_header};
use tripline::{CallOptions, Outcome};

use crate::Policy;
use crate::ending::Ended;
use crate::flight::Unjudged;
use crate::future::drive;
use crate::http::{of_request, of_response};

/// The future of both services.
pub type ResponseFuture<B, E> = Pin<Box<dyn Future<Output = Result<Response<ResponseBody<B>>, E>> + Send>>;

/// How a request's body is copied for another attempt.
pub trait Replay<B> {
    /// A copy of `body`; `None` if it can be sent only once. The answer must be the same each time.
    fn copy(body: &B) -> Option<B>;
}

/// Clones the body, as of `Full<Bytes>` or `String`.
#[derive(Clone, Copy, Debug)]
pub struct Cloned;

impl<B: Clone> Replay<B> for Cloned {
    fn copy(body: &B) -> Option<B> {
        Some(body.clone())
    }
}

/// Sends a body once, unless it is empty. For those that cannot be cloned, as of tonic and axum.
#[derive(Clone, Copy, Debug)]
pub struct Streamed;

impl<B: Body + Default> Replay<B> for Streamed {
    fn copy(body: &B) -> Option<B> {
        body.is_end_stream().then(B::default)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Client,
    /// The request is somebody else's, so its headers prove nothing.
    Server,
}

/// Sends `request` to `inner` under the policy. An error of `inner` is passed through `wrap`, then `of_error`.
async fn exchange<R: Replay<B>, S, B, C, E: Display>(
    policy: &Policy,
    inner: S,
    request: Request<B>,
    side: Side,
    wrap: fn(S::Error) -> E,
    of_error: fn(&E) -> Outcome<'static>,
) -> Ended<Response<ResponseBody<C>>, E>
where
    S: Service<Request<B>, Response = Response<C>> + Clone,
{
    let is_grpc_call = is_grpc(request.headers());
    let resend = resend::<R, B>(policy, &request, side);
    // A hedge could not be called off by a response whose status is yet to come.
    let resend = if is_grpc_call { resend.min(Resend::Always) } else { resend };

    let mut original = Some(request.into_parts());
    let send = move |_| {
        let spare = original.as_ref().filter(|_| resend != Resend::Never);
        let copy = spare.and_then(|(head, body)| R::copy(body).map(|body| (head.clone(), body)));
        let (head, body) = copy.or_else(|| original.take()).expect("a body is replayable or sent once");
        let mut inner = inner.clone();
        async move {
            poll_fn(|cx| inner.poll_ready(cx)).await.map_err(wrap)?;
            let response = inner.call(Request::from_parts(head, body));
            Ok(response.await.map_err(wrap)?.map(ResponseBody::new))
        }
    };
    let options = CallOptions { resend: Some(resend), ..CallOptions::default() };
    drive(policy, options, send, |result, flight, attempt| {
        let response = match result {
            Ok(response) => response,
            Err(error) => return Some(of_error(error)),
        };
        let headers = response.headers();
        if !(is_grpc_call && response.status() == StatusCode::OK && is_grpc(headers)) {
            Some(of_response(policy, response.status().as_u16(), headers))
        } else if headers.contains_key(GRPC_STATUS) {
            Some(of_response(policy, grpc_status(headers), headers))
        } else {
            response.body_mut().judge_at_end(Unjudged::new(policy.clone(), flight, attempt));
            None
        }
    })
    .await
}

fn resend<R: Replay<B>, B>(policy: &Policy, request: &Request<B>, side: Side) -> Resend {
    let settings = policy.shared.settings();
    let mut facts = of_request(request.method(), request.headers(), request.extensions());
    facts.is_proxied = side == Side::Server;
    // A request that would not be sent again anyway need not be copied.
    facts.is_replayable =
        (settings.retry.is_some() || settings.hedge.is_some()) && R::copy(request.body()).is_some();
    settings.resend(&facts)
}

const GRPC_STATUS: &str = "grpc-status";

fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| tripline::http::is_grpc(value.as_bytes()))
}

fn grpc_status(headers: &HeaderMap) -> u16 {
    status_of_grpc_header(headers.get(GRPC_STATUS).map(HeaderValue::as_bytes))
}
