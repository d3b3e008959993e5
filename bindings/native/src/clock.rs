//! The time that a policy goes by.

use std::time::Duration;

use tripline::{Clock as _, ManualClock, Nanos};

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    /// The processor's counter, which is read in half the time of the system's clock.
    Counter {
        counter: quanta::Clock,
        origin: u64,
    },
    #[cfg(feature = "tokio")]
    Tokio {
        origin: tokio::time::Instant,
    },
    Manual(ManualClock),
}

impl Clock {
    /// The cheapest clock that is right: tokio's in a build that can pause it, and otherwise the counter.
    pub fn system() -> Self {
        #[cfg(feature = "tokio")]
        if can_pause_tokio() {
            return Self::Tokio { origin: tokio::time::Instant::now() };
        }
        let counter = quanta::Clock::new();
        Self::Counter { origin: counter.raw(), counter }
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        match self {
            Self::Counter { counter, origin } => Nanos(counter.delta_as_nanos(*origin, counter.raw())),
            #[cfg(feature = "tokio")]
            Self::Tokio { origin } => origin.elapsed().into(),
            Self::Manual(clock) => clock.now(),
        }
    }

    /// How long it is until `time`.
    pub fn until(&self, time: Nanos) -> Duration {
        (time - self.now()).into()
    }

    /// The time after a wait until `time`. The wait is proof that it has come, even if this clock lags.
    pub fn after(&self, time: Nanos) -> Nanos {
        self.now().max(time)
    }

    /// Moves a manual clock to `time`, in place of a sleep. Other clocks cannot be hurried.
    pub fn skip_to(&self, time: Nanos) {
        if let Self::Manual(clock) = self {
            clock.advance(time - clock.now());
        }
    }

    /// The same moment for tokio's timers; `None` on a manual clock, which has none.
    #[cfg(feature = "tokio")]
    #[inline]
    pub fn instant(&self, time: Nanos) -> Option<tokio::time::Instant> {
        match self {
            Self::Counter { .. } => tokio::time::Instant::now().checked_add(self.until(time)),
            Self::Tokio { origin } => origin.checked_add(time.into()),
            Self::Manual(_) => None,
        }
    }
}

/// Whether tokio was built with `test-util`. It has no way to ask, but a method of its own wins over a trait's.
#[cfg(feature = "tokio")]
fn can_pause_tokio() -> bool {
    use std::any::Any;
    use tokio::runtime::Builder;

    #[allow(dead_code, reason = "it is unused exactly when tokio has the method")]
    trait WithoutTestUtil {
        fn start_paused(&mut self, _: bool) -> &dyn Any {
            &()
        }
    }
    impl WithoutTestUtil for Builder {}

    let mut builder = Builder::new_current_thread();
    let answer: &dyn Any = builder.start_paused(true);
    answer.is::<Builder>()
}
