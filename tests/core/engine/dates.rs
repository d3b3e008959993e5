//! The dates that a server may put in `Retry-After`, at the edges of each field.

use tripline::Nanos;
use tripline::http::parse_retry_after;

use crate::test;

const NOON: &str = "Tue, 10 Mar 2026 12:00:00 GMT";

fn seconds_between(sent_at: &str, date: &str) -> Option<u64> {
    parse_retry_after(date.as_bytes(), 0, Some(sent_at.as_bytes())).map(Nanos::as_secs)
}

#[test]
fn a_zones_offset_is_taken_off_in_hours_and_minutes() {
    for date in [
        "Tue, 10 Mar 2026 17:31:00 +0530",
        "Tue, 10 Mar 2026 08:31:00 -0330",
        "2026-03-10T17:31:00+05:30",
        "2026-03-10T08:31:00-03:30",
    ] {
        assert_eq!(seconds_between(NOON, date), Some(60), "{date}");
    }
}

#[test]
fn a_date_with_a_field_out_of_range_is_ignored() {
    for date in [
        "Day, 10 Mar 2026 12:01:00 GMT",
        "Tue, 10 Mar 2026 24:00:00 GMT",
        "Tue, 10 Mar 2026 12:60:00 GMT",
        "Tue, 10 Mar 2026 12:00:61 GMT",
        "Tue, 10 Mar 2026 12:01:00 -2400",
        "Tue, 10 Mar 2026 12:01:00 -0060",
        "Fri, 31 Apr 2026 12:00:00 GMT",
        "Mon, 29 Feb 2027 12:00:00 GMT",
        "2026-13-01T00:00:00Z",
    ] {
        assert_eq!(seconds_between(NOON, date), None, "{date}");
    }
}

#[test]
fn a_two_digit_year_over_fifty_years_ahead_is_of_the_century_before() {
    let new_year = "Sat, 01 Jan 2000 00:00:30 GMT".as_bytes();
    for now in [946_684_800_000, 1_773_144_000_000] {
        let wait = parse_retry_after(new_year, now, Some(b"Friday, 31-Dec-99 23:59:30 GMT"));
        assert_eq!(wait, Some(Nanos::from_secs(60)));
    }
}
