//! A host of your own on the bare core: an event loop with a timer heap, and no thread, lock or runtime.
//!
//! The upstream and the clock are simulated. A real loop would poll its sockets until the next timer is due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tripline::host::{Call, CallOptions, Ending, Step};
use tripline::settings::Preset;
use tripline::{Nanos, Outcome, Policy, Settings, SettingsError, Topic};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Input {
    Reply { attempt: u32, status: u16 },
    Timer,
}

/// The first call is served, the second after a 503, and the third after an attempt that hangs.
fn upstream(call: usize, attempt: u32) -> (Nanos, u16) {
    match (call, attempt) {
        (1, 1) => (Nanos::from_millis(5), 503),
        (2, 1) => (Nanos::from_secs(600), 200),
        _ => (Nanos::from_millis(40), 200),
    }
}

fn main() -> Result<(), SettingsError> {
    let mut policy = Policy::new(Settings::from(Preset::Conservative).validate()?, 7, Nanos::ZERO);
    policy.subscribe(Topic::LOGGED.iter().copied());
    let mut calls = [(); 3].map(|()| Call::new(&mut policy, CallOptions::default(), Nanos::ZERO));
    let mut inputs: BinaryHeap<_> =
        (0..calls.len()).map(|id| Reverse((Nanos::ZERO, id, Input::Timer))).collect();

    while let Some(Reverse((now, id, input))) = inputs.pop() {
        let call = &mut calls[id];
        let step = match input {
            // Timers are never cancelled here. One that is out of date is simply skipped.
            _ if call.is_over() => continue,
            Input::Timer if now < call.wake_at() => continue,
            Input::Timer => call.poll(&mut policy, now),
            Input::Reply { attempt, status } => {
                call.finish(&mut policy, attempt, &Outcome::response(status), now)
            }
        };
        match step {
            Step::Start(attempt) => {
                let (latency, status) = upstream(id, attempt.number);
                inputs.push(Reverse((now + latency, id, Input::Reply { attempt: attempt.number, status })));
            }
            Step::End(ending) => {
                println!("{now}: call {id} is {ending:?} at attempt {}", call.attempts());
                assert_eq!(ending, Ending::Served);
            }
            // With a bulkhead, a host also keeps a `Driver`, and releases the slots of work that timed out.
            _ => {}
        }
        if call.wake_at() != Nanos::NEVER {
            inputs.push(Reverse((call.wake_at(), id, Input::Timer)));
        }
        for line in
            std::iter::from_fn(|| policy.poll_event()).filter_map(|event| event.log_line("flights", ""))
        {
            println!("{now}: {}", line.text);
        }
    }
    assert!(calls.iter().all(Call::is_over));
    Ok(())
}

#[test]
fn every_call_is_served() {
    main().unwrap();
}
