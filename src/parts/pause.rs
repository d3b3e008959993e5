//! Holds back every caller of a policy when the server asks for a pause, and lets them back in gently.
//!
//! A crowd builds up during a pause. Let go at once, it would spend the new quota and earn a 429 for each
//! call beyond it. So after the reset only as many calls pass as the server took after the previous one.
//! Then one more does, and the extra ones double with each round trip, as in TCP's slow start.

use crate::base::rng::Rng;
use crate::base::time::Nanos;
use crate::settings::Retry;

/// A refusal comes back sooner than this, however slow the response that announced the pause.
const MAX_ROUND_TRIP: Nanos = Nanos::from_millis(250);
/// Enough doublings for any crowd.
const ROUNDS: u64 = 20;
const MAX_SPREAD: Nanos = Nanos::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "proxy", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Pacing {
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

impl Pacing {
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

    /// Whether every call must ask [`admit`](Self::admit).
    #[inline]
    pub fn is_active(&self, now: Nanos) -> bool {
        now < self.calm_at
    }

    /// Admits a call, or says when one could next be admitted.
    #[inline]
    pub fn admit(&mut self, now: Nanos) -> Result<(), Nanos> {
        if self.is_active(now) { self.admit_with_care(now) } else { Ok(()) }
    }

    fn admit_with_care(&mut self, now: Nanos) -> Result<(), Nanos> {
        let opens_at = self.paused_until.max(self.round_end);
        if now < opens_at {
            return Err(opens_at);
        }
        self.sent = self.sent.saturating_add(1);
        if self.sent.saturating_sub(self.allowance).is_power_of_two() {
            // Half as long again, since round trips vary.
            (self.round_end, self.waiting) = (now + self.round_trip + Nanos(self.round_trip.0 / 2), 0);
        }
        Ok(())
    }

    /// How long after its hold ends a call should ask again, at most `room`. The first is not delayed, and a
    /// few are a round trip apart.
    pub fn spread(&mut self, room: Nanos, rng: &mut Rng) -> Nanos {
        let span = self.round_trip.times(self.waiting.into()).min(room).min(MAX_SPREAD);
        self.waiting = self.waiting.saturating_add(1);
        Nanos(rng.between(0, span.0))
    }
}
