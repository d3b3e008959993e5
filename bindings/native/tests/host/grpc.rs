//! A tonic client and server, over a real socket.

use std::convert::Infallible;

use bytes::{Buf, BufMut};
use http::uri::PathAndQuery;
use serde_json::json;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Status};
use tower::{Layer, service_fn};
use tripline_native::tower::{ClientLayer, ClientService, RequestBody, ServerLayer, Streamed};
use tripline_native::{Counter, Error, Policy, State, Topic};

use crate::{held, manual, ms, policy};

/// A message is one byte. A request's says what the server does.
struct Byte;

const SUCCEED: u8 = 0;
const FAIL_AT_ONCE: u8 = 1;
const FAIL_IN_TRAILERS: u8 = 2;
const NOT_FOUND: u8 = 3;

impl Codec for Byte {
    type Encode = u8;
    type Decode = u8;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }
    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Byte {
    type Item = u8;
    type Error = Status;

    fn encode(&mut self, byte: u8, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_u8(byte);
        Ok(())
    }
}

impl Decoder for Byte {
    type Item = u8;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<u8>, Status> {
        Ok(Some(buffer.get_u8()))
    }
}

type Client = tonic::client::Grpc<ClientService<Channel, Streamed<Body>>>;

async fn connect(in_client: &Policy, in_server: &Policy) -> Client {
    let handler = service_fn(async |request: tonic::Request<u8>| {
        let last = match request.into_inner() {
            FAIL_AT_ONCE => return Err(Status::unavailable("at once")),
            NOT_FOUND => return Err(Status::not_found("no such flight")),
            FAIL_IN_TRAILERS => Some(Err(Status::internal("in the trailers"))),
            _ => None,
        };
        Ok(tonic::Response::new(tokio_stream::iter([Ok(42)].into_iter().chain(last))))
    });
    let service = service_fn(move |request: http::Request<RequestBody<Body>>| async move {
        Ok::<_, Infallible>(tonic::server::Grpc::new(Byte).server_streaming(handler, request).await)
    });
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(
        Server::builder().serve_with_incoming(ServerLayer::new(in_server.clone()).layer(service), incoming),
    );
    Client::new(
        ClientLayer::streamed(in_client.clone(), Body::new)
            .layer(Channel::from_shared(url).unwrap().connect_lazy()),
    )
}

async fn call(client: &mut Client, what: u8) -> Result<u8, Status> {
    client.ready().await.unwrap();
    let response =
        client.unary(tonic::Request::new(what), PathAndQuery::from_static("/test/Call"), Byte).await?;
    Ok(response.into_inner())
}

#[tokio::test]
async fn both_sides_judge_a_call_by_its_status_wherever_that_comes() {
    let [in_client, in_server] =
        [(); 2].map(|()| policy(json!({ "circuitBreaker": {}, "bulkhead": {}, "retry": {} })));
    let mut client = connect(&in_client, &in_server).await;
    assert_eq!(call(&mut client, SUCCEED).await.unwrap(), 42);
    for (what, code) in
        [(FAIL_AT_ONCE, Code::Unavailable), (FAIL_IN_TRAILERS, Code::Internal), (NOT_FOUND, Code::NotFound)]
    {
        assert_eq!(call(&mut client, what).await.unwrap_err().code(), code);
    }
    for policy in [&in_client, &in_server] {
        assert_eq!(
            (policy.snapshot().buffered_calls, policy.snapshot().failed_calls, held(policy)),
            (4, 2, (0, 0))
        );
    }
}

#[tokio::test]
async fn a_stream_that_is_dropped_before_its_status_is_cancelled() {
    let in_client = policy(json!({ "circuitBreaker": {}, "bulkhead": {} }));
    let mut client = connect(&in_client, &policy(json!({}))).await;
    let stream = client
        .server_streaming(tonic::Request::new(SUCCEED), PathAndQuery::from_static("/test/Call"), Byte)
        .await;
    assert_eq!(held(&in_client), (1, 0));
    drop(stream);
    assert_eq!((in_client.snapshot().buffered_calls, held(&in_client)), (0, (0, 0)));
}

#[tokio::test]
async fn a_refusal_on_either_side_reaches_the_caller() {
    let in_client = policy(json!({ "circuitBreaker": {} }));
    let in_server =
        policy(json!({ "rateLimiter": { "limitForPeriod": 1, "limitRefreshPeriod": "1h" }, "fallback": {} }));
    let mut client = connect(&in_client, &in_server).await;
    call(&mut client, SUCCEED).await.unwrap();
    assert_eq!(call(&mut client, SUCCEED).await.unwrap_err().code(), Code::ResourceExhausted);

    in_client.transition_to(State::ForcedOpen).unwrap();
    let status = call(&mut client, SUCCEED).await.unwrap_err();
    let source = std::error::Error::source(&status).unwrap().downcast_ref::<Error<tonic::transport::Error>>();
    assert!(matches!(source, Some(Error::CircuitBreakerOpen(_))), "{status:?}");
}

#[tokio::test]
async fn a_long_stream_is_no_slow_call_whether_it_ends_or_is_dropped() {
    for state in ["CLOSED", "HALF_OPEN"] {
        let (in_client, clock) = manual(json!({ "circuitBreaker": { "initialState": state } }));
        let mut client = connect(&in_client, &policy(json!({}))).await;
        for is_read in [true, true, false] {
            client.ready().await.unwrap();
            let request = tonic::Request::new(SUCCEED);
            let mut stream = client
                .server_streaming(request, PathAndQuery::from_static("/test/Call"), Byte)
                .await
                .unwrap();
            clock.advance(ms(3_600_000));
            while is_read && stream.get_mut().message().await.unwrap().is_some() {}
        }
        assert_eq!((in_client.snapshot().buffered_calls, in_client.snapshot().slow_calls), (2, 0));
    }
}

#[tokio::test]
async fn a_stream_that_fails_after_the_deadline_has_not_timed_out_and_is_not_retried() {
    for state in ["CLOSED", "HALF_OPEN"] {
        let (in_client, clock) = manual(json!({
            "circuitBreaker": { "initialState": state },
            "retry": { "idempotent": true, "retryStatuses": ["5xx"] },
            "timeLimiter": { "totalDuration": "1s" },
        }));
        let (sender, timeouts) = std::sync::mpsc::channel();
        in_client.on(Topic::Timeout, move |event| sender.send(*event).unwrap());
        let mut client = connect(&in_client, &policy(json!({}))).await;
        // The first call of a policy never takes the lane.
        for _ in 0..2 {
            client.ready().await.unwrap();
            let request = tonic::Request::new(FAIL_IN_TRAILERS);
            let path = PathAndQuery::from_static("/test/Call");
            let mut stream = client.server_streaming(request, path, Byte).await.unwrap();
            clock.advance(ms(3_600_000));
            while let Ok(Some(_)) = stream.get_mut().message().await {}
        }
        assert_eq!(timeouts.try_recv().ok(), None);
        assert_eq!((in_client.snapshot().failed_calls, in_client.counters()[Counter::Retries]), (2, 0));
    }
}
