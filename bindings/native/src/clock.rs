//! The time that a policy goes by.

use std::sync::LazyLock;
use std::time::Duration;

use tripline::{Clock as _, ManualClock, Nanos};

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    Counter(&'static Counter),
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
        static COUNTER: LazyLock<Counter> = LazyLock::new(|| {
            let clock = quanta::Clock::new();
            Counter { origin: clock.raw(), clock }
        });
        Self::Counter(&COUNTER)
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        match self {
            Self::Counter(counter) => counter.now(),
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
    pub fn instant(&self, time: Nanos, now: Nanos) -> Option<tokio::time::Instant> {
        match self {
            Self::Counter(counter) => counter.instant(time, now),
            Self::Tokio { origin } => origin.checked_add(time.into()),
            Self::Manual(_) => None,
        }
    }
}

/// The processor's counter, which is read in half the time of the system's clock.
#[derive(Debug)]
pub(crate) struct Counter {
    clock: quanta::Clock,
    origin: u64,
}

impl Counter {
    #[inline]
    fn now(&self) -> Nanos {
        Nanos(self.clock.delta_as_nanos(self.origin, self.clock.raw()))
    }

    /// Converts by a recent reading of both clocks, since they drift apart only slowly.
    #[cfg(feature = "tokio")]
    #[inline]
    fn instant(&self, time: Nanos, now: Nanos) -> Option<tokio::time::Instant> {
        const RECENT: Nanos = Nanos::from_millis(10);
        thread_local! {
            static READING: std::cell::Cell<Option<(Nanos, tokio::time::Instant)>> = const { std::cell::Cell::new(None) };
        }
        let (then, instant) = READING.get().filter(|(then, _)| now - *then < RECENT).unwrap_or_else(|| {
            let reading = (self.now(), tokio::time::Instant::now());
            READING.set(Some(reading));
            reading
        });
        instant.checked_add((time - then).into())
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
