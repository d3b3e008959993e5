//! The parts of a policy.

pub(crate) mod breaker;
pub(crate) mod budget;
pub(crate) mod bulkhead;
pub(crate) mod hedge;
pub(crate) mod pause;
pub(crate) mod rate_limiter;
