//! HTTP dates (RFC 9110, section 5.6.7) and RFC 3339 times, as milliseconds since the Unix epoch.
//!
//! The usual crate gets two-digit years and leap seconds wrong, and drops a date for its weekday.

use crate::base::text::{scaled_decimal, split_while};

const MILLIS_PER_DAY: i64 = 86_400_000;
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
    let (day, time) = (digits(day, 1..=2)?, time_of_day(time)? - zone_offset(zone)?);
    let year = match digits(year, 2..=2) {
        Some(last_digits) => full_year(last_digits, (month, day, time), now),
        None => digits(year, 4..=4)?,
    };
    instant(year, month, day, time)
}

fn parse_rfc3339(text: &str) -> Option<i64> {
    let (date, rest) = text.split_once('t')?;
    let (time, zone) = rest.split_at_checked(rest.find(['z', '+', '-'])?)?;
    let [year, month, day] = three(date, '-')?;
    let time = time_of_day(time)? - zone_offset(zone)?;
    instant(digits(year, 4..=4)?, digits(month, 2..=2)?, digits(day, 2..=2)?, time)
}

/// The latest year with these last digits that puts the date no more than 50 years ahead.
fn full_year(last_digits: i64, (month, day, time): (i64, i64, i64), now: i64) -> i64 {
    const MILLIS_PER_YEAR: i64 = 31_556_952_000;
    let century = (1970 + now / MILLIS_PER_YEAR).clamp(200, 9_800) / 100 * 100;
    let is_near = |year: &i64| days_since_epoch(year - 50, month, day) * MILLIS_PER_DAY + time <= now;
    let candidates = [100, 0].into_iter().map(|shift| century + shift + last_digits);
    candidates.into_iter().find(is_near).unwrap_or(century - 100 + last_digits)
}

fn three(text: &str, separator: char) -> Option<[&str; 3]> {
    let mut parts = text.splitn(3, separator);
    Some([parts.next()?, parts.next()?, parts.next()?])
}

fn digits(text: &str, count: std::ops::RangeInclusive<usize>) -> Option<i64> {
    let is_number = count.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.bytes().fold(0, |sum, byte| sum * 10 + i64::from(byte - b'0')))
}

fn time_of_day(text: &str) -> Option<i64> {
    let mut parts = text.splitn(3, ':');
    let (hour, minute) = (digits(parts.next()?, 2..=2)?, digits(parts.next()?, 2..=2)?);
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
    let (hours, minutes) = (digits(hours, 2..=2)?, digits(minutes, 2..=2)?);
    let millis = (hours < 24 && minutes < 60).then_some((hours * 60 + minutes) * 60_000)?;
    match sign {
        "+" => Some(millis),
        "-" => Some(-millis),
        _ => None,
    }
}

fn instant(year: i64, month: i64, day: i64, time: i64) -> Option<i64> {
    let days = days_since_epoch(year, month, day);
    let next_month = days_since_epoch(year + month / 12, month % 12 + 1, 1);
    ((1..=12).contains(&month) && day >= 1 && days < next_month).then_some(days * MILLIS_PER_DAY + time)
}

/// Counts in years that begin in March, so that the leap day comes last.
fn days_since_epoch(year: i64, month: i64, day: i64) -> i64 {
    const DAYS_BEFORE_EPOCH: i64 = 719_468;
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 1 - DAYS_BEFORE_EPOCH
}
