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

use http::Extensions;
use reqwest::{Request, Response};
pub use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use reqwest_middleware::{Middleware, Next};
use tripline::{CallOptions, Kind, Outcome, Verdict};

use crate::future::drive;
use crate::http::{self as judge, Http, Redirects};
use crate::{Classify, Error, Policy};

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

#[async_trait::async_trait]
impl Middleware for PolicyMiddleware {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let policy = &self.policy;
        let mut facts = judge::of_request(request.method(), request.headers(), extensions);
        facts.is_replayable = request.body().is_none_or(|body| body.as_bytes().is_some());
        let options =
            CallOptions { resend: Some(policy.shared.settings().resend(&facts)), ..CallOptions::default() };

        let (mut original, given) = (Some(request), &*extensions);
        let send = move |_| {
            let request = original.as_ref().and_then(Request::try_clone).or_else(|| original.take());
            let request = request.expect("the core sends a streamed body only once");
            // A hedge runs beside its attempt, so each has extensions of its own.
            let (next, mut extensions) = (next.clone(), given.clone());
            async move { next.run(request, &mut extensions).await.map(|response| (response, extensions)) }
        };
        let ended = drive(policy, options, send, |result, _, _| {
            Some(match result {
                Ok((response, _)) => {
                    judge::of_response(policy, response.status().as_u16(), response.headers())
                }
                Err(reqwest_middleware::Error::Reqwest(error)) => judge::of_error(error, self.redirects),
                Err(error) => judge::of_error(error, self.redirects),
            })
        });
        match ended.await.into_result() {
            Ok((response, written)) => {
                *extensions = written;
                Ok(response)
            }
            Err(Error::Inner(error)) => Err(error),
            Err(error) => Err(reqwest_middleware::Error::middleware(error)),
        }
    }
}

/// The policy's error inside the client's, if it was the policy that ended the request.
pub fn policy_error(error: &reqwest_middleware::Error) -> Option<&Error<reqwest_middleware::Error>> {
    let reqwest_middleware::Error::Middleware(error) = error else { return None };
    error.downcast_ref()
}

impl<E: StdError + 'static> Classify<Response, E> for Http {
    fn classify(&self, result: &Result<Response, E>, policy: &Policy) -> Outcome<'static> {
        match result {
            Ok(response) => judge::of_response(policy, response.status().as_u16(), response.headers()),
            Err(error) => judge::of_error(error, Redirects::Possible),
        }
    }
}

/// What `error` says, if it is reqwest's and says more than that the transport failed.
pub(crate) fn of_error(error: &(dyn StdError + 'static), unsent: Kind) -> Option<Outcome<'static>> {
    let error = match error.downcast_ref() {
        Some(reqwest_middleware::Error::Reqwest(error)) => error,
        _ => error.downcast_ref::<reqwest::Error>()?,
    };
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
