//! The keys of a policy that has `proxy.key`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use tripline::proxy::KeyTable;
use tripline::settings::ProxyKey;
use tripline::telemetry::Readings;
use tripline::{OneLine, Settings};

use crate::host::{self, SharedData};
use crate::reading;
use crate::stats::KeyGauge;
use crate::worker_policy::WorkerPolicy;

/// A client chooses its key, and must not be able to fill the log with it.
const LONGEST_LOGGED_KEY: usize = 128;

pub struct Keys {
    source: ProxyKey,
    max_keys: u32,
    table: RefCell<KeyTable>,
    /// The keys that this worker has requests with, by their hashes.
    live: RefCell<BTreeMap<u64, Weak<WorkerPolicy>>>,
    count: KeyGauge,
    has_overflowed: Cell<bool>,
}

impl Keys {
    /// `entry` holds the policy's own state. `None` if the policy has no keys.
    pub fn open(name: &str, entry: &str, settings: &Settings) -> Option<Self> {
        let proxy = settings.proxy.as_ref()?;
        Some(Self {
            source: proxy.key.clone()?,
            max_keys: proxy.max_keys,
            table: KeyTable::open(&mut SharedData, entry, proxy.max_keys, host::random()).into(),
            live: RefCell::default(),
            count: KeyGauge::define(name),
            has_overflowed: Cell::new(false),
        })
    }

    /// The policy of the current request's key. `None` if it has no key, or the table has no room for it.
    pub fn of_request(&self, whole: &Rc<WorkerPolicy>) -> Option<Rc<WorkerPolicy>> {
        let key = reading::key(&self.source)?;
        let hash = self.table.borrow().hash(&key);
        if let Some(policy) = self.live.borrow().get(&hash).and_then(Weak::upgrade) {
            return Some(policy);
        }
        let Some(location) = self.table.borrow_mut().locate(&mut SharedData, hash) else {
            whole.replica.borrow_mut().count_key_overflow();
            self.warn_of_overflow(&whole.name);
            return None;
        };
        let shown = String::from_utf8_lossy(&key[..key.len().min(LONGEST_LOGGED_KEY)]).into_owned();
        let policy = whole.open_key(shown, hash, location);
        self.live.borrow_mut().insert(hash, Rc::downgrade(&policy));
        Some(policy)
    }

    fn warn_of_overflow(&self, policy: &str) {
        if !self.has_overflowed.replace(true) {
            host::warn_once(&format!(
                "{}: {} keys are in use, so new ones share one breaker and one set of limits; raise proxy.maxKeys",
                OneLine(policy),
                self.max_keys
            ));
        }
    }

    pub fn forget(&self, hash: u64) {
        self.live.borrow_mut().remove(&hash);
    }

    pub fn publish(&self, readings: &mut Readings) {
        self.table.borrow_mut().sweep(&mut SharedData);
        let counts = self.table.borrow().counts(&mut SharedData);
        self.count.set(counts.keys);
        readings.add_open_keys(counts.open_breakers);
    }

    pub fn zero_gauges(&self) {
        self.count.set(0);
    }
}
