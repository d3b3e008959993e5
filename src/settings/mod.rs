//! Typed settings. The keys and defaults are Resilience4j's, and a part that is absent is off.
//!
//! ```
//! use std::time::Duration;
//! use tripline::settings::{Retry, Settings, TimeLimiter};
//!
//! let settings = Settings::new()
//!     .retry(Retry::new().max_attempts(4).exponential_backoff_multiplier(2.0))
//!     .time_limiter(TimeLimiter::new().timeout_duration(Duration::from_secs(2)))
//!     .validate()?;
//! assert_eq!(settings.retry.as_ref().and_then(|retry| retry.enable_exponential_backoff), Some(true));
//! # Ok::<(), tripline::SettingsError>(())
//! ```

mod backoff;
mod breaker;
mod chaos;
mod duration;
mod effective;
mod error;
mod exceptions;
mod failover;
mod fallback;
mod limits;
mod preset;
mod proxy;
mod retry;
pub(crate) mod scalar;
pub(crate) mod schema;
mod self_tuning;
mod statuses;

use std::ops::Deref;
use std::sync::Arc;

pub use backoff::Backoff;
pub use breaker::{CircuitBreaker, WindowType};
pub use chaos::Chaos;
pub use duration::parse_duration;
pub use error::SettingsError;
pub use exceptions::Exception;
pub use failover::{Failover, TargetOrder};
pub use fallback::Fallback;
pub(crate) use limits::LimitKind;
pub use limits::{Adaptive, Bulkhead, LimitScope, RateLimiter, TimeLimiter};
pub use preset::Preset;
pub use proxy::{Proxy, ProxyKey, RequestHeader};
pub use retry::{Budget, Hedge, Jitter, Retry, RetryAfterScope};
use schema::Allowed::{OneOf, Part};
pub use schema::{Allowed, Key};
use schema::{Rules, Setting, part};
pub use self_tuning::SelfTuning;
pub use statuses::Status;

use crate::base::text::{listed, same_word};
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::base::words::words;

pub(crate) const MAX_ATTEMPTS: u32 = 1_000;
const MAX_COUNT: u32 = i32::MAX as u32;
const MAX_MULTIPLIER: f64 = 1_000_000.0;
const MILLISECOND: Nanos = Nanos::from_millis(1);

words! {
    /// Whether a policy acts on its decisions.
    Mode {
        /// It does.
        Enforce = "enforce",
        /// Every call runs once and untouched, and the policy reports what it would have done.
        Shadow = "shadow",
    }
}

part! {
    /// The settings of one policy, as written.
    Settings {
        /// Stops calling an upstream that fails or is slow.
        "circuitBreaker" circuit_breaker: Option<CircuitBreaker> = None, Part(CircuitBreaker::KEYS), CircuitBreaker;
        /// Sends a failed call again.
        "retry" retry: Option<Retry> = None, Part(Retry::KEYS), Retry;
        /// Limits how long an attempt, and a whole call, may take.
        "timeLimiter" time_limiter: Option<TimeLimiter> = None, Part(TimeLimiter::KEYS), TimeLimiter;
        /// Limits how many calls run at once.
        "bulkhead" bulkhead: Option<Bulkhead> = None, Part(Bulkhead::KEYS), Bulkhead;
        /// Limits how many calls start in each period.
        "rateLimiter" rate_limiter: Option<RateLimiter> = None, Part(RateLimiter::KEYS), RateLimiter;
        /// Limits the total `cost` of the calls that start in each period, such as their tokens or bytes.
        "costLimiter" cost_limiter: Option<RateLimiter> = None, Part(RateLimiter::KEYS), RateLimiter;
        /// Starts a second attempt beside a slow first one.
        "hedge" hedge: Option<Hedge> = None, Part(Hedge::KEYS), Hedge;
        /// How a fail-over chooses among its targets.
        "failover" failover: Option<Failover> = None, Part(Failover::KEYS), Failover;
        /// Injects errors and delays.
        "chaos" chaos: Option<Chaos> = None, Part(Chaos::KEYS), Chaos;
        /// What the policy decides by measuring its upstream. A preset sets it.
        "selfTuning" self_tuning: Option<SelfTuning> = None, Part(SelfTuning::KEYS), SelfTuning;
        /// The response that a proxy or server gives when a call fails.
        "fallback" fallback: Option<Fallback> = None, Part(Fallback::KEYS), Fallback;
        /// How the Envoy filter applies the policy to requests.
        "proxy" proxy: Option<Proxy> = None, Part(Proxy::KEYS), Proxy;
        /// With `shadow`, every call runs once and untouched, and the policy reports what it would have done.
        "mode" mode: Option<Mode> = None, OneOf(Mode::WORDS), Mode;
    }
}

impl Rules for Settings {
    fn after_builder(&mut self) {
        self.outgrow_preset();
    }
}

impl Settings {
    /// The key that names a [`Preset`].
    pub const PRESET: Key = Key {
        name: "preset",
        allowed: OneOf(Preset::WORDS),
        doc: "A starting point that written keys override.",
    };

    /// Lays a written tree over these settings, key by key. A `preset` in it replaces the parts that it has.
    pub fn merged(mut self, written: &Value) -> Result<Self, SettingsError> {
        let Value::Map(entries) = written else {
            return Err(SettingsError::new(format!("got {written}, but it must be a map of settings")));
        };
        let mut preset: Option<Preset> = None;
        let mut parts = Vec::new();
        for (key, value) in entries {
            if same_word(key, Self::PRESET.name) {
                preset.merge(value, &Self::PRESET.allowed).map_err(|error| error.under(key))?;
            } else if Self::KEYS.iter().any(|part| same_word(part.name, key)) {
                parts.push((key.clone(), value.clone()));
            } else {
                return Err(Self::unknown_key(key));
            }
        }
        if let Some(Self { circuit_breaker, retry, time_limiter, self_tuning, .. }) = preset.map(Self::from) {
            self = Self { circuit_breaker, retry, time_limiter, self_tuning, ..self };
        }
        self.merge(&Value::Map(parts), &Part(Self::KEYS))?;
        if preset.is_some() {
            self.outgrow_preset();
        }
        Ok(self)
    }

    pub(crate) fn unknown_key(name: &str) -> SettingsError {
        let holds_it = |part: &&Key| matches!(part.allowed, Part(keys) if keys.iter().any(|key| same_word(key.name, name)));
        match listed(Self::KEYS.iter().filter(holds_it).map(|part| part.name)).as_str() {
            "" => SettingsError::unknown_key(name, &[&[Self::PRESET], Self::KEYS].concat()),
            parts => SettingsError::at(name, &format!("unknown key here; it belongs inside {parts}")),
        }
    }

    /// Checks every value, and the rules that span keys.
    pub(crate) fn check_all(&self) -> Result<(), SettingsError> {
        self.check(&Part(Self::KEYS))
    }

    /// About how much memory the lists and texts take.
    pub(crate) fn bulk(&self) -> usize {
        self.heap_bytes()
    }

    /// Checks every value and fills in the defaults that depend on other keys.
    pub fn validate(mut self) -> Result<ValidSettings, SettingsError> {
        self.check_all()?;
        self.circuit_breaker.iter_mut().for_each(CircuitBreaker::fill_in);
        self.retry.iter_mut().for_each(Retry::fill_in);
        // A self-tuning policy has no attempt timeout by default, even once its deadline is unset.
        if self.self_tuning.is_none() {
            self.time_limiter.iter_mut().for_each(TimeLimiter::fill_in);
        }
        self.fill_in_patience();
        self.bulkhead.iter_mut().for_each(Bulkhead::fill_in);
        self.rate_limiter.iter_mut().for_each(|limiter| limiter.fill_in(LimitKind::Rate));
        self.cost_limiter.iter_mut().for_each(|limiter| limiter.fill_in(LimitKind::Cost));
        self.hedge.iter_mut().for_each(Hedge::fill_in);
        self.fill_in_self_tuning();
        Ok(ValidSettings(Arc::new(self)))
    }

    /// These settings as a tree that reads back the same, with durations in milliseconds.
    pub fn to_value(&self) -> Value {
        self.write()
    }
}

/// The effective settings of a policy: checked, filled in, and cheap to clone.
#[derive(Clone, Debug)]
pub struct ValidSettings(Arc<Settings>);

impl PartialEq for ValidSettings {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl ValidSettings {
    /// Reads and checks one policy's tree.
    pub fn read(written: &Value) -> Result<Self, SettingsError> {
        Settings::new().merged(written)?.validate()
    }
}

impl Deref for ValidSettings {
    type Target = Settings;

    #[inline]
    fn deref(&self) -> &Settings {
        &self.0
    }
}

impl From<ValidSettings> for Settings {
    fn from(settings: ValidSettings) -> Self {
        Arc::unwrap_or_clone(settings.0)
    }
}

/// Reads the keys of one policy, as a config file has them, and checks them.
impl<'de> serde::Deserialize<'de> for Settings {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let settings = Self::new().merged(&written).map_err(serde::de::Error::custom)?;
        settings.check_all().map_err(serde::de::Error::custom)?;
        Ok(settings)
    }
}
