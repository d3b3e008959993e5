//! Plain `execute` around the real clients, with no classifier.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::Context;
use http::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, rustls};
use tripline_native::{Counter, Error, ErrorCode, Policy};

use crate::upstream::{Upstream, refusing};
use crate::{guarded, ms, policy, window};

fn reqwest() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn retries(policy: &Policy) -> u64 {
    policy.counters()[Counter::Retries]
}

#[tokio::test]
async fn a_response_of_reqwest_or_hyper_is_judged_by_its_status() {
    let (policy, upstream) = (guarded(), Upstream::start(json!([503, 404, 429, 200, 500, 200])).await);
    let (reqwest, hyper) = (reqwest(), Client::builder(TokioExecutor::new()).build_http::<String>());

    assert_eq!(policy.execute(|_| reqwest.get(&upstream.url).send()).await.unwrap().status(), 404);
    assert_eq!(policy.execute(|_| hyper.get(upstream.url.parse().unwrap())).await.unwrap().status(), 200);
    let (blocking, url) = (policy.clone(), upstream.url.clone());
    let status = tokio::task::spawn_blocking(move || {
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        blocking.execute_blocking(|_| client.get(&url).send()).unwrap().status()
    });
    assert_eq!(status.await.unwrap(), 200);
    assert_eq!((window(&policy), retries(&policy)), ((5, 2), 3));
}

#[tokio::test]
async fn the_status_in_reqwests_error_is_found_in_any_wrapper() {
    #[derive(Debug, thiserror::Error)]
    #[error("the search failed")]
    struct SearchError(#[from] reqwest::Error);

    let (outer, inner, client) = (guarded(), policy(json!({})), reqwest());
    let upstream = Upstream::start(json!([404, 404, 404, 404, 404, 404, 404])).await;
    let get = async || client.get(&upstream.url).send().await?.error_for_status()?.text().await;

    let codes = [
        outer.execute(|_| get()).await.unwrap_err().code(),
        outer.execute(async |_| get().await.map_err(SearchError)).await.unwrap_err().code(),
        outer.execute(async |_| get().await.context("looking for flights")).await.unwrap_err().code(),
        outer.execute(async |_| get().await.map_err(tower::BoxError::from)).await.unwrap_err().code(),
        outer
            .execute(async |_| get().await.map_err(Box::<dyn std::error::Error>::from))
            .await
            .unwrap_err()
            .code(),
        outer.execute(async |_| get().await.map_err(io::Error::other)).await.unwrap_err().code(),
        outer.execute(|_| inner.execute(|_| get())).await.unwrap_err().code(),
    ];
    assert_eq!(codes, [ErrorCode::Unknown; 7]);
    assert_eq!((upstream.bodies().len(), window(&outer)), (7, (7, 0)));
}

#[tokio::test]
async fn the_callers_own_mistake_is_not_counted_retried_or_given_to_the_fallback() {
    let (policy, upstream) = (guarded(), Upstream::start(json!([])).await);
    let (reqwest, hyper) = (reqwest(), Client::builder(TokioExecutor::new()).build_http::<String>());
    macro_rules! assert_mistake {
        ($work:expr) => {
            let result =
                policy.execute_or(|_| $work, async |error| panic!("the fallback ran for {error}")).await;
            assert!(matches!(result, Err(Error::Inner(_))));
        };
    }
    assert_mistake!(reqwest.get("not a URL").send());
    assert_mistake!(reqwest.get(&upstream.url).header("x-name", "a\nb").send());
    assert_mistake!(hyper.get(Uri::from_static("/relative")));
    assert_mistake!(async { Request::get("a b").body(()) });
    assert_mistake!(async { reqwest::Url::parse("::") });
    assert_mistake!(TcpStream::connect("no port"));
    assert_eq!((window(&policy), retries(&policy)), ((0, 0), 0));
}

#[tokio::test]
async fn an_unsafe_call_is_run_again_only_if_its_client_proves_that_it_never_left() {
    fn attempts<T, E>(result: Result<T, Error<E>>) -> u32 {
        result.err().unwrap().details().unwrap().attempts()
    }
    let ((dead, _port), upstream) = (refusing(), Upstream::start(json!(["reset"])).await);
    let (reqwest, hyper) = (reqwest(), Client::builder(TokioExecutor::new()).build_http::<String>());
    let policy = guarded();
    let write = || policy.call().idempotent(false);
    let address = dead.trim_start_matches("http://").trim_end_matches('/');

    assert_eq!(attempts(write().execute(|_| TcpStream::connect(address)).await), 3);
    assert_eq!(attempts(write().execute(|_| hyper.get(dead.parse().unwrap())).await), 3);
    assert_eq!(attempts(write().execute(|_| hyper.get(upstream.url.parse().unwrap())).await), 1);
    // reqwest does not say whether a redirect came first.
    assert_eq!(attempts(write().execute(|_| reqwest.post(&dead).send()).await), 1);
}

#[tokio::test]
async fn a_clients_own_timeout_counts_only_if_the_upstream_was_abnormally_slow() {
    let upstream = Upstream::start(json!(["hang", "hang"])).await;
    let client = reqwest();
    for (takes, expected) in [(5, (0, 0)), (800, (1, 1))] {
        let (policy, clock) = crate::manual(json!({ "circuitBreaker": {} }));
        let call = policy.execute(|_| {
            clock.advance(ms(takes));
            client.get(&upstream.url).timeout(ms(5)).send()
        });
        assert!(call.await.unwrap_err().into_inner().unwrap().is_timeout());
        assert_eq!(window(&policy), expected);
    }
}

#[test]
fn an_io_error_is_judged_by_its_kind() {
    for (kind, expected) in [
        (ErrorKind::ConnectionReset, (3, 3)),
        (ErrorKind::TimedOut, (3, 3)),
        (ErrorKind::Other, (3, 3)),
        (ErrorKind::NotFound, (1, 0)),
        (ErrorKind::PermissionDenied, (1, 0)),
    ] {
        let policy = policy(json!({
            "circuitBreaker": { "recordExceptions": ["java.io.IOException"] },
            "retry": { "retryExceptions": ["java.io.IOException"], "waitDuration": 0 },
        }));
        let mut runs = 0;
        let work = |_| {
            runs += 1;
            Err(io::Error::from(kind))
        };
        assert_eq!(policy.execute_blocking_or(work, |_| Ok("fallback")).unwrap(), "fallback");
        assert_eq!((runs, policy.snapshot().failed_calls), expected, "{kind}");
    }
}

#[tokio::test]
async fn a_fault_of_this_process_is_not_the_upstreams() {
    let (policy, upstream) = (guarded(), Upstream::start(json!(["hang"])).await);
    let broken_upload = |_| {
        let chunks =
            futures::stream::iter([Err::<http_body::Frame<bytes::Bytes>, _>(io::Error::other("disk"))]);
        reqwest().put(&upstream.url).body(reqwest::Body::wrap(http_body_util::StreamBody::new(chunks))).send()
    };
    policy.execute(broken_upload).await.unwrap_err();
    policy
        .execute_blocking(|_| Err::<(), _>(io::Error::new(ErrorKind::InvalidInput, "no such seat")))
        .unwrap_err();

    #[cfg(unix)]
    {
        let out_of_files = || io::Error::from_raw_os_error(24);
        let connector =
            tower::service_fn(move |_| std::future::ready(Err::<TokioIo<TcpStream>, _>(out_of_files())));
        let hyper = Client::builder(TokioExecutor::new()).build::<_, String>(connector);
        policy.execute(|_| hyper.get(upstream.url.parse().unwrap())).await.unwrap_err();
        policy.execute_blocking(|_| Err::<(), _>(out_of_files())).unwrap_err();
    }
    assert_eq!((window(&policy), retries(&policy)), ((0, 0), 0));
}

#[allow(deprecated, reason = "the other provider takes minutes to build")]
fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Sends an unsafe request through hyper and rustls, which trusts no certificate. Gives the attempts.
async fn post_over_tls(listener: &TcpListener) -> (u64, (u32, u32)) {
    let address = listener.local_addr().unwrap();
    let config = rustls::ClientConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let tls = TlsConnector::from(Arc::new(config));
    let connector = tower::service_fn(move |_: Uri| {
        let tls = tls.clone();
        Box::pin(async move {
            let stream =
                tls.connect("localhost".try_into().unwrap(), TcpStream::connect(address).await?).await?;
            io::Result::Ok(TokioIo::new(stream.into_inner().0))
        })
    });
    let (policy, hyper) = (guarded(), Client::builder(TokioExecutor::new()).build::<_, String>(connector));
    let post = || Request::post("https://localhost/").body(String::new()).unwrap();
    policy.call().idempotent(false).execute(|_| hyper.request(post())).await.unwrap_err();
    (retries(&policy) + 1, window(&policy))
}

#[tokio::test]
async fn a_failed_handshake_never_left_and_a_bad_certificate_is_not_retried() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hang_up = async {
        loop {
            drop(listener.accept().await);
        }
    };
    tokio::select! {
        seen = post_over_tls(&listener) => assert_eq!(seen, (3, (3, 3))),
        () = hang_up => {}
    }

    let signed = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = signed.signing_key.serialize_der().try_into().unwrap();
    let config = rustls::ServerConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![signed.cert.into()], key).unwrap()));
    let shake_hands = async {
        loop {
            drop(tls.accept(listener.accept().await.unwrap().0).await);
        }
    };
    tokio::select! {
        seen = post_over_tls(&listener) => assert_eq!(seen, (1, (1, 1))),
        () = shake_hands => {}
    }
}
