//! A request that a proxy passes on.

use tripline::http::Resend;
use tripline::proxy::{Arrival, Next, Relay, Response};
use tripline::{ErrorCode, Kind};

use super::*;

pub const GET: Arrival =
    Arrival { resend: Resend::AndHedge, has_body: false, body_bytes: None, is_grpc: false, has_hop: true };
pub const WITH_BODY: Response = Response::Held { has_body: true };

pub fn sent(arrival: Arrival, worker: &mut Replica, memory: &mut Memory) -> Relay {
    let mut relay = Relay::new(arrival, None);
    assert_eq!(relay.poll(worker, memory), Next::Send);
    relay
}

#[test]
fn a_relay_takes_one_slot_and_gives_it_back_once_however_many_swaps_it_loses() {
    let (mut memory, mut worker) = (Memory { losses: 2, ..Memory::default() }, worker(TWO_SLOTS, 1));
    let [mut streaming, mut leaving] = [(); 2].map(|()| sent(GET, &mut worker, &mut memory));
    let mut waiting = Relay::new(GET, None);
    assert_eq!(waiting.poll(&mut worker, &mut memory), Next::Queue);

    assert_eq!(streaming.finish(&mut worker, &mut memory, &Outcome::response(200), WITH_BODY), Next::Pass);
    assert_eq!(waiting.take_slot(&mut worker, &mut memory), None);
    for _ in 0..2 {
        memory.losses = 2;
        streaming.close(&mut worker, &mut memory);
    }
    assert_eq!(waiting.take_slot(&mut worker, &mut memory), Some(Next::Send));
    memory.losses = 2;
    leaving.close(&mut worker, &mut memory);
    let Snapshot { concurrent_calls, queued_calls, .. } = snapshot(&mut worker, &mut memory);
    assert_eq!((concurrent_calls, queued_calls), (1, 0));
}

#[test]
fn a_relay_retries_only_what_the_hop_can_send_again() {
    let upload = |body_bytes| Arrival { has_body: true, body_bytes, ..GET };
    for (arrival, response, next) in [
        (GET, WITH_BODY, Next::Retry),
        (GET, Response::Delivered, Next::Pass),
        (Arrival { has_hop: false, ..GET }, WITH_BODY, Next::Pass),
        (upload(Some(proxy::hop::MAX_BODY_BYTES)), WITH_BODY, Next::Retry),
        (upload(Some(proxy::hop::MAX_BODY_BYTES + 1)), WITH_BODY, Next::Pass),
        (upload(None), WITH_BODY, Next::Pass),
    ] {
        let (mut memory, mut worker) = (Memory::default(), worker(r#"{"retry": {}}"#, 1));
        let mut relay = sent(arrival, &mut worker, &mut memory);
        assert_eq!(
            relay.finish(&mut worker, &mut memory, &Outcome::response(503), response),
            next,
            "{arrival:?}"
        );
    }
}

#[test]
fn a_policy_of_one_attempt_gives_up_without_the_hop_as_it_does_in_any_host() {
    let (mut memory, mut worker) = (Memory::default(), worker(r#"{"retry": {"maxAttempts": 1}}"#, 1));
    let mut relay = sent(Arrival { has_hop: false, ..GET }, &mut worker, &mut memory);
    let next = relay.finish(&mut worker, &mut memory, &Outcome::of(Kind::Transport), WITH_BODY);
    assert!(matches!(next, Next::Reply(failure) if failure.code == ErrorCode::ServiceUnavailable));
}

#[test]
fn a_timeout_is_a_failure_unless_it_went_mostly_on_the_upload() {
    let json = r#"{"circuitBreaker": {}, "timeLimiter": {"timeoutDuration": "10s"}}"#;
    for (upload_seconds, failed_calls) in [(Some(5), 1), (Some(6), 0), (None, 0)] {
        let (mut memory, mut worker) = (Memory::default(), worker(json, 1));
        let mut relay = sent(Arrival { has_body: true, ..GET }, &mut worker, &mut memory);
        relay.upload(1, upload_seconds.map(Nanos::from_secs));
        assert_eq!(relay.poll(&mut worker, &mut memory), Next::Pass, "it is not due yet");
        memory.now = relay.wake_at();
        assert!(matches!(relay.poll(&mut worker, &mut memory), Next::Reply(_)));
        assert_eq!(snapshot(&mut worker, &mut memory).failed_calls, failed_calls);
    }
}

#[test]
fn a_relay_that_is_refused_replies_at_once() {
    let (mut memory, mut worker) =
        (Memory::default(), worker(r#"{"circuitBreaker": {"initialState": "OPEN"}}"#, 1));
    let next = Relay::new(GET, None).poll(&mut worker, &mut memory);
    assert!(matches!(next, Next::Reply(failure) if failure.code == ErrorCode::CircuitBreakerOpen));
}

#[test]
fn a_relay_does_not_retry_what_is_unsafe_to_send_again() {
    let (mut memory, mut worker) = (Memory::default(), worker(r#"{"retry": {}}"#, 1));
    let mut relay = sent(Arrival { resend: Resend::IfUnsent, ..GET }, &mut worker, &mut memory);
    assert_eq!(relay.finish(&mut worker, &mut memory, &Outcome::response(503), WITH_BODY), Next::Pass);
}

#[test]
fn a_grpc_client_gets_the_upstreams_failure_and_not_the_fallback() {
    let is_replaced = |is_grpc| {
        let (mut memory, mut worker) = (Memory::default(), worker(r#"{"fallback": {}}"#, 1));
        let mut relay = sent(Arrival { is_grpc, ..GET }, &mut worker, &mut memory);
        relay.finish(&mut worker, &mut memory, &Outcome::response(503), WITH_BODY) != Next::Pass
    };
    assert_eq!([false, true].map(is_replaced), [true, false]);
}

#[test]
fn a_stream_is_timed_only_until_it_is_answered() {
    let json = r#"{"circuitBreaker": {"slowCallDurationThreshold": "2s"}, "timeLimiter": {"timeoutDuration": "9s"}}"#;
    for (answered_after, slow_calls) in [(2, 0), (3, 1)] {
        let mut memory = Memory { now: Nanos::from_secs(60), ..Memory::default() };
        let mut worker = worker(json, 1);
        let mut relay = sent(GET, &mut worker, &mut memory);
        let stage = |relay: &Relay| (relay.is_sent(), relay.is_answered(), relay.is_over());
        assert_eq!(stage(&relay), (true, false, false));
        relay.answer(memory.now + Nanos::from_secs(answered_after));
        assert_eq!((stage(&relay), relay.wake_at()), ((true, true, false), Nanos::NEVER));

        memory.now += Nanos::from_secs(600);
        let _ = relay.finish(&mut worker, &mut memory, &Outcome::response(200), Response::Delivered);
        assert_eq!(stage(&relay), (false, false, true));
        assert_eq!(snapshot(&mut worker, &mut memory).slow_calls, slow_calls);
    }
}

#[test]
fn the_proxys_own_timeout_is_no_failure_while_the_client_still_uploads() {
    for (uploaded_at, failed_calls) in [(Some(Nanos::ZERO), 1), (None, 0)] {
        let (mut memory, mut worker) = (Memory::default(), worker(BREAKER, 1));
        let mut relay = sent(Arrival { has_body: true, ..GET }, &mut worker, &mut memory);
        relay.upload(1, uploaded_at);
        let _ = relay.finish(&mut worker, &mut memory, &Outcome::of(Kind::Timeout), Response::Missing);
        assert_eq!(snapshot(&mut worker, &mut memory).failed_calls, failed_calls);
    }
}

#[test]
fn a_worker_that_only_succeeds_tells_the_budget_of_its_calls_when_it_syncs() {
    let json = r#"{"retry": {"budget": {"minRetries": 0}}}"#;
    let (mut memory, mut healthy, mut other) =
        (Memory { now: HEARTBEAT, ..Memory::default() }, worker(json, 1), worker(json, 2));
    (0..20).for_each(|_| _ = sent(GET, &mut healthy, &mut memory));
    assert!((HEARTBEAT + Nanos(1)..Nanos::NEVER).contains(&healthy.sync_at()));
    healthy.sync(&mut memory);
    assert_eq!(healthy.sync_at(), Nanos::NEVER);

    let mut relay = sent(GET, &mut other, &mut memory);
    assert_eq!(relay.finish(&mut other, &mut memory, &Outcome::response(503), WITH_BODY), Next::Retry);
    assert_eq!(relay.take_call().unwrap().attempts(), 1);
}
