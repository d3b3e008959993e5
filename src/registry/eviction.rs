//! Which keys are packed, and which are evicted.
//!
//! Both choices use the CLOCK algorithm: a hand goes round the entries, and passes over one that was used since
//! its last visit. A lookup moves a hand by a bounded number of steps, so it costs the same at any size.
//!
//! A packed key that is looked up is most often packed again as soon as its call is over. That is the bimodal
//! insertion of Qureshi and others (2007): a million keys that take turns push no busy key out, and each reuses
//! memory that is still in the processor's cache.

use super::capacity::LIVE_KEYS;
use super::table::{Live, Slot};
use super::{Member, Registry};
use crate::base::counters::{Counter, Counters};
use crate::base::time::Nanos;
use crate::engine::packed::Packed;

/// Each new key clears away up to this many expired ones, so memory follows the keys that are in use.
const SWEEP_STEPS: usize = 3;
/// How many live keys are examined for each that becomes live.
const TRIM_STEPS: usize = 16;
/// One in this many packed keys that are looked up stays live, so a key that has become busy soon does.
const STAYS_ONE_IN: u32 = 32;
/// How far a full registry looks for a key that it may evict.
const SEARCH_STEPS: usize = 1_024;
/// How much further it looks for an idle one, once it has found any.
const CHOOSY_STEPS: usize = 32;
/// A breaker can close early, so a full registry examines a protected live key again after this long.
const RECHECK_AFTER: Nanos = Nanos::from_secs(1);

/// What evicting a key would lose, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    Nothing,
    /// Nothing but the work of making it again, which its next call will soon ask for.
    Demand,
    /// Recent failures that have not opened its breaker.
    History,
}

impl<H: Member> Registry<H> {
    /// Counts one more key, after evicting another if the registry is full. Gives whether there was room.
    pub(super) fn make_room(&mut self, now: Nanos) -> bool {
        for _ in 0..SWEEP_STEPS {
            if let Some(index) = self.table.step_sweep()
                && matches!(&self.table[index].slot, Slot::Packed(packed) if packed.is_expired(now))
            {
                self.evict(index);
            }
        }
        while !self.capacity.try_take() {
            let Some(victim) = self.choose_victim(now) else { return false };
            if let Some(member) = self.evict(victim) {
                member.retire();
            }
        }
        true
    }

    fn choose_victim(&mut self, now: Nanos) -> Option<usize> {
        let mut best: Option<(Loss, usize)> = None;
        let mut steps_left = self.table.lap().min(SEARCH_STEPS);
        while steps_left > 0 {
            steps_left -= 1;
            let Some(index) = self.table.step() else { continue };
            let Some(loss) = self.loss_of(index, now) else { continue };
            if loss == Loss::Nothing {
                return Some(index);
            }
            if best.is_none_or(|(least, _)| loss < least) {
                best = Some((loss, index));
            }
            steps_left = steps_left.min(CHOOSY_STEPS);
        }
        best.map(|(_, index)| index)
    }

    /// `None` if the key may not be evicted.
    fn loss_of(&mut self, index: usize, now: Nanos) -> Option<Loss> {
        match &mut self.table[index].slot {
            Slot::Packed(packed) if packed.is_protected(now) => None,
            Slot::Packed(packed) if packed.is_expired(now) => Some(Loss::Nothing),
            Slot::Packed(_) => Some(Loss::History),
            Slot::Live(live) => {
                if live.is_permanent() || now < live.protected_until || live.member.is_held() {
                    return None;
                }
                let (retention, activity) =
                    live.member.with_policy(|policy| (policy.retention(now), activity(policy.counters())));
                let was_used = live.take_use(activity);
                if retention.must_stay_live {
                    None
                } else if now < retention.protected_until {
                    live.protected_until = retention.protected_until.min(now + RECHECK_AFTER);
                    None
                } else if retention.has_history {
                    Some(Loss::History)
                } else {
                    Some(if was_used { Loss::Demand } else { Loss::Nothing })
                }
            }
        }
    }

    /// Packs or evicts live keys that nobody is using, until there is room for one more.
    pub(super) fn trim_live(&mut self, now: Nanos) {
        for _ in 0..TRIM_STEPS {
            if self.table.evictable_live_count() < LIVE_KEYS {
                return;
            }
            let Some(index) = self.table.take_visitor().or_else(|| self.table.step_live()) else { return };
            let Some(packed) = self.pack_if_unused(index, now) else { continue };
            let member = if packed.is_expired(now) { self.evict(index) } else { self.store(index, packed) };
            if let Some(member) = member {
                member.retire();
            }
        }
    }

    fn pack_if_unused(&mut self, index: usize, now: Nanos) -> Option<Packed> {
        let entry = &mut self.table[index];
        let name = &self.names[entry.name];
        let Slot::Live(live) = &mut entry.slot else { return None };
        if live.member.is_held() {
            return None;
        }
        let settings = name.last_settings.as_ref().or_else(|| self.config.find(&name.text));
        let (was_found, last_activity) = (*live.was_found.get_mut(), live.activity);
        let (packed, activity) = live.member.with_policy(|policy| {
            let activity = activity(policy.counters());
            if was_found || activity > last_activity {
                return (None, activity);
            }
            // A packed key is rebuilt with its name's settings, so one that was given its own stays live.
            let keeps_own_settings =
                |packed: &Packed| !packed.is_expired(now) && Some(policy.settings()) != settings;
            (policy.pack(now).filter(|packed| !keeps_own_settings(packed)), activity)
        });
        live.take_use(activity);
        packed
    }

    /// Replaces a live policy by its packed state.
    fn store(&mut self, index: usize, packed: Packed) -> Option<H> {
        self.table.unlist(index);
        let entry = &mut self.table[index];
        let name = &mut self.names[entry.name];
        name.packed_breakers.add(&packed);
        let Slot::Live(live) = std::mem::replace(&mut entry.slot, Slot::Packed(packed)) else { return None };
        live.member.with_policy(|policy| {
            name.packed_breakers.note_wait(policy.open_until());
            name.totals_mut().merge(policy.counters());
        });
        Some(live.member)
    }

    /// Gives a new policy the packed state of its key, and puts it in that state's place.
    pub(super) fn unpack(&mut self, index: usize, member: H, now: Nanos) {
        let entry = &mut self.table[index];
        if let Slot::Packed(packed) = &entry.slot {
            self.names[entry.name].packed_breakers.remove(packed);
            if !packed.is_expired(now) {
                member.with_policy(|policy| policy.unpack(packed));
            }
        }
        entry.slot = Slot::Live(Live::new(member));
        self.unpacked = self.unpacked.wrapping_add(1);
        if !self.unpacked.is_multiple_of(STAYS_ONE_IN) {
            self.table.set_visitor(index);
        }
    }

    /// Forgets a key, but for its totals. Gives its handle if it was live.
    pub(super) fn evict(&mut self, index: usize) -> Option<H> {
        let entry = self.table.remove(index);
        if !entry.live().is_some_and(Live::is_permanent) {
            self.capacity.release();
        }
        let name = &mut self.names[entry.name];
        name.entries -= 1;
        let member = match entry.slot {
            Slot::Live(live) => {
                live.member.with_policy(|policy| name.totals_mut().merge(policy.counters()));
                Some(live.member)
            }
            Slot::Packed(packed) => {
                name.packed_breakers.remove(&packed);
                None
            }
        };
        let is_unused = name.entries == 0 && !self.config.declares(&name.text);
        if is_unused && self.names.len() > self.capacity.names_per_shard {
            self.names.remove(entry.name);
        }
        member
    }
}

impl<H> Live<H> {
    /// Whether it was looked up or called since this was last asked.
    fn take_use(&mut self, activity: u32) -> bool {
        let was_used = std::mem::take(self.was_found.get_mut()) || activity > self.activity;
        self.activity = activity;
        was_used
    }
}

fn activity(counters: &Counters) -> u32 {
    use Counter::*;
    let calls = [
        SuccessfulAttempts,
        FailedAttempts,
        IgnoredAttempts,
        RefusedByBreaker,
        RefusedByBulkhead,
        RefusedByRateLimiter,
    ];
    calls.into_iter().fold(0, |sum, counter| sum.wrapping_add(counters[counter] as u32))
}
