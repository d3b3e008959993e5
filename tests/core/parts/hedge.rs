use serde_json::json;
use tripline::host::{Call, CallOptions, Ending, Step};
use tripline::http::{Request, Resend};
use tripline::{Counter, Kind, Nanos, Outcome};

use crate::host::{Host, OK, ms};

fn begin(host: &mut Host) -> Call {
    host.begin_with(CallOptions { resend: Some(Resend::AndHedge), ..Default::default() }).0
}

/// Reports so many attempts, each of which ends in `outcome` after that long.
fn teach(host: &mut Host, attempts: u32, millis: u64, outcome: Outcome) {
    for _ in 0..attempts {
        let permit = host.permit();
        host.now += ms(millis);
        host.record(permit, outcome);
    }
}

/// Makes a call whose first attempt would take that long and whose hedge takes 10ms. Gives when it was hedged.
fn call(host: &mut Host, millis: u64) -> Option<u64> {
    let (began, mut call) = (host.now, begin(host));
    let is_hedged = call.wake_at() < began + ms(millis) && matches!(host.wake(&mut call), Step::Start(_));
    let hedged_after = is_hedged.then(|| (host.now - began).as_millis());
    host.now = began + ms(hedged_after.map_or(millis, |after| after + 10));
    assert_eq!(host.finish(&mut call, OK), Step::End(Ending::Served));
    hedged_after
}

#[test]
fn the_loser_is_no_failure_and_frees_its_slot() {
    let mut host = Host::new(json!({ "hedge": { "delay": 50 }, "circuitBreaker": {}, "bulkhead": {} }));
    assert_eq!([call(&mut host, 49), call(&mut host, 1_000)], [None, Some(50)]);
    let snapshot = host.snapshot();
    assert_eq!((snapshot.buffered_calls, snapshot.failed_calls, snapshot.concurrent_calls), (2, 0, 0));
}

#[test]
fn only_reads_and_calls_marked_idempotent_are_hedged() {
    let mut host = Host::new(json!({ "hedge": { "delay": 50 } }));
    let marked = Request { idempotent: Some(true), ..Request::new("POST") };
    let requests =
        [Request::new("GET"), Request::new("HEAD"), marked, Request::new("PUT"), Request::FUNCTION];
    let are_hedged = requests.map(|request| {
        let resend = Some(host.policy.settings().resend(&request));
        host.begin_with(CallOptions { resend, ..Default::default() }).0.wake_at() != Nanos::NEVER
    });
    assert_eq!(are_hedged, [true, true, true, false, false]);
}

#[test]
fn a_percentile_is_learnt_first_and_follows_the_latency() {
    let mut host = Host::new(json!({ "hedge": { "percentile": 95 } }));
    assert_eq!(call(&mut host, 1_000), None);
    for millis in [20, 200, 20] {
        for _ in 0..8_000 {
            call(&mut host, millis);
        }
        let after = call(&mut host, 1_000).unwrap();
        assert!(
            (millis..=millis * 5 / 4).contains(&after),
            "hedged after {after}ms among calls of {millis}ms"
        );
    }
}

#[test]
fn a_growing_queue_is_not_hedged_whole() {
    let mut host = Host::new(json!({ "hedge": { "percentile": 95 } }));
    for millis in (0..3_000).map(|n: u64| 20 + n.saturating_sub(1_000).pow(2)) {
        call(&mut host, millis);
    }
    assert!((1..=350).contains(&host.count(Counter::Hedges)), "{}", host.count(Counter::Hedges));
}

#[test]
fn hedges_spend_the_retry_budget() {
    let mut host = Host::new(json!({ "hedge": { "delay": 5 }, "retry": { "budget": { "minRetries": 0 } } }));
    let hedges = (0..1_000).filter_map(|_| call(&mut host, 20)).count();
    assert!((190..=210).contains(&hedges), "{hedges}");
}

#[test]
fn hedges_are_at_most_twice_the_share_that_the_percentile_implies_but_ten_are_allowed() {
    for (percentile, attempts, allowed) in [(95, 1_000, 100), (80, 1_000, 400), (95, 20, 10)] {
        let mut host = Host::new(json!({ "hedge": { "percentile": percentile } }));
        teach(&mut host, attempts, 20, OK);
        for _ in 0..500 {
            let mut call = begin(&mut host);
            let _ = host.wake(&mut call);
        }
        assert_eq!(host.count(Counter::Hedges), allowed, "{percentile}% of {attempts}");
    }
}

#[test]
fn a_percentile_learns_from_timeouts_and_late_cancellations_but_not_from_errors_or_early_ones() {
    for (kind, millis, expected) in [
        (Kind::Deadline, 800, 800),
        (Kind::Cancelled, 800, 800),
        (Kind::Cancelled, 1, 100),
        (Kind::Error, 800, 100),
        (Kind::Error, 1, 100),
    ] {
        let mut host = Host::new(json!({ "hedge": { "percentile": 50 } }));
        teach(&mut host, 20, 100, OK);
        teach(&mut host, 100, millis, Outcome::of(kind));
        let after = call(&mut host, 10_000).unwrap();
        assert!((expected..=expected * 5 / 4).contains(&after), "{after}ms for {kind:?} at {millis}ms");
    }
}

#[test]
fn attempts_that_take_an_hour_are_still_hedged() {
    let mut host = Host::new(json!({ "hedge": { "percentile": 95 } }));
    teach(&mut host, 20, 3_600_000, OK);
    assert!(call(&mut host, 3_600_000) > Some(240_000));
}
