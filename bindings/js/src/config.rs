//! Reading a config, and the core's rules for the files that `loadRegistry` reads and watches.

use tripline::config::{self, Config, Environment};
use tripline::{SettingsError, Value};
use wasm_bindgen::prelude::*;

use crate::tree::{from_js, thrown};

fn environment(variables: JsValue, profiles: &str) -> Result<Environment, SettingsError> {
    let entries = if let Value::Map(entries) = from_js(variables)? { entries } else { Vec::new() };
    let pairs = entries.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::Text(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    });
    Ok(Environment::new(pairs, vec![profiles.to_owned()]))
}

pub(crate) fn read_config(
    tree: JsValue,
    variables: JsValue,
    profiles: &str,
) -> Result<Config, SettingsError> {
    Config::read(&from_js(tree)?, &environment(variables, profiles)?)
}

/// The key under which a tree holds several files.
#[wasm_bindgen(js_name = filesKey)]
pub fn files_key() -> String {
    config::FILES_KEY.to_owned()
}

/// The files that must still be added to the tree.
#[wasm_bindgen(js_name = missingFiles)]
pub fn missing_files(tree: JsValue, variables: JsValue, profiles: &str) -> Result<Vec<String>, JsValue> {
    let environment = environment(variables, profiles).map_err(thrown)?;
    config::missing_files(&from_js(tree).map_err(thrown)?, &environment).map_err(thrown)
}

/// YAML text with its Maven tokens quoted, if it has any.
#[wasm_bindgen(js_name = quoteMavenTokens)]
pub fn quote_maven_tokens(text: &str) -> Option<String> {
    config::quote_maven_tokens(text)
}

/// Words to append to the syntax error of this text, if its cause is hard to see.
#[wasm_bindgen(js_name = syntaxHint)]
pub fn syntax_hint(text: &str) -> Option<String> {
    config::syntax_hint(text)
}

/// The milliseconds for which a watched file must stay unchanged before it is loaded.
#[wasm_bindgen(js_name = quietTime)]
pub fn quiet_time(loaded: &str, text: &str, was_replaced: bool) -> Result<u32, JsValue> {
    Ok(config::quiet_time(loaded, text, was_replaced).map_err(thrown)?.as_millis() as u32)
}
