//! Settings of the parts that send a call again: retry and hedge.

use super::Backoff;
use super::schema::Allowed::{self, Duration, Flag, Fraction, Names, OneOf, Part, Positive, Statuses, Whole};
use super::schema::{Rules, part};
use super::{Exception, MAX_ATTEMPTS, MAX_COUNT, MAX_MULTIPLIER, Status};
use crate::base::time::Nanos;
use crate::base::words::words;

words! {
    /// How a backoff is spread, as defined in AWS's "Exponential Backoff And Jitter" (Brooker, 2015).
    Jitter {
        /// The backoff as it is.
        None = "none",
        /// Anything from zero to the backoff.
        Full = "full",
        /// Anything from half the backoff to all of it.
        Equal = "equal",
        /// Anything from the first wait to three times the previous one.
        Decorrelated = "decorrelated",
    }
}

words! {
    /// Who waits when a server asks for a pause.
    RetryAfterScope {
        /// The call that was told.
        Call = "call",
        /// Every caller of the policy.
        Policy = "policy",
    }
}

part! {
    /// Sends a failed call again, after a wait.
    Retry {
        /// How many attempts a call may make, counting the first. With 1, nothing is retried.
        "maxAttempts" max_attempts: u32 = 3, Whole(1, MAX_ATTEMPTS), u32;
        /// The wait before the first retry.
        "waitDuration" wait_duration: Nanos = Nanos::from_millis(500), Duration(Nanos::ZERO), duration;
        /// Whether each wait is longer than the one before. Writing a multiplier turns this on.
        "enableExponentialBackoff" enable_exponential_backoff: Option<bool> = None, Flag, bool;
        /// The factor by which each wait grows.
        "exponentialBackoffMultiplier" exponential_backoff_multiplier: Option<f64> = None,
            Positive(MAX_MULTIPLIER), f64;
        /// The longest wait between attempts. A server's `Retry-After` may still ask for more.
        "maxWaitDuration" max_wait_duration: Option<Nanos> = None, Duration(Nanos::ZERO), duration;
        /// Resilience4j's name for `maxWaitDuration`.
        "exponentialMaxWaitDuration" exponential_max_wait_duration: Option<Nanos> = None,
            Duration(Nanos::ZERO), duration;
        /// Whether the waits vary at random. Writing `randomizedWaitFactor` turns this on.
        "enableRandomizedWait" enable_randomized_wait: Option<bool> = None, Flag, bool;
        /// How much a wait varies. With 0.5, it is up to 50% longer or shorter.
        "randomizedWaitFactor" randomized_wait_factor: Option<f64> = None, Fraction, f64;
        /// Another way to vary the waits at random. If it is set, `randomizedWaitFactor` has no effect.
        "jitter" jitter: Option<Jitter> = None, OneOf(Jitter::WORDS), Jitter;
        /// The longest `Retry-After` that a call waits for. If the server asks for more, the call ends.
        "maxRetryAfter" max_retry_after: Nanos = Nanos::from_secs(60), Duration(Nanos::ZERO), duration;
        /// Who waits when a server sends `Retry-After` or says that its quota is used up: only that call, or every call of the policy.
        "retryAfterScope" retry_after_scope: RetryAfterScope = RetryAfterScope::Call,
            OneOf(RetryAfterScope::WORDS), RetryAfterScope;
        /// Keeps retries and hedges to a share of recent calls.
        "budget" budget: Option<Budget> = None, Part(Budget::KEYS), Budget;
        /// The HTTP statuses that are retried. By default they are 408, 425, 429, 500, 502, 503, 504 and 529.
        "retryStatuses" retry_statuses: Option<Vec<Status>> = None, Statuses, [Status];
        /// The statuses with which this upstream says that it did nothing. After one of them, even a POST may be sent again.
        "notExecutedStatuses" not_executed_statuses: Vec<Status> = Vec::new(), Statuses, [Status];
        /// HTTP methods that may be sent again, besides the idempotent ones.
        "retryMethods" retry_methods: Vec<String> = Vec::new(), Names, [String];
        /// If true, every call may be sent again. If false, a function is run again only if it sent nothing.
        "idempotent" idempotent: Option<bool> = None, Flag, bool;
        /// Whether a proxy may send a request again because it has an `Idempotency-Key` header.
        "trustIdempotencyKey" trust_idempotency_key: bool = false, Flag, bool;
        /// If this list is not empty, only these errors are retried.
        "retryExceptions" retry_exceptions: Vec<Exception> = Vec::new(), Names, [Exception];
        /// Errors that are never retried.
        "ignoreExceptions" ignore_exceptions: Vec<Exception> = Vec::new(), Names, [Exception];
        /// What the caller gets when the last attempt returns a result that would be retried: an error if true, and that result if false. By default, an HTTP response is returned and any other result becomes an error.
        "failAfterMaxAttempts" fail_after_max_attempts: Option<bool> = None, Flag, bool;
    }
}

impl Retry {
    /// The schedule of waits between attempts.
    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.wait_duration, self.cap())
            .growing(self.enable_exponential_backoff, self.exponential_backoff_multiplier)
            .randomized(self.enable_randomized_wait, self.randomized_wait_factor)
            .jittered(self.jitter)
    }

    fn cap(&self) -> Option<Nanos> {
        self.max_wait_duration.into_iter().chain(self.exponential_max_wait_duration).min()
    }

    pub(super) fn fill_in(&mut self) {
        let backoff = self.backoff();
        backoff
            .fill_in_growth(&mut self.enable_exponential_backoff, &mut self.exponential_backoff_multiplier);
        backoff.fill_in_randomness(&mut self.enable_randomized_wait, &mut self.randomized_wait_factor);
        self.max_wait_duration = self.cap();
    }
}

impl Rules for Retry {
    fn make_way(&mut self, is_written: &dyn Fn(&str) -> bool) {
        if is_written("maxWaitDuration") || is_written("exponentialMaxWaitDuration") {
            self.max_wait_duration = None;
            self.exponential_max_wait_duration = None;
        }
        if is_written("randomizedWaitFactor") || is_written("enableRandomizedWait") {
            self.jitter = None;
        }
    }
}

part! {
    /// Keeps retries and hedges to a share of the calls of the last few seconds.
    Budget {
        /// How many retries each recent call earns. With 0.2, there is one retry for every five calls.
        "ratio" ratio: f64 = 0.2, Positive(1_000.0), f64;
        /// How many retries are allowed in ten seconds even when there are few calls.
        "minRetries" min_retries: u32 = 10, Whole(0, MAX_COUNT), u32;
    }
}

impl Rules for Budget {}

part! {
    /// Starts a second attempt beside a slow first one, and takes whichever answers first.
    Hedge {
        /// How long the first attempt runs before a second one starts. With `percentile`, this is the minimum.
        "delay" delay: Option<Nanos> = None, Duration(Nanos::ZERO), duration;
        /// A second attempt starts once the first is slower than this percentage of recent ones. The default applies only if there is no `delay`.
        "percentile" percentile: Option<f64> = None, Positive(100.0), f64;
    }
}

impl Hedge {
    pub(super) fn fill_in(&mut self) {
        if self.delay.is_none() {
            self.percentile.get_or_insert(95.0);
        }
    }
}

impl Rules for Hedge {}
