//! What is due, in order of virtual time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use tripline::Nanos;

slotmap::new_key_type! {
    /// Identifies a call. The id of one that has ended finds no later one.
    pub struct CallId;
}

/// An attempt on its way to the upstream and back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    pub call: CallId,
    pub attempt: u32,
    /// The index of the upstream that it went to.
    pub target: u8,
}

#[derive(Clone, Copy, Debug)]
pub enum Due {
    /// A call asked to be polled.
    Wake(CallId),
    /// A worker has finished, and answers 200.
    Served(Job),
    /// Any other answer. With no status the connection failed; a `retry_after` of 0 seconds is no header.
    Reply { job: Job, status: Option<u16>, retry_after: u32 },
    /// The scenario's next conditions begin.
    Change,
    /// A step of the timeline ends.
    Sample,
}

struct Entry(Nanos, Due);

/// The earliest entry is the greatest, which is the one that a `BinaryHeap` gives first.
impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Entry {}

#[derive(Default)]
pub struct Agenda(BinaryHeap<Entry>);

impl Agenda {
    pub fn add(&mut self, at: Nanos, due: Due) {
        self.0.push(Entry(at, due));
    }

    /// The next entry, unless it is later than `limit`.
    pub fn next_until(&mut self, limit: Nanos) -> Option<(Nanos, Due)> {
        if self.0.peek()?.0 > limit {
            return None;
        }
        self.0.pop().map(|Entry(at, due)| (at, due))
    }
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: Nanos,
    pub method: &'static str,
}

/// The callers and the upstream, between which a policy stands.
pub trait World {
    /// The next call; `None` after the last.
    fn next_arrival(&mut self) -> Option<Arrival>;

    /// Takes an attempt, and gives the time by which it is answered, or `NEVER` if that is not yet known.
    fn send(&mut self, job: Job, now: Nanos, agenda: &mut Agenda) -> Nanos;

    /// Takes a [`Due::Served`] that it added.
    fn free_worker(&mut self, _job: Job, _now: Nanos, _agenda: &mut Agenda) {}

    /// Puts the conditions of `now` in force: at the start, and at each [`Due::Change`] that it added.
    fn change(&mut self, _now: Nanos, _agenda: &mut Agenda) {}
}
