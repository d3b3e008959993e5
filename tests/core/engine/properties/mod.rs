//! What holds for any settings, outcomes and clock. Each run prints its seed. `PROPTEST_RNG_SEED` repeats it,
//! and `PROPTEST_CASES` asks for a longer search.

mod blame;
mod inputs;
mod seeded;
mod share;
mod window;
mod world;

use std::cell::Cell;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::Config;
use serde_json::json;
use tripline::http::parse_retry_after;
use tripline::settings::parse_duration;
use tripline::{Nanos, Policy, ValidSettings};

use crate::host::read;
use crate::test;
use inputs::{Input, inputs, origin, settings, span, tree};
use seeded::check;
use world::World;

const YEAR: Nanos = Nanos::from_secs(365 * 86_400);

/// The fast path trusts the host's clock, and cannot tell the end of its range from "never".
fn keep_the_clock_steady(inputs: &mut Vec<Input>) {
    inputs.retain(|input| {
        !matches!(input, Input::Rewind(_)) && !matches!(input, Input::Advance(by) if *by > YEAR)
    });
}

#[test]
fn interleaved_calls_keep_every_limit_and_leak_nothing() {
    check((tree(), origin(), inputs()), |(tree, origin, inputs)| {
        World::run(read(tree).unwrap(), origin, &inputs, false).wind_up();
    });
}

#[test]
fn a_self_tuning_policy_leaks_nothing_either() {
    let tuning = select(vec![
        json!({ "circuitBreaker": true, "backoff": true, "replaceLostAttempts": true, "earlyOverdue": true }),
        json!({ "circuitBreaker": true, "backoff": true, "patient": true }),
    ]);
    check(
        (tree(), tuning, origin(), inputs(), any::<bool>()),
        |(mut tree, tuning, origin, mut inputs, is_fast)| {
            if is_fast {
                keep_the_clock_steady(&mut inputs);
            }
            tree["selfTuning"] = tuning;
            World::run(read(tree).unwrap(), origin.min(YEAR), &inputs, is_fast).wind_up();
        },
    );
}

#[test]
fn a_run_on_the_fast_path_decides_as_one_without() {
    let absorbed = Cell::new(0);
    check((tree(), origin(), inputs()), |(tree, origin, mut inputs)| {
        let origin = origin.min(YEAR);
        keep_the_clock_steady(&mut inputs);
        let run = |uses_fast_path| World::run(read(tree.clone()).unwrap(), origin, &inputs, uses_fast_path);
        let (with, without) = (run(true), run(false));
        assert_eq!(with.seen.iter().zip(&without.seen).find(|(with, without)| with != without), None);
        absorbed.set(absorbed.get() + with.absorbed);
        with.wind_up();
    });
    assert!(
        absorbed.get() > Config::default().cases as usize / 2,
        "only {} calls took the fast path",
        absorbed.get()
    );
}

#[test]
fn settings_read_back_as_they_were_written() {
    check(settings(), |settings| assert_eq!(ValidSettings::read(&settings.to_value()), Ok(settings)));
}

#[test]
fn a_delay_is_within_its_bounds_and_never_below_the_servers_wait() {
    check((settings(), any::<u64>(), option::of(span())), |(settings, seed, server_wait)| {
        let Some(retry) = settings.retry.clone() else { return };
        let (mut policy, mut previous) = (Policy::new(settings, seed, Nanos::ZERO), None);
        let least = server_wait.unwrap_or_default();
        for attempt in 1..retry.max_attempts {
            previous = policy.next_delay(attempt, server_wait, previous);
            assert_eq!(previous.is_none(), least > retry.max_retry_after);
            let Some(delay) = previous else { return };
            let (low, high) = retry.backoff().bounds(attempt);
            assert!(low <= high && high <= retry.max_wait_duration.unwrap_or(Nanos::NEVER));
            let spread = least + Nanos(least.0 / 5);
            assert!(
                delay >= low.max(least)
                    && delay <= retry.max_wait_duration.unwrap_or(Nanos::NEVER).max(spread)
            );
            assert!(server_wait.is_some() || delay <= high);
        }
        assert_eq!(policy.next_delay(retry.max_attempts, None, None), None);
    });
}

#[test]
fn damaged_dates_and_durations_are_read_or_ignored() {
    let intact = select(vec![
        "Tue, 10 Mar 2026 12:02:00 GMT, 30",
        "Tuesday, 10-Mar-26 12:02:00 -0500",
        "Mon Mar  9 00:00:30 2026",
        "2026-03-10T12:02:00.5+01:00",
        "P1DT2H3M4.5S",
        "1m30s",
    ]);
    let scraps = select(vec!["", ",", "-", ":", ".", " ", "0", "9", "é", "99999999999999999999"]);
    let wall = prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX), Just(0)];
    check((intact, vec((0..24usize, scraps), 20), wall), |(intact, edits, wall)| {
        for (position, scrap) in edits {
            let text =
                [&intact[..position % intact.len()], scrap, &intact[position % intact.len() + 1..]].concat();
            for date in [None, Some(text.as_bytes())] {
                assert!(parse_retry_after(text.as_bytes(), wall, date) <= Some(Nanos::from_secs(1 << 31)));
            }
            assert_eq!(parse_duration(&text), parse_duration(&format!(" {} ", text.to_ascii_uppercase())));
        }
    });
}
