//! A time in which this process did not run, and could not read the answers that arrived.

use crate::base::time::Nanos;

/// A timer that is late by less than this shows an ordinary scheduler.
const SHORTEST: Nanos = Nanos::from_millis(20);
/// The most time that attempts get after a stall, to have their answers read.
const LONGEST_GRACE: Nanos = Nanos::from_millis(250);

/// The latest stall that matters. It may have begun earlier than `from`: a host learns of it from a late timer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stall {
    from: Nanos,
    until: Nanos,
}

impl Stall {
    /// Takes a late timer. Many timers are late after one stall, and the latest of them shows most of it.
    pub fn note(&mut self, from: Nanos, until: Nanos) {
        let length = until - from;
        if length >= SHORTEST && (length > self.length() || !self.is_recent(until)) {
            *self = Self { from, until };
        }
    }

    fn length(&self) -> Nanos {
        self.until - self.from
    }

    fn grace(&self) -> Nanos {
        self.length().min(LONGEST_GRACE)
    }

    /// Until when to put off a timeout that falls due at `time`.
    pub fn put_off(&self, time: Nanos) -> Nanos {
        if time >= self.from { time.max(self.until + self.grace()) } else { time }
    }

    /// Whether an attempt that ends at `now` may have ended then because of the stall.
    pub fn is_recent(&self, now: Nanos) -> bool {
        now <= self.until + self.grace().times(2)
    }

    /// How much of the stall fell after `started`.
    #[inline]
    pub fn overlap(&self, started: Nanos) -> Nanos {
        self.until - self.from.max(started)
    }

    pub fn ended_at(&self) -> Nanos {
        self.until
    }
}
