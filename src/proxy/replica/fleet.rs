//! A replica in a fleet, where one worker speaks for all of a proxy's.

use serde::{Deserialize, Serialize};

use super::{Input, Replica};
use crate::base::counters::{Counter, Counters};
use crate::fleet::Fleet;
use crate::proxy::store::{Store, change_entry};

/// The attempts of all workers. A fleet leaves a breaker closed whose own attempts succeed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    successes: u64,
    failures: u64,
}

impl Replica {
    /// From now on, [`take_readings`](Self::take_readings) adds this worker's attempts to the totals in `entry`,
    /// for the worker that [visits](Self::visit).
    pub fn join_fleet(&mut self, entry: String) {
        self.totals_entry = Some(entry);
    }

    /// Shows the policy to a fleet, as [`Fleet::visit`] does.
    pub fn visit(&mut self, store: &mut impl Store, fleet: &mut Fleet, name: &str) {
        let totals = self.add_to_totals(store, &Counters::default());
        let own_counters = std::mem::take(&mut self.policy.counters);
        self.policy.counters.add(Counter::SuccessfulAttempts, totals.successes);
        self.policy.counters.add(Counter::FailedAttempts, totals.failures);

        let saved = fleet.save_links(name, &self.policy);
        self.update(store, Input::Other, |transaction| {
            fleet.restore_links(&saved);
            fleet.visit(name, None, transaction.policy, transaction.now);
        });
        self.policy.counters = own_counters;
    }

    /// Gives the new totals.
    pub(super) fn add_to_totals(&self, store: &mut impl Store, counters: &Counters) -> Totals {
        let Some(entry) = &self.totals_entry else { return Totals::default() };
        change_entry(store, entry, |totals: &mut Totals| {
            totals.successes += counters[Counter::SuccessfulAttempts];
            totals.failures += counters[Counter::FailedAttempts];
            *totals
        })
    }
}
