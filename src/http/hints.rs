//! What a response's headers ask of the client.

use super::Reply;
use super::quota::read_reset;
use super::retry_after::{field, parse_millis, parse_retry_after};
use crate::base::failure::ErrorCode;
use crate::base::outcome::Hints;
use crate::base::time::Nanos;
use crate::settings::Settings;

const GRPC_PUSHBACK: &str = "grpc-retry-pushback-ms";

impl Hints {
    /// Reads the headers of a response with this status, or the metadata of a gRPC status.
    ///
    /// `header` gives the value for a lower-case name, repeated headers joined by commas. `wall_millis` is
    /// the time since the Unix epoch, used only for a date in a response that has no `Date`.
    pub fn read<V: AsRef<[u8]>>(
        settings: &Settings,
        status: u16,
        mut header: impl FnMut(&str) -> Option<V>,
        wall_millis: i64,
    ) -> Self {
        let mut hints = Self { retry_after: read_wait(&mut header, wall_millis), ..Self::NONE };
        if status >= 400 {
            hints.read_retry_advice(&mut header);
        }
        let paces = settings.pausing_retry().is_some();
        let lacks_wait = status == 429 && hints.retry_after.is_none();
        if paces || lacks_wait {
            let reset = read_reset(&mut header, wall_millis);
            if paces {
                hints.quota_reset = reset;
            }
            if lacks_wait {
                hints.retry_after = reset;
            }
        }
        hints
    }

    fn read_retry_advice<V: AsRef<[u8]>>(&mut self, header: &mut impl FnMut(&str) -> Option<V>) {
        self.should_retry = ["x-should-retry", "stripe-should-retry"]
            .into_iter()
            .find_map(|name| field(header(name)?.as_ref())?.to_ascii_lowercase().parse().ok());
        self.gave_up = header(Reply::ERROR_HEADER)
            .is_some_and(|code| field(code.as_ref()) == Some(ErrorCode::ServiceUnavailable.as_str()));
        if let Some(pushback) = header(GRPC_PUSHBACK) {
            match field(pushback.as_ref()).and_then(parse_millis) {
                Some(wait) => self.retry_after = Some(wait),
                // gRPC's retry design (gRFC A6) reads a negative or garbled value as "do not retry".
                None => self.should_retry = Some(false),
            }
        }
    }
}

fn read_wait<V: AsRef<[u8]>>(header: &mut impl FnMut(&str) -> Option<V>, wall_millis: i64) -> Option<Nanos> {
    let millis = ["retry-after-ms", "x-ms-retry-after-ms"]
        .into_iter()
        .find_map(|name| parse_millis(field(header(name)?.as_ref())?));
    millis.or_else(|| {
        let value = header("retry-after")?;
        parse_retry_after(value.as_ref(), wall_millis, header("date").as_ref().map(AsRef::as_ref))
    })
}
