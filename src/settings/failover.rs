//! Settings of a fail-over across several targets.

use super::Status;
use super::schema::Allowed::{self, OneOf, Statuses};
use super::schema::{Rules, part};
use crate::base::words::words;

words! {
    /// Which target gets a call first.
    TargetOrder {
        /// The first in the list that is well.
        Listed = "listed",
        /// The better of two random ones, by latency and calls in flight.
        Fastest = "fastest",
    }
}

part! {
    /// How a fail-over chooses among its targets. A policy on its own ignores these.
    Failover {
        /// Which target gets a call first.
        "order" order: TargetOrder = TargetOrder::Listed, OneOf(TargetOrder::WORDS), TargetOrder;
        /// The statuses that show a problem with one target, such as a refused key. The call moves on to another.
        "onStatuses" on_statuses: Vec<Status> = vec![401.into(), 402.into()], Statuses, [Status];
    }
}

impl Rules for Failover {}
