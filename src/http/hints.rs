//! What a response's headers ask of the client.

use super::quota::read_reset;
use super::retry_after::{field, parse_millis, parse_retry_after};
use crate::base::outcome::Hints;
use crate::settings::{Retry, Settings};

impl Hints {
    /// Reads a response's headers.
    ///
    /// `header` gives the value for a lower-case name, repeated headers joined by commas. `wall_millis` is
    /// the time since the Unix epoch, used only for a date in a response that has no `Date`.
    pub fn read<V: AsRef<[u8]>>(
        settings: &Settings,
        mut header: impl FnMut(&str) -> Option<V>,
        wall_millis: i64,
    ) -> Self {
        let millis = ["retry-after-ms", "x-ms-retry-after-ms"]
            .into_iter()
            .find_map(|name| parse_millis(field(header(name)?.as_ref())?));
        let retry_after = millis.or_else(|| {
            let value = header("retry-after")?;
            parse_retry_after(value.as_ref(), wall_millis, header("date").as_ref().map(AsRef::as_ref))
        });
        let paces = settings.retry.as_ref().is_some_and(Retry::paces_policy);
        Self { retry_after, quota_reset: if paces { read_reset(&mut header, wall_millis) } else { None } }
    }
}
