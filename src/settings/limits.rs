//! Settings of the parts that limit time, concurrency and rate.

use super::schema::Allowed::{self, Duration, Flag, OneOf, Part, Whole};
use super::schema::{Rules, part};
use super::{MAX_COUNT, MILLISECOND, SettingsError};
use crate::base::time::Nanos;
use crate::base::words::words;

part! {
    /// Limits how long an attempt, and a whole call, may take.
    TimeLimiter {
        /// How long one attempt may take. If you write only `totalDuration` or `idleTimeout`, an attempt has no limit of its own.
        "timeoutDuration" timeout_duration: Option<Nanos> = None, Duration(Nanos::ZERO), duration;
        /// How long a whole call may take, with all its attempts and waits.
        "totalDuration" total_duration: Option<Nanos> = None, Duration(Nanos::ZERO), duration;
        /// How long a body may send nothing. By default it is 30s, or `timeoutDuration` if that is longer. Event
        /// streams, NDJSON, gRPC streams and upgrades have no such limit unless you write this key.
        "idleTimeout" idle_timeout: Option<Nanos> = None, Duration(MILLISECOND), duration;
        /// Whether the work of an attempt that timed out is told to stop.
        "cancelRunningFuture" cancel_running_future: bool = true, Flag, bool;
    }
}

impl TimeLimiter {
    pub(super) fn fill_in(&mut self) {
        if self.total_duration.is_none() && self.idle_timeout.is_none() {
            self.timeout_duration.get_or_insert(Nanos::from_secs(1));
        }
    }
}

impl Rules for TimeLimiter {}

part! {
    /// Limits how many calls run at once. Others wait, by priority and then in order of arrival, or are refused.
    Bulkhead {
        /// How many calls may run at once. With `adaptive`, this is where the limit starts.
        "maxConcurrentCalls" max_concurrent_calls: u32 = 25, Whole(0, MAX_COUNT), u32;
        /// How long a call waits for a free slot. If you write only `queueCapacity`, it waits until its deadline.
        "maxWaitDuration" max_wait_duration: Option<Nanos> = None, Duration(Nanos::ZERO), duration;
        /// How many calls may wait for a slot. Further calls are refused.
        "queueCapacity" queue_capacity: Option<u32> = None, Whole(0, MAX_COUNT), u32;
        /// Lets the limit follow the measured latency.
        "adaptive" adaptive: Option<Adaptive> = None, Part(Adaptive::KEYS), Adaptive;
    }
}

impl Bulkhead {
    pub(super) fn fill_in(&mut self) {
        if self.queue_capacity.is_none() {
            self.max_wait_duration.get_or_insert(Nanos::ZERO);
            self.queue_capacity = Some(1_000);
        }
    }
}

impl Rules for Bulkhead {}

part! {
    /// The range in which a bulkhead's limit follows the measured latency.
    Adaptive {
        /// The lowest limit.
        "minLimit" min_limit: u32 = 1, Whole(1, MAX_COUNT), u32;
        /// The highest limit.
        "maxLimit" max_limit: u32 = 200, Whole(1, MAX_COUNT), u32;
    }
}

impl Rules for Adaptive {
    fn check_together(&self) -> Result<(), SettingsError> {
        if self.min_limit > self.max_limit {
            let problem =
                format!("got {}, but it must be at most maxLimit, {}", self.min_limit, self.max_limit);
            return Err(SettingsError::at("minLimit", &problem));
        }
        Ok(())
    }
}

words! {
    /// Whose calls a rate limit counts.
    LimitScope {
        /// This instance's.
        Instance = "instance",
        /// Those of every instance that shares its state through one store.
        Fleet = "fleet",
    }
}

part! {
    /// Limits how many calls start in each period; as `costLimiter`, how much they cost together.
    RateLimiter {
        /// How much one period allows. A `rateLimiter` counts calls, and a `costLimiter` adds up their `cost`.
        "limitForPeriod" limit_for_period: u32 = 50, Whole(1, MAX_COUNT), u32;
        /// The length of a period.
        "limitRefreshPeriod" limit_refresh_period: Nanos = Nanos::from_secs(1), Duration(Nanos(1)), duration;
        /// How long a call waits for its permits. One that would have to wait longer is refused at once.
        "timeoutDuration" timeout_duration: Nanos = Nanos::from_secs(5), Duration(Nanos::ZERO), duration;
        /// If true, the limit holds in any span of one period, wherever that starts. If false, the whole limit
        /// comes back at the start of each period.
        "sliding" sliding: Option<bool> = None, Flag, bool;
        /// With `instance`, each process has the whole limit. With `fleet`, the processes that share a store divide it by demand.
        "scope" scope: LimitScope = LimitScope::Instance, OneOf(LimitScope::WORDS), LimitScope;
        /// Whether the health document lists this limiter.
        "registerHealthIndicator" register_health_indicator: bool = false, Flag, bool;
        /// Whether the service itself is reported down while this limiter refuses calls.
        "allowHealthIndicatorToFail" allow_health_indicator_to_fail: bool = false, Flag, bool;
    }
}

/// What a limiter counts: the call option `permits`, or `cost`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LimitKind {
    Rate,
    Cost,
}

impl RateLimiter {
    pub(super) fn fill_in(&mut self, kind: LimitKind) {
        self.sliding.get_or_insert(kind == LimitKind::Cost);
    }

    #[inline]
    pub(crate) fn limit(&self) -> u64 {
        self.limit_for_period.max(1).into()
    }

    #[inline]
    pub(crate) fn is_sliding(&self) -> bool {
        self.sliding == Some(true)
    }
}

impl Rules for RateLimiter {}
