//! What the tower layers and the reqwest middleware do alike with a request and its response.

use http::header::CONTENT_TYPE;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use tripline::host::{Body, CallOptions};
use tripline::http::{Reply, Request, status_of_grpc};
use tripline::{ErrorCode, Failure, Outcome, Settings};

use super::{Cost, Idempotent, Permits, grpc_error};
use crate::Policy;
use crate::classify::responses::{LocalReply, hints, of_head};

const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// What is known of a request before it is sent.
pub(crate) struct RequestFacts<'a> {
    pub method: &'a Method,
    pub headers: &'a HeaderMap,
    pub extensions: &'a Extensions,
    /// Whether the request is somebody else's, so that its headers prove nothing.
    pub is_proxied: bool,
    pub is_replayable: bool,
}

impl RequestFacts<'_> {
    fn request(&self) -> Request<'_> {
        let key = self.headers.get(const { HeaderName::from_static("idempotency-key") });
        Request {
            method: Some(self.method.as_str()),
            idempotent: self.extensions.get().map(|Idempotent(idempotent)| *idempotent),
            idempotency_key: key.map_or(b"", HeaderValue::as_bytes),
            is_proxied: self.is_proxied,
            is_replayable: self.is_replayable,
        }
    }

    /// Whether work that has sent this request must not be run again.
    pub fn is_write(&self, settings: &Settings) -> bool {
        let request = self.request();
        // Every gRPC call is a POST, so its method says nothing.
        let method = if is_grpc(self.headers) { None } else { request.method };
        settings.is_write(&Request { method, ..request })
    }

    pub fn options(&self, settings: &Settings) -> CallOptions {
        // A request that no part would send again is not copied.
        self.options_for(settings, settings.retry.is_some() || settings.hedge.is_some())
    }

    pub fn options_for(&self, settings: &Settings, may_send_again: bool) -> CallOptions {
        let extensions = self.extensions;
        let request = Request { is_replayable: self.is_replayable && may_send_again, ..self.request() };
        let usual = CallOptions::default();
        CallOptions {
            resend: Some(settings.resend(&request)),
            permits: extensions.get().map_or(usual.permits, |Permits(permits)| *permits),
            cost: extensions.get().map_or(usual.cost, |Cost(cost)| *cost),
            priority: extensions.get().copied().unwrap_or(usual.priority),
            ..usual
        }
    }

    pub fn protocol(&self) -> Protocol {
        if is_grpc(self.headers) {
            Protocol::Grpc { has_deadline: self.headers.contains_key("grpc-timeout") }
        } else {
            Protocol::Http
        }
    }
}

/// What a call's verdict is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http,
    Grpc {
        /// Whether the caller set a deadline of its own.
        has_deadline: bool,
    },
}

impl Protocol {
    /// The protocol of a response to such a request. A proxy in between may answer a gRPC call in plain HTTP.
    pub fn of_response(self, status: StatusCode, headers: &HeaderMap) -> Self {
        if self != Self::Http && status == StatusCode::OK && is_grpc(headers) { self } else { Self::Http }
    }

    pub fn judge_head(
        self,
        policy: &Policy,
        status: StatusCode,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> Outcome<'static> {
        let has_grpc_status =
            self.of_response(status, headers) != Self::Http && headers.contains_key(GRPC_STATUS);
        if has_grpc_status && extensions.get::<LocalReply>().is_none() {
            self.judge_trailers(policy, headers)
        } else {
            of_head(policy, status, headers, extensions)
        }
    }

    pub fn judge_trailers(self, policy: &Policy, trailers: &HeaderMap) -> Outcome<'static> {
        const UNKNOWN: u32 = 2;
        const DEADLINE_EXCEEDED: u32 = 4;
        let Self::Grpc { has_deadline } = self else { return Outcome::success() };
        let code =
            trailers.get(GRPC_STATUS).and_then(|code| code.to_str().ok()?.parse().ok()).unwrap_or(UNKNOWN);
        let status = status_of_grpc(code);
        Outcome {
            hints: hints(policy, status, trailers),
            cut_short: grpc_error(code).cut_short || (has_deadline && code == DEADLINE_EXCEEDED),
            ..Outcome::response(status)
        }
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| tripline::http::is_grpc(value.as_bytes()))
}

/// What follows a response's headers. A gRPC status among them is the end of the call.
pub(crate) fn body_of(status: StatusCode, headers: &HeaderMap, is_empty: bool) -> Option<Body> {
    let content_type = headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    (!is_empty && !headers.contains_key(GRPC_STATUS))
        .then(|| Body::of_response(status.as_u16(), content_type))
}

/// Marks the last response of a call whose retries ran out, so that a policy further out does not multiply them.
pub(crate) fn mark_last_response(headers: &mut HeaderMap, failure: &Failure) {
    if failure.ran_out_of_retries() {
        headers.insert(Reply::ERROR_HEADER, HeaderValue::from_static(ErrorCode::ServiceUnavailable.as_str()));
    }
}

/// The response that `chaos` put in place of the last attempt's, if it did.
pub(crate) fn injected_response(failure: &Failure) -> Option<Response<String>> {
    let mut response = Response::new(failure.to_string());
    *response.status_mut() = StatusCode::from_u16(failure.injected_status?).ok()?;
    mark_last_response(response.headers_mut(), failure);
    Some(response)
}
