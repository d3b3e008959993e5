//! No mix of callers' cancellations, deadlines and mistakes opens the breaker of a healthy upstream.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;
use tripline::host::{CallOptions, Step};
use tripline::{Kind, Nanos, Outcome, State};

use super::check;
use crate::host::{Host, OK, ms};
use crate::test;

/// What a caller does after so many milliseconds, unless it has had its answer by then.
#[derive(Clone, Copy, Debug)]
enum Caller {
    Waits,
    Cancels(u64),
    HasDeadline(u64),
    AbortsTheClient(u64),
    Errs(Kind),
}

fn caller() -> impl Strategy<Value = Caller> {
    let patience = || prop_oneof![1..10u64, 1..1_000u64];
    prop_oneof![
        Just(Caller::Waits),
        patience().prop_map(Caller::Cancels),
        patience().prop_map(Caller::HasDeadline),
        patience().prop_map(Caller::AbortsTheClient),
        Just(Caller::Errs(Kind::Mistake)),
        Just(Caller::Errs(Kind::Bug)),
    ]
}

fn call(host: &mut Host, caller: Caller, latency: u64) {
    let deadline =
        if let Caller::HasDeadline(millis) = caller { host.now + ms(millis) } else { Nanos::NEVER };
    let (mut call, _) = host.begin_with(CallOptions { deadline, ..CallOptions::default() });
    let (after, outcome) = match caller {
        Caller::Cancels(millis) if millis < latency => (millis, None),
        Caller::HasDeadline(millis) if millis < latency => {
            while !matches!(host.wake(&mut call), Step::End(_)) {}
            return;
        }
        Caller::AbortsTheClient(millis) if millis < latency => {
            (millis, Some(Outcome { cut_short: true, ..Outcome::of(Kind::Cancelled) }))
        }
        Caller::Errs(kind) => (0, Some(Outcome::of(kind))),
        _ => (latency, Some(OK)),
    };
    host.now += ms(after);
    match outcome {
        Some(outcome) => assert!(matches!(host.finish(&mut call, outcome), Step::End(_))),
        None => host.cancel(&mut call),
    }
}

#[test]
fn callers_cannot_open_the_breaker_of_a_healthy_upstream() {
    let breakers = prop_oneof![
        Just(json!({ "preset": "standard" })),
        Just(json!({ "preset": "aggressive" })),
        Just(json!({ "circuitBreaker": { "consecutiveFailures": 1 } })),
    ];
    // The upstream takes between its usual time and twice that.
    check((breakers, 1..250u64, vec((caller(), 100..200u64), 0..200)), |(settings, usual, calls)| {
        let mut host = Host::new(settings);
        for (caller, percent) in calls {
            call(&mut host, caller, usual * percent / 100);
            assert_eq!((host.state(), host.snapshot().failed_calls), (State::Closed, 0));
        }
    });
}
