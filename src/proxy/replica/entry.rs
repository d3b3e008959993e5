//! How a replica reads and writes its entry in the store.

use super::Replica;
use crate::base::state::State;
use crate::parts::retention::FORGOTTEN_AFTER;
use crate::proxy::keys::{KeyLocation, KeySummary};
use crate::proxy::shared_state::{Claim, SharedState};
use crate::proxy::store::Store;

#[derive(Debug)]
pub(super) enum Location {
    Entry(String),
    Key(KeyLocation),
}

impl Location {
    fn load(&self, store: &mut impl Store) -> (Vec<u8>, u32) {
        match self {
            Self::Entry(name) => store.load(name),
            Self::Key(key) => store.load(&key.bucket.name),
        }
    }

    /// The policy's state in the bytes that were loaded. It is empty if there is none.
    fn state_in<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Entry(_) => bytes,
            Self::Key(key) => key.state_in(bytes),
        }
    }
}

/// What a read found, for the write that follows.
pub(super) struct Read {
    entry: Vec<u8>,
    version: u32,
    pub is_valid: bool,
}

impl Replica {
    /// Takes on the shared state. If it is missing or damaged, the last known state stays.
    pub(super) fn read(&mut self, store: &mut impl Store) -> Read {
        let (entry, version) = self.loaded.take().unwrap_or_else(|| self.location.load(store));
        // Read after the state, the clock is never behind a time that is in it.
        self.read_at = self.tell_time(store);
        let bytes = self.location.state_in(&entry);
        if !self.is_known(bytes) {
            let Some(state) = SharedState::decode(bytes) else {
                return Read { entry, version, is_valid: false };
            };
            self.policy.shared_parts_mut().clone_from(&state.parts);
            bytes.clone_into(&mut self.bytes);
            self.state = state;
        }
        Read { entry, version, is_valid: true }
    }

    fn is_known(&self, state: &[u8]) -> bool {
        !state.is_empty() && state == self.bytes
    }

    /// Writes what a try without a read has changed, if the state that it ran on is still the latest.
    pub(super) fn write_if_unchanged(&mut self, store: &mut impl Store, claim: Claim) -> bool {
        let (entry, version) = self.location.load(store);
        if !self.is_known(self.location.state_in(&entry)) {
            self.loaded = Some((entry, version));
            return false;
        }
        self.read_at = self.now();
        self.write(store, &Read { entry, version, is_valid: true }, claim)
    }

    pub(super) fn write(&mut self, store: &mut impl Store, read: &Read, claim: Claim) -> bool {
        SharedState::encode(claim, self.policy.shared_parts(), &self.leases, &mut self.bytes);
        let is_written = match &self.location {
            Location::Entry(name) => store.swap(name, &self.bytes, read.version),
            Location::Key(key) => {
                key.swap(store, (&read.entry, read.version), &self.bytes, self.key_summary(), self.now())
            }
        };
        if is_written {
            self.state.claim = claim;
            self.state.parts.clone_from(self.policy.shared_parts());
            std::mem::swap(&mut self.state.leases, &mut self.leases);
        } else {
            self.bytes.clear();
        }
        is_written
    }

    fn key_summary(&self) -> KeySummary {
        let now = self.now();
        let retention = self.policy.retention(now);
        let much_later = now + FORGOTTEN_AFTER;
        let protected_until = if retention.must_stay_live { much_later } else { retention.protected_until };
        KeySummary {
            protected_until,
            useful_until: protected_until.max(if retention.has_history { much_later } else { now }),
            is_open: matches!(self.state(), State::Open | State::HalfOpen),
        }
    }
}
