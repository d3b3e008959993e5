//! Live policies by name, and by key within a name, such as one for each host or tenant.
//!
//! The registry decides what is kept, what is evicted and what a reload changes. The host says what a
//! policy's handle is, by implementing [`Member`], and adds a lock if it has threads.

mod eviction;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use eviction::Queues;
use slab::Slab;

use crate::base::counters::Counters;
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::config::{Config, Index, MAX_POLICIES};
use crate::engine::policy::Policy;
use crate::settings::{SettingsError, ValidSettings};
use crate::telemetry::{Readings, health};

/// How many keyed policies a registry keeps, unless it is told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 10_000;

/// A host's handle to a policy.
pub trait Member: Sized {
    /// Lends the policy, with any batched successes taken in.
    fn with_policy<T>(&self, act: impl FnOnce(&mut Policy) -> T) -> T;

    /// Whether someone else has a handle, or a call is in flight. Idle policies are evicted before such a one.
    fn is_held(&self) -> bool {
        false
    }

    /// Applies the settings of a reload.
    fn reconfigure(&self, settings: ValidSettings, now: Nanos) {
        self.with_policy(|policy| policy.reconfigure(settings, now));
    }

    /// Takes the registry's handle when the policy is evicted.
    fn evicted(self) {}
}

/// A policy in a registry.
#[derive(Debug)]
pub struct Live<'a, H> {
    /// Its name.
    pub name: &'a str,
    /// Its key, if it has one.
    pub key: Option<&'a str>,
    /// The host's handle.
    pub member: &'a H,
}

/// The policies of one name.
#[derive(Debug)]
struct Family {
    name: Box<str>,
    unkeyed: Option<usize>,
    keyed: Index,
    /// The totals of the evicted ones.
    retired: Option<Box<Counters>>,
    /// Its last settings, if a reload took the name away. Its policies wait out of sight for it to come back.
    dormant: Option<ValidSettings>,
}

impl Family {
    fn entry(&self, key: Option<&str>) -> Option<usize> {
        key.map_or(self.unkeyed, |key| self.keyed.get(key).copied())
    }
}

#[derive(Debug)]
struct Entry<H> {
    family: usize,
    key: Option<Box<str>>,
    member: H,
    /// Whether it was asked for since eviction last looked at it.
    is_used: AtomicBool,
    /// When eviction last saw it used.
    used_at: Nanos,
    /// Its attempts and refusals by then, which show use by someone who holds it and never asks again.
    activity: u64,
}

/// The live policies of a config.
///
/// A declared name's own policy stays for good. Keyed policies and those of undeclared names are bounded:
/// idle ones are evicted first; open, busy and rate-limited ones last; one in a forced state never.
#[derive(Debug)]
pub struct Registry<H> {
    config: Config,
    max_keys: usize,
    names: Index,
    families: Slab<Family>,
    entries: Slab<Entry<H>>,
    queues: Queues,
}

impl<H: Member> Registry<H> {
    /// An empty registry that keeps at most `max_keys` policies besides the declared ones.
    pub fn new(config: Config, max_keys: usize) -> Self {
        Self {
            config,
            max_keys: max_keys.max(1),
            names: Index::new(),
            families: Slab::default(),
            entries: Slab::default(),
            queues: Queues::default(),
        }
    }

    /// The config in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The policy, if it is live. This counts as a use.
    pub fn find(&self, name: &str, key: Option<&str>) -> Option<&H> {
        self.locate(name, key).map(|at| &self.entries[at].member)
    }

    /// The policy, which `make` creates from its settings if it is not live.
    pub fn get(
        &mut self,
        name: &str,
        key: Option<&str>,
        now: Nanos,
        make: impl FnOnce(ValidSettings) -> H,
    ) -> Result<&H, SettingsError> {
        if let Some(at) = self.locate(name, key) {
            return Ok(&self.entries[at].member);
        }
        let settings = self.config.get(name)?.clone();
        let is_bounded = key.is_some() || !self.config.declares(name);
        if is_bounded {
            self.shrink_to(self.max_keys - 1, now);
        }

        let family = self.family(name);
        let (member, is_used) = (make(settings), AtomicBool::new(false));
        let at = self.entries.insert(Entry {
            family,
            key: key.map(Box::from),
            member,
            is_used,
            used_at: now,
            activity: 0,
        });
        match key {
            Some(key) => self.families[family].keyed.insert(key.into(), at),
            None => self.families[family].unkeyed.replace(at),
        };
        if is_bounded {
            self.queues.add(at);
        }
        Ok(&self.entries[at].member)
    }

    /// Takes a new config, and keeps the state of every policy.
    ///
    /// A policy whose name the config no longer knows keeps its last settings, for those who hold it.
    pub fn reload(&mut self, config: Config, now: Nanos) {
        let old = std::mem::replace(&mut self.config, config);
        for (_, family) in &mut self.families {
            let last = old.find(&family.name).cloned().or(family.dormant.take());
            family.dormant = last.filter(|_| self.config.find(&family.name).is_none());
        }
        self.queues = Queues::default();
        for (at, entry) in &self.entries {
            let name = &self.families[entry.family].name;
            if let Some(settings) = self.config.find(name) {
                entry.member.reconfigure(settings.clone(), now);
            }
            if entry.key.is_some() || !self.config.declares(name) {
                self.queues.add(at);
            }
        }
        self.shrink_to(self.max_keys, now);
    }

    /// Takes a policy out, and keeps its totals. The next [`get`](Self::get) makes a new one.
    pub fn remove(&mut self, name: &str, key: Option<&str>) -> Option<H> {
        let at = self.families[*self.names.get(name)?].entry(key)?;
        self.queues.remove(at);
        Some(self.retire(at))
    }

    /// A name's settings or, if a reload took the name away, the last that it had.
    pub fn last_settings(&self, name: &str) -> Result<&ValidSettings, SettingsError> {
        let dormant = self.names.get(name).and_then(|at| self.families[*at].dormant.as_ref());
        dormant.map_or_else(|| self.config.get(name), Ok)
    }

    /// The live policies.
    pub fn members(&self) -> impl Iterator<Item = Live<'_, H>> {
        self.entries.iter().filter_map(|(_, entry)| {
            let family = &self.families[entry.family];
            let live = Live { name: &family.name, key: entry.key.as_deref(), member: &entry.member };
            family.dormant.is_none().then_some(live)
        })
    }

    /// The readings of each declared or used name: its keys folded together, evicted ones included.
    pub fn readings(&self, now: Nanos) -> Vec<(&str, Readings)> {
        let undeclared =
            self.families.iter().map(|(_, family)| &*family.name).filter(|name| !self.config.declares(name));
        let names = self.config.policies().map(|(name, _)| name).chain(undeclared);
        names.filter_map(|name| Some((name, self.readings_of(name, now)?))).collect()
    }

    /// The health document, in the shape of Spring Boot's.
    pub fn health(&self, now: Nanos) -> Value {
        health(self.readings(now).iter().map(|(name, readings)| (*name, readings)))
    }

    fn readings_of(&self, name: &str, now: Nanos) -> Option<Readings> {
        let mut readings = Readings::new(self.config.find(name)?.clone());
        if let Some(family) = self.names.get(name).map(|at| &self.families[*at]) {
            for at in family.unkeyed.iter().chain(family.keyed.values()) {
                self.entries[*at].member.with_policy(|policy| readings.add(policy, now));
            }
            family.retired.iter().for_each(|counters| readings.add_counters(counters));
        }
        Some(readings)
    }

    fn locate(&self, name: &str, key: Option<&str>) -> Option<usize> {
        let family =
            Some(&self.families[*self.names.get(name)?]).filter(|family| family.dormant.is_none())?;
        let at = family.entry(key)?;
        // Threads that only read the flag can share its cache line.
        let is_used = &self.entries[at].is_used;
        if !is_used.load(Relaxed) {
            is_used.store(true, Relaxed);
        }
        Some(at)
    }

    fn family(&mut self, name: &str) -> usize {
        self.names.get(name).copied().unwrap_or_else(|| {
            let family = Family {
                name: name.into(),
                unkeyed: None,
                keyed: Index::new(),
                retired: None,
                dormant: None,
            };
            let at = self.families.insert(family);
            self.names.insert(name.into(), at);
            at
        })
    }

    fn shrink_to(&mut self, count: usize, now: Nanos) {
        while self.queues.len() > count
            && let Some(at) = self.queues.take_victim(&mut |at| self.entries[at].examine(now))
        {
            self.retire(at).evicted();
        }
    }

    /// Takes out an entry that is in no queue, and keeps its totals.
    fn retire(&mut self, at: usize) -> H {
        let Entry { family: family_at, key, member, .. } = self.entries.remove(at);
        let family = &mut self.families[family_at];
        member.with_policy(|policy| family.retired.get_or_insert_default().merge(policy.counters()));
        match key {
            Some(key) => family.keyed.remove(&*key),
            None => family.unkeyed.take(),
        };
        // Undeclared names can be as many as keys, so their totals are bounded too.
        let is_empty = family.unkeyed.is_none() && family.keyed.is_empty();
        let is_crowded = self.names.len() > self.max_keys.saturating_add(MAX_POLICIES);
        if is_empty && is_crowded && !self.config.declares(&family.name) {
            self.names.remove(&*family.name);
            self.families.remove(family_at);
        }
        member
    }
}
