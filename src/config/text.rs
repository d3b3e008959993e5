//! From a file's bytes to the plain tree.

use std::path::Path;

use java_properties::{LineContent, PropertiesIter};

use super::walk::NOT_UTF_8;
use super::{Config, Environment, quote_maven_tokens, syntax_hint};
use crate::base::value::{MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE, Value};
use crate::settings::SettingsError;

/// The syntax of a config file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// YAML, with any number of documents.
    Yaml,
    /// JSON, which is read as the YAML that it also is.
    Json,
    /// Java properties, in which a line of `#---` starts another document.
    Properties,
}

impl Format {
    /// The format that a file's extension stands for; YAML for any that is unknown.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let is = |wanted| path.as_ref().extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
        if is("properties") {
            Self::Properties
        } else if is("json") {
            Self::Json
        } else {
            Self::Yaml
        }
    }
}

impl Config {
    /// Reads a config from the bytes of a file.
    pub fn parse(bytes: &[u8], format: Format, environment: &Environment) -> Result<Self, SettingsError> {
        Self::read(&parse_tree(bytes, format)?, environment)
    }
}

/// A file's documents, as a list.
pub fn parse_tree(bytes: &[u8], format: Format) -> Result<Value, SettingsError> {
    if bytes.len() > MAX_BYTES {
        return Err(SettingsError::new("the file is past the limit of 4 MiB"));
    }
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    let documents = match format {
        Format::Properties => properties(&text),
        Format::Yaml | Format::Json => {
            yaml(&text).or_else(|error| yaml(&quote_maven_tokens(&text).ok_or(error)?))
        }
    };
    documents.map(Value::List)
}

fn yaml(text: &str) -> Result<Vec<Value>, SettingsError> {
    // The library's own limits would refuse configs that are within ours.
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH + 1;
    budget.max_aliases = MAX_BYTES;
    budget.max_merge_keys = MAX_BYTES;
    budget.max_documents = MAX_BYTES;
    budget.max_total_scalar_bytes = 2 * MAX_BYTES;
    budget.enforce_alias_anchor_ratio = false;
    // Real keys and values take more than eight bytes, and an alias bomb's events take a few hundred.
    let mut alias_limits = serde_saphyr::options::AliasLimits::default();
    alias_limits.max_total_replayed_events = MAX_BYTES / 8;
    let options = serde_saphyr::options! {
        budget: Some(budget),
        alias_limits: alias_limits,
        // `no`, `null` and `007` may be names. Where a flag or a number is wanted, it is read from the text.
        strict_booleans: true,
        null_as_string: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        // Otherwise `on-profile: !prod` is an empty condition, which always holds.
        reject_unsupported_tags: true,
        bom_inside_document_as_content: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let message = reworded(&error.render_with_formatter(&serde_saphyr::UserMessageFormatter));
        SettingsError::new(message + &syntax_hint(text).unwrap_or_default())
    })
}

/// The library's message, or ours where that does not say what to do.
fn reworded(message: &str) -> String {
    // The library stops an expansion or a nesting a little before the tree's own reader would.
    let is_over_budget = message.starts_with("YAML document too large or too complex");
    if message.starts_with("recursion limit") || (is_over_budget && message.contains("depth")) {
        TOO_DEEP.to_owned()
    } else if is_over_budget {
        TOO_LARGE.to_owned()
    } else if message.contains("`\\u{0}'") {
        format!("{NOT_UTF_8} ({message})")
    } else if message.contains("`@'") {
        format!("{message}; a value that starts with @, such as Maven's @token@, needs quotes")
    } else if message.contains("unsupported tag") {
        format!("{message}; a value that starts with ! needs quotes")
    } else if message.contains("expected string scalar") {
        format!("a key that starts with [ or {{ needs quotes ({message})")
    } else {
        message.to_owned()
    }
}

fn properties(text: &str) -> Result<Vec<Value>, SettingsError> {
    let mut documents = Vec::new();
    let mut entries = Vec::new();
    // The library drops a last line that ends in a backslash, unless another follows.
    let text = join_surrogate_pairs(text).replace("\r\n", "\n") + "\n\n";
    let lines: Vec<_> = text.split(['\n', '\r']).collect();
    let line = |number: usize| lines.get(number.saturating_sub(1)).copied().unwrap_or_default();
    for parsed in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match parsed.map(|parsed| (parsed.line_number(), parsed.consume_content())) {
            Ok((_, LineContent::KVPair(key, value))) => entries.push((key, Value::Text(value))),
            Ok((number, LineContent::Comment(_))) if matches!(line(number).trim_end(), "#---" | "!---") => {
                documents.push(Value::Map(std::mem::take(&mut entries)));
            }
            Ok(_) => {}
            // The library reads escapes in comments too, where `C:\users` is none.
            Err(error) if line(error.line_number().unwrap_or(0)).trim_start().starts_with(['#', '!']) => {}
            Err(error) => return Err(SettingsError::new(error.to_string())),
        }
    }
    documents.push(Value::Map(entries));
    Ok(documents)
}

/// Java escapes a character such as an emoji as two halves, `\ud83d\ude00`. The library refuses each half.
fn join_surrogate_pairs(mut text: &str) -> String {
    const ESCAPE_BYTES: usize = 6;
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let pair = |text: &str| {
        let character = char::decode_utf16([unit(text)?, unit(text.get(ESCAPE_BYTES..)?)?]).next()?.ok()?;
        (character.len_utf16() == 2).then_some(character)
    };
    let mut joined = String::new();
    while let Some(start) = text.find('\\') {
        joined += &text[..start];
        text = &text[start..];
        if let Some(character) = pair(text) {
            joined.push(character);
            text = &text[2 * ESCAPE_BYTES..];
        } else {
            // The second of two backslashes starts no escape.
            let length = if text.starts_with("\\\\") { 2 } else { 1 };
            joined += &text[..length];
            text = &text[length..];
        }
    }
    joined + text
}
