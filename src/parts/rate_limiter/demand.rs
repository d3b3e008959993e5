//! How many permits an instance is asked for, by which a fleet divides its limit.

use crate::base::time::Nanos;
use crate::settings::RateLimiter;

/// Demand is measured over whole periods, and for at least this long.
const MIN_WINDOW: Nanos = Nanos::from_secs(1);
/// A refusal is remembered in the window that it happens in, and in the next.
const WINDOWS_AFTER_REFUSAL: u8 = 2;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Demand {
    /// The permits asked for in this window, granted or not.
    asked: f64,
    /// The periods that this window has lasted.
    periods: u64,
    /// The permits asked for in a period, going by the past windows.
    level: f64,
    /// The most permits that callers have waited for at one time, in the last window and in this one.
    backlogs: [u64; 2],
    /// For how many more windows a refusal is remembered.
    refusal_fades_in: u8,
}

fn periods_per_window(settings: &RateLimiter) -> u64 {
    MIN_WINDOW.0.div_ceil(settings.limit_refresh_period.0.max(1))
}

impl Demand {
    pub fn note_request(&mut self, permits: u64) {
        self.asked += permits as f64;
    }

    /// Replaces an estimated cost by the actual one.
    pub fn correct(&mut self, charged: u32, actual: u32) {
        self.asked = (self.asked + f64::from(actual) - f64::from(charged)).max(0.0);
    }

    pub fn note_backlog(&mut self, permits: u64) {
        self.backlogs[1] = self.backlogs[1].max(permits);
    }

    pub fn note_refusal(&mut self) {
        self.refusal_fades_in = WINDOWS_AFTER_REFUSAL;
    }

    pub fn pass_periods(&mut self, settings: &RateLimiter, periods: u64) {
        self.periods = self.periods.saturating_add(periods);
        if self.periods < periods_per_window(settings) {
            return;
        }
        let asked = self.asked / self.periods as f64;
        // The level rises at once and falls by halves. A past flood counts as no more than the limit.
        let earlier = self.level.min(settings.limit() as f64);
        self.level = asked.max((earlier + asked) / 2.0);
        self.asked = 0.0;
        self.periods = 0;
        self.backlogs = [self.backlogs[1], 0];
        self.refusal_fades_in = self.refusal_fades_in.saturating_sub(1);
    }

    /// The demand in multiples of the limit.
    pub fn measure(&self, settings: &RateLimiter) -> f64 {
        let window = periods_per_window(settings) as f64;
        // Workers that wait for each permit ask no faster than they are served, so only the backlog shows
        // their demand. Once calls are refused, the backlog only shows how long the share lets it grow.
        let backlog = if self.refusal_fades_in == 0 { self.backlogs[0].max(self.backlogs[1]) } else { 0 };
        (self.level.max(self.asked / window) + backlog as f64 / window) / settings.limit() as f64
    }
}
