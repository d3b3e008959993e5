//! The keys written under one name, gathered from every document.

use indexmap::IndexMap;

use super::walk::{self, Leaf};
use super::{Reader, names};
use crate::base::text::{OneLine, same_word};
use crate::base::value::Value;
use crate::settings::scalar::{Scalar, flag};
use crate::settings::{Allowed, Key, Settings, SettingsError};

/// Where a block keeps the name of its parent.
pub(super) const PARENT: &str = "parent";

/// The setting that a leaf writes.
pub(super) struct Target {
    /// Its path in [`Settings`], such as `retry.maxAttempts`.
    pub key: String,
    pub allowed: Allowed,
    /// The index in a list, or the name of a header.
    pub member: Option<String>,
}

/// A segment of a path that is not a key, and the keys that are allowed in its place.
pub(super) struct UnknownKey<'a> {
    pub word: &'a str,
    pub keys: &'static [Key],
}

impl Target {
    pub fn plain(key: &str) -> Self {
        Self { key: key.to_owned(), allowed: Allowed::Flag, member: None }
    }

    /// Follows `segments` down from `key`.
    pub fn find<'a>(key: &Key, mut segments: &[&'a str]) -> Result<Self, UnknownKey<'a>> {
        let mut target = Self { allowed: key.allowed, ..Self::plain(key.name) };
        while let [word, rest @ ..] = segments {
            let keys = match target.allowed {
                Allowed::Part(keys) => keys,
                Allowed::Headers => return Ok(Self { member: Some(segments.join(".")), ..target }),
                _ if target.is_list() && rest.is_empty() && word.parse::<u32>().is_ok() => {
                    return Ok(Self { member: Some((*word).to_owned()), ..target });
                }
                _ => &[],
            };
            let key = keys.iter().find(|key| same_word(key.name, word)).ok_or(UnknownKey { word, keys })?;
            target = Self { key: [&target.key, key.name].join("."), allowed: key.allowed, member: None };
            segments = rest;
        }
        Ok(target)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.allowed, Allowed::Names | Allowed::Statuses)
    }
}

/// One key of a block.
pub(super) struct Entry {
    pub key: String,
    pub path: String,
    pub value: Value,
    allowed: Allowed,
    document: usize,
    /// Whether the key was set under another name. A value under its own name takes precedence.
    pub is_alias: bool,
    /// A list's items or a map's headers, if they were written one to a line. They replace `value`.
    members: IndexMap<String, Member>,
}

struct Member {
    name: String,
    value: Value,
    document: usize,
}

/// The keys written under one name.
#[derive(Default)]
pub(super) struct Block {
    pub path: String,
    /// In the order in which they were last written.
    entries: Vec<Entry>,
}

pub(super) type Blocks = IndexMap<String, Block>;

/// The block called `name`, which starts `depth` segments above the leaf. It is added if it is new.
pub(super) fn block_of<'a>(
    blocks: &'a mut Blocks,
    name: &str,
    leaf: &Leaf<'_>,
    depth: usize,
) -> Result<&'a mut Block, SettingsError> {
    if name.is_empty() {
        return Err(leaf.error("a name cannot be empty"));
    }
    let block = names::get_or_add(blocks, name).map_err(|error| error.under(&leaf.path_above(depth)))?;
    if block.path.is_empty() {
        block.path = leaf.path_above(depth);
    }
    Ok(block)
}

impl Block {
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// Sets a key, and says whether the same document had set it already.
    pub fn set(&mut self, target: Target, leaf: &Leaf<'_>) -> bool {
        let index = self.entries.iter().position(|entry| entry.key == target.key);
        let earlier = index.map(|index| self.entries.remove(index)).filter(|entry| !entry.is_alias);
        let is_same_document = earlier.as_ref().is_some_and(|entry| entry.document == leaf.document);
        let Some(name) = target.member.clone() else {
            self.entries.push(Entry::new(target, leaf, leaf.value.clone()));
            return is_same_document;
        };

        let replaces_whole_value =
            is_same_document && earlier.as_ref().is_some_and(|entry| !matches!(entry.value, Value::Map(_)));
        // A later document replaces a list, but adds to the headers.
        let mut members = match earlier {
            Some(entry) if is_same_document || !target.is_list() => entry.members,
            _ => IndexMap::new(),
        };
        let depth = if target.is_list() { 1 } else { walk::split(&name).count() };
        let member = Member { name, value: leaf.value.clone(), document: leaf.document };
        let replaced = members.insert(member.name.to_ascii_lowercase(), member);
        let entry = Entry::new(target, leaf, Value::Map(Vec::new()));
        self.entries.push(Entry { members, path: leaf.path_above(depth), ..entry });
        replaces_whole_value || replaced.is_some_and(|member| member.document == leaf.document)
    }

    /// Sets a key of Spring's or Hystrix's, where the last of two lines wins.
    pub fn set_last(
        &mut self,
        target: Target,
        leaf: &Leaf<'_>,
        cx: &mut Reader<'_>,
    ) -> Result<(), SettingsError> {
        let empties_list = target.is_list() && target.member.is_none();
        let turns_part_on = matches!((target.allowed, leaf.value), (Allowed::Part(_), Value::Map(_)));
        if leaf.is_empty() && !empties_list && !turns_part_on {
            cx.notice(&leaf.path, "has no value, so it is ignored");
            return Ok(());
        }
        // The last of two spellings cannot win, because YAML parsers differ in where they put merged keys.
        if target.member.is_none()
            && let Some(other) = self.get(&target.key)
            && other.contradicts(leaf)
        {
            return Err(leaf.error(&format!(
                "this is also written as {}, with another value; use one spelling",
                OneLine(&other.path)
            )));
        }
        if self.set(target, leaf) {
            cx.notice(&leaf.path, "is written more than once; the last value is used");
        }
        Ok(())
    }

    /// Sets a key that was written under another name, unless it is also written under its own.
    pub fn set_by_alias(&mut self, key: &str, leaf: &Leaf<'_>, value: &Value) {
        if self.get(key).is_none_or(|entry| entry.is_alias) {
            self.entries.retain(|entry| entry.key != key);
            self.entries
                .push(Entry { is_alias: true, ..Entry::new(Target::plain(key), leaf, value.clone()) });
        }
    }

    /// The value of a key, which `expected` describes.
    pub fn read<T: Scalar>(
        &self,
        key: &str,
        expected: &Allowed,
        cx: &mut Reader<'_>,
    ) -> Result<Option<T>, SettingsError> {
        let Some(entry) = self.get(key) else { return Ok(None) };
        if let Value::Text(text) = &entry.value {
            cx.count_copy(text.len(), &entry.path)?;
        }
        let value = entry.resolved(cx)?;
        T::read(&value)
            .map(Some)
            .ok_or_else(|| SettingsError::not_allowed(&value, expected).under(&entry.path))
    }

    /// Like [`read`](Self::read), but a bad value is a notice.
    pub fn read_or_notice<T: Scalar>(&self, key: &str, expected: &Allowed, cx: &mut Reader<'_>) -> Option<T> {
        let result = self.read(key, expected, cx);
        cx.or_notice(result).flatten()
    }

    /// The name of the parent that this block asks for.
    pub fn parent(&self, cx: &mut Reader<'_>) -> Result<Option<String>, SettingsError> {
        Ok(self.read::<String>(PARENT, &Allowed::Text, cx)?.map(|name| name.trim().to_owned()))
    }

    pub fn no_such_parent(&self, name: &str, among: &Blocks) -> SettingsError {
        let choices = names::choices(among, name);
        let problem = format!("there is no \"{}\" to inherit from; {choices}", OneLine(name));
        self.locate(SettingsError::at(PARENT, &problem))
    }

    /// The parent's settings, overridden by this block's keys.
    pub fn apply_to(&self, parent: &Settings, cx: &mut Reader<'_>) -> Result<Settings, SettingsError> {
        let mut tree = Value::Map(Vec::new());
        for entry in self.entries.iter().filter(|entry| entry.key != PARENT) {
            insert_at(&mut tree, &entry.key, entry.resolved(cx)?);
        }
        let settings = parent.clone().merged(&tree).map_err(|error| self.locate(error))?;
        cx.count_copy(settings.bulk(), &self.path)?;
        Ok(settings)
    }

    /// Notes each key without a value, unless that unsets something which was inherited.
    pub fn note_blanks(&self, parent: &Settings, settings: &Settings, cx: &mut Reader<'_>) {
        for entry in self.entries.iter().filter(|entry| entry.value == Value::Null) {
            let at_key = |settings: &Settings| {
                entry.key.split('.').try_fold(&settings.to_value(), Value::get).cloned()
            };
            let inherited = at_key(parent);
            if inherited.is_none() || inherited == at_key(settings) {
                cx.notice(&entry.path, "has no value, so it changes nothing");
            }
        }
    }

    /// Checks the rules that span keys, which hold only once all is inherited.
    pub fn check(&self, settings: &Settings) -> Result<(), SettingsError> {
        settings.check_all().map_err(|error| self.locate(error))
    }

    /// Restates an error in the settings in terms of the keys that were written.
    pub fn locate(&self, error: SettingsError) -> SettingsError {
        match self.get(error.path()) {
            Some(entry) => SettingsError::at(&entry.path, error.problem()),
            None => SettingsError::new(error.to_string()).under(&self.path),
        }
    }
}

impl Entry {
    fn new(Target { key, allowed, .. }: Target, leaf: &Leaf<'_>, value: Value) -> Self {
        Self {
            key,
            path: leaf.path.clone(),
            value,
            allowed,
            document: leaf.document,
            is_alias: false,
            members: IndexMap::new(),
        }
    }

    fn contradicts(&self, leaf: &Leaf<'_>) -> bool {
        self.document == leaf.document
            && !self.is_alias
            && self.path != leaf.path
            && self.value != *leaf.value
    }

    /// The value with its placeholders replaced.
    fn resolved(&self, cx: &mut Reader<'_>) -> Result<Value, SettingsError> {
        let members = self.members.values();
        let written = match self.allowed {
            _ if self.members.is_empty() => self.value.clone(),
            Allowed::Headers => Value::Map(members.map(|it| (it.name.clone(), it.value.clone())).collect()),
            _ => Value::List(members.map(|member| member.value.clone()).collect()),
        };
        let resolved = match self.allowed {
            Allowed::Text => cx.placeholders.resolve(&written),
            _ => cx.placeholders.resolve_all(&written),
        };
        let resolved = resolved.map_err(|error| error.under(&self.path))?;
        if let Some(name) = cx.placeholders.unresolved.take() {
            cx.notice(&self.path, &format!("${{{}}} is not set, so it stays as text", OneLine(&name)));
        }
        Ok(match (self.allowed, resolved) {
            // An empty map is how YAML's `{}` empties a list.
            (Allowed::Names | Allowed::Statuses, Value::Map(_)) => Value::List(Vec::new()),
            (_, resolved) => resolved,
        })
    }
}

/// Puts a value into a tree at a dotted key.
fn insert_at(tree: &mut Value, key: &str, value: Value) {
    let Value::Map(entries) = tree else {
        *tree = Value::Map(Vec::new());
        return insert_at(tree, key, value);
    };
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let at = entries.iter().position(|(name, _)| name == first).unwrap_or(entries.len());
    if at == entries.len() {
        entries.push((first.to_owned(), Value::Null));
    }
    let node = &mut entries[at].1;
    if !rest.is_empty() {
        return insert_at(node, rest, value);
    }
    // Turning on a part that has keys already changes nothing.
    let turns_on = matches!(value, Value::Map(_) | Value::Null) || flag(&value) == Some(true);
    if !(turns_on && matches!(node, Value::Map(_))) {
        *node = value;
    }
}
