//! Spring's profiles: which are active, and the conditions that a document puts on them.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::placeholders::Placeholders;
use super::walk::{self, Leaf, after};
use super::{DEFAULT, Environment, Notice};
use crate::base::text::{OneLine, is_maven_token, same_word, split_while};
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

/// The items of a list, of a text with commas, or of a list of such texts.
pub(super) fn comma_list(value: &Value) -> Vec<String> {
    let mut items = Vec::new();
    for text in value.items().iter().filter_map(Value::to_text) {
        items.extend(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned));
    }
    items
}

/// What a document says about when it applies, and what it imports. Each value comes with its key's path.
pub(super) struct Directives<'a> {
    pub tree: &'a Value,
    pub imports: Vec<(String, &'a Value)>,
    pub notices: Vec<Notice>,
    conditions: Vec<(String, &'a Value)>,
    needs_platform: bool,
}

impl<'a> Directives<'a> {
    pub fn of(tree: &'a Value) -> Result<Self, SettingsError> {
        let mut found = Self {
            tree,
            imports: Vec::new(),
            notices: Vec::new(),
            conditions: Vec::new(),
            needs_platform: false,
        };
        walk::leaves(&[tree], &mut |leaf| {
            if leaf.segments.first().is_some_and(|root| same_word(root, "spring")) {
                found.read(leaf);
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn read(&mut self, leaf: &Leaf<'a>) {
        let is_condition =
            is_key(leaf, "spring.config.activate.on-profile") || is_key(leaf, "spring.profiles");
        if is_condition && !leaf.is_empty() {
            self.conditions.push((OneLine(&leaf.path).to_string(), leaf.value));
        } else if is_key(leaf, "spring.config.import") {
            self.imports.push((OneLine(&leaf.path).to_string(), leaf.value));
        } else if is_key(leaf, "spring.config.activate.on-cloud-platform") {
            let message = "the platform is not detected, so this document is left out; use a profile";
            self.notices.push(Notice::new(&leaf.path, message));
            self.needs_platform = true;
        } else if after(&leaf.segments, "spring.config.activate").is_some() {
            let message = "is unknown or has no value, so it does not keep this document from applying";
            self.notices.push(Notice::new(&leaf.path, message));
        }
    }

    pub fn is_unconditional(&self) -> bool {
        self.conditions.is_empty() && !self.needs_platform
    }

    /// Whether the document applies: it has no condition, or one of its profile expressions holds.
    pub fn applies(
        &self,
        active: &IndexSet<String>,
        placeholders: &mut Placeholders<'_>,
    ) -> Result<bool, SettingsError> {
        let mut any_holds = self.conditions.is_empty();
        for (path, value) in &self.conditions {
            for text in comma_list(&placeholders.resolve_all(value).map_err(|error| error.under(path))?) {
                any_holds |= Expression { rest: &text, active }.whole().ok_or_else(|| {
                    let problem =
                        format!("got \"{}\", but it must be profiles joined by !, & or |", OneLine(&text));
                    SettingsError::at(path, &problem)
                })?;
            }
        }
        Ok(any_holds && !self.needs_platform)
    }
}

/// A list of profiles that a later document replaces.
#[derive(Default)]
struct ProfileList {
    names: Vec<String>,
    document: usize,
}

impl ProfileList {
    fn add(&mut self, names: Vec<String>, document: usize) {
        if document != self.document {
            *self = Self { names: Vec::new(), document };
        }
        self.names.extend(names);
    }
}

/// The active profiles. The file of a later one takes precedence.
pub(super) fn active(
    documents: &[&Value],
    environment: &Environment,
    placeholders: &mut Placeholders<'_>,
    notices: &mut Vec<Notice>,
) -> Result<IndexSet<String>, SettingsError> {
    let mut written = ProfileList::default();
    let mut defaults = ProfileList::default();
    let mut included = Vec::new();
    let mut groups = HashMap::<&str, Vec<String>>::new();
    let mut unreplaced = None;
    walk::leaves(documents, &mut |leaf| {
        let Some([kind, rest @ ..]) = after(&leaf.segments, "spring.profiles") else { return Ok(()) };
        let mut names =
            comma_list(&placeholders.resolve(leaf.value).map_err(|error| error.under(&leaf.path))?);
        if names.iter().any(|name| is_maven_token(name)) {
            names.retain(|name| !is_maven_token(name));
            unreplaced = Some(leaf.path.clone());
        }
        match (*kind, rest) {
            ("active", _) => written.add(names, leaf.document),
            ("default", _) => defaults.add(names, leaf.document),
            ("include", _) => included.extend(names),
            ("group", [group, ..]) => groups.entry(group).or_default().extend(names),
            _ => {}
        }
        Ok(())
    })?;

    let variable = |key| environment.variable(key).map(|text| comma_list(&text.into())).unwrap_or_default();
    let first_written = |lists: [Vec<String>; 3]| lists.into_iter().find(|list| !list.is_empty());
    let given = comma_list(&Value::Text(environment.profiles.join(",")));
    let from_variable = variable("spring.profiles.active");
    if let Some(path) = unreplaced
        && given.is_empty()
        && from_variable.is_empty()
    {
        let message = "holds a token that Maven's build would replace, so it activates no profile; name the \
                       profile in SPRING_PROFILES_ACTIVE";
        notices.push(Notice::new(&path, message));
    }
    let mut pending = variable("spring.profiles.include");
    pending.extend(included);
    pending.extend(first_written([given, from_variable, written.names]).unwrap_or_default());
    if pending.is_empty() {
        let lists = [variable("spring.profiles.default"), defaults.names, vec![DEFAULT.to_owned()]];
        pending = first_written(lists).unwrap_or_default();
    }

    // A group's members follow it at once.
    pending.reverse();
    let mut active = IndexSet::new();
    while let Some(profile) = pending.pop() {
        let mut members = groups.remove(profile.as_str()).unwrap_or_default();
        if let Some(text) = environment.variable(&format!("spring.profiles.group.{profile}"))
            && !active.contains(&profile)
        {
            members = comma_list(&text.into());
        }
        pending.extend(members.into_iter().rev());
        active.insert(profile);
    }
    Ok(active)
}

/// A profile expression, such as `prod & !(eu | us)`. Its methods give `None` if it is malformed.
struct Expression<'a> {
    rest: &'a str,
    active: &'a IndexSet<String>,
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
