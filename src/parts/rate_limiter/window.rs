//! Which permits of a limit are in use: in fixed periods, in a sliding window, or as a share of a fleet's.

use super::fixed::FixedWindow;
use super::log::PermitLog;
use super::share::{Allowance, Share};
use crate::base::time::Nanos;
use crate::settings::{LimitScope, RateLimiter};

/// Every method but [`catch_up`](Self::catch_up) expects that one to have been called with the same time.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Window {
    Fixed(FixedWindow),
    Sliding(Box<PermitLog>),
    Shared(Box<Share>),
}

impl Window {
    pub fn new(origin: Nanos) -> Self {
        Self::Fixed(FixedWindow::new(origin))
    }

    /// Frees the permits whose time is up, and follows a change of the settings.
    #[inline]
    pub fn catch_up(&mut self, settings: &RateLimiter, now: Nanos) {
        match self {
            Self::Fixed(fixed) => fixed.catch_up(settings, now),
            Self::Sliding(log) => log.catch_up(now),
            Self::Shared(share) => share.catch_up(settings, now),
        }
        if !self.fits(settings) {
            let allowance = match self {
                Self::Shared(share) if settings.scope == LimitScope::Fleet => Some(share.allowance),
                _ => None,
            };
            self.rebuild(settings, allowance, now);
        }
    }

    #[inline]
    fn fits(&self, settings: &RateLimiter) -> bool {
        match self {
            Self::Fixed(_) => !settings.is_sliding(),
            Self::Sliding(log) => settings.is_sliding() && log.period == settings.limit_refresh_period,
            Self::Shared(share) => {
                settings.scope == LimitScope::Fleet
                    && share.is_sliding == settings.is_sliding()
                    && share.log.period == settings.limit_refresh_period
            }
        }
    }

    /// Becomes the window that the settings ask for. In one of another kind, the permits in use count as taken now.
    #[cold]
    fn rebuild(&mut self, settings: &RateLimiter, allowance: Option<Allowance>, now: Nanos) {
        let period = settings.limit_refresh_period;
        if let Self::Sliding(log) = self
            && allowance.is_none()
            && settings.is_sliding()
        {
            return log.set_period(period);
        }
        let in_use = self.taken(settings);
        let period_end = match self {
            Self::Fixed(fixed) => fixed.period_end(settings),
            Self::Sliding(_) | Self::Shared(_) => now + period,
        };
        *self = match allowance {
            Some(allowance) => Self::Shared(Box::new(Share::new(settings, allowance, period_end, now))),
            None if settings.is_sliding() => Self::Sliding(Box::new(PermitLog::new(period, now))),
            None => Self::new(now),
        };
        self.take(settings, in_use.min(settings.limit()), now);
    }

    /// The permits that are in use or reserved.
    fn taken(&self, settings: &RateLimiter) -> u64 {
        match self {
            Self::Fixed(fixed) => fixed.taken(settings),
            Self::Sliding(log) => log.total(),
            Self::Shared(share) => share.log.total(),
        }
    }

    pub fn share(&self) -> Option<&Share> {
        match self {
            Self::Shared(share) => Some(share),
            _ => None,
        }
    }

    pub fn share_mut(&mut self) -> Option<&mut Share> {
        match self {
            Self::Shared(share) => Some(share),
            _ => None,
        }
    }

    fn sliding_log(&self) -> Option<&PermitLog> {
        match self {
            Self::Sliding(log) => Some(log),
            Self::Shared(share) if share.is_sliding => Some(&share.log),
            _ => None,
        }
    }

    /// Whether permits may be taken on the fast path now.
    pub fn takes_batches(&self) -> bool {
        self.sliding_log().is_none_or(PermitLog::takes_batches)
    }

    /// From `now` on, admits only a share of the limit. `fleet_time` is the reading of the fleet's clock.
    pub fn set_allowance(
        &mut self,
        settings: &RateLimiter,
        allowance: Allowance,
        fleet_time: Option<Nanos>,
        now: Nanos,
    ) {
        self.catch_up(settings, now);
        if self.share().is_none() {
            self.rebuild(settings, Some(allowance), now);
        }
        if let Self::Shared(share) = self {
            share.allowance = allowance;
            if let Some(fleet_time) = fleet_time {
                share.align(fleet_time, now);
            }
            share.catch_up(settings, now);
        }
    }

    /// The permits of the current period.
    #[inline]
    pub fn capacity(&self, settings: &RateLimiter) -> u64 {
        self.share().map_or(settings.limit(), |share| share.capacity(settings))
    }

    /// The permits that are left; negative if later periods have reservations.
    pub fn balance(&self, settings: &RateLimiter) -> i64 {
        let capacity = self.capacity(settings);
        // What was spent under a larger share is no debt.
        let forgiven = self.share().map_or(0, |share| share.in_use(share.log.now).saturating_sub(capacity));
        (capacity as i64).saturating_sub_unsigned(self.taken(settings) - forgiven)
    }

    /// When there has been room for `permits` more: `now` at the earliest, and perhaps [`Nanos::NEVER`].
    #[inline]
    pub fn available_at(&self, settings: &RateLimiter, permits: u64, now: Nanos) -> Nanos {
        match self {
            Self::Fixed(fixed) => fixed.available_at(settings, permits, now),
            Self::Sliding(log) => log.available_at(settings.limit(), permits, now),
            Self::Shared(share) => share.available_at(settings, permits, now),
        }
    }

    /// Counts `permits` as used at `time`, which lies ahead for a reservation.
    #[inline]
    pub fn take(&mut self, settings: &RateLimiter, permits: u64, time: Nanos) {
        match self {
            Self::Fixed(fixed) => fixed.take(settings, permits, time),
            Self::Sliding(log) => log.add(permits, time + log.period),
            Self::Shared(share) => share.take(settings, permits, time),
        }
    }

    /// Counts the permits that were taken on the fast path since `opened_at`.
    pub fn take_batch(&mut self, settings: &RateLimiter, permits: u64, opened_at: Nanos) {
        if let Self::Shared(share) = self {
            share.demand.note_request(permits);
        }
        match self {
            Self::Sliding(log) => log.add_batch(permits),
            Self::Shared(share) if share.is_sliding => share.log.add_batch(permits),
            _ => self.take(settings, permits, opened_at),
        }
    }

    /// Undoes [`take`](Self::take), unless the permits are free again already.
    pub fn give_back(&mut self, settings: &RateLimiter, permits: u64, taken_at: Nanos, now: Nanos) {
        match self {
            Self::Fixed(fixed) => fixed.give_back(settings, permits, taken_at),
            Self::Sliding(log) if now < taken_at + log.period => log.remove(permits, taken_at + log.period),
            Self::Sliding(_) => {}
            Self::Shared(share) => share.give_back(permits, taken_at, now),
        }
    }

    /// When permits that are taken `now` are free again.
    pub fn period_end(&self, settings: &RateLimiter, now: Nanos) -> Nanos {
        match self {
            Self::Fixed(fixed) => fixed.period_end(settings),
            Self::Sliding(log) => now + log.period,
            Self::Shared(share) => share.free_at(now),
        }
    }

    /// How many permits must be left now for calls that will `need` so many within any given span.
    pub fn reserve_for(&self, settings: &RateLimiter, need: impl Fn(Nanos) -> u64, now: Nanos) -> u64 {
        let Some(log) = self.sliding_log() else { return need(self.period_end(settings, now) - now) };
        // The permits that a sliding window frees meanwhile meet part of the need.
        let mut reserve = 0;
        let mut freed = 0u64;
        for entry in &log.entries {
            reserve = reserve.max(need(entry.free_at - now).saturating_sub(freed));
            freed = freed.saturating_add(entry.permits);
        }
        reserve.max(need(log.period).saturating_sub(freed))
    }

    /// Until when the balance changes only by calls, and permits may be counted as a batch.
    pub fn steady_until(&self, settings: &RateLimiter) -> Nanos {
        match self {
            Self::Fixed(fixed) => fixed.period_end(settings),
            Self::Sliding(log) => log.steady_until(),
            Self::Shared(share) if share.is_sliding => share.next_change().min(share.log.steady_until()),
            Self::Shared(share) => share.next_change(),
        }
    }
}
