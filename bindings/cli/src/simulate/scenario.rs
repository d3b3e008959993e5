//! A scenario: the traffic and the upstream, and how they change over time.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tripline::config::{Format, parse_tree};
use tripline::settings::parse_duration;
use tripline::{Nanos, OneLine, Value};

use crate::system;

const BUILT_IN: [(&str, &str); 13] = [
    ("outage", include_str!("scenarios/outage.yaml")),
    ("random-errors", include_str!("scenarios/random-errors.yaml")),
    ("hung-attempts", include_str!("scenarios/hung-attempts.yaml")),
    ("slow-down", include_str!("scenarios/slow-down.yaml")),
    ("overload", include_str!("scenarios/overload.yaml")),
    ("flapping", include_str!("scenarios/flapping.yaml")),
    ("rate-limited", include_str!("scenarios/rate-limited.yaml")),
    ("half-capacity", include_str!("scenarios/half-capacity.yaml")),
    ("slow-tail", include_str!("scenarios/slow-tail.yaml")),
    ("target-dead", include_str!("scenarios/target-dead.yaml")),
    ("target-hung", include_str!("scenarios/target-hung.yaml")),
    ("target-rate-limited", include_str!("scenarios/target-rate-limited.yaml")),
    ("target-slow", include_str!("scenarios/target-slow.yaml")),
];
const MAX_TARGETS: usize = 32;
const MAX_COUNT: f64 = 1_000_000.0;
const MAX_DURATION: Nanos = Nanos::from_secs(366 * 86_400);

/// The traffic and the upstream at one time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conditions {
    /// Calls a second, which arrive independently of each other and of the answers.
    pub rate: f64,
    pub workers: usize,
    pub queue: usize,
    /// The mean time for which an attempt holds a worker.
    pub latency: Nanos,
    /// The standard deviation of that time's logarithm.
    pub spread: f64,
    pub slow_share: f64,
    pub slow_latency: Nanos,
    pub error_share: f64,
    /// The share of attempts that are never answered. They need no worker.
    pub hang_share: f64,
    /// How long a 429 or a 503 takes. Neither needs a worker.
    pub error_latency: Nanos,
    pub gateway_timeout: Option<Nanos>,
    pub quota: Option<usize>,
    pub quota_period: Nanos,
}

impl Conditions {
    const DEFAULT: Self = Self {
        rate: 100.0,
        workers: 20,
        queue: 1_000,
        latency: Nanos::from_millis(50),
        spread: 0.25,
        slow_share: 0.0,
        slow_latency: Nanos::from_secs(1),
        error_share: 0.0,
        hang_share: 0.0,
        error_latency: Nanos::from_millis(5),
        gateway_timeout: None,
        quota: None,
        quota_period: Nanos::from_secs(1),
    };

    /// The most attempts a second that the upstream can serve for long.
    pub fn capacity(&self) -> f64 {
        let mean =
            seconds(self.latency) * (1.0 - self.slow_share) + seconds(self.slow_latency) * self.slow_share;
        let allowed = self.quota.map_or(f64::INFINITY, |quota| quota as f64 / seconds(self.quota_period));
        allowed.min(self.workers as f64 / mean)
    }

    fn set(&mut self, key: &str, value: &Value, other_keys: &str) -> Result<()> {
        let is_off = matches!(value, Value::Null | Value::Bool(false));
        match key {
            "rate" => self.rate = number(value, MAX_COUNT)?,
            "workers" => self.workers = count(value, 1)?,
            "queue" => self.queue = count(value, 0)?,
            "latency" => self.latency = duration(value)?,
            "spread" => self.spread = number(value, 3.0)?,
            "slowRate" => self.slow_share = share(value)?,
            "slowLatency" => self.slow_latency = duration(value)?,
            "errorRate" => self.error_share = share(value)?,
            "hangRate" => self.hang_share = share(value)?,
            "errorLatency" => self.error_latency = duration(value)?,
            "gatewayTimeout" => self.gateway_timeout = (!is_off).then(|| duration(value)).transpose()?,
            "quota" => self.quota = (!is_off).then(|| count(value, 0)).transpose()?,
            "quotaPeriod" => self.quota_period = duration(value)?,
            _ => bail!(
                "unknown key; the keys here are {other_keys}, rate, workers, queue, latency, spread, slowRate, \
                 slowLatency, errorRate, hangRate, errorLatency, gatewayTimeout, quota, quotaPeriod"
            ),
        }
        Ok(())
    }
}

/// Conditions, and the time from which they hold.
#[derive(Clone, Debug)]
pub struct Stage {
    pub at: Nanos,
    /// Those of each target, or of the only upstream. All have the same `rate`.
    pub conditions: Vec<Conditions>,
}

#[derive(Debug)]
pub struct Scenario {
    pub description: String,
    pub duration: Nanos,
    /// The names of a fail-over's targets, in their listed order. Empty if there is one upstream.
    pub targets: Vec<String>,
    /// In order of time, the first at zero.
    pub stages: Vec<Stage>,
}

impl Scenario {
    /// A built-in scenario, or else the file of that name.
    pub fn find(name: &str) -> Result<Self> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
            return Self::parse(text.as_bytes());
        }
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        let path = Path::new(name);
        ensure!(system::file_size(path).is_ok(), "{name} is neither a file nor a built-in scenario: {names}");
        let bytes = system::read_config(path).with_context(|| format!("cannot read {name}"))?;
        Self::parse(&bytes).with_context(|| name.to_owned())
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let tree = parse_tree(bytes, Format::Yaml).map_err(|error| anyhow!(error.without_subject()))?;
        let [document] = list(&tree)? else { bail!("a scenario file must hold one document") };
        let mut description = String::new();
        let mut length = Nanos::from_secs(120);
        let mut changes = &[][..];
        let mut targets = Vec::new();
        let mut conditions = Conditions::DEFAULT;
        for (key, value) in entries(document)? {
            match key.as_str() {
                "description" => text(value).map(|written| description = written.to_owned()),
                "duration" => duration(value).map(|written| length = written),
                "changes" => list(value).map(|written| changes = written),
                "targets" => target_names(value).map(|written| targets = written),
                _ => conditions.set(key, value, "description, duration, targets, changes"),
            }
            .with_context(|| OneLine(key).to_string())?;
        }

        let mut last = Stage { at: Nanos::ZERO, conditions: vec![conditions; targets.len().max(1)] };
        let mut stages = vec![last.clone()];
        for (index, change) in changes.iter().enumerate() {
            last = last.changed(change, &targets, length).with_context(|| format!("change {}", index + 1))?;
            // Changes to several targets may happen at one time.
            stages.pop_if(|stage| stage.at == last.at);
            stages.push(last.clone());
        }
        Ok(Self { description, duration: length, targets, stages })
    }

    /// Ends the scenario sooner, or lets its last conditions go on.
    pub fn set_duration(&mut self, duration: Nanos) {
        self.duration = duration;
        self.stages.retain(|stage| stage.at < duration);
    }

    /// From the first change to the one that restores the first conditions for good, or else to the end.
    pub fn incident(&self) -> Option<Range<Nanos>> {
        let is_unusual = |stage: &Stage| stage.conditions != self.stages[0].conditions;
        let start = self.stages.iter().find(|stage| is_unusual(stage))?.at;
        let restored = self.stages.get(self.stages.iter().rposition(is_unusual)? + 1);
        Some(start..restored.map_or(self.duration, |stage| stage.at))
    }

    /// The mean time between calls when the traffic is heaviest.
    pub fn gap(&self) -> Nanos {
        Nanos((1e9 / self.stages.iter().map(Stage::rate).fold(0.0, f64::max)) as u64)
    }

    /// The attempts that the upstream can serve in a span of time.
    pub fn capacity_in(&self, span: &Range<Nanos>) -> f64 {
        let ends = self.stages.iter().skip(1).map(|stage| stage.at).chain([Nanos::NEVER]);
        let served = |(stage, end): (&Stage, Nanos)| {
            let capacity: f64 = stage.conditions.iter().map(Conditions::capacity).sum();
            capacity * seconds(end.min(span.end) - stage.at.max(span.start))
        };
        self.stages.iter().zip(ends).map(served).sum()
    }
}

impl Stage {
    pub fn rate(&self) -> f64 {
        self.conditions[0].rate
    }

    fn changed(mut self, change: &Value, targets: &[String], end: Nanos) -> Result<Self> {
        let entries = entries(change)?;
        let at = duration(change.get("at").context("it needs a time, such as `at: 30s`")?).context("at")?;
        ensure!(at >= self.at, "at: got {at}, but it must be later than the change before, at {}", self.at);
        ensure!(at < end, "at: got {at}, but the scenario's duration is {end}");
        self.at = at;
        let mut affected = &mut self.conditions[..];
        if let Some(name) = change.get("target") {
            let index = targets.iter().position(|target| Value::from(target.as_str()) == *name);
            let index =
                index.with_context(|| format!("target: got {name}, but `targets` has no such name"))?;
            ensure!(
                change.get("rate").is_none(),
                "rate: it is the callers', so a change to a target cannot set it"
            );
            affected = &mut affected[index..=index];
        }
        for (key, value) in entries.iter().filter(|(key, _)| key != "at" && key != "target") {
            for conditions in affected.iter_mut() {
                conditions.set(key, value, "at, target").with_context(|| OneLine(key).to_string())?;
            }
        }
        Ok(self)
    }
}

pub fn seconds(span: Nanos) -> f64 {
    span.0 as f64 / 1e9
}

fn entries(value: &Value) -> Result<&[(String, Value)]> {
    let Value::Map(entries) = value else { bail!("got {value}, but it must be a map") };
    Ok(entries)
}

fn text(value: &Value) -> Result<&str> {
    let Value::Text(text) = value else { bail!("got {value}, but it must be text") };
    Ok(text)
}

fn list(value: &Value) -> Result<&[Value]> {
    match value {
        Value::List(items) => Ok(items),
        Value::Null => Ok(&[]),
        _ => bail!("got {value}, but it must be a list"),
    }
}

fn target_names(value: &Value) -> Result<Vec<String>> {
    let written = list(value)?;
    ensure!((2..=MAX_TARGETS).contains(&written.len()), "it must list from 2 to {MAX_TARGETS} names");
    let mut names = Vec::new();
    for item in written {
        let name = text(item)?.to_owned();
        ensure!(!names.contains(&name), "{item} is listed twice");
        names.push(name);
    }
    Ok(names)
}

fn as_number(value: &Value) -> Option<f64> {
    match value {
        Value::Number(number) => Some(*number),
        Value::Text(text) => text.trim().parse().ok(),
        _ => None,
    }
}

fn number(value: &Value, max: f64) -> Result<f64> {
    let number = as_number(value).filter(|number| (0.0..=max).contains(number));
    number.with_context(|| format!("got {value}, but it must be a number from 0 to {max}"))
}

fn count(value: &Value, min: u8) -> Result<usize> {
    let count = as_number(value).filter(|n| n.fract() == 0.0 && (f64::from(min)..=MAX_COUNT).contains(n));
    Ok(count
        .with_context(|| format!("got {value}, but it must be a whole number from {min} to {MAX_COUNT}"))?
        as usize)
}

/// Reads a percentage, which needs its sign only where it could be taken for a share.
fn share(value: &Value) -> Result<f64> {
    let bare = if let Value::Text(text) = value { &text.trim_end_matches('%').into() } else { value };
    let percent = number(bare, 100.0)?;
    ensure!(
        bare != value || percent == 0.0 || percent > 1.0,
        "got {value}, which may be a percentage or a share of 1; write it with its sign, as in 50%"
    );
    Ok(percent / 100.0)
}

pub fn duration(value: &Value) -> Result<Nanos> {
    let duration = match value {
        Value::Number(millis) => Some(Nanos::from_millis_f64(*millis)),
        Value::Text(text) => parse_duration(text),
        _ => None,
    };
    duration.filter(|duration| (Nanos(1_000)..=MAX_DURATION).contains(duration)).with_context(|| {
        format!("got {value}, but it must be a duration from 1us to 366d, such as \"50ms\" or \"2m\"")
    })
}
