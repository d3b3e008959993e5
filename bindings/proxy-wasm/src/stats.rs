//! A policy's metrics as Envoy stats.
//!
//! A stat has no labels, so they are written into its name, `METRIC.LABEL=VALUE;.name=POLICY;`, and the
//! bootstrap's `stats_tags` take them out again.

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType as StatType;
use tripline::Settings;
use tripline::telemetry::{FAMILIES, MetricType, NAME_LABEL, Readings, Series};

/// Shows the memory of the largest VM, which no metric of Envoy's own covers.
pub fn publish_memory() {
    thread_local! {
        static GAUGE: u32 = define(StatType::Gauge, "tripline_vm_memory_bytes");
    }
    let gauge = GAUGE.with(|id| *id);
    let bytes = crate::host::memory_bytes();
    if hostcalls::get_metric(gauge).is_ok_and(|largest| largest < bytes) {
        let _ = hostcalls::record_metric(gauge, bytes);
    }
}

/// Counts a request that no policy covers.
pub fn count_unmatched() {
    let _ = hostcalls::increment_metric(unmatched_counter(), 1);
}

/// Asking for it makes it show, as 0.
pub fn unmatched_counter() -> u32 {
    thread_local! {
        static COUNTER: u32 = define(StatType::Counter, "tripline_unmatched_requests_total");
    }
    COUNTER.with(|id| *id)
}

fn define(kind: StatType, name: &str) -> u32 {
    hostcalls::define_metric(kind, name).unwrap_or(0)
}

/// The name of a policy's stat. No tag's pattern matches a line break.
fn stat_name(metric: &str, policy: &str) -> String {
    format!("{metric}.{NAME_LABEL}={};", policy.replace('\n', "\\n"))
}

/// How many keys a policy's table holds.
pub struct KeyGauge(u32);

impl KeyGauge {
    pub fn define(policy: &str) -> Self {
        Self(define(StatType::Gauge, &stat_name("tripline_keys", policy)))
    }

    pub fn set(&self, count: u32) {
        let _ = hostcalls::record_metric(self.0, count.into());
    }
}

#[derive(Default)]
pub struct Stats {
    counters: Vec<(u32, &'static Series)>,
    gauges: Vec<(u32, &'static Series)>,
}

impl Stats {
    pub fn define(policy: &str, settings: &Settings) -> Self {
        let mut stats = Self::default();
        for family in FAMILIES.iter().filter(|family| family.applies_to(settings)) {
            let (kind, list) = match family.kind {
                MetricType::Gauge => (StatType::Gauge, &mut stats.gauges),
                _ => (StatType::Counter, &mut stats.counters),
            };
            list.extend(family.series.iter().map(|series| {
                let label = family.label_of(series).map(|(key, value)| format!(".{key}={value};"));
                let metric = family.integer_name(series) + &label.unwrap_or_default();
                (define(kind, &stat_name(&metric, policy)), series)
            }));
        }
        stats
    }

    /// Adds the counts of `readings` to those of all workers.
    pub fn add_counters(&self, readings: &Readings) {
        for (id, series) in &self.counters {
            if let amount @ 1.. = series.read_integer(readings) as i64 {
                let _ = hostcalls::increment_metric(*id, amount);
            }
        }
    }

    /// Envoy cannot delete a stat, and a gauge that kept its last value would keep an alert firing.
    pub fn zero_gauges(&self) {
        for (id, _) in &self.gauges {
            let _ = hostcalls::record_metric(*id, 0);
        }
    }

    pub fn set_gauges(&self, readings: &Readings) {
        for (id, series) in &self.gauges {
            let _ = hostcalls::record_metric(*id, series.read_integer(readings));
        }
    }
}
