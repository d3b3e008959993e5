//! A policy as a tower layer: around a hyper or tonic client or any other service, or inside an axum or tonic server.
//!
//! The services are always ready, so a permit is taken only by a request that exists. Each attempt waits for
//! a clone of the inner service to be ready, and that wait counts towards its time limit: to queue requests,
//! use the policy's bulkhead. A call lasts until its response's body ends, and a gRPC call is judged by its status.

mod client;
mod exchange;
mod plain;
mod replay;
mod server;

use std::pin::Pin;

pub use client::{AnyError, ClientLayer, ClientService};
use http::Response;
pub use plain::AnyRequest;
pub use replay::{Cloned, ServerBody, Streamed};
pub use server::{ServerLayer, ServerService};

pub use crate::http::request_body::RequestBody;
pub use crate::http::response_body::ResponseBody;

/// The future of both HTTP services.
pub type ResponseFuture<B, E> = Pin<Box<dyn Future<Output = Result<Response<ResponseBody<B>>, E>> + Send>>;
