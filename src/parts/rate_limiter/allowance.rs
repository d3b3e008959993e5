//! A rate limiter that has a part of a fleet's limit.
//!
//! The part moves several times a second and can be less than one permit a period, so permits are counted
//! in fractions. A change is prorated over what is left of the period, and turns that were booked stand.

use crate::base::time::Nanos;
use crate::settings::RateLimiter;

/// Demand is measured over whole periods, and at least this long.
const DEMAND_WINDOW: Nanos = Nanos::from_secs(1);
/// Sums of fractions that fall this short of a whole permit count as one.
const ROUNDING: f64 = 1e-6;

/// Successive periods from each of which the same amount is booked.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Run {
    periods: u64,
    permits: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Allowance {
    /// This instance's part of the limit.
    share: f64,
    /// The part that this period runs on: more than `share` if that much was spent before it fell.
    current: f64,
    /// The permits left in this period.
    left: f64,
    /// The coming periods, as far as they are booked. The last run is a single period.
    booked: Vec<Run>,
    /// The number of those periods.
    ahead: u64,
    /// The permits asked for, granted or not, since the demand window began, and its periods so far.
    asked: f64,
    periods: u64,
    /// The permits asked for in a period, by the past windows.
    level: f64,
    /// For how many more windows a refusal is remembered.
    refusal_fades_in: u8,
}

fn limit(settings: &RateLimiter) -> f64 {
    settings.limit_for_period.into()
}

fn demand_window(settings: &RateLimiter) -> u64 {
    DEMAND_WINDOW.0.div_ceil(settings.limit_refresh_period.0.max(1))
}

impl Allowance {
    /// Takes over a period in which `taken` permits are gone.
    pub fn new(settings: &RateLimiter, share: f64, taken: u64) -> Self {
        let mut allowance = Self { share, current: share, left: share * limit(settings), ..Self::default() };
        allowance.take(taken);
        allowance
    }

    /// `remaining` is the part of the period that is still to come.
    pub fn set_share(&mut self, settings: &RateLimiter, share: f64, remaining: f64) {
        let scale = limit(settings) * remaining;
        let current = share.max(self.current - self.left / scale);
        self.left = (self.left + (current - self.current) * scale).max(0.0);
        (self.share, self.current) = (share, current);
    }

    /// What is asked for, in multiples of the limit.
    pub fn demand(&self, settings: &RateLimiter) -> f64 {
        let window = demand_window(settings) as f64;
        // Workers that wait for each turn ask no faster than they are served, and only the backlog shows them.
        // Once calls are refused, the backlog is as long as the share allows, and says nothing of demand.
        let waiting = if self.refusal_fades_in == 0 { self.backlog() / window } else { 0.0 };
        (self.level.max(self.asked / window) + waiting) / limit(settings)
    }

    /// The part of the limit that no other instance may have yet: what is in use, spent or booked.
    pub fn held(&self, settings: &RateLimiter) -> f64 {
        let used =
            if self.current > self.share { self.current } else { self.share.min(self.demand(settings)) };
        self.booked.iter().fold(used, |held, run| held.max(run.permits / limit(settings)))
    }

    fn backlog(&self) -> f64 {
        self.booked.iter().map(|run| run.periods as f64 * run.permits).sum()
    }

    pub fn balance(&self) -> i64 {
        let whole = (self.left + ROUNDING) as i64;
        if whole > 0 { whole } else { -((self.backlog() - ROUNDING).ceil() as i64) }
    }

    pub fn take(&mut self, permits: u64) {
        self.asked += permits as f64;
        self.left = (self.left - permits as f64).max(0.0);
    }

    /// Moves on by `periods`, at least one.
    pub fn roll(&mut self, settings: &RateLimiter, periods: u64) {
        let rate = self.share * limit(settings);
        // Whole permits lapse with their period. A fraction is kept, or a small share would never make one.
        let mut kept = self.left + periods.saturating_sub(self.ahead).saturating_sub(1) as f64 * rate;
        kept = (kept - (kept + ROUNDING).floor()).max(0.0);
        let (mut to_pass, mut booked) = (periods, 0.0);
        while let Some(run) = self.booked.first_mut().filter(|_| to_pass > 0) {
            let passed = run.periods.min(to_pass);
            (run.periods, to_pass) = (run.periods - passed, to_pass - passed);
            booked = if to_pass == 0 { run.permits } else { 0.0 };
            if run.periods == 0 {
                self.booked.remove(0);
            }
        }
        self.ahead = self.ahead.saturating_sub(periods);
        self.current = self.share.max(booked / limit(settings));
        self.left = kept + (rate - booked).max(0.0);

        self.periods = self.periods.saturating_add(periods);
        if self.periods >= demand_window(settings) {
            let asked = std::mem::take(&mut self.asked) / std::mem::take(&mut self.periods) as f64;
            // It rises at once and falls by halves, but a past flood is remembered as no more than the limit.
            self.level = asked.max((self.level.min(limit(settings)) + asked) / 2.0);
            self.refusal_fades_in = self.refusal_fades_in.saturating_sub(1);
        }
    }

    /// As [`Limiter::reserve`](crate::parts::rate_limiter::Limiter::reserve), `elapsed` into the period.
    #[inline(never)]
    pub fn reserve(
        &mut self,
        settings: &RateLimiter,
        permits: u32,
        max_wait: Nanos,
        elapsed: Nanos,
    ) -> Result<Nanos, Option<Nanos>> {
        let wanted = f64::from(permits);
        if wanted <= self.left + ROUNDING {
            self.take(permits.into());
            return Ok(Nanos::ZERO);
        }
        self.asked += wanted;
        let (rate, period) = (self.share * limit(settings), settings.limit_refresh_period);
        let room = self.booked.last().map_or(self.left, |last| (rate - last.permits).max(0.0));
        let further = ((wanted - room - ROUNDING) / rate).ceil() as u64;
        let wait = period.times(self.ahead.saturating_add(further));
        if wait == Nanos::NEVER || wait - elapsed > max_wait {
            self.refusal_fades_in = 2;
            // With next to no share, the time depends on the next summary and not on this one.
            let is_known =
                wait != Nanos::NEVER && wanted <= rate.ceil() * (1.0 + (max_wait.0 / period.0.max(1)) as f64);
            return Err(is_known.then(|| wait - elapsed - max_wait));
        }
        match self.booked.last_mut() {
            Some(last) => last.permits += room.min(wanted),
            None => self.left = 0.0,
        }
        if further > 1 {
            self.booked.push(Run { periods: further - 1, permits: rate });
        }
        if further > 0 {
            self.booked.push(Run { periods: 1, permits: wanted - room - (further - 1) as f64 * rate });
        }
        self.ahead += further;
        Ok(wait - elapsed)
    }
}
