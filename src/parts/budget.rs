//! Keeps retries and hedges to a share of recent calls.

use crate::base::time::Nanos;
use crate::settings::Budget;

/// The counts are halved this often. A window that dropped them whole would let retries through in waves,
/// and a longer memory would save up a storm for the start of an outage.
const HALF_LIFE: Nanos = Nanos::from_secs(2);
/// `minRetries` are allowed in this time.
const FLOOR_PERIOD: Nanos = Nanos::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "proxy", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct RetryBudget {
    halves_at: Nanos,
    calls: u32,
    retries: u32,
    floor_renews_at: Nanos,
    floor_spent: u32,
}

impl RetryBudget {
    /// Gives the time until which the counts stand.
    #[inline]
    pub fn catch_up(&mut self, now: Nanos) -> Nanos {
        if now >= self.halves_at {
            let halvings = ((now - self.halves_at).0 / HALF_LIFE.0 + 1).min(31);
            self.calls >>= halvings;
            self.retries >>= halvings;
            // On a fixed grid, so that looking at the budget changes no decision.
            self.halves_at = HALF_LIFE.times(now.0 / HALF_LIFE.0 + 1);
        }
        self.halves_at
    }

    #[inline]
    pub fn count_calls(&mut self, calls: u32) {
        self.calls = self.calls.saturating_add(calls);
    }

    pub fn has_room(&mut self, settings: &Budget, now: Nanos) -> bool {
        self.catch_up(now);
        if now >= self.floor_renews_at {
            (self.floor_renews_at, self.floor_spent) = (now + FLOOR_PERIOD, 0);
        }
        self.floor_spent < settings.min_retries
            || self.retries < (f64::from(self.calls) * settings.ratio) as u32
    }

    pub fn spend(&mut self) {
        self.retries = self.retries.saturating_add(1);
        self.floor_spent = self.floor_spent.saturating_add(1);
    }
}
