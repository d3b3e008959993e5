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

use std::pin::Pin;
use std::sync::Arc;

use http::Extensions;
use reqwest::{Body, Request, Response, ResponseBuilderExt, Url};
pub use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use reqwest_middleware::{Middleware, Next};
use tripline::http::Resend;
use tripline::{Kind, Outcome};

use crate::call::{ActiveCall, BodyWatch, Ended, Judge, UploadTimer, drive};
use crate::classify::{Redirects, of_error};
pub use crate::failover::endpoint::Endpoint;
use crate::http::exchange::{Protocol, RequestFacts, body_of, injected_response, mark_last_response};
use crate::http::request_body::RequestBody;
use crate::http::response_body::ResponseBody;
use crate::{Attempt, Error, Policy};

/// Sends every request of a client under a policy.
///
/// The caller gets the last response, whatever its status. A request is sent again only if its method, its
/// `Idempotency-Key` header or an [`Idempotent`](crate::http::Idempotent) extension allows that, and a
/// streamed body is sent once. The attempt's timeout covers the wait for the headers, and the call lasts until
/// the body ends. A body that stalls fails with an error for which `is_timeout` is true.
#[derive(Clone, Debug)]
pub struct PolicyMiddleware {
    policy: Policy,
    redirects: Redirects,
    is_failover: bool,
}

impl PolicyMiddleware {
    /// The middleware for `policy`.
    pub fn new(policy: Policy) -> Self {
        Self { policy, redirects: Redirects::ByClient, is_failover: false }
    }

    /// The middleware for a fail-over's own policy, whose targets are [`Endpoint`]s.
    pub(crate) fn of_failover(policy: Policy) -> Self {
        Self { policy, redirects: Redirects::Never, is_failover: true }
    }

    /// Says that the client was built with `redirect::Policy::none()`, so that even a POST is sent again
    /// when it could not connect. reqwest's error does not tell whether a redirect came first.
    #[must_use]
    pub fn without_redirects(self) -> Self {
        Self { redirects: Redirects::Never, ..self }
    }
}

pub(crate) type Answer<'a> = Pin<Box<dyn Future<Output = reqwest_middleware::Result<Response>> + Send + 'a>>;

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
        let facts = RequestFacts {
            method: request.method(),
            headers: request.headers(),
            extensions,
            is_proxied: false,
            is_replayable: upload.is_none(),
        };
        let settings = policy.shared.settings();
        let options =
            if self.is_failover { facts.options_for(&settings, true) } else { facts.options(&settings) };
        let is_write = facts.is_write(&settings);
        drop(settings);
        let may_be_redirected = self.redirects == Redirects::ByClient;
        let is_unsafe = options.resend == Some(Resend::IfUnsent);
        let first_url = (may_be_redirected && is_unsafe).then(|| request.url().clone());
        let judge = ByResponse { redirects: self.redirects, first_url, protocol: facts.protocol() };

        let mut original = Some(request);
        Box::pin(async move {
            let send = |attempt: Attempt<'_>| {
                let copy = match &original {
                    Some(request) if options.resend != Some(Resend::Never) => request.try_clone(),
                    _ => None,
                };
                let mut request =
                    copy.or_else(|| original.take()).expect("a request is replayable or sent once");
                if let Some(endpoint) = attempt.target::<Endpoint>() {
                    endpoint.aim(&mut request);
                }
                let next = next.clone();
                // A hedge runs beside its attempt, so each has extensions of its own.
                let mut extensions = extensions.clone();
                async move { Ok((next.run(request, &mut extensions).await?, extensions)) }
            };
            let mut call = ActiveCall::new(policy, options, upload);
            call.working.is_write = Some(is_write);
            let (response, written) = drive(call, send, judge, to_result).await?;
            extensions.extend(written);
            Ok(response)
        })
    }
}

/// A response, with the extensions that the middleware further in left.
type Answered = (Response, Extensions);

fn to_result(mut ended: Ended<Answered, reqwest_middleware::Error>) -> reqwest_middleware::Result<Answered> {
    if let Ended::Failed { details, value } = &mut ended {
        if let Some((response, _)) = value {
            mark_last_response(response.headers_mut(), &details.failure);
        } else if let Some(response) = injected_response(&details.failure) {
            return Ok((response.into(), Extensions::new()));
        }
    }
    ended.into_result().map_err(|error| match error {
        Error::Inner(error) => error,
        error => reqwest_middleware::Error::middleware(error),
    })
}

struct ByResponse {
    redirects: Redirects,
    /// Where an unsafe request is sent. A response from any other URL came after a redirect.
    first_url: Option<Url>,
    protocol: Protocol,
}

impl Judge<Answered, reqwest_middleware::Error> for ByResponse {
    fn judge(&self, result: &mut reqwest_middleware::Result<Answered>, policy: &Policy) -> Outcome<'static> {
        match result {
            Ok((response, _)) => {
                let mut outcome = self.protocol.judge_head(
                    policy,
                    response.status(),
                    response.headers(),
                    response.extensions(),
                );
                outcome.follows_answer = self.first_url.as_ref().is_some_and(|url| url != response.url());
                outcome
            }
            Err(error) => of_error(&*error, Kind::Transport, self.redirects, policy),
        }
    }

    fn body(&self, (response, _): &Answered) -> Option<tripline::host::Body> {
        body_of(response.status(), response.headers(), response.content_length() == Some(0))
    }

    fn watch(&self, (response, extensions): Answered, watch: BodyWatch) -> Answered {
        // reqwest carries a response's URL through an `http::Response` only in an extension that this makes.
        let url = http::Response::builder().url(response.url().clone()).body(()).unwrap_or_default();
        let (mut head, body) = http::Response::from(response).into_parts();
        head.extensions.extend(url.into_parts().0.extensions);
        let body = ResponseBody::watched(
            Box::pin(body),
            watch,
            self.protocol.of_response(head.status, &head.headers),
        );
        (http::Response::from_parts(head, Body::wrap(body)).into(), extensions)
    }
}

/// Gives `None` if the request's body is no stream.
fn watch_stream(request: &mut Request, policy: &Policy) -> Option<Arc<UploadTimer>> {
    let stream = request.body_mut().take_if(|body| body.as_bytes().is_none())?;
    let timer = Arc::default();
    *request.body_mut() = Some(Body::wrap(RequestBody::new(stream, &timer, policy)));
    Some(timer)
}

/// The policy's error inside the client's, if it was the policy that ended the request.
pub fn policy_error(error: &reqwest_middleware::Error) -> Option<&Error<reqwest_middleware::Error>> {
    let reqwest_middleware::Error::Middleware(error) = error else { return None };
    error.downcast_ref()
}
