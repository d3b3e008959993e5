//! Says when to hedge: after a fixed delay, or at a percentile of recent latencies.

use crate::base::outcome::Kind;
use crate::base::time::Nanos;
use crate::parts::part::{AttemptPlan, Context, Part, Repeat, Report, Skip, SkipLimits, Veto};
use crate::settings::Settings;

/// Four buckets to each doubling, from about 65 microseconds to over four minutes.
const BUCKETS: usize = 88;
const SMALLEST_EXPONENT: u32 = 16;
const REFRESH_EVERY: u32 = 20;
/// At this many samples all counts are halved, so that old ones fade.
const MEMORY: u32 = 2_000;
const MIN_HEDGES: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Hedging {
    counts: Vec<u16>,
    samples: u32,
    hedges: u32,
    estimate: Option<Nanos>,
}

fn upper_edge(bucket: usize) -> Nanos {
    Nanos((5 + bucket as u64 % 4) << (SMALLEST_EXPONENT - 2 + bucket as u32 / 4))
}

#[inline]
fn percentile(settings: &Settings) -> Option<f64> {
    settings.hedge.as_ref()?.percentile
}

impl Hedging {
    /// How long an attempt runs before it is hedged.
    #[inline]
    pub fn delay(&self, settings: &Settings) -> Nanos {
        let Some(hedge) = &settings.hedge else { return Nanos::NEVER };
        hedge.percentile.and(self.estimate).max(hedge.delay).unwrap_or(Nanos::NEVER)
    }

    /// Whether hedges are still under twice the share that the percentile implies. As a queue builds, every
    /// attempt is slower than those before it, and to hedge them all would double the load.
    fn has_room(&self, percentile: f64) -> bool {
        self.hedges < MIN_HEDGES.max((f64::from(self.samples) * (100.0 - percentile) / 50.0) as u32)
    }

    fn observe(&mut self, percentile: f64, latency: Nanos) {
        let nanos = latency.0.max(1 << SMALLEST_EXPONENT);
        let exponent = nanos.ilog2();
        let bucket = (exponent - SMALLEST_EXPONENT) as usize * 4 + (nanos >> (exponent - 2) & 3) as usize;
        self.counts.resize(BUCKETS, 0);
        if let Some(count) = self.counts.get_mut(bucket.min(BUCKETS - 1)) {
            *count += 1;
        }
        self.samples += 1;
        if self.samples.is_multiple_of(REFRESH_EVERY) {
            self.refresh(percentile);
        }
    }

    fn refresh(&mut self, percentile: f64) {
        let wanted = f64::from(self.samples) * percentile / 100.0;
        let mut seen = 0.0;
        let bucket = self.counts.iter().position(|count| {
            seen += f64::from(*count);
            seen >= wanted
        });
        self.estimate = bucket.map(upper_edge);
        if self.samples >= MEMORY {
            self.counts.iter_mut().for_each(|count| *count /= 2);
            self.hedges /= 2;
            self.samples = self.counts.iter().copied().map(u32::from).sum();
        }
    }
}

impl Part for Hedging {
    type Grant = ();

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        limits.hedge_delay = limits.hedge_delay.min(self.delay(cx.settings));
        if percentile(cx.settings).is_some() { Skip::Ask } else { Skip::Admit }
    }

    #[inline]
    fn start(&mut self, (): &mut (), plan: &mut AttemptPlan, cx: &mut Context<'_>) {
        plan.hedge_delay = plan.hedge_delay.min(self.delay(cx.settings));
    }

    #[inline]
    fn answer(&mut self, (): &mut (), report: &Report<'_>, cx: &mut Context<'_>) {
        let Some(percentile) = percentile(cx.settings) else { return };
        // Leaving out the attempts that lost to a hedge would hide the slow tail. One that was cancelled
        // sooner might have been quick or slow.
        let was_overtaken = report.outcome.kind == Kind::Cancelled && Some(report.duration) >= self.estimate;
        if report.shows_latency || was_overtaken {
            self.observe(percentile, report.duration);
        }
    }

    fn allow_repeat(&mut self, repeat: Repeat, cx: &mut Context<'_>) -> Result<(), Veto> {
        match percentile(cx.settings) {
            Some(percentile) if repeat == Repeat::Hedge && !self.has_room(percentile) => {
                Err(Veto::BudgetSpent)
            }
            _ => Ok(()),
        }
    }

    fn count_repeat(&mut self, repeat: Repeat, cx: &mut Context<'_>) {
        if repeat == Repeat::Hedge && percentile(cx.settings).is_some() {
            self.hedges = self.hedges.saturating_add(1);
        }
    }
}
