//! Each move of the adaptive limit, with latencies that the test dictates.

use tripline::{Kind, Outcome};

use crate::adaptive::adaptive;
use crate::host::{Host, OK, ms};

const CROWD: u32 = 1_000;

fn limit(host: &mut Host) -> u32 {
    host.snapshot().max_allowed_concurrent_calls.unwrap()
}

/// Answers with these latencies while `callers` want a slot, until the limit moves. Gives how many it took.
fn answers_until_it_moves(
    host: &mut Host,
    callers: u32,
    latencies: impl IntoIterator<Item = u64>,
) -> Option<usize> {
    let before = limit(host);
    let others: Vec<_> = (1..callers.min(before)).map(|_| host.permit()).collect();
    let last = latencies.into_iter().position(|millis| {
        let permit = host.permit();
        host.now += ms(millis);
        host.record(permit, OK);
        limit(host) != before
    });
    others.into_iter().for_each(|permit| host.record(permit, Outcome::of(Kind::Cancelled)));
    last.map(|index| index + 1)
}

/// The limits that follow under full load, if the latency changes with each move.
fn moves<const N: usize>(host: &mut Host, latencies: [u64; N]) -> [u32; N] {
    latencies.map(|millis| {
        answers_until_it_moves(host, CROWD, [millis; 1_000]).unwrap();
        limit(host)
    })
}

/// A limit of 40 that has measured its upstream's unloaded latency, 50ms.
fn calibrated() -> Host {
    let mut host = adaptive(100, 1, 1_000);
    assert_eq!(moves(&mut host, [50, 100, 100, 50, 50])[4], 40);
    host
}

#[test]
fn it_grows_by_its_square_root_until_latency_is_up_by_half() {
    assert_eq!(moves(&mut adaptive(100, 1, 1_000), [50, 60, 75, 75]), [110, 120, 130, 141]);
}

#[test]
fn it_shrinks_as_latency_rises_but_by_half_at_most() {
    assert_eq!([80, 100, 300].map(|millis| moves(&mut calibrated(), [millis])[0]), [37, 30, 20]);
}

#[test]
fn it_shrinks_only_while_half_of_it_is_in_use() {
    for (callers, expected) in [(19, 40), (20, 20)] {
        let mut host = calibrated();
        answers_until_it_moves(&mut host, callers, [300; 100]);
        assert_eq!(limit(&mut host), expected, "{callers} callers");
    }
}

#[test]
fn it_moves_after_thirty_answers_or_a_round_trip_not_counting_those_that_were_in_flight() {
    for (initial, expected) in [(9, [30, 9 + 30]), (100, [100, 100 + 110])] {
        let mut host = adaptive(initial, 1, 1_000);
        assert_eq!([(); 2].map(|()| answers_until_it_moves(&mut host, CROWD, [50; 500]).unwrap()), expected);
    }
}

#[test]
fn the_more_latency_varies_the_more_answers_it_waits_for_up_to_five_hundred() {
    let answers = |pattern: &[u64]| {
        answers_until_it_moves(&mut adaptive(9, 1, 1_000), CROWD, pattern.repeat(500)).unwrap()
    };
    assert_eq!([answers(&[55, 65]), answers(&[20, 100]), answers(&[1, 1, 1, 1, 1, 1_000])], [30, 70, 500]);
}

#[test]
fn a_straggler_cuts_nothing() {
    let mut host = calibrated();
    let mut latencies = [50; 1_000];
    latencies[30] = 60_000;
    answers_until_it_moves(&mut host, CROWD, latencies);
    assert_eq!(limit(&mut host), 46);
}

#[test]
fn the_unloaded_latency_follows_an_upstream_that_became_faster() {
    let after = |answers: usize| {
        let mut host = calibrated();
        assert_eq!(answers_until_it_moves(&mut host, 30, vec![25; answers]), None);
        moves(&mut host, [60])[0]
    };
    assert!(after(50) > 40, "one window changes little");
    assert!(after(2_000) < 40);
}

#[test]
fn the_unloaded_latency_follows_an_upstream_that_became_slower_only_under_light_load() {
    let after = |callers: u32, millis: u64| {
        let mut host = calibrated();
        assert_eq!(answers_until_it_moves(&mut host, callers, [millis; 2_000]), None);
        moves(&mut host, [100])[0]
    };
    assert_eq!(after(19, 70), 46);
    assert!(after(20, 70) < 40);
}

#[test]
fn a_lasting_queue_has_it_halved_for_as_long_as_latency_falls() {
    let mut host = adaptive(100, 1, 1_000);
    assert_eq!(moves(&mut host, [50, 100, 100, 70, 50, 40]), [110, 82, 41, 20, 10, 20]);
}

#[test]
fn halving_ends_at_the_lowest_limit() {
    let mut host = adaptive(100, 41, 1_000);
    assert_eq!(moves(&mut host, [50, 100, 100]), [110, 82, 41]);
    assert_eq!(answers_until_it_moves(&mut host, CROWD, [50; 500]), Some(82 + 41));
    assert_eq!(limit(&mut host), 82);
}

#[test]
fn at_the_highest_limit_it_looks_for_a_queue_once_in_a_hundred_windows() {
    let mut host = adaptive(40, 1, 40);
    assert_eq!(moves(&mut host, [50, 50]), [20, 40]);
    let windows = answers_until_it_moves(&mut host, CROWD, [50; 5_000]).unwrap() / 40;
    assert!((100..105).contains(&windows), "{windows}");
}

#[test]
fn a_deep_cut_that_did_not_help_has_the_unloaded_latency_measured_again() {
    assert_eq!(moves(&mut calibrated(), [110, 110, 110, 110]), [27, 13, 26, 31]);
}

#[test]
fn a_cut_that_helped_or_was_slight_is_followed_by_another() {
    assert_eq!(moves(&mut calibrated(), [200, 120]), [20, 12]);
    assert_eq!(moves(&mut calibrated(), [90, 90, 90]), [33, 27, 22]);
}

#[test]
fn an_unloaded_latency_that_leapt_is_soon_measured_again() {
    let mut host = calibrated();
    assert_eq!(moves(&mut host, [200, 200, 200]), [20, 10, 20]);
    assert_eq!(moves(&mut host, [330, 330]), [18, 9]);
}

#[test]
fn an_unloaded_latency_that_rose_a_little_is_trusted() {
    let mut host = adaptive(100, 1, 1_000);
    assert_eq!(moves(&mut host, [50, 100, 100, 60, 60])[4], 40);
    assert_eq!(moves(&mut host, [110, 110, 110]), [32, 26, 21]);
}
