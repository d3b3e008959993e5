//! A policy, and the calls that run through its parts.

pub(crate) mod attempt;
pub(crate) mod call;
pub(crate) mod classify;
pub(crate) mod driver;
pub(crate) mod failover;
pub(crate) mod fast_path;
pub(crate) mod history;
pub(crate) mod packed;
pub(crate) mod permit;
pub(crate) mod permit_queue;
pub(crate) mod policy;
#[cfg(feature = "proxy")]
mod sharing;
pub(crate) mod shed;
pub(crate) mod stall;
mod wait_list;
