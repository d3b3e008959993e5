//! The core's registry, over the ids of policies whose handles JavaScript keeps.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use js_sys::Function;
use tripline::config::{Config, Notice};
use tripline::registry::{self, DEFAULT_MAX_KEYS, Found, KeyHasher, Lookup, OVERFLOW_KEY, Overflow, Report};
use tripline::{Policy, ValidSettings, Value};
use wasm_bindgen::prelude::*;

use crate::config::read_config;
use crate::convert::{nanos, thrown, to_js};
use crate::engine::{insert, with_policy};

thread_local! {
    /// Asks the host whether a policy has calls in flight. It is set only while policies may be evicted.
    static IS_BUSY: RefCell<Option<Function>> = const { RefCell::new(None) };
    static EVICTED: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
    static OVERFLOW: RefCell<Option<Overflow>> = const { RefCell::new(None) };
}

pub(crate) struct Member(u32);

impl registry::Member for Member {
    fn with_policy<T>(&self, act: impl FnOnce(&mut Policy) -> T) -> T {
        with_policy(self.0, act).expect_throw("a policy leaves its registry before it is freed")
    }

    fn is_held(&self) -> bool {
        IS_BUSY.with_borrow(|ask| {
            ask.as_ref()
                .is_some_and(|ask| ask.call1(&JsValue::NULL, &self.0.into()).is_ok_and(|it| it.is_truthy()))
        })
    }

    fn retire(self) {
        EVICTED.with_borrow_mut(|evicted| evicted.push(self.0));
    }
}

/// The id of a policy that was just packed or evicted; -1 if there are no more.
#[wasm_bindgen(js_name = nextEvicted)]
pub fn next_evicted() -> i32 {
    EVICTED.with_borrow_mut(Vec::pop).map_or(-1, |id| id as i32)
}

/// Where the key goes that [`Members::add`] had no room for, as `[name, key, warning or null]`.
#[wasm_bindgen(js_name = takeOverflow)]
pub fn take_overflow() -> JsValue {
    let Some(Overflow { name, warning }) = OVERFLOW.take() else { return JsValue::NULL };
    let warning = warning.map_or(Value::Null, |line| Value::Text(line.text));
    to_js(&Value::List(vec![Value::Text(name), OVERFLOW_KEY.into(), warning]))
}

/// The policies of a registry. Its cell is never borrowed while a user's code runs.
#[wasm_bindgen]
pub struct Members {
    shards: RefCell<Vec<registry::Registry<Member>>>,
    hasher: KeyHasher,
}

#[wasm_bindgen]
impl Members {
    /// Reads a config. `max_keys` is 0 for the default.
    #[wasm_bindgen(constructor)]
    pub fn new(
        tree: JsValue,
        variables: JsValue,
        profiles: &str,
        max_keys: usize,
        seed: f64,
        now: f64,
    ) -> Result<Self, JsValue> {
        let config = read_config(tree, variables, profiles).map_err(thrown)?;
        let max_keys = if max_keys == 0 { DEFAULT_MAX_KEYS } else { max_keys };
        // Some runtimes forbid random numbers while a module loads. Clients cannot know the clock's exact reading.
        let hasher = KeyHasher::new(seed.to_bits().rotate_left(32) ^ now.to_bits());
        Ok(Self { shards: RefCell::new(registry::Registry::sharded(config, max_keys)), hasher })
    }

    /// Makes a policy live and gives its id, or -1 if the registry is full. Others may be packed or evicted for it.
    /// It `is_returning` if a user has kept it since it was last live.
    pub fn add(
        &self,
        name: &str,
        key: Option<String>,
        is_returning: bool,
        seed: f64,
        now: f64,
        is_busy: Function,
    ) -> Result<i32, JsValue> {
        let lookup = self.hasher.lookup(name, key.as_deref());
        let now = nanos(now);
        let make = |settings| Member(insert(Policy::new(settings, seed.to_bits(), now)));
        let mut registry = self.shard(&lookup);
        IS_BUSY.set(Some(is_busy));
        let found = if is_returning {
            registry.get_again(&lookup, now, make)
        } else {
            registry.get(&lookup, now, make)
        };
        IS_BUSY.set(None);
        match found.map_err(thrown)? {
            Found::Live(member) | Found::Made(member) => Ok(member.0 as i32),
            Found::Full(overflow) => {
                OVERFLOW.set(Some(overflow));
                Ok(-1)
            }
        }
    }

    /// Whether the config has settings for the name.
    pub fn knows(&self, name: &str) -> bool {
        self.config().find(name).is_some()
    }

    /// Whether this name, or else any, has a limit with `scope: fleet`.
    #[wasm_bindgen(js_name = hasFleetLimits)]
    pub fn has_fleet_limits(&self, name: Option<String>) -> bool {
        let is_shared = |settings: &ValidSettings| settings.shares_a_limit();
        let config = self.config();
        match name {
            Some(name) => config.find(&name).is_some_and(is_shared),
            None => config.policies().map(|(_, settings)| settings).chain(config.undeclared()).any(is_shared),
        }
    }

    /// Lets go of a policy that is being disposed.
    pub fn remove(&self, name: &str, key: Option<String>) {
        let lookup = self.hasher.lookup(name, key.as_deref());
        self.shard(&lookup).remove(&lookup);
    }

    /// Takes a new config, or changes nothing.
    pub fn reload(&self, tree: JsValue, variables: JsValue, profiles: &str, now: f64) -> Result<(), JsValue> {
        let config = read_config(tree, variables, profiles).map_err(thrown)?;
        let config = Arc::new(config);
        for shard in self.shards.borrow_mut().iter_mut() {
            shard.reload(Arc::clone(&config), nanos(now));
        }
        Ok(())
    }

    /// The declared names.
    pub fn names(&self) -> JsValue {
        to_js(&Value::List(self.config().policies().map(|(name, _)| name.into()).collect()))
    }

    /// The config's notices.
    pub fn notices(&self) -> JsValue {
        to_js(&Value::List(self.config().notices().iter().map(Notice::to_value).collect()))
    }

    /// The health document.
    pub fn health(&self, now: f64) -> JsValue {
        to_js(&self.report(now).health())
    }
}

impl Members {
    fn shard(&self, lookup: &Lookup<'_>) -> RefMut<'_, registry::Registry<Member>> {
        RefMut::map(self.shards.borrow_mut(), |shards| {
            let index = lookup.shard(shards.len());
            &mut shards[index]
        })
    }

    fn config(&self) -> Arc<Config> {
        Arc::clone(self.shards.borrow()[0].config())
    }

    pub(crate) fn report(&self, now: f64) -> Report {
        let mut report = Report::new(&self.config());
        for shard in self.shards.borrow().iter() {
            shard.add_to(&mut report, nanos(now));
        }
        report
    }
}

/// JavaScript has collected the registry, and with it every handle.
impl Drop for Members {
    fn drop(&mut self) {
        for member in self.shards.get_mut().iter().flat_map(registry::Registry::members) {
            crate::policy::destroy(member.0);
        }
    }
}
