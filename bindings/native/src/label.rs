//! What errors and log lines call a policy.

use smol_str::SmolStr;

/// `name`, or `name[key]`. A short label is copied into an error without touching a shared count.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Label {
    text: SmolStr,
    name_length: usize,
}

impl Label {
    pub fn new(name: &str, key: Option<&str>) -> Self {
        let text = key.map_or_else(|| name.into(), |key| SmolStr::from_iter([name, "[", key, "]"]));
        Self { text, name_length: name.len() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn name(&self) -> &str {
        &self.text[..self.name_length]
    }

    pub fn key(&self) -> Option<&str> {
        self.text[self.name_length..].strip_prefix('[')?.strip_suffix(']')
    }
}

impl std::fmt::Debug for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.text.fmt(f)
    }
}
