//! The time that a policy goes by.

use std::time::Duration;

use tripline::{Clock as _, ManualClock, Nanos};
use web_time::Instant;

use super::process_time;

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    /// It reads zero at `origin`, which is a [`process_time`].
    System {
        origin: Nanos,
    },
    Manual(ManualClock),
}

impl Clock {
    pub fn system() -> Self {
        Self::System { origin: process_time::now() }
    }

    #[inline(always)]
    pub fn now(&self) -> Nanos {
        match self {
            Self::System { origin } => process_time::now() - *origin,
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
            Self::System { origin } => process_time::of(instant) - *origin,
            Self::Manual(clock) => clock.now() + (process_time::of(instant) - process_time::now()),
        }
    }

    /// The instant at which this clock reads `time`.
    pub fn instant_at(&self, time: Nanos) -> Instant {
        match self {
            Self::System { origin } => process_time::instant_at(time + *origin),
            Self::Manual(clock) => process_time::instant_at(process_time::now() + (time - clock.now())),
        }
    }

    /// How much real time has passed since `time`. A test that advances its clock has not stalled the process.
    pub fn real_time_since(&self, time: Nanos) -> Nanos {
        match self {
            Self::System { origin } => (process_time::of(Instant::now()) - *origin).min(self.now()) - time,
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
