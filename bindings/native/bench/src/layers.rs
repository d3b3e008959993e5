//! HTTP requests through the tower layer and the reqwest middleware. The answer comes from memory, since a
//! socket would hide the difference.

use std::io;

use http::{Extensions, Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use tower::{Layer, service_fn};
use tripline_native::reqwest::PolicyMiddleware;
use tripline_native::settings::Retry;
use tripline_native::tower::ClientLayer;
use tripline_native::{Policy, Settings};

use crate::tasks::{Client, Crowd, Stack, yield_once};
use crate::{Contender, Table};

fn request(_: u32) -> Request<String> {
    Request::get("/flights").header("accept", "application/json").body(String::new()).unwrap()
}

async fn answer(_: Request<String>) -> io::Result<Response<String>> {
    yield_once().await;
    Ok(Response::default())
}

struct Answer;

#[async_trait::async_trait]
impl Middleware for Answer {
    async fn handle(
        &self,
        _: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        yield_once().await;
        Ok(Response::new("").into())
    }
}

impl Client for (ClientWithMiddleware, reqwest::Url) {
    async fn send(&mut self, _: u32) -> bool {
        self.0.execute(reqwest::Request::new(http::Method::GET, self.1.clone())).await.is_ok()
    }
}

fn reqwest(crowd: Crowd, name: &'static str, add: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Contender {
    let client = add(ClientBuilder::new(reqwest::Client::new())).with(Answer).build();
    crowd.on(name, (client, "http://flights.invalid/".parse().unwrap()))
}

fn reqwest_retry(crowd: Crowd) -> Contender {
    let waits = ExponentialBackoff::builder().build_with_max_retries(2);
    let retry = RetryTransientMiddleware::new_with_policy(waits);
    reqwest(crowd, "reqwest-retry, which only retries", |client| client.with(retry))
}

pub fn rows(table: &Table) {
    for (on, workers) in [("1 worker", 1), ("2 workers", 2)] {
        let crowd = Crowd { workers, ..Crowd::USUAL };
        let layer = || {
            crowd.on("tripline", Stack(ClientLayer::new(crowd.policy()).layer(service_fn(answer)), request))
        };
        let case = format!("tower layer, full stack, {on}");
        table.row(&case, None, || vec![layer(), crowd.tower_resilience(request, answer)]);
        table.row(&case, None, || vec![layer(), crowd.tower(request, answer)]);

        table.row(&format!("reqwest middleware, full stack, {on}"), None, || {
            let middleware = PolicyMiddleware::new(crowd.policy());
            vec![reqwest(crowd, "tripline", |client| client.with(middleware)), reqwest_retry(crowd)]
        });
    }
    let crowd = Crowd { workers: 1, ..Crowd::USUAL };
    table.row("reqwest middleware, retry alone, 1 worker", None, || {
        let middleware =
            PolicyMiddleware::new(Policy::new("bench", Settings::new().retry(Retry::new())).unwrap());
        vec![reqwest(crowd, "tripline", |client| client.with(middleware)), reqwest_retry(crowd)]
    });
    table.row("floor: the service with no layer, 1 worker", None, || {
        vec![crowd.on("service", Stack(service_fn(answer), request)), crowd.tower(request, answer)]
    });
    table.row("floor: the client with no middleware, 1 worker", None, || {
        vec![reqwest(crowd, "client", |client| client), reqwest_retry(crowd)]
    });
}
