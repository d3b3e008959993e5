//! Flattens documents as Spring does, so that any mix of dotted and nested keys reads the same.

use crate::base::text::{same_word, split_while};
use crate::base::value::{MAX_DEPTH, TOO_DEEP, Value};
use crate::settings::SettingsError;

/// Each key stores its path, so a very long one would multiply a file's size in memory.
pub(super) const MAX_PATH_BYTES: usize = 1_024;
/// Text that is copied from a web page often has these.
pub(super) const NO_BREAK_SPACE: char = '\u{A0}';
pub(super) const HAS_NO_BREAK_SPACE: &str =
    "this line has a no-break space (U+00A0); replace it with a plain one";
pub(super) const HAS_COMMENT: &str = "JSON has no comments; remove this one";

/// Concatenated files can have one in the middle.
const BYTE_ORDER_MARK: char = '\u{FEFF}';
pub(super) const NOT_UTF_8: &str = "the file is not UTF-8 text; save it as UTF-8";

/// A single value, a list or an empty map, with its path.
pub(super) struct Leaf<'a> {
    pub segments: Vec<&'a str>,
    /// The segments as they are written.
    pub path: String,
    pub value: &'a Value,
    pub document: usize,
}

impl Leaf<'_> {
    pub fn has_short_path(&self) -> bool {
        self.path.len() <= MAX_PATH_BYTES
    }

    /// This leaf, if its path is valid. Only the keys that tripline reads are checked.
    pub fn checked(&self) -> Result<&Self, SettingsError> {
        if !self.has_short_path() {
            return Err(self.error("the key's path is past the limit of 1,024 bytes"));
        }
        if self.path.is_ascii() {
            return Ok(self);
        }
        if self.path.contains(NO_BREAK_SPACE) {
            return Err(self.error(HAS_NO_BREAK_SPACE));
        }
        check_decoded(&self.path).map_err(|error| error.under(&self.path))?;
        Ok(self)
    }

    pub fn error(&self, problem: &str) -> SettingsError {
        SettingsError::at(&self.path, problem)
    }

    /// Whether the value is `null`, blank or an empty map.
    pub fn is_empty(&self) -> bool {
        match self.value {
            Value::Null | Value::Map(_) => true,
            Value::Text(text) => text.trim().is_empty(),
            _ => false,
        }
    }

    /// The path of the map that holds the last `count` segments.
    pub fn path_above(&self, count: usize) -> String {
        self.segments[..self.segments.len().saturating_sub(count)].join(".")
    }
}

/// Refuses a name or value with bytes that were not UTF-8. Decoding is lenient, to allow Latin-1 comments.
pub(super) fn check_decoded(text: &str) -> Result<(), SettingsError> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(SettingsError::new("this holds bytes that are not UTF-8; save the file as UTF-8"));
    }
    Ok(())
}

/// What follows in `segments` after the words of `dotted`, if they start with those.
pub(super) fn after<'s, 'a>(mut segments: &'s [&'a str], dotted: &str) -> Option<&'s [&'a str]> {
    for word in dotted.split('.') {
        segments = segments.split_first().filter(|(first, _)| same_word(first, word))?.1;
    }
    Some(segments)
}

/// Whether `segments` are exactly the words of `dotted`.
pub(super) fn is_path(segments: &[&str], dotted: &str) -> bool {
    after(segments, dotted).is_some_and(<[_]>::is_empty)
}

type Visit<'v, 'a> = &'v mut dyn FnMut(&Leaf<'a>) -> Result<(), SettingsError>;

pub(super) fn leaves<'a>(documents: &[&'a Value], visit: Visit<'_, 'a>) -> Result<(), SettingsError> {
    for (document, &value) in documents.iter().enumerate() {
        let mut leaf = Leaf { segments: Vec::new(), path: String::new(), value, document };
        match value {
            Value::Map(entries) => descend(entries, &mut leaf, visit)?,
            Value::Null => {}
            other => return Err(SettingsError::new(format!("got {other}, but a config is a map of keys"))),
        }
    }
    Ok(())
}

fn descend<'a>(
    entries: &'a [(String, Value)],
    leaf: &mut Leaf<'a>,
    visit: Visit<'_, 'a>,
) -> Result<(), SettingsError> {
    let depth = leaf.segments.len();
    let length = leaf.path.len();
    // A policy's name is not split at dots, because it is often a host name.
    let holds_names = matches!(leaf.segments[..], [root] if same_word(root, super::own::ROOT));
    for (key, value) in entries {
        if let Some(problem) = misreading(key) {
            return Err(SettingsError::at(key.trim(), problem));
        }
        let key = key.strip_prefix(BYTE_ORDER_MARK).unwrap_or(key).trim();
        if depth > 0 {
            leaf.path.push('.');
        }
        leaf.path.push_str(key);
        if key.is_empty() || (holds_names && !key.starts_with('[')) {
            leaf.segments.push(key);
        } else {
            leaf.segments.extend(split(key).take(MAX_DEPTH + 1));
        }
        if leaf.segments.len() > MAX_DEPTH {
            return Err(leaf.error(TOO_DEEP));
        }
        match value {
            Value::Map(inner) if !inner.is_empty() => descend(inner, leaf, visit)?,
            _ => {
                leaf.value = value;
                visit(leaf)?;
            }
        }
        leaf.segments.truncate(depth);
        leaf.path.truncate(length);
    }
    Ok(())
}

/// The problem with a key that the parser must have misread. Even an unrelated one can hide a setting.
fn misreading(key: &str) -> Option<&'static str> {
    match key.as_bytes() {
        // YAML takes such an indent for part of the key, which then lands in the wrong map.
        _ if key.starts_with(NO_BREAK_SPACE) => Some(HAS_NO_BREAK_SPACE),
        [b'/', b'/' | b'*', rest @ ..] if rest.contains(&b'"') => Some(HAS_COMMENT),
        bytes if bytes.contains(&0) => Some(NOT_UTF_8),
        _ => None,
    }
}

/// The segments of a key such as `instances[api.example.com].recordExceptions[0]`.
pub(super) fn split(mut key: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (segment, rest) = match key.strip_prefix('[') {
            _ if key.is_empty() => return None,
            Some(bracketed) => bracketed.split_once(']').unwrap_or((bracketed, "")),
            None => split_while(key, |byte| !matches!(byte, b'.' | b'[')),
        };
        key = rest.strip_prefix('.').unwrap_or(rest);
        Some(segment)
    })
}
