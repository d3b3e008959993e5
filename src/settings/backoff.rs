//! Schedules of waits, for retries and for a breaker that stays open.
//!
//! Waits are whole milliseconds, truncated at every step, because Resilience4j's are.

use super::{Jitter, MAX_ATTEMPTS};
use crate::base::rng::Rng;
use crate::base::time::Nanos;

const DEFAULT_MULTIPLIER: f64 = 1.5;
const DEFAULT_FACTOR: f64 = 0.5;

/// A schedule of waits.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: u64,
    cap: u64,
    multiplier: Option<f64>,
    factor: Option<f64>,
    jitter: Option<Jitter>,
}

/// A written number turns its feature on, unless the flag is written as false.
fn switched(flag: Option<bool>, number: Option<f64>, default: f64) -> Option<f64> {
    flag.unwrap_or(number.is_some()).then(|| number.unwrap_or(default))
}

impl Backoff {
    pub(crate) fn new(first: Nanos, cap: Option<Nanos>) -> Self {
        let cap = cap.unwrap_or(Nanos::NEVER).as_millis();
        Self { first: first.as_millis(), cap, multiplier: None, factor: None, jitter: None }
    }

    pub(crate) fn growing(self, flag: Option<bool>, multiplier: Option<f64>) -> Self {
        Self { multiplier: switched(flag, multiplier, DEFAULT_MULTIPLIER), ..self }
    }

    pub(crate) fn randomized(self, flag: Option<bool>, factor: Option<f64>) -> Self {
        Self { factor: switched(flag, factor, DEFAULT_FACTOR), ..self }
    }

    pub(crate) fn jittered(self, jitter: Option<Jitter>) -> Self {
        Self { jitter, ..self }
    }

    pub(crate) fn fill_in_growth(&self, flag: &mut Option<bool>, multiplier: &mut Option<f64>) {
        *flag = Some(self.multiplier.is_some());
        multiplier.get_or_insert(DEFAULT_MULTIPLIER);
    }

    pub(crate) fn fill_in_randomness(&self, flag: &mut Option<bool>, factor: &mut Option<f64>) {
        *flag = Some(self.factor.is_some());
        factor.get_or_insert(DEFAULT_FACTOR);
    }

    /// Wait number `n`, from 1, without its randomness.
    pub fn nominal(&self, n: u32) -> Nanos {
        Nanos::from_millis(self.grown(n).min(self.cap))
    }

    /// The shortest and the longest that wait number `n` can be.
    pub fn bounds(&self, n: u32) -> (Nanos, Nanos) {
        let longest_previous = self.first.saturating_mul(3u64.saturating_pow(n.saturating_sub(1)));
        let (low, high) = self.range(n, longest_previous.min(self.cap));
        (Nanos::from_millis(low.min(self.cap)), Nanos::from_millis(high.min(self.cap)))
    }

    /// Draws wait number `n`. Only decorrelated jitter looks at the `previous` one.
    pub(crate) fn draw(&self, n: u32, previous: Option<Nanos>, rng: &mut Rng) -> Nanos {
        let (low, high) = self.range(n, previous.map_or(self.first, Nanos::as_millis));
        Nanos::from_millis(rng.between(low, high).min(self.cap))
    }

    /// Whether the waits vary.
    pub(crate) fn is_random(&self) -> bool {
        self.jitter.map_or(self.factor.is_some(), |jitter| jitter != Jitter::None)
    }

    fn range(&self, n: u32, previous: u64) -> (u64, u64) {
        let grown = self.grown(n);
        let capped = grown.min(self.cap);
        match (self.jitter, self.factor) {
            (Some(Jitter::None), _) | (None, None) => (capped, capped),
            (Some(Jitter::Full), _) => (0, capped),
            (Some(Jitter::Equal), _) => (capped.div_ceil(2), capped),
            (Some(Jitter::Decorrelated), _) => (self.first, previous.saturating_mul(3).max(self.first)),
            (None, Some(factor)) => {
                let spread = factor * grown as f64;
                (((grown as f64 - spread) as u64).max(1), ((grown as f64 + spread) as u64).max(1))
            }
        }
    }

    /// Growth stops at the most attempts there can be, which bounds the work for any `n`.
    fn grown(&self, n: u32) -> u64 {
        let Some(multiplier) = self.multiplier else { return self.first };
        let mut wait = self.first;
        for _ in 1..n.min(MAX_ATTEMPTS) {
            let next = (wait as f64 * multiplier) as u64;
            if next == wait {
                break;
            }
            wait = next;
        }
        wait
    }
}
