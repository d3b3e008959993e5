//! An axum gateway that passes GET requests to one upstream, under the policy `upstream` of a config file.
//!
//! ```sh
//! cargo run -p tripline-native --all-features --example gateway -- 127.0.0.1:8080 http://127.0.0.1:9000
//! ```
//!
//! A third argument names a config to use in place of gateway.yaml. It also serves /health and /metrics.

use std::error::Error;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tripline_native::metrics::Publisher;
use tripline_native::tower::ServerLayer;
use tripline_native::{Registry, Value};

const DEFAULT_CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/gateway.yaml");

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (listen, upstream, config) = match arguments.as_slice() {
        [listen, upstream] => (listen, upstream, DEFAULT_CONFIG),
        [listen, upstream, config] => (listen, upstream, config.as_str()),
        _ => return Err("usage: gateway LISTEN_ADDRESS UPSTREAM_URL [CONFIG_FILE]".into()),
    };
    let registry = Registry::watch(config)?;
    let app = gateway(registry.clone(), upstream.parse()?)?.route("/metrics", metrics(registry)?);
    let listener = TcpListener::bind(listen).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

fn gateway(registry: Registry, upstream: reqwest::Url) -> Result<Router, Box<dyn Error>> {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    // The layer is around the forwarding alone, so /health answers whatever state the breaker is in.
    let forward =
        get(forward).route_layer(ServerLayer::new(registry.get("upstream")?)).with_state((client, upstream));
    Ok(Router::new().route("/health", get(health)).fallback_service(forward).with_state(registry))
}

fn metrics(registry: Registry) -> Result<MethodRouter, Box<dyn Error>> {
    let (prometheus, publisher) = (PrometheusBuilder::new().install_recorder()?, Arc::new(Publisher::new()));
    Ok(get(move || async move {
        publisher.publish(|| registry.readings());
        prometheus.render()
    }))
}

async fn forward(State((client, mut url)): State<(reqwest::Client, reqwest::Url)>, uri: Uri) -> Response {
    url.set_path(uri.path());
    url.set_query(uri.query());
    match client.get(url).send().await {
        Ok(response) => axum::http::Response::from(response).map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

async fn health(State(registry): State<Registry>) -> impl IntoResponse {
    let health = registry.health();
    let is_up = health.get("status") == Some(&Value::from("UP"));
    let status = if is_up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, [(header::CONTENT_TYPE, "application/json")], serde_json::json!(health).to_string())
}

#[tokio::test]
async fn it_forwards_and_falls_back() {
    async fn serve(app: Router) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        url
    }
    let upstream =
        Router::new().route("/flights", get("LH 400")).route("/broken", get(StatusCode::BAD_GATEWAY));
    let registry = Registry::load(DEFAULT_CONFIG).unwrap();
    let url = serve(gateway(registry, serve(upstream).await.parse().unwrap()).unwrap()).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let read = async |path| client.get(format!("{url}{path}")).send().await.unwrap().text().await.unwrap();

    assert_eq!(read("/flights").await, "LH 400");
    assert_eq!(read("/broken").await, r#"{"flights":[],"degraded":true}"#);
    assert!(read("/health").await.contains(r#""status":"UP""#));
}
