//! Keeps retries and hedges to a share of recent calls.

use crate::Nanos;
use crate::settings::Budget;

/// "Recent" is the current period and the one before it.
const PERIOD: Nanos = Nanos::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "cell", derive(serde::Serialize, serde::Deserialize))]
struct Period {
    calls: u32,
    retries: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "cell", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct RetryBudget {
    period_end: Nanos,
    current: Period,
    previous: Period,
}

impl RetryBudget {
    /// Gives the end of the current period.
    #[inline]
    pub fn catch_up(&mut self, now: Nanos) -> Nanos {
        if now >= self.period_end {
            let is_next = now - self.period_end < PERIOD;
            let ended = std::mem::take(&mut self.current);
            self.previous = if is_next { ended } else { Period::default() };
            self.period_end = PERIOD + if is_next { self.period_end } else { now };
        }
        self.period_end
    }

    #[inline]
    pub fn count_calls(&mut self, calls: u32) {
        self.current.calls = self.current.calls.saturating_add(calls);
    }

    pub fn has_room(&mut self, settings: &Budget, now: Nanos) -> bool {
        self.catch_up(now);
        let calls = f64::from(self.current.calls) + f64::from(self.previous.calls);
        let retries = self.current.retries.saturating_add(self.previous.retries);
        retries < settings.min_retries.max((calls * settings.ratio) as u32)
    }

    pub fn spend(&mut self) {
        self.current.retries = self.current.retries.saturating_add(1);
    }
}
