//! The states of a circuit breaker.

use super::words::words;

words! {
    /// The state of a circuit breaker.
    State {
        /// Admits every call, and judges them.
        Closed = "CLOSED",
        /// Refuses calls until its wait is over.
        Open = "OPEN",
        /// Admits a few probes, which decide whether it closes.
        HalfOpen = "HALF_OPEN",
        /// Refuses every call until it is moved by hand.
        ForcedOpen = "FORCED_OPEN",
        /// Admits every call and records none.
        Disabled = "DISABLED",
        /// Admits and records every call, and never opens.
        MetricsOnly = "METRICS_ONLY",
    }
}
