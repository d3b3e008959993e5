//! Finds the table in a CSV file as a spreadsheet saves it, and reads its rows.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Result, anyhow};
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::cells::Numbers;
use super::collector::Collector;
use super::fields::{Field, Heading, Record};
use super::lines::Lines;

const DELIMITERS: [u8; 4] = *b",;\t|";
const HEADER_WITHIN_LINES: u64 = 1_000;
/// A quoted cell that runs over more lines is taken for one whose closing quote is missing.
const MAX_LINES_IN_CELL: usize = 50;

/// Splits lines into cells. It never reads past a line by itself, so an unclosed quote cannot swallow the file.
struct Splitter {
    parser: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
    /// Whether the last line ended inside a quoted cell.
    is_in_quotes: bool,
}

impl Splitter {
    fn new(delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { parser, text: Vec::new(), ends: Vec::new(), count: 0, is_in_quotes: false }
    }

    fn split(&mut self, line: &str) {
        self.parser.reset();
        self.text.resize(self.text.len().max(line.len() + 2), 0);
        self.ends.resize(self.ends.len().max(line.len() + 2), 0);
        let mut written = 0;
        self.count = 0;
        self.is_in_quotes = false;
        // An empty input tells the parser that the file has ended.
        for input in [line.as_bytes(), b"\n", b""] {
            let (result, _, bytes, cells) =
                self.parser.read_record(input, &mut self.text[written..], &mut self.ends[self.count..]);
            written += bytes;
            self.count += cells;
            if result != ReadRecordResult::InputEmpty {
                return;
            }
            self.is_in_quotes = input == b"\n";
        }
    }

    /// A cell past the end of the row is empty.
    fn cell(&self, index: usize) -> &str {
        if index >= self.count {
            return "";
        }
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        str::from_utf8(&self.text[start..self.ends[index]]).unwrap_or_default().trim()
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.count).map(|index| self.cell(index))
    }
}

#[derive(Clone, Copy)]
struct Column {
    index: usize,
    heading: Heading,
}

pub struct Layout {
    delimiter: u8,
    header: Vec<String>,
    header_line: u64,
    time: Column,
    latency: Column,
    status: Column,
    /// A column of dates beside one of times of day.
    date: Option<usize>,
    method: Option<usize>,
    upstreams: Vec<usize>,
}

/// What the search for a header found.
pub enum Header {
    Whole(Box<Layout>),
    /// The best candidate lacks this field.
    Lacking(Field),
    None,
}

/// The header is the first row that names a time, a latency and a status, whatever stands above it.
pub fn find_header(path: &Path) -> Result<Header> {
    let mut lines = Lines::open(path)?;
    let mut splitters = DELIMITERS.map(Splitter::new);
    let mut best = Header::None;
    let mut most_found = 0;
    while let Some(line) = lines.next()?
        && lines.number <= HEADER_WITHIN_LINES
        && !line.starts_with("{\"")
    {
        for (splitter, delimiter) in splitters.iter_mut().zip(DELIMITERS) {
            splitter.split(&line);
            let column = |(index, text)| Some(Column { index, heading: Heading::of(text)? });
            let mut columns: Vec<_> = splitter.cells().enumerate().filter_map(column).collect();
            columns.sort_by_key(|column| column.heading.rank);
            let all = |field| columns.iter().copied().filter(move |column| column.heading.field == field);
            let required = Field::REQUIRED.map(|field| all(field).next());
            if let [Some(time), Some(latency), Some(status)] = required {
                let date = splitter.cells().position(|text| text.eq_ignore_ascii_case("date"));
                return Ok(Header::Whole(Box::new(Layout {
                    delimiter,
                    header: splitter.cells().map(str::to_owned).collect(),
                    header_line: lines.number,
                    time,
                    latency,
                    status,
                    date: date.filter(|index| *index != time.index),
                    method: all(Field::Method).next().map(|column| column.index),
                    upstreams: all(Field::Upstream).map(|column| column.index).collect(),
                })));
            }
            let found = required.iter().flatten().count();
            if found > most_found {
                most_found = found;
                let lacking = Field::REQUIRED.into_iter().find(|field| all(*field).next().is_none());
                best = lacking.map_or(Header::None, Header::Lacking);
            }
        }
    }
    Ok(best)
}

impl Layout {
    pub fn read(&self, path: &Path, collector: &mut Collector) -> Result<()> {
        // Whether 1,250 is over a thousand may only show further down.
        let mut numbers = Numbers::new(self.delimiter);
        self.for_each_row(path, |_, row| {
            numbers.learn(row.cell(self.time.index));
            numbers.learn(row.cell(self.latency.index));
            Ok(if numbers.knows_decimal_mark() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        collector.numbers = numbers;

        self.for_each_row(path, |line, row| {
            let record = if row.cells().skip(self.header.len()).all(str::is_empty) {
                Ok(self.record(row))
            } else {
                Err(anyhow!("it has more cells than the header; a number with a comma in it needs quotes"))
            };
            collector.add(line, record).map(ControlFlow::Continue)
        })
    }

    fn record<'a>(&self, row: &'a Splitter) -> Record<'a> {
        Record {
            time: row.cell(self.time.index),
            date: self.date.map_or("", |index| row.cell(index)),
            time_unit: self.time.heading.unit,
            is_end_time: self.time.heading.is_end_time,
            latency: Some(row.cell(self.latency.index)),
            latency_unit: self.latency.heading.unit,
            end_time: None,
            status: row.cell(self.status.index),
            method: self.method.map_or("", |index| row.cell(index)),
            upstreams: self.upstreams.iter().map(|index| row.cell(*index)).collect(),
        }
    }

    /// Visits each row below the header with its line's number. Blank rows, comments and repeated headers are no rows.
    fn for_each_row(
        &self,
        path: &Path,
        mut visit: impl FnMut(u64, &Splitter) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut lines = Lines::open(path)?;
        while lines.number < self.header_line && lines.next()?.is_some() {}
        let mut row = Splitter::new(self.delimiter);
        let mut lookahead = Splitter::new(self.delimiter);
        let mut next = lines.next()?;
        while let Some(mut text) = next {
            let number = lines.number;
            next = lines.next()?;
            row.split(&text);
            // A quoted cell goes on in the next line, unless that line is a whole row.
            for _ in 0..MAX_LINES_IN_CELL {
                let (true, Some(line)) = (row.is_in_quotes, &next) else { break };
                lookahead.split(line);
                if lookahead.count > self.last_needed_column() {
                    break;
                }
                text = format!("{text}\n{line}");
                row.split(&text);
                next = lines.next()?;
            }

            // A spreadsheet's errors begin with the same sign as a comment: #N/A.
            let is_comment = row.cell(0).starts_with(if row.count == 1 { "#" } else { "# " });
            let is_row = !is_comment && !row.cells().all(str::is_empty) && !row.cells().eq(&self.header);
            if is_row && visit(number, &row)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn last_needed_column(&self) -> usize {
        self.time.index.max(self.latency.index).max(self.status.index)
    }
}
