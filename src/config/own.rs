//! tripline's own dialect: `policies.<name>`, in which an unknown key is an error.

use super::block::{Block, PARENT, Stranger, Target};
use super::inherit::{Lineage, Parent, inherit};
use super::named::Named;
use super::walk::Leaf;
use super::{DEFAULT, Drafts, Reading, differences, hystrix, spring};
use crate::base::text::{nearest, same_word};
use crate::base::value::Value;
use crate::settings::{Key, Settings, SettingsError};

pub(super) const ROOT: &str = "policies";
const EXTENDS: &str = "extends";

#[derive(Default)]
pub(super) struct Dialect {
    blocks: Named<Block>,
    is_written_empty: bool,
    /// Top-level keys that look as if they were meant for tripline.
    strays: Vec<String>,
}

fn policy_key(word: &str) -> Option<&'static Key> {
    Settings::KEYS.iter().chain([&Settings::PRESET]).find(|key| same_word(key.name, word))
}

impl Dialect {
    pub fn take(&mut self, leaf: &Leaf<'_>, below: &[&str]) -> Result<(), SettingsError> {
        let not_a_map = |of: &str| leaf.error(&format!("got {}, but it must be a map of {of}", leaf.value));
        let [name, keys @ ..] = below else {
            self.is_written_empty |= matches!(leaf.value, Value::Map(_));
            return if leaf.is_empty() { Ok(()) } else { Err(not_a_map("policies by name")) };
        };
        let block = self.blocks.holding(name, leaf, keys.len())?;
        let target = match keys {
            [] if matches!(leaf.value, Value::Map(_)) => return Ok(()),
            [] => return Err(not_a_map("settings")),
            [word] if same_word(word, EXTENDS) => Target::plain(PARENT),
            [word, rest @ ..] => {
                let key = policy_key(word).ok_or_else(|| unknown_key(word).under(&block.path))?;
                Target::find(key, rest).map_err(|Stranger { word, keys }| match keys {
                    [] => leaf.error("unknown key; the key above it takes a value, not a map"),
                    _ => leaf.error(SettingsError::unknown_key(word, keys).problem()),
                })?
            }
        };

        if block.set(target, leaf) { Err(leaf.error("this key is written twice")) } else { Ok(()) }
    }

    /// A file may hold any other keys, but a slip of indentation or spelling must not go unseen.
    pub fn take_unrelated(&mut self, root: &str, below: &[&str]) {
        const MOST_STRAYS: usize = 20;
        if self.strays.len() == MOST_STRAYS || self.strays.iter().any(|stray| stray == root) {
            return;
        }
        let is_policy = |keys: &[&str]| match keys {
            [word, rest @ ..] => policy_key(word).is_some_and(|key| Target::find(key, rest).is_ok()),
            [] => false,
        };
        let is_misspelt = |known: &&str| {
            root.len().abs_diff(known.len()) <= 2
                && root.bytes().take(3).eq(known.bytes().take(3))
                && nearest(root, std::iter::once(*known)).is_some()
        };
        let is_part = policy_key(root).is_some_and(|key| Target::find(key, below).is_ok());
        let looks_ours =
            is_part || is_policy(below) || [ROOT, spring::ROOT, hystrix::ROOT].iter().any(is_misspelt);
        if looks_ours && !root.starts_with("x-") {
            self.strays.push(root.to_owned());
        }
    }

    /// Whether the config says on purpose that it has no policies.
    pub fn is_written_empty(&self) -> bool {
        self.is_written_empty
    }

    pub fn build(&self, drafts: &mut Drafts, cx: &mut Reading<'_>) -> Result<(), SettingsError> {
        for stray in &self.strays {
            cx.notice(stray, "is not under \"policies\", \"resilience4j\" or \"hystrix\", so it is not read");
        }
        let built =
            inherit(&self.blocks, &Extends { blocks: &self.blocks, drafts, nothing: Settings::new() }, cx)?;
        for ((name, block), settings) in self.blocks.iter().zip(built) {
            block.check(&settings)?;
            drafts.declare(name, settings)?;
        }
        Ok(())
    }
}

fn unknown_key(word: &str) -> SettingsError {
    if ["extend", "baseConfig"].iter().any(|other| same_word(other, word)) {
        return SettingsError::new("unknown key; did you mean \"extends\"?").under(word);
    }
    Settings::unknown_key(word)
}

/// A policy starts from the one that it extends, or else from what the other dialects say of its name.
struct Extends<'a> {
    blocks: &'a Named<Block>,
    drafts: &'a Drafts,
    nothing: Settings,
}

impl Lineage for Extends<'_> {
    fn parent(&self, name: &str, block: &Block, cx: &mut Reading<'_>) -> Result<Parent<'_>, SettingsError> {
        let foreign = |name: &str| {
            let undeclared = self.drafts.undeclared.as_ref().filter(|_| name == DEFAULT);
            undeclared.or(self.drafts.declared.get(name))
        };
        let Some(parent) = block.parent(cx)? else {
            return Ok(Parent::Root(foreign(name).unwrap_or(&self.nothing)));
        };
        if foreign(name).is_some() {
            cx.notice(
                &block.path,
                "extends a policy, so it replaces what the other dialects say of this name",
            );
        }
        let sibling = self.blocks.position(&parent).map(Parent::Sibling);
        sibling
            .or_else(|| foreign(&parent).map(Parent::Root))
            .ok_or_else(|| block.no_such_parent(&parent, self.blocks))
    }

    fn lay(&self, block: &Block, parent: &Settings, cx: &mut Reading<'_>) -> Result<Settings, SettingsError> {
        let settings = block.over(parent, cx)?;
        block.note_blanks(parent, &settings, cx);
        differences::note_record_list(block, &settings, cx);
        Ok(settings)
    }
}
