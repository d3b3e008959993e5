//! Metrics and health, the same from every host.
