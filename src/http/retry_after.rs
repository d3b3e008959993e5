//! The `Retry-After` field (RFC 9110, section 10.2.3), and what servers really send in it.

use super::date::parse_date;
use crate::base::text::scaled_decimal;
use crate::base::time::Nanos;

const MAX_FIELD_BYTES: usize = 1_024;
/// Waits saturate at 2^31 seconds, as a cache's do (RFC 9111, section 1.2.2).
const MAX_MILLIS: u64 = (1 << 31) * 1_000;

/// A field's value as text, unless it is too long or is not text.
pub(super) fn field(value: &[u8]) -> Option<&str> {
    if value.len() > MAX_FIELD_BYTES {
        return None;
    }
    Some(str::from_utf8(value).ok()?.trim_ascii())
}

pub(super) fn capped(millis: u64) -> Nanos {
    Nanos::from_millis(millis.min(MAX_MILLIS))
}

pub(super) fn parse_millis(value: &str) -> Option<Nanos> {
    longest(value, |member| scaled_decimal(member, 1))
}

/// The wait that a `Retry-After` value asks for, rounded up to a millisecond; `None` to ignore the header.
///
/// A date is measured from the response's `Date` header if that is readable, so the two clocks need not
/// agree, and otherwise from `wall_millis`, the time since the Unix epoch. A past date gives zero.
pub fn parse_retry_after(value: &[u8], wall_millis: i64, date: Option<&[u8]>) -> Option<Nanos> {
    longest(field(value)?, |member| {
        scaled_decimal(member, 1_000).or_else(|| {
            let sent_at = date.and_then(|date| parse_date(field(date)?, wall_millis)).unwrap_or(wall_millis);
            Some(parse_date(member, sent_at)?.saturating_sub(sent_at).max(0).unsigned_abs())
        })
    })
}

/// HTTP stacks join a repeated header with commas. All its members must be readable; the longest wins.
fn longest(mut value: &str, millis_of: impl Fn(&str) -> Option<u64>) -> Option<Nanos> {
    let mut longest = 0;
    loop {
        // The comma after a weekday is part of its date.
        let ends_member = |(index, _): &(usize, &str)| {
            value
                .get(..*index)
                .is_some_and(|head| !head.trim_ascii().bytes().all(|b| b.is_ascii_alphabetic()))
        };
        let end = value.match_indices(',').find(ends_member).map_or(value.len(), |(index, _)| index);
        longest = longest.max(millis_of(value.get(..end)?.trim_ascii())?);
        match value.get(end + 1..) {
            Some(rest) => value = rest,
            None => return Some(capped(longest)),
        }
    }
}
