//! Random settings, outcomes and inputs. Limits are small, so that a short run meets them.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value as Json, json};
use tripline::host::CallOptions;
use tripline::http::Resend;
use tripline::{Ask, Kind, Nanos, Outcome, Priority, State, ValidSettings, Verdict};

use crate::host::{FAILURE, OK, ms, read, told_to_wait};

#[derive(Clone, Debug)]
pub enum Input {
    Begin(CallOptions),
    Finish(Index, Outcome<'static>),
    /// Reports an attempt that is not running.
    FinishAgain(Index),
    Poll(Index),
    Cancel(Index),
    /// The caller's own deadline passes.
    Expire(Index),
    /// The next waiter leaves just as its slot arrives.
    DeclineNext,
    /// A response's headers arrive, and its body is still to come.
    Answer(Index, Outcome<'static>),
    Acquire(Ask),
    Record(Index, Outcome<'static>),
    /// Ends timed-out work, perhaps for a second time.
    Release(Index),
    Advance(Nanos),
    Rewind(Nanos),
    /// Jumps to the earliest time at which a call wants a poll, and polls all that are due.
    Wake,
    Reconfigure(Json),
    MoveTo(State),
}

/// A list stands for one of its items, and a map for itself with some of its keys left out.
fn choose(menu: &Json) -> BoxedStrategy<Json> {
    match menu {
        Json::Array(items) => select(items.clone()).boxed(),
        Json::Object(keys) => {
            let entry = |(key, menu): (&String, &Json)| {
                option::weighted(if menu.is_object() { 0.55 } else { 0.7 }, (Just(key.clone()), choose(menu)))
            };
            let entries: Vec<_> = keys.iter().map(entry).collect();
            entries.prop_map(|entries| entries.into_iter().flatten().collect()).boxed()
        }
        _ => unreachable!("{menu} offers no choice"),
    }
}

pub fn tree() -> BoxedStrategy<Json> {
    let spans = json!([1, 7, 50, 50, 200, "1s", "1s", "1m1s", "36500d", "999999d"]);
    let spans_or_zero = json!([0, "1ns", 7, 50, 200, 200, "1s", "1s", "1m1s", "999999d"]);
    let (flags, multipliers) = (json!([true, false]), json!([0.5, 1, 1.01, 2, 1e6]));
    choose(&json!({
        "circuitBreaker": {
            "slidingWindowType": ["COUNT_BASED", "TIME_BASED"],
            "slidingWindowSize": [1, 2, 5, 9, 3600],
            "minimumNumberOfCalls": [1, 2, 4],
            "failureRateThreshold": [0.001, 30, 50, 100],
            "slowCallRateThreshold": [20, 100],
            "slowCallDurationThreshold": spans,
            "consecutiveFailures": [1, 3, 50],
            "waitDurationInOpenState": [1, 7, 7, 50, 50, 200, "1s", "999999d"],
            "exponentialBackoffMultiplier": multipliers,
            "exponentialMaxWaitDurationInOpenState": spans,
            "randomizedWaitFactor": [0, 0.5, 0.999],
            "automaticTransitionFromOpenToHalfOpenEnabled": flags,
            "permittedNumberOfCallsInHalfOpenState": [1, 2, 3],
            "maxWaitDurationInHalfOpenState": spans_or_zero,
            "transitionToStateAfterWaitDuration": ["OPEN", "CLOSED"],
            "rampUpDuration": spans_or_zero,
            "initialState": ["CLOSED", "CLOSED", "OPEN", "HALF_OPEN", "HALF_OPEN", "DISABLED", "METRICS_ONLY"],
            "failureStatuses": [[], ["5xx", 429]],
            "recordExceptions": [[], [], ["java.io.IOException"]],
            "ignoreExceptions": [[], ["Expected"]],
        },
        "retry": {
            "maxAttempts": [1, 2, 6],
            "waitDuration": spans_or_zero,
            "enableExponentialBackoff": flags,
            "exponentialBackoffMultiplier": multipliers,
            "maxWaitDuration": spans_or_zero,
            "exponentialMaxWaitDuration": spans,
            "randomizedWaitFactor": [0, 0.5, 0.999],
            "jitter": ["none", "full", "equal", "decorrelated"],
            "maxRetryAfter": spans_or_zero,
            "retryAfterScope": ["call", "policy"],
            "budget": { "ratio": [0.1, 0.5], "minRetries": [0, 1] },
            "retryStatuses": [[503], ["4xx", "5xx"]],
            "idempotent": [true, true, false],
            "failAfterMaxAttempts": flags,
        },
        "timeLimiter": { "timeoutDuration": spans_or_zero, "totalDuration": spans, "cancelRunningFuture": flags },
        "bulkhead": {
            "maxConcurrentCalls": [0, 1, 1, 2, 2, 3, 3, 8],
            "maxWaitDuration": spans_or_zero,
            "queueCapacity": [0, 2, 10],
            "adaptive": [false, false, { "minLimit": 1, "maxLimit": 3 }],
        },
        "rateLimiter": {
            "limitForPeriod": [1, 3, 10, 2_147_483_647],
            "limitRefreshPeriod": ["1ns", 7, 7, 200, 200, "1s", "1s", "999999d"],
            "timeoutDuration": spans_or_zero,
        },
        "costLimiter": {
            "limitForPeriod": [1, 5, 20],
            "limitRefreshPeriod": [7, 300, "1s"],
            "timeoutDuration": spans_or_zero,
        },
        "hedge": { "delay": spans_or_zero, "percentile": [null, null, null, null, 50, 100] },
        "fallback": { "status": [200, 503], "body": ["", "[]"], "headers": [{ "x-stale": "1" }] },
    }))
    .prop_map(|mut tree| {
        // A sliding window frees the permits of the fast path a little later, so two runs would differ.
        if let Some(limiter) = tree.get_mut("costLimiter") {
            limiter["sliding"] = false.into();
        }
        tree
    })
    .boxed()
}

pub fn settings() -> impl Strategy<Value = ValidSettings> {
    tree().prop_map(|tree| read(tree).unwrap())
}

fn outcome() -> impl Strategy<Value = Outcome<'static>> {
    use Kind::*;
    let kinds =
        select(vec![Returned, Error, Transport, Unsent, Timeout, Deadline, Refused, GaveUp, Cancelled]);
    let verdicts = select(vec![Verdict::Success, Verdict::Failure, Verdict::Ignored]);
    let odd = (
        kinds,
        option::of(any::<u16>()),
        option::weighted(0.2, verdicts),
        option::weighted(0.2, any::<bool>()),
    );
    prop_oneof![
        10 => Just(OK),
        4 => Just(FAILURE),
        1 => Just(Outcome::error("Expected")),
        2 => select(vec![200, 302, 404, 429, 501, 503]).prop_map(Outcome::response),
        2 => select(vec![0, 30, 900, 60_000, u64::MAX]).prop_map(|millis| told_to_wait(503, millis)),
        2 => odd.prop_map(|(kind, status, verdict, retry)| Outcome { status, verdict, retry, ..Outcome::of(kind) }),
    ]
}

pub fn span() -> impl Strategy<Value = Nanos> {
    prop_oneof![
        60 => select(vec![Nanos(1), ms(1), ms(7), ms(50), ms(200), ms(1_000)]),
        30 => (0..7_000_000_000u64).prop_map(Nanos),
        4 => Just(ms(60_000)),
        1 => prop_oneof![any::<u64>(), Just(u64::MAX), Just(u64::MAX / 2)].prop_map(Nanos),
    ]
}

/// A reading of the clock at which a policy is made.
pub fn origin() -> impl Strategy<Value = Nanos> {
    prop_oneof![4 => Just(Nanos::ZERO), 4 => span(), 1 => span().prop_map(|left| Nanos::NEVER - left.times(20))]
}

pub fn inputs() -> impl Strategy<Value = Vec<Input>> {
    let permits = || prop_oneof![12 => Just(1), 1 => select(vec![0, 2, 7, u32::MAX])];
    let resend = prop_oneof![
        3 => Just(Resend::AndHedge),
        1 => select(vec![Resend::Never, Resend::IfUnsent, Resend::Always]),
    ];
    let priority = prop_oneof![4 => Just(Priority::Normal), 1 => select(Priority::ALL)];
    let options =
        (option::weighted(0.7, resend), option::weighted(0.1, span()), permits(), permits(), priority)
            .prop_map(|(resend, total_duration, permits, cost, priority)| CallOptions {
                resend,
                total_duration,
                permits,
                cost,
                priority,
                ..CallOptions::default()
            });
    let index = any::<Index>;
    let input = prop_oneof![
        24 => options.prop_map(Input::Begin),
        24 => (index(), outcome()).prop_map(|(which, outcome)| Input::Finish(which, outcome)),
        6 => (index(), outcome()).prop_map(|(which, outcome)| Input::Answer(which, outcome)),
        1 => index().prop_map(Input::FinishAgain),
        3 => index().prop_map(Input::Poll),
        2 => index().prop_map(Input::Cancel),
        1 => index().prop_map(Input::Expire),
        1 => Just(Input::DeclineNext),
        4 => (permits(), any::<bool>()).prop_map(|(permits, reserve)| Input::Acquire(Ask { permits, reserve, ..Ask::default() })),
        5 => (index(), outcome()).prop_map(|(which, outcome)| Input::Record(which, outcome)),
        4 => index().prop_map(Input::Release),
        10 => span().prop_map(Input::Advance),
        1 => span().prop_map(Input::Rewind),
        10 => Just(Input::Wake),
        1 => tree().prop_map(Input::Reconfigure),
        1 => select(State::ALL).prop_map(Input::MoveTo),
        1 => Just(Input::MoveTo(State::Closed)),
    ];
    // A policy asks about every call until it has seen twenty successes, so most runs begin with those.
    let first =
        any::<Index>().prop_map(|index| [Input::Begin(CallOptions::default()), Input::Finish(index, OK)]);
    (option::weighted(0.7, vec(first, 20)), vec(input, 0..300))
        .prop_map(|(warm_up, inputs)| warm_up.into_iter().flatten().flatten().chain(inputs).collect())
}
