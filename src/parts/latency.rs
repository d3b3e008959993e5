//! A summary of how long recent successes took. It tells a hung upstream from an impatient caller, and a queue
//! how much time a call needs.
//!
//! A healthy call must keep its fast path, so the summary sees only a sample: one attempt in each interval, and
//! every success that is slower than the tail so far.

use crate::base::outcome::Verdict;
use crate::base::time::Nanos;
use crate::parts::part::{AttemptPlan, BatchedCounts, Context, Part, Report, Skip, SkipLimits, saturated};
use crate::settings::Settings;

const SAMPLE_INTERVAL: Nanos = Nanos::from_millis(50);
/// Until there have been this many successes, every one counts and the tail is the slowest of them.
const FIRST_SAMPLES: u32 = 20;
/// The weight of a sample in the mean.
const MEAN_WEIGHT: u32 = 8;
/// A slower success raises the tail at most this many times, and each success lowers it by `TAIL_DECAY`. The two
/// balance where one success in 200 is far slower, so the tail is at or a little above the 99th percentile.
const TAIL_RISE: u64 = 4;
const TAIL_DECAY: f64 = 0.007;
/// At most this many successes lower the tail in one interval, or heavy traffic would forget it at once.
const MOST_DECAY_STEPS: u32 = 15;

/// No decision rests on a tail below this, so such a success need not leave the fast path.
const NEGLIGIBLE: Nanos = Nanos::from_millis(1);

/// An attempt is abnormally slow past this many times the tail, and past a floor that is higher at first.
const ABNORMAL_FACTOR: u64 = 3;
pub(crate) const ABNORMAL_FLOOR: Nanos = Nanos::from_millis(100);
pub(crate) const FIRST_ABNORMAL_FLOOR: Nanos = Nanos::from_millis(500);

/// What the other parts know of latency. Both times are zero until there has been a success.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct RecentLatency {
    pub mean: Nanos,
    /// About the 99th percentile.
    pub tail: Nanos,
    /// The successes seen, up to [`FIRST_SAMPLES`].
    samples: u32,
}

impl RecentLatency {
    #[inline]
    fn is_warm(&self) -> bool {
        self.samples >= FIRST_SAMPLES
    }

    /// Whether an attempt that has gone unanswered for `duration` shows an upstream in trouble.
    pub fn is_abnormal(&self, duration: Nanos) -> bool {
        duration > self.abnormal_after()
    }

    #[inline]
    pub fn abnormal_after(&self) -> Nanos {
        let floor = if self.is_warm() { ABNORMAL_FLOOR } else { FIRST_ABNORMAL_FLOOR };
        floor.max(self.tail.times(ABNORMAL_FACTOR))
    }

    /// The time that an attempt should have left as it starts, in a call that has `total` in all. A long tail
    /// claims no more than half of that.
    pub fn time_to_allow(&self, total: Nanos) -> Nanos {
        let with_margin = |time: Nanos| time + Nanos(time.0 / 4);
        with_margin(self.mean).max(with_margin(self.tail).min(Nanos(total.0 / 2)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Latency {
    recent: RecentLatency,
    next_sample_at: Nanos,
    successes_since_sample: u32,
}

/// Whether any decision rests on the summary.
#[inline]
fn is_needed(settings: &Settings) -> bool {
    settings.circuit_breaker.is_some()
        || settings.self_tuning.is_some()
        || settings.bulkhead.as_ref().is_some_and(|bulkhead| bulkhead.places() > 0)
}

impl Latency {
    #[inline]
    pub fn recent(&self) -> RecentLatency {
        self.recent
    }

    fn take_sample(&mut self, duration: Nanos) {
        let recent = &mut self.recent;
        let steps = std::mem::take(&mut self.successes_since_sample).min(MOST_DECAY_STEPS);
        if recent.is_warm() {
            recent.tail = Nanos((recent.tail.0 as f64 * (1.0 - TAIL_DECAY * f64::from(steps))) as u64);
        } else {
            recent.samples += 1;
            recent.tail = recent.tail.max(duration);
        }
        let weight = u64::from(recent.samples.min(MEAN_WEIGHT));
        recent.mean = recent.mean - Nanos(recent.mean.0 / weight) + Nanos(duration.0 / weight);
    }
}

impl Part for Latency {
    /// Whether the attempt is the interval's sample. It is chosen as it starts, so that slow ones are not favoured.
    type Grant = bool;

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        if !is_needed(cx.settings) {
            return Skip::Admit;
        }
        if !self.recent.is_warm() || cx.now >= self.next_sample_at {
            return Skip::Ask;
        }
        limits.until = limits.until.min(self.next_sample_at);
        limits.slow_after = limits.slow_after.min(self.recent.tail.max(NEGLIGIBLE));
        Skip::Admit
    }

    fn absorb(&mut self, _epoch: u32, counts: &BatchedCounts, _cx: &mut Context<'_>) {
        self.successes_since_sample = self.successes_since_sample.saturating_add(saturated(counts.successes));
    }

    #[inline]
    fn start(&mut self, is_sample: &mut bool, plan: &mut AttemptPlan, cx: &mut Context<'_>) {
        // The limiters need the summary only while calls wait for them, so they keep no call off the fast path.
        *is_sample =
            if is_needed(cx.settings) { cx.now >= self.next_sample_at } else { plan.waited_for_permits };
        if *is_sample {
            self.next_sample_at = cx.now + SAMPLE_INTERVAL;
        }
    }

    #[inline]
    fn answer(&mut self, is_sample: &mut bool, report: &Report<'_>, cx: &mut Context<'_>) {
        if report.verdict != Verdict::Success
            || !report.shows_latency
            || !(*is_sample || is_needed(cx.settings))
        {
            return;
        }
        if *is_sample || !self.recent.is_warm() {
            self.take_sample(report.duration);
        }
        let tail = self.recent.tail.max(NEGLIGIBLE);
        if report.duration > tail {
            self.recent.tail = report.duration.min(tail.times(TAIL_RISE));
        }
    }

    #[inline]
    fn record(&mut self, _is_sample: &mut bool, report: &Report<'_>, _cx: &mut Context<'_>) {
        if report.verdict == Verdict::Success {
            self.successes_since_sample = self.successes_since_sample.saturating_add(1);
        }
    }
}
