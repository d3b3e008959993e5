//! Logs with one JSON object a line, as Envoy, nginx, pino and Caddy write them.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::cells::Unit;
use super::collector::Collector;
use super::fields::{Field, Heading, Record};

/// Bounds the caches below, whatever a log's keys and ids are.
const MAX_REMEMBERED: usize = 100_000;

struct Found<'a> {
    heading: Heading,
    depth: usize,
    text: Cow<'a, str>,
}

#[derive(Default)]
pub struct JsonLines {
    headings: HashMap<String, Option<Heading>>,
    /// Fastify logs a request's method in one line and its status in another, under one `reqId`.
    methods_by_request: HashMap<String, String>,
}

impl JsonLines {
    pub fn read(&mut self, number: u64, line: &str, collector: &mut Collector) -> Result<()> {
        let object: Map<String, Value> = match serde_json::from_str(line).context("it is not valid JSON") {
            Ok(object) => object,
            Err(error) => return collector.add(number, Err(error)),
        };
        let mut found = Vec::new();
        self.find_fields(&object, 0, &mut found);
        found.sort_by_key(|it| (it.heading.rank, it.depth));
        let all = |field| found.iter().filter(move |it| it.heading.field == field);

        let request_id = object.get("reqId").map(Value::to_string);
        let mut method = all(Field::Method).next().map(|it| it.text.to_string());
        let [Some(time), latency, Some(status)] = Field::REQUIRED.map(|field| all(field).next()) else {
            if let Some((id, method)) = request_id.zip(method)
                && self.methods_by_request.len() < MAX_REMEMBERED
            {
                self.methods_by_request.insert(id, method);
            }
            collector.skip_other_line(number);
            return Ok(());
        };
        if let Some(earlier) = request_id.and_then(|id| self.methods_by_request.remove(&id)) {
            method = Some(earlier);
        }

        // A logging library stamps a line when it is written, which is when the call has ended.
        let is_from_logger = object.contains_key("level");
        if is_from_logger && latency.is_none() {
            collector.skip_other_line(number);
            return Ok(());
        }
        let is_caddy =
            object.get("logger").and_then(Value::as_str).is_some_and(|it| it.starts_with("http.log"));
        let record = Record {
            time: &time.text,
            time_unit: time.heading.unit,
            is_end_time: time.heading.is_end_time || (is_from_logger && !object.contains_key("start_time")),
            latency: latency.map(|it| &*it.text),
            latency_unit: latency.and_then(|it| it.heading.unit).or(is_caddy.then_some(Unit::SECONDS)),
            status: &status.text,
            method: method.as_deref().unwrap_or_default(),
            upstreams: all(Field::Upstream).map(|it| &*it.text).collect(),
            ..Record::default()
        };
        collector.add(number, Ok(record))
    }

    /// Looks in nested objects too, such as pino's `res: { statusCode }`.
    fn find_fields<'a>(&mut self, object: &'a Map<String, Value>, depth: usize, found: &mut Vec<Found<'a>>) {
        for (key, value) in object {
            let text = match value {
                Value::String(text) => Cow::Borrowed(text.as_str()),
                Value::Number(number) => Cow::Owned(number.to_string()),
                Value::Null => Cow::Borrowed("-"),
                // What a client sends, and what an error holds, must not pass for a field.
                Value::Object(inner)
                    if !["headers", "query", "params", "body", "err"].contains(&key.as_str()) =>
                {
                    self.find_fields(inner, depth + 1, found);
                    continue;
                }
                _ => continue,
            };
            found.extend(self.heading(key).map(|heading| Found { heading, depth, text }));
        }
    }

    fn heading(&mut self, key: &str) -> Option<Heading> {
        if let Some(heading) = self.headings.get(key) {
            return *heading;
        }
        let heading = Heading::of(key).or_else(|| Heading::of(key.rsplit_once('.')?.1));
        if self.headings.len() < MAX_REMEMBERED {
            self.headings.insert(key.to_owned(), heading);
        }
        heading
    }
}
