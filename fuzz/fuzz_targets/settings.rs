//! Durations, and one policy's settings. Whatever is accepted must read back the same, and carry calls.
#![no_main]

use libfuzzer_sys::arbitrary::Result;
use libfuzzer_sys::fuzz_target;
use tripline::settings::parse_duration;
use tripline::{Nanos, Policy, ValidSettings};
use tripline_fuzz::{Input, assert_reads_back, exercise, number, policy_tree};

fn run(input: &mut Input<'_>) -> Result<()> {
    let mut read = || Ok(ValidSettings::read(&policy_tree(input)?).ok());
    let (Some(first), second) = (read()?, read()?) else { return Ok(()) };
    assert_reads_back(&first);
    let mut now = Nanos::ZERO;
    let mut policy = Policy::new(first.clone(), 7, now);
    while !input.is_empty() {
        match input.int_in_range(0..=7)? {
            0 => policy.reconfigure(first.clone(), now),
            1 => policy.reconfigure(second.as_ref().unwrap_or(&first).clone(), now),
            2 => now += Nanos(number(input)?),
            _ => exercise(&mut policy, input, &mut now)?,
        }
    }
    Ok(())
}

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    assert_eq!(parse_duration(&text), parse_duration(&format!(" {} ", text.to_ascii_uppercase())));
    let _ = run(&mut Input::new(bytes));
});
