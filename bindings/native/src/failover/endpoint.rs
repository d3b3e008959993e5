//! A fail-over across base URLs, as a reqwest client.

use std::fmt;

use http::{Extensions, HeaderMap, HeaderName, HeaderValue};
use reqwest::{IntoUrl, Request, Url};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tripline::OneLine;

use super::Failover;
use crate::reqwest::{Answer, PolicyMiddleware};

/// A base URL, with the headers that are sent to it alone; see [`Failover::client`].
#[derive(Clone)]
pub struct Endpoint {
    base: Url,
    headers: HeaderMap,
}

impl Endpoint {
    /// A request's path goes under the path of `base`, and the query of `base` is kept.
    pub fn new(base: impl IntoUrl) -> reqwest::Result<Self> {
        Ok(Self { base: base.into_url()?, headers: HeaderMap::new() })
    }

    /// Adds a header, such as this target's key. It replaces the request's own header of that name.
    #[must_use]
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        self.headers.append(name, value);
        self
    }

    /// Points a request at this endpoint. Its URL was parsed, so its path has no `..` left to climb with.
    pub(crate) fn aim(&self, request: &mut Request) {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{}", self.base.path().trim_end_matches('/'), request.url().path()));
        let queries: Vec<_> = [self.base.query(), request.url().query()].into_iter().flatten().collect();
        if !queries.is_empty() {
            url.set_query(Some(&queries.join("&")));
        }
        *request.url_mut() = url;
        request.headers_mut().extend(self.headers.clone());
    }
}

/// A base URL can hold a key in its query, so only its origin is shown.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("origin", &self.base.origin().ascii_serialization())
            .finish_non_exhaustive()
    }
}

impl Failover<Endpoint> {
    /// A client that sends each request to one of the endpoints. Write the fail-over's name as the URL's host.
    ///
    /// Requests are sent again as under a [`PolicyMiddleware`]. The client follows no redirect, since that could
    /// take an endpoint's key to another host, and it refuses a URL with any other host.
    ///
    /// ```no_run
    /// use tripline_native::reqwest::Endpoint;
    /// use tripline_native::{Failover, Preset};
    ///
    /// # async fn search() -> Result<(), Box<dyn std::error::Error>> {
    /// let regions = [("eu", Endpoint::new("https://eu.example/v1")?), ("us", Endpoint::new("https://us.example/v1")?)];
    /// let client = Failover::new("api", regions, Preset::Standard)?.client(reqwest::Client::builder())?.build();
    ///
    /// let response = client.get("http://api/flights?from=FRA").send().await?;
    /// # Ok(()) }
    /// ```
    pub fn client(&self, builder: reqwest::ClientBuilder) -> reqwest::Result<ClientBuilder> {
        let client = builder.redirect(reqwest::redirect::Policy::none()).build()?;
        let inner = PolicyMiddleware::of_failover(self.shared.own.clone());
        Ok(ClientBuilder::new(client).with(FailoverMiddleware { failover: self.clone(), inner }))
    }
}

struct FailoverMiddleware {
    failover: Failover<Endpoint>,
    inner: PolicyMiddleware,
}

impl Middleware for FailoverMiddleware {
    fn handle<'failover: 'call, 'extensions: 'call, 'next: 'call, 'call>(
        &'failover self,
        request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> Answer<'call> {
        let name = self.failover.name();
        let host = request.url().host_str().unwrap_or_default();
        if host.eq_ignore_ascii_case(name) {
            return self.inner.handle(request, extensions, next);
        }
        let error = WrongHost { host: host.to_owned(), name: name.to_owned() };
        Box::pin(std::future::ready(Err(reqwest_middleware::Error::middleware(error))))
    }
}

/// The caller's mistake of a URL that does not name the fail-over.
#[derive(Debug)]
pub(crate) struct WrongHost {
    host: String,
    name: String,
}

impl fmt::Display for WrongHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, name } = self;
        write!(
            f,
            "the URL's host is {}, but it must be the fail-over's name, {}",
            OneLine(host),
            OneLine(name)
        )
    }
}

impl std::error::Error for WrongHost {}
