//! Sources of `now` for hosts. The core itself never reads one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::time::Nanos;

/// A monotonic clock.
pub trait Clock {
    /// The time since a fixed moment of the clock's choosing.
    fn now(&self) -> Nanos;
}

/// A clock for tests: it starts at zero and moves only when told to. Clones share one time.
///
/// ```
/// use tripline::{Clock, ManualClock, Nanos};
///
/// let clock = ManualClock::new();
/// clock.clone().advance(std::time::Duration::from_secs(60));
/// assert_eq!(clock.now(), Nanos::from_secs(60));
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock that reads zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: impl Into<Nanos>) {
        let by = by.into().0;
        // The update always succeeds: its closure never declines.
        let _ = self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |now| Some(now.saturating_add(by)));
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Nanos {
        Nanos(self.0.load(Ordering::SeqCst))
    }
}

/// The platform's monotonic clock, natively and in JavaScript runtimes. It reads zero when it is made.
#[cfg(feature = "system-clock")]
#[derive(Clone, Copy, Debug)]
pub struct SystemClock(web_time::Instant);

#[cfg(feature = "system-clock")]
impl Default for SystemClock {
    fn default() -> Self {
        Self(web_time::Instant::now())
    }
}

#[cfg(feature = "system-clock")]
impl Clock for SystemClock {
    fn now(&self) -> Nanos {
        self.0.elapsed().into()
    }
}
