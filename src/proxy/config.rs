//! The filter's config: a config file's policies, and how to reach a fleet.

use super::selector::Selector;
use super::shared_state::room_for_leases;
use crate::base::text::same_word;
use crate::base::value::Value;
use crate::config::{Config, Environment};
use crate::fleet;
use crate::settings::schema::Allowed::{self, Text};
use crate::settings::schema::{Rules, Setting, part};
use crate::settings::{LimitScope, Settings, SettingsError};

/// A config that a proxy can apply.
#[derive(Clone, Debug)]
pub struct FilterConfig {
    /// The policies.
    pub policies: Config,
    /// Which requests they cover.
    pub selector: Selector,
    /// The top-level key `fleet`.
    pub fleet: Option<FleetConfig>,
}

/// How a proxy takes part in a fleet. Both halves are written in one map.
#[derive(Clone, Debug, PartialEq)]
pub struct FleetConfig {
    /// Where the store is.
    pub store: FleetStore,
    /// The options that every host has.
    pub options: fleet::Options,
}

part! {
    /// How a proxy reaches Redis or Valkey.
    FleetStore {
        /// The Envoy cluster that leads to it.
        "cluster" cluster: String = String::new(), Text, String;
        /// The user to log in as.
        "username" username: String = "default".to_owned(), Text, String;
        /// That user's password, if it has one.
        "password" password: Option<String> = None, Text, String;
    }
}

impl Rules for FleetStore {
    fn check_together(&self) -> Result<(), SettingsError> {
        if self.cluster.is_empty() {
            return Err(SettingsError::at("cluster", "it is missing; name the cluster that leads to Redis"));
        }
        Ok(())
    }
}

impl FleetConfig {
    fn read(written: &Value) -> Result<Self, SettingsError> {
        let is_store_key =
            |(name, _): &(String, Value)| FleetStore::KEYS.iter().any(|key| same_word(key.name, name));
        let (store_keys, option_keys) = written.entries().iter().cloned().partition(is_store_key);
        let allowed = Allowed::Part(FleetStore::KEYS);
        let mut store = FleetStore::new();
        store.merge(&Value::Map(store_keys), &allowed)?;
        let options = fleet::Options::read(&Value::Map(option_keys))?;
        store.check(&allowed)?;
        Ok(Self { store, options })
    }
}

impl FilterConfig {
    /// Reads a document or a list of them, and refuses what a proxy cannot honour.
    pub fn read(tree: &Value) -> Result<Self, SettingsError> {
        let policies = Config::read(tree, &Environment::default())?;
        if policies.policies().next().is_none() && policies.undeclared().is_none() {
            let problem = "there is none; give the config file's text as a StringValue";
            return Err(SettingsError::new(problem).under("policies"));
        }
        let written_fleet = tree.items().iter().rev().find_map(|document| document.get("fleet"));
        let fleet = written_fleet.map(FleetConfig::read).transpose().map_err(|error| error.under("fleet"))?;

        let mut selector = Selector::default();
        policies.policies().for_each(|(name, _)| selector.add_name(name));
        let defaults = policies.undeclared().map(|settings| ("default", settings));
        for (name, settings) in policies.policies().chain(defaults) {
            room_for_leases(settings)
                .and_then(|_| check_scope(settings, fleet.is_some()))
                .and_then(|()| selector.add_patterns(name, settings))
                .map_err(|error| error.under(name))?;
        }
        Ok(Self { policies, selector, fleet })
    }
}

fn check_scope(settings: &Settings, has_fleet: bool) -> Result<(), SettingsError> {
    let problem = if !has_fleet {
        "got fleet, but the filter is in no fleet, so each Envoy would admit the whole limit; \
         add the top-level key fleet (--fleet), or write one Envoy's part with scope: instance"
    } else if settings.proxy.as_ref().is_some_and(|proxy| proxy.key.is_some()) {
        "got fleet, but Envoy does not share its keys with a fleet; write one Envoy's part with scope: instance"
    } else {
        return Ok(());
    };
    for (part, limiter) in [("rateLimiter", &settings.rate_limiter), ("costLimiter", &settings.cost_limiter)]
    {
        if limiter.as_ref().is_some_and(|limiter| limiter.scope == LimitScope::Fleet) {
            return Err(SettingsError::new(problem).under("scope").under(part));
        }
    }
    Ok(())
}

/// Says which of the settings have no effect in a proxy, and why.
pub fn ignored_settings(settings: &Settings) -> impl Iterator<Item = &'static str> {
    let hedge = "hedge is ignored: Envoy runs one attempt at a time";
    let cancel = "timeLimiter.cancelRunningFuture: false is ignored: \
                  Envoy cancels the upstream request when it answers the client";
    let runs_on = settings.time_limiter.as_ref().is_some_and(|limiter| !limiter.cancel_running_future);
    settings.hedge.is_some().then_some(hedge).into_iter().chain(runs_on.then_some(cancel))
}
