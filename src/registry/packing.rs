//! Which keys are live, and which are packed.
//!
//! A hand goes round the live keys, and packs one that has not been used since the hand last passed: the CLOCK
//! algorithm. But a packed key that is looked up is most often only a *visitor*, which is packed again as soon as its
//! call is over. That is the bimodal insertion of Qureshi and others (2007): a million keys that take turns push no
//! busy key out, and each reuses memory that is still in the processor's cache.

use super::table::{Slot, count_calls};
use super::{Found, Member, Registry, is_permanent};
use crate::base::time::Nanos;
use crate::engine::packed::Packed;
use crate::settings::ValidSettings;

/// How many live keys are examined for each that becomes live.
const TRIM_STEPS: usize = 16;
/// One in this many packed keys that are looked up may take the place of an unused one, so a key that has become
/// busy soon stays live.
const STAYS_ONE_IN: u32 = 32;

impl<H: Member> Registry<H> {
    /// Gives a key's policy, which is first rebuilt if it is packed.
    pub(super) fn make_live(
        &mut self,
        index: usize,
        now: Nanos,
        make: impl FnOnce(&ValidSettings, Option<H>) -> H,
    ) -> Found<'_, H> {
        if self.table[index].live().is_some() {
            return Found::Live(self.table.member(index));
        }
        self.unpacked = self.unpacked.wrapping_add(1);
        let mut displaced = None;
        if self.unpacked.is_multiple_of(STAYS_ONE_IN) && !self.has_live_room() {
            displaced = self.table.step_live().and_then(|other| self.take_if_unused(other, now));
        }
        let is_visitor = displaced.is_none();
        let spare = displaced.or_else(|| self.trim_live(now));

        let entry = &self.table[index];
        let name = &mut self.names[entry.name];
        let member = make(&name.settings, spare);
        if let Slot::Packed(packed) = &entry.slot {
            name.packed_breakers.remove(packed.state());
            member.with_policy(|policy| {
                name.drop_repeated_warnings(policy);
                if !packed.is_expired(now) {
                    policy.unpack(packed);
                }
            });
        }

        // A reload may have declared the name while it was packed.
        let is_permanent = is_permanent(&self.config, &name.text, &entry.key);
        if is_permanent {
            self.capacity.release();
        }
        self.table.set_live(index, member, is_permanent);
        if is_visitor {
            self.table.set_visitor(index);
        }
        Found::Made(self.table.member(index))
    }

    /// Packs or evicts live keys that nobody is using, until there is room for one more. Gives the last one's handle.
    pub(super) fn trim_live(&mut self, now: Nanos) -> Option<H> {
        let mut spare = None;
        for _ in 0..TRIM_STEPS {
            if self.has_live_room() {
                break;
            }
            let Some(index) = self.table.take_visitor().or_else(|| self.table.step_live()) else { break };
            if let Some(member) = self.take_if_unused(index, now)
                && let Some(earlier) = spare.replace(member)
            {
                earlier.retire();
            }
        }
        spare
    }

    fn has_live_room(&self) -> bool {
        self.table.evictable_live_count() < self.capacity.live_per_shard
    }

    /// Packs a live key, or evicts it if it has nothing to remember. Gives its handle, unless it must stay live.
    fn take_if_unused(&mut self, index: usize, now: Nanos) -> Option<H> {
        let packed = self.pack_if_unused(index, now)?;
        if packed.is_expired(now) { self.evict(index) } else { self.table.set_packed(index, packed) }
    }

    /// Gives a live key's packed state and adds its totals to those of its name, unless the key must stay live.
    fn pack_if_unused(&mut self, index: usize, now: Nanos) -> Option<Packed> {
        // Users may give every key listeners or settings, so those keep a key live only up to a bound.
        let has_room_for_extras = self.table.evictable_live_count() < 2 * self.capacity.live_per_shard;
        let entry = &mut self.table[index];
        let name = &mut self.names[entry.name];
        let Slot::Live(live) = &mut entry.slot else { return None };
        if live.member.is_held() || (has_room_for_extras && live.member.has_listeners()) {
            return None;
        }
        let mut calls = 0;
        let packed = live.member.with_policy(|policy| {
            calls = count_calls(policy.counters());
            if live.was_used(calls) {
                return None;
            }
            let packed = policy.pack(now)?;
            // A packed key is rebuilt with its name's settings, which its state would not fit.
            if *policy.settings() != name.settings && (has_room_for_extras || !packed.is_expired(now)) {
                return None;
            }
            if !packed.is_expired(now) {
                name.packed_breakers.add(packed.state(), policy.open_until());
            }
            name.totals_mut().merge(policy.counters());
            Some(packed)
        });
        live.take_use(calls);
        packed
    }
}
