//! The core's tests. They run natively, and as wasm under wasm-bindgen-test.

/// Every module imports this in place of the built-in attribute.
#[cfg(not(target_arch = "wasm32"))]
use std::prelude::v1::test;

#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

#[cfg(not(target_arch = "wasm32"))]
mod allocations;
mod backoff;
mod blame;
mod bodies;
mod body_times;
mod breaker;
mod chaos;
mod dates;
mod fast_path;
mod grpc;
mod host;
mod http;
mod limits;
mod properties;
mod questions;
mod queue;
mod readings;
mod reporting;
mod retry;
mod retry_after;
mod setting_values;
mod settings;
mod shadow;
mod time;
mod traces;
mod uploads;
