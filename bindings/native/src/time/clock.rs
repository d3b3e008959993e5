//! The time that a policy goes by.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;

use tripline::{Clock as _, ManualClock, Nanos};
use web_time::Instant;

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    /// tokio's clock, which is the system's unless a test has paused it.
    System {
        origin: Instant,
        /// What [`system_time`] read at `origin`.
        offset: Nanos,
    },
    Manual(ManualClock),
}

impl Clock {
    pub fn system() -> Self {
        let epoch = *EPOCH;
        let origin = instant_now();
        Self::System { origin, offset: origin.saturating_duration_since(epoch).into() }
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        match self {
            Self::System { origin, .. } if thread_uses_tokio() => {
                instant_now().saturating_duration_since(*origin).into()
            }
            Self::System { offset, .. } => system_time() - *offset,
            Self::Manual(clock) => clock.now(),
        }
    }

    /// How long it is until `time`.
    pub fn until(&self, time: Nanos) -> Duration {
        (time - self.now()).into()
    }

    /// The time after a wait until `time`. It is never earlier, even if a test has paused this clock.
    pub fn after(&self, time: Nanos) -> Nanos {
        self.now().max(time)
    }

    /// This clock's reading at `instant`.
    pub fn time_of(&self, instant: Instant) -> Nanos {
        match self {
            Self::System { origin, .. } => instant.saturating_duration_since(*origin).into(),
            Self::Manual(clock) => clock.now() + instant.saturating_duration_since(instant_now()).into(),
        }
    }

    /// The instant at which this clock reads `time`, if the system can express it.
    #[inline]
    pub fn instant_of(&self, time: Nanos) -> Option<Instant> {
        match self {
            Self::System { origin, .. } => origin.checked_add(time.into()),
            Self::Manual(_) => instant_now().checked_add(self.until(time)),
        }
    }

    /// How much real time has passed since `time`. A test that advances its clock has not stalled the process.
    pub fn real_time_since(&self, time: Nanos) -> Nanos {
        match self {
            Self::System { origin, .. } => Nanos::from(origin.elapsed()).min(self.now()) - time,
            Self::Manual(_) => Nanos::ZERO,
        }
    }

    /// Moves a manual clock to `time`, in place of a sleep. The system's clock cannot be moved.
    pub fn skip_to(&self, time: Nanos) {
        if let Self::Manual(clock) = self {
            clock.advance(time - clock.now());
        }
    }
}

#[inline]
fn instant_now() -> Instant {
    #[cfg(feature = "tokio")]
    return tokio::time::Instant::now().into_std();
    #[cfg(not(feature = "tokio"))]
    return Instant::now();
}

/// Whether this thread has ever been seen inside a tokio runtime. Elsewhere tokio's clock is the system's.
#[inline]
fn thread_uses_tokio() -> bool {
    thread_local! {
        static USES_TOKIO: Cell<bool> = const { Cell::new(false) };
    }
    #[cfg(feature = "tokio")]
    if !USES_TOKIO.get() && tokio::runtime::Handle::try_current().is_ok() {
        USES_TOKIO.set(true);
    }
    USES_TOKIO.get()
}

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The system's time since [`EPOCH`].
///
/// The processor's counter is read in less than half the time, but drifts. So each thread reads the system's
/// clock once a millisecond, and adds what the counter has counted since.
#[inline]
fn system_time() -> Nanos {
    const LONGEST_GAP: Nanos = Nanos::from_millis(1);
    static COUNTER: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);
    thread_local! {
        /// A reading of the counter, and the system's time at that moment.
        static LAST_READING: Cell<Option<(u64, Nanos)>> = const { Cell::new(None) };
    }

    let counter = &*COUNTER;
    let ticks = counter.raw();
    if let Some((ticks_then, time_then)) = LAST_READING.get() {
        let gap = Nanos(counter.delta_as_nanos(ticks_then, ticks));
        if ticks >= ticks_then && gap < LONGEST_GAP {
            return time_then + gap;
        }
    }
    let time = EPOCH.elapsed().into();
    LAST_READING.set(Some((counter.raw(), time)));
    time
}
