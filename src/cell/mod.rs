//! One policy for workers that share no memory, only a small cell of bytes with compare-and-swap.
//!
//! Each worker has a [`Replica`]. An input is tried on the cell's latest state, and tried again if another
//! worker wrote first, so the workers together decide exactly as one policy would. An input that changes
//! nothing, such as a success in a healthy breaker, costs a read and no write.

pub mod hop;
mod image;
mod lease;

pub use image::{LAYOUT, MAX_BYTES, check_fit};

use crate::{Counters, Event, Nanos, Policy, SettingsError, Slot, Topic, ValidSettings};
use image::Image;
use lease::Holder;

/// How often an input is tried. The last try stands for this worker alone: the window or the rate limiter
/// misses that one input, and the next write puts the bulkhead right.
pub const MAX_TRIES: u32 = 10_000;
/// How often a replica must be updated to keep its bulkhead slots and its waiters' places.
pub const HEARTBEAT: Nanos = Nanos::from_secs(1);

/// The host's cell and clock.
pub trait Store {
    /// Tells one write from another.
    type Version;

    /// The cell's bytes, empty if it was never written.
    fn load(&mut self) -> (Vec<u8>, Self::Version);
    /// Writes the cell unless it has changed since `version`, and says whether it did.
    fn swap(&mut self, bytes: &[u8], version: Self::Version) -> bool;
    /// A monotonic clock that all workers share.
    fn now(&mut self) -> Nanos;
}

/// One worker's view of a shared [`Policy`].
#[derive(Debug)]
pub struct Replica {
    policy: Policy,
    holder: Holder,
    /// Tells these settings from those of another config that uses the same cell.
    fingerprint: u64,
    /// What the cell held when it was last read or written, as bytes and decoded.
    bytes: Vec<u8>,
    image: Image,
}

/// The latest state, on which to try an input.
#[derive(Debug)]
pub struct Trial<'a> {
    /// The policy. Whatever else the input changes, such as a [`Call`](crate::Call), must be a clone.
    pub policy: &'a mut Policy,
    /// The time of this try.
    pub now: Nanos,
    fitted_to: &'a mut u64,
    fingerprint: u64,
    /// The other workers that have waited for a slot for longer than this one.
    ahead: u32,
}

/// An input that took effect.
#[derive(Debug)]
pub struct Update<T> {
    /// What it gave.
    pub value: T,
    /// What it added to the totals.
    pub counters: Counters,
    /// What it set off. No other worker sees these.
    pub events: Vec<Event>,
}

impl Trial<'_> {
    /// Fits the state to this replica's settings, as [`Policy::reconfigure`] does. Do so as a call begins.
    ///
    /// An old config lives on after a reload until its calls have ended. Since nothing else refits the
    /// state, those calls cannot undo the new config.
    pub fn claim(&mut self) {
        if !self.is_claimed() {
            self.policy.apply_settings();
            *self.fitted_to = self.fingerprint;
        }
    }

    /// Whether the state was last fitted to this replica's settings.
    pub fn is_claimed(&self) -> bool {
        *self.fitted_to == self.fingerprint
    }

    /// Takes a free slot for this worker's first waiter, unless it is another worker's turn.
    pub fn offer_slot(&mut self) -> Option<Slot> {
        let Policy { settings, parts, .. } = &*self.policy;
        if settings.bulkhead.as_ref().is_some_and(|bulkhead| parts.slots.free(bulkhead) <= self.ahead) {
            return None;
        }
        self.policy.offer_slot(self.now)
    }

    /// Takes back the slot of the attempt that has just finished, for a response that is still streaming.
    pub fn keep_slot(&mut self) -> Option<Slot> {
        self.policy.settings.bulkhead.as_ref()?;
        self.policy.parts.slots.in_use = self.policy.parts.slots.in_use.saturating_add(1);
        Some(Slot(()))
    }

    /// Gives back a slot that was [kept](Self::keep_slot). It is only borrowed, as the try may be repeated.
    pub fn free_slot(&mut self, _slot: &Slot) {
        self.policy.parts.slots.give_back(1);
    }
}

impl Replica {
    /// A replica that reports the events of `topics`. Every replica needs its own random `seed`.
    pub fn new(
        settings: ValidSettings,
        topics: &[Topic],
        seed: u64,
        now: Nanos,
    ) -> Result<Self, SettingsError> {
        let holder = Holder::new(seed as u32, image::room_for_leases(&settings)?);
        let fingerprint = image::fingerprint(&settings);
        let mut policy = Policy::new(settings, seed, now);
        policy.subscribe(topics.iter().copied());
        let image = Image { fitted_to: fingerprint, parts: policy.parts.clone(), leases: Vec::new() };
        Ok(Self { policy, holder, fingerprint, bytes: Vec::new(), image })
    }

    /// Gives the policy an input. `act` may run several times, and only its last run counts.
    pub fn update<T>(
        &mut self,
        store: &mut impl Store,
        mut act: impl FnMut(&mut Trial<'_>) -> T,
    ) -> Update<T> {
        let mut tries = 0;
        loop {
            tries += 1;
            let (bytes, version) = store.load();
            // Read after the cell, the clock is never behind a time that is in it.
            let now = self.policy.tick(store.now());
            let is_readable = self.adopt(bytes);

            let (mut fitted_to, mut leases) = (self.image.fitted_to, self.image.leases.clone());
            self.holder.check_in(&mut leases, &mut self.policy.parts.slots, now);
            let before = lease::Share::of(&self.policy.parts.slots);
            let (fingerprint, ahead) = (self.fingerprint, self.holder.others_ahead(&leases, now));
            let value = act(&mut Trial {
                policy: &mut self.policy,
                now,
                fitted_to: &mut fitted_to,
                fingerprint,
                ahead,
            });
            let holder = self.holder.check_out(&mut leases, before, &self.policy.parts.slots, now);

            let (counters, events) =
                (self.policy.take_counters(), self.policy.events.pending.drain(..).collect());
            let is_unchanged = is_readable
                && fitted_to == self.image.fitted_to
                && leases == self.image.leases
                && self.policy.parts == self.image.parts;
            if is_unchanged
                || self.write(store, version, Image { fitted_to, parts: self.policy.parts.clone(), leases })
            {
                self.holder = holder;
                return Update { value, counters, events };
            }
            self.policy.parts.clone_from(&self.image.parts);
            if tries == MAX_TRIES {
                self.holder.carry(&holder);
                return Update { value, counters, events };
            }
        }
    }

    /// Takes on the cell's state. If that cannot be read, the last known state takes its place.
    fn adopt(&mut self, bytes: Vec<u8>) -> bool {
        if bytes != self.bytes || bytes.is_empty() {
            let Some(image) = Image::decode(&bytes) else { return false };
            self.policy.parts.clone_from(&image.parts);
            (self.bytes, self.image) = (bytes, image);
        }
        true
    }

    fn write<S: Store>(&mut self, store: &mut S, version: S::Version, image: Image) -> bool {
        let bytes = image.encode(self.bytes.len());
        let is_written = store.swap(&bytes, version);
        if is_written {
            (self.bytes, self.image) = (bytes, image);
        }
        is_written
    }
}
