//! The metrics and the health of a registry.
//!
//! Only live policies are read. Packed ones have left their totals and their breakers' states with their name,
//! so a scrape takes as long with a million keys as with ten thousand.

use indexmap::IndexMap;

use super::{Member, Registry};
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::config::Config;
use crate::telemetry::{Readings, health};

/// The readings of each declared or used name, with its keys folded together.
#[derive(Clone, Debug)]
pub struct Report(IndexMap<String, Readings>);

impl Report {
    /// The report of a registry that has no policy yet. [`Registry::add_to`] adds those of each shard.
    pub fn new(config: &Config) -> Self {
        let fresh =
            config.policies().map(|(name, settings)| (name.to_owned(), Readings::new(settings.clone())));
        Self(fresh.collect())
    }

    /// The health document, in the shape of Spring Boot's.
    pub fn health(&self) -> Value {
        health(self.0.iter().map(|(name, readings)| (name.as_str(), readings)))
    }

    /// The names with their readings, the declared ones first.
    pub fn into_readings(self) -> Vec<(String, Readings)> {
        self.0.into_iter().collect()
    }
}

impl<H: Member> Registry<H> {
    /// The report of a registry that is not sharded.
    pub fn report(&self, now: Nanos) -> Report {
        let mut report = Report::new(&self.config);
        self.add_to(&mut report, now);
        report
    }

    /// Folds this shard's policies into a report.
    pub fn add_to(&self, Report(by_name): &mut Report, now: Nanos) {
        for name in self.names.iter().filter(|name| !name.is_removed) {
            let readings =
                by_name.entry(name.text.to_string()).or_insert_with(|| Readings::new(name.settings.clone()));
            readings.add_packed(&name.packed_breakers, now);
            if let Some(totals) = &name.totals {
                readings.add_counters(totals);
            }
        }
        for (name, live) in self.table.live() {
            if let Some(readings) = by_name.get_mut(&*self.names[name].text) {
                live.member.with_policy(|policy| readings.add(policy, now));
            }
        }
    }
}
