//! Which keys are forgotten: those whose packed state has expired, and in a full registry those that lose least.
//!
//! Each search is a hand that goes round the entries, as in the CLOCK algorithm. A lookup moves a hand by a bounded
//! number of steps, so it costs the same at any size.

use super::table::{Slot, count_calls};
use super::{Member, Registry};
use crate::base::time::Nanos;

/// Each new key clears away up to this many expired ones, so memory follows the keys that are in use.
const SWEEP_STEPS: usize = 3;
/// How far a full registry looks for a key that it may evict.
const SEARCH_STEPS: usize = 1_024;
/// How much further it looks for an idle one, once it has found any. It is also how far a large registry looks after
/// a search in vain, so that a flood of new keys is cheap to turn away.
const SHORT_SEARCH_STEPS: usize = 32;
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
            let victim = self.choose_victim(now);
            self.searched_in_vain = victim.is_none();
            let Some(victim) = victim else { return false };
            self.keep_totals(victim);
            if let Some(member) = self.evict(victim) {
                member.retire();
            }
        }
        true
    }

    fn choose_victim(&mut self, now: Nanos) -> Option<usize> {
        let mut best: Option<(Loss, usize)> = None;
        let mut steps_left = self.table.lap();
        if steps_left > SEARCH_STEPS {
            steps_left = if self.searched_in_vain { SHORT_SEARCH_STEPS } else { SEARCH_STEPS };
        }
        while steps_left > 0 {
            steps_left -= 1;
            let Some(index) = self.table.step_victim() else { continue };
            let Some(loss) = self.loss_of(index, now) else { continue };
            if loss == Loss::Nothing {
                return Some(index);
            }
            if best.is_none_or(|(least, _)| loss < least) {
                best = Some((loss, index));
            }
            steps_left = steps_left.min(SHORT_SEARCH_STEPS);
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
                if live.is_permanent || now < live.protected_until || live.member.is_held() {
                    return None;
                }
                let (retention, calls) =
                    live.member.with_policy(|policy| (policy.retention(now), count_calls(policy.counters())));
                let was_used = live.take_use(calls);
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

    /// Adds a key's totals to those of its name, if it is live and is about to be evicted.
    pub(super) fn keep_totals(&mut self, index: usize) {
        let entry = &self.table[index];
        if let Some(live) = entry.live() {
            live.member.with_policy(|policy| self.names[entry.name].totals_mut().merge(policy.counters()));
        }
    }

    /// Forgets a key. Gives its handle if it was live.
    pub(super) fn evict(&mut self, index: usize) -> Option<H> {
        let entry = self.table.remove(index);
        if !entry.live().is_some_and(|live| live.is_permanent) {
            self.capacity.release();
        }
        let name = &mut self.names[entry.name];
        name.entries -= 1;
        let member = match entry.slot {
            Slot::Live(live) => Some(live.member),
            Slot::Packed(packed) => {
                name.packed_breakers.remove(packed.state());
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
