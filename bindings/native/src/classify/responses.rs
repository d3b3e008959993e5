//! The facts in an HTTP response.

use std::any::Any;

use http::{Extensions, HeaderMap, HeaderValue, Response, StatusCode};
use tripline::{Failure, Hints, Outcome};
use web_time::{SystemTime, UNIX_EPOCH};

use crate::Policy;

/// The extension of a response that a policy in this process gave for a failed call.
///
/// A header would not do: another process's refusal, which has the same header, is a failure of that upstream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalReply(pub Failure);

pub(crate) fn of_head(
    policy: &Policy,
    status: StatusCode,
    headers: &HeaderMap,
    extensions: &Extensions,
) -> Outcome<'static> {
    let status = status.as_u16();
    match extensions.get() {
        Some(LocalReply(failure)) if status >= 400 || headers.contains_key("grpc-status") => {
            // It stays a response, so that the caller gets it as it is.
            Outcome { status: Some(status), ..Outcome::nested(*failure) }
        }
        _ => Outcome { hints: hints(policy, status, headers), ..Outcome::response(status) },
    }
}

pub(crate) fn hints(policy: &Policy, status: u16, headers: &HeaderMap) -> Hints {
    let settings = policy.shared.settings();
    if !settings.wants_hints(status) {
        return Hints::NONE;
    }
    let joined = |name: &str| {
        let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
        (!values.is_empty()).then(|| values.join(&b','))
    };
    let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Hints::read(&settings, status, joined, wall.as_millis().try_into().unwrap_or(i64::MAX))
}

/// A value that [`Http`](crate::http::Http) can judge: a response, or a body that was read from one.
pub trait HttpValue {
    fn outcome(&self, _policy: &Policy) -> Outcome<'static> {
        Outcome::success()
    }
}

impl<B> HttpValue for Response<B> {
    #[inline]
    fn outcome(&self, policy: &Policy) -> Outcome<'static> {
        of_head(policy, self.status(), self.headers(), self.extensions())
    }
}

#[cfg(feature = "reqwest")]
impl HttpValue for reqwest::Response {
    #[inline]
    fn outcome(&self, policy: &Policy) -> Outcome<'static> {
        of_head(policy, self.status(), self.headers(), self.extensions())
    }
}

#[cfg(feature = "reqwest")]
impl HttpValue for reqwest::blocking::Response {
    fn outcome(&self, policy: &Policy) -> Outcome<'static> {
        of_head(policy, self.status(), self.headers(), self.extensions())
    }
}

impl HttpValue for () {}
impl HttpValue for String {}
impl HttpValue for Vec<u8> {}
impl HttpValue for bytes::Bytes {}

/// What `value` says, if it is a response of a known type. The comparisons are made at compile time.
#[inline(always)]
pub(super) fn of_value<T: 'static>(value: &T, policy: &Policy) -> Option<Outcome<'static>> {
    macro_rules! try_as {
        ($($response:ty),*) => {$(
            if let Some(response) = (value as &dyn Any).downcast_ref::<$response>() {
                return Some(response.outcome(policy));
            }
        )*};
    }
    try_as!(Response<()>, Response<String>, Response<&str>, Response<Vec<u8>>, Response<bytes::Bytes>);
    #[cfg(feature = "reqwest")]
    try_as!(reqwest::Response, reqwest::blocking::Response, Response<reqwest::Body>);
    #[cfg(feature = "hyper")]
    try_as!(Response<hyper::body::Incoming>);
    #[cfg(feature = "axum")]
    try_as!(Response<axum_core::body::Body>);
    #[cfg(feature = "tower")]
    try_as!(Response<crate::tower::ResponseBody<hyper::body::Incoming>>);
    None
}
