//! A limiter that has a share of a fleet's limit.
//!
//! The share changes several times a second. What was spent under an earlier share stays spent, and is
//! reported to the fleet until it is free again. Fixed periods begin at the same moment on every instance.

use super::demand::Demand;
use super::log::{Entry, PermitLog};
use crate::base::time::Nanos;
use crate::settings::RateLimiter;

/// A sum of fractions that falls this short of a whole permit counts as one.
const ROUNDING: f64 = 1e-6;

/// What the fleet allows one instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Allowance {
    /// Its share of the limit, from 0 to 1.
    pub share: f64,
    /// The share that it can expect within a second or two, if its calls need it.
    pub obtainable: f64,
    /// When the share lapses. The other instances divide up the share of a process that has been frozen.
    pub valid_until: Nanos,
    /// The share that is left to it then.
    pub lapsed_share: f64,
}

/// What an instance tells the fleet about one limit, in multiples of that limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage<'a> {
    pub demand: f64,
    /// What no other instance may have yet, because it is spent, reserved or about to be needed.
    pub held: f64,
    /// The permits that are spent or reserved.
    pub spent: &'a [Entry],
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Share {
    pub(super) allowance: Allowance,
    pub(super) is_sliding: bool,
    pub(super) log: PermitLog,
    pub(super) demand: Demand,
    pub(super) period_end: Nanos,
    /// Whether `period_end` has been set by the fleet's clock.
    is_aligned: bool,
    /// The fraction of a permit that earlier periods left over. Without it a small share would never make one.
    carry: f64,
    /// The permits that are left in the last period that has reservations.
    left_after_reservations: f64,
    /// Since when the share has been saved up for a call that needs more than a period gives.
    saving_since: Option<Nanos>,
}

fn fraction_of(permits: f64) -> f64 {
    (permits - (permits + ROUNDING).floor()).max(0.0)
}

impl Share {
    pub(super) fn new(settings: &RateLimiter, allowance: Allowance, period_end: Nanos, now: Nanos) -> Self {
        Self {
            allowance,
            is_sliding: settings.is_sliding(),
            log: PermitLog::new(settings.limit_refresh_period, now),
            demand: Demand::default(),
            period_end,
            is_aligned: false,
            carry: 0.0,
            left_after_reservations: 0.0,
            saving_since: None,
        }
    }

    pub(super) fn catch_up(&mut self, settings: &RateLimiter, now: Nanos) {
        if now >= self.allowance.valid_until {
            self.allowance.share = self.allowance.lapsed_share;
        }
        self.log.catch_up(now);
        if now >= self.period_end {
            let periods = ((now - self.period_end).0 / self.log.period.0.max(1)).saturating_add(1);
            self.period_end += self.log.period.times(periods);
            self.carry = fraction_of(self.carry + self.rate(settings) * periods as f64);
            self.demand.pass_periods(settings, periods);
        }
    }

    /// Makes periods begin at the multiples of their length on the fleet's clock, which reads `fleet_time`.
    pub(super) fn align(&mut self, fleet_time: Nanos, now: Nanos) {
        let period = self.log.period;
        let mut end = now + Nanos(period.0 - fleet_time.0 % period.0);
        // A small correction across the end of a period must not add a period or skip one.
        if self.is_aligned && end > self.period_end + Nanos(period.0 / 2) {
            end = end - period;
        } else if self.is_aligned && end + Nanos(period.0 / 2) < self.period_end {
            end += period;
        }
        if !self.is_sliding {
            for entry in &mut self.log.entries {
                entry.free_at = end + (entry.free_at - self.period_end);
            }
        }
        self.period_end = end;
        self.is_aligned = true;
    }

    /// The permits that the share gives in a period, on average.
    fn rate(&self, settings: &RateLimiter) -> f64 {
        self.allowance.share * settings.limit() as f64
    }

    /// The permits that the share gives in the current period.
    pub(super) fn capacity(&self, settings: &RateLimiter) -> u64 {
        let carry = if self.is_sliding { 0.0 } else { self.carry };
        (carry + self.rate(settings) + ROUNDING) as u64
    }

    /// The permits that count against the current period, leaving out those reserved from later ones.
    pub(super) fn in_use(&self, now: Nanos) -> u64 {
        self.log.freed_between(now, self.free_at(now))
    }

    /// When the permits that are taken at `time` become free again.
    pub(super) fn free_at(&self, time: Nanos) -> Nanos {
        let period = self.log.period;
        if self.is_sliding {
            time + period
        } else if time < self.period_end {
            self.period_end
        } else {
            self.period_end + period.times((time - self.period_end).0 / period.0 + 1)
        }
    }

    pub(super) fn take(&mut self, settings: &RateLimiter, permits: u64, time: Nanos) {
        if permits > 0 {
            self.saving_since = None;
        }
        if !self.is_sliding && time >= self.period_end {
            let (last_end, left) = self.last_period_in_use(settings);
            let supply = match (self.free_at(time) - last_end).0 / self.log.period.0 {
                0 => left,
                further => fraction_of(left) + self.rate(settings) * further as f64,
            };
            self.left_after_reservations = (supply - permits as f64).max(0.0);
        }
        self.log.add(permits, self.free_at(time));
    }

    pub(super) fn give_back(&mut self, permits: u64, taken_at: Nanos, now: Nanos) {
        let is_past = if self.is_sliding {
            self.free_at(taken_at) <= now
        } else {
            taken_at + self.log.period < self.period_end
        };
        if !is_past {
            self.log.remove(permits, self.free_at(taken_at));
        }
    }

    /// When the share has had room for `permits` more, if it stays as it is.
    pub(super) fn available_at(&self, settings: &RateLimiter, permits: u64, now: Nanos) -> Nanos {
        if self.is_sliding {
            return self.log.available_at(self.capacity(settings), permits, now);
        }
        if self.in_use(now).saturating_add(permits) as f64 <= self.rate(settings) + ROUNDING {
            return now;
        }
        let (last_end, left) = self.last_period_in_use(settings);
        let further = ((permits as f64 - left - ROUNDING) / self.rate(settings)).ceil() as u64;
        match further {
            0 => (last_end - self.log.period).max(now),
            u64::MAX => Nanos::NEVER,
            _ => last_end + self.log.period.times(further - 1),
        }
    }

    /// The end of the last fixed period that has reservations, or else of this one, and the permits left in it.
    fn last_period_in_use(&self, settings: &RateLimiter) -> (Nanos, f64) {
        match self.log.entries.last() {
            Some(last) if last.free_at > self.period_end => (last.free_at, self.left_after_reservations),
            last => {
                // What was spent under a larger share is no debt.
                let spent = last.map_or(0, |last| last.permits).min(self.capacity(settings));
                (self.period_end, self.carry + self.rate(settings) - spent as f64)
            }
        }
    }

    pub(super) fn note_request(&mut self, settings: &RateLimiter, permits: u64, now: Nanos) {
        self.demand.note_request(permits);
        if self.is_too_small_for(settings, permits) {
            self.saving_since = Some(self.unused_since(now));
        }
    }

    fn unused_since(&self, now: Nanos) -> Nanos {
        self.saving_since.or(self.log.entries.last().map(|last| last.free_at)).unwrap_or(now)
    }

    /// Whether one call needs more than the share ever has at one time.
    pub(super) fn is_too_small_for(&self, settings: &RateLimiter, permits: u64) -> bool {
        let most = if self.is_sliding {
            self.capacity(settings)
        } else {
            (self.rate(settings) - ROUNDING).ceil() as u64
        };
        permits > most
    }

    /// When the share will have gone unused for long enough to pay for a call that it is too small for.
    /// Without this, a fleet whose shares are all smaller than its calls would send nothing.
    pub(super) fn saved_up_at(&self, settings: &RateLimiter, permits: u64, now: Nanos) -> Nanos {
        let periods = (permits as f64 / self.rate(settings) - ROUNDING).ceil() as u64;
        (self.unused_since(now) + self.log.period.times(periods.saturating_sub(1))).max(now)
    }

    /// Whether the fleet has `permits` to spare, so that a call may wait for the share to grow.
    pub(super) fn can_obtain(&self, settings: &RateLimiter, permits: u64, now: Nanos) -> bool {
        self.in_use(now).saturating_add(permits) as f64
            <= self.allowance.obtainable * settings.limit() as f64 + ROUNDING
    }

    /// Whether the fleet must hear of permits that are spent or wanted.
    pub(super) fn is_in_use(&self, settings: &RateLimiter) -> bool {
        !self.log.entries.is_empty() || self.demand.measure(settings) * settings.limit() as f64 >= 0.5
    }

    /// The next moment at which the share's permits change by themselves.
    pub(super) fn next_change(&self) -> Nanos {
        self.period_end.min(self.allowance.valid_until)
    }

    /// `waiting` is the permits that queued calls wait for.
    pub(super) fn usage(&mut self, settings: &RateLimiter, waiting: u64, now: Nanos) -> Usage<'_> {
        let reserved = self.log.total() - self.in_use(now);
        self.demand.note_backlog(waiting.saturating_add(reserved));
        let demand = self.demand.measure(settings);
        let period = self.log.period;
        let fullest_period = self
            .log
            .entries
            .iter()
            .map(|entry| self.log.freed_between(entry.free_at - period, entry.free_at))
            .max()
            .unwrap_or(0);
        let held = self.allowance.share.min(demand).max(fullest_period as f64 / settings.limit() as f64);
        Usage { demand, held, spent: &self.log.entries }
    }
}
