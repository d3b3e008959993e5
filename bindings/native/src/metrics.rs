//! Exports metrics to the `metrics` crate.
