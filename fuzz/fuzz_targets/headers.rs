//! A response's headers. The first line gives the wall clock and the status. Each other is a header's value, or
//! is empty if the header is absent, in the order in which the headers are asked for.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use tripline::host::Body;
use tripline::http::{Hints, is_grpc, parse_grpc_timeout, status_of_grpc_header};
use tripline::{Nanos, ValidSettings};
use tripline_fuzz::{Input, samples};

static SETTINGS: LazyLock<Vec<ValidSettings>> = LazyLock::new(|| samples("instance"));

fuzz_target!(|bytes: &[u8]| {
    let mut lines = bytes.split(|byte| *byte == b'\n');
    let mut first = Input::new(lines.next().unwrap());
    let status = *first.choose(&[429, 200, 503]).unwrap();
    let settings = first.choose(&SETTINGS).unwrap();
    let wall_millis = first.arbitrary().unwrap();
    let hints = Hints::read(settings, status, |_| lines.next().filter(|line| !line.is_empty()), wall_millis);
    assert!(hints.retry_after.max(hints.quota_reset) <= Some(Nanos::from_secs(1 << 31)));

    is_grpc(bytes);
    parse_grpc_timeout(bytes);
    Body::of_response(status, bytes);
    assert!((200..600).contains(&status_of_grpc_header(Some(bytes))));
});
