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
        Self::Counter(Counter::get())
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
}

/// The processor's counter, which is read in half the time of the system's clock.
#[derive(Debug)]
pub(crate) struct Counter {
    clock: quanta::Clock,
    origin: u64,
}

impl Counter {
    /// The first use calibrates it against the system's clock.
    pub fn get() -> &'static Self {
        static COUNTER: LazyLock<Counter> = LazyLock::new(|| {
            let clock = quanta::Clock::new();
            Counter { origin: clock.raw(), clock }
        });
        &COUNTER
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        Nanos(self.clock.delta_as_nanos(self.origin, self.clock.raw()))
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
