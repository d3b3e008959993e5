//! The core's registry, over the ids of policies whose handles JavaScript keeps.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use tripline::config::{Config, Notice};
use tripline::registry::{
    self, DEFAULT_MAX_KEYS, Found, KeyHasher, Lookup, Member as _, OVERFLOW_KEY, Overflow, Report,
};
use tripline::{Policy, ValidSettings, Value};
use wasm_bindgen::prelude::*;

use crate::config::read_config;
use crate::convert::{nanos, thrown, to_js};
use crate::engine::{insert, with_policy};

#[wasm_bindgen]
extern "C" {
    /// What keeps the JavaScript objects of a registry's live policies, by their ids.
    #[wasm_bindgen(typescript_type = "{
        isNeeded(id: number): boolean;
        hasListeners(id: number): boolean;
        retire(id: number): void;
        overflow(name: string, key: string, warning: string | undefined): number;
    }")]
    pub type Keeper;

    #[wasm_bindgen(method, js_name = isNeeded)]
    fn is_needed(this: &Keeper, id: u32) -> bool;

    #[wasm_bindgen(method, js_name = hasListeners)]
    fn has_listeners(this: &Keeper, id: u32) -> bool;

    #[wasm_bindgen(method)]
    fn retire(this: &Keeper, id: u32);

    /// Gives the id of the policy that a name's new keys share. It runs the user's logger.
    #[wasm_bindgen(method)]
    fn overflow(this: &Keeper, name: &str, key: &str, warning: Option<String>) -> u32;
}

thread_local! {
    /// It is set only during [`Members::add`]. If a registry kept it, neither could ever be collected.
    static KEEPER: RefCell<Option<Keeper>> = const { RefCell::new(None) };
}

fn with_keeper<T>(act: impl FnOnce(&Keeper) -> T) -> T {
    KEEPER.with_borrow(|keeper| act(keeper.as_ref().expect_throw("only `add` packs or evicts")))
}

pub(crate) struct Member(u32);

impl registry::Member for Member {
    fn with_policy<T>(&self, act: impl FnOnce(&mut Policy) -> T) -> T {
        with_policy(self.0, act).expect_throw("a policy leaves its registry before it is freed")
    }

    fn is_held(&self) -> bool {
        with_keeper(|keeper| keeper.is_needed(self.0))
    }

    fn has_listeners(&self) -> bool {
        with_keeper(|keeper| keeper.has_listeners(self.0))
    }

    fn retire(self) {
        with_keeper(|keeper| keeper.retire(self.0));
    }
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

    /// Makes a policy live and gives its id. Others may be packed or evicted for it.
    /// It `is_returning` if a user has kept it since it was last live, and `is_target` if a fail-over needs it.
    #[expect(clippy::too_many_arguments, reason = "an object would be slow to read for each key")]
    pub fn add(
        &self,
        name: &str,
        key: Option<String>,
        is_returning: bool,
        is_target: bool,
        seed: f64,
        now: f64,
        keeper: Keeper,
    ) -> Result<u32, JsValue> {
        let lookup = self.hasher.lookup(name, key.as_deref());
        let lookup = if is_target { lookup.past_max_keys() } else { lookup };
        let now = nanos(now);
        let make = |settings: &ValidSettings, spare: Option<Member>| {
            if let Some(spare) = spare {
                spare.retire();
            }
            Member(insert(Policy::new(settings.clone(), seed.to_bits(), now)))
        };
        let mut registry = self.shard(&lookup);
        KEEPER.set(Some(keeper));
        let found = if is_returning {
            registry.get_again(&lookup, now, make)
        } else {
            registry.get(&lookup, now, make)
        };
        let keeper = KEEPER.take().expect_throw("it was set above");
        match found.map_err(thrown)? {
            Found::Live(member) | Found::Made(member) => Ok(member.0),
            Found::Full(Overflow { name, warning }) => {
                drop(registry);
                Ok(keeper.overflow(&name, OVERFLOW_KEY, warning.map(|line| line.text)))
            }
        }
    }

    /// Whether the config has settings for the name.
    pub fn knows(&self, name: &str) -> bool {
        self.config().find(name).is_some()
    }

    /// Whether the config lists the name itself.
    pub fn declares(&self, name: &str) -> bool {
        self.config().declares(name)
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
