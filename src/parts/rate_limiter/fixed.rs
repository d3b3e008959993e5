//! Fixed periods, counted from the policy's creation, as in Resilience4j.

use crate::base::time::Nanos;
use crate::settings::RateLimiter;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct FixedWindow {
    pub(super) period_start: Nanos,
    /// The permits taken from this period and reserved from later ones. A count of the permits that are
    /// left would be wrong as soon as a reload changed the limit.
    pub(super) taken: u64,
}

impl FixedWindow {
    #[inline]
    pub(super) fn catch_up(&mut self, settings: &RateLimiter, now: Nanos) {
        let period = settings.limit_refresh_period;
        let elapsed = now - self.period_start;
        if elapsed >= period {
            let periods = elapsed.0 / period.0.max(1);
            self.period_start += period.times(periods);
            self.taken = self.taken.saturating_sub(periods.saturating_mul(settings.limit()));
        }
    }

    #[inline]
    pub(super) fn period_end(&self, settings: &RateLimiter) -> Nanos {
        self.period_start + settings.limit_refresh_period
    }

    /// The start of the first period by which `permits` more have become available, or else `now`.
    #[inline]
    pub(super) fn available_at(&self, settings: &RateLimiter, permits: u64, now: Nanos) -> Nanos {
        let needed = self.taken.saturating_add(permits);
        if needed <= settings.limit() {
            return now;
        }
        self.period_start + settings.limit_refresh_period.times((needed - 1) / settings.limit())
    }

    pub(super) fn all_free_at(&self, settings: &RateLimiter) -> Nanos {
        self.period_start + settings.limit_refresh_period.times(self.taken.div_ceil(settings.limit()))
    }

    /// Counts `permits` as used at `time`, which lies ahead for a reservation.
    #[inline]
    pub(super) fn take(&mut self, settings: &RateLimiter, permits: u64, time: Nanos) {
        self.taken = self.taken.saturating_add(permits);
        // The other limiter can put a reservation off to a later period than this one would have given it.
        if time >= self.period_end(settings) && permits > 0 {
            let periods = (time - self.period_start).0 / settings.limit_refresh_period.0.max(1);
            let of_earlier_periods = periods.saturating_mul(settings.limit());
            if self.taken <= of_earlier_periods {
                self.taken = of_earlier_periods.saturating_add(permits.min(settings.limit()));
            }
        }
    }

    /// Only the last period in use takes permits back: one count cannot describe a gap in an earlier one.
    pub(super) fn give_back(&mut self, settings: &RateLimiter, permits: u64, taken_at: Nanos) {
        let periods_ahead = self.taken.saturating_sub(1) / settings.limit();
        if taken_at >= self.period_start + settings.limit_refresh_period.times(periods_ahead) {
            self.taken = self.taken.saturating_sub(permits);
        }
    }
}
