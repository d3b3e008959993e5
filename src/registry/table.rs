//! Where a registry's keys are stored.
//!
//! The entries lie side by side in a slab, and the hash table holds only their positions. A map that held the
//! entries themselves would leave up to half of their room empty.

use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashTable;
use slab::Slab;

use super::lookup::{KeyId, Lookup};
use super::names::{NameId, Names};
use crate::base::counters::{Counter, Counters};
use crate::base::time::Nanos;
use crate::engine::packed::Packed;

#[derive(Debug)]
pub(super) struct Entry<H> {
    pub name: NameId,
    pub key: KeyId,
    hash: u32,
    pub slot: Slot<H>,
}

#[derive(Debug)]
pub(super) enum Slot<H> {
    Live(Live<H>),
    Packed(Packed),
}

#[derive(Debug)]
pub(super) struct Live<H> {
    pub member: H,
    /// Whether it was looked up since eviction last examined it.
    pub was_found: AtomicBool,
    /// Its attempts and refusals by then. They show the calls of a user who never looks it up again.
    calls: u32,
    /// Until this time, a full registry need not examine it again.
    pub protected_until: Nanos,
    pub is_permanent: bool,
    /// Its place in the list of permanent entries, or in that of the others.
    position: u32,
}

impl<H> Live<H> {
    fn new(member: H, is_permanent: bool) -> Self {
        Self {
            member,
            was_found: AtomicBool::new(false),
            // The call that it was made for does not show that it is in demand.
            calls: 1,
            protected_until: Nanos::ZERO,
            is_permanent,
            position: 0,
        }
    }

    /// Whether it was looked up or called since this was last asked. `calls` is from [`count_calls`].
    pub fn take_use(&mut self, calls: u32) -> bool {
        let was_used = self.was_used(calls);
        *self.was_found.get_mut() = false;
        self.calls = calls;
        was_used
    }

    pub fn was_used(&self, calls: u32) -> bool {
        self.was_found.load(Relaxed) || calls > self.calls
    }
}

/// A policy's attempts and refusals so far.
pub(super) fn count_calls(counters: &Counters) -> u32 {
    use Counter::*;
    let attempts = counters[SuccessfulAttempts] + counters[FailedAttempts] + counters[IgnoredAttempts];
    let refusals = counters[RefusedByBreaker] + counters[RefusedByBulkhead] + counters[RefusedByRateLimiter];
    (attempts + refusals) as u32
}

impl<H> Entry<H> {
    pub fn live(&self) -> Option<&Live<H>> {
        match &self.slot {
            Slot::Live(live) => Some(live),
            Slot::Packed(_) => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Table<H> {
    positions: HashTable<u32>,
    entries: Slab<Entry<H>>,
    /// One past the highest index that an entry has had.
    end: usize,
    /// The live entries that stay for good, and those that do not.
    permanent: Vec<u32>,
    evictable: Vec<u32>,
    /// Where the search for a victim, the sweep for expired keys and the trimming of live keys go on.
    victim_hand: usize,
    sweep_hand: usize,
    live_hand: usize,
    /// The entry that was unpacked last, which is packed first unless it is in use by then.
    visitor: Option<usize>,
}

impl<H> Table<H> {
    pub fn new() -> Self {
        Self {
            positions: HashTable::new(),
            entries: Slab::new(),
            end: 0,
            permanent: Vec::new(),
            evictable: Vec::new(),
            victim_hand: 0,
            sweep_hand: 0,
            live_hand: 0,
            visitor: None,
        }
    }
}

/// The hash table takes its tags from the top bits, and its buckets from the bottom ones.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Gives the place of a hand that goes round `0..end`, and moves it on.
fn advance(hand: &mut usize, end: usize) -> usize {
    let place = if *hand < end { *hand } else { 0 };
    *hand = place + 1;
    place
}

impl<H> Table<H> {
    #[inline]
    pub fn find(&self, lookup: &Lookup<'_>, names: &Names) -> Option<usize> {
        let matches = |index: &u32| {
            let entry = &self.entries[*index as usize];
            entry.key == lookup.key_id && *names[entry.name].text == *lookup.name
        };
        self.positions.find(widen(lookup.hash_in_shard()), matches).map(|index| *index as usize)
    }

    /// Adds a live entry.
    pub fn insert(&mut self, lookup: &Lookup<'_>, name: NameId, member: H, is_permanent: bool) -> usize {
        let slot = Slot::Live(Live::new(member, is_permanent));
        let hash = lookup.hash_in_shard();
        let index = self.entries.insert(Entry { name, key: lookup.key_id, hash, slot });
        self.positions
            .insert_unique(widen(hash), index as u32, |other| widen(self.entries[*other as usize].hash));
        self.end = self.end.max(index + 1);
        self.list(index);
        index
    }

    pub fn remove(&mut self, index: usize) -> Entry<H> {
        self.unlist(index);
        let entry = self.entries.remove(index);
        if let Ok(position) = self.positions.find_entry(widen(entry.hash), |other| *other as usize == index) {
            position.remove();
        }
        entry
    }

    /// Makes a packed entry live.
    pub fn set_live(&mut self, index: usize, member: H, is_permanent: bool) {
        self[index].slot = Slot::Live(Live::new(member, is_permanent));
        self.list(index);
    }

    /// Replaces a live entry's policy by its packed state, and gives its handle.
    pub fn set_packed(&mut self, index: usize, packed: Packed) -> Option<H> {
        self.unlist(index);
        match std::mem::replace(&mut self[index].slot, Slot::Packed(packed)) {
            Slot::Live(live) => Some(live.member),
            Slot::Packed(_) => None,
        }
    }

    pub fn set_permanent(&mut self, index: usize, is_permanent: bool) {
        self.unlist(index);
        if let Slot::Live(live) = &mut self[index].slot {
            live.is_permanent = is_permanent;
        }
        self.list(index);
    }

    /// Puts an entry that has become live on its list.
    fn list(&mut self, index: usize) {
        let Slot::Live(live) = &mut self.entries[index].slot else { return };
        let list = if live.is_permanent { &mut self.permanent } else { &mut self.evictable };
        live.position = list.len() as u32;
        list.push(index as u32);
    }

    /// Takes a live entry off its list.
    fn unlist(&mut self, index: usize) {
        let Some(&Live { is_permanent, position, .. }) = self.entries[index].live() else { return };
        let list = if is_permanent { &mut self.permanent } else { &mut self.evictable };
        list.swap_remove(position as usize);
        if let Some(moved) = list.get(position as usize)
            && let Slot::Live(live) = &mut self.entries[*moved as usize].slot
        {
            live.position = position;
        }
    }

    /// The handle of an entry that is known to be live.
    pub fn member(&self, index: usize) -> &H {
        match &self.entries[index].slot {
            Slot::Live(live) => &live.member,
            Slot::Packed(_) => unreachable!("the caller has just seen or made it live"),
        }
    }

    pub fn live(&self) -> impl Iterator<Item = (NameId, &Live<H>)> {
        self.live_indexes().filter_map(|index| Some((self[index].name, self[index].live()?)))
    }

    pub fn live_indexes(&self) -> impl Iterator<Item = usize> {
        self.permanent.iter().chain(&self.evictable).map(|index| *index as usize)
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry<H>> {
        self.entries.iter_mut().map(|(_, entry)| entry)
    }

    /// How many steps take a hand once round all the entries.
    pub fn lap(&self) -> usize {
        self.end
    }

    /// Moves the hand that looks for a victim on by one place, and gives the entry there, if there is one.
    pub fn step_victim(&mut self) -> Option<usize> {
        let index = advance(&mut self.victim_hand, self.end);
        self.entries.contains(index).then_some(index)
    }

    /// The same, for the hand that sweeps.
    pub fn step_sweep(&mut self) -> Option<usize> {
        let index = advance(&mut self.sweep_hand, self.end);
        self.entries.contains(index).then_some(index)
    }

    pub fn set_visitor(&mut self, index: usize) {
        self.visitor = Some(index);
    }

    /// The visitor, if there is one and it is still live and not permanent.
    pub fn take_visitor(&mut self) -> Option<usize> {
        let index = self.visitor.take()?;
        (!self.entries.get(index)?.live()?.is_permanent).then_some(index)
    }

    /// How many entries are live and not permanent.
    pub fn evictable_live_count(&self) -> usize {
        self.evictable.len()
    }

    /// Moves the hand that trims on, to the next live entry that is not permanent.
    pub fn step_live(&mut self) -> Option<usize> {
        let position = advance(&mut self.live_hand, self.evictable.len());
        self.evictable.get(position).map(|index| *index as usize)
    }
}

impl<H> Index<usize> for Table<H> {
    type Output = Entry<H>;

    #[inline]
    fn index(&self, index: usize) -> &Entry<H> {
        &self.entries[index]
    }
}

impl<H> IndexMut<usize> for Table<H> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Entry<H> {
        &mut self.entries[index]
    }
}
