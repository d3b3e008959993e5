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

mod backoff;
mod breaker;
mod bulkhead;
mod call;
#[cfg(feature = "cell")]
pub mod cell;
mod clock;
pub mod config;
mod counters;
mod event;
mod failure;
pub mod fleet;
pub mod http;
mod judge;
mod lane;
mod limiter;
mod outcome;
mod overload;
mod permit;
mod policy;
mod queue;
pub mod registry;
mod rng;
pub mod settings;
mod snapshot;
pub mod telemetry;
mod text;
mod time;
mod value;

pub use backoff::Backoff;
pub use breaker::{State, TransitionError};
pub use bulkhead::{Lingering, Slot};
pub use call::{Attempt, Call, CallOptions, Ending, Step, Upload};
#[cfg(feature = "system-clock")]
pub use clock::SystemClock;
pub use clock::{Clock, ManualClock};
pub use counters::{Counter, Counters, Histogram};
pub use event::{Event, Level, LogLine, Topic};
pub use failure::{ErrorCode, Failure, Reason, Refusal};
pub use lane::{Barrier, Lane, Pass, Terms, Usage};
pub use outcome::{Kind, Outcome, Verdict};
pub use permit::{Ask, Permit};
pub use policy::Policy;
pub use queue::{Place, Queue};
pub use settings::{Settings, SettingsError, ValidSettings};
pub use snapshot::Snapshot;
pub use text::OneLine;
pub use time::Nanos;
pub use value::{MAX_BYTES, MAX_DEPTH, Value};
