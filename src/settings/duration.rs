//! Durations as people write them: `10s`, `1.5s`, `1m30s`, `PT10S`, or a number of milliseconds.

use super::MILLISECOND;
use crate::base::text::{scaled_decimal, split_while};
use crate::base::time::Nanos;

/// Reads a duration, or gives `None` if the text is not one.
pub fn parse_duration(text: &str) -> Option<Nanos> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_prefix('+').unwrap_or(&text);
    if let Some(nanos) = scaled_decimal(text, MILLISECOND.0) {
        return Some(Nanos(nanos));
    }
    let Some(iso) = text.strip_prefix('p') else { return sum_of_terms(text) };
    // Before the `T`, ISO 8601's `M` is months, which have no fixed length.
    let (days, time) = iso.split_once('t').unwrap_or((iso, ""));
    if !days.is_empty() && scaled_decimal(days.strip_suffix('d')?, 1).is_none() {
        return None;
    }
    sum_of_terms(&[days, time].concat())
}

fn sum_of_terms(mut text: &str) -> Option<Nanos> {
    let mut total = Nanos::ZERO;
    loop {
        let (number, rest) = split_while(text, |byte| byte.is_ascii_digit() || *byte == b'.');
        let (name, rest) = split_while(rest.trim_start(), u8::is_ascii_alphabetic);
        total += Nanos(scaled_decimal(number, unit(name)?.0)?);
        text = rest.trim_start();
        if text.is_empty() {
            return Some(total);
        }
    }
}

fn unit(name: &str) -> Option<Nanos> {
    Some(match name {
        "ns" => Nanos(1),
        "us" => Nanos(1_000),
        "ms" | "millis" | "milliseconds" => MILLISECOND,
        "s" | "sec" | "secs" | "second" | "seconds" => Nanos::from_secs(1),
        "m" | "min" | "mins" | "minute" | "minutes" => Nanos::from_secs(60),
        "h" | "hour" | "hours" => Nanos::from_secs(3_600),
        "d" | "day" | "days" => Nanos::from_secs(86_400),
        _ => return None,
    })
}
