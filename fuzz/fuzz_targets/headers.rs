//! Waits, dates and quotas in a response's headers. The first line is the wall clock; each other is a header.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tripline::http::{Hints, is_grpc, status_of_grpc_header};
use tripline::{Nanos, ValidSettings};
use tripline_fuzz::{Input, samples};

const NAMES: [&str; 10] = [
    "retry-after",
    "date",
    "ratelimit",
    "ratelimit-remaining",
    "ratelimit-reset",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-reset-after",
    "retry-after-ms",
    "x-ms-retry-after-ms",
];

static SETTINGS: LazyLock<[ValidSettings; 2]> = LazyLock::new(|| samples("instance"));

fuzz_target!(|bytes: &[u8]| {
    let mut lines = bytes.split(|byte| *byte == b'\n');
    let wall_millis = Input::new(lines.next().unwrap()).arbitrary().unwrap();
    let header = |name: &str| lines.clone().zip(NAMES).find(|(_, it)| *it == name).map(|(line, _)| line);
    let hints = Hints::read(&SETTINGS[0], 429, header, wall_millis);
    assert!(hints.retry_after.max(hints.quota_reset) <= Some(Nanos::from_secs(1 << 31)));

    is_grpc(bytes);
    assert!((200..600).contains(&status_of_grpc_header(Some(bytes))));
});
