//! A percentile of recent latencies, which says when to hedge.

use crate::base::time::Nanos;

/// Four buckets to each doubling, from about 65 microseconds to over four minutes.
const BUCKETS: usize = 88;
const SMALLEST_EXPONENT: u32 = 16;
const REFRESH_EVERY: u32 = 20;
/// At this many samples all counts are halved, so that old ones fade.
const MEMORY: u32 = 2_000;
const MIN_HEDGES: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Latencies {
    counts: Vec<u16>,
    samples: u32,
    hedges: u32,
    estimate: Option<Nanos>,
}

fn upper_edge(bucket: usize) -> Nanos {
    Nanos((5 + bucket as u64 % 4) << (SMALLEST_EXPONENT - 2 + bucket as u32 / 4))
}

impl Latencies {
    pub fn estimate(&self) -> Option<Nanos> {
        self.estimate
    }

    /// Whether hedges are still under twice the share that the percentile implies. As a queue builds, every
    /// attempt is slower than those before it, and to hedge them all would double the load.
    pub fn has_room(&self, percentile: f64) -> bool {
        self.hedges < MIN_HEDGES.max((f64::from(self.samples) * (100.0 - percentile) / 50.0) as u32)
    }

    pub fn count_hedge(&mut self) {
        self.hedges = self.hedges.saturating_add(1);
    }

    pub fn observe(&mut self, percentile: f64, latency: Nanos) {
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
        let (wanted, mut seen) = (f64::from(self.samples) * percentile / 100.0, 0.0);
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
