//! Keeps retries and hedges to a share of recent calls.

use crate::base::time::Nanos;
use crate::parts::part::{Context, Part, Repeat, Skip, SkipLimits, Veto};
use crate::parts::retention::{Retention, SharedPart};
use crate::settings::{Budget, Settings};

/// The counts are halved this often. A window that dropped them whole would let retries through in waves,
/// and a longer memory would save up a storm for the start of an outage.
const HALF_LIFE: Nanos = Nanos::from_secs(2);
/// `minRetries` are allowed in this time.
const FLOOR_PERIOD: Nanos = Nanos::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct RetryBudget {
    halves_at: Nanos,
    calls: u32,
    retries: u32,
    floor_renews_at: Nanos,
    floor_spent: u32,
}

impl RetryBudget {
    #[inline]
    fn age(&mut self, now: Nanos) {
        if now >= self.halves_at {
            let halvings = ((now - self.halves_at).0 / HALF_LIFE.0 + 1).min(31);
            self.calls >>= halvings;
            self.retries >>= halvings;
            // On a fixed grid, so that looking at the budget changes no decision.
            self.halves_at = HALF_LIFE.times(now.0 / HALF_LIFE.0 + 1);
        }
    }

    fn has_room(&mut self, settings: &Budget, now: Nanos) -> bool {
        self.age(now);
        if now >= self.floor_renews_at {
            self.floor_renews_at = now + FLOOR_PERIOD;
            self.floor_spent = 0;
        }
        self.floor_spent < settings.min_retries
            || self.retries < (f64::from(self.calls) * settings.ratio) as u32
    }
}

impl Part for RetryBudget {
    type Grant = ();

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        if cx.settings.budget().is_some() {
            self.age(cx.now);
            limits.until = limits.until.min(self.halves_at);
            limits.counts_calls = true;
        }
        Skip::Admit
    }

    #[inline]
    fn count_calls(&mut self, calls: u32, cx: &mut Context<'_>) {
        if cx.settings.budget().is_some() {
            self.age(cx.now);
            self.calls = self.calls.saturating_add(calls);
        }
    }

    fn allow_repeat(&mut self, _repeat: Repeat, cx: &mut Context<'_>) -> Result<(), Veto> {
        match cx.settings.budget() {
            Some(settings) if !self.has_room(settings, cx.now) => Err(Veto::BudgetSpent),
            _ => Ok(()),
        }
    }

    fn count_repeat(&mut self, _repeat: Repeat, cx: &mut Context<'_>) {
        if cx.settings.budget().is_some() {
            self.retries = self.retries.saturating_add(1);
            self.floor_spent = self.floor_spent.saturating_add(1);
        }
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        if cx.settings.budget().is_none() {
            *self = Self::default();
        }
    }
}

impl SharedPart for RetryBudget {
    /// A new budget would allow `minRetries` again.
    fn retention(&self, _settings: &Settings, now: Nanos) -> Retention {
        if self.floor_spent > 0 { Retention::until(self.floor_renews_at, now) } else { Retention::NOTHING }
    }
}
