//! Exports metrics to the `metrics` crate, under the names that every tripline host uses.
//!
//! Calls never touch the recorder. Publish just before it is scraped, or on a timer if it pushes:
//!
//! ```
//! use metrics_exporter_prometheus::PrometheusBuilder;
//! use tripline_native::metrics::Publisher;
//! use tripline_native::{Policy, settings::Preset};
//!
//! let prometheus = PrometheusBuilder::new().install_recorder()?;
//! let policy = Policy::new("users", Preset::Standard)?;
//! let publisher = Publisher::new();
//!
//! // In the handler of /metrics. For a registry, it is `publisher.publish(|| registry.readings())`.
//! publisher.publish(|| [(policy.name(), policy.readings())]);
//! assert!(prometheus.render().contains(r#"resilience4j_circuitbreaker_state{name="users",state="closed"} 1"#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use metrics::{KeyName, Label, SharedString, counter, describe_counter, describe_gauge, gauge};
use tripline::telemetry::{FAMILIES, Family, MetricType, NAME_LABEL, Readings, Series};

/// Copies policies' readings to the current recorder.
#[derive(Debug, Default)]
pub struct Publisher {
    /// Each policy name with each family that it had the last time, as an index.
    published: Mutex<HashSet<(Arc<str>, usize)>>,
}

impl Publisher {
    /// A publisher that has published nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Publishes what `read` gives: each policy name once, with its readings. Scrapes take turns, so that
    /// older readings never replace newer ones.
    ///
    /// A recorder cannot forget a series, so the gauges of a policy or a part that is gone are set to 0.
    pub fn publish<Name, All>(&self, read: impl FnOnce() -> All)
    where
        Name: AsRef<str>,
        All: IntoIterator<Item = (Name, Readings)>,
    {
        let mut published = self.published.lock().unwrap_or_else(PoisonError::into_inner);
        let mut gone = std::mem::take(&mut *published);
        let policies: Vec<(Arc<str>, _)> =
            read().into_iter().map(|(name, readings)| (name.as_ref().into(), readings)).collect();

        for (index, family) in FAMILIES.iter().enumerate() {
            let instruments = family.series.iter().map(|series| Instrument::describe(family, series));
            let instruments: Vec<_> = instruments.collect();
            for (name, readings) in policies.iter().filter(|(_, it)| family.applies_to(it.settings())) {
                instruments.iter().for_each(|instrument| instrument.set(name, Some(readings)));
                gone.remove(&(name.clone(), index));
                published.insert((name.clone(), index));
            }
        }
        for (name, index) in gone {
            let family = &FAMILIES[index];
            if family.kind == MetricType::Gauge {
                family.series.iter().for_each(|series| Instrument::describe(family, series).set(&name, None));
            }
        }
    }
}

/// A series as a counter or a gauge. The crate's histograms must be told of each call singly, which would
/// cost a scrape as much as all the calls since the last, so buckets and counts are counters too.
struct Instrument {
    name: KeyName,
    label: Option<Label>,
    series: &'static Series,
    is_counter: bool,
}

impl Instrument {
    fn describe(family: &Family, series: &'static Series) -> Self {
        let name = KeyName::from(Arc::<str>::from(format!("{}{}", family.name, series.suffix())));
        // The crate's counters are whole numbers, which a sum of seconds is not.
        let is_counter = family.kind != MetricType::Gauge && series.suffix() != "_sum";
        if is_counter {
            describe_counter!(name.clone(), family.help);
        } else {
            describe_gauge!(name.clone(), family.help);
        }
        let label = family.label_of(series).map(|(key, value)| Label::from_static_parts(key, value));
        Self { name, label, series, is_counter }
    }

    fn set(&self, policy: &Arc<str>, readings: Option<&Readings>) {
        let policy = Label::new(NAME_LABEL, SharedString::from(policy.clone()));
        let labels: Vec<_> = [policy].into_iter().chain(self.label.clone()).collect();
        if self.is_counter {
            counter!(self.name.clone(), labels)
                .absolute(readings.map_or(0, |it| self.series.read_integer(it)));
        } else {
            gauge!(self.name.clone(), labels).set(readings.map_or(0.0, |it| self.series.read(it)));
        }
    }
}
