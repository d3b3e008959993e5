//! A failed call as an HTTP response.

use http::{HeaderName, HeaderValue, Response, StatusCode};
use tripline::http::Reply;
use tripline::{ErrorCode, Failure};

use crate::Error;
use crate::classify::responses::LocalReply;

/// The core's reply to `failure`, marked so that an outer policy knows it for this process's own.
pub(crate) fn to_response(reply: Reply, failure: &Failure) -> Response<String> {
    let mut response = Response::new(reply.body);
    // The core has checked the status and the headers.
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    for (name, value) in reply.headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            response.headers_mut().append(name, value);
        }
    }
    response.extensions_mut().insert(LocalReply(*failure));
    response
}

impl<E> Error<E> {
    /// The response that a server gives for this error, as the server layer and the Envoy filter do.
    ///
    /// A refusal or giving up is a 503, a rate limit a 429 and a timeout a 504. The work's own error is a 502.
    /// The body is an `application/problem+json` document, which does not show the work's error.
    pub fn to_response(&self) -> Response<String> {
        let (policy, failure) = match self.details() {
            Some(details) => (details.policy(), details.failure),
            None => ("", Failure::of_error(ErrorCode::Unknown, 1, None, true)),
        };
        to_response(Reply::problem(policy, &failure), &failure)
    }
}

/// Lets an axum handler return a policy's error. See [`Error::to_response`].
#[cfg(feature = "axum")]
impl<E> axum_core::response::IntoResponse for Error<E> {
    fn into_response(self) -> axum_core::response::Response {
        self.to_response().map(Into::into)
    }
}
