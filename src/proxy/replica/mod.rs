//! One worker's copy of a policy, which it keeps in step with the shared state.

mod claims;
mod entry;
mod fleet;

pub use claims::Evidence;
use entry::Location;

use super::keys::KeyLocation;
use super::lease::{Holdings, Lease};
use super::shared_state::{self, Claim, SharedState};
use super::store::Store;
use crate::base::counters::Counter;
use crate::base::event::{Event, Topic};
use crate::base::rng::Rng;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::call::{Call, CallOptions, Step};
use crate::engine::policy::Policy;
use crate::settings::{SettingsError, ValidSettings};
use crate::telemetry::Readings;

/// How often an input is tried. The last try stands for this worker alone: the window or the rate limiter
/// misses that one input, and the next write puts the bulkhead right.
pub const MAX_TRIES: u32 = 10_000;
/// How often a replica must be updated to keep its bulkhead slots and its waiters' places.
pub const HEARTBEAT: Nanos = Nanos::from_secs(1);

/// For this long after a read, a success that changes nothing needs no other read.
const FRESH: Nanos = Nanos::from_millis(1);
/// How late the retry budget may hear of a call.
const BUDGET_LAG: Nanos = Nanos::from_millis(10);

/// The kind of an input. Those of a healthy call skip the work that they can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// A call asks to be let in.
    Admission,
    /// An attempt succeeded. If that changes nothing in a state that was read a moment ago, it is taken
    /// to have ended at that moment, which only a call that ran beside it could tell.
    Success,
    /// Anything else. It also tells the retry budget of the calls that have [begun](Transaction::begin), and the
    /// breaker of the successes that it has not heard of.
    Other,
}

/// One worker's view of a shared [`Policy`].
#[derive(Debug)]
pub struct Replica {
    pub(super) policy: Policy,
    location: Location,
    holdings: Holdings,
    fingerprint: u64,
    /// Whether the next input fits a key's state to these settings.
    refits_key: bool,
    /// The state as it was last read or written, as bytes and decoded. A lost write empties the bytes.
    bytes: Vec<u8>,
    state: SharedState,
    read_at: Nanos,
    /// An entry that has just been loaded, which the next read takes in place of loading it again.
    loaded: Option<(Vec<u8>, u32)>,
    /// The calls that the retry budget has not heard of. Counting each at once would cost it a write.
    uncounted_calls: u32,
    /// Likewise, the successes that a self-tuning breaker has not heard of.
    deferred_successes: u32,
    /// The other workers' leases during a try, and all of them after it.
    leases: Vec<Lease>,
    /// In a fleet, the entry in which the workers add up their attempts.
    totals_entry: Option<String>,
    /// The seeds of the keys' replicas.
    seeds: Rng,
}

/// One try of an input on the latest state.
#[derive(Debug)]
pub struct Transaction<'a> {
    /// The policy. Whatever else the input changes, such as a [`Call`], must be a clone.
    pub policy: &'a mut Policy,
    /// The time of this try.
    pub now: Nanos,
    claim: Claim,
    uncounted_calls: u32,
    holdings: &'a Holdings,
    other_leases: &'a [Lease],
}

/// What a try leaves behind, besides the policy's own state.
struct Change {
    needs_write: bool,
    claim: Claim,
    holdings: Holdings,
    uncounted_calls: u32,
    deferred_successes: u32,
}

impl Transaction<'_> {
    /// A call that begins now.
    pub fn begin(&mut self, options: &CallOptions) -> Call {
        if self.policy.settings().retry.is_some() {
            self.uncounted_calls = self.uncounted_calls.saturating_add(1);
        }
        Call::uncounted(self.policy.settings(), options, self.now)
    }

    /// As [`Call::try_leave_queue`], but a free slot is left to any worker whose waiters have gone without one for
    /// longer, and goes only to this worker's first waiter.
    pub fn try_leave_queue(&mut self, call: &mut Call, is_first: bool) -> Option<Step> {
        let priority = call.queued_as()?;
        let free = self.policy.free_slots(priority);
        let is_others_turn =
            !is_first || free <= self.holdings.others_ahead(self.other_leases, priority, self.now);
        if free > 0 && is_others_turn { None } else { call.try_leave_queue(self.policy) }
    }

    fn refit(&mut self, claim: Claim) {
        self.policy.apply_settings();
        self.claim = claim;
    }
}

impl Replica {
    /// A replica of the state in `entry`. Every replica needs its own random `seed`.
    pub fn new(entry: String, settings: ValidSettings, seed: u64, now: Nanos) -> Result<Self, SettingsError> {
        let max_leases = shared_state::room_for_leases(&settings)?;
        let fingerprint = shared_state::fingerprint(&settings);
        let policy = Policy::new(settings, seed, now);
        Ok(Self::assemble(policy, Location::Entry(entry), max_leases, fingerprint, !seed))
    }

    /// A replica for one of this policy's keys. Let it [`follow`](Self::follow) this one before each call.
    pub fn for_key(&mut self, mut location: KeyLocation, now: Nanos) -> Self {
        let mut policy = Policy::new(self.policy.settings().clone(), self.seeds.next_u64(), now);
        // The policy itself has given the warnings about its settings.
        policy.events.pending.clear();
        let loaded = location.loaded.take();
        let max_leases = self.holdings.max_leases();
        let seed = self.seeds.next_u64();
        let mut replica = Self::assemble(policy, Location::Key(location), max_leases, self.fingerprint, seed);
        replica.loaded = loaded;
        replica
    }

    fn assemble(
        mut policy: Policy,
        location: Location,
        max_leases: usize,
        fingerprint: u64,
        seed: u64,
    ) -> Self {
        policy.subscribe(Topic::LOGGED.iter().copied().chain([Topic::Shadow]));
        let claim = Claim { settings: fingerprint, ..Claim::default() };
        let state = SharedState { claim, parts: policy.shared_parts().clone(), leases: Vec::new() };
        Self {
            policy,
            location,
            holdings: Holdings::new(seed as u32, max_leases),
            fingerprint,
            refits_key: false,
            bytes: Vec::new(),
            state,
            read_at: Nanos::ZERO,
            loaded: None,
            uncounted_calls: 0,
            deferred_successes: 0,
            leases: Vec::new(),
            totals_entry: None,
            seeds: Rng::new(seed),
        }
    }

    /// Makes a key's replica follow its policy's: the state is refitted only if that config is in force.
    pub fn follow(&mut self, policy: &Self) {
        self.refits_key = policy.is_in_force();
    }

    /// Gives an input to the replica of one of this policy's keys. That lives only while it has calls, so it
    /// borrows what this one has learnt of the upstream, and hands over what it has counted.
    pub fn lend_to<T>(&mut self, key: &mut Self, input: impl FnOnce(&mut Self) -> T) -> T {
        self.policy.swap_upstream_state(&mut key.policy);
        let value = input(key);
        self.policy.swap_upstream_state(&mut key.policy);
        self.policy.counters.merge(&std::mem::take(&mut key.policy.counters));
        value
    }

    /// Counts a request whose key found the table full.
    pub fn count_key_overflow(&mut self) {
        self.policy.counters.add(Counter::KeyOverflows, 1);
    }

    /// Gives the policy an input. `act` may run several times, and only its last run counts.
    pub fn update<T>(
        &mut self,
        store: &mut impl Store,
        input: Input,
        mut act: impl FnMut(&mut Transaction<'_>) -> T,
    ) -> T {
        let counters = self.policy.counters.clone();
        let worker_state = self.policy.worker_state();
        let mut skips_read = input == Input::Success && self.tell_time(store) - self.read_at < FRESH;
        let mut tries = 0;
        loop {
            let read = if skips_read { None } else { Some(self.read(store)) };
            skips_read = false;
            let (value, mut change) = self.try_input(input, &mut act);
            let stands = match read {
                Some(read) => {
                    tries += 1;
                    (read.is_valid && !change.needs_write) || self.write(store, &read, change.claim)
                }
                None => !change.needs_write || self.write_if_unchanged(store, change.claim),
            };
            if !stands {
                self.policy.shared_parts_mut().clone_from(&self.state.parts);
                if tries < MAX_TRIES {
                    self.policy.counters.clone_from(&counters);
                    self.policy.restore_worker_state(&worker_state);
                    self.policy.events.pending.clear();
                    continue;
                }
                change.holdings = self.holdings.after_lost_write(&change.holdings);
            }
            self.holdings = change.holdings;
            self.uncounted_calls = change.uncounted_calls;
            self.deferred_successes = change.deferred_successes;
            self.refits_key = false;
            return value;
        }
    }

    /// The time of the last input.
    pub fn now(&self) -> Nanos {
        self.policy.now()
    }

    /// The breaker's state at the last input.
    pub fn state(&self) -> State {
        self.policy.last_state()
    }

    /// When to [`sync`](Self::sync) at the latest; [`Nanos::NEVER`] if the shared state lacks nothing.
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

    /// The metrics, whose totals are what this worker has added since they were last taken. Their gauges are valid
    /// only if these settings are [in force](Self::is_in_force). It also does what [`sync`](Self::sync) does, and
    /// counts as a [`HEARTBEAT`].
    pub fn take_readings(&mut self, store: &mut impl Store) -> Readings {
        let counters = std::mem::take(&mut self.policy.counters);
        self.add_to_totals(store, &counters);
        let fingerprint = self.fingerprint;
        let mut readings = self.update(store, Input::Other, |transaction| {
            if transaction.claim.settings == fingerprint {
                Readings::of(transaction.policy, transaction.now)
            } else {
                Readings::new(transaction.policy.settings().clone())
            }
        });
        readings.add_counters(&counters);
        readings
    }

    fn tell_time(&mut self, store: &mut impl Store) -> Nanos {
        let now = self.policy.tick(store.now());
        let (due, fired) = store.latest_stall();
        self.policy.note_timer(due, fired);
        now
    }

    fn try_input<T>(&mut self, input: Input, act: &mut impl FnMut(&mut Transaction<'_>) -> T) -> (T, Change) {
        let Self { policy, holdings, state, leases, .. } = self;
        let now = policy.now();
        let before = holdings.correct(policy.occupancy(), &state.leases, leases, now);
        policy.set_occupancy(before);
        let mut uncounted_calls = self.uncounted_calls;
        if input == Input::Other && uncounted_calls > 0 {
            policy.count_calls(std::mem::take(&mut uncounted_calls));
        }
        let mut deferred_successes = self.deferred_successes;
        if input == Input::Other && deferred_successes > 0 {
            policy.record_deferred_successes(std::mem::take(&mut deferred_successes));
        }

        let mut transaction =
            Transaction { policy, now, claim: state.claim, uncounted_calls, holdings, other_leases: leases };
        if self.refits_key && state.claim.settings != self.fingerprint {
            transaction.refit(Claim { settings: self.fingerprint, ..Claim::default() });
        }
        let value = act(&mut transaction);
        let Transaction { claim, uncounted_calls, .. } = transaction;

        let holdings = holdings.after_input(leases, before, policy.occupancy(), now);
        let mut needs_write = claim != state.claim || *leases != state.leases;
        if !needs_write && *policy.shared_parts() != state.parts {
            // A key's replica ends with its calls, so it has no later write.
            let may_defer = input == Input::Success && matches!(self.location, Location::Entry(_));
            if may_defer && policy.defer_success(&state.parts) {
                deferred_successes = deferred_successes.saturating_add(1);
            } else {
                needs_write = true;
            }
        }
        (value, Change { needs_write, claim, holdings, uncounted_calls, deferred_successes })
    }
}
