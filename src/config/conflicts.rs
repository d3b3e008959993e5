//! Settings that are each valid, but defeat each other.

use crate::base::time::Nanos;
use crate::settings::{Bulkhead, CircuitBreaker, Exception, Retry, Settings, WindowType};

/// A key that does not have the effect that its author must have meant.
pub(super) struct Conflict {
    pub part: &'static str,
    pub key: &'static str,
    pub message: String,
}

pub(super) fn find(settings: &Settings) -> Vec<Conflict> {
    let mut conflicts = Vec::new();
    let mut flag =
        |part, key, message: &str| conflicts.push(Conflict { part, key, message: message.to_owned() });
    let timeout = settings.attempt_timeout();
    let deadline = settings.total_duration();
    let longest_attempt = timeout.min(deadline);

    if longest_attempt == Nanos::ZERO {
        let key = if timeout == Nanos::ZERO { "timeoutDuration" } else { "totalDuration" };
        flag("timeLimiter", key, "0 does not turn the limit off: every call times out");
    } else if timeout > deadline && timeout != Nanos::NEVER {
        let message =
            format!("{timeout} is never reached, because totalDuration ends the call at {deadline}");
        flag("timeLimiter", "timeoutDuration", &message);
    }
    if let Some(breaker) = &settings.circuit_breaker {
        in_breaker(breaker, settings, longest_attempt, &mut |key, message| {
            flag("circuitBreaker", key, message)
        });
    }
    if let Some(retry) = &settings.retry {
        let first_wait = retry.backoff().bounds(1).0;
        let is_written = |key| settings.time_limiter.as_ref().is_some_and(|limits| limits.is_written(key));
        if retry.max_attempts > 1
            && is_written("totalDuration")
            && deadline > first_wait
            && (deadline - first_wait..=deadline).contains(&timeout)
        {
            let message = format!("leaves no time to retry an attempt that times out after {timeout}");
            flag("timeLimiter", "totalDuration", &message);
        }
        // Self-tuning waits shrink to fit the deadline.
        let deadline = if settings.tunes(|tuning| tuning.backoff) { Nanos::NEVER } else { deadline };
        in_retry(retry, deadline, &mut |key, message| flag("retry", key, message));
    }
    if let Some(bulkhead) = &settings.bulkhead {
        in_bulkhead(bulkhead, &mut |key, message| flag("bulkhead", key, message));
    }
    in_queues(settings, deadline, &mut flag);
    if let Some(delay) = settings.hedge.as_ref().and_then(|hedge| hedge.delay)
        && delay >= longest_attempt
    {
        flag(
            "hedge",
            "delay",
            &format!("no hedge starts at {delay}, because of the timeout of {longest_attempt}"),
        );
    }
    conflicts
}

fn in_breaker(
    breaker: &CircuitBreaker,
    settings: &Settings,
    timeout: Nanos,
    flag: &mut impl FnMut(&'static str, &str),
) {
    // A key that has its default value gets no notice, because nobody wrote it.
    let default = CircuitBreaker::new();
    let slow = breaker.slow_call_duration_threshold;
    let watches_slowness = slow != default.slow_call_duration_threshold
        || breaker.slow_call_rate_threshold != default.slow_call_rate_threshold;
    let is_fixed = !settings.tunes(|tuning| tuning.circuit_breaker);
    if is_fixed && watches_slowness && slow >= timeout && slow != super::NEVER_SLOW {
        let message = format!("no call is slow at {slow}, because the timeout of {timeout} ends it first");
        flag("slowCallDurationThreshold", &message);
    }

    // A slow-call threshold that nobody wrote can take back the time that a written limit gives.
    let limit_key =
        if settings.attempt_timeout() == Nanos::NEVER { "totalDuration" } else { "timeoutDuration" };
    if slow < timeout
        && !breaker.is_written("slowCallDurationThreshold")
        && !breaker.is_written("slowCallRateThreshold")
        && is_fixed
        && settings.time_limiter.as_ref().is_some_and(|limits| limits.is_written(limit_key))
    {
        let message = format!(
            "is {slow} unless it is written, so calls that succeed within the {limit_key} of {timeout} can \
             open the breaker"
        );
        flag("slowCallDurationThreshold", &message);
    }

    let thresholds = [
        ("failureRateThreshold", breaker.failure_rate_threshold),
        ("slowCallRateThreshold", breaker.slow_call_rate_threshold),
    ];
    for (key, _) in thresholds.into_iter().filter(|(_, percent)| *percent < 1.0) {
        flag(key, "this is a percentage, and is below 1%; half is written as 50");
    }

    let size = breaker.sliding_window_size;
    let minimum = breaker.minimum_number_of_calls;
    if breaker.sliding_window_type == WindowType::CountBased {
        if minimum > size && minimum != default.minimum_number_of_calls {
            flag(
                "minimumNumberOfCalls",
                &format!("the window holds only {size} calls, so that is the minimum"),
            );
        }
    } else if let Some(limiter) = &settings.rate_limiter {
        let periods = Nanos::from_secs(size.into()).0.div_ceil(limiter.limit_refresh_period.0.max(1)) + 1;
        let most = periods.saturating_mul(limiter.limit_for_period.into());
        if most < minimum.into() {
            let message =
                format!("is never reached: the rate limiter admits at most {most} calls in a window");
            flag("minimumNumberOfCalls", &message);
        }
    }
    if breaker.ignore_exceptions.iter().any(Exception::is_catch_all) {
        flag("ignoreExceptions", "covers every error, so no failure opens the breaker");
    }
}

fn in_retry(retry: &Retry, deadline: Nanos, flag: &mut impl FnMut(&'static str, &str)) {
    if retry.max_attempts == 1 {
        return;
    }
    if let Some(cap) = retry.max_wait_duration.filter(|cap| *cap < retry.wait_duration) {
        flag("waitDuration", &format!("is over the longest wait, {cap}, so it is cut to that"));
    }
    // Each wait is worked out from the first, so only the early ones are summed.
    const MAX_WAITS: u32 = 32;
    let mut waited = Nanos::ZERO;
    for attempt in 1..retry.max_attempts.min(MAX_WAITS) {
        waited += retry.backoff().bounds(attempt).0;
        if waited >= deadline && deadline != Nanos::NEVER {
            let message =
                format!("the waits leave time for only {attempt} within the totalDuration of {deadline}");
            flag("maxAttempts", &message);
            break;
        }
    }
    if retry.ignore_exceptions.iter().any(Exception::is_catch_all) {
        flag("ignoreExceptions", "covers every error, so nothing is retried");
    }
}

/// The waits for a slot and for a permit, against the limits that end them sooner.
fn in_queues(settings: &Settings, deadline: Nanos, flag: &mut impl FnMut(&'static str, &'static str, &str)) {
    let uses_up_deadline = |wait: Nanos| {
        format!("a wait of {wait} leaves no time for the call, whose totalDuration is {deadline}")
    };
    for (part, limiter) in [("rateLimiter", &settings.rate_limiter), ("costLimiter", &settings.cost_limiter)]
    {
        if let Some(limiter) = limiter
            && limiter.is_written("timeoutDuration")
            && limiter.timeout_duration >= deadline
            && deadline > Nanos::ZERO
        {
            flag(part, "timeoutDuration", &uses_up_deadline(limiter.timeout_duration));
        }
    }
    let Some(bulkhead) = &settings.bulkhead else { return };
    match bulkhead.max_wait_duration {
        _ if bulkhead.places() == 0 || deadline == Nanos::ZERO => {}
        Some(wait) if wait >= deadline => flag("bulkhead", "maxWaitDuration", &uses_up_deadline(wait)),
        None if deadline == Nanos::NEVER && settings.attempt_timeout() != Nanos::NEVER => flag(
            "bulkhead",
            "queueCapacity",
            "a queued call can wait for any time, because timeoutDuration starts after the queue; write \
             maxWaitDuration or totalDuration",
        ),
        _ => {}
    }
    if settings.hedge.is_some() && bulkhead.max_concurrent_calls == 1 && bulkhead.adaptive.is_none() {
        flag("bulkhead", "maxConcurrentCalls", "no hedge starts, because it would need a second slot");
    }
}

fn in_bulkhead(bulkhead: &Bulkhead, flag: &mut impl FnMut(&'static str, &str)) {
    if bulkhead.max_concurrent_calls == 0 && bulkhead.adaptive.is_none() {
        flag("maxConcurrentCalls", "0 does not turn the limit off: every call is refused");
    }
    const DEFAULT_QUEUE: u32 = 1_000;
    match (bulkhead.max_wait_duration, bulkhead.queue_capacity) {
        (Some(Nanos::ZERO), Some(capacity @ 1..)) if capacity != DEFAULT_QUEUE => {
            flag("queueCapacity", "no call waits, because maxWaitDuration is 0")
        }
        (Some(Nanos(1..)), Some(0)) => flag("maxWaitDuration", "no call waits, because queueCapacity is 0"),
        _ => {}
    }
}
