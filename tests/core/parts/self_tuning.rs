//! What the presets `standard`, `patient` and `llm` promise.

use serde_json::{Value as Json, json};
use tripline::host::{CallOptions, Ending, FastPath, Step};
use tripline::http::Resend;
use tripline::{ErrorCode, Event, Intervention, Nanos, Outcome, Priority, State};

use crate::host::{FAILURE, Host, OK, ms, overlay, read, told_to_wait};
use crate::world::{Conditions, Record, World};

const HEALTHY: Conditions = Conditions::HEALTHY;
const OUTAGE: Conditions = Conditions { errors: 1.0, ..HEALTHY };
const BLACK_HOLE: Conditions = Conditions { hangs: 1.0, ..HEALTHY };

fn standard_with(changes: Json) -> Json {
    overlay(json!({ "preset": "standard" }), changes)
}

fn sent(resend: Resend) -> CallOptions {
    CallOptions { resend: Some(resend), ..CallOptions::default() }
}

fn within(millis: u64) -> CallOptions {
    CallOptions { total_duration: Some(ms(millis)), ..sent(Resend::AndHedge) }
}

/// A world whose upstream has been healthy for ten seconds.
fn warm(preset: &str, options: CallOptions) -> World {
    let mut world = World::new(json!({ "preset": preset }), options);
    world.play(10.0, HEALTHY);
    world
}

fn is_untouched(call: &Record) -> bool {
    call.is_served() && call.starts == [call.began]
}

fn notable(host: &mut Host) -> Vec<String> {
    let is_notable = |event: &Event| matches!(event, Event::StateChange { .. } | Event::Intervention(_));
    host.events().into_iter().filter(is_notable).map(|event| event.message("api", "")).collect()
}

#[test]
fn a_healthy_upstream_has_no_call_refused_delayed_or_repeated_whatever_its_speed_and_the_rate() {
    for latency in [0.2, 50.0, 3_000.0, 15_000.0] {
        for (rate, batch) in [(0.1, 1), (40.0, 1), (20.0, 400)] {
            for options in [CallOptions::default(), sent(Resend::AndHedge)] {
                let mut world = World::new(json!({ "preset": "standard" }), options);
                let calls = world.play(150.0, Conditions { latency, rate, batch, ..HEALTHY });
                world.settle();
                assert_eq!(
                    world.share(&calls, is_untouched),
                    1.0,
                    "{latency}ms, {rate}/s in batches of {batch}"
                );
            }
        }
    }
}

#[test]
fn an_upstream_that_slows_or_queues_within_two_thirds_of_the_callers_deadline_is_healthy() {
    let mut world = warm("standard", within(3_000));
    world.play(20.0, Conditions { latency: 1_500.0, ..HEALTHY });
    world.play(20.0, Conditions { rate: 300.0, latency: 1_500.0, ..HEALTHY });
    world.play(10.0, HEALTHY);
    world.play(20.0, Conditions { rate: 30.0, batch: 120, workers: 4, ..HEALTHY });
    world.settle();
    assert!(world.calls.iter().all(is_untouched));
}

#[test]
fn rare_errors_that_come_back_first_in_a_batch_open_nothing() {
    let mut world = World::new(json!({ "preset": "standard" }), CallOptions::default());
    world.play(120.0, Conditions { rate: 20.0, batch: 400, latency: 5_000.0, errors: 0.02, ..HEALTHY });
    assert_eq!(notable(&mut world.host), [""; 0]);
}

#[test]
fn callers_with_too_short_a_deadline_harm_nobody_else() {
    let mut world = warm("standard", within(20));
    world.play(1.0, HEALTHY);
    world.options = CallOptions::default();
    let calls = world.play(5.0, HEALTHY);
    world.settle();
    assert_eq!(world.share(&calls, is_untouched), 1.0);
}

#[test]
fn random_errors_are_retried_and_raise_few_alarms() {
    for (errors, least_served, most_lines) in [(0.3, 0.99, 0), (0.7, 0.5, 12)] {
        let mut world = warm("standard", CallOptions::default());
        let calls = world.play(120.0, Conditions { errors, ..HEALTHY });
        world.settle();
        assert!(world.share(&calls, Record::is_served) > least_served);
        let lines = notable(&mut world.host);
        assert!(lines.len() <= most_lines, "{lines:?}");
    }
}

#[test]
fn errors_are_retried_less_once_latency_shows_a_queue_but_not_for_a_few_milliseconds() {
    for (usual, load) in [(2.0, 1.35..1.5), (50.0, 1.0..1.1)] {
        let mut world = World::new(json!({ "preset": "standard" }), CallOptions::default());
        world.play(10.0, Conditions { latency: usual, ..HEALTHY });
        let calls = world.play(30.0, Conditions { latency: 4.0 * usual, errors: 0.3, ..HEALTHY });
        world.settle();
        assert!(load.contains(&world.load(&calls)), "{} at {usual}ms", world.load(&calls));
    }
}

#[test]
fn no_fault_sustains_twice_the_load_or_sends_an_unsafe_call_twice() {
    let shares = [0.3, 0.6, 0.85, 1.0];
    let errors = shares.map(|errors| Conditions { errors, ..HEALTHY });
    let hangs = shares.map(|hangs| Conditions { hangs, ..HEALTHY });
    for fault in errors.into_iter().chain(hangs) {
        for (options, most) in
            [(within(3_000), 2.0), (CallOptions::default(), 2.0), (sent(Resend::IfUnsent), 1.0)]
        {
            let mut world = warm("standard", options);
            let calls = world.play(60.0, fault);
            world.settle();
            assert!(world.load(&calls) <= most, "{} in {fault:?}", world.load(&calls));
            assert!(most > 1.0 || world.calls.iter().all(|call| call.starts.len() <= 1));
        }
    }
}

#[test]
fn calls_are_held_through_a_blip() {
    let mut world = warm("standard", sent(Resend::IfUnsent));
    let calls = world.play(1.0, Conditions { rate: 200.0, ..OUTAGE });
    world.play(5.0, HEALTHY);
    assert!(world.share(&calls, Record::is_served) > 0.8);
}

#[test]
fn an_outage_holds_calls_for_two_seconds_at_first_then_refuses_at_once_and_says_why() {
    let mut world = warm("standard", CallOptions::default());
    let early = world.play(5.2, OUTAGE);
    let late = world.play(30.0, OUTAGE);
    let snapshot = world.host.snapshot();
    assert_eq!((snapshot.state, snapshot.reason), (State::Open, Some(Intervention::FailuresInARow(6))));
    assert_eq!(snapshot.to_value().get("reason"), Some(&"6 attempts in a row failed".into()));

    assert_eq!(world.share(&early, |call| call.held_for() <= ms(2_000) && call.duration() < ms(2_030)), 1.0);
    assert!(world.share(&early, |call| call.held_for() == ms(2_000)) > 0.2);
    world.play(0.3, HEALTHY);
    let after = world.play(5.0, HEALTHY);
    world.settle();
    assert_eq!(world.share(&late, |call| call.duration() <= ms(5)), 1.0);
    assert_eq!(world.share(&late, |call| call.code() == Some(ErrorCode::CircuitBreakerOpen)), 1.0);
    assert!(world.load(&late) < 0.2);
    assert_eq!(world.share(&after, is_untouched), 1.0);
    assert_eq!(
        notable(&mut world.host),
        [
            "api: 6 attempts in a row failed",
            "api: circuit breaker went from CLOSED to OPEN",
            "api: circuit breaker went from OPEN to CLOSED"
        ]
    );
    assert_eq!(world.host.snapshot().reason, None);
}

#[test]
fn a_slow_upstream_need_not_answer_a_probe_to_end_an_outage() {
    let slow = Conditions { latency: 10_000.0, ..HEALTHY };
    let mut world = World::new(json!({ "preset": "standard" }), CallOptions::default());
    world.play(30.0, slow);
    world.play(30.0, Conditions { errors: 1.0, ..slow });
    assert_eq!(world.host.state(), State::Open);
    world.play(0.5, slow);
    assert_eq!(world.host.state(), State::Closed);
}

#[test]
fn after_a_minute_without_calls_an_outage_is_forgotten() {
    let mut host = Host::new(json!({ "preset": "standard" }));
    host.at(1_000).report(&[FAILURE; 6]);
    assert_eq!(host.acquire().unwrap_err().code, ErrorCode::CircuitBreakerOpen);
    host.at(62_000);
    assert!((0..10).all(|_| host.acquire().is_ok()));
}

#[test]
fn a_black_hole_is_noticed_within_ten_seconds_with_only_the_presets_deadline() {
    for rate in [1.0, 50.0] {
        let mut world = warm("standard", CallOptions::default());
        world.play(10.0, Conditions { rate, ..BLACK_HOLE });
        let snapshot = world.host.snapshot();
        assert_eq!(
            (snapshot.state, snapshot.reason),
            (State::Open, Some(Intervention::Unanswered(ms(8_000))))
        );
    }
}

#[test]
fn stragglers_before_a_black_hole_do_not_make_it_pass_for_an_overload() {
    let mut world = warm("standard", within(10_000));
    world.play(0.1, Conditions { latency: 5_000.0, spread: 0.1, ..HEALTHY });
    world.play(0.1, HEALTHY);
    world.play(22.0, BLACK_HOLE);
    world.play(0.5, HEALTHY);
    let after = world.play(5.0, HEALTHY);
    world.settle();
    assert_eq!(world.share(&after, is_untouched), 1.0);
    let lines = notable(&mut world.host);
    assert!(!lines.iter().any(|line| line.contains("may run at once")), "{lines:?}");
}

#[test]
fn a_lost_attempt_is_hedged_if_that_is_allowed_and_else_aborted_and_sent_again() {
    for rate in [0.01, 50.0] {
        for (options, attempts, aborted) in
            [(sent(Resend::AndHedge), 2, 0), (CallOptions::default(), 2, 1), (sent(Resend::IfUnsent), 1, 1)]
        {
            let mut world = warm("standard", options);
            let lost = world.play(0.01, BLACK_HOLE).start;
            world.play(40.0, Conditions { rate, ..HEALTHY });
            let call = &world.calls[lost];
            assert_eq!((call.starts.len(), call.aborted.len()), (attempts, aborted));
            assert_eq!(call.is_served() && call.duration() < ms(10_000), attempts == 2, "{call:?}");
        }
    }
}

#[test]
fn while_attempts_get_lost_they_are_hedged_sooner() {
    let mut world = warm("standard", sent(Resend::AndHedge));
    let hangs = Conditions { hangs: 0.2, ..HEALTHY };
    world.play(10.0, hangs);
    let calls = world.play(30.0, hangs);
    world.play(30.0, HEALTHY);
    assert!(world.share(&calls, |call| call.is_served() && call.duration() < ms(2_000)) > 0.9);
}

#[test]
fn a_healthy_call_stays_on_the_fast_path_even_after_an_error() {
    let mut host = Host::new(json!({ "preset": "standard" }));
    host.at(1_000).report(&[OK; 30]);
    host.report(&[FAILURE]);
    let FastPath::Admit { limits, .. } = host.policy.fast_path(host.now) else {
        panic!("every call must ask")
    };
    let attempt = limits.begin(&CallOptions::default(), host.now).unwrap();
    assert_eq!(attempt.wake_at(), ms(7_000));
    assert!(limits.absorbs(&attempt, Nanos::ZERO, host.now).is_some());
}

#[test]
fn a_slow_endpoint_is_aborted_once_and_then_known() {
    let mut world = warm("standard", CallOptions::default());
    let slow = Conditions { rate: 0.04, latency: 15_000.0, spread: 0.0, ..HEALTHY };
    let calls = world.play(100.0, slow);
    let attempts: Vec<_> = world.calls[calls.clone()].iter().map(|call| call.starts.len()).collect();
    assert_eq!((attempts, world.share(&calls, Record::is_served)), (vec![2, 1, 1, 1], 1.0));
}

#[test]
fn a_spike_is_cut_to_what_the_upstream_can_answer_and_low_priority_goes_first() {
    let normal = Conditions { workers: 4, ..HEALTHY };
    let spike = Conditions { rate: 160.0, ..normal };
    let mut world = World::new(json!({ "preset": "standard" }), within(1_000));
    world.play(10.0, normal);
    let calls = world.play(30.0, spike);
    assert!(matches!(world.host.snapshot().reason, Some(Intervention::Overloaded(30..=80))));
    assert!(world.share(&calls, Record::is_served) > 0.45);
    assert!(world.share(&calls, |call| call.code() == Some(ErrorCode::BulkheadFull)) > 0.45);

    let mut admitted = [0; 3];
    for _ in 0..300 {
        for (count, priority) in admitted.iter_mut().zip([Priority::Low, Priority::Normal, Priority::High]) {
            world.options.priority = priority;
            let call = world.play(1.0 / spike.rate, spike).start;
            *count += u32::from(!world.calls[call].is_refused());
        }
    }
    assert!(admitted[0] < 30 && admitted[0] < admitted[1] && admitted[2] == 300, "{admitted:?}");

    world.options.priority = Priority::Normal;
    world.play(5.0, normal);
    assert_eq!(world.host.snapshot().reason, None);
    assert_eq!(notable(&mut world.host).len(), 1);
}

#[test]
fn a_patient_call_waits_out_an_outage() {
    for rate in [0.1, 50.0] {
        let mut world = warm("patient", CallOptions::default());
        let calls = world.play(20.0, Conditions { rate, ..OUTAGE });
        world.play(30.0, Conditions { rate, ..HEALTHY });
        assert_eq!(world.share(&calls, Record::is_served), 1.0, "at {rate} calls a second");
    }
}

#[test]
fn a_patient_batch_is_served_after_an_outage_though_no_further_call_comes() {
    let mut world = warm("patient", CallOptions::default());
    let calls = world.play(1.0, Conditions { rate: 500.0, batch: 500, ..OUTAGE });
    world.play(40.0, Conditions { rate: 0.01, ..HEALTHY });
    assert_eq!(world.share(&calls, Record::is_served), 1.0);
}

#[test]
fn the_llm_preset_repeats_no_slow_attempt_and_shares_a_servers_pause() {
    let mut world = warm("llm", sent(Resend::AndHedge));
    let calls = world.play(60.0, Conditions { rate: 1.0, latency: 290_000.0, ..HEALTHY });
    let lost = world.play(0.01, BLACK_HOLE).start;
    world.play(601.0, Conditions { rate: 1.0, ..HEALTHY });
    assert_eq!(world.share(&calls, is_untouched), 1.0);
    assert_eq!((world.calls[lost].starts.len(), world.calls[lost].duration()), (1, ms(600_000)));

    let mut host = Host::new(json!({ "preset": "llm" }));
    let run = host.at(1_000).run_with(sent(Resend::IfUnsent), &[Outcome::response(529), OK]);
    assert_eq!((run.ending, run.starts.len()), (Ending::Served, 2));
    host.report(&[told_to_wait(429, 20_000)]);
    assert_eq!(host.begin().1, Step::Sleep);
    assert_eq!(host.policy.settings().idle_timeout(), ms(60_000));
}

#[test]
fn a_written_key_fixes_just_its_own_part() {
    let untuned = |changes| {
        let settings = read(standard_with(changes)).unwrap();
        let tree = serde_json::to_value(settings.to_value()).unwrap();
        assert_eq!(read(tree.clone()).unwrap(), settings, "the effective settings read back the same");
        let keys = tree["selfTuning"].as_object().unwrap().iter();
        keys.filter(|(key, is_on)| **is_on == false && *key != "patient")
            .map(|(key, _)| key.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        untuned(json!({ "circuitBreaker": { "failureStatuses": [500] }, "retry": { "jitter": "full" } })),
        [""; 0]
    );
    assert_eq!(untuned(json!({ "circuitBreaker": { "waitDurationInOpenState": "1s" } })), ["circuitBreaker"]);
    assert_eq!(untuned(json!({ "retry": { "maxAttempts": 8 } })), ["backoff"]);
    assert_eq!(untuned(json!({ "retry": { "budget": false } })), ["retryBudget"]);
    assert_eq!(untuned(json!({ "timeLimiter": { "totalDuration": "1m" } })), ["earlyOverdue"]);
    assert_eq!(untuned(json!({ "bulkhead": { "adaptive": true } })), ["concurrencyLimit"]);
    assert_eq!(untuned(json!({ "hedge": { "delay": 50 } })), ["replaceLostAttempts"]);
}

#[test]
fn written_keys_take_effect() {
    let mut host = Host::new(standard_with(json!({ "circuitBreaker": { "failureRateThreshold": 30 } })));
    host.at(1_000).report(&[OK, OK, OK, OK, OK, OK, OK, FAILURE, FAILURE, FAILURE]);
    assert_eq!(host.at(2_000).acquire().unwrap_err().retry_after, Some(ms(9_000) + Nanos(1)));

    let retry = json!({ "maxAttempts": 4, "waitDuration": "3s", "enableExponentialBackoff": false, "jitter": "none" });
    let run = Host::new(standard_with(json!({ "retry": retry }))).at(1_000).run(&[FAILURE; 9]);
    assert_eq!(run.starts, [1_000, 4_000, 7_000, 10_000]);

    let mut host = Host::new(standard_with(json!({ "timeLimiter": { "timeoutDuration": "12s" } })));
    host.at(1_000).report(&[OK; 30]);
    assert_eq!(host.run(&[]).starts[1] / 1_000, 13);
}

#[test]
fn an_operators_state_outranks_the_measurements() {
    let mut host = Host::new(json!({ "preset": "standard" }));
    for state in [State::Disabled, State::MetricsOnly] {
        host.move_to(state);
        host.report(&[FAILURE; 50]);
    }
    host.move_to(State::Closed);
    host.at(1_000).move_to(State::Open);
    assert!(host.at(10_000).acquire().is_err());
    let probes = [(); 3].map(|()| host.at(11_001).permit());
    probes.into_iter().for_each(|probe| host.at(20_000).record(probe, OK));
    assert_eq!(host.state(), State::Closed);

    let running = host.permit();
    host.report(&[FAILURE; 6]);
    host.move_to(State::ForcedOpen);
    host.record(running, OK);
    assert_eq!(host.at(500_000).run(&[OK]).failure().code, ErrorCode::CircuitBreakerOpen);
}

#[test]
fn a_reload_keeps_an_outage_open() {
    let mut host = Host::new(json!({ "preset": "standard" }));
    host.at(1_000).report(&[FAILURE; 6]);
    host.reconfigure(json!({ "preset": "patient" }));
    assert_eq!(host.state(), State::Open);
    host.reconfigure(json!({ "preset": "aggressive" }));
    assert!(host.at(5_000).acquire().is_err());
}

#[test]
fn the_failure_rate_follows_the_probes_of_an_outage() {
    let mut host = Host::new(json!({ "preset": "standard" }));
    host.report(&[OK; 20]);
    for _ in 0..20 {
        host.now += ms(200);
        host.report(&[FAILURE]);
    }
    assert_eq!((host.state(), host.snapshot().failure_rate), (State::Open, 100.0));
}
