//! Circuit breaker, retry, timeout, bulkhead, rate limiter and hedge for threads, tokio, tower and reqwest.
//!
//! A [`Policy`] protects your calls to one upstream. Make it once and clone it: the clones share one state. The
//! `standard` preset measures the upstream and sets its own thresholds. Here it retries a call that fails once:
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
//! [`Policy::execute`] does the same for a future. When the upstream keeps failing, the circuit breaker opens, and
//! calls end at once with [`Error::CircuitBreakerOpen`] until it is well again.
//!
//! **A policy runs your closure again after a failure.** If the closure writes, begin the call with
//! `policy.call().idempotent(false)`.
//!
//! A [`Registry`] keeps policies in a config file, or one for each tenant. A [`Failover`] spreads calls over several
//! upstreams. Every decision is made by the `tripline` core, so a policy acts here as it does in Node and in Envoy.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` (default) | tokio's clock and timers. Futures run on any executor, with or without it. |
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

#[cfg(all(doctest, feature = "file", feature = "redis", feature = "reqwest", feature = "tower"))]
mod manual;
