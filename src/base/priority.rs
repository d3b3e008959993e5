//! How much a call matters when there is not room for all.

use crate::base::words::words;

words! {
    /// How much a call matters when there is not room for all.
    Priority {
        /// The default.
        Normal = "normal",
        /// Served first, and the last to lose its place in a full queue.
        High = "high",
        /// Served last, and kept from the last fifth of the slots and permits.
        Low = "low",
    }
}

impl Priority {
    /// The order of service, from 0 for the first.
    pub(crate) const fn rank(self) -> usize {
        match self {
            Self::High => 0,
            Self::Normal => 1,
            Self::Low => 2,
        }
    }

    /// How much of a limit the calls of this priority may fill.
    #[inline]
    pub(crate) const fn usable(self, limit: u32) -> u32 {
        match self {
            Self::Low => limit - limit / 5,
            Self::High | Self::Normal => limit,
        }
    }
}
