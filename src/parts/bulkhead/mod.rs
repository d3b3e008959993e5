//! The bulkhead: slots for running calls, and a count of the calls that wait for one.

mod adaptive;
mod timed_out;

use adaptive::{AdaptiveLimit, Observation};
pub use timed_out::TimedOutSlot;
use timed_out::{KEPT_FOR, TimedOutSlots};

use crate::base::failure::{ErrorCode, Refusal};
use crate::base::outcome::Verdict;
use crate::base::priority::Priority;
use crate::base::snapshot::Snapshot;
use crate::base::time::Nanos;
use crate::parts::late_starts::LateStarts;
use crate::parts::part::{
    AdmissionRequest, BatchedCounts, Context, FastGrant, Objection, Part, Patience, Report, Skip, SkipLimits,
    saturated,
};
use crate::parts::retention::{Retention, SharedPart};
use crate::settings::{self, Settings};

const FULL: Objection = Objection::Refuse(Refusal { code: ErrorCode::BulkheadFull, retry_after: None });

/// How many calls hold a slot, and how many wait for one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Occupancy {
    pub in_use: u32,
    /// By [`Priority::rank`].
    pub queued: [u32; 3],
}

impl Occupancy {
    #[inline]
    pub fn all_queued(&self) -> u32 {
        self.queued_ahead_of(Priority::Low)
    }

    /// The waiters that are served before a newcomer of this priority.
    #[inline]
    fn queued_ahead_of(&self, priority: Priority) -> u32 {
        let [high, normal, low] = self.queued;
        match priority {
            Priority::High => high,
            Priority::Normal => high.saturating_add(normal),
            Priority::Low => high.saturating_add(normal).saturating_add(low),
        }
    }
}

/// Where an attempt stands with the bulkhead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Slot {
    #[default]
    None,
    Queued {
        priority: Priority,
        gives_up_at: Nanos,
    },
    /// A call of higher priority took the attempt's place in a full queue.
    Displaced,
    Held {
        was_queued: bool,
    },
}

/// The counts outlive the settings, so that calls in flight settle rightly after a reload.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Bulkhead {
    occupancy: Occupancy,
    adaptive: AdaptiveLimit,
    late_starts: LateStarts,
    /// Always empty in a proxy, whose reply cancels the work.
    #[serde(skip)]
    timed_out: TimedOutSlots,
}

impl Bulkhead {
    #[inline]
    fn limit(&self, settings: &settings::Bulkhead) -> u32 {
        match &settings.adaptive {
            Some(range) => self.adaptive.current(range, settings.max_concurrent_calls),
            None => settings.max_concurrent_calls,
        }
    }

    /// The free slots that a call of this priority may take. Without a bulkhead, after a reload, there is no limit.
    #[inline]
    pub fn free_slots(&self, priority: Priority, settings: &Settings) -> u32 {
        let Some(bulkhead) = &settings.bulkhead else { return u32::MAX };
        let mut limit = priority.usable(self.limit(bulkhead));
        // In shadow mode the calls that would have waited run at once.
        if settings.is_shadow() {
            limit = limit.saturating_add(bulkhead.places());
        }
        limit.saturating_sub(self.occupancy.in_use)
    }

    /// How many calls of this priority or a higher one wait for each slot.
    pub fn waiters_per_slot(&self, priority: Priority, settings: &Settings) -> f64 {
        let slots = settings.bulkhead.as_ref().map_or(u32::MAX, |bulkhead| self.limit(bulkhead));
        f64::from(self.occupancy.queued_ahead_of(priority)) / f64::from(slots.max(1))
    }

    #[cfg(feature = "proxy")]
    pub fn occupancy(&self) -> Occupancy {
        self.occupancy
    }

    /// Corrects the counts, when a worker that held slots has died.
    #[cfg(feature = "proxy")]
    pub fn set_occupancy(&mut self, occupancy: Occupancy) {
        self.occupancy = occupancy;
    }

    /// Takes a free slot for the first waiter of this priority, unless one of a higher priority waits.
    #[inline]
    pub fn serve(&mut self, priority: Priority, settings: &Settings, now: Nanos) -> Option<Slot> {
        self.free_expired(now);
        let is_next = self.occupancy.queued_ahead_of(priority) == self.occupancy.queued[priority.rank()];
        if !is_next || self.free_slots(priority, settings) == 0 {
            return None;
        }
        self.dequeue(priority);
        self.occupancy.in_use = self.occupancy.in_use.saturating_add(1);
        Some(Slot::Held { was_queued: true })
    }

    /// Whether calls of a higher priority have joined a queue that was full.
    #[inline]
    pub fn is_overfull(&self, settings: &Settings) -> bool {
        settings.bulkhead.as_ref().is_some_and(|bulkhead| self.occupancy.all_queued() > bulkhead.places())
    }

    /// Takes a waiter of this priority out of the queue, if it is of the lowest there and others overfill it.
    pub fn displace(&mut self, priority: Priority, settings: &Settings) -> Option<Slot> {
        let queued = self.occupancy.all_queued();
        let is_lowest = self.occupancy.queued_ahead_of(priority) == queued;
        let is_outranked = self.occupancy.queued[priority.rank()] < queued;
        if !is_lowest || !is_outranked || !self.is_overfull(settings) {
            return None;
        }
        self.dequeue(priority);
        Some(Slot::Displaced)
    }

    /// Leaves the slot, if the attempt has one, to its work, which has timed out but not ended.
    pub fn keep_for_timed_out_work(&mut self, slot: &mut Slot, now: Nanos) -> Option<TimedOutSlot> {
        matches!(std::mem::take(slot), Slot::Held { .. }).then(|| self.timed_out.add(now))
    }

    pub fn release_timed_out(&mut self, slot: TimedOutSlot, now: Nanos) {
        let was_held = self.timed_out.remove(slot);
        self.give_back(was_held.into());
        self.free_expired(now);
    }

    #[inline]
    fn free_expired(&mut self, now: Nanos) {
        let expired = self.timed_out.expire(now);
        self.give_back(expired);
    }

    #[inline]
    fn give_back(&mut self, slots: u32) {
        self.occupancy.in_use = self.occupancy.in_use.saturating_sub(slots);
    }

    fn dequeue(&mut self, priority: Priority) {
        let queued = &mut self.occupancy.queued[priority.rank()];
        *queued = queued.saturating_sub(1);
    }

    fn keep_waiting(&self, gives_up_at: Nanos, request: &AdmissionRequest, cx: &Context<'_>) -> Objection {
        let last_moment = gives_up_at.min(self.late_starts.last_start(request, cx));
        if cx.now >= last_moment {
            return FULL;
        }
        // No timer frees the slot of work that timed out, so a waiter looks for itself. Work that times out
        // after this moment keeps its slot until after the next look.
        Objection::QueueUntil(last_moment.min(self.timed_out.next_expiry()).min(cx.now + KEPT_FOR))
    }
}

impl Part for Bulkhead {
    type Grant = Slot;

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        limits.until = limits.until.min(self.timed_out.next_expiry());
        if self.occupancy.all_queued() > 0 {
            return Skip::Ask;
        }
        let Some(settings) = &cx.settings.bulkhead else { return Skip::Admit };
        let limit = self.limit(settings);
        if self.occupancy.in_use >= limit && settings.places() == 0 {
            return Skip::Refuse { code: ErrorCode::BulkheadFull, opens_at: Nanos::NEVER };
        }
        // Over a limit that was lowered, a slot that is returned must not be taken again.
        if settings.adaptive.is_some() || self.occupancy.in_use > limit {
            return Skip::Ask;
        }
        limits.slots = Some(limit - self.occupancy.in_use);
        Skip::Admit
    }

    #[inline]
    fn fast_grant(granted: FastGrant) -> Slot {
        if granted.has_slot { Slot::Held { was_queued: false } } else { Slot::None }
    }

    fn absorb(&mut self, _epoch: u32, counts: &BatchedCounts, _cx: &mut Context<'_>) {
        self.occupancy.in_use =
            saturated(u64::from(self.occupancy.in_use).saturating_add_signed(counts.slots));
        self.late_starts.count_successes(saturated(counts.successes));
    }

    #[inline]
    fn admit(
        &mut self,
        slot: &mut Slot,
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        self.free_expired(cx.now);
        match *slot {
            Slot::None => {}
            Slot::Queued { gives_up_at, .. } => return Err(self.keep_waiting(gives_up_at, request, cx)),
            Slot::Displaced => return Err(FULL),
            Slot::Held { .. } if cx.settings.bulkhead.is_none() => self.release(slot, cx),
            Slot::Held { was_queued: true } if cx.now > self.late_starts.last_start(request, cx) => {
                return Err(FULL);
            }
            Slot::Held { .. } => return Ok(()),
        }
        let Some(settings) = &cx.settings.bulkhead else { return Ok(()) };
        let priority = request.priority;
        let ahead = self.occupancy.queued_ahead_of(priority);
        if ahead == 0 && self.free_slots(priority, cx.settings) > 0 {
            self.occupancy.in_use += 1;
            *slot = Slot::Held { was_queued: false };
            return Ok(());
        }
        // Waiters of a lower priority do not count: one of them is displaced if the queue is full.
        if request.patience != Patience::Any || ahead >= settings.places() || cx.settings.is_shadow() {
            return Err(FULL);
        }
        let gives_up_at = cx.now + settings.max_wait_duration.unwrap_or(Nanos::NEVER);
        self.occupancy.queued[priority.rank()] += 1;
        *slot = Slot::Queued { priority, gives_up_at };
        Err(self.keep_waiting(gives_up_at, request, cx))
    }

    #[inline]
    fn answer(&mut self, _slot: &mut Slot, report: &Report<'_>, cx: &mut Context<'_>) {
        if report.shows_latency
            && let Some(settings) = &cx.settings.bulkhead
            && let Some(range) = &settings.adaptive
        {
            let attempt = Observation {
                started: report.started,
                latency: report.duration,
                is_answered: report.verdict == Verdict::Success,
                in_use: self.occupancy.in_use,
            };
            self.adaptive.observe(range, self.limit(settings), attempt, cx.now);
        }
    }

    #[inline]
    fn record(&mut self, slot: &mut Slot, report: &Report<'_>, _cx: &mut Context<'_>) {
        self.late_starts.record(*slot == Slot::Held { was_queued: true }, report);
    }

    #[inline]
    fn release(&mut self, slot: &mut Slot, _cx: &mut Context<'_>) {
        match std::mem::take(slot) {
            Slot::Held { .. } => self.give_back(1),
            Slot::Queued { priority, .. } => self.dequeue(priority),
            Slot::None | Slot::Displaced => {}
        }
    }

    fn catch_up(&mut self, cx: &mut Context<'_>) {
        self.free_expired(cx.now);
    }

    fn describe(&self, snapshot: &mut Snapshot, settings: &Settings) {
        snapshot.concurrent_calls = self.occupancy.in_use;
        snapshot.queued_calls = self.occupancy.all_queued();
        if let Some(settings) = &settings.bulkhead {
            let limit = self.limit(settings);
            snapshot.max_allowed_concurrent_calls = Some(limit);
            snapshot.available_concurrent_calls = Some(limit.saturating_sub(self.occupancy.in_use));
        }
    }
}

impl SharedPart for Bulkhead {
    fn retention(&self, settings: &Settings, now: Nanos) -> Retention {
        let is_lowered = |bulkhead: &settings::Bulkhead| self.limit(bulkhead) < bulkhead.max_concurrent_calls;
        if self.occupancy.in_use > self.timed_out.expired_by(now) || self.occupancy.all_queued() > 0 {
            Retention::LIVE
        } else if self.occupancy.in_use == 0 && settings.bulkhead.as_ref().is_some_and(is_lowered) {
            Retention::HISTORY
        } else {
            Retention::NOTHING
        }
    }
}
