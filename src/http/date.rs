//! HTTP dates (RFC 9110, section 5.6.7) and RFC 3339 times, as milliseconds since the Unix epoch.
//!
//! The libraries' parsers drop a date for a wrong weekday, and place two-digit years otherwise than the RFC. So the
//! fields are picked out here, and chrono does the calendar.

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime};

use crate::base::text::{scaled_decimal, split_while};

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Reads any of the forms. `now` places a two-digit year.
pub(super) fn parse_date(text: &str, now: i64) -> Option<i64> {
    let text = text.to_ascii_lowercase();
    let (weekday, rest) = split_while(&text, u8::is_ascii_alphabetic);
    if weekday.is_empty() {
        return parse_rfc3339(&text);
    }
    if !WEEKDAYS.iter().any(|name| *name == weekday || name.get(..3) == Some(weekday)) {
        return None;
    }
    let words: Vec<&str> = rest.trim_start_matches(',').split_ascii_whitespace().collect();
    let (day, month, year, time, zone) = match words[..] {
        [day, month, year, time, zone] => (day, month, year, time, zone),
        [month, day, time, year] => (day, month, year, time, "gmt"),
        [date, time, zone] => {
            let [day, month, year] = three(date, '-')?;
            (day, month, year, time, zone)
        }
        _ => return None,
    };
    let month = MONTHS.iter().position(|name| *name == month)? as i64 + 1;
    let day = digits(day, 1..=2)?;
    let time = time_of_day(time)? - zone_offset(zone)?;
    let Some(last_digits) = digits(year, 2..=2) else {
        return instant(digits(year, 4..=4)?, month, day, time);
    };
    // A two-digit year is the latest that puts the date no more than 50 years ahead.
    let now = DateTime::from_timestamp_millis(now)?;
    let latest_year = i64::from(now.year()) + 50;
    let latest = now.checked_add_months(Months::new(50 * 12))?.timestamp_millis();
    let year = latest_year - (latest_year - last_digits).rem_euclid(100);
    let date = instant(year, month, day, time).filter(|date| *date <= latest);
    date.or_else(|| instant(year - 100, month, day, time))
}

fn parse_rfc3339(text: &str) -> Option<i64> {
    let (date, rest) = text.split_once('t')?;
    let (time, zone) = rest.split_at_checked(rest.find(['z', '+', '-'])?)?;
    let [year, month, day] = three(date, '-')?;
    let time = time_of_day(time)? - zone_offset(zone)?;
    instant(digits(year, 4..=4)?, digits(month, 2..=2)?, digits(day, 2..=2)?, time)
}

fn three(text: &str, separator: char) -> Option<[&str; 3]> {
    let mut parts = text.splitn(3, separator);
    Some([parts.next()?, parts.next()?, parts.next()?])
}

fn digits(text: &str, count: std::ops::RangeInclusive<usize>) -> Option<i64> {
    let is_number = count.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    if is_number { text.parse().ok() } else { None }
}

fn time_of_day(text: &str) -> Option<i64> {
    let mut parts = text.splitn(3, ':');
    let hour = digits(parts.next()?, 2..=2)?;
    let minute = digits(parts.next()?, 2..=2)?;
    let millis = parts.next().map_or(Some(0), |seconds| scaled_decimal(seconds, 1_000))?;
    // Second 60 is a leap second.
    (hour < 24 && minute < 60 && millis < 61_000).then(|| (hour * 60 + minute) * 60_000 + millis as i64)
}

fn zone_offset(zone: &str) -> Option<i64> {
    if matches!(zone, "gmt" | "utc" | "ut" | "z") {
        return Some(0);
    }
    let (sign, amount) = zone.split_at_checked(1)?;
    let (hours, minutes) = amount.split_once(':').or_else(|| amount.split_at_checked(2))?;
    let hours = digits(hours, 2..=2)?;
    let minutes = digits(minutes, 2..=2)?;
    let millis = (hours < 24 && minutes < 60).then_some((hours * 60 + minutes) * 60_000)?;
    match sign {
        "+" => Some(millis),
        "-" => Some(-millis),
        _ => None,
    }
}

fn instant(year: i64, month: i64, day: i64, time: i64) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32)?;
    Some(date.and_time(NaiveTime::MIN).and_utc().timestamp_millis() + time)
}
