//! The core's registry, over the ids of policies whose handles JavaScript keeps.

use std::cell::RefCell;

use js_sys::Function;
use tripline::config::Notice;
use tripline::registry::{self, DEFAULT_MAX_KEYS};
use tripline::{Policy, ValidSettings, Value};
use wasm_bindgen::prelude::*;

use crate::config::read_config;
use crate::convert::{nanos, thrown, to_js};
use crate::engine::{insert, with_policy};

thread_local! {
    /// Asks the host whether a policy has calls in flight. It is set only while policies may be evicted.
    static IS_BUSY: RefCell<Option<Function>> = const { RefCell::new(None) };
    static EVICTED: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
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

    fn evicted(self) {
        EVICTED.with_borrow_mut(|evicted| evicted.push(self.0));
    }
}

/// The id of a policy that was just evicted; -1 if there are no more.
#[wasm_bindgen(js_name = nextEvicted)]
pub fn next_evicted() -> i32 {
    EVICTED.with_borrow_mut(Vec::pop).map_or(-1, |id| id as i32)
}

/// The policies of a registry. Its cell is never borrowed while a user's code runs.
#[wasm_bindgen]
pub struct Members {
    pub(crate) registry: RefCell<registry::Registry<Member>>,
}

#[wasm_bindgen]
impl Members {
    /// Reads a config. `max_keys` is 0 for the default.
    #[wasm_bindgen(constructor)]
    pub fn new(tree: JsValue, variables: JsValue, profiles: &str, max_keys: usize) -> Result<Self, JsValue> {
        let config = read_config(tree, variables, profiles).map_err(thrown)?;
        let max_keys = if max_keys == 0 { DEFAULT_MAX_KEYS } else { max_keys };
        Ok(Self { registry: RefCell::new(registry::Registry::new(config, max_keys)) })
    }

    /// Makes a policy that is not live, and gives its id. Others may be evicted for it.
    pub fn add(
        &self,
        name: &str,
        key: Option<String>,
        is_returning: bool,
        seed: f64,
        now: f64,
        is_busy: Function,
    ) -> Result<u32, JsValue> {
        if is_returning && !self.knows(name) {
            let settings = self.registry.borrow().last_settings(name).cloned().map_err(thrown)?;
            return Ok(start(settings, seed, now));
        }
        let make = |settings| Member(start(settings, seed, now));
        let added =
            self.evicting(is_busy, |registry| Ok(registry.get(name, key.as_deref(), nanos(now), make)?.0));
        added.map_err(thrown)
    }

    /// Whether the config has settings for the name.
    pub fn knows(&self, name: &str) -> bool {
        self.registry.borrow().config().find(name).is_some()
    }

    /// Lets go of a policy that is being disposed.
    pub fn remove(&self, name: &str, key: Option<String>) {
        self.registry.borrow_mut().remove(name, key.as_deref());
    }

    /// Takes a new config, or changes nothing. Policies may be evicted.
    pub fn reload(
        &self,
        tree: JsValue,
        variables: JsValue,
        profiles: &str,
        now: f64,
        is_busy: Function,
    ) -> Result<(), JsValue> {
        let config = read_config(tree, variables, profiles).map_err(thrown)?;
        self.evicting(is_busy, |registry| registry.reload(config, nanos(now)));
        Ok(())
    }

    /// The declared names.
    pub fn names(&self) -> JsValue {
        to_js(&Value::List(self.registry.borrow().config().policies().map(|(name, _)| name.into()).collect()))
    }

    /// The config's notices.
    pub fn notices(&self) -> JsValue {
        to_js(&Value::List(self.registry.borrow().config().notices().iter().map(Notice::to_value).collect()))
    }

    /// The health document.
    pub fn health(&self, now: f64) -> JsValue {
        to_js(&self.registry.borrow().health(nanos(now)))
    }
}

/// JavaScript has collected the registry, and with it every handle.
impl Drop for Members {
    fn drop(&mut self) {
        for live in self.registry.get_mut().members() {
            crate::policy::destroy(live.member.0);
        }
    }
}

impl Members {
    fn evicting<T>(&self, is_busy: Function, act: impl FnOnce(&mut registry::Registry<Member>) -> T) -> T {
        IS_BUSY.set(Some(is_busy));
        let result = act(&mut self.registry.borrow_mut());
        IS_BUSY.set(None);
        result
    }
}

fn start(settings: ValidSettings, seed: f64, now: f64) -> u32 {
    insert(Policy::new(settings, seed.to_bits(), nanos(now)))
}
