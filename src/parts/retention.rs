//! What a part must remember while its policy is not in use. A registry packs and evicts its keys by this.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::time::Nanos;
use crate::parts::part::Part;
use crate::settings::Settings;

/// Failures this old say nothing about an upstream, even if no call has come since to prove it well.
pub(crate) const FORGOTTEN_AFTER: Nanos = Nanos::from_secs(3_600);

/// A part whose state outlives one worker's copy of the policy: a proxy shares it, and a registry packs it.
pub(crate) trait SharedPart: Part + Serialize + DeserializeOwned {
    /// What a new part in this one's place would not know at `now`. The part has not caught up with that time.
    fn retention(&self, settings: &Settings, now: Nanos) -> Retention;
}

/// How much a state matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retention {
    /// Before this time, forgetting the state would admit calls that it refuses.
    pub protected_until: Nanos,
    /// Whether it holds signs of trouble. They are kept for [`FORGOTTEN_AFTER`], unless a registry is full.
    pub has_history: bool,
    /// Whether it counts running calls, or holds something else that cannot be packed.
    pub must_stay_live: bool,
}

impl Retention {
    pub const NOTHING: Self =
        Self { protected_until: Nanos::ZERO, has_history: false, must_stay_live: false };
    pub const HISTORY: Self = Self { has_history: true, ..Self::NOTHING };
    pub const LIVE: Self = Self { must_stay_live: true, ..Self::NOTHING };

    /// Protection until `time`, if that lies ahead.
    #[inline]
    pub fn until(time: Nanos, now: Nanos) -> Self {
        if now < time { Self { protected_until: time, ..Self::NOTHING } } else { Self::NOTHING }
    }

    /// All that either asks for.
    #[inline]
    pub fn and(self, other: Self) -> Self {
        Self {
            protected_until: self.protected_until.max(other.protected_until),
            has_history: self.has_history || other.has_history,
            must_stay_live: self.must_stay_live || other.must_stay_live,
        }
    }
}

/// Appends a part's place in the list and then its state, if it has any worth keeping.
#[inline]
pub(super) fn pack_part(part: &impl SharedPart, place: u8, retention: Retention, bytes: &mut Vec<u8>) {
    if retention != Retention::NOTHING && !retention.must_stay_live {
        // Plain data in a vector that grows cannot fail to be written.
        *bytes = postcard::to_extend(&(place, part), std::mem::take(bytes)).unwrap_or_default();
    }
}

/// Replaces a part's state, if `bytes` begin with it. Gives the bytes that are left.
#[inline]
pub(super) fn unpack_part<'a>(part: &mut impl SharedPart, place: u8, bytes: &'a [u8]) -> &'a [u8] {
    if let Some(state) = bytes.strip_prefix(&[place])
        && let Ok((unpacked, rest)) = postcard::take_from_bytes(state)
    {
        *part = unpacked;
        return rest;
    }
    bytes
}
