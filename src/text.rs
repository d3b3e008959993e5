//! Comparing and quoting what users wrote.

use std::fmt::{self, Write};

/// Users' text for a message or a log: cut short, and unable to start a line of its own.
#[derive(Clone, Copy, Debug)]
pub struct OneLine<'a>(pub &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 200;
        let mut chars = self.0.chars();
        for c in chars.by_ref().take(MAX_CHARS) {
            if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        if chars.next().is_some() { f.write_str("...") } else { Ok(()) }
    }
}

/// Users' text as a JSON string, quotes included.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JsonString<'a>(pub &'a str);

impl fmt::Display for JsonString<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                ..' ' => write!(f, "\\u{:04x}", u32::from(c))?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

fn letters(word: &str) -> impl Iterator<Item = u8> {
    word.bytes().filter(|byte| !matches!(byte, b'-' | b'_')).map(|byte| byte.to_ascii_lowercase())
}

/// Whether two keys or enum values are one, as Spring sees it: case, `-` and `_` do not matter.
pub(crate) fn same_word(a: &str, b: &str) -> bool {
    letters(a.trim()).eq(letters(b.trim()))
}

/// The candidate that `word` most likely stands for, if any is close.
pub(crate) fn nearest<'a>(word: &str, candidates: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORD: usize = 64;
    let word: Vec<u8> = letters(word).take(LONGEST_WORD).collect();
    let scored = candidates.filter_map(|candidate| {
        let other: Vec<u8> = letters(candidate).take(LONGEST_WORD).collect();
        let distance = edit_distance(&word, &other);
        let is_part = word.len() >= 4 && other.windows(word.len()).any(|part| part == word);
        (is_part || distance * 2 <= word.len().max(other.len())).then_some((distance, candidate))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// Levenshtein's distance, a row at a time.
fn edit_distance(a: &[u8], b: &[u8]) -> usize {
    let mut row: Vec<usize> = (1..=b.len()).collect();
    for (index, x) in a.iter().enumerate() {
        let (mut diagonal, mut left) = (index, index + 1);
        for (y, above) in b.iter().zip(&mut row) {
            left = (diagonal + usize::from(x != y)).min(left + 1).min(*above + 1);
            diagonal = std::mem::replace(above, left);
        }
    }
    row.last().copied().unwrap_or(a.len())
}

/// Splits off the leading bytes that satisfy `wanted`, which must be true of ASCII only.
pub(crate) fn split_while(text: &str, wanted: fn(&u8) -> bool) -> (&str, &str) {
    text.split_at_checked(text.bytes().take_while(wanted).count()).unwrap_or(("", text))
}

/// A plain decimal such as `-1.15`. With up to 15 digits it gives the nearest float, as the standard parser
/// does, whose tables would be a tenth of the npm package.
pub(crate) fn parse_number(text: &str) -> Option<f64> {
    let (sign, text) = match text.strip_prefix('-') {
        Some(text) => (-1.0, text),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = whole.chars().chain(fraction.chars()).map(|digit| digit.to_digit(10)).peekable();
    digits.peek()?;
    let scaled = digits.try_fold(0.0, |sum, digit| Some(sum * 10.0 + f64::from(digit?)))?;
    Some(sign * scaled / fraction.chars().fold(1.0, |scale, _| scale * 10.0))
}

/// A float with the fewest decimals that read back the same. The standard formatter is as large as the parser.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Decimal {
    Single(f32),
    Double(f64),
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TOO_MANY_DIGITS: f64 = 1e16;
        let (number, is_single) = match *self {
            Self::Single(number) => (f64::from(number), true),
            Self::Double(number) => (number, false),
        };
        if number.is_nan() {
            return f.write_str("NaN");
        }
        let (sign, size) = (if number < 0.0 { "-" } else { "" }, number.abs());
        if size >= u64::MAX as f64 {
            return write!(
                f,
                "{sign}{}",
                if size.is_finite() { "a number of over 19 digits" } else { "Infinity" }
            );
        }
        let (mut scale, mut decimals) = (1u64, 0);
        let digits = loop {
            let digits = (size * scale as f64).round();
            let read_back = digits / scale as f64;
            let is_same = if is_single { read_back as f32 == size as f32 } else { read_back == size };
            if is_same || digits.max(scale as f64) >= TOO_MANY_DIGITS {
                break digits as u64;
            }
            (scale, decimals) = (scale * 10, decimals + 1);
        };
        write!(f, "{sign}{}", digits / scale)?;
        if decimals == 0 { Ok(()) } else { write!(f, ".{:0decimals$}", digits % scale) }
    }
}

/// `digits` or `digits.digits`, times `unit`: exact, rounded up and saturating, which a float is not.
pub(crate) fn scaled_decimal(text: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if [whole, fraction].iter().any(|part| part.is_empty() || !part.bytes().all(|b| b.is_ascii_digit())) {
        return None;
    }
    let digit = |byte: u8| u64::from(byte - b'0');
    let whole = whole.bytes().fold(0u64, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
    let fraction = fraction.bytes().rev().fold(0, |sum, byte| (sum + digit(byte) * unit).div_ceil(10));
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

#[cfg(test)]
mod tests {
    use super::{Decimal, parse_number};

    #[test]
    fn numbers_are_read_and_written_as_by_the_standard_library() {
        for hundredths in -2_000..20_000 {
            let text = (f64::from(hundredths) / 100.0).to_string();
            assert_eq!(parse_number(&text), text.parse().ok());
            assert_eq!(parse_number(&text).map(|number| Decimal::Double(number).to_string()), Some(text));
        }
        for (failed, calls) in (1..100u8).flat_map(|calls| (0..=calls).map(move |failed| (failed, calls))) {
            let rate = f32::from(failed) * 100.0 / f32::from(calls);
            assert_eq!(Decimal::Single(rate).to_string().parse(), Ok(rate));
        }
        assert_eq!(Decimal::Single(100.0 / 3.0).to_string(), "33.333332");
        assert_eq!([".5", "5.", "+5"].map(parse_number), [Some(0.5), Some(5.0), Some(5.0)]);
        assert_eq!(["", ".", "-", "1,5", "1.2.3", "NaN", "1e3"].map(parse_number), [None; 7]);
    }
}
