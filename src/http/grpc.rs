//! gRPC statuses in HTTP's terms, so that one set of rules and settings covers both.

use crate::base::failure::ErrorCode;
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;

/// Whether a message with this `Content-Type` is gRPC. gRPC-Web is not: its status is inside the body.
pub fn is_grpc(content_type: &[u8]) -> bool {
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// The time that a `grpc-timeout` header gives a call: up to eight digits and a unit.
pub fn parse_grpc_timeout(value: &[u8]) -> Option<Nanos> {
    let (unit, digits) = value.split_last()?;
    let unit = match unit {
        b'H' => Nanos::from_secs(3_600),
        b'M' => Nanos::from_secs(60),
        b'S' => Nanos::from_secs(1),
        b'm' => Nanos::from_millis(1),
        b'u' => Nanos(1_000),
        b'n' => Nanos(1),
        _ => return None,
    };
    Some(unit.times(str::from_utf8(digits).ok()?.parse().ok()?))
}

/// The HTTP status that a `grpc-status` header is judged as. One that is missing or garbled means `UNKNOWN`.
pub fn status_of_grpc_header(value: Option<&[u8]>) -> u16 {
    const UNKNOWN: u32 = 2;
    status_of_grpc(value.and_then(|value| str::from_utf8(value).ok()?.parse().ok()).unwrap_or(UNKNOWN))
}

/// The HTTP status that a `grpc-status` is judged as, following `google.rpc.Code`.
///
/// `UNIMPLEMENTED` is the exception: a method that does not exist says no more of a server than a 404 does.
pub const fn status_of_grpc(grpc_status: u32) -> u16 {
    match grpc_status {
        0 => 200,
        1 => 499,
        3 | 9 | 11 => 400,
        4 => 504,
        5 | 12 => 404,
        6 | 10 => 409,
        7 => 403,
        8 => 429,
        14 => 503,
        16 => 401,
        _ => 500,
    }
}

impl Outcome<'_> {
    /// A gRPC call failed with this `grpc-status`. Its metadata are read as a response's headers are.
    pub const fn grpc(grpc_status: u32) -> Self {
        Self { status: Some(status_of_grpc(grpc_status)), ..Self::of(Kind::Error) }
    }
}

impl ErrorCode {
    /// The `grpc-status` that tells a gRPC caller of this error.
    pub const fn grpc_status(self) -> u32 {
        const DEADLINE_EXCEEDED: u32 = 4;
        const RESOURCE_EXHAUSTED: u32 = 8;
        const UNAVAILABLE: u32 = 14;
        match self {
            Self::Timeout => DEADLINE_EXCEEDED,
            Self::RateLimited => RESOURCE_EXHAUSTED,
            _ => UNAVAILABLE,
        }
    }
}
