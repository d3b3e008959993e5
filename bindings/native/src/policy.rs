//! A policy, how it is built, and what an operator can do to it.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tripline::telemetry::Readings;
use tripline::{
    Counters, ManualClock, Settings, SettingsError, Snapshot, State, TransitionError, ValidSettings,
};

use crate::label::Label;
use crate::shared::Shared;
use crate::time::Clock;

/// The protection of one upstream. Clones are cheap, and share its state across threads and tasks.
///
/// ```
/// use std::time::Duration;
/// use tripline_native::settings::{CircuitBreaker, Retry};
/// use tripline_native::{ErrorCode, Policy, Settings, State};
///
/// let settings = Settings::new()
///     .circuit_breaker(CircuitBreaker::new().consecutive_failures(2))
///     .retry(Retry::new().max_attempts(5).wait_duration(Duration::from_millis(1)));
/// let policy = Policy::new("inventory", settings)?;
///
/// let error = policy.execute_blocking(|_| Err::<(), _>("down")).unwrap_err();
/// assert_eq!((error.code(), policy.state()), (ErrorCode::CircuitBreakerOpen, State::Open));
/// assert_eq!(error.to_string(), "inventory: the circuit breaker is open after 2 attempts");
/// # Ok::<(), tripline_native::SettingsError>(())
/// ```
#[derive(Clone)]
pub struct Policy {
    pub(crate) shared: Arc<Shared>,
}

/// What a [`Policy`] or a [`Registry`](crate::Registry) takes besides its settings.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    clock: Option<ManualClock>,
    pub(crate) seed: Option<u64>,
    pub(crate) max_keys: Option<usize>,
}

impl Options {
    /// The system's clock, and a random seed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Goes by this clock, for tests. A call moves it forward instead of sleeping.
    ///
    /// It has no timers: a future sees that its time is up when it is next polled. Async tests are better
    /// served by `tokio::time::pause`, which needs no option.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Makes the jitter, and all other randomness, the same in every run.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The most keys and undeclared names that a registry remembers: 1,000,000. Past it, new keys share one policy.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = Some(max_keys);
        self
    }

    pub(crate) fn make_clock(&self) -> Clock {
        self.clock.clone().map_or_else(Clock::system, Clock::Manual)
    }
}

impl Policy {
    /// A policy with these [`Settings`], or those of a [`Preset`](crate::Preset). Its errors, its log lines
    /// and its metrics carry `name`.
    pub fn new(name: &str, settings: impl Into<Settings>) -> Result<Self, SettingsError> {
        Self::with_options(name, settings, Options::new())
    }

    /// As [`new`](Self::new), with a clock or a seed of your choosing.
    pub fn with_options(
        name: &str,
        settings: impl Into<Settings>,
        options: Options,
    ) -> Result<Self, SettingsError> {
        let policy =
            Self::assemble(name, None, settings.into().validate()?, options.seed, options.make_clock());
        // The settings may have given rise to a warning.
        policy.with_locked(|_, _| ());
        Ok(policy)
    }

    pub(crate) fn assemble(
        name: &str,
        key: Option<&str>,
        settings: ValidSettings,
        seed: Option<u64>,
        clock: Clock,
    ) -> Self {
        let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Self { shared: Arc::new(Shared::new(Label::new(name, key), settings, seed, clock)) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.shared.label.name()
    }

    /// Its key, if it is one of a registry's keyed policies.
    pub fn key(&self) -> Option<&str> {
        self.shared.label.key()
    }

    /// The breaker's state; `Closed` if there is no breaker. Reading it uses up nothing.
    pub fn state(&self) -> State {
        self.with_locked(|locked, now| locked.core.state(now))
    }

    /// The window, the free slots and the permits at this moment.
    pub fn snapshot(&self) -> Snapshot {
        self.with_locked(|locked, now| locked.core.snapshot(now))
    }

    /// The totals since the policy was made.
    pub fn counters(&self) -> Counters {
        self.with_core(|core, _| core.counters().clone())
    }

    /// All that its metrics and its health are read from.
    pub fn readings(&self) -> Readings {
        self.with_core(Readings::of)
    }

    /// Moves the breaker by hand. Entering a state, even the current one, starts it afresh.
    pub fn transition_to(&self, state: State) -> Result<(), TransitionError> {
        self.with_core(|core, now| core.transition_to(state, now))
    }

    /// Closes the breaker, if there is one, and empties its window.
    pub fn reset(&self) {
        self.with_core(tripline::Policy::reset);
    }

    /// Takes new settings and keeps the state: an open breaker stays open, listeners stay, and calls in
    /// flight settle rightly. Bad settings change nothing.
    pub fn reconfigure(&self, settings: impl Into<Settings>) -> Result<(), SettingsError> {
        let settings = settings.into().validate()?;
        self.with_core(|core, now| core.reconfigure(settings, now));
        Ok(())
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").field("name", &self.name()).finish_non_exhaustive()
    }
}
