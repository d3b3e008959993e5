//! Comparing and quoting what users wrote.

mod decimal;

use std::fmt::{self, Write};

pub(crate) use decimal::{Decimal, parse_number, scaled_decimal};

/// Users' text for a message or a log: cut short, and unable to start a line or turn the direction of writing.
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
    word.bytes().filter(|byte| !matches!(byte, b'-' | b'_' | b' ')).map(|byte| byte.to_ascii_lowercase())
}

/// Whether two keys or enum values are one, as Spring sees it: case, `-`, `_` and spaces do not matter.
pub(crate) fn same_word(a: &str, b: &str) -> bool {
    // Most pairs differ in their first letter, and most others are spelt alike.
    letters(a).next() == letters(b).next() && (a == b || letters(a).eq(letters(b)))
}

/// Gives the next of some words. Unlike a `dyn Iterator`, it brings no unused methods into wasm.
type NextWord<'n, 'a> = &'n mut dyn FnMut() -> Option<&'a str>;

/// Words for a message, cut short if they are many.
pub(crate) fn listed<'a>(mut words: impl Iterator<Item = &'a str>) -> String {
    list(&mut || words.next())
}

fn list(next: NextWord<'_, '_>) -> String {
    const MOST_SHOWN: usize = 30;
    let (mut list, mut count) = (String::new(), 0);
    while let Some(word) = next() {
        if count < MOST_SHOWN {
            _ = write!(list, "{}{}", if count == 0 { "" } else { ", " }, OneLine(word));
        }
        count += 1;
    }
    if count > MOST_SHOWN {
        _ = write!(list, " and {} more", count - MOST_SHOWN);
    }
    list
}

/// The candidate that `word` most likely stands for, if any is close.
pub(crate) fn nearest<'a>(word: &str, mut candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    find_nearest(word, &mut || candidates.next())
}

fn find_nearest<'a>(word: &str, next: NextWord<'_, 'a>) -> Option<&'a str> {
    const LONGEST_WORD: usize = 64;
    let word: Vec<u8> = letters(word).take(LONGEST_WORD).collect();
    let scored = std::iter::from_fn(next).filter_map(|candidate| {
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
