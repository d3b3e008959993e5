//! Two workers share a state, whose bytes are overwritten in between and given a checksum that fits.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::Result;
use libfuzzer_sys::fuzz_target;
use siphasher::sip::SipHasher13;
use tripline::host::CallOptions;
use tripline::proxy::{self, Evidence, Replica, Store};
use tripline::{Nanos, ValidSettings};
use tripline_fuzz::{Input, exercise, number, samples};

static SETTINGS: LazyLock<Vec<ValidSettings>> = LazyLock::new(|| samples("instance"));

#[derive(Default)]
struct Entry {
    bytes: Vec<u8>,
    now: Nanos,
}

impl Store for Entry {
    fn load(&mut self, _name: &str) -> (Vec<u8>, u32) {
        (self.bytes.clone(), 0)
    }

    fn swap(&mut self, _name: &str, bytes: &[u8], _version: u32) -> bool {
        // This shows that `damage` gets past the checksum.
        let (body, sum) = bytes.split_last_chunk().unwrap();
        assert_eq!(checksum(body), *sum, "the state's checksum has changed, and this target's must follow");
        self.bytes = bytes.to_vec();
        true
    }

    fn now(&mut self) -> Nanos {
        self.now
    }

    fn latest_stall(&self) -> (Nanos, Nanos) {
        (Nanos::ZERO, Nanos::ZERO)
    }
}

fn checksum(body: &[u8]) -> [u8; 8] {
    SipHasher13::new().hash(body).to_le_bytes()
}

/// Puts other bytes in place of a few, or the largest number of a type in place of one byte.
fn damage(bytes: &mut Vec<u8>, input: &mut Input<'_>) -> Result<()> {
    const U32_MAX: &[u8] = b"\xff\xff\xff\xff\x0f";
    const U64_MAX: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    let body_len = bytes.len().saturating_sub(8);
    let start = input.int_in_range(0..=body_len)?;
    let (removed, inserted) = match input.int_in_range(0..=3)? {
        0 => (1, U32_MAX),
        1 => (1, U64_MAX),
        2 => (1, input.bytes(1)?),
        _ => (input.int_in_range(0..=10)?, input.arbitrary()?),
    };
    bytes.truncate(body_len);
    bytes.splice(start..body_len.min(start + removed), inserted.iter().copied());
    bytes.extend(checksum(bytes));
    Ok(())
}

fn run(input: &mut Input<'_>) -> Result<()> {
    let mut entry = Entry::default();
    let mut worker =
        |seed| Ok(Replica::new(String::new(), input.choose(&SETTINGS)?.clone(), seed, Nanos::ZERO).unwrap());
    let mut workers = [worker(1)?, worker(2)?];
    while !input.is_empty() {
        match input.int_in_range(0..=7)? {
            0 | 1 => damage(&mut entry.bytes, input)?,
            2 => entry.now += Nanos(number(input)?),
            choice => {
                let worker = &mut workers[choice % 2];
                if choice > 3 {
                    worker.claim(&mut entry, &[Evidence::NewConnection(number(input)?)]);
                }
                let kind =
                    *input.choose(&[proxy::Input::Other, proxy::Input::Admission, proxy::Input::Success])?;
                entry.now = worker.update(&mut entry, kind, |transaction| {
                    let mut call = transaction.begin(&CallOptions::default());
                    if choice == 7 {
                        let _ = call.poll(transaction.policy, transaction.now);
                        let _ = transaction.try_leave_queue(&mut call, true);
                    }
                    exercise(transaction.policy, input, &mut transaction.now).map(|()| transaction.now)
                })?;
            }
        }
    }
    Ok(())
}

fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Input::new(bytes));
});
