//! A policy's effective settings in plain words.

use tripline::config::NEVER_SLOW;
use tripline::settings::{
    Bulkhead, Chaos, CircuitBreaker, Exception, Failover, Hedge, LimitScope, RateLimiter, Retry,
    RetryAfterScope, SelfTuning, Status, TargetOrder, TimeLimiter, WindowType,
};
use tripline::{Backoff, Nanos, OneLine, Settings, State};

use super::chance;
use crate::simulate::grouped;

const MAX_WAITS_SHOWN: u32 = 6;

/// Each topic with its sentences. A part that is off has none.
pub fn describe(settings: &Settings) -> Vec<(&'static str, Vec<String>)> {
    fn of<Part>(part: &Option<Part>, say: impl Fn(&Part) -> Vec<String>) -> Vec<String> {
        part.as_ref().map(say).unwrap_or_default()
    }
    let tuning = settings.self_tuning.as_ref();
    let shadow = "Shadow: every call runs once and untouched, and the policy only reports what it would do.";
    vec![
        ("Mode", Vec::from_iter(settings.is_shadow().then(|| shadow.to_owned()))),
        (
            "Breaker",
            of(&settings.circuit_breaker, |it| breaker(it, tuning.is_some_and(|it| it.circuit_breaker))),
        ),
        ("Retry", of(&settings.retry, |it| retry(it, tuning))),
        ("Self-tuning", of(&settings.self_tuning, self_tuning)),
        ("Hedge", of(&settings.hedge, hedge)),
        ("Timeout", of(&settings.time_limiter, time_limiter)),
        (
            "Rate limit",
            of(&settings.rate_limiter, |rate| limiter(rate, &count(rate.limit_for_period, "call"))),
        ),
        (
            "Cost limit",
            of(&settings.cost_limiter, |cost| limiter(cost, &format!("A cost of {}", cost.limit_for_period))),
        ),
        ("Bulkhead", of(&settings.bulkhead, bulkhead)),
        (
            "Fallback",
            of(&settings.fallback, |reply| vec![format!("A proxy answers with status {}.", reply.status)]),
        ),
        ("Fail-over", of(&settings.failover, failover)),
        ("Chaos", of(&settings.chaos, chaos)),
        ("Worst case", worst_case(settings)),
    ]
}

fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn waits(backoff: Backoff, how_many: u32) -> String {
    let wait = |n| match backoff.bounds(n) {
        (shortest, longest) if shortest == longest => shortest.to_string(),
        (shortest, longest) => format!("{shortest} to {longest}"),
    };
    let shown: Vec<_> = (1..=how_many.min(MAX_WAITS_SHOWN)).map(wait).collect();
    let rest =
        if how_many > MAX_WAITS_SHOWN { format!(", and so on to {}", wait(how_many)) } else { String::new() };
    shown.join(", ") + &rest
}

fn classes(list: &[Exception]) -> String {
    list.iter().map(|class| OneLine(class.simple_name()).to_string()).collect::<Vec<_>>().join(", ")
}

fn statuses(list: &[Status]) -> String {
    let words = list.iter().map(|status| match status {
        Status::Exactly(status) => status.to_string(),
        Status::Class(class) => format!("{class}xx"),
    });
    if list.is_empty() { "none".to_owned() } else { words.collect::<Vec<_>>().join(", ") }
}

fn fixed_thresholds(breaker: &CircuitBreaker) -> Vec<String> {
    let size = breaker.sliding_window_size;
    let (window, minimum) = match breaker.sliding_window_type {
        WindowType::CountBased => (count(size, "call"), breaker.minimum_number_of_calls.min(size)),
        WindowType::TimeBased => (format!("{size}s of calls"), breaker.minimum_number_of_calls),
    };
    let slow = match breaker.slow_call_duration_threshold {
        NEVER_SLOW => String::new(),
        threshold => format!(", or {}% take over {threshold}", breaker.slow_call_rate_threshold),
    };
    let mut said = vec![format!(
        "Opens when {}% of the last {window} fail{slow}, once it has seen {}.",
        breaker.failure_rate_threshold,
        count(minimum, "call"),
    )];
    said.extend(
        breaker.consecutive_failures.map(|run| format!("Also opens on {} in a row.", count(run, "failure"))),
    );

    let traffic = if breaker.sliding_window_type == WindowType::TimeBased { " in light traffic" } else { "" };
    said.push(format!(
        "Opens by chance{traffic} once {}% of attempts fail at random: more likely than not within {} calls.",
        chance::error_percent(breaker),
        grouped(chance::CALLS.into()),
    ));

    let backoff = breaker.backoff();
    let open = if backoff.bounds(1) == backoff.bounds(3) {
        waits(backoff, 1)
    } else {
        waits(backoff, 3) + " and so on"
    };
    let probes = count(breaker.permitted_number_of_calls_in_half_open_state, "probe");
    said.push(format!("Stays open for {open}, then admits {probes}."));

    if breaker.ramp_up_duration > Nanos::ZERO {
        said.push(format!("Once closed, lets the traffic back over {}.", breaker.ramp_up_duration));
    }

    said
}

fn breaker(breaker: &CircuitBreaker, is_self_tuning: bool) -> Vec<String> {
    let mut said = if is_self_tuning {
        vec!["Tunes itself: opens when every attempt fails, and closes at the first success.".to_owned()]
    } else {
        fixed_thresholds(breaker)
    };
    let recorded = &breaker.record_exceptions;
    if !recorded.is_empty() {
        let only = if recorded.iter().all(Exception::is_well_known) { "only" } else { "the usual ones, and" };
        said.push(format!("Failures are {only}: {}.", classes(recorded)));
    }
    said.extend(
        breaker.failure_statuses.as_ref().map(|list| format!("Failing statuses: {}.", statuses(list))),
    );
    if !breaker.ignore_exceptions.is_empty() {
        said.push(format!("Ignores: {}.", classes(&breaker.ignore_exceptions)));
    }
    if breaker.initial_state != State::Closed {
        said.push(format!("Starts in the state {}.", breaker.initial_state));
    }
    said
}

fn retry(retry: &Retry, tuning: Option<&SelfTuning>) -> Vec<String> {
    if retry.max_attempts == 1 {
        return vec!["1 attempt, so nothing is retried.".to_owned()];
    }
    let waits = match tuning {
        Some(tuning) if tuning.backoff && tuning.patient => "as long as the deadline allows".to_owned(),
        Some(tuning) if tuning.backoff => "up to 2s in all".to_owned(),
        _ => waits(retry.backoff(), retry.max_attempts - 1),
    };
    let mut said = vec![format!("Up to {} attempts, waiting {waits}.", retry.max_attempts)];
    if !retry.retry_exceptions.is_empty() {
        said.push(format!("Retries only: {}.", classes(&retry.retry_exceptions)));
    }
    said.extend(retry.retry_statuses.as_ref().map(|list| format!("Retried statuses: {}.", statuses(list))));
    if !retry.ignore_exceptions.is_empty() {
        said.push(format!("Never retries: {}.", classes(&retry.ignore_exceptions)));
    }
    if !retry.retry_methods.is_empty() {
        said.push(format!("Also sends again: {}.", OneLine(&retry.retry_methods.join(", "))));
    }
    if retry.retry_after_scope == RetryAfterScope::Policy {
        said.push("A server's Retry-After holds back every caller.".to_owned());
    }
    said.extend(retry.budget.as_ref().map(|budget| {
        format!("A budget keeps retries to {}% of recent calls.", (budget.ratio * 10_000.0).round() / 100.0)
    }));
    said
}

fn self_tuning(tuning: &SelfTuning) -> Vec<String> {
    let sentences = [
        (tuning.retry_budget, "Allows about one retry for each call while retries help, and few otherwise."),
        (tuning.replace_lost_attempts, "Hedges or replaces an attempt that later ones have overtaken."),
        (
            tuning.concurrency_limit,
            "Under overload, admits only as many calls as the upstream answers in time.",
        ),
        (tuning.patient, "A call waits until its deadline for an outage or an overload to pass."),
    ];
    sentences.into_iter().filter(|(is_on, _)| *is_on).map(|(_, sentence)| sentence.to_owned()).collect()
}

fn failover(failover: &Failover) -> Vec<String> {
    let first = match failover.order {
        TargetOrder::Listed => "the first listed target that is well",
        TargetOrder::Fastest => "the faster of two random targets",
    };
    vec![format!(
        "A call goes to {first}. These statuses also move it on: {}.",
        statuses(&failover.on_statuses)
    )]
}

fn chaos(chaos: &Chaos) -> Vec<String> {
    vec![format!(
        "Fails {}% of attempts on purpose with status {}, and delays {}% by {}.",
        chaos.error_rate, chaos.status, chaos.delay_rate, chaos.delay
    )]
}

fn hedge(hedge: &Hedge) -> Vec<String> {
    let percentile = hedge.percentile.map(|percentile| format!("{percentile}% of recent ones"));
    let bars: Vec<_> = hedge.delay.map(|delay| delay.to_string()).into_iter().chain(percentile).collect();
    vec![format!("Starts a second attempt beside one that takes longer than {}.", bars.join(" and than "))]
}

fn time_limiter(limits: &TimeLimiter) -> Vec<String> {
    let attempt = limits.timeout_duration.map(|limit| format!("{limit} for an attempt"));
    let total = limits.total_duration.map(|limit| format!("{limit} for the whole call"));
    let idle = limits.idle_timeout.map(|limit| format!("{limit} for a body's next bytes"));
    vec![attempt.into_iter().chain(total).chain(idle).collect::<Vec<_>>().join(", ") + "."]
}

fn limiter(limiter: &RateLimiter, amount: &str) -> Vec<String> {
    let others = match limiter.timeout_duration {
        Nanos::ZERO => "are refused".to_owned(),
        wait => format!("wait up to {wait}"),
    };
    let scope = if limiter.scope == LimitScope::Fleet { " in the whole fleet" } else { "" };
    let each = if limiter.sliding == Some(true) { "in any" } else { "every" };
    vec![format!("{amount} {each} {}{scope}; others {others}.", limiter.limit_refresh_period)]
}

/// How long a call may wait for a slot.
fn queue_wait(bulkhead: &Bulkhead) -> Nanos {
    if bulkhead.queue_capacity == Some(0) {
        Nanos::ZERO
    } else {
        bulkhead.max_wait_duration.unwrap_or(Nanos::NEVER)
    }
}

fn bulkhead(bulkhead: &Bulkhead) -> Vec<String> {
    let capacity = bulkhead.queue_capacity.unwrap_or_default();
    let others = match queue_wait(bulkhead) {
        Nanos::ZERO => "others are refused".to_owned(),
        Nanos::NEVER => format!("{capacity} more may wait until their deadline"),
        wait => format!("{capacity} more may wait up to {wait}"),
    };
    let mut said = vec![format!("{} at once; {others}.", count(bulkhead.max_concurrent_calls, "call"))];
    said.extend(bulkhead.adaptive.as_ref().map(|range| {
        format!("The limit follows the latency, from {} to {}.", range.min_limit, range.max_limit)
    }));
    said
}

fn worst_case(settings: &Settings) -> Vec<String> {
    let limits = settings.time_limiter.as_ref();
    let timeout = limits.and_then(|limits| limits.timeout_duration).unwrap_or(Nanos::NEVER);
    let deadline = limits.and_then(|limits| limits.total_duration).unwrap_or(Nanos::NEVER);
    let attempts = settings.retry.as_ref().map_or(1, |retry| retry.max_attempts);
    let limiters = settings.rate_limiter.iter().chain(&settings.cost_limiter);
    let attempt = timeout
        + limiters.map(|limiter| limiter.timeout_duration).max().unwrap_or_default()
        + settings.bulkhead.as_ref().map_or(Nanos::ZERO, queue_wait);
    // A hedge can start just before the first attempt's timeout, and has a timeout of its own.
    let hedge = settings.hedge.as_ref().map_or(Nanos::ZERO, |hedge| match hedge.percentile {
        Some(_) => timeout,
        None => hedge.delay.filter(|delay| *delay < timeout).unwrap_or_default(),
    });
    let backoff = settings.retry.as_ref().map(Retry::backoff);
    let longest_waits: Vec<_> = (1..attempts).filter_map(|n| Some(backoff?.bounds(n).1)).collect();
    let time = |servers_wait: Nanos| {
        let waits = longest_waits.iter().map(|wait| servers_wait.max(*wait));
        waits.fold(attempt.times(attempts.into()) + hedge, |sum, wait| sum + wait).min(deadline)
    };

    let own = time(Nanos::ZERO);
    let obeying = time(settings.retry.as_ref().map_or(Nanos::ZERO, |it| it.max_retry_after));
    let duration = match own {
        Nanos::NEVER if timeout == Nanos::NEVER => {
            "A call can take any time, since there is no timeout.".to_owned()
        }
        Nanos::NEVER => "A call can take any time, since no totalDuration ends its waiting.".to_owned(),
        _ if obeying > own => {
            format!("A call takes up to {own}, or {obeying} if the server sends Retry-After.")
        }
        _ => format!("A call takes up to {own}."),
    };
    let calls = attempts + u32::from(settings.hedge.is_some());
    vec![duration, format!("One request causes at most {} to the upstream.", count(calls, "call"))]
}
