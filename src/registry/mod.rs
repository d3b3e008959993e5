//! Policies by name, and by key within a name, such as one for each host or tenant.
//!
//! A key is in one of three conditions:
//!
//! - **Live**: it has a whole policy. The 10,000 or so keys that were used last are live, and so is every key
//!   with a call in flight.
//! - **Packed**: only what must not be forgotten is kept, such as a used limit or an open breaker, in about 100
//!   bytes. The next lookup makes it live again.
//! - **Evicted**: it had nothing to remember, so the next lookup starts afresh.
//!
//! The registry decides between these, and what a reload changes. The host says what a policy's handle is, by
//! implementing [`Member`]. A host with threads asks for several [shards](Registry::sharded), and locks each.

mod capacity;
mod eviction;
mod lookup;
mod names;
mod packing;
mod reload;
mod report;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use capacity::{Capacity, LIVE_KEYS};
pub use lookup::{KeyHasher, Lookup};
use names::Names;
pub use report::Report;
use table::{Entry, Slot, Table};

use crate::base::counters::Counter;
use crate::base::event::LogLine;
use crate::base::time::Nanos;
use crate::config::Config;
use crate::engine::policy::Policy;
use crate::settings::{SettingsError, ValidSettings};

/// How many keys a registry keeps, unless it is told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1_000_000;
/// The key of the policy that a name's new keys share while the registry is full.
pub const OVERFLOW_KEY: &str = "(overflow)";

/// A host's handle to a live policy.
pub trait Member: Sized {
    /// Lends the policy, with any batched successes taken in.
    fn with_policy<T>(&self, act: impl FnOnce(&mut Policy) -> T) -> T;

    /// Whether someone else has a handle, or a call is in flight. Such a policy stays live.
    fn is_held(&self) -> bool;

    /// Whether it has listeners of its own. They would be lost with the handle, so other keys are packed first.
    fn has_listeners(&self) -> bool {
        false
    }

    /// Takes the registry's handle when the policy is packed or evicted, unless [`Registry::get`] offers it for reuse.
    fn retire(self) {}
}

/// The answer of [`Registry::get`].
#[derive(Debug)]
pub enum Found<'a, H> {
    /// The policy was live already.
    Live(&'a H),
    /// The policy was just made, or rebuilt from its packed state.
    Made(&'a H),
    /// The key is new, and there is no room for it.
    Full(Overflow),
}

/// Where a key goes that the registry has no room for.
#[derive(Debug)]
pub struct Overflow {
    /// Look up this name with [`OVERFLOW_KEY`] instead. There is always room for that.
    pub name: String,
    /// A line to log, the first time.
    pub warning: Option<LogLine>,
}

/// The policies of a config, or one shard of them.
///
/// A declared name's own policy stays live for good. Keyed policies and those of undeclared names count towards
/// `max_keys`. A used limit, an open breaker or a running call is never forgotten to make room.
#[derive(Debug)]
pub struct Registry<H> {
    config: Arc<Config>,
    capacity: Arc<Capacity>,
    names: Names,
    table: Table<H>,
    /// How many packed keys were made live again.
    unpacked: u32,
    /// Whether the last search for a key to evict found none.
    searched_in_vain: bool,
}

impl<H: Member> Registry<H> {
    /// An empty registry that keeps at most `max_keys` policies besides the declared ones.
    pub fn new(config: Config, max_keys: usize) -> Self {
        Self::shard(Arc::new(config), Arc::new(Capacity::new(max_keys, 1)))
    }

    /// The same in shards, so that threads seldom wait for each other, and no table is so large that growing
    /// it stalls calls. [`Lookup::shard`] says which to ask.
    pub fn sharded(config: Config, max_keys: usize) -> Vec<Self> {
        // A shard can evict only its own keys. In a large registry most are packed, and every shard sweeps those
        // away once they expire, so none is short of room while another holds idle ones.
        const LARGE: usize = 10 * LIVE_KEYS;
        const SHARDS: usize = 64;
        let count = if max_keys >= LARGE { SHARDS } else { 1 };
        let config = Arc::new(config);
        let capacity = Arc::new(Capacity::new(max_keys, count));
        (0..count).map(|_| Self::shard(Arc::clone(&config), Arc::clone(&capacity))).collect()
    }

    fn shard(config: Arc<Config>, capacity: Arc<Capacity>) -> Self {
        Self {
            config,
            capacity,
            names: Names::default(),
            table: Table::new(),
            unpacked: 0,
            searched_in_vain: false,
        }
    }

    /// The config in force.
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The policy, if it is live. This counts as a use.
    #[inline]
    pub fn find(&self, lookup: &Lookup<'_>) -> Option<&H> {
        let index = self.table.find(lookup, &self.names)?;
        let Entry { name, slot: Slot::Live(live), .. } = &self.table[index] else { return None };
        if self.names[*name].is_removed {
            return None;
        }
        // A write would take the cache line from the other threads that read it.
        if !live.was_found.load(Relaxed) {
            live.was_found.store(true, Relaxed);
        }
        Some(&live.member)
    }

    /// The policy, which `make` creates from its settings if it is not live.
    ///
    /// `make` is also given the handle of a key that has just been packed or evicted, to reuse or to retire.
    pub fn get(
        &mut self,
        lookup: &Lookup<'_>,
        now: Nanos,
        make: impl FnOnce(&ValidSettings, Option<H>) -> H,
    ) -> Result<Found<'_, H>, SettingsError> {
        if let Some(index) = self.table.find(lookup, &self.names)
            && !self.names[self.table[index].name].is_removed
        {
            return Ok(self.make_live(index, now, make));
        }
        let settings = self.config.get(lookup.name)?.clone();
        Ok(self.add(lookup, &settings, now, make))
    }

    /// As [`get`](Self::get), for a user who still holds the policy: it also finds a name that a reload took away.
    pub fn get_again(
        &mut self,
        lookup: &Lookup<'_>,
        now: Nanos,
        make: impl FnOnce(&ValidSettings, Option<H>) -> H,
    ) -> Result<Found<'_, H>, SettingsError> {
        if let Some(index) = self.table.find(lookup, &self.names) {
            return Ok(self.make_live(index, now, make));
        }
        let settings = match self.names.find(lookup.name) {
            Some(name) => self.names[name].settings.clone(),
            None => self.config.get(lookup.name)?.clone(),
        };
        Ok(self.add(lookup, &settings, now, make))
    }

    /// Forgets a live policy, but for its totals. The next [`get`](Self::get) makes a new one.
    pub fn remove(&mut self, lookup: &Lookup<'_>) -> Option<H> {
        let index = self.table.find(lookup, &self.names)?;
        self.table[index].live()?;
        self.keep_totals(index);
        self.evict(index)
    }

    /// The live policies, also those of a name that a reload took away.
    pub fn members(&self) -> impl Iterator<Item = &H> {
        self.table.live().map(|(_, live)| &live.member)
    }

    /// How many keys and undeclared names are live or packed, in all the shards together.
    pub fn key_count(&self) -> usize {
        self.capacity.used()
    }

    /// Adds a key that is neither live nor packed.
    fn add(
        &mut self,
        lookup: &Lookup<'_>,
        settings: &ValidSettings,
        now: Nanos,
        make: impl FnOnce(&ValidSettings, Option<H>) -> H,
    ) -> Found<'_, H> {
        let is_permanent = is_permanent(&self.config, lookup.name, &lookup.key_id);
        if !is_permanent && !self.make_room(now) {
            if lookup.may_overflow {
                return Found::Full(self.overflow(lookup.name, settings));
            }
            self.capacity.take();
        }
        let member = make(settings, self.trim_live(now));
        let id = self.names.find_or_add(lookup.name, settings);
        let name = &mut self.names[id];
        name.entries += 1;
        member.with_policy(|policy| name.drop_repeated_warnings(policy));
        let index = self.table.insert(lookup, id, member, is_permanent);
        Found::Made(self.table.member(index))
    }

    fn overflow(&mut self, name: &str, settings: &ValidSettings) -> Overflow {
        let name = overflow_name(&self.config, name);
        let id = self.names.find_or_add(name, settings);
        self.names[id].totals_mut().add(Counter::KeyOverflows, 1);
        Overflow { name: name.to_owned(), warning: self.capacity.warn_once(name) }
    }
}

/// Whether the policy stays live for good, and does not count towards `max_keys`.
fn is_permanent(config: &Config, name: &str, key: &lookup::KeyId) -> bool {
    if key.is_none() {
        config.declares(name)
    } else {
        key.is_overflow() && overflow_name(config, name) == name
    }
}

/// Undeclared names can be as many as keys, so those that have the default settings share one overflow policy.
fn overflow_name<'a>(config: &Config, name: &'a str) -> &'a str {
    let has_defaults =
        !config.declares(name) && config.find(name).is_some_and(|it| Some(it) == config.undeclared());
    if has_defaults { "default" } else { name }
}
