//! Fixed periods, counted from the policy's creation, as in Resilience4j.

use crate::base::time::Nanos;
use crate::settings::RateLimiter;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct FixedWindow {
    period_start: Nanos,
    /// The permits taken from this period. If a reload has lowered the limit below them, that is no debt.
    used: u64,
    /// The permits taken from later periods, by reservations or by costs that were settled past the limit.
    owed: u64,
}

impl FixedWindow {
    pub(super) fn new(origin: Nanos) -> Self {
        Self { period_start: origin, used: 0, owed: 0 }
    }

    #[inline]
    pub(super) fn catch_up(&mut self, settings: &RateLimiter, now: Nanos) {
        let period = settings.limit_refresh_period;
        let elapsed = now - self.period_start;
        if elapsed >= period {
            let periods = elapsed.0 / period.0.max(1);
            self.period_start += period.times(periods);
            let left = self.owed.saturating_sub(periods.saturating_sub(1).saturating_mul(settings.limit()));
            self.used = left.min(settings.limit());
            self.owed = left - self.used;
        }
    }

    /// The permits that count against this period and later ones.
    #[inline]
    pub(super) fn taken(&self, settings: &RateLimiter) -> u64 {
        self.used.min(settings.limit()).saturating_add(self.owed)
    }

    #[inline]
    pub(super) fn period_end(&self, settings: &RateLimiter) -> Nanos {
        self.period_start + settings.limit_refresh_period
    }

    /// The start of the first period by which `permits` more have become available, or else `now`.
    #[inline]
    pub(super) fn available_at(&self, settings: &RateLimiter, permits: u64, now: Nanos) -> Nanos {
        let needed = self.taken(settings).saturating_add(permits);
        if needed <= settings.limit() {
            return now;
        }
        self.period_start + settings.limit_refresh_period.times((needed - 1) / settings.limit())
    }

    pub(super) fn all_free_at(&self, settings: &RateLimiter) -> Nanos {
        let periods = if self.owed > 0 {
            self.owed.div_ceil(settings.limit()).saturating_add(1)
        } else {
            self.used.min(1)
        };
        self.period_start + settings.limit_refresh_period.times(periods)
    }

    /// Counts `permits` as used at `time`, which lies ahead for a reservation.
    #[inline]
    pub(super) fn take(&mut self, settings: &RateLimiter, permits: u64, time: Nanos) {
        let of_this_period = permits.min(settings.limit().saturating_sub(self.taken(settings)));
        self.used += of_this_period;
        self.owed = self.owed.saturating_add(permits - of_this_period);
        // The other limiter can put a reservation off to a later period than this one would have given it.
        if time >= self.period_end(settings) && permits > 0 {
            let periods = (time - self.period_end(settings)).0 / settings.limit_refresh_period.0.max(1);
            let of_periods_between = periods.saturating_mul(settings.limit());
            if self.owed <= of_periods_between {
                self.used = self.used.max(settings.limit());
                self.owed = of_periods_between.saturating_add(permits.min(settings.limit()));
            }
        }
    }

    /// Only permits that were taken in this period come back.
    pub(super) fn give_back(&mut self, settings: &RateLimiter, permits: u64, taken_at: Nanos) {
        if (self.period_start..self.period_end(settings)).contains(&taken_at) {
            self.used = self.used.saturating_sub(permits);
        }
    }
}
