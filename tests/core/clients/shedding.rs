//! Shedding by priority while a server's event loop lags.

use serde_json::json;
use tripline::host::Lag;
use tripline::{Counter, Priority};

use crate::host::{Host, ms};

/// Whether a high, a normal and a low call are shed, under a limit of 100 ms.
fn shed(host: &mut Host, current: u64, recent_peak: u64) -> [bool; 3] {
    let lag = Lag { current: ms(current), recent_peak: ms(recent_peak), limit: ms(100) };
    [Priority::High, Priority::Normal, Priority::Low]
        .map(|priority| host.policy.shed(priority, lag).is_some())
}

#[test]
fn low_calls_are_shed_first_and_high_ones_never() {
    let mut host = Host::new(json!({}));
    assert_eq!(shed(&mut host, 100, 100), [false, false, false]);
    assert_eq!(shed(&mut host, 0, 101), [false, false, true]);
    assert_eq!(shed(&mut host, 60_000, 60_000), [false, true, true]);
}

#[test]
fn shadow_mode_only_counts_what_it_would_shed() {
    let mut host = Host::new(json!({ "mode": "shadow" }));
    assert_eq!(shed(&mut host, 500, 500), [false; 3]);
    assert_eq!(host.count(Counter::ShadowRejections), 2);
}
