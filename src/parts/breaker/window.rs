//! The recent calls that a breaker judges. Recording one takes constant time.

use std::collections::VecDeque;

use crate::settings::{CircuitBreaker, WindowType};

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
    history: History,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
enum History {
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
    fn get(&self, position: u32) -> Mark {
        let bits = self.bits.get(position as usize / 4).map_or(0, |byte| byte >> (position % 4 * 2));
        Mark { failed: bits & 1 != 0, slow: bits & 2 != 0 }
    }

    /// Writes over the oldest call, and returns it.
    #[inline]
    fn push(&mut self, mark: Mark) -> Mark {
        let (index, shift) = (self.next as usize / 4, self.next % 4 * 2);
        let oldest = self.get(self.next);
        if mark != oldest {
            self.bits.resize(self.bits.len().max(index + 1), 0);
            if let Some(byte) = self.bits.get_mut(index) {
                *byte = *byte & !(3 << shift) | (u8::from(mark.failed) | u8::from(mark.slow) << 1) << shift;
            }
        }
        self.next = if self.next.saturating_add(1) >= self.size { 0 } else { self.next + 1 };
        oldest
    }

    fn position(&self, steps_on: u64) -> u32 {
        ((u64::from(self.next) + steps_on) % u64::from(self.size.max(1))) as u32
    }
}

impl Window {
    pub fn new(settings: &CircuitBreaker, second: u64) -> Self {
        const RESERVED_BUCKETS: u32 = 16;
        let size = settings.sliding_window_size;
        let history = match settings.sliding_window_type {
            WindowType::CountBased => History::Calls(Ring { size, next: 0, bits: Vec::new() }),
            WindowType::TimeBased => {
                let buckets = VecDeque::with_capacity(size.min(RESERVED_BUCKETS) as usize);
                History::Seconds { size, current: second, buckets }
            }
        };
        Self { total: Tally::default(), history }
    }

    pub fn probes() -> Self {
        Self { total: Tally::default(), history: History::Probes }
    }

    #[inline]
    pub fn is_timed(&self) -> bool {
        matches!(self.history, History::Seconds { .. })
    }

    /// Whether it is within these sizes, with its position inside it. Its memory grows with both.
    #[cfg(feature = "proxy")]
    pub fn is_within(&self, calls: u32, seconds: u32) -> bool {
        match &self.history {
            History::Calls(ring) => ring.next < ring.size && ring.size <= calls,
            History::Seconds { size, .. } => *size <= seconds,
            History::Probes => true,
        }
    }

    /// Whether the window holds enough calls to be judged.
    pub fn has_minimum(&self, settings: &CircuitBreaker) -> bool {
        let most = match &self.history {
            History::Calls(ring) => ring.size,
            History::Seconds { .. } => u32::MAX,
            History::Probes => settings.permitted_number_of_calls_in_half_open_state,
        };
        self.total.calls >= settings.minimum_number_of_calls.min(most)
    }

    /// Drops the buckets that are too old at `second`.
    pub fn slide_to(&mut self, second: u64) {
        let History::Seconds { size, current, buckets } = &mut self.history else { return };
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
        if let History::Calls(ring) = &mut self.history {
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
        match &mut self.history {
            // A clean ring is all zeros, wherever `next` points.
            History::Calls(ring) if self.total.is_clean() => {
                self.total.calls = self.total.calls.saturating_add(count).min(ring.size);
            }
            History::Calls(ring) => (0..count.min(ring.size)).for_each(|_| self.record(Mark::default())),
            _ => self.add(Tally { calls: count, ..Tally::default() }),
        }
    }

    fn add(&mut self, tally: Tally) {
        self.total.combine(tally, u32::saturating_add);
        if let History::Seconds { current, buckets, .. } = &mut self.history {
            match buckets.back_mut() {
                Some((second, bucket)) if second == current => bucket.combine(tally, u32::saturating_add),
                _ => buckets.push_back((*current, tally)),
            }
        }
    }

    /// Takes the size that `settings` ask for, keeping the newest calls. A window of another type starts empty.
    pub fn fit(&mut self, settings: &CircuitBreaker, second: u64) {
        match (&mut self.history, settings.sliding_window_type) {
            (History::Probes, _) => {}
            (History::Seconds { size, .. }, WindowType::TimeBased) => *size = settings.sliding_window_size,
            (History::Calls(ring), WindowType::CountBased) if ring.size == settings.sliding_window_size => {}
            (History::Calls(ring), WindowType::CountBased) => {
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
