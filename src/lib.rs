//! Resilience policies without I/O: circuit breaker, retry, timeout, bulkhead, rate limiter and hedge.
//!
//! This crate decides; a host tells the time, sleeps, sends and cancels. It starts no timer, takes no
//! lock and reads no clock or random source, so one policy decides the same way in a Node gateway, inside
//! Envoy and in a Rust service. To protect calls from Rust, depend on `tripline-native`.
//!
//! To write a host, build [`Settings`], make a [`Policy`], and drive each [`Call`] through it. The parts
//! apply in this order, outermost first: fallback, total deadline, retry, circuit breaker, rate limiter,
//! bulkhead, attempt timeout.

#![forbid(unsafe_code)]

mod base;
pub mod clients;
pub mod config;
mod engine;
pub mod fleet;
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
pub use base::event::{Event, Level, LogLine, Topic};
pub use base::failure::{ErrorCode, Failure, Reason, Refusal};
pub use base::outcome::{Hints, Kind, Outcome, Verdict};
pub use base::state::State;
pub use base::text::OneLine;
pub use base::time::Nanos;
pub use base::value::{MAX_BYTES, MAX_DEPTH, Value};
pub use engine::call::{Attempt, Call, CallOptions, Ending, Step, Upload};
pub use engine::fast_path::{Barrier, Lane, Pass, Terms, Usage};
pub use engine::permit::{Ask, Permit};
pub use engine::policy::Policy;
pub use engine::queue::{Place, Queue};
pub use engine::snapshot::Snapshot;
pub use parts::breaker::TransitionError;
pub use parts::bulkhead::{Lingering, Slot};
pub use settings::{Backoff, Settings, SettingsError, ValidSettings};
