//! A breaker's window, against a plain list of the calls.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::check;
use crate::host::{FAILURE, Host, OK, ms};
use crate::test;

#[derive(Clone, Debug)]
enum Change {
    Call { failed: bool, slow: bool },
    Idle(u64),
    Resize(u64),
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let rarely = || prop::bool::weighted(0.2);
    let change = prop_oneof![
        20 => (rarely(), rarely()).prop_map(|(failed, slow)| Change::Call { failed, slow }),
        4 => (0..2_000u64).prop_map(Change::Idle),
        1 => (1..12u64).prop_map(Change::Resize),
    ];
    vec(change, 0..80)
}

fn settings(is_timed: bool, size: u64) -> Json {
    json!({ "circuitBreaker": {
        "slidingWindowType": if is_timed { "TIME_BASED" } else { "COUNT_BASED" },
        "slidingWindowSize": size,
        "slowCallDurationThreshold": 10,
        "initialState": "METRICS_ONLY",
    } })
}

#[test]
fn a_window_holds_the_newest_calls_through_every_resize() {
    check((any::<bool>(), 1..12u64, changes()), |(is_timed, mut size, changes)| {
        let (mut host, mut calls) = (Host::new(settings(is_timed, size)), Vec::new());
        for change in changes {
            match change {
                Change::Call { failed, slow } => {
                    let permit = host.permit();
                    host.now += ms(if slow { 11 } else { 10 });
                    host.record(permit, if failed { FAILURE } else { OK });
                    calls.push((host.now.as_secs(), failed, slow));
                }
                Change::Idle(millis) => host.now += ms(millis),
                Change::Resize(to) => {
                    size = to;
                    host.reconfigure(settings(is_timed, size));
                }
            }
            if is_timed {
                calls.retain(|(second, ..)| host.now.as_secs() - second < size);
            } else {
                calls.drain(..calls.len().saturating_sub(size as usize));
            }
            let count = |is_it: fn(bool, bool) -> bool| {
                calls.iter().filter(|(_, failed, slow)| is_it(*failed, *slow)).count() as u32
            };
            let seen = host.snapshot();
            assert_eq!(seen.buffered_calls, calls.len() as u32);
            assert_eq!(seen.failed_calls, count(|failed, _| failed));
            assert_eq!(seen.slow_calls, count(|_, slow| slow));
            assert_eq!(seen.slow_failed_calls, count(|failed, slow| failed && slow));
        }
    });
}
