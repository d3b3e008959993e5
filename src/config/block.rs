//! The keys written under one name, gathered from every document.

use super::named::Named;
use super::walk::Leaf;
use super::{Index, Reading};
use crate::base::text::{OneLine, same_word};
use crate::base::value::Value;
use crate::settings::scalar::{Scalar, flag};
use crate::settings::{Allowed, Key, Settings, SettingsError};

/// Each heir holds its own copy of a list or a body, so a small file could fill the memory.
const MAX_INHERITED_BYTES: usize = 32 << 20;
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

/// A segment that is none of the keys that could stand there.
pub(super) struct Stranger<'a> {
    pub word: &'a str,
    pub keys: &'static [Key],
}

impl Target {
    pub fn plain(key: &str) -> Self {
        Self { key: key.to_owned(), allowed: Allowed::Flag, member: None }
    }

    /// Follows `segments` down from `key`.
    pub fn find<'a>(key: &Key, mut segments: &[&'a str]) -> Result<Self, Stranger<'a>> {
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
            let key = keys.iter().find(|key| same_word(key.name, word)).ok_or(Stranger { word, keys })?;
            target = Self { key: [&target.key, key.name].join("."), allowed: key.allowed, member: None };
            segments = rest;
        }
        Ok(target)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.allowed, Allowed::Names | Allowed::Statuses)
    }
}

pub(super) struct Entry {
    pub key: String,
    pub path: String,
    pub value: Value,
    allowed: Allowed,
    document: usize,
    /// Whether this only stands in for the key until it is written under its own name.
    pub gives_way: bool,
    members: Index,
}

#[derive(Default)]
pub(super) struct Block {
    pub path: String,
    /// In the order in which they were last written.
    entries: Vec<Entry>,
}

impl Named<Block> {
    /// The block that holds a leaf, `depth` segments above it.
    pub fn holding(
        &mut self,
        name: &str,
        leaf: &Leaf<'_>,
        depth: usize,
    ) -> Result<&mut Block, SettingsError> {
        if name.is_empty() {
            return Err(leaf.error("a name cannot be empty"));
        }
        let block = self.entry(name).map_err(|error| error.under(&leaf.path_above(depth)))?;
        if block.path.is_empty() {
            block.path = leaf.path_above(depth);
        }
        Ok(block)
    }
}

impl Block {
    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// Sets a key, and says whether the same document had set it already.
    pub fn set(&mut self, target: Target, leaf: &Leaf<'_>) -> bool {
        let at = self.entries.iter().position(|entry| entry.key == target.key);
        let earlier = at.map(|at| self.entries.remove(at));
        // A later document replaces a list, and adds to the headers.
        let adds = target.member.is_some() && !target.is_list();
        let earlier = earlier.filter(|entry| (entry.document == leaf.document || adds) && !entry.gives_way);
        let (mut is_repeated, value) =
            (earlier.as_ref().is_some_and(|it| it.document == leaf.document), leaf.value.clone());
        let Some(member) = &target.member else {
            self.entries.push(Entry::new(target, leaf, value));
            return is_repeated;
        };

        let (mut members, mut items) = match earlier {
            Some(Entry { members, value: Value::Map(items), document, .. }) => {
                is_repeated = false;
                (if document == leaf.document { members } else { Index::new() }, items)
            }
            _ => (Index::new(), Vec::new()),
        };
        let name = member.to_ascii_lowercase();
        if let Some(&at) = members.get(name.as_str()) {
            (items[at].1, is_repeated) = (value, true);
        } else {
            members.insert(name.into(), items.len());
            items.push((member.clone(), value));
        }
        let depth = if target.is_list() { 1 } else { super::walk::split(member).count() };
        let entry = Entry::new(target, leaf, Value::Map(items));
        self.entries.push(Entry { members, path: leaf.path_above(depth), ..entry });
        is_repeated
    }

    /// Sets a key in a foreign dialect, where the last of two lines wins.
    pub fn set_last(
        &mut self,
        target: Target,
        leaf: &Leaf<'_>,
        cx: &mut Reading<'_>,
    ) -> Result<(), SettingsError> {
        let empties_list = target.is_list() && target.member.is_none();
        let turns_part_on = matches!((target.allowed, leaf.value), (Allowed::Part(_), Value::Map(_)));
        if leaf.is_empty() && !empties_list && !turns_part_on {
            cx.notice(&leaf.path, "has no value, so it is ignored");
            return Ok(());
        }
        // Between two spellings, the order shows nothing: YAML parsers differ in where they put merged keys.
        if let Some(rival) =
            self.get(&target.key).filter(|entry| target.member.is_none() && entry.contradicts(leaf))
        {
            return Err(leaf.error(&format!(
                "this is also written as {}, with another value; use one spelling",
                OneLine(&rival.path)
            )));
        }
        if self.set(target, leaf) {
            cx.notice(&leaf.path, "is written more than once; the last value is used");
        }
        Ok(())
    }

    /// Sets a key on behalf of another name for it, unless it is written under its own.
    pub fn suggest(&mut self, key: &str, leaf: &Leaf<'_>, value: &Value) {
        if self.get(key).is_none_or(|entry| entry.gives_way) {
            self.entries.retain(|entry| entry.key != key);
            self.entries
                .push(Entry { gives_way: true, ..Entry::new(Target::plain(key), leaf, value.clone()) });
        }
    }

    /// The value of a key, which `expected` describes.
    pub fn read<T: Scalar>(
        &self,
        key: &str,
        expected: &Allowed,
        cx: &mut Reading<'_>,
    ) -> Result<Option<T>, SettingsError> {
        let Some(entry) = self.get(key) else { return Ok(None) };
        if let Value::Text(text) = &entry.value {
            count_copy(text.len(), &entry.path, cx)?;
        }
        let value = entry.filled(cx)?;
        T::read(&value)
            .map(Some)
            .ok_or_else(|| SettingsError::not_allowed(&value, expected).under(&entry.path))
    }

    /// The name of the parent that this block asks for.
    pub fn parent(&self, cx: &mut Reading<'_>) -> Result<Option<String>, SettingsError> {
        Ok(self.read::<String>(PARENT, &Allowed::Text, cx)?.map(|name| name.trim().to_owned()))
    }

    pub fn no_such_parent(&self, name: &str, among: &Named<Block>) -> SettingsError {
        let problem = format!("there is no \"{}\" to inherit from; {}", OneLine(name), among.choices(name));
        self.locate(SettingsError::at(PARENT, &problem))
    }

    /// Lays this block over its parent's settings.
    pub fn over(&self, parent: &Settings, cx: &mut Reading<'_>) -> Result<Settings, SettingsError> {
        let mut tree = Value::Map(Vec::new());
        for entry in self.entries.iter().filter(|entry| entry.key != PARENT) {
            plant(&mut tree, &entry.key, entry.filled(cx)?);
        }
        let settings = parent.clone().merged(&tree).map_err(|error| self.locate(error))?;
        count_copy(settings.bulk(), &self.path, cx)?;
        Ok(settings)
    }

    /// Notes each key without a value, unless that unsets something which was inherited.
    pub fn note_blanks(&self, parent: &Settings, settings: &Settings, cx: &mut Reading<'_>) {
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
        let (path, document) = (leaf.path.clone(), leaf.document);
        Self { key, path, value, allowed, document, gives_way: false, members: Index::new() }
    }

    fn contradicts(&self, leaf: &Leaf<'_>) -> bool {
        self.document == leaf.document
            && !self.gives_way
            && self.path != leaf.path
            && self.value != *leaf.value
    }

    pub fn filled(&self, cx: &mut Reading<'_>) -> Result<Value, SettingsError> {
        let filled = match self.allowed {
            Allowed::Text => cx.placeholders.fill(&self.value),
            _ => cx.placeholders.fill_strictly(&self.value),
        };
        let filled = filled.map_err(|error| error.under(&self.path))?;
        if let Some(name) = cx.placeholders.unresolved.take() {
            cx.notice(&self.path, &format!("${{{}}} is not set, so it stays as text", OneLine(&name)));
        }
        Ok(match (self.allowed, filled) {
            (Allowed::Names | Allowed::Statuses, Value::Map(items)) => {
                Value::List(items.into_iter().map(|(_, item)| item).collect())
            }
            (_, filled) => filled,
        })
    }
}

fn plant(tree: &mut Value, key: &str, value: Value) {
    let Value::Map(entries) = tree else {
        *tree = Value::Map(Vec::new());
        return plant(tree, key, value);
    };
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let at = entries.iter().position(|(name, _)| name == first).unwrap_or(entries.len());
    if at == entries.len() {
        entries.push((first.to_owned(), Value::Null));
    }
    let node = &mut entries[at].1;
    if !rest.is_empty() {
        return plant(node, rest, value);
    }
    // Turning on a part that has keys already changes nothing.
    let turns_on = matches!(value, Value::Map(_) | Value::Null) || flag(&value) == Some(true);
    if !(turns_on && matches!(node, Value::Map(_))) {
        *node = value;
    }
}

fn count_copy(bytes: usize, path: &str, cx: &mut Reading<'_>) -> Result<(), SettingsError> {
    cx.inherited_bytes += bytes;
    if cx.inherited_bytes > MAX_INHERITED_BYTES {
        let problem = "with inheritance, the config's lists and bodies are past the limit of 32 MiB";
        return Err(SettingsError::at(path, problem));
    }
    Ok(())
}
