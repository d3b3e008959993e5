//! `tripline schema`: the JSON Schema of tripline's own dialect, from the tables of keys.

use serde_json::{Map, Value, json};
use tripline::config::MAX_POLICIES;
use tripline::settings::{Allowed, Key, ProxyKey};
use tripline::{Settings, ValidSettings};

const DURATION: &str =
    r"^\s*\+?([0-9]+(\.[0-9]+)?|([0-9]+(\.[0-9]+)?\s*[A-Za-z]+\s*)+|[Pp][0-9.DdTtHhMmSs]+)\s*$";

/// Runs the subcommand.
pub fn run() -> anyhow::Result<()> {
    let mut policy = properties(&[Settings::KEYS, &[Settings::PRESET]].concat(), &[]);
    policy.insert("extends".into(), json!({ "description": "The policy to start from.", "type": "string" }));
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "tripline config",
        "type": "object",
        "properties": {
            "policies": {
                "description": "Policies by name. The one named default serves every name that is not declared.",
                "type": "object",
                "maxProperties": MAX_POLICIES,
                "additionalProperties": { "$ref": "#/definitions/policy" },
            },
        },
        "definitions": {
            "policy": { "type": "object", "properties": policy, "additionalProperties": false },
            "placeholder": { "type": "string", "pattern": r"\$\{.+\}" },
        },
    });
    Ok(crate::system::print(&format!("{schema:#}\n"))?)
}

/// The effective values of the part at `path`, when it is turned on and none of its keys is written.
fn defaults(path: &[&str]) -> Option<Value> {
    let written = match path {
        // Alone, it would show every part that it tunes as off.
        ["selfTuning"] => json!({ "preset": "standard" }),
        _ => path.iter().rev().fold(json!({}), |inner, key| json!({ *key: inner })),
    };
    let settings = ValidSettings::read(&serde_json::from_value(written).ok()?).ok()?;
    json!(settings.to_value()).pointer(&format!("/{}", path.join("/"))).cloned()
}

/// The schemas of the keys of the part at `path`.
fn properties(keys: &[Key], path: &[&str]) -> Map<String, Value> {
    let defaults = defaults(path).unwrap_or_default();
    let property = |key: &Key| {
        let mut schema = json!({ "description": key.doc.trim() });
        if let Some(default) = defaults.get(key.name)
            && !matches!(key.allowed, Allowed::Part(_))
        {
            schema["default"] = default.clone();
        }
        let mut schema = either(schema, values(key, path));
        if let ("key", Some(choices)) = (key.name, schema["anyOf"].as_array_mut()) {
            choices.push(json!({ "const": ProxyKey::CLIENT_ADDRESS }));
        }
        (key.name.to_owned(), schema)
    };
    keys.iter().map(property).collect()
}

/// Any value may be a placeholder instead, or `null` to unset it.
fn either(mut schema: Value, values: Value) -> Value {
    schema["anyOf"] = json!([values, { "$ref": "#/definitions/placeholder" }, { "type": "null" }]);
    schema
}

fn values(key: &Key, path: &[&str]) -> Value {
    match key.allowed {
        Allowed::Flag => json!({ "type": "boolean" }),
        Allowed::Whole(min, max) => json!({ "type": "integer", "minimum": min, "maximum": max }),
        Allowed::Positive(max) => json!({ "type": "number", "exclusiveMinimum": 0, "maximum": max }),
        Allowed::Percentage => json!({ "type": "number", "minimum": 0, "maximum": 100 }),
        Allowed::Fraction => json!({ "type": "number", "minimum": 0, "exclusiveMaximum": 1 }),
        Allowed::Duration(min) => {
            json!({ "type": ["string", "number"], "pattern": DURATION, "minimum": min.as_millis_f64() })
        }
        Allowed::OneOf(words) => json!({ "enum": words }),
        Allowed::Statuses => json!({
            "type": ["array", "string", "integer"],
            "items": { "type": ["integer", "string"], "minimum": 100, "maximum": 599, "pattern": "^[1-5]([xX]{2}|[0-9]{2})$" },
        }),
        Allowed::Names => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
        Allowed::Text | Allowed::HeaderValue => json!({ "type": "string" }),
        Allowed::Headers => {
            json!({ "type": "object", "additionalProperties": { "type": ["string", "number", "boolean"] } })
        }
        Allowed::Part(keys) => {
            let properties = properties(keys, &[path, &[key.name]].concat());
            json!({ "type": ["object", "boolean"], "properties": properties, "additionalProperties": false })
        }
    }
}
