//! The policies of a config, by name and by key.

mod drain;
mod events;
mod failovers;
#[cfg(feature = "file")]
mod watch;

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::{ArcSwap, ArcSwapOption};
pub use events::RegistryEvent;
use failovers::KnownFailover;
use parking_lot::{Mutex, RwLock};
use tripline::config::{Config, Notice};
use tripline::registry::{DEFAULT_MAX_KEYS, Found, KeyHasher, Lookup, Member, OVERFLOW_KEY, Report};
use tripline::telemetry::Readings;
use tripline::{Nanos, SettingsError, ValidSettings, Value};

use crate::events::Listener;
use crate::label::Label;
use crate::shared::Shared;
use crate::time::Clock;
use crate::{Options, Policy};

/// The policies of a config. Clones are cheap, and share them.
///
/// ```no_run
/// use tripline_native::{Registry, config::Config};
///
/// # #[cfg(feature = "file")] {
/// let registry = Registry::load("policies.yaml")?;
/// let amadeus = registry.get("amadeus")?;
/// let one_tenant = registry.get_keyed("storage", "tenant-7")?;
///
/// registry.reload(Config::load("policies.yaml", vec![])?);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Registry(Arc<Inner>);

/// It is aligned so that two shards' locks share no cache line.
#[repr(align(128))]
struct Shard(RwLock<tripline::registry::Registry<Handle>>);

struct Inner {
    shards: Box<[Shard]>,
    hasher: KeyHasher,
    /// Held during a reload, so that two reloads leave every shard with the same config.
    reloading: Mutex<()>,
    clock: Clock,
    seed: Option<u64>,
    on_create: ArcSwapOption<OnCreate>,
    /// Each policy gets a copy of these as it is made.
    listeners: ArcSwap<Vec<Listener>>,
    failovers: Mutex<Vec<KnownFailover>>,
    is_draining: AtomicBool,
}

/// Prepares a new policy, given its name and key, before anyone can use it. It must not use the registry.
pub(crate) type OnCreate = Box<dyn Fn(&str, Option<&str>, &mut tripline::Policy, Nanos) + Send + Sync>;

struct Handle(Policy);

impl Handle {
    /// The policy of a key that was packed or evicted, if a key with these settings can take it over.
    fn reusable_for(&mut self, settings: &ValidSettings) -> Option<&mut Shared> {
        if self.has_listeners() || self.0.shared.lock().core.settings() != settings {
            return None;
        }
        Arc::get_mut(&mut self.0.shared)
    }
}

impl Member for Handle {
    /// The registry's lock is held, so no listener may run: it could ask the registry for a policy.
    fn with_policy<T>(&self, act: impl FnOnce(&mut tripline::Policy) -> T) -> T {
        self.0.shared.lend(&mut self.0.shared.lock(), act)
    }

    fn is_held(&self) -> bool {
        Arc::strong_count(&self.0.shared) > 1
    }

    fn has_listeners(&self) -> bool {
        self.0.shared.listeners.any(|listener| listener.is_own)
    }
}

impl Registry {
    /// The policies of a config. Each is made when it is first asked for.
    ///
    /// ```
    /// use tripline_native::{Preset, Registry, config::Config};
    ///
    /// let registry = Registry::new(Config::from_settings([("amadeus", Preset::Standard.into())])?);
    /// assert_eq!(registry.get("amadeus")?.name(), "amadeus");
    /// # Ok::<(), tripline_native::SettingsError>(())
    /// ```
    pub fn new(config: Config) -> Self {
        Self::with_options(config, Options::new())
    }

    /// As [`new`](Self::new), with a clock, a seed or a bound on keys of your choosing.
    pub fn with_options(config: Config, options: Options) -> Self {
        log_notices(&config);
        let shards =
            tripline::registry::Registry::sharded(config, options.max_keys.unwrap_or(DEFAULT_MAX_KEYS));
        Self(Arc::new(Inner {
            shards: shards.into_iter().map(|shard| Shard(RwLock::new(shard))).collect(),
            hasher: KeyHasher::new(RandomState::new().hash_one(())),
            reloading: Mutex::new(()),
            clock: options.make_clock(),
            seed: options.seed,
            on_create: None.into(),
            listeners: ArcSwap::default(),
            failovers: Mutex::default(),
            is_draining: AtomicBool::new(false),
        }))
    }

    /// The policies of a YAML, JSON or properties file, in tripline's, Resilience4j's or Hystrix's keys.
    #[cfg(feature = "file")]
    pub fn load(path: impl AsRef<std::path::Path>) -> Result<Self, tripline::config::LoadError> {
        Config::load(path, Vec::new()).map(Self::new)
    }

    /// The policy of this name. An undeclared name gets the config's defaults, or else an error that lists
    /// the names. Keep the policy rather than asking for it on every call.
    pub fn get(&self, name: &str) -> Result<Policy, SettingsError> {
        self.find_or_make(name, None)
    }

    /// A policy with the settings of `name` and a state of its own for `key`, such as a host or a tenant.
    ///
    /// A used limit or an open breaker is never forgotten. Past [`Options::max_keys`], new keys share one policy.
    pub fn get_keyed(&self, name: &str, key: &str) -> Result<Policy, SettingsError> {
        self.find_or_make(name, Some(key))
    }

    /// As [`get_keyed`](Self::get_keyed), but a full registry never gives the policy that new keys share.
    pub(crate) fn get_target(&self, name: &str, key: &str) -> Result<Policy, SettingsError> {
        let lookup = self.0.hasher.lookup(name, Some(key)).past_max_keys();
        self.make(&self.0.shards[lookup.shard(self.0.shards.len())], &lookup, name, Some(key))
    }

    #[inline]
    fn find_or_make(&self, name: &str, key: Option<&str>) -> Result<Policy, SettingsError> {
        let lookup = self.0.hasher.lookup(name, key);
        let shard = &self.0.shards[lookup.shard(self.0.shards.len())];
        if let Some(Handle(policy)) = shard.0.read().find(&lookup) {
            return Ok(policy.clone());
        }
        self.make(shard, &lookup, name, key)
    }

    fn make(
        &self,
        shard: &Shard,
        lookup: &Lookup<'_>,
        name: &str,
        key: Option<&str>,
    ) -> Result<Policy, SettingsError> {
        let now = self.0.clock.now();
        let make = |settings: &ValidSettings, spare: Option<Handle>| {
            let seed = self.seed_for(name, key);
            if let Some(mut spare) = spare
                && let Some(shared) = spare.reusable_for(settings)
            {
                shared.restart(Label::new(name, key), seed, now);
                return spare;
            }
            Handle(Policy::assemble(name, key, settings.clone(), Some(seed), self.0.clock.clone()))
        };
        let mut locked = shard.0.write();
        let overflow = match locked.get(lookup, now, make)? {
            Found::Live(Handle(policy)) => return Ok(policy.clone()),
            Found::Made(Handle(policy)) => {
                let policy = policy.clone();
                let has_events = self.prepare(&policy);
                drop(locked);
                if has_events {
                    policy.with_locked(|_, _| ());
                }
                return Ok(policy);
            }
            Found::Full(overflow) => overflow,
        };
        drop(locked);
        if let Some(warning) = overflow.warning {
            tracing::warn!(target: "tripline", policy = name, "{}", warning.text);
        }
        self.find_or_make(&overflow.name, Some(OVERFLOW_KEY))
    }

    /// Policies that drew the same jitter would retry and probe together.
    fn seed_for(&self, name: &str, key: Option<&str>) -> u64 {
        match self.0.seed {
            Some(seed) => BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, name, key)),
            None => RandomState::new().hash_one(()),
        }
    }

    /// A policy with a name's settings that is no member of the registry, and its seed.
    pub(crate) fn policy_outside(&self, name: &str) -> Result<(Policy, u64), SettingsError> {
        let seed = self.seed_for(name, None);
        let settings = self.config().get(name)?.clone();
        Ok((Policy::assemble(name, None, settings, Some(seed), self.0.clock.clone()), seed))
    }

    /// Readies a new policy while its shard is locked, so that no call misses any of this. Gives whether the
    /// policy has events to tell of, such as a warning about its settings.
    fn prepare(&self, policy: &Policy) -> bool {
        let Inner { clock, on_create, listeners, is_draining, .. } = &*self.0;
        let core = &mut policy.shared.lock().core;
        for listener in listeners.load().iter() {
            events::attach(listener, policy, core);
        }
        if is_draining.load(Relaxed) {
            core.drain();
        }
        if let Some(prepare) = &*on_create.load() {
            prepare(policy.name(), policy.key(), core, clock.now());
        }
        core.has_events()
    }

    /// Gives every policy, held or not, its settings from `config`, and keeps their state and listeners.
    pub fn reload(&self, config: Config) {
        log_notices(&config);
        let config = Arc::new(config);
        let reloading = self.0.reloading.lock();
        for shard in &self.0.shards {
            shard.0.write().reload(Arc::clone(&config), self.0.clock.now());
        }
        drop(reloading);
        self.failovers().iter().for_each(|failover| failover.reload());
        self.follow_up();
    }

    /// Tells listeners of state changes and gives waiters their slots, which must wait until the lock is free.
    fn follow_up(&self) {
        for policy in self.live(|policy| policy.shared.lock().needs_follow_up()) {
            policy.with_locked(|_, _| ());
        }
    }

    fn live(&self, is_wanted: impl Fn(&Policy) -> bool) -> Vec<Policy> {
        let mut policies = Vec::new();
        for shard in &self.0.shards {
            let shard = shard.0.read();
            policies.extend(shard.members().map(|handle| &handle.0).filter(|it| is_wanted(it)).cloned());
        }
        policies
    }

    /// What in the config is unknown, cannot be honoured, or acts differently here. They are logged too.
    pub fn notices(&self) -> Vec<Notice> {
        self.config().notices().to_vec()
    }

    /// The policies that are live, each with its key if it has one. Of a great many keys, only those that were
    /// used last are live.
    pub fn policies(&self) -> Vec<(Option<String>, Policy)> {
        let config = self.config();
        let policies = self.live(|policy| config.find(policy.name()).is_some());
        policies.into_iter().map(|policy| (policy.key().map(str::to_owned), policy)).collect()
    }

    /// The readings of every declared or live name, with its keys folded in.
    pub fn readings(&self) -> Vec<(String, Readings)> {
        self.report().into_readings()
    }

    /// The health document, in the shape of Spring Boot's. Answer 503 if its `status` is `DOWN`.
    pub fn health(&self) -> Value {
        self.report().health()
    }

    /// It locks one shard at a time, so calls go on meanwhile.
    fn report(&self) -> Report {
        let mut report = Report::new(&self.config());
        for shard in &self.0.shards {
            shard.0.read().add_to(&mut report, self.0.clock.now());
        }
        self.follow_up();
        report
    }

    #[cfg(feature = "redis")]
    pub(crate) fn now(&self) -> Nanos {
        self.0.clock.now()
    }

    #[cfg(feature = "redis")]
    pub(crate) fn has_on_create(&self) -> bool {
        self.0.on_create.load().is_some()
    }

    #[cfg(feature = "redis")]
    pub(crate) fn set_on_create(&self, prepare: Option<OnCreate>) {
        self.0.on_create.store(prepare.map(Arc::new));
    }

    /// The names that the config declares.
    pub fn names(&self) -> Vec<String> {
        self.config().policies().map(|(name, _)| name.to_owned()).collect()
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        Arc::clone(self.0.shards[0].0.read().config())
    }
}

fn log_notices(config: &Config) {
    config.notices().iter().for_each(|notice| tracing::warn!(target: "tripline", "{notice}"));
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}
