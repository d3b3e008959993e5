//! Holds back every caller of a policy when the server asks for a pause, and lets them back in gently.
//!
//! A crowd builds up during a pause. Let go at once, it would spend the new quota and earn a 429 for each
//! call beyond it. So after the reset only as many calls pass as the server took after the previous one.
//! Then one more does, and the extra ones double with each round trip, as in TCP's slow start.

use crate::base::failure::{ErrorCode, Refusal};
use crate::base::rng::Rng;
use crate::base::time::Nanos;
use crate::parts::part::{
    AdmissionRequest, AttemptPlan, Context, Objection, Part, Patience, Report, Skip, SkipLimits,
};
use crate::parts::retention::{Retention, SharedPart};
use crate::settings::{Retry, Settings};

/// A refusal comes back sooner than this, however slow the response that announced the pause.
const MAX_ROUND_TRIP: Nanos = Nanos::from_millis(250);
/// Enough doublings for any crowd.
const ROUNDS: u64 = 20;
const MAX_SPREAD: Nanos = Nanos::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ServerPause {
    paused_until: Nanos,
    /// From this time on the pause is forgotten, and calls are not counted.
    calm_at: Nanos,
    round_trip: Nanos,
    /// The calls that the server took between the last two pauses.
    allowance: u32,
    /// The calls admitted since the reset.
    sent: u32,
    /// When those that have tried the server beyond the allowance will have been answered.
    round_end: Nanos,
    /// The calls told to wait for the current pause or round.
    waiting: u32,
}

impl ServerPause {
    /// Takes a response that asks for a pause, be it a refusal or the last success of a quota.
    pub fn pause(&mut self, settings: &Retry, asked: Nanos, is_refusal: bool, latency: Nanos, now: Nanos) {
        let pause = asked.min(settings.max_retry_after);
        if pause == Nanos::ZERO {
            return;
        }
        if now >= self.paused_until {
            let allowance = if self.is_active(now) { self.sent } else { 0 };
            *self = Self { allowance, round_trip: latency.min(MAX_ROUND_TRIP), ..Self::default() };
        }
        self.allowance = self.allowance.saturating_sub(is_refusal.into());
        self.paused_until = self.paused_until.max(now + pause);
        self.calm_at = self.calm_at.max(self.paused_until + pause + self.round_trip.times(ROUNDS));
    }

    /// The end of the server's pause, if it lies ahead.
    #[inline]
    pub fn holds_until(&self, now: Nanos) -> Option<Nanos> {
        (now < self.paused_until).then_some(self.paused_until)
    }

    /// Whether a pause, or the slow start after it, is under way.
    #[inline]
    fn is_active(&self, now: Nanos) -> bool {
        now < self.calm_at
    }

    /// Admits a call, or says when one could next be admitted.
    fn take_turn(&mut self, now: Nanos) -> Result<(), Nanos> {
        let opens_at = self.paused_until.max(self.round_end);
        if now < opens_at {
            return Err(opens_at);
        }
        self.sent = self.sent.saturating_add(1);
        if self.sent.saturating_sub(self.allowance).is_power_of_two() {
            // Half as long again, since round trips vary.
            self.round_end = now + self.round_trip + Nanos(self.round_trip.0 / 2);
            self.waiting = 0;
        }
        Ok(())
    }

    /// How long after its hold ends a call should ask again, at most `room`. The first is not delayed, and a
    /// few are a round trip apart.
    fn spread(&mut self, room: Nanos, rng: &mut Rng) -> Nanos {
        let span = self.round_trip.times(self.waiting.into()).min(room).min(MAX_SPREAD);
        self.waiting = self.waiting.saturating_add(1);
        Nanos(rng.between(0, span.0))
    }

    /// Has a call wait for `until`, or refuses it. Pauses can follow each other, so `maxRetryAfter` bounds the sum.
    fn hold(
        &mut self,
        until: Nanos,
        grant: &mut PauseGrant,
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Objection {
        let longest = cx.settings.retry.as_ref().map_or(Nanos::ZERO, |retry| retry.max_retry_after);
        let held_for = until - *grant.held_since.get_or_insert(cx.now);
        // A call that has sat out the pause is not refused during the moments of the slow start after it.
        let is_too_long = self.holds_until(cx.now).is_some() && held_for > longest;
        if request.patience != Patience::Any || until >= request.deadline || is_too_long {
            return Objection::Refuse(Refusal {
                code: ErrorCode::RateLimited,
                retry_after: Some(until - cx.now),
            });
        }
        // The longer a crowd has waited the larger it is, and the further apart its members ask again.
        let room = held_for.min(request.deadline - until);
        Objection::PauseUntil(until + self.spread(Nanos(room.0 / 2), cx.rng))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PauseGrant {
    /// Whether the attempt has had its turn, after which only a new pause stops it.
    has_passed: bool,
    /// When a pause first stopped the attempt.
    held_since: Option<Nanos>,
}

impl Part for ServerPause {
    type Grant = PauseGrant;

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, _limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        if self.is_active(cx.now) { Skip::Ask } else { Skip::Admit }
    }

    #[inline]
    fn admit(
        &mut self,
        grant: &mut PauseGrant,
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        if self.is_active(cx.now) && !request.is_queued {
            let held_until =
                if grant.has_passed { self.holds_until(cx.now) } else { self.take_turn(cx.now).err() };
            if let Some(until) = held_until {
                return Err(self.hold(until, grant, request, cx));
            }
        }
        grant.has_passed = true;
        Ok(())
    }

    #[inline]
    fn start(&mut self, grant: &mut PauseGrant, _plan: &mut AttemptPlan, _cx: &mut Context<'_>) {
        grant.held_since = None;
    }

    #[inline]
    fn answer(&mut self, _grant: &mut PauseGrant, report: &Report<'_>, cx: &mut Context<'_>) {
        let Some(retry) = cx.settings.pausing_retry() else { return };
        let hints = report.outcome.hints;
        // On a 202 or a redirect, `Retry-After` is about that one resource.
        let is_refusal = report.outcome.status.is_none_or(|status| status >= 400);
        let asked = if is_refusal { hints.retry_after.or(hints.quota_reset) } else { hints.quota_reset };
        if let Some(asked) = asked {
            self.pause(retry, asked, is_refusal, report.duration, cx.now);
        }
    }

    #[inline]
    fn release(&mut self, grant: &mut PauseGrant, _cx: &mut Context<'_>) {
        grant.has_passed = false;
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        if cx.settings.pausing_retry().is_none() {
            *self = Self::default();
        }
    }
}

impl SharedPart for ServerPause {
    fn retention(&self, _settings: &Settings, now: Nanos) -> Retention {
        Retention::until(self.calm_at, now)
    }
}
