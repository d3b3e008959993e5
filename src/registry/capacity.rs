//! How many keys a registry may keep. Its shards share one count, so the bound is exact.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::base::event::{Level, LogLine};
use crate::base::text::OneLine;
use crate::config::MAX_POLICIES;

/// Past this many live keys, those that nobody is using are packed or evicted. A live policy takes about twenty
/// times the memory of a packed one, and a scrape reads each.
pub(super) const LIVE_KEYS: usize = 10_000;
const MIN_NAMES_PER_SHARD: usize = 1_024;

#[derive(Debug)]
pub(super) struct Capacity {
    max_keys: usize,
    /// Past this many names, a shard drops the totals of an undeclared name with its last key.
    pub names_per_shard: usize,
    pub live_per_shard: usize,
    used: AtomicUsize,
    has_warned: AtomicBool,
}

impl Capacity {
    pub fn new(max_keys: usize, shards: usize) -> Self {
        let max_keys = max_keys.max(1);
        // Keys do not spread evenly over shards, so each has a quarter more than its share.
        let live_keys = if shards == 1 { LIVE_KEYS } else { LIVE_KEYS + LIVE_KEYS / 4 };
        Self {
            max_keys,
            names_per_shard: ((MAX_POLICIES + max_keys.min(LIVE_KEYS)) / shards).max(MIN_NAMES_PER_SHARD),
            live_per_shard: live_keys / shards,
            used: AtomicUsize::new(0),
            has_warned: AtomicBool::new(false),
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Counts one more key, if there is room for it.
    pub fn try_take(&self) -> bool {
        self.used.fetch_update(Relaxed, Relaxed, |used| (used < self.max_keys).then(|| used + 1)).is_ok()
    }

    /// Counts one more key, whether or not there is room.
    pub fn take(&self) {
        self.used.fetch_add(1, Relaxed);
    }

    pub fn release(&self) {
        self.used.fetch_sub(1, Relaxed);
    }

    pub fn warn_once(&self, name: &str) -> Option<LogLine> {
        if self.has_warned.swap(true, Relaxed) {
            return None;
        }
        let text = format!(
            "{}: the registry is full (maxKeys is {}), so new keys share one policy until others are idle",
            OneLine(name),
            self.max_keys,
        );
        Some(LogLine { level: Level::Warn, text })
    }
}
