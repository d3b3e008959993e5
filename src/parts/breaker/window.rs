//! The recent calls that a breaker judges. Recording one takes constant time.

use std::collections::VecDeque;

use crate::settings::{CircuitBreaker, WindowType};

const CALLS_PER_BYTE: u32 = 4;
/// The lower bit of each call. The higher says whether it was slow.
const FAILED_BITS: u8 = 0b0101_0101;

/// How one call went. A call can be both failed and slow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub failed: bool,
    pub slow: bool,
}

/// Counts of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Tally {
    pub calls: u32,
    pub failed: u32,
    pub slow: u32,
    pub slow_failed: u32,
}

impl Tally {
    #[inline]
    fn of(Mark { failed, slow }: Mark) -> Self {
        Self { calls: 1, failed: failed.into(), slow: slow.into(), slow_failed: (failed && slow).into() }
    }

    #[inline]
    fn combine(&mut self, other: Self, with: impl Fn(u32, u32) -> u32) {
        self.calls = with(self.calls, other.calls);
        self.failed = with(self.failed, other.failed);
        self.slow = with(self.slow, other.slow);
        self.slow_failed = with(self.slow_failed, other.slow_failed);
    }

    /// `count` as a percentage of the calls, in Resilience4j's 32-bit arithmetic.
    #[inline]
    pub fn rate(&self, count: u32) -> f32 {
        count as f32 * 100.0 / self.calls as f32
    }

    #[inline]
    pub fn is_clean(&self) -> bool {
        self.failed == 0 && self.slow == 0
    }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Window {
    pub total: Tally,
    storage: Storage,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
enum Storage {
    Calls(Ring),
    /// Only seconds that saw a call have a bucket, so a jump of the clock costs nothing.
    Seconds {
        size: u32,
        current: u64,
        buckets: VecDeque<(u64, Tally)>,
    },
    /// A half-open breaker judges its probes before any could slide out.
    Probes,
}

/// Two bits a call. Bytes past the end read as fast successes, so a healthy window stores nothing.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Ring {
    size: u32,
    next: u32,
    #[serde(with = "serde_bytes")]
    bits: Vec<u8>,
}

impl Ring {
    #[inline]
    fn get(&self, position: u32) -> Mark {
        let byte = self.bits.get((position / CALLS_PER_BYTE) as usize).copied().unwrap_or_default();
        let bits = byte >> (position % CALLS_PER_BYTE * 2);
        Mark { failed: bits & 1 != 0, slow: bits & 2 != 0 }
    }

    /// Writes `count` fast successes over the oldest calls, a byte at a time. Gives the marks that those had.
    #[inline]
    fn push_successes(&mut self, count: u32) -> Tally {
        let mut replaced = Tally::default();
        let mut left = count.min(self.size);
        while left > 0 {
            let offset = self.next % CALLS_PER_BYTE;
            let step = left.min(CALLS_PER_BYTE - offset).min(self.size - self.next);
            let mask = u8::MAX >> (8 - 2 * step) << (2 * offset);
            if let Some(byte) = self.bits.get_mut((self.next / CALLS_PER_BYTE) as usize)
                && *byte & mask != 0
            {
                let failed = *byte & mask & FAILED_BITS;
                let slow = (*byte & mask) >> 1 & FAILED_BITS;
                replaced.failed += failed.count_ones();
                replaced.slow += slow.count_ones();
                replaced.slow_failed += (failed & slow).count_ones();
                *byte &= !mask;
            }
            self.advance(step);
            left -= step;
        }
        replaced
    }

    /// Writes over the oldest call, and gives its mark.
    #[inline]
    fn push(&mut self, mark: Mark) -> Mark {
        let oldest = self.get(self.next);
        if mark != oldest {
            let index = (self.next / CALLS_PER_BYTE) as usize;
            let shift = self.next % CALLS_PER_BYTE * 2;
            let bits = u8::from(mark.failed) | u8::from(mark.slow) << 1;
            if self.bits.len() <= index {
                self.bits.resize(index + 1, 0);
            }
            self.bits[index] = self.bits[index] & !(0b11 << shift) | bits << shift;
        }
        self.advance(1);
        oldest
    }

    #[inline]
    fn advance(&mut self, calls: u32) {
        self.next = if self.next.saturating_add(calls) >= self.size { 0 } else { self.next + calls };
    }

    fn position(&self, steps_on: u64) -> u32 {
        ((u64::from(self.next) + steps_on) % u64::from(self.size.max(1))) as u32
    }
}

impl Window {
    pub fn new(settings: &CircuitBreaker, second: u64) -> Self {
        const RESERVED_BUCKETS: u32 = 16;
        let size = settings.sliding_window_size;
        let storage = match settings.sliding_window_type {
            WindowType::CountBased => Storage::Calls(Ring { size, next: 0, bits: Vec::new() }),
            WindowType::TimeBased => {
                let buckets = VecDeque::with_capacity(size.min(RESERVED_BUCKETS) as usize);
                Storage::Seconds { size, current: second, buckets }
            }
        };
        Self { total: Tally::default(), storage }
    }

    pub fn probes() -> Self {
        Self { total: Tally::default(), storage: Storage::Probes }
    }

    #[inline]
    pub fn is_timed(&self) -> bool {
        matches!(self.storage, Storage::Seconds { .. })
    }

    /// Whether it is within these sizes, with its position inside it. Its memory grows with both.
    #[cfg(feature = "proxy")]
    pub fn is_within(&self, calls: u32, seconds: u32) -> bool {
        match &self.storage {
            Storage::Calls(ring) => ring.next < ring.size && ring.size <= calls,
            Storage::Seconds { size, .. } => *size <= seconds,
            Storage::Probes => true,
        }
    }

    /// Whether the window holds enough calls to be judged.
    pub fn has_minimum(&self, settings: &CircuitBreaker) -> bool {
        let most = match &self.storage {
            Storage::Calls(ring) => ring.size,
            Storage::Seconds { .. } => u32::MAX,
            Storage::Probes => settings.permitted_number_of_calls_in_half_open_state,
        };
        self.total.calls >= settings.minimum_number_of_calls.min(most)
    }

    /// Drops the buckets that are too old at `second`.
    pub fn slide_to(&mut self, second: u64) {
        let Storage::Seconds { size, current, buckets } = &mut self.storage else { return };
        *current = second;
        while let Some(&(oldest, tally)) = buckets.front()
            && second.saturating_sub(oldest) >= u64::from(*size)
        {
            self.total.combine(tally, u32::saturating_sub);
            buckets.pop_front();
        }
    }

    #[inline]
    pub fn record(&mut self, mark: Mark) {
        if let Storage::Calls(ring) = &mut self.storage {
            let oldest = ring.push(mark);
            if self.total.calls >= ring.size {
                if oldest == mark {
                    return;
                }
                self.total.combine(Tally::of(oldest), u32::saturating_sub);
            }
        }
        self.add(Tally::of(mark));
    }

    /// Records `count` fast successes, in no more steps than the window has calls.
    #[inline]
    pub fn record_successes(&mut self, count: u32) {
        match &mut self.storage {
            Storage::Calls(ring) => {
                // A clean ring is all zeros, wherever `next` points.
                if !self.total.is_clean() {
                    self.total.combine(ring.push_successes(count), u32::saturating_sub);
                }
                self.total.calls = self.total.calls.saturating_add(count).min(ring.size);
            }
            _ => self.add(Tally { calls: count, ..Tally::default() }),
        }
    }

    fn add(&mut self, tally: Tally) {
        self.total.combine(tally, u32::saturating_add);
        if let Storage::Seconds { current, buckets, .. } = &mut self.storage {
            match buckets.back_mut() {
                Some((second, bucket)) if second == current => bucket.combine(tally, u32::saturating_add),
                _ => buckets.push_back((*current, tally)),
            }
        }
    }

    /// Takes the size that `settings` ask for, keeping the newest calls. A window of another type starts empty.
    pub fn fit(&mut self, settings: &CircuitBreaker, second: u64) {
        match (&mut self.storage, settings.sliding_window_type) {
            (Storage::Probes, _) => {}
            (Storage::Seconds { size, .. }, WindowType::TimeBased) => *size = settings.sliding_window_size,
            (Storage::Calls(ring), WindowType::CountBased) if ring.size == settings.sliding_window_size => {}
            (Storage::Calls(ring), WindowType::CountBased) => {
                let mut resized = Self::new(settings, second);
                let kept = self.total.calls.min(settings.sliding_window_size).min(ring.size);
                for steps_on in ring.size - kept..ring.size {
                    resized.record(ring.get(ring.position(steps_on.into())));
                }
                *self = resized;
            }
            _ => *self = Self::new(settings, second),
        }
    }
}
