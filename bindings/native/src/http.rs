//! HTTP requests and responses, in the terms that the core judges.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};
use std::iter::successors;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderValue, Response};
use tripline::http::{Hints, status_of_grpc};
use tripline::{Kind, Outcome};

use crate::classify::{name_of, of_nested};
use crate::{Classify, Error, Policy};

/// The classifier for work that gives an `http::Response`, or with the `reqwest` feature a `reqwest::Response`.
///
/// Transport errors and 5xx are failures, and 408 and 429 are neither. Transport errors, 408, 429, 500, 502,
/// 503 and 504 are retried, no sooner than `Retry-After` says. It cannot see the request, so mark a POST
/// with [`Call::idempotent(false)`](crate::Call::idempotent).
///
/// ```
/// use tripline_native::{Policy, Preset, http::Http};
///
/// let policy = Policy::new("search", Preset::Standard)?;
/// let response = policy.call().classify(Http).execute_blocking(|attempt| {
///     http::Response::builder().status(if attempt.number() == 1 { 503 } else { 200 }).body("")
/// })?;
/// assert_eq!(response.status(), 200);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Http;

impl Http {
    /// The same classifier for errors that are boxes and not errors themselves: `Box<dyn Error>`, tower's
    /// `BoxError`, `anyhow::Error` and `eyre::Report`.
    ///
    /// ```
    /// use tripline_native::{Policy, Preset, http::Http};
    ///
    /// let policy = Policy::new("search", Preset::Standard)?;
    /// let send = |_| -> Result<_, Box<dyn std::error::Error>> { Ok(http::Response::builder().body("")?) };
    /// assert!(policy.call().classify(Http.boxed_errors()).execute_blocking(send).is_ok());
    /// # Ok::<(), tripline_native::SettingsError>(())
    /// ```
    pub fn boxed_errors(self) -> BoxedHttp {
        BoxedHttp
    }
}

/// See [`Http::boxed_errors`].
#[derive(Clone, Copy, Debug)]
pub struct BoxedHttp;

impl<T: Head, E: StdError + 'static> Classify<T, E> for Http {
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static> {
        result.as_ref().map_or_else(|error| of_error(error, Redirects::Possible), |head| head.outcome(policy))
    }
}

impl<T: Head, E: Deref<Target: DynError>> Classify<T, E> for BoxedHttp {
    fn classify(&self, result: &Result<T, E>, policy: &Policy) -> Outcome<'static> {
        result
            .as_ref()
            .map_or_else(|error| of_chain(error.as_dyn(), Redirects::Possible), |head| head.outcome(policy))
    }
}

pub(crate) use sealed::{DynError, Head};

mod sealed {
    use super::{Outcome, Policy, Response, StdError, of_response};

    /// A response of the `http` crate or of reqwest.
    pub trait Head {
        fn outcome(&self, policy: &Policy) -> Outcome<'static>;
    }

    impl<B> Head for Response<B> {
        #[inline]
        fn outcome(&self, policy: &Policy) -> Outcome<'static> {
            of_response(policy, self.status().as_u16(), self.headers())
        }
    }

    /// `dyn Error`, be it `Send` and `Sync` or not.
    pub trait DynError {
        fn as_dyn(&self) -> &(dyn StdError + 'static);
    }

    macro_rules! dyn_errors {
        ($($error:ty),*) => {$(
            impl DynError for $error {
                fn as_dyn(&self) -> &(dyn StdError + 'static) {
                    self
                }
            }
        )*};
    }

    dyn_errors!(dyn StdError, dyn StdError + Send, dyn StdError + Send + Sync);
}

/// The outcome of a gRPC call that failed with this code, for a classifier. It is judged as the HTTP status that
/// stands for it, so that `NOT_FOUND` is neither retried nor held against the upstream.
///
/// ```
/// use tonic::Status;
/// use tripline_native::{Error, Policy, Preset, http::grpc_error};
///
/// # #[cfg(feature = "tokio")]
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// let policy = Policy::new("flights", Preset::Standard).unwrap();
/// let by_code = |result: &Result<(), Status>| result.as_ref().err().map(|error| grpc_error(error.code() as u32));
/// let call = policy.call().classify(by_code).execute(|attempt| async move {
///     Err(if attempt.number() == 1 { Status::unavailable("restarting") } else { Status::not_found("LH 0") })
/// });
///
/// assert!(matches!(call.await, Err(Error::Inner(error)) if error.message() == "LH 0"));
/// assert_eq!(policy.snapshot().failed_calls, 1);
/// # });
/// ```
pub fn grpc_error(code: u32) -> Outcome<'static> {
    Outcome { status: Some(status_of_grpc(code)), ..Outcome::of(Kind::Error) }
}

/// A request's extension that says whether it may be sent again, whatever its method.
///
/// `Idempotent(true)` also lets it be hedged. The tower layers and the reqwest middleware read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idempotent(pub bool);

/// Whether the client may have followed a redirect. If so, a refused connection does not prove that the
/// request never left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Redirects {
    Possible,
    #[cfg_attr(not(any(feature = "tower", feature = "reqwest")), allow(dead_code))]
    Never,
}

/// What the core needs to know of a client's own request, but for its body.
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) fn of_request<'a>(
    method: &'a http::Method,
    headers: &'a HeaderMap,
    extensions: &http::Extensions,
) -> tripline::http::Request<'a> {
    let key = headers.get(const { http::HeaderName::from_static("idempotency-key") });
    tripline::http::Request {
        idempotent: extensions.get().map(|Idempotent(idempotent)| *idempotent),
        idempotency_key: key.map_or(b"", http::HeaderValue::as_bytes),
        ..tripline::http::Request::new(method.as_str())
    }
}

/// Whether a request may be sent again. One that no part would send again is not copied, and so may not.
#[cfg(any(feature = "tower", feature = "reqwest"))]
pub(crate) fn resend(
    settings: &tripline::Settings,
    mut request: tripline::http::Request<'_>,
) -> tripline::http::Resend {
    request.is_replayable &= settings.retry.is_some() || settings.hedge.is_some();
    settings.resend(&request)
}

pub(crate) fn of_response(policy: &Policy, status: u16, headers: &HeaderMap) -> Outcome<'static> {
    let settings = policy.shared.settings();
    let mut outcome = Outcome::response(status);
    if settings.wants_hints(status) {
        let joined = |name: &str| {
            let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
            (!values.is_empty()).then(|| values.join(&b','))
        };
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        outcome.hints =
            Hints::read(&settings, status, joined, wall.as_millis().try_into().unwrap_or(i64::MAX));
    }
    outcome
}

pub(crate) fn of_error<E: StdError + 'static>(error: &E, redirects: Redirects) -> Outcome<'static> {
    Outcome { error_name: name_of::<E>(), ..of_chain(error, redirects) }
}

/// What the first link of an error's chain that says anything says.
pub(crate) fn of_chain(error: &(dyn StdError + 'static), redirects: Redirects) -> Outcome<'static> {
    let unsent = if redirects == Redirects::Never { Kind::Unsent } else { Kind::Transport };
    let known = chain(error).find_map(|error| {
        #[cfg(feature = "reqwest")]
        if let Some(outcome) = crate::reqwest::of_error(error, unsent) {
            return Some(outcome);
        }
        match error.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::ConnectionRefused) => Some(Outcome::of(unsent)),
            Some(ErrorKind::TimedOut) => Some(Outcome::of(Kind::Timeout)),
            _ => of_nested(error).or_else(|| is_unknown_host(error).then(|| Outcome::of(unsent))),
        }
    });
    known.unwrap_or(Outcome::of(Kind::Transport))
}

/// An error and all that caused it.
pub(crate) fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    successors(Some(error), |&error| wrapped_in(error).or_else(|| error.source()))
}

/// The error inside a well-known wrapper that passes for it, and whose `source` therefore skips it.
fn wrapped_in<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    #[cfg(feature = "reqwest")]
    if let Some(inner) = crate::reqwest::wrapped_in(error) {
        return Some(inner);
    }
    let in_io = || Some(error.downcast_ref::<io::Error>()?.get_ref()?.as_dyn());
    let in_arc = || Some(error.downcast_ref::<Arc<dyn StdError + Send + Sync>>()?.as_ref().as_dyn());
    in_io()
        .or_else(in_arc)
        .or_else(|| passed_on::<io::Error>(error))
        .or_else(|| passed_on::<Arc<dyn StdError + Send + Sync>>(error))
}

/// The `E` that a nested policy passed on unchanged.
pub(crate) fn passed_on<'a, E: StdError + 'static>(
    error: &'a (dyn StdError + 'static),
) -> Option<&'a (dyn StdError + 'static)> {
    let Error::<E>::Inner(inner) = error.downcast_ref()? else { return None };
    Some(inner)
}

/// hyper's connector has no public type for this. Its words alone prove nothing: an upstream could say them.
fn is_unknown_host(error: &dyn StdError) -> bool {
    error.source().is_some_and(|source| source.is::<io::Error>()) && error.to_string() == "dns error"
}
