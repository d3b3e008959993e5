//! The core's [`Lane`](tripline::Lane), spread over one atomic word a thread, so that a healthy call shares no cache line.
//!
//! Whoever holds the policy's lock shuts every word, tells the core what they counted, asks its question,
//! and opens them again with a share of the free slots and permits each. A call changes its word with one
//! compare-and-swap, so it is either counted in full before the question, or finds the word shut. If the
//! core says that the answer cannot change the lane, the words are only read, and other calls go on.

use std::mem::{replace, take};

use tripline::{CallOptions, Counter, Failure, Histogram, Lane, Nanos, Outcome, Pass, Usage};

use crate::failures::{Entry, Failures};
use crate::notice::{Notice, Posted};
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::seat;

/// Some bits of a word. A call that would overflow them, or finds them empty, asks the core instead.
#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

/// Names the notice that the word was opened on; 0 while it is shut.
const TAG: Field = Field { shift: 52, bits: 12 };
/// The bulkhead slots that the stripe has left.
const SLOTS: Field = Field { shift: 40, bits: 12 };
/// The calls that may still begin, or be refused, here.
const STARTS: Field = Field { shift: 26, bits: 14 };
/// The successes in the histogram's first bucket, which thereby cost no second atomic write.
const QUICK: Field = Field { shift: 13, bits: 13 };
/// The other successes.
const SLOWER: Field = Field { shift: 0, bits: 13 };

const SHUT: u64 = 0;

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
    fn take(self, word: u64, is_needed: bool) -> Option<u64> {
        (!is_needed || self.get(word) > 0).then(|| word - self.put(is_needed.into()))
    }

    #[inline]
    fn give(self, word: u64, is_owed: bool) -> Option<u64> {
        (!is_owed || self.get(word) < self.max()).then(|| word + self.put(is_owed.into()))
    }
}

fn successes(word: u64) -> u64 {
    QUICK.get(word) + SLOWER.get(word)
}

#[derive(Default)]
#[repr(C, align(128))]
struct Stripe {
    word: AtomicU64,
    // No decision reads the rest: it stays here until somebody reads the metrics.
    micros: AtomicU64,
    /// The histogram from its second bucket on.
    buckets: [AtomicU64; Histogram::BUCKETS - 1],
    /// Away from the word, which other threads read whenever a call of theirs fails.
    fallbacks: AtomicU64,
}

/// What the stripes were lent. It lives under the policy's lock, so borrowing it proves that the lock is held.
#[derive(Default)]
pub(crate) struct Ledger {
    is_open: bool,
    /// `None` unless the words are open on one.
    lane: Option<Lane>,
    has_room_for_failures: bool,
    notice: Option<Notice>,
    tag: u64,
    /// The slots that were lent, of which the core has not heard.
    slots: u64,
    /// What the words held when the core last heard of them.
    starts: u64,
    successes: u64,
    /// Quick successes that the histogram has yet to show.
    quick: u64,
}

impl Ledger {
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether the words can stay open during a call's next input: its `outcome`, or with `None` a poll.
    pub fn can_peek(&self, core: &tripline::Policy, outcome: Option<&Outcome<'_>>, now: Nanos) -> bool {
        // Room for failures is given and renewed only as the words are opened.
        self.lane.as_ref().is_some_and(|lane| core.keeps_lane(lane, outcome, now) && core.tolerance() == 0)
    }

    /// What is new in these words, with every slot that was lent as taken.
    fn usage(&mut self, words: impl Iterator<Item = u64>) -> Usage {
        let (starts, all_successes) =
            words.fold((0, 0), |(starts, all), word| (starts + STARTS.get(word), all + successes(word)));
        let calls = replace(&mut self.starts, starts) - starts;
        Usage {
            calls,
            permits: self.lane.and_then(|lane| lane.permits).map_or(0, |_| calls),
            slots: take(&mut self.slots).cast_signed(),
            successes: all_successes - replace(&mut self.successes, all_successes),
        }
    }

    fn report(&self, core: &mut tripline::Policy, usage: Usage) {
        match &self.notice {
            Some(Notice::Admit(terms)) => core.absorb_usage(terms.generation, usage),
            Some(Notice::Refuse(barrier)) => core.absorb_refusals(barrier, usage.calls),
            None => {}
        }
    }
}

/// What a healthy call reads before its word is one cache line, which is seldom written.
#[repr(C)]
pub(crate) struct Stripes {
    posted: Posted,
    stripes: Box<[Stripe]>,
    failures: Failures,
}

impl Stripes {
    pub fn new() -> Self {
        let stripes = (0..seat::count()).map(|_| Stripe::default()).collect();
        Self { posted: Posted::default(), stripes, failures: Failures::default() }
    }

    /// Begins a call or refuses it, or gives `None` if the core must be asked.
    #[inline(always)]
    pub fn begin(&self, options: &CallOptions, now: Nanos) -> Option<Result<Pass, Failure>> {
        if options.permits != 1 {
            return None;
        }
        self.update(self.own(), |word, notice| match notice {
            Notice::Admit(terms) => {
                let word = STARTS.take(SLOTS.take(word, terms.has_slots)?, terms.counts_calls)?;
                Some((word, Ok(terms.begin(options, now)?)))
            }
            Notice::Refuse(barrier) => Some((STARTS.take(word, true)?, Err(barrier.refuses(options, now)?))),
        })
    }

    /// Counts a routine success, takes its slot back and gives its duration; `None` if the core must be told.
    #[inline(always)]
    pub fn absorb(&self, pass: &Pass, now: Nanos) -> Option<Nanos> {
        let stripe = self.own();
        let (duration, bucket) = self.update(stripe, |word, notice| {
            let Notice::Admit(terms) = notice else { return None };
            let duration = terms.absorbs(pass, now)?;
            let bucket = Histogram::bucket(duration);
            let word = if bucket == 0 { QUICK.give(word, true) } else { SLOWER.give(word, true) }?;
            Some((SLOTS.give(word, terms.has_slots)?, (duration, bucket)))
        })?;
        if bucket > 0 {
            stripe.buckets[bucket - 1].fetch_add(1, Relaxed);
        }
        if let micros @ 1.. = Histogram::micros(duration) {
            stripe.micros.fetch_add(micros, Relaxed);
        }
        Some(duration)
    }

    /// If not, it would be waste to find out whether a failure is routine.
    pub fn may_absorb_failures(&self) -> bool {
        self.failures.has_logs()
    }

    /// As [`absorb`](Self::absorb), for a routine failure.
    pub fn absorb_failure(&self, pass: &Pass, now: Nanos) -> Option<Nanos> {
        let entry = self.failures.note(|| {
            let duration = self.update(self.own(), |word, notice| {
                let Notice::Admit(terms) = notice else { return None };
                Some((SLOTS.give(word, terms.has_slots)?, terms.absorbs(pass, now)?))
            })?;
            let successes_before =
                self.stripes.iter().map(|stripe| successes(stripe.word.load(Acquire))).sum();
            Some(Entry { successes_before, duration })
        });
        entry.map(|entry| entry.duration)
    }

    /// Counts a fallback that gave a value.
    #[inline]
    pub fn count_fallback(&self) {
        self.own().fallbacks.fetch_add(1, Relaxed);
    }

    #[inline]
    fn own(&self) -> &Stripe {
        &self.stripes[seat::current() & (self.stripes.len() - 1)]
    }

    /// Changes an open word in the light of the notice that it was opened on.
    #[inline(always)]
    fn update<T>(&self, stripe: &Stripe, change: impl Fn(u64, Notice) -> Option<(u64, T)>) -> Option<T> {
        let mut word = stripe.word.load(Acquire);
        while word != SHUT {
            let (changed, answer) = change(word, self.posted.read())?;
            let seen = if changed == word {
                stripe.word.load(Acquire)
            } else {
                // Slots pass from call to call through the word, as through a semaphore.
                stripe.word.compare_exchange(word, changed, AcqRel, Acquire).unwrap_or_else(|seen| seen)
            };
            if seen == word {
                return Some(answer);
            }
            if TAG.get(seen) == TAG.get(word) {
                seat::move_on();
            }
            word = seen;
        }
        None
    }

    /// Shuts the words, if they are open, and tells the core what happened in them.
    #[inline]
    pub fn shut(&self, ledger: &mut Ledger, core: &mut tripline::Policy) {
        if ledger.is_open {
            self.shut_open(ledger, core);
        }
    }

    fn shut_open(&self, ledger: &mut Ledger, core: &mut tripline::Policy) {
        let failures = if ledger.has_room_for_failures { self.failures.shut() } else { Vec::new() };
        let words = self.stripes.iter().map(|stripe| stripe.word.swap(SHUT, Acquire));
        let (mut slots, mut quick) = (0, 0);
        let mut usage = ledger.usage(words.inspect(|word| {
            slots += SLOTS.get(*word);
            quick += QUICK.get(*word);
        }));
        usage.slots -= slots.cast_signed();
        ledger.quick += quick;
        let mut reported = 0;
        for Entry { successes_before, duration } in failures {
            core.absorb_failure(successes_before - reported, duration);
            reported = successes_before;
        }
        ledger.report(core, Usage { successes: usage.successes - reported, ..usage });
        (ledger.is_open, ledger.lane, ledger.has_room_for_failures) = (false, None, false);
    }

    /// Tells the core what has happened in the open words so far. To the core, their slots stay taken.
    pub fn peek(&self, ledger: &mut Ledger, core: &mut tripline::Policy) {
        let usage = ledger.usage(self.stripes.iter().map(|stripe| stripe.word.load(Acquire)));
        if usage != Usage::default() {
            ledger.report(core, usage);
        }
    }

    /// Opens the words, which are shut, if the core has a lane or a barrier for them.
    pub fn open(&self, ledger: &mut Ledger, core: &mut tripline::Policy, now: Nanos) {
        let lane = core.lane_with_events(now);
        let barrier = lane.is_none_or(|lane| lane.is_spent()).then(|| core.barrier(now)).flatten();
        let (notice, lane) = match (barrier, lane) {
            (Some(barrier), _) => (Notice::Refuse(barrier), None),
            (None, Some(lane)) => (Notice::Admit(lane.terms(core.settings())), Some(lane)),
            (None, None) => return,
        };
        if ledger.notice != Some(notice) {
            self.posted.write(&notice);
            (ledger.notice, ledger.tag) = (Some(notice), ledger.tag % TAG.max() + 1);
        }
        (ledger.is_open, ledger.lane) = (true, lane);
        (ledger.slots, ledger.starts, ledger.successes) = (0, 0, 0);

        let (count, own) = (self.stripes.len() as u64, self.own());
        let free_slots = lane.and_then(|lane| lane.slots).map_or(0, u64::from);
        let free_starts = lane.and_then(|lane| lane.permits).unwrap_or(u64::MAX);
        for stripe in &self.stripes {
            // What does not divide goes to this thread, which has just shown that it makes calls.
            let extra = |free: u64| if std::ptr::eq(stripe, own) { free & (count - 1) } else { 0 };
            let share = |free: u64| (free >> count.ilog2()) + extra(free);
            // Half the field stays free for slots that were taken on other stripes.
            let (slots, starts) =
                (share(free_slots).min(SLOTS.max() / 2), share(free_starts).min(STARTS.max()));
            ledger.slots += slots;
            ledger.starts += starts;
            stripe.word.store(TAG.put(ledger.tag) | SLOTS.put(slots) | STARTS.put(starts), Release);
        }
        // A policy that has never failed is spared the memory and the locks of the logs.
        if lane.is_some()
            && core.counters()[Counter::FailedAttempts] > 0
            && let tolerance @ 1.. = core.tolerance()
        {
            self.failures.open(tolerance as usize);
            ledger.has_room_for_failures = true;
        }
    }

    /// Gives the core the totals that only its metrics show. The words must be shut.
    pub fn hand_over_totals(&self, ledger: &mut Ledger, core: &mut tripline::Policy) {
        let empty = |cell: &AtomicU64| if cell.load(Relaxed) == 0 { 0 } else { cell.swap(0, Relaxed) };
        for Stripe { micros, fallbacks, buckets, .. } in &self.stripes {
            let counts = std::array::from_fn(|bucket| match bucket {
                0 => take(&mut ledger.quick),
                _ => empty(&buckets[bucket - 1]),
            });
            core.absorb_durations(&Histogram { counts, total_micros: empty(micros) });
            core.absorb_fallbacks(empty(fallbacks));
        }
    }
}
