//! Circuit breaker, retry, timeout, bulkhead, rate limiter and hedge for threads, tokio, tower and reqwest.
//!
//! Every decision is made by the `tripline` core, so a [`Policy`] behaves here as it does in Node and in
//! Envoy. Its parts apply in this order, outermost first: fallback, total deadline, retry, circuit breaker,
//! rate limiter, bulkhead, attempt timeout.
//!
//! ```
//! use tripline_native::{Policy, Preset};
//!
//! let policy = Policy::new("inventory", Preset::Standard)?;
//! let stock = policy.execute_blocking(|attempt| match attempt.number() {
//!     1 => Err(std::io::Error::other("connection reset")),
//!     _ => Ok(42),
//! })?;
//! assert_eq!(stock, 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` (default) | tokio's clock and timers. Without it, futures run on any executor. |
//! | `file` (default) | `Registry::load`, for YAML, JSON and properties files |
//! | `reqwest` | `reqwest::PolicyMiddleware`; a policy knows reqwest's responses and errors |
//! | `tower` | `tower::ClientLayer` and `tower::ServerLayer`, and the next three |
//! | `hyper`, `tonic` | A policy knows that library's responses and errors |
//! | `axum` | A handler can return a policy's [`Error`] |
//! | `http` | `http::Http`, the classifier for any `http::Response` |
//! | `metrics` | An exporter to the `metrics` crate |
//! | `redis` | One breaker and one rate limit across a fleet |
//!
//! State changes, retries, timeouts and giving up are logged to `tracing`, with the target `tripline`.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod call;
mod classify;
mod drain;
mod error;
mod events;
mod failover;
#[cfg(feature = "tonic")]
mod grpc;
#[cfg(feature = "http")]
pub mod http;
mod label;
#[cfg(feature = "metrics")]
pub mod metrics;
mod permit;
mod policy;
#[cfg(feature = "redis")]
pub mod redis;
mod registry;
#[cfg(feature = "reqwest")]
pub mod reqwest;
mod shared;
mod sync;
mod time;
#[cfg(feature = "tower")]
pub mod tower;

#[cfg(feature = "tokio")]
pub use call::detachable;
pub use call::{Attempt, Call, PolicyStream};
pub use classify::{Classify, Standard, WorkError};
pub use error::{Details, Error};
pub use events::ListenerId;
pub use failover::{Failover, FailoverCall, TargetFailure};
pub use permit::Permit;
pub use policy::{Options, Policy};
pub use registry::{Registry, RegistryEvent};
pub use tripline::http::Resend;
pub use tripline::settings::Preset;
pub use tripline::{
    Ask, Clock, Counter, Counters, Decision, ErrorCode, Event, Failure, Hints, Histogram, Kind, ManualClock,
    Nanos, NextAttempt, Outcome, Priority, Reason, Refusal, Settings, SettingsError, ShadowAction, Snapshot,
    State, Topic, TransitionError, ValidSettings, Value, Verdict, Warning, config, settings, telemetry,
};

/// Runs the samples of the manual.
#[cfg(all(doctest, feature = "file", feature = "reqwest", feature = "tower"))]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
