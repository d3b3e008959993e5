//! The core's [`Lane`](tripline::Lane), spread over one atomic word a thread, so that a healthy call shares no cache line.
//!
//! Whoever holds the policy's lock shuts every word, tells the core what they counted, asks its question,
//! and opens them again with a share of the free slots and permits each. A call changes its word with one
//! compare-and-swap, so it is either counted in full before the question, or finds the word shut.

use tripline::{Barrier, CallOptions, Failure, Histogram, Nanos, Pass, Terms, Usage};

use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, fence};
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

#[derive(Default)]
#[repr(align(128))]
struct Stripe {
    word: AtomicU64,
    /// The durations, which no decision reads: they stay here until somebody reads the metrics.
    buckets: [AtomicU64; Histogram::BUCKETS],
    micros: AtomicU64,
}

/// What calls may do without asking. At most one of the two is in force.
#[derive(Clone, Copy, Default, PartialEq)]
struct Notice {
    terms: Terms,
    barrier: Barrier,
}

/// The [`Notice`], as the data of a sequence lock whose sequence is the [`TAG`] of the reader's word.
#[derive(Default)]
struct Posted([AtomicU64; 8]);

impl Posted {
    fn write(&self, &Notice { terms, barrier }: &Notice) {
        let Terms { generation, until, slow_after, timeout, total, hedge_delay, has_slots, counts_calls } =
            terms;
        let rest = Nanos(u64::from(generation) << 2 | u64::from(has_slots) << 1 | u64::from(counts_calls));
        let numbers = [rest, until, slow_after, timeout, total, hedge_delay, barrier.until, barrier.opens_at];
        // A reader that sees any new number must also see that its word was shut.
        fence(Release);
        for (cell, Nanos(number)) in self.0.iter().zip(numbers) {
            if cell.load(Relaxed) != number {
                cell.store(number, Relaxed);
            }
        }
    }

    #[inline]
    fn read(&self) -> Notice {
        let [Nanos(rest), until, slow_after, timeout, total, hedge_delay, refuses_until, opens_at] =
            self.0.each_ref().map(|cell| Nanos(cell.load(Relaxed)));
        fence(Acquire);
        let (generation, has_slots, counts_calls) = ((rest >> 2) as u32, rest & 2 != 0, rest & 1 != 0);
        Notice {
            terms: Terms {
                generation,
                until,
                slow_after,
                timeout,
                total,
                hedge_delay,
                has_slots,
                counts_calls,
            },
            barrier: Barrier { until: refuses_until, opens_at },
        }
    }
}

/// What the stripes were lent. It lives under the policy's lock, so borrowing it proves that the lock is held.
#[derive(Default)]
pub(crate) struct Ledger {
    is_open: bool,
    notice: Notice,
    tag: u64,
    slots: u64,
    starts: u64,
    has_permits: bool,
    /// Quick successes that the histogram has yet to show.
    quick: u64,
}

/// It is aligned to keep the notice away from the reference count and the lock, which are written.
#[repr(align(64))]
pub(crate) struct Stripes {
    posted: Posted,
    stripes: Box<[Stripe]>,
}

impl Stripes {
    pub fn new() -> Self {
        Self { posted: Posted::default(), stripes: (0..seat::count()).map(|_| Stripe::default()).collect() }
    }

    /// Begins a call, or gives `None` if the core must be asked.
    #[inline]
    pub fn begin(&self, options: &CallOptions, now: Nanos) -> Option<Pass> {
        if options.permits != 1 {
            return None;
        }
        self.update(self.own(), |word, Notice { terms, .. }| {
            let word = STARTS.take(SLOTS.take(word, terms.has_slots)?, terms.counts_calls)?;
            Some((word, terms.begin(options, now)?))
        })
    }

    /// Refuses a call for an open breaker, or gives `None` if the core must be asked.
    #[inline]
    pub fn refuse(&self, options: &CallOptions, now: Nanos) -> Option<Failure> {
        self.update(self.own(), |word, Notice { barrier, .. }| {
            Some((STARTS.take(word, true)?, barrier.refuses(options, now)?))
        })
    }

    /// Counts a routine success and takes its slot back, or gives `false` if the core must be told.
    #[inline]
    pub fn absorb(&self, pass: &Pass, now: Nanos) -> bool {
        let stripe = self.own();
        let counted = self.update(stripe, |word, Notice { terms, .. }| {
            let duration = terms.absorbs(pass, now)?;
            let bucket = Histogram::bucket(duration);
            let word = if bucket == 0 { QUICK.give(word, true) } else { SLOWER.give(word, true) }?;
            Some((SLOTS.give(word, terms.has_slots)?, (bucket, Histogram::micros(duration))))
        });
        let Some((bucket, micros)) = counted else { return false };
        if bucket > 0 {
            stripe.buckets[bucket].fetch_add(1, Relaxed);
        }
        if micros > 0 {
            stripe.micros.fetch_add(micros, Relaxed);
        }
        true
    }

    #[inline]
    fn own(&self) -> &Stripe {
        &self.stripes[seat::current() & (self.stripes.len() - 1)]
    }

    /// Changes an open word in the light of the notice that it was opened on.
    #[inline]
    fn update<T>(&self, stripe: &Stripe, change: impl Fn(u64, &Notice) -> Option<(u64, T)>) -> Option<T> {
        let mut word = stripe.word.load(Acquire);
        while word != SHUT {
            let (changed, answer) = change(word, &self.posted.read())?;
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

    /// Shuts the lane, if it is open, and tells the core what happened in it.
    pub fn shut(&self, ledger: &mut Ledger, core: &mut tripline::Policy) {
        if !ledger.is_open {
            return;
        }
        ledger.is_open = false;
        let mut usage = Usage { calls: ledger.starts, slots: ledger.slots.cast_signed(), ..Usage::default() };
        for stripe in &self.stripes {
            let word = stripe.word.swap(SHUT, Acquire);
            usage.calls -= STARTS.get(word);
            usage.slots -= SLOTS.get(word).cast_signed();
            usage.successes += QUICK.get(word) + SLOWER.get(word);
            ledger.quick += QUICK.get(word);
        }
        usage.permits = if ledger.has_permits { usage.calls } else { 0 };
        usage.refusals = if ledger.notice.barrier == Barrier::default() { 0 } else { usage.calls };
        core.absorb_usage(ledger.notice.terms.generation, usage);
    }

    /// Opens the words, which are shut, if the core has a lane or a barrier for them.
    pub fn open(&self, ledger: &mut Ledger, core: &mut tripline::Policy, now: Nanos) {
        let (notice, slots, permits) = if let Some(lane) = core.lane(now) {
            (Notice { terms: lane.terms(core.settings()), ..Notice::default() }, lane.slots, lane.permits)
        } else if let Some(barrier) = core.barrier(now) {
            (Notice { barrier, ..Notice::default() }, None, None)
        } else {
            return;
        };
        if notice != ledger.notice || ledger.tag == 0 {
            self.posted.write(&notice);
            (ledger.notice, ledger.tag) = (notice, ledger.tag % TAG.max() + 1);
        }
        (ledger.is_open, ledger.has_permits) = (true, permits.is_some());
        (ledger.slots, ledger.starts) = (0, 0);

        let (count, own) = (self.stripes.len() as u64, self.own());
        let (free_slots, free_starts) = (slots.map_or(0, u64::from), permits.unwrap_or(u64::MAX));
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
    }

    /// Takes the durations of the successes so far.
    pub fn take_durations(&self, ledger: &mut Ledger) -> Histogram {
        let take = |cell: &AtomicU64| if cell.load(Relaxed) == 0 { 0 } else { cell.swap(0, Relaxed) };
        let mut durations = Histogram::default();
        durations.counts[0] = std::mem::take(&mut ledger.quick);
        for Stripe { buckets, micros, .. } in &self.stripes {
            durations.merge(&Histogram { counts: buckets.each_ref().map(take), total_micros: take(micros) });
        }
        durations
    }
}
