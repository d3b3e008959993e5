//! Notices about keys that Resilience4j treats otherwise than tripline does.

use super::Reader;
use super::block::Block;
use crate::base::text::{listed, same_word};
use crate::settings::{Exception, RateLimiter, Settings};

/// Why a key of Resilience4j's does nothing here.
pub(super) fn not_honoured(word: &str) -> Option<&'static str> {
    const REASONS: [(&str, &str); 5] = [
        (
            "recordFailurePredicate recordResultPredicate ignoreExceptionPredicate retryExceptionPredicate \
             resultPredicate",
            "a Java predicate cannot run here, so it is ignored; use a list of statuses or exceptions, or a classifier",
        ),
        (
            "intervalBiFunction consumeResultBeforeRetryAttempt contextPropagators",
            "a Java class cannot run here, so it is ignored",
        ),
        (
            "retryAspectOrder circuitBreakerAspectOrder rateLimiterAspectOrder timeLimiterAspectOrder \
             bulkheadAspectOrder",
            "is ignored; the order is always retry, circuit breaker, rate limiter, bulkhead, timeout",
        ),
        (
            "eventConsumerBufferSize subscribeForEvents writableStackTraceEnabled ignoreClassBindingExceptions \
             keepAliveDuration",
            "concerns only the Java library, so it has no effect",
        ),
        ("tags", "is ignored; add labels where the metrics are exported"),
    ];
    REASONS.iter().find(|(keys, _)| keys.split(' ').any(|key| same_word(key, word))).map(|(_, why)| *why)
}

/// The keys that shape a schedule of waits, as they stand after inheritance.
struct Schedule {
    part: &'static str,
    wait_key: &'static str,
    cap_key: &'static str,
    grows: Option<bool>,
    has_multiplier: bool,
    varies: Option<bool>,
}

fn schedule(settings: &Settings) -> Option<Schedule> {
    let breaker = settings.circuit_breaker.as_ref().map(|breaker| Schedule {
        part: "circuitBreaker",
        wait_key: "waitDurationInOpenState",
        cap_key: "exponentialMaxWaitDurationInOpenState",
        grows: breaker.enable_exponential_backoff,
        has_multiplier: breaker.exponential_backoff_multiplier.is_some(),
        varies: breaker.enable_randomized_wait,
    });
    breaker.or(settings.retry.as_ref().map(|retry| Schedule {
        part: "retry",
        wait_key: "waitDuration",
        cap_key: "exponentialMaxWaitDuration",
        grows: retry.enable_exponential_backoff,
        has_multiplier: retry.exponential_backoff_multiplier.is_some(),
        varies: retry.enable_randomized_wait,
    }))
}

/// Notes what a Spring block writes that acts differently here. `settings` has the block's one part.
pub(super) fn note(block: &Block, parent: &Settings, settings: &Settings, cx: &mut Reader<'_>) {
    if let (Some(own), Some(inherited)) = (schedule(settings), schedule(parent)) {
        note_waits(block, &own, &inherited, cx);
    }
    if let Some(limiter) = &settings.rate_limiter
        && let Some(entry) = block.get("rateLimiter.limitForPeriod")
        && block.get("rateLimiter.limitRefreshPeriod").is_none()
        && block.get(super::block::PARENT).is_none()
        && parent.rate_limiter == Some(RateLimiter::new())
    {
        let period = limiter.limit_refresh_period;
        cx.notice(
            &entry.path,
            &format!("no limitRefreshPeriod is written: it is {period} here, 500ns in Resilience4j"),
        );
    }

    note_record_list(block, settings, cx);
    const BY_NAME: &str =
        "these match only errors of the same name, since their Java subclasses are not known here";
    if let Some(breaker) = &settings.circuit_breaker {
        note_unmapped(block, "circuitBreaker.ignoreExceptions", &breaker.ignore_exceptions, BY_NAME, cx);
    }
    if let Some(retry) = &settings.retry {
        let consequence = if retry.retry_exceptions.iter().any(Exception::is_well_known) {
            BY_NAME
        } else {
            "only errors with these names are retried, and no timeout or connection error"
        };
        note_unmapped(block, "retry.retryExceptions", &retry.retry_exceptions, consequence, cx);
        note_unmapped(block, "retry.ignoreExceptions", &retry.ignore_exceptions, BY_NAME, cx);
    }
}

fn note_waits(block: &Block, own: &Schedule, inherited: &Schedule, cx: &mut Reader<'_>) {
    let written = |key: &str| block.get(&[own.part, key].join("."));
    let mut note = |key: &str, applies: bool, unless: &str| {
        if applies && let Some(entry) = written(key) {
            cx.notice(&entry.path, &format!("takes effect here; Resilience4j ignores it{unless}"));
        }
    };
    let lacks_wait = written(own.wait_key).is_none();
    let no_wait = format!(" in a block without {}", own.wait_key);
    for (flag_key, flag, inherited_flag, number_key) in [
        ("enableExponentialBackoff", own.grows, inherited.grows, "exponentialBackoffMultiplier"),
        ("enableRandomizedWait", own.varies, inherited.varies, "randomizedWaitFactor"),
    ] {
        note(flag_key, lacks_wait && flag.unwrap_or(false) != inherited_flag.unwrap_or(false), &no_wait);
        note(number_key, flag.is_none(), &format!(" without {flag_key}: true"));
        note(number_key, flag == Some(true) && lacks_wait, &no_wait);
    }
    let is_capped_there = own.grows == Some(true) && own.has_multiplier && !lacks_wait;
    let unless = " unless the block has a wait, enableExponentialBackoff and a multiplier";
    note(own.cap_key, !is_capped_there && own.grows != Some(false), unless);
    note("maxWaitDuration", true, ", and calls the cap exponentialMaxWaitDuration");

    let keeps = |flag_key, inherited_flag| inherited_flag == Some(true) && written(flag_key).is_none();
    if let Some(entry) = block.get("circuitBreaker.waitDurationInOpenState")
        && (keeps("enableExponentialBackoff", inherited.grows)
            || keeps("enableRandomizedWait", inherited.varies))
    {
        cx.notice(&entry.path, "keeps the inherited backoff here; in Resilience4j it becomes a fixed wait");
    }
}

pub(super) fn note_record_list(block: &Block, settings: &Settings, cx: &mut Reader<'_>) {
    if let Some(breaker) = &settings.circuit_breaker {
        let consequence = "these match only errors of the same name, so the default failures count too";
        note_unmapped(block, "circuitBreaker.recordExceptions", &breaker.record_exceptions, consequence, cx);
    }
}

fn note_unmapped(block: &Block, key: &str, list: &[Exception], consequence: &str, cx: &mut Reader<'_>) {
    let Some(entry) = block.get(key) else { return };
    let unmapped = listed(list.iter().filter(|class| !class.is_well_known()).map(Exception::name));
    if !unmapped.is_empty() {
        cx.notice(&entry.path, &format!("{consequence}: {unmapped}"));
    }
}
