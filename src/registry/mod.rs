//! Named and keyed policies.
