//! Finds the table in a CSV file as a spreadsheet saves it, and reads its rows.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tripline::OneLine;

use super::Row;
use super::cells::{self, Clock, Numbers, Unit};

const DELIMITERS: [u8; 4] = *b",;\t|";
const HEADER_WITHIN_BYTES: u64 = 64 << 10;
const MAX_FILE_BYTES: u64 = 2 << 30;

/// The headings of each column, best first, without case, punctuation or unit.
const HEADINGS: [&[&str]; 3] = [
    &["timestamp", "datetime", "starttime", "time", "start", "startedat", "ts", "date"],
    &["latency", "duration", "responsetime", "elapsed"],
    &["status", "statuscode", "httpstatus", "httpstatuscode", "responsecode", "code"],
];

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    unit: Option<Unit>,
}

struct Layout {
    delimiter: u8,
    header: StringRecord,
    /// How many records come before the first call.
    skipped: usize,
    /// Time, latency and status.
    columns: [Column; 3],
    /// A column of dates beside one of times of day.
    date: Option<Column>,
}

/// Gives the rows in the file's order, and a sentence on the units that they were read in.
pub(super) fn read(path: &Path) -> Result<(Vec<Row>, String)> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is read more than once, so it must be a plain file");
    ensure!(metadata.len() <= MAX_FILE_BYTES, "the file is past the limit of 2 GiB");
    let layout = Layout::find(path)?;
    let [time_column, latency_column, _] = layout.columns;

    // Whether 1,250 is over a thousand may only show further down.
    let mut numbers = Numbers::new(layout.delimiter);
    layout.for_each_call(path, |[time, latency, _], _| {
        numbers.learn(time);
        numbers.learn(latency);
        Ok(())
    })?;

    let (mut rows, mut clock) = (Vec::new(), Clock::new(time_column.unit));
    let latency_unit = latency_column.unit.unwrap_or(Unit::MILLISECONDS);
    layout.for_each_call(path, |[time, latency, status], date| {
        let place = |column: &str, cell: &str| format!("the {column} \"{}\"", OneLine(cell));
        rows.push(Row {
            time: clock.read(time, date, &numbers).with_context(|| place("time", time))?,
            latency_micros: cells::latency(latency, latency_unit, &numbers)
                .with_context(|| place("latency", latency))?,
            status: cells::status(status).with_context(|| place("status", status))?,
        });
        Ok(())
    })?;
    ensure!(
        time_column.unit.is_some() || clock.unit().is_none() || !may_be_days(&rows),
        "the times are ambiguous, as they may be seconds or a spreadsheet's days; save them as \
         2025-03-14 09:26:53.5, or name the column time_s"
    );
    let time_unit = clock.unit().map_or(String::new(), |unit| format!("times in {} and ", unit.name));
    let units = format!(
        "Recorded calls, with {time_unit}latencies in {}. A heading such as time_ms or latency_s sets the unit.",
        latency_unit.name
    );
    Ok((rows, units))
}

/// Whether bare times look like a spreadsheet's dates of this century, or its times of day.
fn may_be_days(rows: &[Row]) -> bool {
    let seconds = || rows.iter().map(|row| row.time as f64 / 1e6);
    let (first, last) = (seconds().fold(f64::MAX, f64::min), seconds().fold(f64::MIN, f64::max));
    let is_in_a_day = first > 0.0 && last < 1.0 && last - first < rows.len() as f64 * 1e-3;
    rows.len() > 1 && (is_in_a_day || (first >= 36_526.0 && last < 73_051.0))
}

fn open(path: &Path, delimiter: u8, limit: u64) -> Result<Reader<impl Read>> {
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(UTF_8))
        .bom_override(true)
        .build(File::open(path)?.take(limit));
    Ok(ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text))
}

fn find_column(header: &StringRecord, names: &[&str]) -> Option<Column> {
    let letters = |heading: &str| heading.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
    let headings: Vec<String> = header.iter().map(letters).collect();
    names.iter().find_map(|name| {
        headings.iter().enumerate().find_map(|(index, heading)| match heading.strip_prefix(name)? {
            "" | "utc" => Some(Column { index, unit: None }),
            suffix => Some(Column { index, unit: Some(Unit::named(suffix.trim_start_matches("in"))?) }),
        })
    })
}

impl Layout {
    /// The header is the first row that names all three columns, whatever stands above it.
    fn find(path: &Path) -> Result<Self> {
        let mut nearest = [None; 3];
        for delimiter in DELIMITERS {
            for (index, header) in open(path, delimiter, HEADER_WITHIN_BYTES)?.into_records().enumerate() {
                let header = header?;
                let found = HEADINGS.map(|names| find_column(&header, names));
                if let [Some(time), Some(latency), Some(status)] = found {
                    let date = find_column(&header, &["date"]).filter(|date| date.index != time.index);
                    let columns = [time, latency, status];
                    return Ok(Self { delimiter, header, skipped: index + 1, columns, date });
                }
                if found.iter().flatten().count() > nearest.iter().flatten().count() {
                    nearest = found;
                }
            }
        }
        match HEADINGS.iter().zip(nearest).find(|(_, column)| column.is_none()) {
            Some((names, _)) if nearest.iter().any(Option::is_some) => {
                bail!("the header lacks a column named one of {}", names.join(", "))
            }
            _ => bail!("found no header: a CSV file of calls needs a row such as `time,latency,status`"),
        }
    }

    fn for_each_call(&self, path: &Path, mut take: impl FnMut([&str; 3], &str) -> Result<()>) -> Result<()> {
        let (mut reader, mut record) = (open(path, self.delimiter, u64::MAX)?, StringRecord::new());
        for _ in 0..self.skipped {
            reader.read_record(&mut record)?;
        }
        while reader.read_record(&mut record)? {
            let cell = |index: usize| record.get(index).unwrap_or_default().trim();
            let is_blank_from = |start| (start..record.len()).all(|index| cell(index).is_empty());
            // A spreadsheet's errors begin with the same sign: #N/A.
            let is_comment = cell(0).starts_with(if record.len() == 1 { "#" } else { "# " });
            if is_blank_from(0) || is_comment || record == self.header {
                continue;
            }
            let line = || format!("line {}", record.position().map_or(0, csv::Position::line));
            ensure!(
                is_blank_from(self.header.len()),
                "{}: it has more cells than the header; a number with a comma in it needs quotes",
                line()
            );
            let date = self.date.map_or("", |date| cell(date.index));
            take(self.columns.map(|column| cell(column.index)), date).with_context(line)?;
        }
        Ok(())
    }
}
