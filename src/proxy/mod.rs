//! One policy for workers that share no memory, only a small cell of bytes with compare-and-swap.
//!
//! Each worker has a [`Replica`]. An input is tried on the cell's latest state, and tried again if another
//! worker wrote first, so the workers together decide exactly as one policy would. An input that changes
//! nothing, such as a success in a healthy breaker, needs no write.
//!
//! A proxy gives its inputs through a [`Relay`], one for each request.

pub mod hop;
mod image;
mod lease;
mod relay;

pub use image::{LAYOUT, MAX_BYTES, check_fit, ignored_settings};
pub use relay::{Arrival, Next, Relay, Response};

use crate::base::counters::Counters;
use crate::base::event::{Event, Topic};
use crate::base::time::Nanos;
use crate::engine::call::{Call, CallOptions};
use crate::engine::policy::Policy;
use crate::parts::bulkhead::Slot;
use crate::settings::{SettingsError, ValidSettings};
use crate::telemetry::Readings;
use image::Image;
use lease::{Holder, Lease, Share};

/// How often an input is tried. The last try stands for this worker alone: the window or the rate limiter
/// misses that one input, and the next write puts the bulkhead right.
pub const MAX_TRIES: u32 = 10_000;
/// How often a replica must be updated to keep its bulkhead slots and its waiters' places.
pub const HEARTBEAT: Nanos = Nanos::from_secs(1);

/// For this long after a read, a success that changes nothing needs no other.
const FRESH: Nanos = Nanos::from_millis(1);
/// How late the retry budget may hear of a call.
const BUDGET_LAG: Nanos = Nanos::from_millis(10);

/// The kind of an input. The two of a healthy call are spared what they can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// A call asks to be let in.
    Admission,
    /// An attempt succeeded. If that changes nothing in a state that was read a moment ago, it is taken
    /// to have ended at that moment, which only a call that ran beside it could tell.
    Success,
    /// Anything else. It also tells the retry budget of the calls that have [begun](Trial::begin).
    Other,
}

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
    /// What the cell held when it was last read or written, as bytes and decoded. A lost write empties the bytes.
    bytes: Vec<u8>,
    image: Image,
    read_at: Nanos,
    /// The calls that the retry budget has not heard of. Counting each at once would cost it a write.
    uncounted_calls: u32,
    /// The other workers' leases during a try, and all of them after it.
    leases: Vec<Lease>,
}

/// The latest state, on which to try an input.
#[derive(Debug)]
pub struct Trial<'a> {
    /// The policy. Whatever else the input changes, such as a [`Call`], must be a clone.
    pub policy: &'a mut Policy,
    /// The time of this try.
    pub now: Nanos,
    fitted_to: u64,
    uncounted_calls: u32,
    fingerprint: u64,
    /// The other workers that have waited for a slot for longer than this one.
    ahead: u32,
}

/// What a try leaves behind, besides the policy's own state.
struct Change {
    needs_write: bool,
    fitted_to: u64,
    holder: Holder,
    uncounted_calls: u32,
}

impl Trial<'_> {
    /// A call that begins now, under this replica's settings.
    pub fn begin(&mut self, options: CallOptions) -> Call {
        self.claim();
        self.uncounted_calls = self.uncounted_calls.saturating_add(self.policy.budget().is_some().into());
        Call::uncounted(&self.policy.settings, options, self.now)
    }

    /// Fits the state to this replica's settings, as [`Policy::reconfigure`] does.
    ///
    /// An old config lives on after a reload until its calls have ended. Since only a call's beginning
    /// refits the state, those calls cannot undo the new config.
    pub fn claim(&mut self) {
        if !self.is_claimed() {
            self.policy.apply_settings();
            self.fitted_to = self.fingerprint;
        }
    }

    /// Whether the state was last fitted to this replica's settings.
    fn is_claimed(&self) -> bool {
        self.fitted_to == self.fingerprint
    }

    /// Takes a free slot for this worker's first waiter, unless it is another worker's turn.
    pub fn offer_slot(&mut self) -> Option<Slot> {
        let Policy { settings, parts, .. } = &*self.policy;
        if settings.bulkhead.as_ref().is_some_and(|bulkhead| parts.slots.free(bulkhead) <= self.ahead) {
            return None;
        }
        self.policy.offer_slot(self.now)
    }

    /// Takes back the slot of the attempt that has just finished, and says whether it had one.
    fn keep_slot(&mut self) -> bool {
        let has_slot = self.policy.settings.bulkhead.is_some();
        self.policy.parts.slots.in_use = self.policy.parts.slots.in_use.saturating_add(has_slot.into());
        has_slot
    }

    fn free_slot(&mut self) {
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
        Ok(Self {
            policy,
            holder,
            fingerprint,
            bytes: Vec::new(),
            image,
            read_at: Nanos::ZERO,
            uncounted_calls: 0,
            leases: Vec::new(),
        })
    }

    /// Gives the policy an input. `act` may run several times, and only its last run counts.
    pub fn update<T>(
        &mut self,
        store: &mut impl Store,
        input: Input,
        mut act: impl FnMut(&mut Trial<'_>) -> T,
    ) -> T {
        let counters = self.policy.counters.clone();
        let mut trusts_image =
            input == Input::Success && self.policy.tick(store.now()) - self.read_at < FRESH;
        let mut tries = 0;
        loop {
            let cell = (!std::mem::take(&mut trusts_image)).then(|| self.read(store));
            let (value, mut change) = self.try_input(input, &mut act);
            let stands = match cell {
                Some((version, is_readable)) => {
                    tries += 1;
                    (is_readable && !change.needs_write) || self.write(store, version, change.fitted_to)
                }
                None => !change.needs_write,
            };
            if !stands {
                self.policy.parts.clone_from(&self.image.parts);
                if tries < MAX_TRIES {
                    self.roll_back(&counters);
                    continue;
                }
                change.holder = self.holder.carrying(&change.holder);
            }
            (self.holder, self.uncounted_calls) = (change.holder, change.uncounted_calls);
            return value;
        }
    }

    /// The time of the last input.
    pub fn now(&self) -> Nanos {
        self.policy.now
    }

    /// When to [`sync`](Self::sync) at the latest; [`Nanos::NEVER`] if the cell knows all that this worker does.
    pub fn sync_at(&self) -> Nanos {
        if self.uncounted_calls > 0 { self.now() + BUDGET_LAG } else { Nanos::NEVER }
    }

    /// Tells the retry budget of the calls that have begun here.
    pub fn sync(&mut self, store: &mut impl Store) {
        if self.uncounted_calls > 0 {
            self.update(store, Input::Other, |_| ());
        }
    }

    /// The next event that this worker's inputs set off. Take them all after every update.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.policy.poll_event()
    }

    /// The metrics, whose totals are what this worker has added since they were last taken, and whether the
    /// gauges are valid. They are not once another config has [claimed](Trial::claim) the state.
    ///
    /// It also does what [`sync`](Self::sync) does, and counts as a [`HEARTBEAT`].
    pub fn take_readings(&mut self, store: &mut impl Store) -> (Readings, bool) {
        let counters = self.policy.take_counters();
        let read = |trial: &mut Trial<'_>| trial.is_claimed().then(|| Readings::of(trial.policy, trial.now));
        let claimed = self.update(store, Input::Other, read);
        let has_gauges = claimed.is_some();
        let mut readings = claimed.unwrap_or_else(|| Readings::new(self.policy.settings.clone()));
        readings.add_counters(&counters);
        (readings, has_gauges)
    }

    fn try_input<T>(&mut self, input: Input, act: &mut impl FnMut(&mut Trial<'_>) -> T) -> (T, Change) {
        let Self { policy, holder, image, leases, .. } = self;
        let (now, mut uncounted_calls) = (policy.now, self.uncounted_calls);
        holder.check_in(&image.leases, leases, &mut policy.parts.slots, now);
        if input == Input::Other && uncounted_calls > 0 {
            policy.parts.budget.catch_up(now);
            policy.parts.budget.count_calls(std::mem::take(&mut uncounted_calls));
        }

        let before = Share::of(&policy.parts.slots);
        let (fitted_to, ahead) = (image.fitted_to, holder.others_ahead(leases, now));
        let mut trial =
            Trial { policy, now, fitted_to, fingerprint: self.fingerprint, ahead, uncounted_calls };
        let value = act(&mut trial);
        let Trial { fitted_to, uncounted_calls, .. } = trial;

        let holder = holder.check_out(leases, before, &policy.parts.slots, now);
        let needs_write =
            fitted_to != image.fitted_to || *leases != image.leases || policy.parts != image.parts;
        (value, Change { needs_write, fitted_to, holder, uncounted_calls })
    }

    fn roll_back(&mut self, counters: &Counters) {
        self.policy.counters.clone_from(counters);
        self.policy.events.pending.clear();
    }

    /// Takes on the cell's state, and says whether it is readable. If not, the last known state stays.
    fn read<S: Store>(&mut self, store: &mut S) -> (S::Version, bool) {
        let (bytes, version) = store.load();
        // Read after the cell, the clock is never behind a time that is in it.
        self.read_at = self.policy.tick(store.now());
        if !image::is_same(&bytes, &self.bytes) || bytes.is_empty() {
            let Some(image) = Image::decode(&bytes) else { return (version, false) };
            self.policy.parts.clone_from(&image.parts);
            (self.bytes, self.image) = (bytes, image);
        }
        (version, true)
    }

    fn write<S: Store>(&mut self, store: &mut S, version: S::Version, fitted_to: u64) -> bool {
        Image::encode(fitted_to, &self.policy.parts, &self.leases, &mut self.bytes);
        let is_written = store.swap(&self.bytes, version);
        if is_written {
            self.image.fitted_to = fitted_to;
            self.image.parts.clone_from(&self.policy.parts);
            std::mem::swap(&mut self.image.leases, &mut self.leases);
        } else {
            self.bytes.clear();
        }
        is_written
    }
}
