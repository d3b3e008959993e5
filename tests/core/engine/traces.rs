//! Replays the decisions recorded from Resilience4j: see tests/data/README.md.
//!
//! Natively, `TRIPLINE_TRACES` names a folder to replay in place of tests/data/traces.

use std::collections::HashMap;

use serde_json::{Value as Json, json};
use tripline::host::{Ending, Step};
use tripline::{Ask, Outcome, State, Verdict};

use crate::host::{FAILURE, Host, OK, ms};
use crate::test;

/// Gives each step of each scenario to `decide`, and compares every field of its answer with the step's.
fn replay<S: Default>(file: &str, bundled: &str, part: &str, decide: fn(&mut Host, &mut S, &Json) -> Json) {
    const INPUTS: [&str; 6] = ["t", "op", "id", "duration", "attempt", "permits"];
    let text = std::env::var_os("TRIPLINE_TRACES").map_or(bundled.to_owned(), |folder| {
        std::fs::read_to_string(std::path::Path::new(&folder).join(file)).unwrap()
    });
    let mut steps = 0;
    for line in text.lines() {
        let scenario: Json = serde_json::from_str(line).unwrap();
        let (mut host, mut memory) = (Host::new(json!({ part: scenario["config"] })), S::default());
        for step in scenario["steps"].as_array().unwrap() {
            let got = decide(host.at(number(&step["t"])), &mut memory, step);
            for (key, expected) in step.as_object().unwrap() {
                let is_same = match (got[key].as_f64(), expected.as_f64()) {
                    (Some(got), Some(expected)) if key.ends_with("Rate") => got as f32 == expected as f32,
                    _ => got[key] == *expected,
                };
                assert!(is_same || INPUTS.contains(&key.as_str()), "{}: {step} gave {got}", scenario["name"]);
            }
            steps += 1;
        }
    }
    assert!(steps > 0, "{file} is empty");
    println!("{file}: {} scenarios, {steps} steps", text.lines().count());
}

fn number(value: &Json) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn the_breaker_decides_as_recorded() {
    let bundled = include_str!("../../data/traces/breaker.jsonl");
    replay("breaker.jsonl", bundled, "circuitBreaker", |host, permits: &mut HashMap<_, _>, step| {
        let mut settle = |verdict| {
            let permit = permits.remove(&number(&step["id"])).unwrap();
            host.record(permit, Outcome::judged(verdict));
        };
        let mut permitted = None;
        match step["op"].as_str().unwrap() {
            "success" => settle(Verdict::Success),
            "failure" => settle(Verdict::Failure),
            "ignored" => settle(Verdict::Ignored),
            "acquire" => {
                let answer = host.acquire().map(|permit| permits.insert(number(&step["id"]), permit));
                permitted = Some(answer.is_ok());
            }
            "tick" => {}
            "reset" => host.policy.reset(host.now),
            "close" => host.move_to(State::Closed),
            "forceOpen" => host.move_to(State::ForcedOpen),
            "disable" => host.move_to(State::Disabled),
            state => host.move_to(State::from_word(state).unwrap()),
        }
        let seen = host.snapshot();
        json!({
            "permitted": permitted,
            "state": seen.state.as_str(),
            "failureRate": seen.failure_rate,
            "slowCallRate": seen.slow_call_rate,
            "buffered": seen.buffered_calls,
            "failed": seen.failed_calls,
            "slow": seen.slow_calls,
        })
    });
}

#[test]
fn retries_wait_as_recorded() {
    let bundled = include_str!("../../data/traces/retry.jsonl");
    replay("retry.jsonl", bundled, "retry", |host, calls: &mut HashMap<_, _>, step| {
        let attempt = number(&step["attempt"]) as u32;
        let call = calls.entry(number(&step["id"])).or_insert_with(|| host.running());
        let _ = host.poll(call);
        assert_eq!(call.attempts(), attempt, "{step}");

        let next = host.finish(call, if step["op"] == "success" { OK } else { FAILURE });
        let delay = (next == Step::Sleep).then(|| call.wake_at() - host.now);
        if next != Step::End(Ending::Served) {
            assert_eq!(host.policy.next_delay(attempt, None, None), delay, "{step}");
        }
        json!({ "retry": delay.is_some(), "delay": delay.map(|delay| delay.as_millis()) })
    });
}

#[test]
fn the_rate_limiter_decides_as_recorded() {
    let bundled = include_str!("../../data/traces/rate-limiter.jsonl");
    replay("rate-limiter.jsonl", bundled, "rateLimiter", |host, (): &mut (), step| {
        let ask =
            Ask { permits: step["permits"].as_u64().unwrap_or(1) as u32, reserve: true, ..Ask::default() };
        let wait = host.policy.acquire(ask, host.now).ok().map(|permit| permit.starts_at() - host.now);
        assert_eq!(wait, wait.map(|wait| ms(wait.as_millis())), "{step}");
        json!({
            "permitted": wait.is_some(),
            "wait": wait.map(|wait| wait.as_millis()),
            "available": host.snapshot().available_permissions,
        })
    });
}
