//! Named policies from a config.
