//! `tripline schema`: the JSON Schema of tripline's own dialect, from the tables of keys.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tripline::Settings;
use tripline::config::MAX_POLICIES;
use tripline::settings::{
    Adaptive, Allowed, Budget, Bulkhead, CircuitBreaker, Fallback, Hedge, Key, Proxy, ProxyKey, RateLimiter,
    RequestHeader, Retry, TimeLimiter,
};

const DURATION: &str =
    r"^\s*\+?([0-9]+(\.[0-9]+)?|([0-9]+(\.[0-9]+)?\s*[A-Za-z]+\s*)+|[Pp][0-9.DdTtHhMmSs]+)\s*$";

/// Runs the subcommand.
pub fn run() -> anyhow::Result<()> {
    let mut policy = properties(Settings::KEYS, Settings::DOCS, &Value::Null)?;
    let preset = json!({ "description": "A starting point that written keys override." });
    policy.insert("preset".into(), either(preset, values(&Settings::PRESET)?));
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
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&schema)?)?)
}

/// What a part's keys mean, and their effective values when none is written.
fn about(part: &str) -> anyhow::Result<(&'static [&'static str], Value)> {
    let all = Settings::new()
        .circuit_breaker(CircuitBreaker::new())
        .retry(Retry::new().budget(Budget::new()))
        .time_limiter(TimeLimiter::new())
        .bulkhead(Bulkhead::new().adaptive(Adaptive::new()))
        .rate_limiter(RateLimiter::new())
        .hedge(Hedge::new())
        .fallback(Fallback::new())
        .proxy(Proxy::new());
    let all = serde_json::to_value(all.validate()?.to_value())?;
    let (docs, defaults) = match part {
        "circuitBreaker" => (CircuitBreaker::DOCS, &all[part]),
        "retry" => (Retry::DOCS, &all[part]),
        "budget" => (Budget::DOCS, &all["retry"][part]),
        "timeLimiter" => (TimeLimiter::DOCS, &all[part]),
        "bulkhead" => (Bulkhead::DOCS, &all[part]),
        "adaptive" => (Adaptive::DOCS, &all["bulkhead"][part]),
        "rateLimiter" => (RateLimiter::DOCS, &all[part]),
        "hedge" => (Hedge::DOCS, &all[part]),
        "fallback" => (Fallback::DOCS, &all[part]),
        "proxy" => (Proxy::DOCS, &all[part]),
        "key" => (ProxyKey::DOCS, &Value::Null),
        "priority" | "cost" => (RequestHeader::DOCS, &Value::Null),
        _ => anyhow::bail!("the part {part} is missing from the schema"),
    };
    Ok((docs, defaults.clone()))
}

fn properties(keys: &[Key], docs: &[&str], defaults: &Value) -> anyhow::Result<Map<String, Value>> {
    let property = |(key, doc): (&Key, &&str)| {
        let mut schema = json!({ "description": doc.trim() });
        if let Some(default) = defaults.get(key.name).filter(|_| !matches!(key.allowed, Allowed::Part(_))) {
            schema["default"] = default.clone();
        }
        let mut schema = either(schema, values(key)?);
        if let ("key", Some(choices)) = (key.name, schema["anyOf"].as_array_mut()) {
            choices.push(json!({ "const": ProxyKey::CLIENT_ADDRESS }));
        }
        Ok((key.name.to_owned(), schema))
    };
    keys.iter().zip(docs).map(property).collect()
}

/// Any value may be a placeholder instead, or `null` to unset it.
fn either(mut schema: Value, values: Value) -> Value {
    schema["anyOf"] = json!([values, { "$ref": "#/definitions/placeholder" }, { "type": "null" }]);
    schema
}

fn values(key: &Key) -> anyhow::Result<Value> {
    Ok(match key.allowed {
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
            let (docs, defaults) = about(key.name)?;
            let properties = properties(keys, docs, &defaults)?;
            json!({ "type": ["object", "boolean"], "properties": properties, "additionalProperties": false })
        }
    })
}
