//! A policy, and the calls that run through its parts.

pub(crate) mod call;
pub(crate) mod classify;
pub(crate) mod fast_path;
pub(crate) mod overload;
pub(crate) mod permit;
pub(crate) mod policy;
pub(crate) mod queue;
pub(crate) mod snapshot;
