//! Hands each key of the documents that apply to its dialect, and builds the policies.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::files::{self, Document};
use super::placeholders::Placeholders;
use super::walk::{self, Leaf};
use super::{
    Config, Drafts, Environment, Notice, gateway, hystrix, own, spring, spring_cloud, variables, zuul,
};
use crate::base::text::{OneLine, nearest, same_word};
use crate::base::value::Value;
use crate::settings::SettingsError;

/// Each policy copies the lists and bodies that it inherits, so without a limit a small file could fill the memory.
const MAX_INHERITED_BYTES: usize = 32 << 20;

pub(super) fn read(tree: &Value, environment: &Environment) -> Result<Config, SettingsError> {
    let files::Selection { mut documents, mut notices, has_inactive_documents, missing, .. } =
        files::select(tree, environment)?;
    if let Some(name) = missing.first() {
        return Err(SettingsError::new(format!("the file {} has not been read", OneLine(name))));
    }
    let overrides = variables::overrides(&documents, environment, &mut notices)?;
    documents.extend(overrides.iter().map(|(name, tree)| Document { tree, source: Some(name) }));

    let trees: Vec<_> = documents.iter().map(|document| document.tree).collect();
    let mut cx = Reader { placeholders: Placeholders::new(&trees, environment), notices, inherited_bytes: 0 };
    let mut dialects = Dialects::default();
    // The file or variable of each key that is not the main file's, for errors and notices.
    let mut sources = HashMap::new();
    let built = walk::leaves(&trees, &mut |leaf| {
        match documents[leaf.document].source {
            Some(source) if leaf.has_short_path() => sources.insert(leaf.path.clone(), source),
            _ => sources.remove(&leaf.path),
        };
        dialects.read(leaf, &mut cx)
    })
    .and_then(|()| dialects.build(&mut cx));
    let drafts = built.map_err(|error| {
        let source = sources.get(error.path()).copied();
        error.written_in(source)
    })?;
    if drafts.declared.is_empty() && drafts.undeclared.is_none() && !dialects.own.is_written_empty() {
        return Err(nothing_found(&trees, &cx.notices, has_inactive_documents));
    }

    let mut config = drafts.finish(cx.notices)?;
    for notice in &mut config.notices {
        if let Some(source) = sources.get(&notice.path) {
            notice.message += &format!(" (in {})", OneLine(source));
        }
    }
    let other_sources: IndexSet<_> = documents.iter().filter_map(|document| document.source).collect();
    config.other_sources = other_sources.into_iter().map(str::to_owned).collect();
    Ok(config)
}

#[derive(Default)]
struct Dialects {
    own: own::Dialect,
    spring: spring::Dialect,
    spring_cloud: spring_cloud::Dialect,
    gateway: gateway::Dialect,
    hystrix: hystrix::Dialect,
    zuul: zuul::Dialect,
}

impl Dialects {
    fn read(&mut self, leaf: &Leaf<'_>, cx: &mut Reader<'_>) -> Result<(), SettingsError> {
        let (root, below) = leaf.segments.split_first().unwrap_or((&"", &[]));
        if same_word(root, own::ROOT) {
            return self.own.read(leaf.checked()?, below);
        }
        if same_word(root, spring::ROOT) {
            return self.spring.read(leaf.checked()?, below, cx);
        }
        if same_word(root, hystrix::ROOT) {
            return self.hystrix.read(leaf.checked()?, below, cx);
        }
        self.own.read_unrelated(root, below);
        if leaf.has_short_path() {
            self.gateway.read(leaf, cx);
            self.spring_cloud.read(leaf, cx)?;
            self.zuul.read(leaf)?;
        }
        Ok(())
    }

    /// Each dialect builds on those before it.
    fn build(&self, cx: &mut Reader<'_>) -> Result<Drafts, SettingsError> {
        let mut drafts = Drafts::default();
        self.hystrix.build(&self.zuul, &mut drafts, cx)?;
        self.spring.build(&mut drafts, cx)?;
        let gateway_breakers = self.gateway.build(&mut drafts, cx)?;
        self.spring_cloud.build(&gateway_breakers, &mut drafts, cx)?;
        self.spring.note_unused_defaults(&drafts, cx);
        self.own.build(&mut drafts, cx)?;
        Ok(drafts)
    }
}

/// The error for a config without policies. Such a file is most often still being written.
fn nothing_found(documents: &[&Value], notices: &[Notice], has_inactive_documents: bool) -> SettingsError {
    if let Some(error) = documents.iter().find_map(|document| config_map_error(document)) {
        return error;
    }
    let profiles = if has_inactive_documents { " for the active profiles" } else { "" };
    let clue = notices.first().map(|notice| format!(" ({notice})")).unwrap_or_default();
    SettingsError::new(format!(
        "found no policy under \"policies\", \"resilience4j\" or \"hystrix\"{profiles}{clue}"
    ))
}

fn config_map_error(document: &Value) -> Option<SettingsError> {
    if document.get("kind")?.to_text()? != "ConfigMap" {
        return None;
    }
    let entries = document.get("data").map_or(&[][..], Value::entries);
    let is_config =
        |name: &str| [".yml", ".yaml", ".properties", ".json"].iter().any(|it| name.ends_with(it));
    let name = entries.iter().map(|(name, _)| name.as_str()).find(|name| is_config(name));
    let name = OneLine(name.unwrap_or("application.yml"));
    Some(SettingsError::new(format!(
        "this is a Kubernetes ConfigMap, and not the config file inside it; load the file that a pod mounts \
         from it, or extract that with: yq '.data[\"{name}\"]'"
    )))
}

/// The state that the dialects share while a config is read.
pub(super) struct Reader<'a> {
    pub placeholders: Placeholders<'a>,
    pub notices: Vec<Notice>,
    inherited_bytes: usize,
}

impl Reader<'_> {
    pub fn notice(&mut self, path: &str, message: &str) {
        self.notices.push(Notice::new(path, message));
    }

    /// Counts bytes that the key at `path` copies from elsewhere in the config.
    pub fn count_copy(&mut self, bytes: usize, path: &str) -> Result<(), SettingsError> {
        self.inherited_bytes += bytes;
        if self.inherited_bytes > MAX_INHERITED_BYTES {
            let problem = "with inheritance, the config's lists and bodies are past the limit of 32 MiB";
            return Err(SettingsError::at(path, problem));
        }
        Ok(())
    }

    /// Turns an error into a notice. The keys of Spring Cloud and Zuul never keep a file from loading.
    pub fn or_notice<T>(&mut self, result: Result<T, SettingsError>) -> Option<T> {
        result
            .inspect_err(|error| self.notice(error.path(), &format!("is ignored: {}", error.problem())))
            .ok()
    }

    /// Gives a notice for an unknown key, with the likeliest of the `known` ones.
    pub fn unknown(&mut self, path: &str, word: &str, known: &[&str]) {
        // Finding a suggestion is slow, and nobody reads this many notices.
        const MAX_SUGGESTIONS: usize = 200;
        if word.contains(':') {
            self.notice(path, "unknown key, ignored; a space must follow the colon");
        } else if self.notices.len() < MAX_SUGGESTIONS
            && let Some(name) = nearest(word, known.iter().copied())
        {
            self.notice(path, &format!("unknown key, ignored; did you mean \"{name}\"?"));
        } else {
            self.notice(path, "unknown key, ignored");
        }
    }
}
