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
//! | `tokio` (default) | `Policy::execute`, for futures |
//! | `file` (default) | `Registry::load`, for YAML, JSON and properties files |
//! | `http` | `http::Http`, the classifier for responses |
//! | `tower` | `tower::ClientLayer` and `tower::ServerLayer` |
//! | `reqwest` | `reqwest::PolicyMiddleware` |
//! | `metrics` | an exporter to the `metrics` crate |
//! | `redis` | one breaker and one rate limit across a fleet |
//!
//! State changes, retries, timeouts and giving up are logged to `tracing`, with the target `tripline`.

#![forbid(unsafe_code)]

mod blocking;
mod call;
mod classify;
mod clock;
#[cfg(feature = "tokio")]
mod detach;
mod ending;
mod error;
mod events;
mod failures;
mod flight;
#[cfg(feature = "tokio")]
mod future;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "metrics")]
pub mod metrics;
mod notice;
mod permit;
mod policy;
#[cfg(feature = "redis")]
pub mod redis;
mod registry;
#[cfg(feature = "reqwest")]
pub mod reqwest;
mod shared;
mod stripes;
mod sync;
#[cfg(feature = "tokio")]
mod timer;
#[cfg(feature = "tower")]
pub mod tower;
mod upload;
mod waiter;

pub use call::{Attempt, Call};
pub use classify::{Classify, Standard};
#[cfg(feature = "tokio")]
pub use detach::detachable;
pub use error::{Details, Error};
pub use events::ListenerId;
pub use permit::Permit;
pub use policy::{Options, Policy};
pub use registry::Registry;
pub use tripline::settings::Preset;
pub use tripline::{
    Ask, Clock, Counter, Counters, ErrorCode, Event, Failure, Histogram, Kind, ManualClock, Nanos, Outcome,
    Reason, Refusal, Settings, SettingsError, Snapshot, State, Topic, TransitionError, ValidSettings, Value,
    Verdict, config, settings, telemetry,
};

/// Runs the samples of the manual.
#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
