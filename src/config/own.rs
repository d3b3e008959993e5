//! tripline's own dialect: `policies.<name>`, in which an unknown key is an error.

use super::block::{Block, Blocks, PARENT, Target, UnknownKey, block_of};
use super::inherit::{Inheritance, Parent, inherit};
use super::walk::Leaf;
use super::{DEFAULT, Drafts, Reader, differences, hystrix, spring};
use crate::base::text::{nearest, same_word};
use crate::base::value::Value;
use crate::settings::{Key, Settings, SettingsError};

pub(super) const ROOT: &str = "policies";
const EXTENDS: &str = "extends";

#[derive(Default)]
pub(super) struct Dialect {
    blocks: Blocks,
    is_written_empty: bool,
    /// Top-level keys that look as if they were meant for tripline.
    misplaced: Vec<String>,
}

fn policy_key(word: &str) -> Option<&'static Key> {
    Settings::KEYS.iter().chain([&Settings::PRESET]).find(|key| same_word(key.name, word))
}

impl Dialect {
    pub fn read(&mut self, leaf: &Leaf<'_>, below: &[&str]) -> Result<(), SettingsError> {
        let not_a_map = |of: &str| leaf.error(&format!("got {}, but it must be a map of {of}", leaf.value));
        let [name, keys @ ..] = below else {
            self.is_written_empty |= matches!(leaf.value, Value::Map(_));
            return if leaf.is_empty() { Ok(()) } else { Err(not_a_map("policies by name")) };
        };
        let block = block_of(&mut self.blocks, name, leaf, keys.len())?;
        let target = match keys {
            [] if matches!(leaf.value, Value::Map(_)) => return Ok(()),
            [] => return Err(not_a_map("settings")),
            [word] if same_word(word, EXTENDS) => Target::plain(PARENT),
            [word, rest @ ..] => {
                let key = policy_key(word).ok_or_else(|| unknown_key(word).under(&block.path))?;
                Target::find(key, rest).map_err(|UnknownKey { word, keys }| match keys {
                    [] => leaf.error("unknown key; the key above it takes a value, not a map"),
                    _ => leaf.error(SettingsError::unknown_key(word, keys).problem()),
                })?
            }
        };

        if block.set(target, leaf) { Err(leaf.error("this key is written twice")) } else { Ok(()) }
    }

    /// Remembers a top-level key that is probably a mistake of indentation or spelling. Others are ignored.
    pub fn read_unrelated(&mut self, root: &str, below: &[&str]) {
        const MAX_MISPLACED: usize = 20;
        if self.misplaced.len() == MAX_MISPLACED || self.misplaced.iter().any(|key| key == root) {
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
            self.misplaced.push(root.to_owned());
        }
    }

    /// Whether the config says on purpose that it has no policies.
    pub fn is_written_empty(&self) -> bool {
        self.is_written_empty
    }

    pub fn build(&self, drafts: &mut Drafts, cx: &mut Reader<'_>) -> Result<(), SettingsError> {
        for key in &self.misplaced {
            cx.notice(key, "is not under \"policies\", \"resilience4j\" or \"hystrix\", so it is not read");
        }
        let built =
            inherit(&self.blocks, &Extends { blocks: &self.blocks, drafts, empty: Settings::new() }, cx)?;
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
    blocks: &'a Blocks,
    drafts: &'a Drafts,
    empty: Settings,
}

impl Inheritance for Extends<'_> {
    fn parent(&self, name: &str, block: &Block, cx: &mut Reader<'_>) -> Result<Parent<'_>, SettingsError> {
        let from_other_dialects = |name: &str| match &self.drafts.undeclared {
            Some(undeclared) if name == DEFAULT => Some(undeclared),
            _ => self.drafts.declared.get(name).or(self.drafts.implied.get(name)),
        };
        let Some(parent) = block.parent(cx)? else {
            return Ok(Parent::Root(from_other_dialects(name).unwrap_or(&self.empty)));
        };
        if from_other_dialects(name).is_some() {
            cx.notice(
                &block.path,
                "extends a policy, so it replaces what the other dialects say of this name",
            );
        }
        let sibling = self.blocks.get_index_of(&parent).map(Parent::Sibling);
        sibling
            .or_else(|| from_other_dialects(&parent).map(Parent::Root))
            .ok_or_else(|| block.no_such_parent(&parent, self.blocks))
    }

    fn apply(
        &self,
        block: &Block,
        parent: &Settings,
        cx: &mut Reader<'_>,
    ) -> Result<Settings, SettingsError> {
        let settings = block.apply_to(parent, cx)?;
        block.note_blanks(parent, &settings, cx);
        differences::note_record_list(block, &settings, cx);
        Ok(settings)
    }
}
