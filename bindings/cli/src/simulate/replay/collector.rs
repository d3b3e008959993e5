//! Turns records into calls, and keeps count of every line that does not become one.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use tripline::OneLine;

use super::cells::{self, Ambiguous, Clock, Numbers, Unit};
use super::fields::Record;
use super::{METHODS, POST, Row};
use crate::simulate::tables::grouped;

/// 16 bytes each, so that they fit in the memory of wasm too.
const MAX_CALLS: usize = 50_000_000;
const MAX_LINES_SHOWN: usize = 5;
const MAX_UPSTREAMS_SHOWN: usize = 10;
/// What a call takes if the log does not say.
const ASSUMED_LATENCY_MICROS: u32 = 50_000;

/// The lines of one kind: how many there are, and where the first few stand.
#[derive(Default)]
struct LineCount {
    count: u64,
    first_lines: Vec<u64>,
}

impl LineCount {
    fn add(&mut self, line: u64) {
        self.count += 1;
        if self.first_lines.len() < MAX_LINES_SHOWN {
            self.first_lines.push(line);
        }
    }

    /// Such as `2 lines (line 7, 9)`; `None` if there is none.
    fn describe(&self) -> Option<String> {
        let numbers: Vec<_> = self.first_lines.iter().map(u64::to_string).collect();
        let more = if self.count > numbers.len() as u64 { ", ..." } else { "" };
        let noun = if self.count == 1 { "line" } else { "lines" };
        (self.count > 0)
            .then(|| format!("{} {noun} ({noun} {}{more})", grouped(self.count), numbers.join(", ")))
    }
}

/// The calls of a file, in the file's order.
pub struct Collected {
    pub rows: Vec<Row>,
    /// How the file was read.
    pub notes: Vec<String>,
    /// What was left out by no choice of the user's.
    pub warnings: Vec<String>,
    pub has_numeric_times: bool,
}

#[derive(Default)]
pub struct Collector {
    pub numbers: Numbers,
    wanted_upstream: Option<String>,
    clock: Clock,
    rows: Vec<Row>,
    latency_unit: Option<Unit>,
    has_time_unit: bool,
    has_methods: bool,
    upstreams: BTreeSet<String>,
    other_upstreams: u64,
    other_lines: LineCount,
    not_proxied: LineCount,
    without_latency: LineCount,
    unknown_methods: LineCount,
    unreadable: LineCount,
    first_problem: Option<String>,
}

impl Collector {
    pub fn new(wanted_upstream: Option<&str>) -> Self {
        Self { wanted_upstream: wanted_upstream.map(str::to_owned), ..Self::default() }
    }

    /// Counts a line that records no call, such as a server's own message.
    pub fn skip_other_line(&mut self, line: u64) {
        self.other_lines.add(line);
    }

    /// Adds a line's call, or counts the line as unreadable. Only an ambiguous value ends the reading.
    pub fn add(&mut self, line: u64, record: Result<Record<'_>>) -> Result<()> {
        match record.and_then(|record| self.add_call(line, &record)) {
            Err(error) if error.is::<Ambiguous>() => return Err(error.context(format!("line {line}"))),
            Err(error) => {
                self.unreadable.add(line);
                self.first_problem.get_or_insert_with(|| format!("line {line}: {error:#}"));
            }
            Ok(()) => {}
        }
        ensure!(self.rows.len() <= MAX_CALLS, "the file is past the limit of 50,000,000 calls");
        Ok(())
    }

    fn add_call(&mut self, line: u64, record: &Record<'_>) -> Result<()> {
        let place = |field: &str, text: &str| format!("the {field} \"{}\"", OneLine(text));
        let mut read_time = |text| {
            self.clock
                .read(text, record.date, record.time_unit, &self.numbers)
                .with_context(|| place("time", text))
        };
        let time = read_time(record.time)?;
        let end_time = record.end_time.map(read_time).transpose()?;
        if !self.is_wanted(record) {
            self.other_upstreams += 1;
            return Ok(());
        }
        if record.status == "-" {
            self.not_proxied.add(line);
            return Ok(());
        }

        let status = cells::status(record.status).with_context(|| place("status", record.status))?;
        let unit = record.latency_unit.unwrap_or(Unit::MILLISECONDS);
        let method = method_index(record.method);
        let mut row = Row {
            time,
            latency_micros: ASSUMED_LATENCY_MICROS,
            status,
            method: method.unwrap_or(POST),
            is_end_time: record.is_end_time,
        };
        match record.latency {
            Some(text) => {
                match cells::latency(text, unit, &self.numbers).with_context(|| place("latency", text))? {
                    Some(micros) => row.latency_micros = micros,
                    // A proxy logs no latency for a failure in which the upstream never answered.
                    None if row.has_failed() => {
                        row.latency_micros =
                            end_time.and_then(|end| end.saturating_sub(time).try_into().ok()).unwrap_or(0);
                    }
                    None => {
                        self.not_proxied.add(line);
                        return Ok(());
                    }
                }
            }
            None => self.without_latency.add(line),
        }
        if method.is_none() {
            self.unknown_methods.add(line);
        }
        if record.latency.is_some() {
            self.latency_unit.get_or_insert(unit);
        }
        self.has_time_unit |= record.time_unit.is_some();
        self.has_methods |= !record.method.is_empty();
        self.rows.push(row);
        Ok(())
    }

    /// Whether the call went to the wanted upstream. It also notes which upstreams the file has.
    fn is_wanted(&mut self, record: &Record<'_>) -> bool {
        let mut names = record.upstreams.iter().map(|name| name.trim_end_matches(','));
        if let Some(name) = names.clone().find(|name| !["", "-"].contains(name))
            && self.upstreams.len() <= MAX_UPSTREAMS_SHOWN
            && !self.upstreams.contains(name)
        {
            self.upstreams.insert(name.to_owned());
        }
        self.wanted_upstream.as_ref().is_none_or(|wanted| names.any(|name| is_upstream(name, wanted)))
    }

    /// `if_empty` is the error for a file in which no line looked like a call.
    pub fn finish(self, if_empty: &str) -> Result<Collected> {
        let problem = self.first_problem.as_deref().unwrap_or_default();
        let understood = self.rows.len() as u64 + self.other_upstreams + self.not_proxied.count;
        if let Some(lines) = self.unreadable.describe()
            && self.unreadable.count >= understood
        {
            bail!("{problem}; in all, {lines} could not be read, and only {} could", grouped(understood));
        }
        if self.rows.is_empty() {
            match (&self.wanted_upstream, self.not_proxied.describe()) {
                (_, Some(lines)) => {
                    bail!("no call reached an upstream: {lines} have no latency or no status")
                }
                (Some(wanted), _) if self.other_upstreams > 0 => {
                    bail!(
                        "no call went to the upstream \"{}\"; the file names {}",
                        OneLine(wanted),
                        self.upstream_list()
                    )
                }
                _ => bail!("{if_empty}"),
            }
        }
        ensure!(
            self.has_time_unit || self.clock.unit().is_none() || !may_be_days(&self.rows),
            "the times are ambiguous, as they may be seconds or a spreadsheet's days; save them as \
             2025-03-14 09:26:53.5, or name the column time_s"
        );

        let warnings = [
            self.unreadable
                .describe()
                .map(|lines| format!("skipped {lines} that could not be read; {problem}")),
            self.other_lines.describe().map(|lines| format!("skipped {lines} with no record of a call")),
            self.not_proxied
                .describe()
                .map(|lines| format!("skipped {lines} whose call reached no upstream")),
            self.without_latency.describe().map(|lines| {
                format!("assumed a latency of 50ms for {lines} that had none; in nginx, log $request_time")
            }),
            self.unknown_methods
                .describe()
                .map(|lines| format!("took the unknown method of {lines} for a POST, which is not retried")),
        ];
        Ok(Collected {
            notes: self.notes(),
            warnings: warnings.into_iter().flatten().collect(),
            has_numeric_times: self.clock.unit().is_some(),
            rows: self.rows,
        })
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        notes.extend(self.clock.unit().map(|unit| format!("Times are read as {}.", unit.name)));
        notes.extend(self.latency_unit.map(|unit| format!("Latencies are read as {}.", unit.name)));
        if !self.has_methods {
            notes.push("The file has no methods, so every call is a GET and may be retried.".to_owned());
        }
        if self.wanted_upstream.is_some() {
            notes.push(format!(
                "Calls to other upstreams, which are left out: {}.",
                grouped(self.other_upstreams)
            ));
        } else if self.upstreams.len() > 1 {
            notes.push(format!(
                "The calls go to several upstreams, of which --upstream picks one: {}.",
                self.upstream_list()
            ));
        }
        notes
    }

    fn upstream_list(&self) -> String {
        let shown = self.upstreams.iter().take(MAX_UPSTREAMS_SHOWN).map(|name| OneLine(name).to_string());
        let list = shown.collect::<Vec<_>>().join(", ");
        match self.upstreams.len() {
            0 => "no upstream".to_owned(),
            1..=MAX_UPSTREAMS_SHOWN => list,
            _ => list + " and more",
        }
    }
}

/// Whether `wanted` is the name, an item of its list, or either of those without the port.
fn is_upstream(name: &str, wanted: &str) -> bool {
    let mut candidates = [name].into_iter().chain(name.split([',', ' ', '|']));
    candidates.any(|it| it == wanted || it.rsplit_once(':').is_some_and(|(host, _)| host == wanted))
}

/// The index in [`METHODS`]. A call without a method is a GET.
fn method_index(text: &str) -> Option<u8> {
    let method = text.split(' ').next().filter(|method| !method.is_empty()).unwrap_or("GET");
    METHODS.iter().position(|known| known.eq_ignore_ascii_case(method)).map(|index| index as u8)
}

/// Whether bare times look like a spreadsheet's dates of this century, or its times of day.
fn may_be_days(rows: &[Row]) -> bool {
    let seconds = || rows.iter().map(|row| row.time as f64 / 1e6);
    let first = seconds().fold(f64::MAX, f64::min);
    let last = seconds().fold(f64::MIN, f64::max);
    let is_in_a_day = first > 0.0 && last < 1.0 && last - first < rows.len() as f64 * 1e-3;
    rows.len() > 1 && (is_in_a_day || (first >= 36_526.0 && last < 73_051.0))
}
