//! The rate limiter as a part of a policy. A permit belongs to the moment of sending: one that is not used goes
//! back, and one whose period ended while its call waited is booked again.

use super::Limiter;
use crate::base::failure::{ErrorCode, Refusal};
use crate::base::snapshot::Snapshot;
use crate::base::time::Nanos;
use crate::parts::part::{
    AdmissionRequest, AttemptPlan, BatchedCounts, Context, Objection, Part, Patience, Skip, SkipLimits,
};
use crate::parts::retention::{Retention, SharedPart};
use crate::settings::{RateLimiter, Settings};

/// Permits that are booked for an attempt that has not started.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Booking {
    permits: u32,
    turn: Nanos,
}

/// The longest wait for a turn. A turn at the deadline itself would leave no time to use it.
#[inline]
fn longest_wait(settings: &RateLimiter, time_left: Nanos) -> Nanos {
    settings.timeout_duration.min(time_left - Nanos(1))
}

impl Limiter {
    /// Whether a call for one permit would be refused.
    pub fn is_refusing(&self, settings: &RateLimiter, now: Nanos) -> bool {
        self.clone().reserve(settings, 1, settings.timeout_duration, now).is_err()
    }
}

impl Part for Limiter {
    type Grant = Option<Booking>;

    fn new(now: Nanos) -> Self {
        Self::new(now)
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        let Some(settings) = &cx.settings.rate_limiter else { return Skip::Admit };
        let permits = u64::try_from(self.balance(settings)).unwrap_or(0);
        limits.until = limits.until.min(self.period_end(settings));
        limits.permits = Some(permits);
        limits.counts_calls = true;
        if permits > 0 {
            return Skip::Admit;
        }
        // A share of a fleet's limit counts the calls that it refuses.
        if self.allowance().is_some() {
            return Skip::Ask;
        }
        let wait = longest_wait(settings, cx.settings.total_duration());
        match self.clone().reserve(settings, 1, wait, cx.now) {
            Err(Some(retry_after)) => {
                Skip::Refuse { code: ErrorCode::RateLimited, opens_at: cx.now + retry_after }
            }
            _ => Skip::Ask,
        }
    }

    fn absorb(&mut self, _epoch: u32, counts: &BatchedCounts, _cx: &mut Context<'_>) {
        self.take(counts.permits);
    }

    #[inline]
    fn admit(
        &mut self,
        grant: &mut Option<Booking>,
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        let Some(settings) = &cx.settings.rate_limiter else { return Ok(()) };
        if request.is_queued {
            return Ok(());
        }
        self.catch_up(settings, cx.now);
        let turn = match *grant {
            Some(booking) if booking.turn >= self.period() => booking.turn,
            _ => {
                *grant = None;
                let max_wait = match request.patience {
                    Patience::None => Nanos::ZERO,
                    Patience::Reserve => settings.timeout_duration,
                    Patience::Any => longest_wait(settings, request.time_left(cx.now)),
                };
                let wait =
                    self.reserve(settings, request.permits, max_wait, cx.now).map_err(|retry_after| {
                        Objection::Refuse(Refusal { code: ErrorCode::RateLimited, retry_after })
                    })?;
                grant.insert(Booking { permits: request.permits, turn: cx.now + wait }).turn
            }
        };
        if turn > cx.now && request.patience == Patience::Any {
            Err(Objection::WaitUntil(turn))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn start(&mut self, grant: &mut Option<Booking>, plan: &mut AttemptPlan, _cx: &mut Context<'_>) {
        if let Some(booking) = grant.take() {
            plan.starts_at = plan.starts_at.max(booking.turn);
        }
    }

    #[inline]
    fn release(&mut self, grant: &mut Option<Booking>, cx: &mut Context<'_>) {
        if let Some(booking) = grant.take()
            && let Some(settings) = &cx.settings.rate_limiter
        {
            self.catch_up(settings, cx.now);
            self.give_back(settings, booking.permits, booking.turn);
        }
    }

    fn catch_up(&mut self, cx: &mut Context<'_>) {
        if let Some(settings) = &cx.settings.rate_limiter {
            self.catch_up(settings, cx.now);
        }
    }

    fn describe(&self, snapshot: &mut Snapshot, settings: &Settings) {
        snapshot.available_permissions =
            settings.rate_limiter.as_ref().map(|settings| self.balance(settings));
    }
}

impl SharedPart for Limiter {
    fn retention(&self, settings: &Settings, now: Nanos) -> Retention {
        let Some(settings) = &settings.rate_limiter else { return Retention::NOTHING };
        if self.allowance().is_some() {
            return Retention::LIVE;
        }
        let periods = self.taken.div_ceil(u64::from(settings.limit_for_period).max(1));
        Retention::until(self.period_start + settings.limit_refresh_period.times(periods), now)
    }
}
