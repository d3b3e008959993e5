//! Injects errors and delays, so that a team can watch its policies and fallbacks at work.

use crate::base::counters::Counter;
use crate::base::event::{Event, Warning};
use crate::base::time::Nanos;
use crate::parts::part::{AttemptPlan, Context, Injection, Part, Skip, SkipLimits};
use crate::settings::{Chaos, Settings};

#[derive(Clone, Debug, Default)]
pub(crate) struct FaultInjection {
    was_on: bool,
}

/// The settings, if they inject anything.
#[inline]
fn active(settings: &Settings) -> Option<&Chaos> {
    settings.chaos.as_ref().filter(|chaos| chaos.error_rate > 0.0 || chaos.delay_rate > 0.0)
}

impl Part for FaultInjection {
    type Grant = ();

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, _limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        if active(cx.settings).is_some() { Skip::Ask } else { Skip::Admit }
    }

    #[inline]
    fn start(&mut self, (): &mut (), plan: &mut AttemptPlan, cx: &mut Context<'_>) {
        let Some(chaos) = active(cx.settings) else { return };
        let is_delayed = cx.rng.fraction() * 100.0 < chaos.delay_rate && chaos.delay > Nanos::ZERO;
        let is_failed = cx.rng.fraction() * 100.0 < chaos.error_rate;
        if !plan.takes_injection || !(is_delayed || is_failed) {
            return;
        }
        cx.counters.add(Counter::InjectedDelays, is_delayed.into());
        cx.counters.add(Counter::InjectedErrors, is_failed.into());
        plan.injection = Some(Injection {
            until: if is_delayed { cx.now + chaos.delay } else { cx.now },
            status: is_failed.then_some(chaos.status as u16),
        });
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        let is_on = active(cx.settings).is_some();
        if is_on && !self.was_on {
            cx.events.push(Event::Warning(Warning("chaos is on: calls fail or are delayed on purpose")));
        }
        self.was_on = is_on;
    }
}
