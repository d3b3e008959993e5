//! Policies for a proxy, whose workers share no memory, only small entries of bytes with compare-and-swap.
//!
//! Each worker has a [`Replica`] of each policy. An input is tried on the latest shared state, and tried again if
//! another worker wrote first, so the workers together decide exactly as one policy would. An input that changes
//! nothing, such as a success in a healthy breaker, needs no write.
//!
//! A proxy gives its inputs through a [`ProxiedRequest`], one for each request.

mod config;
mod keys;
mod lease;
mod replica;
mod request;
pub mod router;
mod selector;
mod shared_state;
mod store;
mod transfer;

pub use config::{FilterConfig, FleetConfig, FleetStore, ignored_settings};
pub use keys::{KeyCounts, KeyLocation, KeyTable};
pub use replica::{Evidence, HEARTBEAT, Input, MAX_TRIES, Replica, Transaction};
pub use request::{Action, Arrival, Next, ProxiedRequest, Response, TryVerdict};
pub use selector::Selector;
pub use shared_state::{LAYOUT, MAX_BYTES};
pub use store::{Store, change_entry};
