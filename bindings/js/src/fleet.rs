//! Sharing state with a fleet.
