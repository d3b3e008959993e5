//! The filter's own config. It is written short, since the filter has the limits of any config file.

use anyhow::Context;
use serde_json::json;
use tripline::config::{Format, parse_tree};
use tripline::proxy::FilterConfig;
use tripline::settings::Preset;
use tripline::{Settings, ValidSettings, Value};

use super::Policies;

/// JSON that the filter, which takes it for YAML, reads as these very policies. Each has a line of its own.
pub fn config_text(policies: &Policies<'_>, fleet: Option<serde_json::Value>) -> anyhow::Result<String> {
    // The placeholders are already filled in, so what still looks like one is text. A name has none.
    let entry = |(name, settings): (&&str, &&ValidSettings)| {
        format!(" {}:{}", json!(name), shortest_json(settings).replace("${", r"\\${"))
    };
    let entries: Vec<_> = policies.iter().map(entry).collect();
    let fleet = fleet.map(|fleet| format!(r#""fleet":{fleet},"#)).unwrap_or_default();
    let mut text = String::new();
    for c in format!("{{{fleet}\"policies\":{{\n{}}}}}", entries.join(",\n")).chars() {
        match c {
            // YAML takes these only as escapes, or for line breaks.
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => {
                text += &format!(r"\u{:04x}", u32::from(c));
            }
            _ => text.push(c),
        }
    }
    let tree = parse_tree(text.as_bytes(), Format::Yaml).with_context(|| {
        format!(
            "the filter would refuse its config, which is {} bytes with what each policy inherits written out; \
             spread the routes over several Envoys",
            text.len()
        )
    })?;
    FilterConfig::read(&tree).context("the filter would refuse its config")?;
    Ok(text)
}

/// The settings as their differences from the defaults or from the standard preset, whichever is shorter.
fn shortest_json(settings: &ValidSettings) -> String {
    let whole = settings.to_value();
    let presets = [None, Some(Preset::Standard)].into_iter();
    // One key can change the default of another, so only a tree that reads back the same will do.
    let is_same = |tree: &Value| ValidSettings::read(tree).is_ok_and(|read| read == *settings);
    let trees = presets.filter_map(|preset| written_over(preset, &whole)).filter(is_same);
    let texts = trees.map(|tree| json!(tree).to_string());
    texts.min_by_key(String::len).unwrap_or_else(|| json!(whole).to_string())
}

/// What `whole` changes in a preset, or without one in the defaults.
fn written_over(preset: Option<Preset>, whole: &Value) -> Option<Value> {
    let start = preset.map_or_else(Settings::new, Settings::from);
    let given = start.to_value();
    let turned_on = Value::map(entries(whole).map(|(name, _)| (name, Value::Bool(true))));
    let base = start.merged(&turned_on).and_then(Settings::validate).ok()?.to_value();

    let mut tree = Vec::from_iter(preset.map(|preset| (Settings::PRESET.name, preset.as_str().into())));
    for (name, base) in entries(&base) {
        match whole.get(name) {
            None => tree.push((name, Value::Bool(false))),
            Some(part) if part == base && given.get(name).is_some() => {}
            Some(part) => {
                let changed = entries(part).filter(|(key, value)| base.get(key) != Some(value));
                tree.push((name, Value::map(changed.map(|(key, value)| (key, value.clone())))));
            }
        }
    }
    Some(Value::map(tree))
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = if let Value::Map(entries) = map { entries.as_slice() } else { &[] };
    entries.iter().map(|(key, value)| (key.as_str(), value))
}
