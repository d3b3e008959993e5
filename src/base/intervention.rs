//! Why a self-tuning policy turns calls away.

use std::fmt;

use crate::base::time::Nanos;

/// Why a self-tuning policy turns calls away. It displays as a phrase for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Intervention {
    /// The breaker opened, because so many attempts in a row failed.
    FailuresInARow(u32),
    /// The breaker opened, because attempts had waited this long and none was answered.
    Unanswered(Nanos),
    /// Only so many attempts may run at once, because the upstream cannot answer more in time.
    Overloaded(u32),
}

impl fmt::Display for Intervention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FailuresInARow(count) => write!(f, "{count} attempts in a row failed"),
            Self::Unanswered(wait) => write!(f, "no attempt was answered in {wait}"),
            Self::Overloaded(limit) => write!(f, "attempts are overdue, so only {limit} may run at once"),
        }
    }
}
