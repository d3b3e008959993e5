//! Environment variables that override keys, such as `RESILIENCE4J_RETRY_INSTANCES_USERS_MAXATTEMPTS`.
//!
//! An underscore may stand for a dot or for a dash, so a variable is matched against the known keys.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::environment::APPLICATION_JSON;
use super::files::Document;
use super::modules::Module;
use super::{Environment, Notice, hystrix, own, spring, spring_cloud, walk, zuul};
use crate::base::text::{letters, same_word};
use crate::base::value::Value;
use crate::settings::{Allowed, SettingsError};

/// In a pattern, the name of an instance, a command or a service.
const NAME: &str = "*";
/// In a pattern, a key of any spelling, with the index of a list's item if there is one.
const ANY_KEY: &str = "**";
/// Variables that make Spring read other files.
const UNFOLLOWED: [&str; 4] = [
    "spring.config.import",
    "spring.config.location",
    "spring.config.additional-location",
    "spring.config.name",
];

/// The documents that the environment adds, each with its variable's name. Later ones take precedence.
pub(super) fn overrides(
    documents: &[Document<'_>],
    environment: &Environment,
    notices: &mut Vec<Notice>,
) -> Result<Vec<(String, Value)>, SettingsError> {
    let is_candidate = |name: &str| {
        let root = name.split(['_', '.']).next().unwrap_or_default();
        [spring::ROOT, hystrix::ROOT, "spring", "feign", "zuul", "ribbon"]
            .iter()
            .any(|it| same_word(it, root))
    };
    let mut candidates: Vec<_> =
        environment.variables.keys().map(String::as_str).filter(|name| is_candidate(name)).collect();
    // Hosts list variables in different orders, and the last of two spellings wins.
    candidates.sort_unstable();
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let Some(names) = written_names(documents)? else { return Ok(Vec::new()) };

    let patterns = patterns();
    let mut overrides: Vec<(String, Value)> = Vec::new();
    let mut lists = IndexMap::new();
    for variable in candidates {
        let words: Vec<_> =
            variable.split(['_', '.', '-', '[', ']']).filter(|word| !word.is_empty()).collect();
        let Some(key) = patterns.iter().find_map(|pattern| key_of(&words, pattern, &names)) else {
            if variable.starts_with("SPRING_CLOUD_GATEWAY") && variable.contains("FILTERS") {
                notices.push(Notice::new(variable, "is ignored; Gateway's filters are read only from files"));
            }
            continue;
        };
        // The items of a list share a document, since a later document would replace the list.
        let list = key.rsplit_once('.').filter(|(_, last)| last.parse::<u32>().is_ok());
        let index = match list {
            Some((list, _)) => *lists.entry(list.to_owned()).or_insert(overrides.len()),
            None => overrides.len(),
        };
        let entry = (key, environment.variables[variable].as_str().into());
        match overrides.get_mut(index) {
            Some((_, Value::Map(entries))) => entries.push(entry),
            _ => overrides.push((variable.to_owned(), Value::Map(vec![entry]))),
        }
    }

    for key in UNFOLLOWED.into_iter().filter(|key| environment.variable(key).is_some()) {
        notices.push(Notice::new(key, "is set in the environment, but the files that it names are not read"));
    }
    match &environment.application_json {
        Some(Ok(document)) => overrides.push((APPLICATION_JSON.to_owned(), document.clone())),
        Some(Err(problem)) => {
            notices
                .push(Notice::new(APPLICATION_JSON, &format!("is ignored; it is no JSON object: {problem}")));
        }
        None => {}
    }
    Ok(overrides)
}

/// The names that the documents use, by their letters. Gives `None` for a config that is purely tripline's
/// own, to which Spring's variables do not apply.
fn written_names<'a>(documents: &[Document<'a>]) -> Result<Option<HashMap<Vec<u8>, &'a str>>, SettingsError> {
    let trees: Vec<_> = documents.iter().map(|document| document.tree).collect();
    let mut names = HashMap::new();
    let mut has_own_keys = false;
    let mut has_spring_keys = false;
    walk::leaves(&trees, &mut |leaf| {
        let name = match leaf.segments[..] {
            [root, _, _, name, ..] if same_word(root, spring::ROOT) => name,
            [root, _, name, ..] if same_word(root, hystrix::ROOT) || same_word(root, "zuul") => name,
            _ => {
                has_own_keys |= leaf.segments.first().is_some_and(|root| same_word(root, own::ROOT));
                return Ok(());
            }
        };
        has_spring_keys = true;
        names.insert(letters(name).filter(|byte| *byte != b'.').collect(), name);
        Ok(())
    })?;
    Ok((has_spring_keys || !has_own_keys).then_some(names))
}

/// Every key that a variable can set, most specific first.
fn patterns() -> Vec<String> {
    let mut patterns = Vec::new();
    for module in Module::ALL {
        let Allowed::Part(keys) = module.part().allowed else { continue };
        for group in spring::GROUPS {
            let block = format!("{}.{}.{group}.{NAME}", spring::ROOT, module.name());
            let inner_parts = keys.iter().filter(|key| matches!(key.allowed, Allowed::Part(_)));
            patterns.extend(inner_parts.map(|part| format!("{block}.{}.{ANY_KEY}", part.name)));
            patterns.push(format!("{block}.{ANY_KEY}"));
        }
    }
    patterns.extend(hystrix::COMMAND_KEYS.iter().map(|key| format!("hystrix.command.{NAME}.{key}")));
    patterns.extend(hystrix::POOL_KEYS.iter().map(|key| format!("hystrix.threadpool.{NAME}.{key}")));
    patterns.extend(spring_cloud::SWITCHES.iter().chain(zuul::GLOBAL_KEYS).map(|key| key.to_string()));
    patterns.push(format!("{}.{NAME}", spring_cloud::NO_TIME_LIMIT_BY_NAME));
    patterns.push(format!("zuul.eureka.{NAME}.semaphore.maxSemaphores"));
    patterns
}

/// The key that a variable's words spell, if they fit the pattern.
fn key_of(mut words: &[&str], pattern: &str, names: &HashMap<Vec<u8>, &str>) -> Option<String> {
    // The longest key has ten words, and no name needs as many.
    const MAX_WORDS: usize = 32;
    if words.len() > MAX_WORDS {
        return None;
    }
    let mut key = String::new();
    for segment in pattern.split('.') {
        let joined = |count: usize| words[..count].concat();
        let (text, count) = match segment {
            NAME => {
                let written =
                    |count| Some((*names.get(&letters(&joined(count)).collect::<Vec<_>>())?, count));
                match (1..=words.len()).rev().find_map(written) {
                    Some((name, count)) => (name.to_owned(), count),
                    None => (new_name(words.first()?), 1),
                }
            }
            ANY_KEY => match words.split_last()? {
                (index, list) if index.parse::<u32>().is_ok() => {
                    key += &format!(".{}", list.join("-").to_ascii_lowercase());
                    ((*index).to_owned(), words.len())
                }
                _ => (words.join("-").to_ascii_lowercase(), words.len()),
            },
            _ => (segment.to_owned(), (1..=words.len()).find(|count| same_word(&joined(*count), segment))?),
        };
        key += &if text.contains('.') { format!("[{text}]") } else { format!(".{text}") };
        words = &words[count..];
    }
    words.is_empty().then(|| key.trim_start_matches('.').to_owned())
}

/// Spring gives a name that only a variable declares in lower case.
fn new_name(word: &str) -> String {
    if word.chars().any(char::is_lowercase) { word.to_owned() } else { word.to_ascii_lowercase() }
}
