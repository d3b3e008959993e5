//! A concurrency limit that follows latency: the gradient method of Netflix's concurrency-limits.

use crate::Nanos;
use crate::settings::Adaptive;

/// Latency may be this many times the unloaded one before the limit falls.
const TOLERANCE: f64 = 1.5;
const MIN_SAMPLES: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "cell", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct AdaptiveLimit {
    limit: Option<u32>,
    unloaded: Option<Nanos>,
    samples: u32,
    total: Nanos,
}

impl AdaptiveLimit {
    pub fn current(&self, range: &Adaptive, initial: u32) -> u32 {
        self.limit.unwrap_or(initial).max(range.min_limit).min(range.max_limit)
    }

    /// Takes the latency of an attempt that ran among `in_use` others under the limit `limit`.
    pub fn observe(&mut self, limit: u32, in_use: u32, latency: Nanos) {
        self.samples = self.samples.saturating_add(1);
        self.total += latency;
        if self.samples < limit.max(MIN_SAMPLES) {
            return;
        }
        let mean = Nanos((self.total.0 / u64::from(self.samples)).max(1));
        (self.samples, self.total) = (0, Nanos::ZERO);
        let unloaded = *self.unloaded.insert(self.unloaded.map_or(mean, |least| least.min(mean)));
        let gradient = (TOLERANCE * unloaded.0 as f64 / mean.0 as f64).clamp(0.5, 1.0);
        // A limit that is not in use says nothing about a higher one.
        let headroom = if in_use >= limit / 2 { f64::from(limit).sqrt() } else { 0.0 };
        self.limit = Some((f64::from(limit) * gradient + headroom) as u32);
    }
}
