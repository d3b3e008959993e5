//! How a name and a key are hashed and compared.
//!
//! Keys often come from clients. So the hashes are seeded, and a key takes the same room however long it is.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;
use siphasher::sip128::SipHasher13;

use super::OVERFLOW_KEY;
use crate::base::rng::Rng;

/// A short key's own bytes, or a long key's 128-bit digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyId {
    words: [u64; 2],
    /// The length of a short key, or one of the two marks below.
    length: u8,
}

const NO_KEY: u8 = u8::MAX;
const DIGEST: u8 = u8::MAX - 1;

impl KeyId {
    const NONE: Self = Self { words: [0; 2], length: NO_KEY };

    /// Two reads that overlap cover every byte, and are quicker than a copy of varying length.
    #[inline]
    fn of_short(key: &str) -> Option<Self> {
        let bytes = key.as_bytes();
        let words = match bytes.len() {
            17.. => return None,
            8.. => [bytes.first_chunk()?, bytes.last_chunk()?].map(|chunk| u64::from_le_bytes(*chunk)),
            4.. => [bytes.first_chunk()?, bytes.last_chunk()?].map(|chunk| u32::from_le_bytes(*chunk).into()),
            _ => [bytes.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0],
        };
        Some(Self { words, length: bytes.len() as u8 })
    }

    pub fn is_none(&self) -> bool {
        self.length == NO_KEY
    }

    pub fn is_overflow(&self) -> bool {
        Self::of_short(OVERFLOW_KEY) == Some(*self)
    }
}

/// Prepares lookups. A registry and all its shards must always be asked through the same one.
#[derive(Clone, Debug)]
pub struct KeyHasher {
    seed: u64,
    shared_seed: SharedSeed,
    digester: SipHasher13,
}

impl KeyHasher {
    /// Those who choose the keys must not be able to guess `seed`.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        Self {
            seed: rng.next_u64(),
            shared_seed: SharedSeed::from_u64(rng.next_u64()),
            digester: SipHasher13::new_with_keys(rng.next_u64(), rng.next_u64()),
        }
    }

    /// The lookup of a name's own policy, or of one of its keys.
    #[inline]
    pub fn lookup<'a>(&self, name: &'a str, key: Option<&str>) -> Lookup<'a> {
        let key_id = match key {
            None => KeyId::NONE,
            Some(key) => KeyId::of_short(key).unwrap_or_else(|| self.digest(key)),
        };
        let mut hasher = FoldHasher::with_seed(self.seed, &self.shared_seed);
        hasher.write(name.as_bytes());
        hasher.write_u64(key_id.words[0]);
        hasher.write_u64(key_id.words[1]);
        hasher.write_u8(key_id.length);
        Lookup { name, key_id, hash: hasher.finish(), may_overflow: true }
    }

    fn digest(&self, key: &str) -> KeyId {
        KeyId { words: self.digester.hash(key.as_bytes()).as_u64().into(), length: DIGEST }
    }
}

/// A name and a key, hashed.
#[derive(Clone, Copy, Debug)]
pub struct Lookup<'a> {
    pub(super) name: &'a str,
    pub(super) key_id: KeyId,
    hash: u64,
    pub(super) may_overflow: bool,
}

impl Lookup<'_> {
    /// Has the key get a policy of its own even in a full registry, as each target of a fail-over must.
    pub fn past_max_keys(self) -> Self {
        Self { may_overflow: false, ..self }
    }

    /// Which of `count` shards has this policy.
    #[inline]
    pub fn shard(&self, count: usize) -> usize {
        (((self.hash >> 32) * count as u64) >> 32) as usize
    }

    /// The bits that played no part in choosing the shard.
    #[inline]
    pub(super) fn hash_in_shard(&self) -> u32 {
        self.hash as u32
    }
}
