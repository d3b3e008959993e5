//! Times, latencies and statuses as people and spreadsheets write them.

use anyhow::{Context, Result, bail, ensure};
use chrono::{DateTime, NaiveDate, NaiveTime};

const DAY_MICROS: i64 = 86_400_000_000;

/// A value that could be read in two ways. Skipping its line would not help, since the others are written alike.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Ambiguous(&'static str);

#[derive(Clone, Copy)]
pub struct Unit {
    pub name: &'static str,
    micros: f64,
}

impl Unit {
    pub const SECONDS: Self = Self { name: "seconds", micros: 1e6 };
    pub const MILLISECONDS: Self = Self { name: "milliseconds", micros: 1e3 };
    const MICROSECONDS: Self = Self { name: "microseconds", micros: 1.0 };
    const NANOSECONDS: Self = Self { name: "nanoseconds", micros: 1e-3 };

    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "s" | "sec" | "secs" | "seconds" => Self::SECONDS,
            "ms" | "msec" | "millis" | "milliseconds" => Self::MILLISECONDS,
            "us" | "µs" | "μs" | "micros" | "microseconds" => Self::MICROSECONDS,
            "ns" | "nanos" | "nanoseconds" => Self::NANOSECONDS,
            _ => return None,
        })
    }

    /// A time since 1970 shows its unit by its size. A smaller number counts seconds from any start.
    fn of_time(number: f64) -> Self {
        match number {
            ..1e11 => Self::SECONDS,
            ..1e14 => Self::MILLISECONDS,
            ..1e17 => Self::MICROSECONDS,
            _ => Self::NANOSECONDS,
        }
    }
}

/// How one file writes its numbers.
pub struct Numbers {
    /// The mark before the decimals, once a number has shown it.
    decimal_mark: Option<char>,
    /// The one that goes with the file's delimiter.
    usual_mark: char,
}

/// Splits `12.5 ms` into its number and its unit.
fn split_unit(cell: &str) -> (&str, &str) {
    let number = cell.trim_end_matches(char::is_alphabetic);
    (number.trim_end(), &cell[number.len()..])
}

fn is_spacer(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\'' | '’')
}

/// Whether `digits` could be a whole number with `mark` between its thousands.
fn is_grouped(digits: &str, mark: char) -> bool {
    let mut groups = digits.trim_start_matches(['-', '+']).split(mark);
    let is_short = |first: &str| (1..=3).contains(&first.len()) && !first.starts_with('0');
    groups.next().is_some_and(is_short) && groups.all(|group| group.len() == 3)
}

/// Logs are written by programs, which always use a point.
impl Default for Numbers {
    fn default() -> Self {
        Self { decimal_mark: Some('.'), usual_mark: '.' }
    }
}

impl Numbers {
    pub fn new(delimiter: u8) -> Self {
        Self { decimal_mark: None, usual_mark: if delimiter == b';' { ',' } else { '.' } }
    }

    pub fn knows_decimal_mark(&self) -> bool {
        self.decimal_mark.is_some()
    }

    pub fn learn(&mut self, cell: &str) {
        let (number, _) = split_unit(cell);
        if self.decimal_mark.is_none() {
            self.decimal_mark = match (read_number(number, '.'), read_number(number, ',')) {
                (Some(_), None) => Some('.'),
                (None, Some(_)) => Some(','),
                _ => None,
            };
        }
    }

    /// The cell's number and its own unit, if it has one; `None` if it is no number.
    fn read(&self, cell: &str) -> Result<Option<(f64, Option<Unit>)>> {
        let (digits, word) = split_unit(cell);
        let unit = Unit::named(&word.to_lowercase());
        if !word.is_empty() && unit.is_none() {
            return Ok(None);
        }
        let mark = self.decimal_mark.unwrap_or(self.usual_mark);
        let number = read_number(digits, mark);
        if digits.contains(other_mark(mark)) && read_number(digits, other_mark(mark)).is_some() {
            ensure!(number.is_some(), "other numbers in the file have \"{mark}\" before their decimals");
            ensure!(
                self.decimal_mark.is_some(),
                Ambiguous(
                    "it is ambiguous, as its mark may stand before decimals or between thousands; save the \
                     column without thousands separators, or with two or four decimals"
                )
            );
        }
        Ok(number.map(|number| (number, unit)))
    }
}

fn other_mark(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

fn read_number(text: &str, decimal_mark: char) -> Option<f64> {
    let (whole, decimals) = text.split_once(decimal_mark).unwrap_or((text, ""));
    let separator = whole.chars().find(|c| *c == other_mark(decimal_mark) || is_spacer(*c));
    let number = match separator {
        None if decimal_mark == '.' || whole == text => text.parse(),
        None => format!("{whole}.{decimals}").parse(),
        Some(mark) if is_grouped(whole, mark) => format!("{}.{decimals}", whole.replace(mark, "")).parse(),
        Some(_) => return None,
    };
    number.ok().filter(|number: &f64| number.is_finite())
}

/// Reads a column of times, as microseconds.
#[derive(Default)]
pub struct Clock {
    unit: Option<Unit>,
    /// Whether the times so far were numbers.
    is_numeric: Option<bool>,
    last_time_of_day: Option<i64>,
    /// Nearly every row has the date of the one before.
    last_date: LastRead,
    /// nginx writes whole seconds, so most of its lines have the time of the one before.
    last_zoned_time: LastRead,
}

impl Clock {
    /// The unit in which bare numbers were read, if there were any.
    pub fn unit(&self) -> Option<Unit> {
        if self.is_numeric == Some(true) { self.unit } else { None }
    }

    /// `date` is the row's date if that has a column of its own, and else empty.
    pub fn read(&mut self, cell: &str, date: &str, unit: Option<Unit>, numbers: &Numbers) -> Result<i64> {
        self.unit = unit.or(self.unit);
        let number = numbers.read(cell)?;
        let micros = match number {
            Some((number, unit)) => {
                let unit = unit.unwrap_or_else(|| *self.unit.get_or_insert(Unit::of_time(number)));
                (number * unit.micros).round() as i64
            }
            None => self.read_calendar(cell, date)?,
        };
        let was_numeric = *self.is_numeric.get_or_insert(number.is_some());
        ensure!(was_numeric == number.is_some(), "the column mixes numbers with dates");
        Ok(micros)
    }

    fn read_calendar(&mut self, cell: &str, date: &str) -> Result<i64> {
        if let Some(time) = time_of_day(cell) {
            if !date.is_empty() {
                return Ok(self.last_date.get_or_read(date, midnight)? + time);
            }
            // With no date, each time is on the day that puts it nearest to the one before.
            let last = self.last_time_of_day.unwrap_or(time);
            let days = (last - time + DAY_MICROS / 2).div_euclid(DAY_MICROS);
            return Ok(*self.last_time_of_day.insert(time + days * DAY_MICROS));
        }
        if let Ok(instant) = DateTime::parse_from_rfc3339(cell) {
            return Ok(instant.timestamp_micros());
        }
        if let Some((date, time)) = cell.split_once([' ', 'T'])
            && let Some(time) = time_of_day(time.trim())
        {
            return Ok(self.last_date.get_or_read(date.trim_end_matches(','), midnight)? + time);
        }
        self.last_zoned_time.get_or_read(cell, zoned_time)
    }
}

/// The last text that was read, with its microseconds.
#[derive(Default)]
struct LastRead(Option<(String, i64)>);

impl LastRead {
    fn get_or_read(&mut self, text: &str, read: fn(&str) -> Result<i64>) -> Result<i64> {
        match &self.0 {
            Some((last, micros)) if last == text => Ok(*micros),
            _ => Ok(self.0.insert((text.to_owned(), read(text)?)).1),
        }
    }
}

fn zoned_time(text: &str) -> Result<i64> {
    let zoned =
        text.replace(',', ".").parse().or_else(|_| DateTime::parse_from_str(text, "%d/%b/%Y:%H:%M:%S %z"));
    let instant = zoned
        .ok()
        .context("it must be a number of seconds, or a time such as 2025-03-14 09:26:53.5 or 09:26:53")?;
    Ok(instant.timestamp_micros())
}

fn time_of_day(text: &str) -> Option<i64> {
    // Two numbers may be hours and minutes, or a spreadsheet's minutes and seconds.
    if !text.get(1..3)?.contains(':') || text.matches(':').count() != 2 {
        return None;
    }
    let text = text.replace(',', ".");
    let time = text.parse().or_else(|_| NaiveTime::parse_from_str(&text, "%I:%M:%S%.f %p")).ok()?;
    (time - NaiveTime::MIN).num_microseconds()
}

fn midnight(date: &str) -> Result<i64> {
    let is_year_first = date.bytes().take_while(u8::is_ascii_digit).count() == 4;
    let formats: &[&str] =
        if is_year_first { &["%Y-%m-%d", "%Y/%m/%d"] } else { &["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"] };
    let mut readings = formats.iter().filter_map(|format| NaiveDate::parse_from_str(date, format).ok());
    let day = readings.next().context("its date must be written as 2025-03-14")?;
    ensure!(
        readings.all(|other| other == day),
        Ambiguous("its date is ambiguous, as the day or the month may come first; save dates as 2025-03-14")
    );
    Ok(day.and_time(NaiveTime::MIN).and_utc().timestamp_micros())
}

/// The items of a list that nginx writes when it has tried several servers: `502, 502 : 200`.
fn tries(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(" : ").flat_map(|group| group.split(", "))
}

/// In microseconds, over all of a proxy's tries. `None` if the proxy says that no upstream answered.
pub fn latency(cell: &str, unit: Unit, numbers: &Numbers) -> Result<Option<u32>> {
    let mut total = None;
    for text in tries(cell).filter(|text| !["-", "-1"].contains(text)) {
        let (number, own_unit) =
            numbers.read(text)?.with_context(|| format!("it must be a number of {}", unit.name))?;
        *total.get_or_insert(0.0) += number * own_unit.unwrap_or(unit).micros;
    }
    ensure!(
        total.is_none_or(|micros| (0.0..=3_600e6).contains(&micros)),
        "it must be from 0 to the limit of one hour"
    );
    Ok(total.map(|micros: f64| micros.round() as u32))
}

/// The status of a proxy's last try, or 0 for a call that got no response.
pub fn status(cell: &str) -> Result<u16> {
    // nginx and AWS log these for a client that gave up waiting.
    const CLIENT_LEFT: [u16; 2] = [499, 460];
    let cell = tries(cell).last().unwrap_or(cell);
    if ["error", "timeout", "-"].iter().any(|word| cell.eq_ignore_ascii_case(word)) {
        return Ok(0);
    }
    // A reason phrase may follow, and a spreadsheet may have added decimals.
    let code = cell.split_whitespace().next().unwrap_or_default();
    let (whole, decimals) = code.split_once(['.', ',']).unwrap_or((code, ""));
    match whole.parse() {
        Ok(status @ (0 | 100..600)) if decimals.bytes().all(|digit| digit == b'0') => {
            Ok(if CLIENT_LEFT.contains(&status) { 0 } else { status })
        }
        _ => bail!("it must be an HTTP status, or 0, \"error\" or \"timeout\" for a call with no response"),
    }
}
