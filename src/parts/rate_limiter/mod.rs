//! The rate limiter: fixed periods, counted from the policy's creation, as in Resilience4j.

mod allowance;
mod part;

use allowance::Allowance;

use crate::base::time::Nanos;
use crate::settings::{LimitScope, RateLimiter};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Limiter {
    period_start: Nanos,
    /// Permits taken from this period and booked from later ones. Unlike a balance, it outlives a new limit.
    taken: u64,
    /// In a fleet, what counts in place of the limit and `taken`.
    #[serde(skip)]
    allowance: Option<Box<Allowance>>,
}

impl Limiter {
    pub fn new(origin: Nanos) -> Self {
        Self { period_start: origin, taken: 0, allowance: None }
    }

    #[inline]
    pub fn catch_up(&mut self, settings: &RateLimiter, now: Nanos) {
        let (elapsed, period) = (now - self.period_start, settings.limit_refresh_period);
        if elapsed >= period {
            let periods = elapsed.0 / period.0.max(1);
            self.period_start += period.times(periods);
            self.taken = self.taken.saturating_sub(periods.saturating_mul(settings.limit_for_period.into()));
            self.allowance.take_if(|_| settings.scope != LimitScope::Fleet);
            if let Some(allowance) = &mut self.allowance {
                allowance.roll(settings, periods);
            }
        }
    }

    pub fn allowance(&self) -> Option<&Allowance> {
        self.allowance.as_deref()
    }

    /// From `now` on, admits only this part of the limit.
    pub fn set_share(&mut self, settings: &RateLimiter, share: f64, now: Nanos) {
        self.catch_up(settings, now);
        let remaining = (self.period_end(settings) - now).0 as f64 / settings.limit_refresh_period.0 as f64;
        match &mut self.allowance {
            Some(allowance) => allowance.set_share(settings, share, remaining),
            None => {
                self.allowance =
                    Some(Box::new(Allowance::new(settings, share, std::mem::take(&mut self.taken))));
            }
        }
    }

    /// The permits left in this period; negative if later periods are booked.
    pub fn balance(&self, settings: &RateLimiter) -> i64 {
        let alone = || i64::from(settings.limit_for_period).saturating_sub_unsigned(self.taken);
        self.allowance().map_or_else(alone, Allowance::balance)
    }

    /// The start of the current period.
    pub fn period(&self) -> Nanos {
        self.period_start
    }

    /// Takes back unused `permits` that were booked for `turn`, if no later period is booked.
    pub fn give_back(&mut self, settings: &RateLimiter, permits: u32, turn: Nanos) {
        let last_booked = self.taken.saturating_sub(1) / u64::from(settings.limit_for_period).max(1);
        if turn >= self.period_start + settings.limit_refresh_period.times(last_booked) {
            self.taken = self.taken.saturating_sub(permits.into());
        }
    }

    pub fn period_end(&self, settings: &RateLimiter) -> Nanos {
        self.period_start + settings.limit_refresh_period
    }

    /// Books `permits` and gives the wait for them. If that is over `max_wait`, books nothing and gives
    /// the time after which it would not be, or `None` if so many permits can never be had.
    #[inline]
    pub fn reserve(
        &mut self,
        settings: &RateLimiter,
        permits: u32,
        max_wait: Nanos,
        now: Nanos,
    ) -> Result<Nanos, Option<Nanos>> {
        self.catch_up(settings, now);
        if let Some(allowance) = &mut self.allowance {
            return allowance.reserve(settings, permits, max_wait, now - self.period_start);
        }
        let wait = self.wait_for(settings, permits, now);
        if wait > max_wait {
            let (later, mut then) = (wait - max_wait, Self { allowance: None, ..*self });
            then.catch_up(settings, now + later);
            return Err((then.wait_for(settings, permits, now + later) <= max_wait).then_some(later));
        }
        self.take(permits.into());
        Ok(wait)
    }

    #[inline]
    pub fn take(&mut self, permits: u64) {
        match &mut self.allowance {
            Some(allowance) => allowance.take(permits),
            None => self.taken = self.taken.saturating_add(permits),
        }
    }

    #[inline]
    fn wait_for(&self, settings: &RateLimiter, permits: u32, now: Nanos) -> Nanos {
        let (needed, limit) =
            (self.taken.saturating_add(permits.into()), u64::from(settings.limit_for_period));
        if needed <= limit {
            return Nanos::ZERO;
        }
        settings.limit_refresh_period.times((needed - 1) / limit.max(1)) - (now - self.period_start)
    }
}
