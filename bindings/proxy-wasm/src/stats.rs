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
        static GAUGE: u32 = hostcalls::define_metric(StatType::Gauge, "tripline_vm_memory_bytes").unwrap_or(0);
    }
    let (gauge, bytes) = (GAUGE.with(|id| *id), crate::host::memory_bytes());
    if hostcalls::get_metric(gauge).is_ok_and(|largest| largest < bytes) {
        let _ = hostcalls::record_metric(gauge, bytes);
    }
}

#[derive(Default)]
pub struct Stats {
    counters: Vec<(u32, &'static Series)>,
    gauges: Vec<(u32, &'static Series)>,
}

impl Stats {
    pub fn define(policy: &str, settings: &Settings) -> Self {
        // No tag's pattern matches a line break.
        let (mut stats, policy) = (Self::default(), policy.replace('\n', "\\n"));
        for family in FAMILIES.iter().filter(|family| family.applies_to(settings)) {
            let (kind, list) = match family.kind {
                MetricType::Gauge => (StatType::Gauge, &mut stats.gauges),
                _ => (StatType::Counter, &mut stats.counters),
            };
            list.extend(family.series.iter().filter_map(|series| {
                let label = family.label_of(series).map(|(key, value)| format!(".{key}={value};"));
                let (metric, label) = (family.integer_name(series), label.unwrap_or_default());
                let id = hostcalls::define_metric(kind, &format!("{metric}{label}.{NAME_LABEL}={policy};"));
                Some((id.ok()?, series))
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

    pub fn set_gauges(&self, readings: &Readings) {
        for (id, series) in &self.gauges {
            let _ = hostcalls::record_metric(*id, series.read_integer(readings));
        }
    }
}
