//! What opens the breaker of a self-tuning policy, what does not, and what callers are told meanwhile.

use serde_json::json;
use tripline::host::{BatchedCounts, Call, CallOptions, Ending, FastPath, Step};
use tripline::http::Resend;
use tripline::{ErrorCode, State};

use crate::host::{FAILURE, Host, OK, failure, ms};

const START: u64 = 100_000;

/// Its upstream has answered twenty calls in 50ms each.
fn warm(settings: serde_json::Value) -> Host {
    let mut host = Host::new(settings);
    for call in 0..20 {
        answer(&mut host, START - 2_000 + 100 * call);
    }
    host.at(START);
    host
}

fn standard() -> Host {
    warm(json!({ "preset": "standard" }))
}

fn answer(host: &mut Host, at: u64) {
    let mut call = host.at(at).running();
    assert_eq!(host.at(at + 50).finish(&mut call, OK), Step::End(Ending::Served));
}

fn failures_to_open(host: &mut Host) -> usize {
    let mut failures = 0;
    while host.state() == State::Closed && failures < 100 {
        host.report(&[FAILURE]);
        failures += 1;
    }
    failures
}

/// Calls that are never sent again, and get no answer.
fn hanging(host: &mut Host, count: usize, total_millis: Option<u64>) -> Vec<Call> {
    let options = CallOptions {
        resend: Some(Resend::Never),
        total_duration: total_millis.map(ms),
        ..CallOptions::default()
    };
    (0..count).map(|_| host.begin_with(options).0).collect()
}

/// Polls each call whenever it asks, up to that millisecond.
fn wait_until(host: &mut Host, calls: &mut [Call], millis: u64) {
    while let Some(call) = calls.iter_mut().filter(|call| !call.is_over()).min_by_key(|call| call.wake_at())
        && call.wake_at() <= ms(millis)
    {
        let _ = host.wake(call);
    }
    host.at(millis);
}

#[test]
fn it_takes_a_longer_run_to_open_where_failures_are_usual_but_only_while_they_are() {
    let after_flaky_calls = |successes| {
        let mut host = standard();
        host.report(&[FAILURE, OK].repeat(100));
        host.report(&vec![OK; successes]);
        failures_to_open(&mut host)
    };
    assert!((12..=14).contains(&after_flaky_calls(0)));
    assert_eq!(after_flaky_calls(100), 6);
}

#[test]
fn errors_that_are_few_among_the_attempts_in_flight_count_once_those_have_had_their_time() {
    let mut host = standard();
    let _in_flight = hanging(&mut host, 50, None);
    host.report(&[FAILURE; 10]);
    host.at(START + 50).report(&[FAILURE]);
    assert_eq!(host.state(), State::Closed);
    host.at(START + 200).report(&[FAILURE]);
    assert_eq!(host.state(), State::Open);
}

#[test]
fn attempts_that_were_cancelled_or_never_reported_do_not_stay_in_flight() {
    let mut host = standard();
    hanging(&mut host, 50, None).iter_mut().for_each(|call| host.cancel(call));
    assert_eq!(failures_to_open(&mut host), 6);

    let mut host = standard();
    let _forgotten: Vec<_> = (0..50).map(|_| host.permit()).collect();
    assert_eq!(failures_to_open(host.at(START + 31_000)), 6);
}

#[test]
fn timeouts_show_no_outage_if_another_call_was_answered_meanwhile_but_errors_do() {
    for (is_error, expected) in [(false, State::Closed), (true, State::Open)] {
        let mut host = warm(json!({ "preset": "standard", "timeLimiter": { "timeoutDuration": "1s" } }));
        let mut calls = hanging(&mut host, 10, None);
        answer(&mut host, START + 800);
        if is_error {
            calls.iter_mut().for_each(|call| _ = host.finish(call, FAILURE));
        }
        wait_until(&mut host, &mut calls, START + 1_000);
        assert_eq!(host.state(), expected);
    }
}

#[test]
fn silence_opens_the_breaker_once_two_attempts_are_overdue_and_six_are_waiting() {
    for (overdue, fresh, expected) in [(2, 4, State::Open), (1, 20, State::Closed), (2, 3, State::Closed)] {
        let mut host = standard();
        let mut calls = hanging(&mut host, overdue, None);
        wait_until(&mut host, &mut calls, START + 7_000);
        let _fresh = hanging(&mut host, fresh, None);
        wait_until(&mut host, &mut calls, START + 9_000);
        assert_eq!(host.state(), expected, "{overdue} overdue and {fresh} fresh");
    }
}

#[test]
fn an_answer_breaks_the_silence_unless_it_came_in_the_first_quarter() {
    for (answered_after, expected) in [(1_000, State::Open), (4_000, State::Closed)] {
        let mut host = standard();
        let mut calls = hanging(&mut host, 10, None);
        answer(&mut host, START + answered_after);
        wait_until(&mut host, &mut calls, START + 9_000);
        assert_eq!(host.state(), expected, "{answered_after}");
    }
}

#[test]
fn silence_under_a_callers_own_deadline_counts_only_if_it_is_abnormally_long() {
    for (total, expected) in [(90, State::Closed), (3_000, State::Open)] {
        let mut host = standard();
        let mut calls = hanging(&mut host, 10, Some(total));
        wait_until(&mut host, &mut calls, START + total * 9 / 10);
        assert_eq!(host.state(), expected, "{total}");
    }
}

#[test]
fn probes_start_about_20ms_apart_and_a_refusal_says_when_the_next_is_due() {
    let mut host = standard();
    failures_to_open(&mut host);
    let mut probes = 0;
    for millis in 0..200 {
        match host.at(START + millis).acquire() {
            Ok(permit) => {
                probes += 1;
                host.record(permit, FAILURE);
            }
            Err(refusal) => assert!((ms(20)..=ms(60)).contains(&refusal.retry_after.unwrap()), "{refusal:?}"),
        }
    }
    assert!((5..=10).contains(&probes), "{probes}");
}

#[test]
fn the_attempt_that_opens_the_breaker_is_still_retried() {
    let mut host = standard();
    host.report(&[FAILURE; 5]);
    assert_eq!(host.run(&[FAILURE, OK]).ending, Ending::Served);
}

#[test]
fn a_host_may_refuse_calls_by_itself_only_once_none_is_held() {
    for (preset, age, may_refuse) in
        [("standard", 1_000, false), ("standard", 6_000, true), ("patient", 6_000, false)]
    {
        let mut host = warm(json!({ "preset": preset }));
        failures_to_open(&mut host);
        host.at(START + age).report(&[FAILURE]);
        assert_eq!(
            matches!(host.policy.fast_path(host.now), FastPath::Refuse(_)),
            may_refuse,
            "{preset}, {age}"
        );
    }
}

#[test]
fn a_held_call_gives_up_while_it_still_has_twice_the_usual_latency_left() {
    let mut host = standard();
    failures_to_open(&mut host);
    let options = CallOptions { total_duration: Some(ms(110)), ..CallOptions::default() };
    let (mut call, step) = host.begin_with(options);
    assert_eq!(step, Step::Sleep);
    assert_eq!(failure(host.wake(&mut call)).code, ErrorCode::CircuitBreakerOpen);
    assert!((ms(START + 9)..ms(START + 11)).contains(&host.now));
}

#[test]
fn an_answer_on_the_fast_path_breaks_the_silence_too_but_a_start_does_not() {
    for (successes, expected) in [(1, State::Closed), (0, State::Open)] {
        let mut host = standard();
        let mut calls = hanging(&mut host, 10, None);
        // The call that is due to be measured takes the long way.
        calls.extend(hanging(host.at(START + 4_000), 1, None));
        let FastPath::Admit { limits, .. } = host.policy.fast_path(ms(START + 4_000)) else {
            panic!("it must ask")
        };
        host.policy.absorb(limits.epoch, BatchedCounts { calls: 1, successes, ..BatchedCounts::default() });
        wait_until(&mut host, &mut calls, START + 9_000);
        assert_eq!(host.state(), expected);
    }
}

#[test]
fn a_probe_at_a_slow_upstream_closes_the_breaker_only_once_it_has_outlasted_the_failures() {
    let mut host = Host::new(json!({ "preset": "standard" }));
    let first = host.permit();
    host.at(3_000).record(first, OK);
    failures_to_open(host.at(START));
    let _probe = host.at(START + 100).permit();
    assert_eq!([host.at(START + 179).state(), host.at(START + 180).state()], [State::Open, State::Closed]);
}

#[test]
fn a_slow_attempt_is_hedged_early_only_after_one_was_lost() {
    for (was_lost, expected) in [(false, None), (true, Some(1_500))] {
        let mut host = standard();
        let mut earlier = hanging(&mut host, 1, None);
        if was_lost {
            answer(&mut host, START + 100);
        }
        wait_until(&mut host, &mut earlier, START + 9_000);
        host.cancel(&mut earlier[0]);

        let (mut call, _) =
            host.begin_with(CallOptions { resend: Some(Resend::AndHedge), ..CallOptions::default() });
        answer(&mut host, START + 9_100);
        let mut hedged_after = None;
        while call.wake_at() < ms(START + 16_900) {
            if let Step::Start(_) = host.wake(&mut call) {
                hedged_after.get_or_insert((host.now - ms(START + 8_999)).as_millis() / 100 * 100);
            }
        }
        assert_eq!(hedged_after, expected);
    }
}
