//! The plain values that every other layer is written in.

pub(crate) mod clock;
pub(crate) mod counters;
pub(crate) mod event;
pub(crate) mod failure;
pub(crate) mod intervention;
pub(crate) mod outcome;
pub(crate) mod priority;
pub(crate) mod rng;
pub(crate) mod snapshot;
pub(crate) mod state;
pub(crate) mod text;
pub(crate) mod time;
pub(crate) mod value;
pub(crate) mod words;
