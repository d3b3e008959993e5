//! The fleet's clock, by which every instance begins its periods at the same moment.
//!
//! The store keeps it, so it outlasts the instances and needs no wall clocks that agree. Its key holds the
//! reading at the moment that it was written, and the key's time to live shows how long ago that was.

use super::wire::parse_number;
use crate::base::time::Nanos;

/// How long the key lives. The instance that finds it gone writes it again from its own reading.
pub(super) const KEY_LIFETIME: Nanos = Nanos::from_secs(30 * 24 * 3_600);
/// The store rounds to milliseconds twice.
const PRECISION: Nanos = Nanos::from_millis(2);

#[derive(Debug, Default)]
pub(super) struct FleetClock {
    /// A reading of the fleet's clock, and the local time at which it was true.
    reading: Option<(Nanos, Nanos)>,
    /// When the store was asked for a reading that has yet to come.
    asked_at: Option<Nanos>,
    /// Whether the key was last found to hold no reading.
    pub is_corrupt: bool,
    /// Whether the store gave a usable reading when it was last asked.
    pub is_confirmed: bool,
}

impl FleetClock {
    /// `None` until the store has first answered.
    pub fn time(&self, now: Nanos) -> Option<Nanos> {
        self.reading.map(|(time, read_at)| time + (now - read_at) - (read_at - now))
    }

    pub fn note_question(&mut self, now: Nanos) {
        self.asked_at = Some(now);
        self.is_confirmed = false;
    }

    /// Takes the replies to a round's first commands, if those asked for the clock.
    pub fn read(&mut self, replies: &[String], now: Nanos) {
        let (Some(asked_at), [_, written, time_to_live, _]) = (self.asked_at.take(), replies) else { return };
        let millis = |reply: &String| parse_number(reply.as_bytes()).map(Nanos::from_millis);
        let (Some(written), Some(time_to_live)) = (millis(written), millis(time_to_live)) else {
            self.is_corrupt = true;
            return;
        };
        self.is_corrupt = false;
        self.is_confirmed = true;

        // The store read the key at some moment of the round trip. A clock within that span is left alone.
        let earliest = written + (KEY_LIFETIME - time_to_live);
        let round_trip = now - asked_at;
        let agrees = |time: Nanos| earliest <= time + PRECISION && time <= earliest + round_trip + PRECISION;
        if !self.time(now).is_some_and(agrees) {
            self.reading = Some((earliest + Nanos(round_trip.0 / 2), now));
        }
    }
}
