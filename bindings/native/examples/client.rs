//! tokio with reqwest: a client that sits out a `Retry-After`, and stops calling an upstream that is down.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use tripline_native::reqwest::{ClientBuilder, PolicyMiddleware, policy_error};
use tripline_native::settings::{CircuitBreaker, Retry};
use tripline_native::{Error, Policy, Settings, Topic};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let settings = Settings::new()
        .circuit_breaker(CircuitBreaker::new().consecutive_failures(3))
        .retry(Retry::new().wait_duration(Duration::from_millis(10)));
    let policy = Policy::new("flights", settings)?;
    policy.on(Topic::Retry, |event| println!("  {event:?}"));

    let reqwest = reqwest::Client::builder().no_proxy().build()?;
    let client = ClientBuilder::new(reqwest).with(PolicyMiddleware::new(policy)).build();
    let upstream = start_upstream().await?;

    let flights = client.get(format!("{upstream}/flights")).send().await?.error_for_status()?;
    println!("/flights: {}", flights.text().await?);

    // The caller gets the last response, whatever its status.
    println!("/broken: {}", client.get(format!("{upstream}/broken")).send().await?.status());

    let refusal = client.get(format!("{upstream}/flights")).send().await.expect_err("the breaker is open");
    let Some(Error::CircuitBreakerOpen(details)) = policy_error(&refusal) else { return Err(refusal.into()) };
    println!("/flights: {refusal}; come back in {:.0?}", details.retry_after().unwrap_or_default());
    Ok(())
}

async fn start_upstream() -> std::io::Result<String> {
    static SEARCHES: AtomicU32 = AtomicU32::new(0);
    let flights = async || match SEARCHES.fetch_add(1, Ordering::Relaxed) {
        0 => Err((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0.2")])),
        _ => Ok("LH 400, BA 117"),
    };
    let app =
        axum::Router::new().route("/flights", get(flights)).route("/broken", get(StatusCode::BAD_GATEWAY));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

#[test]
fn it_is_served_and_then_refused() {
    main().unwrap();
}
