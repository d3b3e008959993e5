//! Failures that are too few to open the breaker, kept by each thread until the core is next asked.
//!
//! A window holds the last calls, so each failure notes how many successes came before it. The core hears of
//! them in that order, and decides as if it had heard at once.

use std::sync::OnceLock;

use tripline::Nanos;

use crate::sync::{Mutex, lock, seat};

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// On all stripes, since they were opened.
    pub successes_before: u64,
    pub duration: Nanos,
}

#[derive(Default)]
struct Log {
    /// How many entries it may hold; 0 unless the stripes are open.
    limit: usize,
    entries: Vec<Entry>,
}

#[derive(Default)]
#[repr(align(128))]
struct Apart(Mutex<Log>);

/// A log for each stripe, from the policy's first failure on.
#[derive(Default)]
pub(crate) struct Failures(OnceLock<Box<[Apart]>>);

impl Failures {
    /// Shares out room for `tolerance` failures. The stripes must be open.
    pub fn open(&self, tolerance: usize) {
        let logs = self.0.get_or_init(|| (0..seat::count()).map(|_| Apart::default()).collect());
        let own = seat::current() & (logs.len() - 1);
        for (index, Apart(log)) in logs.iter().enumerate() {
            lock(log).limit = tolerance / logs.len() + if index == own { tolerance % logs.len() } else { 0 };
        }
    }

    /// Whether there has ever been room for a failure.
    pub fn has_logs(&self) -> bool {
        self.0.get().is_some()
    }

    /// If there is room, notes what `entry` gives. The stripes stay open while that runs.
    pub fn note(&self, entry: impl FnOnce() -> Option<Entry>) -> Option<Entry> {
        let logs = self.0.get()?;
        let mut log = lock(&logs[seat::current() & (logs.len() - 1)].0);
        let entry = (log.entries.len() < log.limit).then(entry)??;
        log.entries.push(entry);
        Some(entry)
    }

    /// Takes back the room and gives the entries in order. The stripes must still be open.
    pub fn shut(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for Apart(log) in self.0.get().into_iter().flatten() {
            let mut log = lock(log);
            log.limit = 0;
            entries.append(&mut log.entries);
        }
        entries.sort_by_key(|entry| entry.successes_before);
        entries
    }
}
