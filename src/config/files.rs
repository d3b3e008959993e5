//! Finds the documents that apply, in the order in which Spring applies them: a file's own, those that it
//! imports, and those of the active profiles' files beside it.
//!
//! This module reads nothing. A host asks [`missing_files`] what to read, until the answer is empty.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::placeholders::Placeholders;
use super::profiles::{self, Directives};
use super::{Environment, Notice, hystrix, own, spring, walk};
use crate::base::text::{OneLine, same_word};
use crate::base::value::Value;
use crate::settings::SettingsError;

/// The only key of a tree that holds several files.
///
/// Under it is a map from each file's path, relative to the first file's folder, to its list of documents.
/// A file that does not exist is `null`, and one that cannot be read or parsed is the error's text.
pub const FILES_KEY: &str = "tripline:files";
/// Counts the files that are looked for, whether or not they exist.
const MAX_FILES: usize = 300;
/// Later ones take precedence.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "properties"];

/// A document that applies.
#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    pub tree: &'a Value,
    /// The file or variable that it comes from, unless that is the main file.
    pub source: Option<&'a str>,
}

#[derive(Default)]
pub(super) struct Selection<'a> {
    /// Later ones take precedence.
    pub documents: Vec<Document<'a>>,
    pub has_inactive_documents: bool,
    pub notices: Vec<Notice>,
    pub missing: IndexSet<String>,
    visited: HashSet<&'a str>,
}

/// The files that a host must still add to a tree under [`FILES_KEY`], before the tree is read as a config.
pub fn missing_files(tree: &Value, environment: &Environment) -> Result<Vec<String>, SettingsError> {
    Ok(select(tree, environment)?.missing.into_iter().collect())
}

/// As [`missing_files`], for the entries of the map under [`FILES_KEY`].
#[cfg(feature = "text")]
pub(super) fn missing_among(
    files: &[(String, Value)],
    environment: &Environment,
) -> Result<IndexSet<String>, SettingsError> {
    Ok(select_among(&Files::of(files), environment)?.missing)
}

pub(super) fn select<'a>(tree: &'a Value, environment: &Environment) -> Result<Selection<'a>, SettingsError> {
    let files = match tree.get(FILES_KEY).map_or(&[][..], Value::entries) {
        [] => Files { main: "", by_name: HashMap::from([("", scan(tree))]) },
        files => Files::of(files),
    };
    select_among(&files, environment)
}

fn select_among<'a>(files: &Files<'a>, environment: &Environment) -> Result<Selection<'a>, SettingsError> {
    // The documents without a condition name the profiles, which then choose among the others.
    let own_documents = files.by_name[files.main].iter().flatten();
    let own_trees: Vec<_> = own_documents.filter(|it| it.is_unconditional()).map(|it| it.tree).collect();
    let mut unconditional = Selection::default();
    files.add(files.main, None, &mut Placeholders::new(&own_trees, environment), &mut unconditional)?;
    if !unconditional.missing.is_empty() {
        return Ok(unconditional);
    }

    let mut trees: Vec<_> = unconditional.documents.iter().map(|document| document.tree).collect();
    trees.extend(environment.application_json.iter().flatten());
    let mut placeholders = Placeholders::new(&trees, environment);
    let mut selection = Selection::default();
    let active = profiles::active(&trees, environment, &mut placeholders, &mut selection.notices)?;
    files.add(files.main, Some(&active), &mut placeholders, &mut selection)?;
    files.note_unread_neighbours(&mut selection);
    if files.by_name.len() + selection.missing.len() > MAX_FILES {
        return Err(SettingsError::new(
            "the imports and profiles are past the limit of 300 files to look for",
        ));
    }
    Ok(selection)
}

struct Files<'a> {
    /// Empty for a config that was given without a file.
    main: &'a str,
    /// Each file's documents, or why it has none. A file that does not exist has an empty list.
    by_name: HashMap<&'a str, Result<Vec<Directives<'a>>, SettingsError>>,
}

impl<'a> Files<'a> {
    /// The first of `files` is the main one.
    fn of(files: &'a [(String, Value)]) -> Self {
        let by_name = files.iter().map(|(name, contents)| match contents {
            Value::Null => (name.as_str(), Ok(Vec::new())),
            Value::Text(problem) => (name.as_str(), Err(SettingsError::new(problem))),
            documents => (name.as_str(), scan(documents)),
        });
        Self { main: &files[0].0, by_name: by_name.collect() }
    }

    /// Adds a file with its imports and its profiles' files. Without `profiles`, only the documents that
    /// have no condition are added.
    fn add(
        &self,
        name: &str,
        profiles: Option<&IndexSet<String>>,
        placeholders: &mut Placeholders<'_>,
        selection: &mut Selection<'a>,
    ) -> Result<(), SettingsError> {
        self.add_documents(name, profiles, placeholders, selection)?;
        if self.main.is_empty() {
            return Ok(());
        }
        let (stem, own_extension) = split_extension(name);
        let extensions = if own_extension == "json" { &["json"][..] } else { &EXTENSIONS };
        // A profile's name must not lead to another folder.
        let is_plain = |profile: &&String| !profile.contains(['/', '\\', '\0']);
        for profile in profiles.into_iter().flatten().filter(is_plain).take(MAX_FILES) {
            for extension in extensions {
                self.add_documents(
                    &format!("{stem}-{profile}.{extension}"),
                    profiles,
                    placeholders,
                    selection,
                )?;
            }
        }
        Ok(())
    }

    fn add_documents(
        &self,
        name: &str,
        profiles: Option<&IndexSet<String>>,
        placeholders: &mut Placeholders<'_>,
        selection: &mut Selection<'a>,
    ) -> Result<(), SettingsError> {
        let Some((&name, documents)) = self.by_name.get_key_value(name) else {
            selection.missing.insert(name.to_owned());
            return Ok(());
        };
        if !selection.visited.insert(name) {
            return Ok(());
        }
        if selection.visited.len() > MAX_FILES {
            return Err(SettingsError::new("the imports are past the limit of 300 files"));
        }
        let source = if name == self.main { None } else { Some(name) };
        let located = |error: SettingsError| error.written_in(source);
        for document in documents.as_ref().map_err(|error| located(error.clone()))? {
            selection.notices.extend_from_slice(&document.notices);
            let applies = match profiles {
                Some(profiles) => document.applies(profiles, placeholders).map_err(located)?,
                None => document.is_unconditional(),
            };
            if !applies {
                selection.has_inactive_documents = true;
                continue;
            }
            selection.documents.push(Document { tree: document.tree, source });
            for (path, value) in &document.imports {
                let locations = placeholders.resolve(value).map_err(|error| located(error.under(path)))?;
                for location in profiles::comma_list(&locations) {
                    match self.imported_file(name, &location) {
                        Ok(file) => self.add(&file, profiles, placeholders, selection)?,
                        Err(why) => {
                            let message = format!("{} is not followed, because {why}", OneLine(&location));
                            selection.notices.push(Notice::new(path, &message));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// The file that an entry of `spring.config.import` names, or why it cannot be read.
    fn imported_file(&self, importer: &str, location: &str) -> Result<String, &'static str> {
        if self.main.is_empty() {
            return Err("this config was not loaded from a file");
        }
        let location = location.trim_start_matches("optional:");
        let file = match location.split_once(':') {
            Some(("classpath", path)) => path.trim_start_matches('/').to_owned(),
            Some(("file", path)) => path.to_owned(),
            Some(_) => return Err("only files are imported"),
            None => match importer.rsplit_once('/') {
                Some((folder, _)) if !location.starts_with('/') => format!("{folder}/{location}"),
                _ => location.to_owned(),
            },
        };
        let file = file.trim_start_matches("./");
        if !EXTENSIONS.contains(&split_extension(file).1) {
            return Err("only .yml, .yaml and .properties files are imported");
        }
        match self.by_name.get(file) {
            Some(Ok(documents)) if documents.is_empty() => {
                Err("it is empty or was not found; a relative path starts at the config's folder")
            }
            _ => Ok(file.to_owned()),
        }
    }

    /// Spring reads every `application.*` file in the folder, but tripline starts from the one that it is given.
    fn note_unread_neighbours(&self, selection: &mut Selection<'a>) {
        let (stem, _) = split_extension(self.main);
        if stem != "application" && !stem.starts_with("application-") {
            return;
        }
        for name in EXTENSIONS.map(|extension| format!("application.{extension}")) {
            match self.by_name.get(name.as_str()) {
                None => _ = selection.missing.insert(name),
                Some(Ok(documents))
                    if !selection.visited.contains(name.as_str()) && documents.iter().any(has_policies) =>
                {
                    let message = format!(
                        "has settings that Spring would read too, but they are not read with {}",
                        OneLine(self.main)
                    );
                    selection.notices.push(Notice::new(&name, &message));
                }
                Some(_) => {}
            }
        }
    }
}

fn scan(documents: &Value) -> Result<Vec<Directives<'_>>, SettingsError> {
    documents.items().iter().map(Directives::of).collect()
}

fn has_policies(document: &Directives<'_>) -> bool {
    let mut roots = document.tree.entries().iter().filter_map(|(key, _)| walk::split(key).next());
    roots.any(|root| [own::ROOT, spring::ROOT, hystrix::ROOT].iter().any(|known| same_word(root, known)))
}

fn split_extension(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or((name, ""))
}
