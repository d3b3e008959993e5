//! `${NAME}` and `${NAME:default}`, which stand for an environment variable or another key.

use std::collections::HashMap;

use super::Environment;
use super::walk::{self, check_decoded};
use crate::base::text::OneLine;
use crate::base::value::{MAX_BYTES, MAX_DEPTH, Value};
use crate::settings::SettingsError;

/// The bytes that a config's placeholders may expand to in all. Nested ones can grow exponentially.
const BUDGET: usize = 4 * MAX_BYTES;
/// What a look-up counts for, so that the budget bounds time as well as memory.
const LOOKUP_COST: usize = 48;

pub(super) struct Placeholders<'a> {
    documents: &'a [&'a Value],
    environment: &'a Environment,
    /// Built at the first placeholder, since most configs have none.
    values_by_key: Option<HashMap<String, &'a Value>>,
    /// The keys that are being expanded, outermost first.
    expanding: Vec<String>,
    budget: usize,
    /// The first placeholder in the last value that was not set, and so stayed as text.
    pub unresolved: Option<String>,
}

/// A key's path as Spring's relaxed binding compares it: in lower case, without `-` and `_`.
fn relaxed<'a>(segments: impl Iterator<Item = &'a str>) -> String {
    let mut key = String::new();
    for segment in segments {
        key.extend(segment.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase()));
        key.push('.');
    }
    key
}

impl<'a> Placeholders<'a> {
    pub fn new(documents: &'a [&'a Value], environment: &'a Environment) -> Self {
        Self {
            documents,
            environment,
            values_by_key: None,
            expanding: Vec::new(),
            budget: BUDGET,
            unresolved: None,
        }
    }

    /// The value with its placeholders replaced.
    pub fn resolve(&mut self, value: &Value) -> Result<Value, SettingsError> {
        self.unresolved = None;
        self.resolve_items(value)
    }

    /// Like [`resolve`](Self::resolve), but a placeholder that is not set is an error.
    pub fn resolve_all(&mut self, value: &Value) -> Result<Value, SettingsError> {
        let resolved = self.resolve(value)?;
        let Some(name) = &self.unresolved else { return Ok(resolved) };
        let name = OneLine(name);
        Err(SettingsError::new(format!(
            "${{{name}}} is not set; set it, or write a default as ${{{name}:value}}"
        )))
    }

    fn resolve_items(&mut self, value: &Value) -> Result<Value, SettingsError> {
        let mut resolved = value.clone();
        match &mut resolved {
            Value::List(items) => items.iter_mut().try_for_each(|item| self.resolve_text(item))?,
            Value::Map(entries) => entries.iter_mut().try_for_each(|(_, item)| self.resolve_text(item))?,
            single => self.resolve_text(single)?,
        }
        Ok(resolved)
    }

    fn resolve_text(&mut self, value: &mut Value) -> Result<(), SettingsError> {
        let Value::Text(text) = value else { return Ok(()) };
        if text.contains('$') {
            *text = self.expand(text, 0)?;
        }
        check_decoded(text)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), SettingsError> {
        let left = self.budget.checked_sub(bytes);
        self.budget =
            left.ok_or_else(|| SettingsError::new("placeholders expand past the limit of 16 MiB"))?;
        Ok(())
    }

    fn expand(&mut self, mut text: &str, depth: usize) -> Result<String, SettingsError> {
        if depth > MAX_DEPTH {
            return Err(SettingsError::new("the placeholders' nesting is past the limit of 64 levels"));
        }
        self.spend(text.len())?;
        let mut result = String::new();
        while let Some((before, rest)) = text.split_once('$') {
            result.push_str(before);
            text = rest;
            let Some(rest) = rest.strip_prefix('{') else {
                result.push('$');
                continue;
            };
            if before.ends_with('\\') {
                result.pop();
                result.push('$');
                continue;
            }
            let Some((inside, after)) = split_outside_braces(rest, b'}') else {
                result.push('$');
                break;
            };
            text = after;
            let (name, default) = match split_outside_braces(inside, b':') {
                Some((name, default)) => (name, Some(default)),
                None => (inside, None),
            };
            let name = self.expand(name.trim(), depth + 1)?;
            match (self.look_up(&name, depth)?, default) {
                (Some(found), _) => result.push_str(&found),
                (None, Some(default)) => result.push_str(&self.expand(default, depth + 1)?),
                (None, None) => {
                    result.push_str(&format!("${{{inside}}}"));
                    self.unresolved.get_or_insert(name);
                }
            }
        }
        Ok(result + text)
    }

    fn look_up(&mut self, name: &str, depth: usize) -> Result<Option<String>, SettingsError> {
        self.spend(LOOKUP_COST)?;
        if let Some(value) = self.environment.variable(name) {
            self.spend(value.len())?;
            return Ok(Some(value.to_owned()));
        }

        let key = relaxed(walk::split(name));
        let values_by_key = match &mut self.values_by_key {
            Some(values) => values,
            unset => unset.insert(values_by_key(self.documents)?),
        };
        let Some(&value) = values_by_key.get(&key) else { return Ok(None) };
        let items = value.items();
        self.spend(items.len() * LOOKUP_COST / 4)?;
        let items: Vec<_> = items.iter().filter_map(Value::to_text).collect();
        if self.expanding.contains(&key) {
            let problem = format!("the placeholder ${{{}}} is part of a cycle", OneLine(name));
            return Err(SettingsError::new(problem));
        }
        self.expanding.push(key);
        let found = self.expand(&items.join(","), depth + 1);
        self.expanding.pop();
        found.map(Some)
    }
}

/// The keys that a placeholder can refer to: those with a single value or a list of them.
fn values_by_key<'a>(documents: &[&'a Value]) -> Result<HashMap<String, &'a Value>, SettingsError> {
    let mut values = HashMap::new();
    walk::leaves(documents, &mut |leaf| {
        let is_plain = |item: &Value| !matches!(item, Value::List(_) | Value::Map(_));
        if leaf.has_short_path() && leaf.value.items().iter().all(is_plain) {
            values.insert(relaxed(leaf.segments.iter().copied()), leaf.value);
        }
        Ok(())
    })?;
    Ok(values)
}

/// Splits at the first `mark` that no inner pair of braces encloses.
fn split_outside_braces(text: &str, mark: u8) -> Option<(&str, &str)> {
    let mut depth = 0usize;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if byte == mark && depth == 0 => return Some((&text[..at], &text[at + 1..])),
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
