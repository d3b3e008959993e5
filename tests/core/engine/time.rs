//! The unit of time, and the clocks that hosts are offered.

use std::time::Duration;

use tripline::{Clock, ManualClock, Nanos};

use crate::host::ms;
use crate::test;

#[test]
fn a_span_is_written_in_the_unit_that_shows_it() {
    let spans = [Nanos::ZERO, Nanos(999), Nanos(1_000), ms(999), ms(1_000), ms(90_500)];
    assert_eq!(spans.map(|span| span.to_string()), ["0ms", "999ns", "0.001ms", "999ms", "1s", "90.5s"]);
}

#[test]
fn a_span_is_a_duration_and_one_too_long_never_ends() {
    assert_eq!(Duration::from(ms(1_500)), Duration::from_millis(1_500));
    assert_eq!(Nanos::from(Duration::MAX), Nanos::NEVER);
}

#[test]
fn clones_of_a_manual_clock_share_a_time_that_never_wraps() {
    let clock = ManualClock::new();
    clock.clone().advance(Duration::from_secs(2));
    assert_eq!(clock.now(), ms(2_000));
    clock.advance(Nanos::NEVER);
    assert_eq!(clock.now(), Nanos::NEVER);
}
