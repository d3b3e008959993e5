//! A concurrency limit that follows latency.
//!
//! The rule is that of `GradientLimit` in Netflix's concurrency-limits: latency above the unloaded one means
//! a queue, so the limit shrinks by their ratio, and otherwise it grows by its square root.
//!
//! The unloaded latency cannot be seen under load. Netflix measures it anew at intervals, under a very low
//! limit. Here the limit is halved for as long as that shortens latency, and only while calls are being held
//! back anyway. That tells a queue from an upstream that has become slower, at little cost in throughput.

use crate::base::time::Nanos;
use crate::settings::Adaptive;

/// Latency may be this many times the unloaded one before the limit falls.
const TOLERANCE: f32 = 1.5;
/// Halving the limit halves a queue's latency. A smaller fall than this is taken for noise.
const FALL: f32 = 0.75;
/// A sample counts for at most this many times the last window's mean, so that a few stragglers cut nothing.
const OUTLIER: f32 = 6.0;
/// Differences below this many milliseconds are the clock's and the scheduler's.
const SHORTEST: f32 = 0.1;
/// Between these sizes, a window grows until the standard error of its mean is this share of it.
const MIN_SAMPLES: u32 = 30;
const MAX_SAMPLES: u32 = 500;
const PRECISION: f32 = 0.08;
/// How many congested windows a measured baseline is trusted for.
const TRUST: i8 = 100;

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct AdaptiveLimit {
    limit: Option<u32>,
    /// The unloaded latency and the last window's, in milliseconds; zero before the first window.
    baseline: f32,
    previous: f32,
    /// Falls with each congested window; well below zero, the baseline is measured again.
    trust: i8,
    is_probing: bool,
    window: Window,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
struct Window {
    /// Attempts that began under the previous limit, and say nothing about this one.
    to_skip: u32,
    samples: u32,
    total: f32,
    squares: f32,
    most_in_use: u32,
}

impl Window {
    /// Whether it spans a round trip, and its mean is more than noise.
    fn is_complete(&self, limit: u32) -> bool {
        let squared_error = self.squares / (self.total * self.total) - 1.0 / self.samples as f32;
        self.samples >= limit.min(self.most_in_use).max(MIN_SAMPLES)
            && (squared_error <= PRECISION * PRECISION || self.samples >= MAX_SAMPLES)
    }
}

impl AdaptiveLimit {
    #[inline]
    pub fn current(&self, range: &Adaptive, initial: u32) -> u32 {
        self.limit.unwrap_or(initial).max(range.min_limit).min(range.max_limit)
    }

    /// Takes the latency of an attempt that ends as one of `in_use`, under the limit `limit`.
    pub fn observe(&mut self, range: &Adaptive, limit: u32, in_use: u32, latency: Nanos) {
        let window = &mut self.window;
        if window.to_skip > 0 {
            window.to_skip -= 1;
            return;
        }
        let longest = if self.previous > 0.0 { self.previous * OUTLIER } else { f32::MAX };
        let millis = (latency.0 as f32 / 1e6).max(SHORTEST).min(longest);
        window.total += millis;
        window.squares += millis * millis;
        window.samples = window.samples.saturating_add(1);
        window.most_in_use = window.most_in_use.max(in_use);
        if !window.is_complete(limit) {
            return;
        }
        let Window { total, samples, most_in_use, .. } = std::mem::take(window);
        let mean = total / samples as f32;
        let next = if self.is_probing {
            self.probe(range, limit, mean)
        } else {
            self.follow(range, limit, most_in_use, mean)
        };
        (self.limit, self.previous) = (Some(next), mean);
        self.window.to_skip = if self.current(range, next) == limit { 0 } else { in_use };
    }

    fn follow(&mut self, range: &Adaptive, limit: u32, most_in_use: u32, mean: f32) -> u32 {
        let is_full = most_in_use >= limit;
        if self.baseline == 0.0 {
            self.baseline = mean;
        } else if mean < self.baseline || most_in_use < limit / 2 {
            self.baseline += (mean - self.baseline) / 8.0;
        }
        let tolerated = TOLERANCE * self.baseline;
        let gradient = tolerated / mean;

        // At the highest limit latency cannot rise any further, so a queue would pass for the baseline.
        if is_full && (gradient < 1.0 || limit == range.max_limit) {
            self.trust = self.trust.saturating_sub(1);
            let was_cut_in_vain = gradient < FALL && self.previous > tolerated && mean > FALL * self.previous;
            // Never at the first sign: the window in which the upstream changed is no basis for comparing.
            if self.trust < -1 || was_cut_in_vain {
                self.is_probing = true;
                return limit / 2;
            }
        }
        // A limit that is not in use neither causes the latency nor shows that a higher one is safe.
        let step = (limit as f32).sqrt() as u32;
        if gradient < 1.0 && most_in_use >= limit / 2 {
            (limit as f32 * gradient.max(0.5)) as u32
        } else if most_in_use.saturating_add(step) >= limit {
            limit.saturating_add(step)
        } else {
            limit
        }
    }

    fn probe(&mut self, range: &Adaptive, limit: u32, mean: f32) -> u32 {
        if mean < FALL * self.previous && limit > range.min_limit {
            return limit / 2;
        }
        // A baseline that leapt may have been measured as the upstream changed, so it is soon checked.
        self.trust = if mean > TOLERANCE * self.baseline { 0 } else { TRUST };
        (self.baseline, self.is_probing) = (mean, false);
        limit.saturating_mul(2)
    }
}
