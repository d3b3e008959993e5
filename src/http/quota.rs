//! Quota headers: the IETF's `RateLimit` field in its drafts' forms, and the older pairs of headers.

use super::date::parse_date;
use super::retry_after::{capped, field};
use crate::base::text::scaled_decimal;
use crate::base::time::Nanos;
use crate::settings::parse_duration;

/// The header with what is left of a quota, then those that may say when it is renewed, best first.
const FAMILIES: [(&str, &[&str]); 9] = [
    ("ratelimit-remaining", &["ratelimit-reset"]),
    ("x-ratelimit-remaining", &["x-ratelimit-reset-after", "x-ratelimit-reset"]),
    ("x-rate-limit-remaining", &["x-rate-limit-reset"]),
    ("x-ratelimit-remaining-requests", &["x-ratelimit-reset-requests"]),
    ("x-ratelimit-remaining-tokens", &["x-ratelimit-reset-tokens"]),
    ("anthropic-ratelimit-requests-remaining", &["anthropic-ratelimit-requests-reset"]),
    ("anthropic-ratelimit-tokens-remaining", &["anthropic-ratelimit-tokens-reset"]),
    ("anthropic-ratelimit-input-tokens-remaining", &["anthropic-ratelimit-input-tokens-reset"]),
    ("anthropic-ratelimit-output-tokens-remaining", &["anthropic-ratelimit-output-tokens-reset"]),
];

/// Servers give a reset as a delay, or as seconds or milliseconds since 1970. Only its size tells which.
const EPOCH_SECONDS_FROM: u64 = 1_000_000_000;
const EPOCH_MILLIS_FROM: u64 = 1_000_000_000_000;

/// How long until every quota that is spent is renewed; `None` if none is spent.
pub(super) fn read_reset<V: AsRef<[u8]>>(
    header: &mut dyn FnMut(&str) -> Option<V>,
    wall_millis: i64,
) -> Option<Nanos> {
    let mut text = |name: &str| Some(field(header(name)?.as_ref())?.to_owned());
    longest_reset(&mut text, wall_millis).map(capped)
}

fn longest_reset(header: &mut dyn FnMut(&str) -> Option<String>, wall_millis: i64) -> Option<u64> {
    let mut longest = header("ratelimit").and_then(|value| structured_reset(&value));
    for (remaining, resets) in FAMILIES {
        let Some(remaining) = header(remaining).filter(|counts| counts.split(',').any(is_spent)) else {
            continue;
        };
        let Some(reset) = resets.iter().find_map(|name| header(name)) else { continue };
        let sent_at = header("date").and_then(|date| parse_date(&date, wall_millis)).unwrap_or(wall_millis);
        // Several quotas come as two lists in step. A date has a comma of its own, and comes alone.
        let in_step = remaining.split(',').zip(reset.split(',')).filter(|(count, _)| is_spent(count));
        let listed = in_step.filter_map(|(_, reset)| millis_until(reset.trim_ascii(), sent_at)).max();
        longest = longest.max(listed.or_else(|| millis_until(&reset, sent_at)));
    }
    longest
}

fn is_spent(remaining: &str) -> bool {
    scaled_decimal(remaining.trim_ascii(), 1) == Some(0)
}

fn millis_until(reset: &str, sent_at: i64) -> Option<u64> {
    let instant = match scaled_decimal(reset, 1_000) {
        Some(millis) if millis / 1_000 < EPOCH_SECONDS_FROM => return Some(millis),
        Some(millis) if millis / 1_000 < EPOCH_MILLIS_FROM => millis as i64,
        Some(micros) => (micros / 1_000) as i64,
        None => match parse_duration(reset) {
            Some(delay) => return Some(delay.ceil_millis()),
            None => parse_date(reset, sent_at)?,
        },
    };
    Some(instant.saturating_sub(sent_at).max(0).unsigned_abs())
}

/// Reads `"day";r=0;t=30, "hour";r=5;t=9`, and the seventh draft's `limit=100, remaining=0, reset=30`.
fn structured_reset(value: &str) -> Option<u64> {
    let mut longest = None;
    let mut is_empty = false;
    let mut reset = None;
    for part in split_outside_quotes(value) {
        match part.trim_ascii().split_once('=') {
            Some(("r" | "remaining", count)) => is_empty = is_spent(count),
            Some(("t" | "reset", seconds)) => reset = scaled_decimal(seconds, 1_000),
            Some((key, _)) if !key.starts_with('"') => {}
            // A policy's name begins the next item.
            _ => {
                is_empty = false;
                reset = None;
            }
        }
        if is_empty && reset.is_some() {
            longest = longest.max(reset.take());
            is_empty = false;
        }
    }
    longest
}

fn split_outside_quotes(value: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    value.split(move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        !is_quoted && matches!(c, ',' | ';')
    })
}
