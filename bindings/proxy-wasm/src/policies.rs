//! The filter's config, and which of its policies a request falls under.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tripline::config::{Config, Environment, Format};
use tripline::{Level, Nanos, SettingsError, cell};

use crate::gate::Gate;
use crate::timers::Alarm;
use crate::{hop, host};

pub struct Policies {
    pub is_behind_hop: bool,
    config: Config,
    declared: BTreeMap<Vec<u8>, Rc<Gate>>,
    /// The other names that route metadata has given, with a gate if the config has defaults for them.
    undeclared: RefCell<BTreeMap<Vec<u8>, Option<Rc<Gate>>>>,
}

impl Policies {
    pub fn read(text: &[u8]) -> Result<Self, SettingsError> {
        let config = Config::parse(text, Format::Yaml, &Environment::default())?;
        if config.policies().next().is_none() && config.undeclared().is_none() {
            return Err(SettingsError::new("there is none; give the config file's text as a StringValue")
                .under("policies"));
        }
        // A config that is refused must not have touched the shared state.
        for (name, settings) in config.policies().chain(config.undeclared().map(|it| ("default", it))) {
            cell::check_fit(settings).map_err(|error| error.under(name))?;
        }
        config.notices().iter().for_each(|notice| host::log(Level::Info, &notice.to_string()));
        let delay = stats_delay(&config);
        let declared = config
            .policies()
            .map(|(name, settings)| Ok((name.into(), Gate::open(name, settings, delay)?)))
            .collect::<Result<_, SettingsError>>()?;
        Ok(Self { is_behind_hop: hop::is_declared(), config, declared, undeclared: RefCell::default() })
    }

    /// The policy of the current request. Only Envoy's own config has a say in it.
    pub fn select(&self) -> Option<Rc<Gate>> {
        let declared_as = |property| self.declared.get(&host::property(&["xds", property])?);
        match host::property(&["xds", "route_metadata", "filter_metadata", "tripline", "policy"]) {
            Some(name) => self.declared.get(&name).cloned().or_else(|| self.by_defaults(name)),
            None => declared_as("route_name").or_else(|| declared_as("cluster_name")).cloned(),
        }
    }

    fn by_defaults(&self, name: Vec<u8>) -> Option<Rc<Gate>> {
        let open = |name: &Vec<u8>| {
            let name = String::from_utf8_lossy(name);
            let gate = self
                .config
                .get(&name)
                .and_then(|settings| Gate::open(&name, settings, stats_delay(&self.config)));
            gate.inspect_err(|error| host::log(Level::Error, &format!("a route is not protected: {error}")))
                .ok()
        };
        self.undeclared.borrow_mut().entry(name).or_insert_with_key(open).clone()
    }
}

/// Rings once it is clear that Envoy has taken this config.
impl Alarm for Policies {
    fn ring(self: Rc<Self>) {
        self.declared.values().for_each(|gate| gate.claim());
    }
}

/// To publish a policy's stats costs more than to decide a call, so the more policies, the less often.
fn stats_delay(config: &Config) -> Nanos {
    Nanos::from_millis(config.policies().count().max(10) as u64).min(cell::HEARTBEAT)
}
