//! `${NAME}` and `${NAME:default}`, which stand for an environment variable or another key.

use super::walk::{self, check_decoded};
use super::{Environment, Index};
use crate::base::text::OneLine;
use crate::base::value::{MAX_BYTES, MAX_DEPTH, Value};
use crate::settings::SettingsError;

/// The text that all the placeholders of a config may scan. A few lines can double it again and again.
const BUDGET: usize = 4 * MAX_BYTES;
/// What a look-up counts for, so that the budget bounds time as well as memory.
const LOOKUP_COST: usize = 48;

pub(super) struct Placeholders<'a> {
    documents: &'a [&'a Value],
    environment: &'a Environment,
    /// Built at the first placeholder, since most configs have none.
    sources: Option<Sources<'a>>,
    /// The keys that are being expanded, outermost first.
    open: Vec<String>,
    budget: usize,
    /// The first placeholder of the last value that had nothing to stand for, and stayed as text.
    pub unresolved: Option<String>,
}

#[derive(Default)]
struct Sources<'a> {
    variables: Index,
    keys: Index,
    values: Vec<&'a Value>,
}

/// A key's path without what Spring's binding overlooks.
fn relaxed(segments: &mut dyn Iterator<Item = &str>) -> String {
    let mut key = String::new();
    for segment in segments {
        key.extend(segment.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase()));
        key.push('.');
    }
    key
}

impl<'a> Placeholders<'a> {
    pub fn new(documents: &'a [&'a Value], environment: &'a Environment) -> Self {
        Self { documents, environment, sources: None, open: Vec::new(), budget: BUDGET, unresolved: None }
    }

    /// The value with its placeholders replaced.
    pub fn fill(&mut self, value: &Value) -> Result<Value, SettingsError> {
        self.unresolved = None;
        self.fill_within(value)
    }

    /// The same, for a value in which text that stays is a mistake.
    pub fn fill_strictly(&mut self, value: &Value) -> Result<Value, SettingsError> {
        let filled = self.fill(value)?;
        let Some(name) = &self.unresolved else { return Ok(filled) };
        let name = OneLine(name);
        Err(SettingsError::new(format!(
            "${{{name}}} is not set; set it, or write a default as ${{{name}:value}}"
        )))
    }

    fn fill_within(&mut self, value: &Value) -> Result<Value, SettingsError> {
        let mut filled = value.clone();
        match &mut filled {
            Value::List(items) => items.iter_mut().try_for_each(|item| self.fill_text(item))?,
            Value::Map(entries) => entries.iter_mut().try_for_each(|(_, item)| self.fill_text(item))?,
            single => self.fill_text(single)?,
        }
        Ok(filled)
    }

    fn fill_text(&mut self, value: &mut Value) -> Result<(), SettingsError> {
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
        let environment = self.environment;
        let sources = match &mut self.sources {
            Some(sources) => sources,
            none => none.insert(Sources::of(self.documents, environment)?),
        };
        let shouted = |dash: &str| {
            let upper = name.to_ascii_uppercase();
            upper.split('.').map(|word| word.replace('-', dash)).collect::<Vec<_>>().join("_")
        };
        let variable = |name: &str| sources.variables.get(name).copied();
        if let Some(at) =
            variable(name).or_else(|| variable(&shouted(""))).or_else(|| variable(&shouted("_")))
        {
            let value = &environment.variables[at].1;
            self.spend(value.len())?;
            return Ok(Some(value.clone()));
        }

        let key = relaxed(&mut walk::split(name));
        let Some(&at) = sources.keys.get(key.as_str()) else { return Ok(None) };
        let items = sources.values[at].items();
        self.spend(items.len() * LOOKUP_COST / 4)?;
        let items: Vec<_> = items.iter().filter_map(Value::to_text).collect();
        if self.open.contains(&key) {
            let problem = format!("the placeholder ${{{}}} is part of a cycle", OneLine(name));
            return Err(SettingsError::new(problem));
        }
        self.open.push(key);
        let found = self.expand(&items.join(","), depth + 1);
        self.open.pop();
        found.map(Some)
    }
}

impl<'a> Sources<'a> {
    fn of(documents: &[&'a Value], environment: &Environment) -> Result<Self, SettingsError> {
        let mut sources = Self::default();
        for (at, (name, _)) in environment.variables.iter().enumerate() {
            sources.variables.insert(name.as_str().into(), at);
        }
        walk::leaves(documents, &mut |leaf| {
            let is_plain = |item: &Value| !matches!(item, Value::List(_) | Value::Map(_));
            if leaf.has_short_path() && leaf.value.items().iter().all(is_plain) {
                sources.keys.insert(relaxed(&mut leaf.segments.iter().copied()).into(), sources.values.len());
                sources.values.push(leaf.value);
            }
            Ok(())
        })?;
        Ok(sources)
    }
}

/// Splits at the first `mark` that no inner pair of braces encloses.
fn split_outside_braces(text: &str, mark: u8) -> Option<(&str, &str)> {
    let mut depth = 0usize;
    let at = text.bytes().position(|byte| {
        let is_found = byte == mark && depth == 0;
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        is_found
    })?;
    Some((text.get(..at)?, text.get(at + 1..)?))
}
