//! An instance whose store holds any reports, summaries and overrides, and that calls through its policies.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::Result;
use libfuzzer_sys::fuzz_target;
use tripline::fleet::{Command, Fleet, Options, Step};
use tripline::{Nanos, Policy, ValidSettings};
use tripline_fuzz::{Input, exercise, number, samples};

const POLICIES: [&str; 2] = ["a", "b"];
const LARGEST: u64 = 999_999_999_999_999;

static SETTINGS: LazyLock<Vec<ValidSettings>> = LazyLock::new(|| samples("fleet"));

/// Text in the wire format with any numbers in it, and now and then a flaw.
fn document(input: &mut Input<'_>) -> Result<String> {
    let mut text = String::new();
    for line in 0..=input.int_in_range(0..=3)? {
        text +=
            if line == 0 { "tripline/1" } else { input.choose(&["a", "b", "a/key", "a%cost", "b%cost"])? };
        for _ in 0..input.int_in_range(0..=5)? {
            let letter = char::from(*input.choose(b"snxuvfrdhepotz")?);
            text += &format!(" {letter}{}", number(input)?.min(LARGEST));
        }
        text += if input.arbitrary::<u8>()? == u8::MAX { input.arbitrary()? } else { "\n" };
    }
    Ok(text)
}

/// Answers as a store would. `summary` is the one that the instance last merged, which it may read back.
fn answer(commands: &[Command], summary: &mut String, input: &mut Input<'_>) -> Result<Vec<String>> {
    let mut replies = Vec::new();
    for command in commands {
        match (command[0].as_str(), command[1].contains("summary")) {
            ("SET", true) => summary.clone_from(&command[2]),
            ("MGET", true) if input.arbitrary()? => replies.push(summary.clone()),
            ("MGET", _) => {
                for _ in &command[1..] {
                    replies.push(document(input)?);
                }
            }
            ("SMEMBERS", _) => {
                let names = ["report:1", "override:a", "report:2", "override:b", "report:3"];
                replies.extend(names.map(String::from).into_iter().take(input.int_in_range(0..=5)?));
                replies.extend(input.arbitrary::<Option<&str>>()?.map(|id| format!("override:{id}")));
            }
            ("PTTL", _) => replies.push((number(input)? as i64).saturating_sub(2).to_string()),
            _ => replies.push((*input.choose(&["OK", ""])?).to_owned()),
        }
    }
    Ok(replies)
}

fn run(input: &mut Input<'_>) -> Result<()> {
    let (mut now, mut summary, mut replies) = (Nanos::ZERO, String::new(), Ok(Vec::new()));
    let mut fleet = Fleet::new(Options::new(), 42).unwrap();
    let settings = [input.choose(&SETTINGS)?, input.choose(&SETTINGS)?];
    let mut policies = settings.map(|settings| Policy::new(settings.clone(), 7, now));
    while !input.is_empty() {
        match fleet.advance(std::mem::replace(&mut replies, Ok(Vec::new())), now) {
            Step::Visit => {
                for (name, policy) in POLICIES.into_iter().zip(&mut policies) {
                    fleet.visit(name, None, policy, now);
                }
            }
            Step::Send(commands) => {
                replies = match input.arbitrary::<u8>()? {
                    255 => Err("connection reset"),
                    254 => Ok(input.arbitrary()?),
                    _ => Ok(answer(&commands, &mut summary, input)?),
                }
            }
            Step::Sleep(span) => {
                now += span;
                for _ in 0..input.int_in_range(0..=4)? {
                    exercise(&mut policies[input.choose_index(2)?], input, &mut now)?;
                }
            }
            Step::Log(_) | Step::Ready => {}
            Step::Done => break,
        }
    }
    Ok(())
}

fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Input::new(bytes));
});
