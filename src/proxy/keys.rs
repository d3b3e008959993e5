//! The states of a policy's keys.
//!
//! A store cannot delete an entry, so an entry for each key would leak. Keys are hashed into a fixed number of
//! buckets instead. Each bucket is one entry, and drops its idle keys when it takes a new one.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::store::{Store, change_entry};
use crate::base::time::Nanos;

/// How many keys a bucket holds on average when the table is full.
const KEYS_PER_BUCKET: u32 = 16;
/// How many other buckets are searched for idle keys, for each new key that finds the table full.
const BUCKETS_SEARCHED: u32 = 8;
/// How long a new key is kept before its first state is written.
const RESERVED_FOR: Nanos = Nanos::from_secs(1);

/// The table of one policy's keys.
#[derive(Clone, Debug)]
pub struct KeyTable {
    name: String,
    max_keys: u32,
    buckets: u32,
    seed: u64,
    next_searched: u32,
}

/// The table's own entry.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct KeyCounts {
    /// Keeps clients from choosing keys that collide.
    seed: u64,
    /// The keys in the table.
    pub keys: u32,
    /// Those of them whose breaker was open at their last call.
    pub open_breakers: u32,
}

/// Where one key's state is.
#[derive(Clone, Debug)]
pub struct KeyLocation {
    table: String,
    bucket: String,
    hash: u64,
}

/// What the table knows of a key without decoding its state.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct KeySummary {
    /// Until then the key has a used limit, an open breaker or a running call, and is never dropped.
    pub protected_until: Nanos,
    /// Until then it has at least some failures to remember, and is dropped only if the table is full.
    pub useful_until: Nanos,
    pub is_open: bool,
}

#[derive(Serialize, Deserialize)]
struct Row<'a> {
    hash: u64,
    summary: KeySummary,
    #[serde(with = "serde_bytes")]
    state: &'a [u8],
}

fn decode(bucket: &[u8]) -> Vec<Row<'_>> {
    postcard::from_bytes(bucket).unwrap_or_default()
}

/// Rewrites a bucket unless it has changed since `version`, and then corrects the table's counts.
fn rewrite<'a>(
    store: &mut impl Store,
    location: &KeyLocation,
    (bucket, version): (&'a [u8], u32),
    change: impl FnOnce(&mut Vec<Row<'a>>),
) -> bool {
    let count = |rows: &[Row<'_>]| [rows.len(), rows.iter().filter(|row| row.summary.is_open).count()];
    let mut rows = decode(bucket);
    let before = count(&rows);
    change(&mut rows);
    let after = count(&rows);
    if !store.swap(&location.bucket, &postcard::to_allocvec(&rows).unwrap_or_default(), version) {
        return false;
    }
    if after != before {
        // Another worker's correction may overtake this one, so a count can wrap for a moment.
        let corrected = |count: u32, index: usize| {
            count.wrapping_add(after[index] as u32).wrapping_sub(before[index] as u32)
        };
        change_entry(store, &location.table, |counts: &mut KeyCounts| {
            counts.keys = corrected(counts.keys, 0);
            counts.open_breakers = corrected(counts.open_breakers, 1);
        });
    }
    true
}

impl KeyTable {
    /// The table of the policy whose own state is in `entry`. The first worker's `seed` is used by all.
    pub fn open(store: &mut impl Store, entry: &str, max_keys: u32, seed: u64) -> Self {
        let buckets = max_keys.div_ceil(KEYS_PER_BUCKET).next_power_of_two();
        let name = format!("keys/{buckets}/{entry}");
        let seed = change_entry(store, &name, |counts: &mut KeyCounts| {
            if counts.seed == 0 {
                counts.seed = seed | 1;
            }
            counts.seed
        });
        Self { name, max_keys, buckets, seed, next_searched: 0 }
    }

    /// What stands for a key in the table. Keys can be long, and may be secrets.
    pub fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, key).hash(&mut hasher);
        hasher.finish()
    }

    /// The counts now.
    pub fn counts(&self, store: &mut impl Store) -> KeyCounts {
        postcard::from_bytes(&store.load(&self.name).0).unwrap_or_default()
    }

    /// Where the key with this [`hash`](Self::hash) is. A new key is added, unless the table is full of keys
    /// that are not idle.
    pub fn find_or_add(&mut self, store: &mut impl Store, hash: u64) -> Option<KeyLocation> {
        let location = self.location(hash);
        loop {
            let (bucket, version) = store.load(&location.bucket);
            let now = store.now();
            let rows = decode(&bucket);
            if rows.iter().any(|row| row.hash == hash) {
                return Some(location);
            }
            let is_full = self.counts(store).keys >= self.max_keys;
            let is_kept = |row: &Row<'_>| {
                now < if is_full { row.summary.protected_until } else { row.summary.useful_until }
            };
            if is_full && rows.iter().all(is_kept) && !self.evict_elsewhere(store, now) {
                return None;
            }
            let reserved_until = now + RESERVED_FOR;
            let summary =
                KeySummary { protected_until: reserved_until, useful_until: reserved_until, is_open: false };
            let is_added = rewrite(store, &location, (&bucket, version), |rows| {
                rows.retain(is_kept);
                rows.push(Row { hash, summary, state: &[] });
            });
            if is_added {
                return Some(location);
            }
        }
    }

    fn location(&self, hash: u64) -> KeyLocation {
        let bucket = format!("{}/{}", hash % u64::from(self.buckets), self.name);
        KeyLocation { table: self.name.clone(), bucket, hash }
    }

    /// Drops the idle keys of some bucket, and says whether it found any.
    fn evict_elsewhere(&mut self, store: &mut impl Store, now: Nanos) -> bool {
        (0..BUCKETS_SEARCHED.min(self.buckets)).any(|_| {
            self.next_searched = self.next_searched.wrapping_add(1);
            let location = self.location(self.next_searched.into());
            let (bucket, version) = store.load(&location.bucket);
            let is_kept = |row: &Row<'_>| now < row.summary.protected_until;
            !decode(&bucket).iter().all(is_kept)
                && rewrite(store, &location, (&bucket, version), |rows| rows.retain(is_kept))
        })
    }
}

impl KeyLocation {
    /// The key's state in a bucket's bytes. It is empty if the key is new or was evicted.
    pub(super) fn state_in<'a>(&self, bucket: &'a [u8]) -> &'a [u8] {
        decode(bucket).iter().find(|row| row.hash == self.hash).map_or(&[], |row| row.state)
    }

    pub(super) fn bucket(&self) -> &str {
        &self.bucket
    }

    /// Writes the key's state, unless its bucket has changed since it was loaded.
    pub(super) fn swap(
        &self,
        store: &mut impl Store,
        loaded: (&[u8], u32),
        state: &[u8],
        summary: KeySummary,
    ) -> bool {
        rewrite(store, self, loaded, |rows| {
            rows.retain(|row| row.hash != self.hash);
            rows.push(Row { hash: self.hash, summary, state });
        })
    }
}
