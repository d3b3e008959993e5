//! Running totals, for metrics. No decision reads them.

use std::ops::Index;

use crate::base::failure::ErrorCode;
use crate::base::outcome::Verdict;
use crate::base::time::Nanos;

/// Something that a policy counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Attempts judged a success.
    SuccessfulAttempts,
    /// Attempts judged a failure.
    FailedAttempts,
    /// Attempts that were ignored or cancelled.
    IgnoredAttempts,
    /// The time of the successful attempts, in microseconds.
    SuccessfulMicros,
    /// The time of the failed attempts, in microseconds.
    FailedMicros,
    /// The time of the ignored attempts, in microseconds.
    IgnoredMicros,
    /// Those of the failed attempts that a time limit ended.
    TimedOutAttempts,
    /// Calls that the breaker refused.
    RefusedByBreaker,
    /// Calls that the bulkhead refused.
    RefusedByBulkhead,
    /// Calls that the rate limiter or a server's pause refused.
    RefusedByRateLimiter,
    /// Calls that succeeded at their first attempt.
    SuccessfulWithoutRetry,
    /// Calls that succeeded at a later attempt.
    SuccessfulWithRetry,
    /// Calls that made no attempt, or ended in an error that is not retried.
    FailedWithoutRetry,
    /// Calls on which retrying gave up.
    FailedWithRetry,
    /// Retries that were scheduled.
    Retries,
    /// Hedges that were started.
    Hedges,
    /// In shadow mode, calls that would have been refused.
    ShadowRejections,
    /// In shadow mode, calls that would have timed out.
    ShadowTimeouts,
    /// In shadow mode, calls that would have been sent again.
    ShadowRetries,
    /// Attempts that `chaos` delayed.
    InjectedDelays,
    /// Attempts that `chaos` was to fail.
    InjectedErrors,
    /// Lookups of new keys that a full registry sent to a shared policy.
    KeyOverflows,
    /// Fallbacks that gave a value.
    SuccessfulFallbacks,
    /// Fallbacks that failed too.
    FailedFallbacks,
}

const COUNTERS: usize = Counter::FailedFallbacks as usize + 1;

/// Whole calls by their duration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The calls in each of [`BOUNDS`](Self::BOUNDS)' buckets, then those above all of them. Not cumulative.
    pub counts: [u64; Self::BUCKETS],
    /// The time of all of them, in microseconds.
    pub total_micros: u64,
}

impl Histogram {
    /// The inclusive upper bounds, in milliseconds.
    pub const BOUNDS: [u64; 13] = [1, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000];
    /// The number of buckets.
    pub const BUCKETS: usize = Self::BOUNDS.len() + 1;

    /// The index in [`counts`](Self::counts) for a duration.
    #[inline]
    pub fn bucket(duration: Nanos) -> usize {
        Self::BOUNDS.iter().take_while(|millis| duration.0 > **millis * 1_000_000).count()
    }

    /// A duration in the unit of the totals. Nanoseconds would overflow within days under heavy concurrency.
    #[inline]
    pub fn micros(duration: Nanos) -> u64 {
        duration.0 / 1_000
    }

    /// Counts one call.
    #[inline(always)]
    pub fn observe(&mut self, duration: Nanos) {
        if let Some(count) = self.counts.get_mut(Self::bucket(duration)) {
            *count = count.wrapping_add(1);
        }
        self.total_micros = self.total_micros.wrapping_add(Self::micros(duration));
    }

    /// The number of calls.
    pub fn count(&self) -> u64 {
        self.counts.iter().fold(0, |sum, count| sum.wrapping_add(*count))
    }

    /// Adds another's calls.
    pub fn merge(&mut self, other: &Self) {
        add_each(&mut self.counts, &other.counts);
        self.total_micros = self.total_micros.wrapping_add(other.total_micros);
    }
}

fn add_each(totals: &mut [u64], others: &[u64]) {
    totals.iter_mut().zip(others).for_each(|(total, other)| *total = total.wrapping_add(*other));
}

/// A policy's totals since it was made. Index it with a [`Counter`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    totals: [u64; COUNTERS],
    /// The calls that made at least one attempt and were not cancelled, by duration, waits included.
    pub durations: Histogram,
}

impl Counters {
    /// Adds another policy's totals.
    pub fn merge(&mut self, other: &Self) {
        add_each(&mut self.totals, &other.totals);
        self.durations.merge(&other.durations);
    }

    #[inline]
    pub(crate) fn add(&mut self, counter: Counter, amount: u64) {
        let total = &mut self.totals[counter as usize];
        *total = total.wrapping_add(amount);
    }

    #[inline]
    pub(crate) fn count_attempt(&mut self, verdict: Verdict, duration: Nanos) {
        let (attempts, micros) = match verdict {
            Verdict::Success => (Counter::SuccessfulAttempts, Counter::SuccessfulMicros),
            Verdict::Failure => (Counter::FailedAttempts, Counter::FailedMicros),
            Verdict::Ignored => (Counter::IgnoredAttempts, Counter::IgnoredMicros),
        };
        self.add(attempts, 1);
        self.add(micros, Histogram::micros(duration));
    }

    pub(crate) fn count_refusal(&mut self, code: ErrorCode, calls: u64) {
        let counter = match code {
            ErrorCode::CircuitBreakerOpen => Counter::RefusedByBreaker,
            ErrorCode::BulkheadFull => Counter::RefusedByBulkhead,
            ErrorCode::RateLimited => Counter::RefusedByRateLimiter,
            _ => return,
        };
        self.add(counter, calls);
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.totals[counter as usize]
    }
}
