//! The policies of a config, by name and by key.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use arc_swap::ArcSwapOption;
use tripline::config::{Config, Notice};
use tripline::registry::{DEFAULT_MAX_KEYS, Member};
use tripline::telemetry::Readings;
use tripline::{Nanos, SettingsError, Value};

use crate::clock::Clock;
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

type Members = tripline::registry::Registry<Handle>;

struct Inner {
    members: RwLock<Members>,
    clock: Clock,
    seed: Option<u64>,
    on_create: ArcSwapOption<OnCreate>,
}

/// Prepares a new policy, given its name and key, before anyone can use it. It must not use the registry.
pub(crate) type OnCreate = Box<dyn Fn(&str, Option<&str>, &mut tripline::Policy, Nanos) + Send + Sync>;

struct Handle(Policy);

impl Member for Handle {
    /// The registry's lock is held, so no listener may run: it could ask the registry for a policy.
    fn with_policy<T>(&self, act: impl FnOnce(&mut tripline::Policy) -> T) -> T {
        self.0.shared.lend(&mut self.0.shared.lock(), act)
    }

    fn is_held(&self) -> bool {
        Arc::strong_count(&self.0.shared) > 1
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
        let members = RwLock::new(Members::new(config, options.max_keys.unwrap_or(DEFAULT_MAX_KEYS)));
        Self(Arc::new(Inner {
            members,
            clock: options.make_clock(),
            seed: options.seed,
            on_create: None.into(),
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
    /// Past [`Options::max_keys`], idle keys are evicted first, and open or busy ones last.
    pub fn get_keyed(&self, name: &str, key: &str) -> Result<Policy, SettingsError> {
        self.find_or_make(name, Some(key))
    }

    fn find_or_make(&self, name: &str, key: Option<&str>) -> Result<Policy, SettingsError> {
        if let Some(Handle(policy)) = self.read().find(name, key) {
            return Ok(policy.clone());
        }
        let Inner { clock, seed, on_create, .. } = &*self.0;
        // Policies that drew the same jitter would retry and probe together.
        let seed = seed.map(|seed| BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, name, key)));
        let make = |settings| {
            let handle = Handle(Policy::assemble(name, settings, seed, clock.clone()));
            if let Some(prepare) = on_create.load_full() {
                handle.with_policy(|core| prepare(name, key, core, clock.now()));
            }
            handle
        };
        self.write().get(name, key, clock.now(), make).map(|Handle(policy)| policy.clone())
    }

    /// Gives every policy, held or not, its settings from `config`, and keeps their state and listeners.
    pub fn reload(&self, config: Config) {
        log_notices(&config);
        self.write().reload(config, self.0.clock.now());
        self.follow_up();
    }

    /// Tells listeners of state changes and gives waiters their slots, which must wait until the lock is free.
    fn follow_up(&self) {
        let is_owed = |policy: &&Policy| policy.shared.lock().needs_follow_up();
        let owed: Vec<_> =
            self.read().members().map(|live| &live.member.0).filter(is_owed).cloned().collect();
        owed.iter().for_each(|policy| policy.with_locked(|_, _| ()));
    }

    /// What in the config is unknown, cannot be honoured, or acts differently here. They are logged too.
    pub fn notices(&self) -> Vec<Notice> {
        self.read().config().notices().to_vec()
    }

    /// The policies that are live, each with its key if it has one.
    pub fn policies(&self) -> Vec<(Option<String>, Policy)> {
        self.read().members().map(|live| (live.key.map(str::to_owned), live.member.0.clone())).collect()
    }

    /// The readings of every declared or live name, with its keys folded in.
    pub fn readings(&self) -> Vec<(String, Readings)> {
        let now = self.0.clock.now();
        let readings =
            self.read().readings(now).into_iter().map(|(name, readings)| (name.into(), readings)).collect();
        self.follow_up();
        readings
    }

    /// The health document, in the shape of Spring Boot's. Answer 503 if its `status` is `DOWN`.
    pub fn health(&self) -> Value {
        let health = self.read().health(self.0.clock.now());
        self.follow_up();
        health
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
        self.read().config().policies().map(|(name, _)| name.to_owned()).collect()
    }

    fn read(&self) -> RwLockReadGuard<'_, Members> {
        self.0.members.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Members> {
        self.0.members.write().unwrap_or_else(PoisonError::into_inner)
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
