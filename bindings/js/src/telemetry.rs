//! Metrics for the exporters: the table once, and then a row of numbers for each policy name.

use tripline::telemetry::{FAMILIES, Family, Readings};
use tripline::{ValidSettings, Value};
use wasm_bindgen::prelude::*;

use crate::convert::{nanos, to_js};
use crate::engine::with_policy;
use crate::registry::Members;

/// The families with their series, in the order of a row.
#[wasm_bindgen(js_name = metricFamilies)]
pub fn metric_families() -> JsValue {
    to_js(&Value::List(FAMILIES.iter().map(describe).collect()))
}

fn describe(family: &Family) -> Value {
    let series = family.series.iter().map(|series| {
        let labels = family.label_of(series).map(|(label, value)| (label, value.into()));
        Value::map([("suffix", series.suffix().into()), ("labels", Value::map(labels))])
    });
    Value::map([
        ("name", family.name.into()),
        ("help", family.help.into()),
        ("type", family.kind.as_str().into()),
        ("series", Value::List(series.collect())),
    ])
}

/// Appends every series' value, or NaN where none of the name's `settings` has the part.
fn push_row(readings: &Readings, settings: &[ValidSettings], rows: &mut Vec<f64>) {
    for family in FAMILIES {
        let applies = settings.iter().any(|settings| family.applies_to(settings));
        for series in family.series {
            rows.push(if applies { series.read(readings) } else { f64::NAN });
        }
    }
}

/// A registry's rows, one after another. Their names are pushed to `names`.
#[wasm_bindgen(js_name = scrapeRegistry)]
pub fn scrape_registry(members: &Members, now: f64, names: &js_sys::Array) -> Vec<f64> {
    let mut rows = Vec::new();
    for (name, readings) in members.report(now).into_readings() {
        names.push(&name.into());
        push_row(&readings, std::slice::from_ref(readings.settings()), &mut rows);
    }
    rows
}

/// The row of policies that share a name, each at the time on its own clock.
#[wasm_bindgen(js_name = scrapePolicies)]
pub fn scrape_policies(ids: &[u32], times: &[f64]) -> Vec<f64> {
    let mut folded = None;
    let mut settings = Vec::new();
    for (id, now) in ids.iter().zip(times) {
        with_policy(*id, |policy| {
            settings.push(policy.settings().clone());
            folded.get_or_insert_with(|| Readings::new(policy.settings().clone())).add(policy, nanos(*now));
        });
    }
    let mut row = Vec::new();
    if let Some(readings) = &folded {
        push_row(readings, &settings, &mut row);
    }
    row
}
