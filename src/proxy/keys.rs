//! The states of a policy's keys.
//!
//! A store cannot delete an entry, so an entry for each key would leak. Keys are hashed into a fixed number of
//! buckets instead. Each bucket is one entry, and drops its idle keys when it takes a new one.
//!
//! The number of buckets follows from `maxKeys`. If a reload changes it, new keys go to a new set of buckets, and
//! the others stay where they are until they are idle.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::store::{Store, change_entry};
use crate::base::time::Nanos;
use crate::parts::retention::FORGOTTEN_AFTER;

/// How many keys a bucket holds on average when the table is full.
const KEYS_PER_BUCKET: u32 = 16;
/// How many buckets are searched for idle keys in one go.
const BUCKETS_SEARCHED: u32 = 8;
/// Set number `n` has `2^n` buckets, and the last is enough for any `maxKeys`.
const SETS: usize = 29;

/// The table of one policy's keys.
#[derive(Clone, Debug)]
pub struct KeyTable {
    name: Arc<str>,
    max_keys: u32,
    /// The set of buckets that takes new keys.
    set: usize,
    hasher: SipHasher13,
    next_evicted: u32,
    next_swept: u32,
}

/// The table's own entry. One worker's correction may overtake another's, so a count can be negative for a moment.
#[derive(Default, Serialize, Deserialize)]
struct Header {
    /// Keeps clients from choosing keys that collide.
    seed: u64,
    open_breakers: i32,
    keys_by_set: [i32; SETS],
}

impl Header {
    fn sets_in_use(&self) -> impl Iterator<Item = usize> {
        (0..SETS).filter(|set| self.keys_by_set[*set] > 0)
    }
}

/// What a table holds.
#[derive(Clone, Copy, Debug)]
pub struct KeyCounts {
    /// The keys.
    pub keys: u32,
    /// Those of them whose breaker was open at their last call.
    pub open_breakers: u32,
}

/// Where one key's state is.
#[derive(Clone, Debug)]
pub struct KeyLocation {
    pub(super) bucket: Bucket,
    hash: u64,
    /// The bucket's bytes and version as the key was looked up, which spare its first input a read.
    pub(super) loaded: Option<(Vec<u8>, u32)>,
}

#[derive(Clone, Debug)]
pub(super) struct Bucket {
    pub name: String,
    table: Arc<str>,
    set: usize,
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

impl KeyTable {
    /// The table of the policy whose own state is in `entry`. The first worker's `seed` is used by all.
    pub fn open(store: &mut impl Store, entry: &str, max_keys: u32, seed: u64) -> Self {
        let name = format!("keys/{entry}");
        let seed = change_entry(store, &name, |header: &mut Header| {
            if header.seed == 0 {
                header.seed = seed | 1;
            }
            header.seed
        });
        Self {
            name: name.into(),
            max_keys,
            set: max_keys.div_ceil(KEYS_PER_BUCKET).next_power_of_two().ilog2() as usize,
            hasher: SipHasher13::new_with_keys(seed, 0),
            next_evicted: 0,
            next_swept: 0,
        }
    }

    /// What stands for a key in the table. Keys can be long, and may be secrets.
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash(key)
    }

    /// The counts now.
    pub fn counts(&self, store: &mut impl Store) -> KeyCounts {
        let header = self.header(store);
        KeyCounts {
            keys: header.keys_by_set.iter().map(|keys| u32::try_from(*keys).unwrap_or(0)).sum(),
            open_breakers: header.open_breakers.try_into().unwrap_or(0),
        }
    }

    /// Where the key with this [`hash`](Self::hash) is. A new key is added there by its first input, which must
    /// follow at once. `None` if the key is new, and the table is full of keys that are not idle.
    pub fn locate(&mut self, store: &mut impl Store, hash: u64) -> Option<KeyLocation> {
        let mut home = self.load(store, self.set, hash);
        if home.has_key() {
            return Some(home);
        }
        let header = self.header(store);
        for set in header.sets_in_use().filter(|set| *set != self.set) {
            let earlier = self.load(store, set, hash);
            if earlier.has_key() {
                return Some(earlier);
            }
        }
        if i64::from(header.keys_by_set[self.set]) < self.max_keys.into() {
            return Some(home);
        }
        home.loaded = None;
        self.make_room(store, &home.bucket).then_some(home)
    }

    /// Drops the keys of a few buckets that have long been idle. Without it, a key that never comes back would
    /// stay in the counts, with its open breaker, until another key took its place.
    pub fn sweep(&mut self, store: &mut impl Store) {
        let now = store.now();
        for set in self.header(store).sets_in_use() {
            for step in 0..BUCKETS_SEARCHED.min(1 << set) {
                let bucket = self.bucket(set, self.next_swept.wrapping_add(step).into());
                bucket.evict(store, |key| key.useful_until + FORGOTTEN_AFTER < now);
            }
        }
        self.next_swept = self.next_swept.wrapping_add(BUCKETS_SEARCHED);
    }

    /// Drops the unprotected keys of `home`, or else of some other bucket, and says whether it found any.
    fn make_room(&mut self, store: &mut impl Store, home: &Bucket) -> bool {
        let now = store.now();
        let is_unprotected = |key: &KeySummary| key.protected_until <= now;
        home.evict(store, is_unprotected)
            || (0..BUCKETS_SEARCHED.min(1 << self.set)).any(|_| {
                self.next_evicted = self.next_evicted.wrapping_add(1);
                self.bucket(self.set, self.next_evicted.into()).evict(store, is_unprotected)
            })
    }

    fn header(&self, store: &mut impl Store) -> Header {
        postcard::from_bytes(&store.load(&self.name).0).unwrap_or_default()
    }

    fn bucket(&self, set: usize, hash: u64) -> Bucket {
        let name = format!("{}/{set}/{}", hash % (1 << set), self.name);
        Bucket { name, table: self.name.clone(), set }
    }

    fn load(&self, store: &mut impl Store, set: usize, hash: u64) -> KeyLocation {
        let bucket = self.bucket(set, hash);
        KeyLocation { loaded: Some(store.load(&bucket.name)), bucket, hash }
    }
}

impl Bucket {
    /// Drops the idle keys, and says whether there were any.
    fn evict(&self, store: &mut impl Store, is_idle: impl Fn(&KeySummary) -> bool) -> bool {
        loop {
            let (bytes, version) = store.load(&self.name);
            if !decode(&bytes).iter().any(|row| is_idle(&row.summary)) {
                return false;
            }
            if self.rewrite(store, (&bytes, version), |rows| rows.retain(|row| !is_idle(&row.summary))) {
                return true;
            }
        }
    }

    /// Rewrites the bucket unless it has changed since `version`, and then corrects the table's counts.
    fn rewrite<'a>(
        &self,
        store: &mut impl Store,
        (bytes, version): (&'a [u8], u32),
        change: impl FnOnce(&mut Vec<Row<'a>>),
    ) -> bool {
        let count_open = |rows: &[Row<'_>]| rows.iter().filter(|row| row.summary.is_open).count() as i32;
        let mut rows = decode(bytes);
        let keys_before = rows.len() as i32;
        let open_before = count_open(&rows);
        change(&mut rows);
        let new_bytes = postcard::to_allocvec(&rows).unwrap_or_default();
        if !store.swap(&self.name, &new_bytes, version) {
            return false;
        }
        let more_keys = rows.len() as i32 - keys_before;
        let more_open = count_open(&rows) - open_before;
        if more_keys != 0 || more_open != 0 {
            change_entry(store, &self.table, |header: &mut Header| {
                header.keys_by_set[self.set] += more_keys;
                header.open_breakers += more_open;
            });
        }
        true
    }
}

impl KeyLocation {
    fn has_key(&self) -> bool {
        self.loaded.as_ref().is_some_and(|(bucket, _)| !self.state_in(bucket).is_empty())
    }

    /// The key's state in a bucket's bytes. It is empty if the key is new or was evicted.
    pub(super) fn state_in<'a>(&self, bucket: &'a [u8]) -> &'a [u8] {
        decode(bucket).iter().find(|row| row.hash == self.hash).map_or(&[], |row| row.state)
    }

    /// Writes the key's state, unless its bucket has changed since it was loaded.
    pub(super) fn swap(
        &self,
        store: &mut impl Store,
        loaded: (&[u8], u32),
        state: &[u8],
        summary: KeySummary,
        now: Nanos,
    ) -> bool {
        let new_row = Row { hash: self.hash, summary, state };
        self.bucket.rewrite(store, loaded, |rows| match rows.iter_mut().find(|row| row.hash == self.hash) {
            Some(row) => *row = new_row,
            None => {
                rows.retain(|row| now < row.summary.useful_until);
                rows.push(new_row);
            }
        })
    }
}
