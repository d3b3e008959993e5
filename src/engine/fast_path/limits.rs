//! Which calls may begin on the fast path, and which of their successes need only be counted.

use super::FastAttempt;
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::engine::call::{Body, CallOptions};
use crate::http::{Request, Resend};
use crate::parts::part::{FastGrant, SkipLimits};
use crate::parts::traffic::first_look;
use crate::settings::Settings;

/// The conditions of [`FastPath::Admit`](super::FastPath::Admit): plain data, which a host can copy to its threads.
///
/// A call [begins](Self::begin) with a [`FastAttempt`]. If the latest limits [absorb](Self::absorbs) its success,
/// the host only counts it. Otherwise the attempt [becomes a call](FastAttempt::into_call).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastPathLimits {
    /// Names the breaker's current stay in its state.
    pub epoch: u32,
    /// From this time on the policy must be asked.
    pub until: Nanos,
    /// Whether a call takes one of the bulkhead's slots.
    pub has_slots: bool,
    /// Whether a call takes permits: as many as [`permits_for`](Self::permits_for) says.
    pub has_permits: bool,
    /// Whether the policy must be told how many calls began.
    pub counts_calls: bool,
    is_watched: bool,
    permits_are_cost: bool,
    admits_low: bool,
    slow_after: Nanos,
    timeout: Nanos,
    total: Nanos,
    idle: Nanos,
    hedge_delay: Nanos,
    resend: Resend,
}

impl FastPathLimits {
    pub(super) fn new(parts: &SkipLimits, settings: &Settings) -> Self {
        Self {
            epoch: parts.epoch,
            until: parts.until,
            has_slots: parts.slots.is_some(),
            has_permits: parts.permits.is_some(),
            counts_calls: parts.counts_calls,
            is_watched: parts.is_watched,
            permits_are_cost: parts.permits_are_cost,
            admits_low: parts.slots.is_none() && parts.permits_suit_low,
            slow_after: parts.slow_after,
            timeout: settings.attempt_timeout(),
            total: settings.total_duration(),
            idle: settings.idle_timeout(),
            hedge_delay: parts.hedge_delay,
            resend: settings.resend(&Request::FUNCTION),
        }
    }

    /// How many of the permits that are left a call takes: its `permits`, or its `cost` under a cost limiter.
    #[inline(always)]
    pub fn permits_for(&self, options: &CallOptions) -> u64 {
        if !self.has_permits {
            return 0;
        }
        u64::from(if self.permits_are_cost { options.cost } else { options.permits })
    }

    /// Begins a call's first attempt, or gives `None` if the policy must be asked.
    ///
    /// The host goes on only if it can take the call's slot and permits from those that are left.
    #[inline(always)]
    pub fn begin(&self, options: &CallOptions, now: Nanos) -> Option<FastAttempt> {
        let deadline = options.ends_at(self.total, now);
        let is_limited = options.priority == Priority::Low && !self.admits_low;
        if now >= self.until.min(deadline) || is_limited {
            return None;
        }
        let resend = options.resend.unwrap_or(self.resend);
        let may_hedge = resend == Resend::AndHedge && options.max_attempts.is_none_or(|most| most > 1);
        let expires_at = deadline.min(now + self.timeout);
        let hedge_at = if may_hedge { now + self.hedge_delay } else { Nanos::NEVER };
        let look_at = if self.is_watched { first_look(now, now.span_to(deadline)) } else { Nanos::NEVER };
        Some(FastAttempt {
            granted: FastGrant { epoch: self.epoch, has_slot: self.has_slots },
            started: now,
            deadline,
            expires_at,
            wake_at: expires_at.min(hedge_at).min(look_at),
            full_time: self.timeout.min(self.total),
            hedge_delay: self.hedge_delay,
            answered_after: Nanos::ZERO,
            body: None,
            resend,
        })
    }

    /// Takes a [routine](crate::Outcome::is_routine) answer with a body to follow, and says whether the attempt
    /// stays on the fast path. If not, give the answer to its [call](FastAttempt::into_call).
    ///
    /// `upload_wait` is how long the attempt waited for its own request's body.
    #[inline]
    pub fn answer(&self, attempt: &mut FastAttempt, body: Body, upload_wait: Nanos, now: Nanos) -> bool {
        let Some(duration) = self.absorbs(attempt, upload_wait, now) else { return false };
        attempt.answered_after = duration;
        attempt.body = Some(body);
        attempt.started = now - duration;
        attempt.wake_at = now + self.idle;
        true
    }

    /// Gives the duration to count, if the policy need not hear now of this [routine](crate::Outcome::is_routine)
    /// success, or of the good end of an [answered](Self::answer) body. The host then returns the slot, gives any
    /// listener the [`FastAttempt::event`], and the call is over.
    #[inline(always)]
    pub fn absorbs(&self, attempt: &FastAttempt, upload_wait: Nanos, now: Nanos) -> Option<Nanos> {
        let duration = match attempt.body {
            Some(_) => attempt.answered_after,
            None => now - attempt.started - upload_wait,
        };
        let is_within = now < self.until
            && attempt.granted == FastGrant { epoch: self.epoch, has_slot: self.has_slots }
            && duration <= self.slow_after;
        is_within.then_some(duration)
    }
}
