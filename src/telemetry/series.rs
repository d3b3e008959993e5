//! What a metric is, and how its value is read.

use super::Readings;
use super::readings::Gauge;
use crate::base::counters::Counter;
use crate::base::state::State;
use crate::base::words::words;
use crate::settings::Settings;

words! {
    /// A family's type, in Prometheus's words.
    MetricType {
        /// A total that only grows.
        Counter = "counter",
        /// A reading that goes up and down.
        Gauge = "gauge",
        /// A `_count` and a `_sum`, without quantiles.
        Summary = "summary",
        /// Cumulative `_bucket`s, a `_count` and a `_sum`.
        Histogram = "histogram",
    }
}

/// The series that share a name, a type and a help text.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    /// The Prometheus name.
    pub name: &'static str,
    /// One sentence on what it measures.
    pub help: &'static str,
    /// Its type.
    pub kind: MetricType,
    /// The label that tells its series apart, or `""` if it has only one.
    pub label: &'static str,
    /// Its series, for each policy name.
    pub series: &'static [Series],
    pub(super) needs: fn(&Settings) -> bool,
}

impl Family {
    /// Whether a policy with these settings has the part that this family measures.
    pub fn applies_to(&self, settings: &Settings) -> bool {
        (self.needs)(settings)
    }

    /// The label that a series has besides the policy's name, with its value.
    pub fn label_of(&self, series: &Series) -> Option<(&'static str, &'static str)> {
        (!series.label_value.is_empty()).then_some((self.label, series.label_value))
    }

    /// The name that goes with [`Series::read_integer`]. Where the integer has another unit, it has another
    /// name too, and a Prometheus recording rule converts it to the family's.
    pub fn integer_name(&self, series: &Series) -> String {
        let own = self.name.trim_start_matches("resilience4j_").trim_start_matches("tripline_");
        match series.source {
            Source::Seconds(_) | Source::CallSeconds => {
                format!("tripline_{}_microseconds_total", own.trim_end_matches("_seconds"))
            }
            Source::Rate(_) => format!("tripline_{own}_shifted_basis_points"),
            Source::Balance => "tripline_ratelimiter_free_permissions".to_owned(),
            _ => format!("{}{}", self.name, series.suffix()),
        }
    }
}

/// One number of a [`Family`].
#[derive(Clone, Copy, Debug)]
pub struct Series {
    pub(super) label_value: &'static str,
    pub(super) source: Source,
}

/// Where a series gets its value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Total(Counter),
    /// The first total without the second, which is a part of it.
    Difference(Counter, Counter),
    /// A summary's count.
    Count(Counter),
    /// A summary's sum, from a total in microseconds.
    Seconds(Counter),
    /// The calls up to and including this bucket.
    Bucket(u8),
    CallCount,
    CallSeconds,
    InState(State),
    Reading(Gauge),
    /// A percentage, or -1 while there are too few calls.
    Rate(Gauge),
    /// The rate limiter's permits that are left, less those that are booked from later periods.
    Balance,
}

impl Series {
    /// What follows the family's name: `_bucket`, `_count`, `_sum` or nothing.
    pub fn suffix(&self) -> &'static str {
        match self.source {
            Source::Bucket(_) => "_bucket",
            Source::Count(_) | Source::CallCount => "_count",
            Source::Seconds(_) | Source::CallSeconds => "_sum",
            _ => "",
        }
    }

    /// The value.
    pub fn read(&self, readings: &Readings) -> f64 {
        match self.source {
            Source::Seconds(_) | Source::CallSeconds => self.read_integer(readings) as f64 / 1e6,
            Source::Rate(gauge) => readings.gauge(gauge),
            Source::Balance => readings.balance(),
            _ => self.read_integer(readings) as f64,
        }
    }

    /// The value for a host that has only unsigned integers, under [`Family::integer_name`].
    ///
    /// Times are microseconds. A rate is `(percent + 1) * 100`, so 0 stands for "too few calls". The rate
    /// limiter's balance stops at 0, and `waiting_threads` has the permits that are booked beyond that.
    pub fn read_integer(&self, readings: &Readings) -> u64 {
        let counters = &readings.counters;
        match self.source {
            Source::Total(counter) | Source::Count(counter) | Source::Seconds(counter) => counters[counter],
            Source::Difference(whole, part) => counters[whole].wrapping_sub(counters[part]),
            Source::Bucket(last) => {
                let counts = counters.durations.counts.iter().take(usize::from(last) + 1);
                counts.fold(0, |sum, count| sum.wrapping_add(*count))
            }
            Source::CallCount => counters.durations.count(),
            Source::CallSeconds => counters.durations.total_micros,
            Source::InState(state) => (readings.state() == state).into(),
            Source::Reading(gauge) => readings.gauge(gauge) as u64,
            Source::Rate(gauge) => ((readings.gauge(gauge) + 1.0) * 100.0 + 0.5) as u64,
            Source::Balance => readings.gauge(Gauge::Permits) as u64,
        }
    }
}
