//! Recorded calls as a world: each arrives when it did, and is answered as it was.
//!
//! The recording does not say what a retry, a hedge or a delayed attempt would have met. It gets the answer of
//! the next recorded call, which shows the upstream as it was at that time. Load changes no answer.

mod cells;
mod sheet;

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use tripline::Nanos;

use super::agenda::{Agenda, Due, Job, World};

/// An incident is where at least half of this many calls in a row fail.
const INCIDENT_WINDOW: usize = 10;

#[derive(Clone, Copy)]
struct Row {
    /// In microseconds, from the first call once the rows are sorted.
    time: i64,
    latency_micros: u32,
    /// 0 if the connection failed.
    status: u16,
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
    /// Says how the file was read.
    pub description: String,
    /// In order of time, and never empty.
    rows: Vec<Row>,
}

impl Recording {
    pub fn read(path: &Path) -> Result<Self> {
        const MAX_MICROS: i64 = 366 * 86_400 * 1_000_000;
        let (mut rows, description) = sheet::read(path)?;
        // Logs are written as calls end, and exports often put the newest first.
        if rows.first().map(|row| row.time) > rows.last().map(|row| row.time) {
            rows.reverse();
        }
        rows.sort_by_key(|row| row.time);
        ensure!(!rows.is_empty(), "there are no calls below the header");
        let start = rows[0].time;
        rows.iter_mut().for_each(|row| row.time = row.time.saturating_sub(start));
        let length = rows[rows.len() - 1].time;
        ensure!(
            length <= MAX_MICROS,
            "the times span more than the limit of 366 days; are they in one unit?"
        );
        ensure!(length > 0 || rows.len() == 1, "every call has the same time; was the column saved rounded?");
        Ok(Self { description, rows })
    }

    /// The mean time between distinct times. Many logs round them to a second.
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
        let (first, last) =
            (self.rows.windows(size).position(is_bad)?, self.rows.windows(size).rposition(is_bad)?);
        let start = self.rows[first..].iter().find(|row| row.has_failed())?.at();
        let after = self.rows.get(self.rows[..last + size].iter().rposition(Row::has_failed)? + 1);
        Some(start..after.map_or(self.duration(), Row::at))
    }

    pub fn replay(&self) -> impl World {
        Replay { rows: &self.rows, announced: 0 }
    }
}

struct Replay<'a> {
    rows: &'a [Row],
    /// The last of these is the call that is arriving or is next to arrive.
    announced: usize,
}

impl World for Replay<'_> {
    fn next_arrival(&mut self) -> Option<Nanos> {
        let row = self.rows.get(self.announced)?;
        self.announced += 1;
        Some(row.at())
    }

    fn send(&mut self, job: Job, now: Nanos, agenda: &mut Agenda) -> Nanos {
        let Row { latency_micros, status, .. } = self.rows[self.announced - 1];
        let answered_at = now + Nanos(latency_micros.into()).times(1_000);
        agenda.add(answered_at, Due::Reply { job, status: (status != 0).then_some(status), retry_after: 0 });
        answered_at
    }
}
