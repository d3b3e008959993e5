//! Settings of the part that injects faults.

use super::schema::Allowed::{self, Duration, Percentage, Whole};
use super::schema::{Rules, part};
use crate::base::time::Nanos;

part! {
    /// Injects faults, to show how the policy and its callers cope.
    Chaos {
        /// The percentage of attempts that fail in place of running.
        "errorRate" error_rate: f64 = 0.0, Percentage, f64;
        /// The HTTP status that those attempts fail with.
        "status" status: u32 = 503, Whole(400, 599), u32;
        /// The percentage of attempts whose work begins late.
        "delayRate" delay_rate: f64 = 0.0, Percentage, f64;
        /// How long those attempts are delayed. The delay uses up their timeout.
        "delay" delay: Nanos = Nanos::from_secs(1), Duration(Nanos::ZERO), duration;
    }
}

impl Rules for Chaos {}
