//! Which of a file's documents apply, given the active Spring profiles.

use std::collections::{HashMap, HashSet};

use super::placeholders::Placeholders;
use super::walk::{self, Leaf, after};
use super::{DEFAULT, Environment, Notice};
use crate::base::text::{OneLine, same_word, split_while};
use crate::base::value::{MAX_DEPTH, Value};
use crate::settings::SettingsError;

/// Whether the leaf is this key, or an item of it.
fn is_key(leaf: &Leaf<'_>, dotted: &str) -> bool {
    match after(&leaf.segments, dotted) {
        Some([]) => true,
        Some([index]) => index.parse::<u32>().is_ok(),
        _ => false,
    }
}

fn is_condition(leaf: &Leaf<'_>) -> bool {
    is_key(leaf, "spring.config.activate.on-profile") || is_key(leaf, "spring.profiles")
}

fn words(value: &Value) -> Vec<String> {
    let mut words = Vec::new();
    for text in value.items().iter().filter_map(Value::to_text) {
        words.extend(text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned));
    }
    words
}

pub(super) fn active_documents<'a>(
    tree: &'a Value,
    environment: &Environment,
    notices: &mut Vec<Notice>,
) -> Result<Vec<&'a Value>, SettingsError> {
    let documents: Vec<_> = tree.items().iter().collect();
    // `None` for a document that applies whatever the profiles are.
    let mut applies = vec![None; documents.len()];
    let mut conditions = Vec::new();
    let mut for_platforms = Vec::new();
    walk::leaves(&documents, &mut |leaf| {
        if !leaf.segments.first().is_some_and(|root| same_word(root, "spring")) {
            return Ok(());
        }
        let mut notice = |message| notices.push(Notice::new(&leaf.path, message));
        if is_condition(leaf) && !leaf.is_empty() {
            applies[leaf.document] = Some(false);
            conditions.push((leaf.document, OneLine(&leaf.path).to_string(), leaf.value));
        } else if is_key(leaf, "spring.config.activate.on-cloud-platform") {
            notice("the platform is not detected, so this document is left out; use a profile");
            applies[leaf.document] = Some(false);
            for_platforms.push(leaf.document);
        } else if after(&leaf.segments, "spring.config.activate").is_some() {
            notice("is unknown or has no value, so it does not keep this document from applying");
        } else if is_key(leaf, "spring.config.import") {
            notice("imports are not followed; only this file is read");
        }
        Ok(())
    })?;

    let applying = |applies: &[Option<bool>]| -> Vec<&'a Value> {
        documents.iter().zip(applies).filter(|(_, on)| **on != Some(false)).map(|(it, _)| *it).collect()
    };
    let plain = applying(&applies);
    if conditions.is_empty() {
        return Ok(plain);
    }
    let mut placeholders = Placeholders::new(&plain, environment);
    let active = active_profiles(&plain, environment, &mut placeholders)?;
    for (document, path, value) in &conditions {
        for expression in words(&placeholders.resolve_all(value).map_err(|error| error.under(path))?) {
            let holds = Expression { rest: &expression, active: &active }.whole().ok_or_else(|| {
                let problem =
                    format!("got \"{}\", but it must be profiles joined by !, & or |", OneLine(&expression));
                SettingsError::at(path, &problem)
            })?;
            applies[*document] = applies[*document].max(Some(holds));
        }
    }
    for document in for_platforms {
        applies[document] = Some(false);
    }
    Ok(applying(&applies))
}

fn active_profiles(
    plain: &[&Value],
    environment: &Environment,
    placeholders: &mut Placeholders<'_>,
) -> Result<HashSet<String>, SettingsError> {
    let mut given = words(&Value::Text(environment.profiles.join(",")));
    if given.is_empty() {
        given = words(&placeholders.resolve(&"${SPRING_PROFILES_ACTIVE:}".into())?);
    }
    // A later document replaces an earlier one's list.
    let mut lists = [("active", 0, Vec::new()), ("default", 0, Vec::new()), ("include", 0, Vec::new())];
    let mut groups = HashMap::<&str, Vec<String>>::new();
    walk::leaves(plain, &mut |leaf| {
        let Some([kind, rest @ ..]) = after(&leaf.segments, "spring.profiles") else { return Ok(()) };
        let names = words(&placeholders.resolve(leaf.value).map_err(|error| error.under(&leaf.path))?);
        if let (&"group", [group, ..]) = (kind, rest) {
            groups.entry(group).or_default().extend(names);
        } else if let Some((_, document, list)) = lists.iter_mut().find(|(name, ..)| name == kind) {
            if std::mem::replace(document, leaf.document) != leaf.document {
                list.clear();
            }
            list.extend(names);
        }
        Ok(())
    })?;

    let [(.., written), (.., default), (.., mut pending)] = lists;
    pending.extend(if given.is_empty() { written } else { given });
    if pending.is_empty() {
        pending = if default.is_empty() { vec![DEFAULT.to_owned()] } else { default };
    }
    let mut active = HashSet::new();
    while let Some(profile) = pending.pop() {
        pending.extend(groups.remove(profile.as_str()).unwrap_or_default());
        active.insert(profile);
    }
    Ok(active)
}

/// A profile expression, such as `prod & !(eu | us)`. Its methods give `None` if it is malformed.
struct Expression<'a> {
    rest: &'a str,
    active: &'a HashSet<String>,
}

impl Expression<'_> {
    fn whole(mut self) -> Option<bool> {
        let holds = self.any(0)?;
        self.rest.trim().is_empty().then_some(holds)
    }

    fn eat(&mut self, mark: char) -> bool {
        self.rest.trim_start().strip_prefix(mark).inspect(|rest| self.rest = rest).is_some()
    }

    fn any(&mut self, depth: usize) -> Option<bool> {
        let mut any = false;
        let mut all = self.term(depth)?;
        loop {
            if self.eat('&') {
                all &= self.term(depth)?;
            } else if self.eat('|') {
                any |= all;
                all = self.term(depth)?;
            } else {
                return Some(any | all);
            }
        }
    }

    fn term(&mut self, depth: usize) -> Option<bool> {
        if depth > MAX_DEPTH {
            None
        } else if self.eat('!') {
            self.term(depth + 1).map(|holds| !holds)
        } else if self.eat('(') {
            let holds = self.any(depth + 1)?;
            self.eat(')').then_some(holds)
        } else {
            let (name, rest) = split_while(self.rest, |byte| !b"!&|()".contains(byte));
            self.rest = rest;
            (!name.trim().is_empty()).then(|| self.active.contains(name.trim()))
        }
    }
}
