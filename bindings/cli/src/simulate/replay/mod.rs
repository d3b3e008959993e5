//! Recorded calls as a world: each arrives when it did, and is answered as it was.
//!
//! The recording does not say what a retry, a hedge or a delayed attempt would have met. It gets the answer of
//! the next recorded call, which shows the upstream as it was at that time. Load changes no answer.

mod access_log;
mod cells;
mod collector;
mod fields;
mod json;
mod lines;
mod sheet;

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use tripline::Nanos;

use super::agenda::{Agenda, Arrival, Due, Job, World};
use collector::{Collected, Collector};
use json::JsonLines;
use lines::Lines;
use sheet::Header;

/// An incident is where at least half of this many calls in a row fail.
const INCIDENT_WINDOW: usize = 10;

const METHODS: [&str; 9] = ["POST", "GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE", "PATCH"];
/// Its index in [`METHODS`].
const POST: u8 = 0;

#[derive(Clone, Copy)]
struct Row {
    /// In microseconds, from the first call once the rows are sorted.
    time: i64,
    latency_micros: u32,
    /// 0 if the connection failed.
    status: u16,
    /// An index in [`METHODS`].
    method: u8,
    /// Whether the log gave the time at which the call ended.
    is_end_time: bool,
}

impl Row {
    fn at(&self) -> Nanos {
        Nanos(self.time.unsigned_abs()).times(1_000)
    }

    fn has_failed(&self) -> bool {
        matches!(self.status, 0 | 408 | 429 | 500..)
    }
}

pub struct Recording {
    /// How the file was read.
    pub notes: Vec<String>,
    /// What was left out or assumed.
    pub warnings: Vec<String>,
    /// In order of time, and never empty.
    rows: Vec<Row>,
}

impl Recording {
    /// With an `upstream`, only the calls that went to it are kept.
    pub fn read(path: &Path, upstream: Option<&str>) -> Result<Self> {
        const MAX_MICROS: i64 = 366 * 86_400 * 1_000_000;
        let Collected { mut rows, mut notes, warnings, has_numeric_times } = collect(path, upstream)?;
        // Exports often put the newest first.
        if rows.first().map(|row| row.time) > rows.last().map(|row| row.time) {
            rows.reverse();
        }
        rows.sort_by_key(|row| row.time);
        let has_one_time = rows.len() > 1 && rows[0].time == rows[rows.len() - 1].time;
        ensure!(
            !(has_one_time && has_numeric_times),
            "every call has the same time; was the column saved rounded?"
        );
        if let Some(unit) = spread_rounded_times(&mut rows) {
            notes.push(format!(
                "The times are whole {unit}s, so the calls of each {unit} are spread evenly over it."
            ));
        }
        for row in rows.iter_mut().filter(|row| row.is_end_time) {
            row.time = row.time.saturating_sub(row.latency_micros.into());
        }
        rows.sort_by_key(|row| row.time);

        let start = rows[0].time;
        rows.iter_mut().for_each(|row| row.time = row.time.saturating_sub(start));
        let length = rows[rows.len() - 1].time;
        ensure!(
            length <= MAX_MICROS,
            "the times span more than the limit of 366 days; are they in one unit?"
        );
        Ok(Self { notes, warnings, rows })
    }

    /// The mean time between distinct times.
    pub fn gap(&self) -> Nanos {
        let gaps = self.rows.windows(2).filter(|pair| pair[0].time != pair[1].time).count();
        Nanos(self.last_arrival().0 / (gaps as u64).max(1)).max(Nanos(1_000))
    }

    /// Up to when one more call would have come.
    pub fn duration(&self) -> Nanos {
        self.last_arrival() + self.gap()
    }

    fn last_arrival(&self) -> Nanos {
        self.rows.last().map_or(Nanos::ZERO, Row::at)
    }

    /// From the first failure of the first bad stretch to the call after the last failure of the last.
    pub fn incident(&self) -> Option<Range<Nanos>> {
        let size = INCIDENT_WINDOW.min(self.rows.len());
        let is_bad = |rows: &[Row]| rows.iter().filter(|row| row.has_failed()).count() * 2 >= size;
        let first = self.rows.windows(size).position(is_bad)?;
        let last = self.rows.windows(size).rposition(is_bad)?;
        let start = self.rows[first..].iter().find(|row| row.has_failed())?.at();
        let after = self.rows.get(self.rows[..last + size].iter().rposition(Row::has_failed)? + 1);
        Some(start..after.map_or(self.duration(), Row::at))
    }

    pub fn replay(&self) -> impl World {
        Replay { rows: &self.rows, announced: 0 }
    }
}

fn collect(path: &Path, upstream: Option<&str>) -> Result<Collected> {
    let mut collector = Collector::new(upstream);
    let if_empty = match sheet::find_header(path)? {
        Header::Whole(layout) => {
            layout.read(path, &mut collector)?;
            return collector.finish("there are no calls below the header");
        }
        Header::Lacking(field) => format!("the header lacks a column named one of {}", field.examples()),
        Header::None => "found no header and no log line: it must be a CSV file with a row such as \
                         `time,latency,status`, JSON lines with such keys, or an access log of nginx, Envoy or \
                         an AWS load balancer"
            .to_owned(),
    };
    let mut lines = Lines::open(path)?;
    let mut json = JsonLines::default();
    while let Some(line) = lines.next()? {
        let line = line.trim();
        let is_array = lines.number == 1 && (line == "[" || line.starts_with("[{"));
        ensure!(!is_array, "it is one JSON array; write an object to each line, as `jq -c '.[]'` does");
        if line.starts_with('{') {
            json.read(lines.number, line, &mut collector)?;
        } else if let Some(record) = access_log::record(line) {
            collector.add(lines.number, record)?;
        } else if !line.is_empty() {
            collector.skip_other_line(lines.number);
        }
    }
    collector.finish(&if_empty)
}

/// Spreads the calls of each second evenly over it, if the times have no finer digits. Otherwise they would
/// arrive as one burst a second. Gives the unit that the times were rounded to.
fn spread_rounded_times(rows: &mut [Row]) -> Option<&'static str> {
    const SECOND: i64 = 1_000_000;
    let all_are_multiples = |step: i64| rows.iter().all(|row| row.time % step == 0);
    if !all_are_multiples(SECOND) || !rows.windows(2).any(|pair| pair[0].time == pair[1].time) {
        return None;
    }
    let is_in_minutes = all_are_multiples(60 * SECOND) && rows.first()?.time != rows.last()?.time;
    let (step, unit) = if is_in_minutes { (60 * SECOND, "minute") } else { (SECOND, "second") };
    for group in rows.chunk_by_mut(|a, b| a.time == b.time) {
        let count = group.len() as i64;
        for (index, row) in (0..).zip(group) {
            row.time = row.time.saturating_add(step * index / count);
        }
    }
    Some(unit)
}

struct Replay<'a> {
    rows: &'a [Row],
    /// The last of these is the call that is arriving or is next to arrive.
    announced: usize,
}

impl World for Replay<'_> {
    fn next_arrival(&mut self) -> Option<Arrival> {
        let row = self.rows.get(self.announced)?;
        self.announced += 1;
        Some(Arrival { at: row.at(), method: METHODS[usize::from(row.method)] })
    }

    fn send(&mut self, job: Job, now: Nanos, agenda: &mut Agenda) -> Nanos {
        let Row { latency_micros, status, .. } = self.rows[self.announced - 1];
        let answered_at = now + Nanos(latency_micros.into()).times(1_000);
        agenda.add(answered_at, Due::Reply { job, status: (status != 0).then_some(status), retry_after: 0 });
        answered_at
    }
}
