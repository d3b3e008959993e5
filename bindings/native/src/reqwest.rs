//! A policy as a `reqwest-middleware`.
//!
//! ```no_run
//! use tripline_native::reqwest::{ClientBuilder, PolicyMiddleware, policy_error};
//! use tripline_native::{Policy, Preset};
//!
//! # async fn search() -> Result<(), Box<dyn std::error::Error>> {
//! let policy = Policy::new("flights", Preset::Standard)?;
//! let client = ClientBuilder::new(reqwest::Client::new()).with(PolicyMiddleware::new(policy)).build();
//!
//! match client.get("http://127.0.0.1:9000/flights").send().await {
//!     Ok(response) => println!("{}", response.status()),
//!     Err(error) => println!("{:?}", policy_error(&error).map(|error| error.code())),
//! }
//! # Ok(()) }
//! ```

use std::error::Error as StdError;
use std::fmt::{self, Display};
use std::pin::Pin;
use std::sync::Arc;

use http::Extensions;
use reqwest::{Body, Request, Response};
pub use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use reqwest_middleware::{Middleware, Next};
use tripline::http::Resend;
use tripline::{CallOptions, Kind, Outcome, Verdict};

use crate::future::drive;
use crate::http::{self as judge, Head, Redirects, chain, passed_on};
use crate::upload::{RequestBody, UploadTimer};
use crate::{Error, Policy};

/// Sends every request of a client under a policy.
///
/// The caller gets the last response, whatever its status. A request is sent again only if its method, its
/// `Idempotency-Key` header or an [`Idempotent`](crate::http::Idempotent) extension allows that, and a
/// streamed body is sent once. Time limits cover the wait for the headers, not the reading of the body.
#[derive(Clone, Debug)]
pub struct PolicyMiddleware {
    policy: Policy,
    redirects: Redirects,
}

impl PolicyMiddleware {
    /// The middleware for `policy`.
    pub fn new(policy: Policy) -> Self {
        Self { policy, redirects: Redirects::Possible }
    }

    /// Says that the client was built with `redirect::Policy::none()`, so that even a POST is sent again
    /// when it could not connect. reqwest's error does not tell whether a redirect came first.
    #[must_use]
    pub fn without_redirects(self) -> Self {
        Self { redirects: Redirects::Never, ..self }
    }
}

type Answer<'a> = Pin<Box<dyn Future<Output = reqwest_middleware::Result<Response>> + Send + 'a>>;

impl Middleware for PolicyMiddleware {
    // `async_trait` would hold the request three times over, in a box too large for the allocator's quick path.
    fn handle<'policy: 'call, 'extensions: 'call, 'next: 'call, 'call>(
        &'policy self,
        mut request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> Answer<'call> {
        let policy = &self.policy;
        let upload = watch_stream(&mut request, policy);
        let mut facts = judge::of_request(request.method(), request.headers(), extensions);
        facts.is_replayable = upload.is_none();
        let resend = judge::resend(&policy.shared.settings(), facts);

        let mut original = Some(request);
        Box::pin(async move {
            let send = |_| {
                let copy = original.as_ref().filter(|_| resend != Resend::Never).and_then(Request::try_clone);
                let request = copy.or_else(|| original.take()).expect("a request is replayable or sent once");
                // A hedge runs beside its attempt, so each has extensions of its own.
                let (next, mut extensions) = (next.clone(), extensions.clone());
                async move {
                    let response = next.run(request, &mut extensions).await.map_err(Logged)?;
                    Ok((response, extensions))
                }
            };
            let options = CallOptions { resend: Some(resend), ..CallOptions::default() };
            let ended = drive(policy, options, upload.as_deref(), send, |result, _, _| {
                Some(match result {
                    Ok((response, _)) => response.outcome(policy),
                    Err(Logged(reqwest_middleware::Error::Reqwest(error))) => {
                        judge::of_error(error, self.redirects)
                    }
                    Err(Logged(error)) => judge::of_error(error, self.redirects),
                })
            });
            match ended.await.map_err(|Logged(error)| error).into_result() {
                Ok((response, written)) => {
                    *extensions = written;
                    Ok(response)
                }
                Err(Error::Inner(error)) => Err(error),
                Err(error) => Err(reqwest_middleware::Error::middleware(error)),
            }
        })
    }
}

/// Gives `None` if the request's body is no stream.
fn watch_stream(request: &mut Request, policy: &Policy) -> Option<Arc<UploadTimer>> {
    let stream = request.body_mut().take_if(|body| body.as_bytes().is_none())?;
    let timer = Arc::default();
    *request.body_mut() = Some(Body::wrap(RequestBody::new(stream, Some(&timer), policy)));
    Some(timer)
}

/// An error as the cause in a log line. reqwest's own message has no cause, but has the URL, which may hold a key.
struct Logged(reqwest_middleware::Error);

impl Display for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(error) = chain(&self.0).find(|error| error.is::<reqwest::Error>()) else {
            return self.0.fmt(f);
        };
        chain(error)
            .last()
            .filter(|root| !root.is::<reqwest::Error>())
            .map_or(Ok(()), |root| write!(f, "{root}"))
    }
}

/// The policy's error inside the client's, if it was the policy that ended the request.
pub fn policy_error(error: &reqwest_middleware::Error) -> Option<&Error<reqwest_middleware::Error>> {
    let reqwest_middleware::Error::Middleware(error) = error else { return None };
    error.downcast_ref()
}

impl Head for Response {
    #[inline]
    fn outcome(&self, policy: &Policy) -> Outcome<'static> {
        judge::of_response(policy, self.status().as_u16(), self.headers())
    }
}

/// The error inside one of the middleware's, or inside a nested policy's that passed on reqwest's.
pub(crate) fn wrapped_in<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref() {
        Some(reqwest_middleware::Error::Reqwest(inner)) => Some(inner),
        Some(reqwest_middleware::Error::Middleware(inner)) => Some(inner.as_ref()),
        None => passed_on::<reqwest::Error>(error).or_else(|| passed_on::<reqwest_middleware::Error>(error)),
    }
}

/// What `error` says, if it is reqwest's and says more than that the transport failed.
pub(crate) fn of_error(error: &(dyn StdError + 'static), unsent: Kind) -> Option<Outcome<'static>> {
    let error = error.downcast_ref::<reqwest::Error>()?;
    if let Some(status) = error.status() {
        Some(Outcome { status: Some(status.as_u16()), ..Outcome::of(Kind::Error) })
    } else if error.is_builder() {
        Some(Outcome::judged(Verdict::Ignored))
    } else if error.is_timeout() {
        Some(Outcome::of(Kind::Timeout))
    } else {
        error.is_connect().then(|| Outcome::of(unsent))
    }
}
