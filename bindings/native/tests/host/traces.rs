//! Replays the decisions recorded from Resilience4j: see tests/data/README.md.
//!
//! `TRIPLINE_TRACES` names a folder, by its absolute path, to replay in place of tests/data/traces.

use std::collections::HashMap;
use std::pin::Pin;

use serde_json::{Value as Json, json};
use tokio::sync::oneshot;
use tripline::Clock;
use tripline_native::{Ask, ManualClock, Nanos, Outcome, Policy, State, Verdict};

use crate::{DOWN, OK, Reply, manual, poll_once, repository_file};

fn scenarios(file: &str, part: &str) -> Vec<(Json, Policy, ManualClock)> {
    let folder = std::env::var("TRIPLINE_TRACES").unwrap_or("tests/data/traces".into());
    let text = repository_file(&format!("{folder}/{file}"));
    assert!(!text.is_empty());
    let read = |line| {
        let scenario: Json = serde_json::from_str(line).unwrap();
        let (policy, clock) = manual(json!({ part: scenario["config"] }));
        (scenario, policy, clock)
    };
    text.lines().map(read).collect()
}

/// The steps of a scenario, with the clock moved to each.
fn steps<'a>(scenario: &'a Json, clock: &'a ManualClock) -> impl Iterator<Item = &'a Json> {
    let steps = scenario["steps"].as_array().unwrap().iter();
    steps.inspect(|step| clock.advance(Nanos::from_millis(step["t"].as_u64().unwrap()) - clock.now()))
}

type Settle<'a> = Box<dyn FnOnce(Verdict) + 'a>;

/// `start` begins an attempt and gives the way to end it, or `None` if it was refused.
fn replay_breaker(start: fn(&Policy) -> Option<Settle<'_>>) {
    for (scenario, policy, clock) in &scenarios("breaker.jsonl", "circuitBreaker") {
        let mut running = HashMap::<_, Settle>::new();
        for step in steps(scenario, clock) {
            let (id, place) = (step["id"].as_u64(), || format!("{}: {step}", scenario["name"]));
            match step["op"].as_str().unwrap() {
                "acquire" => {
                    let permitted = start(policy).map(|settle| running.insert(id, settle)).is_some();
                    assert_eq!(permitted, step["permitted"], "{}", place());
                }
                "success" => running.remove(&id).unwrap()(Verdict::Success),
                "failure" => running.remove(&id).unwrap()(Verdict::Failure),
                "ignored" => running.remove(&id).unwrap()(Verdict::Ignored),
                "tick" => {}
                "reset" => policy.reset(),
                "close" => policy.transition_to(State::Closed).unwrap(),
                "forceOpen" => policy.transition_to(State::ForcedOpen).unwrap(),
                "disable" => policy.transition_to(State::Disabled).unwrap(),
                state => policy.transition_to(State::from_word(state).unwrap()).unwrap(),
            }
            let seen = policy.snapshot();
            assert_eq!(seen.state.as_str(), step["state"], "{}", place());
            if let Some(failure_rate) = step["failureRate"].as_f64() {
                let slow_call_rate = step["slowCallRate"].as_f64().unwrap();
                let rates = (failure_rate as f32, slow_call_rate as f32);
                assert_eq!((seen.failure_rate, seen.slow_call_rate), rates, "{}", place());
                let counts = json!([seen.buffered_calls, seen.failed_calls, seen.slow_calls]);
                assert_eq!(counts, json!([step["buffered"], step["failed"], step["slow"]]), "{}", place());
            }
        }
    }
}

#[test]
fn permits_are_decided_as_recorded() {
    replay_breaker(|policy| {
        let permit = policy.acquire().ok()?;
        Some(Box::new(|verdict| assert_eq!(permit.record(&Outcome::judged(verdict)).verdict, verdict)))
    });
}

#[test]
fn futures_are_decided_as_recorded() {
    replay_breaker(|policy| {
        let (settle, verdict) = oneshot::channel();
        let mut verdict = Some(verdict);
        let as_said =
            |result: &Result<Verdict, oneshot::error::RecvError>| result.clone().ok().map(Outcome::judged);
        let mut call: Pin<Box<_>> =
            Box::pin(policy.call().classify(as_said).execute(move |_| verdict.take().unwrap()));
        poll_once(call.as_mut()).is_pending().then_some(Box::new(move |verdict| {
            settle.send(verdict).unwrap();
            assert!(poll_once(call.as_mut()).is_ready());
        }))
    });
}

#[test]
fn blocking_calls_wait_as_recorded() {
    for (scenario, policy, clock) in &scenarios("retry.jsonl", "retry") {
        for id in [1, 2] {
            let steps = scenario["steps"].as_array().unwrap().iter();
            let steps: Vec<_> = steps.filter(|step| step["id"] == id).collect();
            let mut starts = Vec::new();
            let _ = policy.execute_blocking(|_| -> Reply {
                let step = steps.get(starts.len());
                starts.push(clock.now());
                if step.is_some_and(|step| step["op"] == "failure") { DOWN } else { OK }
            });
            let waits: Vec<_> = starts.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
            let recorded: Vec<_> = steps.iter().filter_map(|step| step["delay"].as_u64()).collect();
            assert_eq!(waits, recorded, "{}", scenario["name"]);
        }
    }
}

#[test]
fn turns_are_reserved_as_recorded() {
    for (scenario, policy, clock) in &scenarios("rate-limiter.jsonl", "rateLimiter") {
        for step in steps(scenario, clock) {
            let ask = Ask {
                permits: step["permits"].as_u64().unwrap_or(1) as u32,
                reserve: true,
                ..Ask::default()
            };
            let wait = policy.acquire_with(ask).ok().map(|permit| permit.wait().as_millis() as u64);
            let recorded =
                (step["wait"].as_u64().filter(|_| step["permitted"] == true), step["available"].as_i64());
            assert_eq!(
                (wait, policy.snapshot().available_permissions),
                recorded,
                "{}: {step}",
                scenario["name"]
            );
        }
    }
}
