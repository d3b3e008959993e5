//! The wasm engine of the npm package: the core behind functions that take and give numbers.
//!
//! Policies and calls live in tables here, and JavaScript holds their ids. Only numbers cross on a call's
//! path, since anything else costs more than the decision itself. No JavaScript runs while a table is
//! borrowed, so a listener or a getter can always call back in.

mod call;
mod config;
mod constants;
mod convert;
mod engine;
mod entry;
mod event;
mod failover;
mod fleet;
mod outcome;
mod permit;
mod policy;
mod registry;
mod server;
mod step;
mod telemetry;
mod tree;
