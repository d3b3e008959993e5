//! The one unit of time that the core knows.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

const PER_MILLI: u64 = 1_000_000;
const PER_SECOND: u64 = 1_000_000_000;

/// Whole nanoseconds: a span, or a reading of the host's monotonic clock. Arithmetic saturates.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Nanos(pub u64);

impl Nanos {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// A time that never comes; a span without end.
    pub const NEVER: Self = Self(u64::MAX);

    /// That many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(PER_MILLI))
    }

    /// That many seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(PER_SECOND))
    }

    /// Fractional milliseconds, to the nearest nanosecond. NaN and negative numbers give zero.
    #[inline]
    pub fn from_millis_f64(millis: f64) -> Self {
        Self((millis * PER_MILLI as f64 + 0.5) as u64)
    }

    /// Whole milliseconds, rounded down.
    pub const fn as_millis(self) -> u64 {
        self.0 / PER_MILLI
    }

    /// Whole seconds, rounded down.
    #[inline]
    pub const fn as_secs(self) -> u64 {
        self.0 / PER_SECOND
    }

    /// Whole milliseconds, rounded up: waiting that long is never too early.
    pub const fn ceil_millis(self) -> u64 {
        self.0.div_ceil(PER_MILLI)
    }

    /// Whole seconds, rounded up.
    pub const fn ceil_secs(self) -> u64 {
        self.0.div_ceil(PER_SECOND)
    }

    /// Fractional milliseconds; infinity for [`Nanos::NEVER`].
    #[inline]
    pub fn as_millis_f64(self) -> f64 {
        if self == Self::NEVER { f64::INFINITY } else { self.0 as f64 / PER_MILLI as f64 }
    }

    /// This span, `count` times over.
    pub const fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }
}

impl Nanos {
    /// The span from this time to `end`; [`NEVER`](Self::NEVER) if that never comes.
    #[inline]
    pub(crate) fn span_to(self, end: Self) -> Self {
        if end == Self::NEVER { end } else { end - self }
    }

    /// This span times `factor`. [`NEVER`](Self::NEVER) stays so.
    #[inline]
    pub(crate) fn scaled(self, factor: f64) -> Self {
        if self == Self::NEVER { self } else { Self((self.0 as f64 * factor) as u64) }
    }
}

impl Add for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl From<Duration> for Nanos {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    #[inline]
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

/// Writes a span as settings do: `250ms`, `1.5s`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (thousandths, unit) = match self.0 {
            1..1_000 => return write!(f, "{}ns", self.0),
            0..PER_SECOND => (self.0 / 1_000, "ms"),
            _ => (self.as_millis(), "s"),
        };
        let digits = format!("{}.{:03}", thousandths / 1_000, thousandths % 1_000);
        write!(f, "{}{unit}", digits.trim_end_matches('0').trim_end_matches('.'))
    }
}
