//! The text of reports, summaries and overrides. docs/fleet-protocol.md specifies it.

use std::fmt::Write;
use std::ops::{Index, IndexMut};

use crate::base::value::MAX_BYTES;

const FORMAT: &str = "tripline/1";
/// Shares and demand are written in millionths of the limit.
pub(super) const WHOLE: u64 = 1_000_000;
/// Fifteen digits, so that sums have room and any language can hold a number.
const MAX_NUMBER: u64 = 999_999_999_999_999;

/// A number in a line, in the order of [`LETTERS`].
#[derive(Clone, Copy)]
pub(super) enum Field {
    Live,
    Ignored,
    Unsettled,
    Stamp,
    Votes,
    Followers,
    Recovered,
    Demand,
    Held,
    Excess,
    Pause,
    Override,
    Time,
}

const LETTERS: [u8; 13] = *b"nxusvfrdhepot";

/// The numbers of one line. Those that are not written are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fields([u64; LETTERS.len()]);

impl Index<Field> for Fields {
    type Output = u64;

    fn index(&self, field: Field) -> &u64 {
        &self.0[field as usize]
    }
}

impl IndexMut<Field> for Fields {
    fn index_mut(&mut self, field: Field) -> &mut u64 {
        &mut self.0[field as usize]
    }
}

impl Fields {
    pub fn of(numbers: impl IntoIterator<Item = (Field, u64)>) -> Self {
        let mut fields = Self::default();
        for (field, number) in numbers {
            fields[field] = number;
        }
        fields
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn fraction(&self, field: Field) -> f64 {
        self[field] as f64 / WHOLE as f64
    }

    pub fn set_fraction(&mut self, field: Field, fraction: f64) {
        self[field] = (fraction * WHOLE as f64 + 0.5) as u64;
    }

    /// The first line of a text.
    pub fn as_header(&self) -> String {
        let mut text = String::new();
        self.write_line(FORMAT, &mut text);
        text
    }

    pub fn write_line(&self, name: &str, text: &mut String) {
        text.push_str(name);
        for (letter, number) in LETTERS.iter().zip(self.0).filter(|(_, number)| *number != 0) {
            let _ = write!(text, " {}{}", char::from(*letter), number.min(MAX_NUMBER));
        }
        text.push('\n');
    }
}

/// A text that was well-formed from its first byte to its last.
pub(super) struct Document<'a> {
    pub header: Fields,
    pub lines: Vec<(&'a str, Fields)>,
}

/// Gives `None` for a text that is corrupt, cut short, too long or of another version.
pub(super) fn parse(text: &str) -> Option<Document<'_>> {
    let mut lines = text.strip_suffix('\n').filter(|text| text.len() < MAX_BYTES)?.split('\n');
    let (_, header) = parse_line(lines.next()?).filter(|(format, _)| *format == FORMAT)?;
    let mut document = Document { header, lines: Vec::new() };
    for line in lines {
        document.lines.push(parse_line(line)?);
    }
    Some(document)
}

fn parse_line(line: &str) -> Option<(&str, Fields)> {
    let mut words = line.as_bytes().split(|byte| *byte == b' ');
    let name = words.next().filter(|name| name.iter().all(u8::is_ascii_graphic))?;
    let mut fields = Fields::default();
    for word in words {
        let (letter, digits) = word.split_first().filter(|(letter, _)| letter.is_ascii_lowercase())?;
        let number = parse_number(digits)?;
        // A later release may add letters without changing the version.
        if let Some((_, field)) = LETTERS.iter().zip(&mut fields.0).find(|(known, _)| *known == letter) {
            *field = number;
        }
    }
    Some((line.get(..name.len())?, fields))
}

pub(super) fn parse_number(digits: &[u8]) -> Option<u64> {
    let is_number = (1..=15).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')))
}

/// A policy's name and key as one word.
pub(super) fn policy_id(name: &str, key: Option<&str>) -> String {
    let mut id = String::with_capacity(name.len());
    escape(name, &mut id);
    if let Some(key) = key {
        id.push('/');
        escape(key, &mut id);
    }
    id
}

/// The id of a policy's cost limiter. No policy has it, since `%` is otherwise followed by two hex digits.
pub(super) fn cost_id(policy_id: &str) -> String {
    format!("{policy_id}%cost")
}

fn escape(text: &str, id: &mut String) {
    for byte in text.bytes() {
        if byte.is_ascii_graphic() && !matches!(byte, b'%' | b'/') {
            id.push(byte.into());
        } else {
            let _ = write!(id, "%{byte:02x}");
        }
    }
}
