//! The registry: which keys it keeps, how compactly, and what it reports.

mod full;
mod packing;
mod properties;
mod reloads;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use tripline::config::{Config, Environment};
use tripline::registry::{DEFAULT_MAX_KEYS, Found, KeyHasher, Member, OVERFLOW_KEY, Registry};
use tripline::telemetry::FAMILIES;
use tripline::{Ask, Nanos, Outcome, Policy, State, Topic, ValidSettings};

const SECOND: Nanos = Nanos::from_secs(1);
const HOUR: Nanos = Nanos::from_secs(3_600);
/// Enough new keys to take the hand that packs live ones twice round.
const FLOOD: usize = 25_000;

#[derive(Clone)]
struct Handle {
    key: Option<String>,
    policy: Rc<RefCell<Policy>>,
}

impl Member for Handle {
    fn with_policy<T>(&self, act: impl FnOnce(&mut Policy) -> T) -> T {
        act(&mut self.policy.borrow_mut())
    }

    fn is_held(&self) -> bool {
        Rc::strong_count(&self.policy) > 1
    }

    fn has_listeners(&self) -> bool {
        self.policy.borrow().is_subscribed(Topic::StateChange)
    }
}

fn config(policies: Json) -> Config {
    let tree = serde_json::from_value(json!({ "policies": policies })).unwrap();
    Config::read(&tree, &Environment::default()).unwrap()
}

fn limit(permits: u32, period: &str) -> Json {
    json!({ "rateLimiter": { "limitForPeriod": permits, "limitRefreshPeriod": period, "timeoutDuration": 0 } })
}

fn fragile() -> Json {
    json!({ "circuitBreaker": { "consecutiveFailures": 1, "waitDurationInOpenState": "1m" } })
}

/// A host for a registry whose one name is `api`.
struct Rig {
    registry: Registry<Handle>,
    hasher: KeyHasher,
    now: Nanos,
    warnings: Vec<String>,
    flooded: usize,
}

impl Rig {
    fn new(settings: Json) -> Self {
        Self::with_room(DEFAULT_MAX_KEYS, settings)
    }

    fn with_room(max_keys: usize, settings: Json) -> Self {
        Self::of(config(json!({ "api": settings })), max_keys)
    }

    fn of(config: Config, max_keys: usize) -> Self {
        let registry = Registry::new(config, max_keys);
        Self { registry, hasher: KeyHasher::new(7), now: HOUR, warnings: Vec::new(), flooded: 0 }
    }

    fn get_named(&mut self, name: &str, key: Option<&str>) -> Handle {
        let lookup = self.hasher.lookup(name, key);
        if let Some(handle) = self.registry.find(&lookup) {
            return handle.clone();
        }
        let make = |settings: &ValidSettings, _| Handle {
            key: key.map(str::to_owned),
            policy: Rc::new(RefCell::new(Policy::new(settings.clone(), 1, self.now))),
        };
        match self.registry.get(&lookup, self.now, make).unwrap() {
            Found::Live(handle) | Found::Made(handle) => handle.clone(),
            Found::Full(overflow) => {
                self.warnings.extend(overflow.warning.map(|line| line.text));
                self.get_named(&overflow.name, Some(OVERFLOW_KEY))
            }
        }
    }

    fn get(&mut self, key: &str) -> Handle {
        self.get_named("api", Some(key))
    }

    /// Gives whether the call was admitted.
    fn call_with(&mut self, key: &str, outcome: Outcome) -> bool {
        self.get(key).with_policy(|policy| {
            let permit = policy.acquire(Ask::default(), self.now);
            permit.map(|permit| policy.record(permit, &outcome, self.now)).is_ok()
        })
    }

    fn call(&mut self, key: &str) -> bool {
        self.call_with(key, Outcome::success())
    }

    fn fail(&mut self, key: &str) -> bool {
        self.call_with(key, Outcome::response(500))
    }

    fn state(&mut self, key: &str) -> State {
        self.get(key).with_policy(|policy| policy.state(self.now))
    }

    /// Looks up keys that were never seen, and makes no call.
    fn flood(&mut self, count: usize) {
        for _ in 0..count {
            self.flooded += 1;
            self.get(&format!("~{}", self.flooded));
        }
    }

    fn is_live(&self, key: &str) -> bool {
        self.registry.members().any(|handle| handle.key.as_deref() == Some(key))
    }

    fn overflows(&mut self, key: &str) -> bool {
        self.get(key).key.as_deref() == Some(OVERFLOW_KEY)
    }

    fn reload(&mut self, settings: Json) {
        self.registry.reload(Arc::new(config(json!({ "api": settings }))), self.now);
    }

    /// The sum of a family's series for the first name. Of a summary, it takes the counts.
    fn metric(&self, name: &str) -> f64 {
        let (_, readings) = &self.registry.report(self.now).into_readings()[0];
        let family = FAMILIES.iter().find(|family| family.name == name).unwrap();
        family
            .series
            .iter()
            .filter(|series| series.suffix() != "_sum")
            .map(|series| series.read(readings))
            .sum()
    }

    fn health(&self) -> Json {
        json!(self.registry.report(self.now).health())
    }
}
