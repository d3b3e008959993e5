//! Reading, comparing and quoting what users wrote.

use std::fmt::{self, Write};

/// Displays users' text safely in a message or a log. Long text is truncated, and line breaks, other control
/// characters and bidirectional overrides are escaped.
#[derive(Clone, Copy, Debug)]
pub struct OneLine<'a>(pub &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 200;
        let mut chars = self.0.chars();
        for c in chars.by_ref().take(MAX_CHARS) {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}') {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        if chars.next().is_some() { f.write_str("...") } else { Ok(()) }
    }
}

/// The bytes of a word that Spring's relaxed binding compares: lower case, without `-`, `_` and spaces.
pub(crate) fn letters(word: &str) -> impl Iterator<Item = u8> {
    word.bytes().filter(|byte| !matches!(byte, b'-' | b'_' | b' ')).map(|byte| byte.to_ascii_lowercase())
}

/// Whether two keys or enum values are the same to Spring: case, `-`, `_` and spaces do not matter.
pub(crate) fn same_word(a: &str, b: &str) -> bool {
    a == b || letters(a).eq(letters(b))
}

/// Joins words with commas for a message. A long list is truncated.
pub(crate) fn listed<'a>(mut words: impl Iterator<Item = &'a str>) -> String {
    const MAX_SHOWN: usize = 30;
    let shown: Vec<_> = words.by_ref().take(MAX_SHOWN).map(|word| OneLine(word).to_string()).collect();
    match words.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub(crate) fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // The edit distance takes quadratic time.
    const MAX_COMPARED: usize = 64;
    let normalized = |word| letters(word).take(MAX_COMPARED).collect::<Vec<u8>>();
    let word = normalized(word);
    let close = candidates.filter_map(|candidate| {
        let other = normalized(candidate);
        let distance = strsim::generic_levenshtein(&word, &other);
        let is_substring = word.len() >= 4 && other.windows(word.len()).any(|part| part == word);
        let rank = (!other.starts_with(&word), distance);
        (is_substring || distance * 2 <= word.len().max(other.len())).then_some((rank, candidate))
    });
    close.min_by_key(|(rank, _)| *rank).map(|(_, candidate)| candidate)
}

/// Whether `text` starts with a token such as `@project.version@`, which Maven replaces when it builds.
pub(crate) fn is_maven_token(text: &str) -> bool {
    let name = text.strip_prefix('@').and_then(|rest| rest.split_once('@')).map_or("", |(name, _)| name);
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// Splits off the leading bytes that satisfy `wanted`, which must not end inside a character.
pub(crate) fn split_while(text: &str, wanted: fn(&u8) -> bool) -> (&str, &str) {
    text.split_at_checked(text.bytes().take_while(wanted).count()).unwrap_or(("", text))
}

/// Reads a number as YAML writes it, such as `-1.15`, `10_000`, `1e3` or `0xFF`.
pub(crate) fn parse_number(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    // This rules out `inf` and `NaN`, which the standard parser accepts.
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let magnitude = match digits.split_at_checked(2) {
        Some(("0x", digits)) => u64::from_str_radix(digits, 16).ok()? as f64,
        Some(("0o", digits)) => u64::from_str_radix(digits, 8).ok()? as f64,
        Some(("0b", digits)) => u64::from_str_radix(digits, 2).ok()? as f64,
        _ => digits.parse().ok()?,
    };
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// Multiplies `digits` or `digits.digits` by `unit`, rounding up and saturating.
///
/// With floats, an error in the last bit would be rounded up to a whole extra unit.
pub(crate) fn scaled_decimal(text: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    // Digits fail to parse only when they overflow.
    let whole = whole.parse().unwrap_or(u64::MAX);
    let mut scaled_fraction = 0;
    for digit in fraction.bytes().rev() {
        scaled_fraction = (scaled_fraction + u64::from(digit - b'0') * unit).div_ceil(10);
    }
    Some(whole.saturating_mul(unit).saturating_add(scaled_fraction))
}

#[cfg(test)]
mod tests {
    use super::parse_number;

    #[test]
    fn numbers_are_read_in_each_of_yamls_spellings() {
        assert_eq!([".5", "5.", "+5", "-5"].map(parse_number), [0.5, 5.0, 5.0, -5.0].map(Some));
        assert_eq!(["1e3", "1_000", "0x3E8", "0o1750", "10000e-1"].map(parse_number), [Some(1e3); 5]);
        for text in ["", ".", "-", "--1", "1,5", "1.2.3", "NaN", "inf", "1e", "e3", "_1", "0x"] {
            assert_eq!(parse_number(text), None, "{text}");
        }
    }
}
