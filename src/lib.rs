//! Resilience policies without I/O: circuit breaker, retry, timeout, bulkhead, rate limiter and hedge.
//!
//! A [`Policy`] answers three questions. May this call start? Here is how it went. How long until the next attempt?
//!
//! ```
//! use tripline::settings::{Preset, Settings};
//! use tripline::{Ask, Nanos, Outcome, Policy};
//!
//! let seed = 7; // the only source of randomness, which spreads the waits
//! let mut now = Nanos::ZERO;
//! let mut policy = Policy::new(Settings::from(Preset::Aggressive).validate()?, seed, now);
//! let mut ask = Ask::default();
//!
//! for status in [503, 200] {
//!     let permit = policy.acquire(ask, now)?;
//!     // Send the request here.
//!     let decision = policy.record(permit, &Outcome::response(status), now);
//!     let Some(retry) = decision.retry else { break };
//!     now += retry.delay(); // a real caller sleeps here
//!     ask.retry_of = Some(retry);
//! }
//! assert_eq!(now, Nanos::from_millis(500));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate only decides. It starts no timer, takes no lock and reads no clock or random source, so one policy
//! decides the same way in a Node gateway, inside Envoy and in a Rust service. To protect calls from Rust, depend
//! on `tripline-native`. To write a host that also waits, queues, times out and hedges, see [`host`].
//!
//! The parts apply in this order, outermost first: fallback, total deadline, retry, circuit breaker, rate limiter,
//! bulkhead, attempt timeout.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod base;
pub mod clients;
pub mod config;
mod engine;
pub mod fleet;
pub mod host;
pub mod http;
mod parts;
#[cfg(feature = "proxy")]
pub mod proxy;
pub mod registry;
pub mod settings;
pub mod telemetry;

#[cfg(feature = "system-clock")]
pub use base::clock::SystemClock;
pub use base::clock::{Clock, ManualClock};
pub use base::counters::{Counter, Counters, Histogram};
pub use base::event::{Event, Level, LogLine, ShadowAction, Topic, Warning};
pub use base::failure::{ErrorCode, Failure, Reason, Refusal};
pub use base::intervention::Intervention;
pub use base::outcome::{Hints, Kind, Outcome, Verdict};
pub use base::priority::Priority;
pub use base::snapshot::Snapshot;
pub use base::state::State;
pub use base::text::OneLine;
pub use base::time::Nanos;
pub use base::value::{MAX_BYTES, MAX_DEPTH, Value};
pub use engine::permit::{Ask, Decision, NextAttempt, Permit};
pub use engine::policy::Policy;
pub use parts::breaker::TransitionError;
pub use settings::{Backoff, Settings, SettingsError, ValidSettings};
