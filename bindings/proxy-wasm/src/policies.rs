//! One config of the filter, and which of its policies a request falls under.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use tripline::config::{Format, parse_tree};
use tripline::proxy::{self, FilterConfig, HEARTBEAT};
use tripline::{Level, Nanos, OneLine, SettingsError};

use crate::fleet::{self, Member};
use crate::gate::KnownGates;
use crate::reloads::Version;
use crate::timers::{Alarm, Timer};
use crate::worker_policy::WorkerPolicy;
use crate::{host, stats};

/// Envoy may still reject a config that the filter has read. One that lives this long was taken.
const PROBATION: Nanos = Nanos::from_secs(1);
/// How often a config looks for policies that another VM has given up.
const CHECK_INTERVAL: Nanos = Nanos::from_secs(30);
/// How long after a request without a policy the policies without a request are named.
const UNSELECTED_AFTER: Nanos = Nanos::from_secs(2);

pub struct Policies {
    pub gates: KnownGates,
    /// Whether the next filter sets the router's headers, from filter state.
    pub keeps_route: bool,
    config: FilterConfig,
    /// Tells this config from others, in the names of shared entries.
    id: u64,
    loaded_at: Nanos,
    /// The declared policies, and the other names that requests have asked for: `None` if there are no defaults.
    by_name: RefCell<HashMap<Vec<u8>, Option<Rc<Entry>>>>,
    fleet: OnceCell<Rc<Member>>,
    timer: Cell<Option<Timer>>,
    has_unmatched: Cell<bool>,
    name_unselected_at: Cell<Nanos>,
}

struct Entry {
    version: Version,
    is_selected: Cell<bool>,
}

impl Policies {
    pub fn read(text: &[u8], keeps_route: bool) -> Result<Rc<Self>, SettingsError> {
        let config = FilterConfig::read(&parse_tree(text, Format::Yaml)?)?;
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let policies = Rc::new(Self {
            gates: KnownGates::default(),
            keeps_route,
            config,
            id: hasher.finish(),
            loaded_at: host::now(),
            by_name: RefCell::default(),
            fleet: OnceCell::new(),
            timer: Cell::default(),
            has_unmatched: Cell::default(),
            name_unselected_at: Cell::new(Nanos::NEVER),
        });
        if policies.is_first_time("loaded") {
            for notice in policies.config.policies.notices() {
                host::log(Level::Info, &notice.to_string());
            }
        }
        for (name, _) in policies.config.policies.policies() {
            policies.by_name.borrow_mut().insert(name.into(), Some(policies.open(name)?));
        }
        if let Some(config) = &policies.config.fleet {
            let _ = policies.fleet.set(fleet::join(config, &policies));
        }
        stats::unmatched_counter();
        policies.timer.set(Some(Timer::set(host::now() + PROBATION, &policies)));
        Ok(policies)
    }

    fn open(&self, name: &str) -> Result<Rc<Entry>, SettingsError> {
        let settings = self.config.policies.get(name)?;
        for text in proxy::ignored_settings(settings) {
            host::warn_once(&format!("{}: {text}", OneLine(name)));
        }
        // To publish a policy's stats costs more than to decide a call, so the more policies, the less often.
        let count = self.config.policies.policies().size_hint().0;
        let stats_delay = Nanos::from_millis(count.max(10) as u64).min(HEARTBEAT);
        let policy = WorkerPolicy::open(name, settings, stats_delay)?;
        if self.config.fleet.is_some() {
            policy.replica.borrow_mut().join_fleet(format!("tripline/attempts/{name}"));
        }
        let version = Version::new(policy, self.loaded_at);
        Ok(Rc::new(Entry { version, is_selected: Cell::new(false) }))
    }

    fn entries(&self) -> Vec<Rc<Entry>> {
        self.by_name.borrow().values().flatten().cloned().collect()
    }

    /// The policies whose settings are the ones in force.
    pub fn in_force(&self) -> Vec<Rc<WorkerPolicy>> {
        let entries = self.entries().into_iter().filter(|entry| entry.version.is_in_force());
        entries.map(|entry| entry.version.policy.clone()).collect()
    }

    /// Envoy has removed this config.
    pub fn retire(&self) {
        self.timer.take();
        for entry in self.by_name.take().into_values().flatten() {
            entry.version.retire();
        }
    }

    /// The policy of the current request. Only Envoy's own config has a say in it.
    pub fn select(self: &Rc<Self>) -> Option<Rc<WorkerPolicy>> {
        let name_of = |kind| host::property(&["xds", kind]).unwrap_or_default();
        let entry = match host::property(&["xds", "route_metadata", "filter_metadata", "tripline", "policy"])
        {
            Some(name) => self.named(&name),
            None => {
                let name = self.config.selector.select(&name_of("route_name"), || name_of("cluster_name"));
                name.and_then(|name| self.named(name.as_bytes()))
            }
        };
        let Some(entry) = entry else {
            self.note_unmatched();
            return None;
        };
        if !entry.is_selected.replace(true) {
            // Only the record matters, which `name_unselected` reads in any worker.
            self.is_first_time(&format!("selected {}", entry.version.policy.name));
        }
        Some(entry.version.for_request().for_key_of_request())
    }

    fn named(&self, name: &[u8]) -> Option<Rc<Entry>> {
        if let Some(known) = self.by_name.borrow().get(name) {
            return known.clone();
        }
        let entry = self.open(&String::from_utf8_lossy(name));
        let entry =
            entry.inspect_err(|error| host::log(Level::Error, &format!("a route is not protected: {error}")));
        self.by_name.borrow_mut().entry(name.to_vec()).or_insert(entry.ok()).clone()
    }

    fn note_unmatched(self: &Rc<Self>) {
        stats::count_unmatched();
        if self.has_unmatched.replace(true) {
            return;
        }
        if self.is_first_time("unmatched") {
            let route = host::text_property(&["xds", "route_name"]);
            let cluster = host::text_property(&["xds", "cluster_name"]);
            let text = format!(
                "no policy covers a request with route {route:?} and cluster {cluster:?}; \
                 tripline_unmatched_requests_total counts all such"
            );
            host::log(Level::Info, &text);
        }
        let at = host::now() + UNSELECTED_AFTER;
        self.name_unselected_at.set(at);
        if self.loaded_at + PROBATION < host::now() {
            self.timer.set(Some(Timer::set(at, self)));
        }
    }

    /// Warns of the policies that no worker has had a request for, which is most often a mistake in a name.
    fn name_unselected(&self) {
        let is_selected = |name: &&str| host::has_been(&format!("{}/selected {name}", self.id));
        for name in self.config.policies.policies().map(|(name, _)| name).filter(|name| !is_selected(name)) {
            if self.is_first_time(&format!("unselected {name}")) {
                let text = "no request has selected this policy; name it like its route or cluster, or use proxy.match";
                host::log(Level::Warn, &format!("{}: {text}", OneLine(name)));
            }
        }
    }

    fn is_first_time(&self, what: &str) -> bool {
        host::is_first_time(&format!("{}/{what}", self.id))
    }
}

/// Rings first once it is clear that Envoy has taken this config.
impl Alarm for Policies {
    fn ring(self: Rc<Self>) {
        for entry in self.entries() {
            entry.version.claim(None);
        }
        let now = host::now();
        if now >= self.name_unselected_at.get() {
            self.name_unselected();
            self.name_unselected_at.set(Nanos::NEVER);
        }
        self.timer.set(Some(Timer::set(self.name_unselected_at.get().min(now + CHECK_INTERVAL), &self)));
    }
}
