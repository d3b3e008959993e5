//! Runs the Rust samples of the manual as doctests.

#[doc = include_str!("../../../docs/config.md")]
struct Config;

#[doc = include_str!("../../../docs/failover.md")]
struct Failover;

#[doc = include_str!("../../../docs/failures.md")]
struct Failures;

#[doc = include_str!("../../../docs/fleet.md")]
struct Fleet;

#[doc = include_str!("../../../docs/rust.md")]
struct Rust;

#[doc = include_str!("../../../docs/rust-api.md")]
struct RustApi;

#[doc = include_str!("../../../docs/rust-http.md")]
struct RustHttp;

#[doc = include_str!("../../../docs/streams.md")]
struct Streams;

#[doc = include_str!("../../../docs/timeouts.md")]
struct Timeouts;

#[doc = include_str!("../../../docs/writes.md")]
struct Writes;
