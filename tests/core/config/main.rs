//! Reading configs, and the registry of their policies.

mod builders;
mod edges;
mod exceptions;
mod files;
mod hystrix;
mod limits;
mod notices;
mod own;
mod spring;
mod spring_cloud;
mod variables;

use serde_json::{Value as Json, json};
use tripline::SettingsError;
use tripline::config::{Config, Environment};

fn read_with(tree: Json, variables: &[(&str, &str)], profiles: &str) -> Result<Config, SettingsError> {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
    Config::read(&serde_json::from_value(tree).unwrap(), &Environment::new(variables, vec![profiles.into()]))
}

fn read(tree: Json) -> Config {
    read_with(tree, &[], "").unwrap()
}

fn error(tree: Json) -> String {
    read_with(tree, &[], "").unwrap_err().to_string()
}

/// The effective value at a dotted path of a name's settings; `null` if there is none.
fn setting(config: &Config, name: &str, path: &str) -> Json {
    let settings = json!(config.get(name).unwrap().to_value());
    path.split('.').fold(&settings, |tree, key| &tree[key]).clone()
}

#[track_caller]
fn assert_notice(config: &Config, path: &str, words: &str) {
    let is_it = |notice: &tripline::config::Notice| notice.path == path && notice.message.contains(words);
    assert!(
        config.notices().iter().any(is_it),
        "no notice at {path} says {words:?}: {:#?}",
        config.notices()
    );
}

#[track_caller]
fn assert_error(tree: Json, words: &str) {
    let message = error(tree);
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
