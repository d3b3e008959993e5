//! The core's fast path, spread over one atomic word a thread, so that healthy calls share no cache line.
//!
//! The holder of the policy's lock closes every word, tells the core what they counted, asks its question, and
//! opens them again with a share of the free slots and permits each. A call changes its word with one
//! compare-and-swap, so it is either counted in full before the question, or finds the word closed.

use std::mem::take;
use std::sync::OnceLock;

use crossbeam_utils::atomic::AtomicCell;
use tripline::host::{BatchedCounts, Body, CallOptions, FastAttempt, FastPath, FastPathLimits, FastRefusal};
use tripline::{Failure, Histogram, Nanos};

use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::shard_index;

/// What calls may do without asking the core.
#[derive(Clone, Copy, PartialEq)]
enum FastPathSnapshot {
    Admit(FastPathLimits),
    Refuse(FastRefusal),
}

/// Some bits of a word. A call that would overflow them, or finds too few in them, asks the core instead.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

/// Names the snapshot that the word was opened with.
const TAG: Field = Field { shift: 52, bits: 12 };
/// How many more calls may run. Calls take these without a bulkhead too, which is how they are counted.
const SLOTS: Field = Field { shift: 41, bits: 11 };
/// The rate limiter's permits that are left. While calls are refused, how many more may be.
const PERMITS: Field = Field { shift: 21, bits: 20 };
/// Without a limiter, those bits sum the successes' microseconds, which saves an atomic write.
const MICROS: Field = PERMITS;
/// The successes in the histogram's first bucket. Counting them here saves a second atomic write.
const QUICK: Field = Field { shift: 9, bits: 12 };
/// The other successes.
const SLOWER: Field = Field { shift: 0, bits: 9 };

const CLOSED: u64 = 0;

impl Field {
    const fn max(self) -> u64 {
        (1 << self.bits) - 1
    }

    const fn get(self, word: u64) -> u64 {
        word >> self.shift & self.max()
    }

    const fn put(self, value: u64) -> u64 {
        value << self.shift
    }

    #[inline]
    fn take(self, word: u64, count: u64) -> Option<u64> {
        (self.get(word) >= count).then(|| word - self.put(count))
    }

    #[inline]
    fn add(self, word: u64, count: u64) -> Option<u64> {
        (self.get(word) + count <= self.max()).then(|| word + self.put(count))
    }
}

#[derive(Default)]
#[repr(C, align(128))]
struct Shard {
    word: AtomicU64,
    // No decision reads the other fields. They stay here until somebody reads the metrics.
    micros: AtomicU64,
    /// The histogram from its second bucket on.
    buckets: [AtomicU64; Histogram::BUCKETS - 1],
    fallbacks: AtomicU64,
}

/// What the shards were given. It is kept under the policy's lock, so borrowing it proves that the lock is held.
#[derive(Default)]
pub(crate) struct Ledger {
    is_open: bool,
    tag: u64,
    slots: u64,
    permits: u64,
    /// These two came out of the words, and the core's histogram has yet to get them.
    quick: u64,
    micros: u64,
    /// It rises with each call that the fast path can take, and falls with each other.
    score: u64,
}

impl Ledger {
    /// Opening and closing has a cost, which pays only if the next call can use the fast path. So it opens after
    /// two routine calls, stays open through one failure, and stays closed after two in a row.
    const SCORE_TO_OPEN: u64 = 2;
    const TOP_SCORE: u64 = Self::SCORE_TO_OPEN + 1;

    /// Notes a call that went through the lock, and whether the fast path could have served or refused it.
    pub fn note_call(&mut self, was_routine: bool) {
        if was_routine { self.note_routine_calls(1) } else { self.score = self.score.saturating_sub(1) }
    }

    fn note_routine_calls(&mut self, calls: u64) {
        self.score = (self.score + calls).min(Self::TOP_SCORE);
    }

    pub fn is_worth_opening(&self) -> bool {
        self.score >= Self::SCORE_TO_OPEN
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Shards {
    /// It changes only while the words are closed, so a reading counts if the word is unchanged afterwards.
    snapshot: AtomicCell<Option<FastPathSnapshot>>,
    /// They are allocated when they are first opened, so that a policy that is seldom used stays small.
    shards: OnceLock<Box<[Shard]>>,
}

impl Shards {
    /// Begins a call, with a slot and its permits from this thread's word.
    #[inline(always)]
    pub fn admit(&self, options: &CallOptions, now: Nanos) -> Option<FastAttempt> {
        self.update(
            self.own()?,
            #[inline(always)]
            |word, snapshot| {
                let FastPathSnapshot::Admit(limits) = snapshot else { return None };
                let word = PERMITS.take(SLOTS.take(word, 1)?, limits.permits_for(options))?;
                Some((word, limits.begin(options, now)?))
            },
        )
    }

    /// Refuses a call, if the core need not be asked for that.
    #[inline]
    pub fn refuse(&self, options: &CallOptions, now: Nanos) -> Option<Failure> {
        self.update(self.own()?, |word, snapshot| {
            let FastPathSnapshot::Refuse(refusal) = snapshot else { return None };
            Some((PERMITS.take(word, 1)?, refusal.refuses(options, now)?))
        })
    }

    /// The attempt after a routine answer with a body to follow; `None` if the core must be told.
    #[inline]
    pub fn answer(
        &self,
        attempt: &FastAttempt,
        body: Body,
        upload_wait: Nanos,
        now: Nanos,
    ) -> Option<FastAttempt> {
        self.update(self.own()?, |word, snapshot| {
            let FastPathSnapshot::Admit(limits) = snapshot else { return None };
            let mut answered = *attempt;
            limits.answer(&mut answered, body, upload_wait, now).then_some((word, answered))
        })
    }

    /// Counts a routine success, takes its slot back and gives its duration; `None` if the core must be told.
    #[inline(always)]
    pub fn absorb(&self, attempt: &FastAttempt, upload_wait: Nanos, now: Nanos) -> Option<Nanos> {
        let shard = self.own()?;
        let (duration, bucket, micros_left) = self.update(
            shard,
            #[inline(always)]
            |word, snapshot| {
                let FastPathSnapshot::Admit(limits) = snapshot else { return None };
                let duration = limits.absorbs(attempt, upload_wait, now)?;
                let bucket = Histogram::bucket(duration);
                let successes = if bucket == 0 { QUICK } else { SLOWER };
                let word = SLOTS.add(successes.add(word, 1)?, 1)?;
                let micros = Histogram::micros(duration);
                match MICROS.add(word, micros) {
                    Some(word) if !limits.has_permits => Some((word, (duration, bucket, 0))),
                    _ => Some((word, (duration, bucket, micros))),
                }
            },
        )?;
        if bucket > 0 {
            shard.buckets[bucket - 1].fetch_add(1, Relaxed);
        }
        if micros_left > 0 {
            shard.micros.fetch_add(micros_left, Relaxed);
        }
        Some(duration)
    }

    /// Counts a fallback that gave a value. Gives `false` if there are no shards yet.
    #[inline]
    pub fn count_fallback(&self) -> bool {
        self.own().map(|shard| shard.fallbacks.fetch_add(1, Relaxed)).is_some()
    }

    fn all(&self) -> &[Shard] {
        self.shards.get().map_or(&[], |shards| shards)
    }

    #[inline(always)]
    fn own(&self) -> Option<&Shard> {
        let shards = self.shards.get()?;
        shards.get(shard_index::current() & (shards.len() - 1))
    }

    /// Changes an open word according to the snapshot that it was opened with.
    #[inline(always)]
    fn update<T>(
        &self,
        shard: &Shard,
        change: impl Fn(u64, FastPathSnapshot) -> Option<(u64, T)>,
    ) -> Option<T> {
        let mut word = shard.word.load(Acquire);
        while word != CLOSED {
            let (changed, answer) = change(word, self.snapshot.load()?)?;
            let seen = if changed == word {
                shard.word.load(Acquire)
            } else {
                // Slots pass from call to call through the word, as through a semaphore.
                shard.word.compare_exchange(word, changed, AcqRel, Acquire).unwrap_or_else(|seen| seen)
            };
            if seen == word {
                return Some(answer);
            }
            if TAG.get(seen) == TAG.get(word) {
                shard_index::move_on();
            }
            word = seen;
        }
        None
    }

    /// Closes the open words and tells the core what they counted. Gives the calls that began, less those that ended.
    pub fn close(&self, ledger: &mut Ledger, core: &mut tripline::Policy) -> i64 {
        ledger.is_open = false;
        let mut running = take(&mut ledger.slots).cast_signed();
        let mut permits_or_micros = 0;
        let mut successes = 0;
        for shard in self.all() {
            let word = shard.word.swap(CLOSED, Acquire);
            running -= SLOTS.get(word).cast_signed();
            permits_or_micros += PERMITS.get(word);
            successes += QUICK.get(word) + SLOWER.get(word);
            ledger.quick += QUICK.get(word);
        }
        ledger.note_routine_calls(successes);
        let lent_permits = take(&mut ledger.permits);
        match self.snapshot.load() {
            Some(FastPathSnapshot::Admit(limits)) => {
                let calls = successes.saturating_add_signed(running);
                let slots = if limits.has_slots { running } else { 0 };
                let permits = if limits.has_permits { lent_permits - permits_or_micros } else { 0 };
                if !limits.has_permits {
                    ledger.micros += permits_or_micros;
                }
                core.absorb(limits.epoch, BatchedCounts { calls, permits, slots, successes });
            }
            Some(FastPathSnapshot::Refuse(refusal)) => {
                core.absorb_refusals(refusal.code, lent_permits - permits_or_micros);
            }
            None => {}
        }
        running
    }

    /// Opens the closed words, if the core has a fast path now.
    pub fn open(&self, ledger: &mut Ledger, core: &mut tripline::Policy, now: Nanos) {
        const PLENTY: u64 = u64::MAX / 2;
        let (snapshot, free_slots, free_permits) = match core.fast_path(now) {
            FastPath::Ask => return,
            FastPath::Admit { limits, slots, permits } => {
                (FastPathSnapshot::Admit(limits), slots.map_or(PLENTY, u64::from), permits.unwrap_or(0))
            }
            FastPath::Refuse(refusal) => (FastPathSnapshot::Refuse(refusal), 0, PLENTY),
        };
        if self.snapshot.load() != Some(snapshot) {
            self.snapshot.store(Some(snapshot));
            ledger.tag = ledger.tag % TAG.max() + 1;
        }
        ledger.is_open = true;

        let shards =
            self.shards.get_or_init(|| (0..shard_index::count()).map(|_| Shard::default()).collect());
        let count = shards.len() as u64;
        let own = shard_index::current() & (shards.len() - 1);
        for (index, shard) in shards.iter().enumerate() {
            // The remainder goes to this thread, which has just shown that it makes calls.
            let share =
                |free: u64| (free >> count.ilog2()) + if index == own { free & (count - 1) } else { 0 };
            // Half the field stays empty, for slots that were taken on other shards and come back to this one.
            let slots = share(free_slots).min(SLOTS.max() / 2);
            let permits = share(free_permits).min(PERMITS.max());
            ledger.slots += slots;
            ledger.permits += permits;
            shard.word.store(TAG.put(ledger.tag) | SLOTS.put(slots) | PERMITS.put(permits), Release);
        }
    }

    /// Gives the core the totals that only its metrics show. The words must be closed.
    pub fn hand_over_totals(&self, ledger: &mut Ledger, core: &mut tripline::Policy) {
        let empty = |cell: &AtomicU64| if cell.load(Relaxed) == 0 { 0 } else { cell.swap(0, Relaxed) };
        for Shard { micros, fallbacks, buckets, .. } in self.all() {
            let counts = std::array::from_fn(|bucket| match bucket {
                0 => take(&mut ledger.quick),
                _ => empty(&buckets[bucket - 1]),
            });
            let total_micros = empty(micros).wrapping_add(take(&mut ledger.micros));
            core.absorb_durations(&Histogram { counts, total_micros });
            core.absorb_fallbacks(empty(fallbacks));
        }
    }
}
