//! A tonic client and server, over a real socket.

use std::convert::Infallible;
use std::fmt::Debug;

use bytes::{Buf, BufMut};
use futures::future::join_all;
use futures::stream::{self, BoxStream, StreamExt};
use http::uri::PathAndQuery;
use serde_json::json;
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Status, Streaming};
use tower::{Layer, service_fn};
use tripline_native::tower::{ClientLayer, ClientService, ServerLayer, Streamed};
use tripline_native::{Clock, Counter, Error, Policy, State};

use crate::{eventually, guarded, held, manual, ms, policy, window};

/// A message is one byte. A request's says what the server does.
struct Byte;

const SUCCEED: u8 = 0;
const FAIL_AT_ONCE: u8 = 1;
const FAIL_IN_TRAILERS: u8 = 2;
const NOT_FOUND: u8 = 3;
const STAY_OPEN: u8 = 4;
const HANG: u8 = 5;
const UNIMPLEMENTED: u8 = 6;
const PUSH_BACK: u8 = 7;
const FORBID_RETRY: u8 = 8;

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

#[allow(clippy::declare_interior_mutable_const, reason = "each use is to make a path of its own")]
const PATH: PathAndQuery = PathAndQuery::from_static("/test/Call");

type Client = tonic::client::Grpc<ClientService<Channel, Streamed<Body>>>;

async fn handle(
    request: tonic::Request<u8>,
) -> Result<tonic::Response<BoxStream<'static, Result<u8, Status>>>, Status> {
    let push_back = |millis: &str| {
        let mut status = Status::unavailable("busy");
        status.metadata_mut().insert("grpc-retry-pushback-ms", millis.parse().unwrap());
        status
    };
    let rest = match request.into_inner() {
        FAIL_AT_ONCE => return Err(Status::unavailable("at once")),
        NOT_FOUND => return Err(Status::not_found("no such flight")),
        UNIMPLEMENTED => return Err(Status::unimplemented("no such method")),
        PUSH_BACK => return Err(push_back("7000")),
        FORBID_RETRY => return Err(push_back("-1")),
        HANG => std::future::pending().await,
        FAIL_IN_TRAILERS => stream::iter([Err(Status::internal("in the trailers"))]).boxed(),
        STAY_OPEN => stream::pending().boxed(),
        _ => stream::empty().boxed(),
    };
    Ok(tonic::Response::new(stream::iter([Ok(42)]).chain(rest).boxed()))
}

fn serve(in_server: &Policy) -> Endpoint {
    let service = service_fn(async |request: http::Request<Body>| {
        Ok::<_, Infallible>(
            tonic::server::Grpc::new(Byte).server_streaming(service_fn(handle), request).await,
        )
    });
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap().with_nodelay(Some(true));
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(
        Server::builder().serve_with_incoming(ServerLayer::new(in_server.clone()).layer(service), incoming),
    );
    Endpoint::from_shared(url).unwrap()
}

async fn connect(in_client: &Policy, in_server: &Policy) -> Client {
    Client::new(ClientLayer::streamed(in_client.clone(), Body::new).layer(serve(in_server).connect_lazy()))
}

async fn call<S>(client: &mut tonic::client::Grpc<S>, what: u8) -> Result<u8, Status>
where
    S: GrpcService<
            Body,
            Error: Debug,
            ResponseBody: http_body::Body<Error: Into<tower::BoxError>> + Send + 'static,
        >,
{
    client.ready().await.unwrap();
    Ok(client.unary(tonic::Request::new(what), PATH, Byte).await?.into_inner())
}

/// A call through a channel with no layer.
async fn call_bare(channel: &Channel, what: u8) -> Result<u8, Status> {
    call(&mut tonic::client::Grpc::new(channel.clone()), what).await
}

async fn open(client: &mut Client, what: u8) -> Streaming<u8> {
    client.ready().await.unwrap();
    client.server_streaming(tonic::Request::new(what), PATH, Byte).await.unwrap().into_inner()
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
async fn a_stream_settles_its_probe_when_it_is_answered_and_holds_its_slot_until_it_is_dropped() {
    let breaker = json!({ "initialState": "HALF_OPEN", "permittedNumberOfCallsInHalfOpenState": 2 });
    let [in_client, in_server] =
        [(); 2].map(|()| policy(json!({ "circuitBreaker": breaker, "bulkhead": {} })));
    let mut client = connect(&in_client, &in_server).await;
    let streams = [open(&mut client, STAY_OPEN).await, open(&mut client, STAY_OPEN).await];
    for policy in [&in_client, &in_server] {
        assert_eq!((policy.state(), held(policy)), (State::Closed, (2, 0)));
    }
    drop(streams);
    for policy in [&in_client, &in_server] {
        eventually(|| held(policy) == (0, 0)).await;
        assert_eq!(policy.snapshot().failed_calls, 0);
    }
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
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "test: the circuit breaker is open"));
    let source = std::error::Error::source(&status).unwrap().downcast_ref::<Error<tonic::transport::Error>>();
    assert!(matches!(source, Some(Error::CircuitBreakerOpen(_))), "{status:?}");
}

#[tokio::test]
async fn a_timeout_or_a_stall_reaches_the_caller_as_deadline_exceeded() {
    let hurried = policy(json!({ "timeLimiter": { "timeoutDuration": 50 } }));
    let mut client = connect(&hurried, &policy(json!({}))).await;
    assert_eq!(call(&mut client, HANG).await.unwrap_err().code(), Code::DeadlineExceeded);

    let watchful = policy(json!({ "timeLimiter": { "timeoutDuration": "1m", "idleTimeout": 50 } }));
    let mut client = connect(&watchful, &policy(json!({}))).await;
    assert_eq!(call(&mut client, STAY_OPEN).await.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_stream_may_outlast_the_deadline_and_is_no_slow_call() {
    let (in_client, clock) = manual(json!({
        "circuitBreaker": { "slowCallDurationThreshold": "1s" }, "timeLimiter": { "totalDuration": "1s" },
    }));
    let mut stream = open(&mut connect(&in_client, &policy(json!({}))).await, STAY_OPEN).await;
    clock.advance(ms(3_600_000));
    assert_eq!(stream.message().await.unwrap(), Some(42));
    drop(stream);
    assert_eq!((window(&in_client), in_client.snapshot().slow_calls), ((1, 0), 0));
}

#[tokio::test]
async fn execute_judges_a_status_with_no_classifier() {
    let channel = serve(&policy(json!({}))).connect().await.unwrap();
    // What the server does; then the failures, the retries, the seconds waited, and the code for the caller.
    for (what, expected) in [
        (NOT_FOUND, (0, 0, 0, Code::NotFound)),
        (UNIMPLEMENTED, (0, 0, 0, Code::Unimplemented)),
        (FAIL_AT_ONCE, (2, 1, 1, Code::Unavailable)),
        (PUSH_BACK, (2, 1, 7, Code::Unavailable)),
        (FORBID_RETRY, (1, 0, 0, Code::Unavailable)),
    ] {
        let (policy, clock) =
            manual(json!({ "circuitBreaker": {}, "retry": { "maxAttempts": 2, "waitDuration": "1s" } }));
        let status = Status::from(policy.execute(|_| call_bare(&channel, what)).await.unwrap_err());
        let retries = policy.counters()[Counter::Retries];
        assert_eq!((window(&policy).1, retries, clock.now().as_secs(), status.code()), expected);
    }
}

#[tokio::test]
async fn a_hung_server_opens_the_breaker_when_tonics_own_timeout_comes_first() {
    let channel = serve(&policy(json!({}))).timeout(ms(800)).connect().await.unwrap();
    let [around, in_layer] = [(); 2].map(|()| guarded());
    let client = Client::new(ClientLayer::streamed(in_layer.clone(), Body::new).layer(channel.clone()));
    let executed = join_all((0..10).map(|_| around.execute(|_| call_bare(&channel, HANG))));
    let layered = join_all((0..10).map(async |_| call(&mut client.clone(), HANG).await));
    tokio::join!(executed, layered);
    assert_eq!((around.state(), in_layer.state()), (State::Open, State::Open));
}

#[tokio::test]
async fn a_call_that_could_not_connect_never_left_and_a_layers_refusal_is_nested() {
    let (dead, _port) = crate::upstream::refusing();
    let channel = Endpoint::from_shared(dead).unwrap().connect_lazy();
    let outer = guarded();
    let error = outer.call().idempotent(false).execute(|_| call_bare(&channel, SUCCEED)).await.unwrap_err();
    assert_eq!((error.details().unwrap().may_have_executed(), window(&outer)), (false, (3, 3)));

    let client = connect(&policy(json!({ "bulkhead": { "maxConcurrentCalls": 0 } })), &outer).await;
    outer.execute(async |_| call(&mut client.clone(), SUCCEED).await).await.unwrap_err();
    assert_eq!(window(&outer), (3, 3));
}

#[tokio::test]
async fn a_policy_watches_a_server_stream() {
    let channel = serve(&policy(json!({}))).connect().await.unwrap();
    let policy = guarded();
    let items = policy.stream(async |attempt| {
        let what = if attempt.number() == 1 { FAIL_AT_ONCE } else { SUCCEED };
        let mut client = tonic::client::Grpc::new(channel.clone());
        client.ready().await.unwrap();
        Ok(client.server_streaming(tonic::Request::new(what), PATH, Byte).await?.into_inner())
    });
    assert_eq!(items.await.unwrap().map(Result::unwrap).collect::<Vec<_>>().await, [42]);
    assert_eq!(window(&policy), (2, 1));
}
