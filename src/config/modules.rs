//! The modules of Resilience4j, and the part that each one configures.

use crate::settings::{Allowed, Bulkhead, CircuitBreaker, Key, RateLimiter, Retry, Settings, TimeLimiter};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Module {
    Breaker,
    Retry,
    TimeLimiter,
    Bulkhead,
    RateLimiter,
    ThreadPool,
}

impl Module {
    /// In the order in which they are built. A thread pool comes last, since a plain bulkhead takes precedence.
    pub const ALL: [Self; 6] =
        [Self::Breaker, Self::Retry, Self::TimeLimiter, Self::Bulkhead, Self::RateLimiter, Self::ThreadPool];

    pub fn name(self) -> &'static str {
        if self == Self::ThreadPool { "thread-pool-bulkhead" } else { self.part().name }
    }

    pub fn part(self) -> Key {
        let (name, keys) = match self {
            Self::Breaker => ("circuitBreaker", CircuitBreaker::KEYS),
            Self::Retry => ("retry", Retry::KEYS),
            Self::TimeLimiter => ("timeLimiter", TimeLimiter::KEYS),
            Self::Bulkhead | Self::ThreadPool => ("bulkhead", Bulkhead::KEYS),
            Self::RateLimiter => ("rateLimiter", RateLimiter::KEYS),
        };
        Key { name, allowed: Allowed::Part(keys), doc: "" }
    }

    /// The names that Resilience4j has removed, each with the key that took its place.
    pub fn old_names(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Breaker => &[
                ("ringBufferSizeInClosedState", "slidingWindowSize"),
                ("ringBufferSizeInHalfOpenState", "permittedNumberOfCallsInHalfOpenState"),
                ("waitInterval", "waitDurationInOpenState"),
            ],
            Self::Retry => &[("maxRetryAttempts", "maxAttempts")],
            Self::Bulkhead => {
                &[("maxConcurrentCall", "maxConcurrentCalls"), ("maxWaitTime", "maxWaitDuration")]
            }
            Self::RateLimiter => &[
                ("limitRefreshPeriodInMillis", "limitRefreshPeriod"),
                ("timeoutInMillis", "timeoutDuration"),
            ],
            Self::TimeLimiter | Self::ThreadPool => &[],
        }
    }

    pub fn defaults(self) -> Settings {
        let settings = Settings::new();
        match self {
            Self::Breaker => settings.circuit_breaker(CircuitBreaker::new()),
            Self::Retry => settings.retry(Retry::new()),
            Self::TimeLimiter => settings.time_limiter(TimeLimiter::new()),
            Self::Bulkhead => settings.bulkhead(Bulkhead::new()),
            Self::RateLimiter => settings.rate_limiter(RateLimiter::new()),
            // A size of 0 is not valid for a pool, so it marks a pool whose size is not written.
            Self::ThreadPool => {
                settings.bulkhead(Bulkhead::new().max_concurrent_calls(0).queue_capacity(100))
            }
        }
    }

    pub fn is_on(self, settings: &Settings) -> bool {
        match self {
            Self::Breaker => settings.circuit_breaker.is_some(),
            Self::Retry => settings.retry.is_some(),
            Self::TimeLimiter => settings.time_limiter.is_some(),
            Self::Bulkhead | Self::ThreadPool => settings.bulkhead.is_some(),
            Self::RateLimiter => settings.rate_limiter.is_some(),
        }
    }

    /// Moves this module's part, and says whether it replaced one.
    pub fn transfer(self, from: Settings, to: &mut Settings) -> bool {
        match self {
            Self::Breaker => std::mem::replace(&mut to.circuit_breaker, from.circuit_breaker).is_some(),
            Self::Retry => std::mem::replace(&mut to.retry, from.retry).is_some(),
            Self::TimeLimiter => std::mem::replace(&mut to.time_limiter, from.time_limiter).is_some(),
            Self::Bulkhead | Self::ThreadPool => std::mem::replace(&mut to.bulkhead, from.bulkhead).is_some(),
            Self::RateLimiter => std::mem::replace(&mut to.rate_limiter, from.rate_limiter).is_some(),
        }
    }
}
