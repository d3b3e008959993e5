//! Permits in use, with the time at which each becomes free again.

use crate::base::time::Nanos;

/// A sliding window merges the permits of each sixteenth of its period into one entry. So it has at most 17
/// entries besides reservations, and frees a permit late by less than a sixteenth of the period.
const STEPS_PER_PERIOD: u64 = 16;
/// The fast path does not say when each call came, so its permits are freed later than they need be. A step
/// is left to it only after this many calls, which keeps light traffic exact.
const CALLS_BEFORE_BATCHING: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Entry {
    pub free_at: Nanos,
    pub permits: u64,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct PermitLog {
    /// The period that the entries were made for.
    pub(super) period: Nanos,
    /// In the order of `free_at`.
    pub(super) entries: Vec<Entry>,
    /// The time that the log has caught up to.
    pub(super) now: Nanos,
    /// Permits that were taken on the fast path since then, at times that are not known.
    batch: u64,
    /// The calls of the current step.
    #[serde(skip)]
    calls_in_step: u8,
}

impl PermitLog {
    pub(super) fn new(period: Nanos, now: Nanos) -> Self {
        Self { period, entries: Vec::new(), now, batch: 0, calls_in_step: 0 }
    }

    pub(super) fn takes_batches(&self) -> bool {
        self.calls_in_step >= CALLS_BEFORE_BATCHING
    }

    pub(super) fn add_batch(&mut self, permits: u64) {
        self.batch = self.batch.saturating_add(permits);
    }

    pub(super) fn catch_up(&mut self, now: Nanos) {
        if self.batch > 0 {
            let taken_by = now.min(self.steady_until() - Nanos(1));
            let batch = std::mem::take(&mut self.batch);
            self.add(batch, taken_by + self.period);
        }
        if self.calls_in_step > 0 && self.step_of(now + self.period) != self.step_of(self.now + self.period) {
            self.calls_in_step = 0;
        }
        self.now = now;
        let expired = self.entries.iter().take_while(|entry| entry.free_at <= now).count();
        self.entries.drain(..expired);
    }

    pub(super) fn all_free_at(&self) -> Nanos {
        let of_batch = if self.batch > 0 { self.steady_until() + self.period } else { Nanos::ZERO };
        self.entries.last().map_or(of_batch, |last| last.free_at.max(of_batch))
    }

    pub(super) fn total(&self) -> u64 {
        self.entries.iter().map(|entry| entry.permits).fold(0, u64::saturating_add)
    }

    /// The permits that become free after `from`, and by `until`.
    pub(super) fn freed_between(&self, from: Nanos, until: Nanos) -> u64 {
        let is_between = |entry: &&Entry| from < entry.free_at && entry.free_at <= until;
        self.entries.iter().filter(is_between).map(|entry| entry.permits).fold(0, u64::saturating_add)
    }

    /// The number of the step whose permits are merged with those that are free at `free_at`.
    fn step_of(&self, free_at: Nanos) -> u64 {
        free_at.0 / self.step().0
    }

    fn step(&self) -> Nanos {
        Nanos(self.period.0.div_ceil(STEPS_PER_PERIOD).max(1))
    }

    /// Until when no permit becomes free, and those that are taken go into one entry.
    pub(super) fn steady_until(&self) -> Nanos {
        let step_end =
            self.step().times(self.step_of(self.now + self.period).saturating_add(1)) - self.period;
        self.entries.first().map_or(step_end, |first| step_end.min(first.free_at))
    }

    pub(super) fn add(&mut self, permits: u64, free_at: Nanos) {
        if permits == 0 {
            return;
        }
        self.calls_in_step = self.calls_in_step.saturating_add(1);
        let step = self.step_of(free_at);
        let place = self.entries.partition_point(|entry| entry.free_at < self.step().times(step));
        if self.entries.get(place).is_some_and(|entry| self.step_of(entry.free_at) == step) {
            let entry = &mut self.entries[place];
            entry.permits = entry.permits.saturating_add(permits);
            entry.free_at = entry.free_at.max(free_at);
        } else {
            self.entries.insert(place, Entry { free_at, permits });
        }
    }

    /// Takes permits out of the entry that they were added to, which must not have expired. What that lacks was
    /// added later, when their cost was settled upwards.
    pub(super) fn remove(&mut self, mut permits: u64, free_at: Nanos) {
        for entry in self.entries.iter_mut().filter(|entry| entry.free_at >= free_at) {
            let removed = permits.min(entry.permits);
            entry.permits -= removed;
            permits -= removed;
        }
        self.entries.retain(|entry| entry.permits > 0);
    }

    /// Has each permit become free one new period after it was taken.
    pub(super) fn set_period(&mut self, period: Nanos) {
        let former = std::mem::replace(self, Self::new(period, self.now));
        for entry in former.entries {
            self.add(entry.permits, entry.free_at - former.period + period);
        }
        self.catch_up(former.now);
    }

    /// When a sliding window of `limit` permits has had room for `permits` more. A request for more than the
    /// limit is counted as several, one period apart, which is how a queue of calls will take them.
    pub(super) fn available_at(&self, limit: u64, permits: u64, now: Nanos) -> Nanos {
        if limit == 0 {
            return Nanos::NEVER;
        }
        let periods = permits.saturating_sub(1) / limit;
        let mut in_use = permits - periods * limit;
        // Nothing goes ahead of a reservation, so only the window that ends at the new permits can overflow.
        let mut time = self.entries.last().map_or(now, |last| now.max(last.free_at - self.period));
        for entry in self.entries.iter().rev() {
            in_use = in_use.saturating_add(entry.permits);
            if in_use > limit {
                time = time.max(entry.free_at);
                break;
            }
        }
        time + self.period.times(periods)
    }
}
