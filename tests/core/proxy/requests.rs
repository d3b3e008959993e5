//! A request that a proxy passes on, with a router whose tries meet the gate.

use tripline::host::Body;
use tripline::http::Resend;
use tripline::proxy::router::{MAX_BODY_BYTES, RetryPlan};
use tripline::proxy::{Action, Arrival, Next, ProxiedRequest, Response, TryVerdict};
use tripline::{ErrorCode, Kind, Priority};

use super::*;

const GET: Arrival = Arrival {
    resend: Resend::AndHedge,
    has_body: false,
    body_bytes: None,
    is_grpc: false,
    deadline: Nanos::NEVER,
    priority: Priority::Normal,
    cost: 1,
};
const RETRY: TryVerdict = TryVerdict::Retry { wait_seconds: 0 };
const TIMED: &str = r#"{"circuitBreaker": {}, "retry": {"waitDuration": "500ms"}, "timeLimiter": {"timeoutDuration": "10s"}}"#;

struct Routed {
    request: ProxiedRequest,
    plan: Option<RetryPlan>,
    worker: Replica,
    memory: Memory,
}

impl Routed {
    /// A request whose first try has passed the gate, if its policy retries.
    fn new(json: &str, arrival: Arrival) -> Self {
        let mut memory = Memory { now: Nanos::from_secs(60), losses: 2, ..Memory::default() };
        let mut worker = worker(json, 1);
        let mut request = ProxiedRequest::new(arrival, &settings(json));
        assert_eq!(request.poll(&mut worker, &mut memory, 0), Next::Route);
        let plan = request.plan_retries(&worker, || true);
        let mut routed = Self { request, plan, worker, memory };
        if plan.is_some() {
            assert_eq!(routed.arrive(1), Next::Release(1));
        }
        routed
    }

    fn arrive(&mut self, id: u32) -> Next {
        self.request.try_arrived(&mut self.worker, &mut self.memory, id)
    }

    fn answer(&mut self, id: u32, outcome: Outcome<'static>) -> TryVerdict {
        self.request.try_answered(&mut self.worker, &mut self.memory, id, &Response { outcome, body: None })
    }

    fn respond(&mut self, outcome: Outcome<'static>, body: Option<Body>) -> Next {
        self.request.respond(&mut self.worker, &mut self.memory, &Response { outcome, body }, 1)
    }

    fn poll_after(&mut self, millis: u64) -> Next {
        self.memory.now += Nanos::from_millis(millis);
        self.request.poll(&mut self.worker, &mut self.memory, 0)
    }

    fn snapshot(&mut self) -> Snapshot {
        snapshot(&mut self.worker, &mut self.memory)
    }
}

fn code(next: Next) -> Option<ErrorCode> {
    if let Next::Reply(failure) = next { Some(failure.code) } else { None }
}

fn retry_after(seconds: u64) -> Outcome<'static> {
    let mut outcome = Outcome::response(503);
    outcome.hints.retry_after = Some(Nanos::from_secs(seconds));
    outcome
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Status(u16),
    Dropped(Kind),
    Hangs,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, failure_persistence: None, ..Default::default() })]

    /// The router here retries everything, and its held tries may be lost at any time.
    #[test]
    fn no_router_gets_a_try_through_early_too_often_or_twice_if_unsafe(
        is_safe in any::<bool>(),
        tries in prop::collection::vec(
            (0..700u64, prop::option::weighted(0.2, 0..700u64), prop::sample::select(vec![
                Ending::Status(200), Ending::Status(503), Ending::Status(503),
                Ending::Dropped(Kind::Unsent), Ending::Dropped(Kind::Transport), Ending::Hangs,
            ])),
            1..12,
        ),
    ) {
        let json = r#"{"retry": {"waitDuration": "500ms"}, "timeLimiter": {"timeoutDuration": "2s"}, "bulkhead": {}}"#;
        let mut routed = Routed::new(json, Arrival { resend: if is_safe { Resend::Always } else { Resend::IfUnsent }, ..GET });
        let (mut released, mut executed, mut failed_at) = (0, 0, Nanos::ZERO);
        for (id, (gap, lost_after, ending)) in (1..).zip(tries) {
            let mut next = if id == 1 { Next::Release(1) } else { routed.arrive(id) };
            for _ in 0..lost_after.unwrap_or(1_000) / 10 {
                if next == Next::Wait {
                    next = routed.poll_after(10);
                }
            }
            if next == Next::Release(id) {
                prop_assert!(routed.memory.now >= failed_at + Nanos::from_millis(500));
                released += 1;
                executed += u32::from(!matches!(ending, Ending::Dropped(Kind::Unsent)));
                match ending {
                    Ending::Status(status) => _ = routed.answer(id, Outcome::response(status)),
                    Ending::Dropped(kind) => routed.request.try_dropped(id, kind, routed.memory.now),
                    Ending::Hangs => _ = routed.poll_after(2_000),
                }
                failed_at = routed.memory.now;
            }
            routed.request.try_dropped(id, Kind::Transport, routed.memory.now);
            let _ = routed.poll_after(gap);
        }
        prop_assert!(released <= 3 && (is_safe || executed <= 1));
        routed.request.close(&mut routed.worker, &mut routed.memory, 0);
        prop_assert_eq!(routed.snapshot().concurrent_calls, 0);
    }
}

#[test]
fn an_attempt_starts_only_when_it_is_due_and_a_try_is_there_to_carry_it() {
    let mut routed = Routed::new(TIMED, GET);
    assert_eq!(routed.answer(1, Outcome::response(503)), RETRY);
    assert_eq!([routed.arrive(2), routed.poll_after(499)], [Next::Wait; 2]);
    routed.request.try_dropped(2, Kind::Unsent, routed.memory.now);
    assert_eq!((routed.poll_after(100), routed.request.attempts()), (Next::Wait, 1));
    assert_eq!(routed.arrive(3), Next::Release(3));
    assert_eq!(routed.answer(3, Outcome::response(200)), TryVerdict::Final);
    assert_eq!((routed.snapshot().failed_calls, routed.request.action()), (1, Action::Retried));
}

#[test]
fn the_router_times_out_only_what_may_be_sent_again_and_leaves_room_for_a_backoff() {
    let plan = |resend| Routed::new(TIMED, Arrival { resend, ..GET }).plan.unwrap();
    assert_eq!(plan(Resend::Always).per_try_timeout, Nanos::from_millis(10_510));
    assert_eq!(plan(Resend::IfUnsent).per_try_timeout, Nanos::NEVER);
    assert!(!plan(Resend::IfUnsent).retry_on.split(',').any(|word| word == "reset"));
}

#[test]
fn the_router_sits_out_as_much_of_a_wait_as_it_can_without_being_late() {
    let wait_seconds = |json, seconds| Routed::new(json, GET).answer(1, retry_after(seconds));
    let told = |wait_seconds| TryVerdict::Retry { wait_seconds };
    assert_eq!([1, 3, 30].map(|seconds| wait_seconds(r#"{"retry": {}}"#, seconds)), [0, 2, 20].map(told));
    assert_eq!([1, 3, 30].map(|seconds| wait_seconds(TIMED, seconds)), [0, 2, 29].map(told));
}

#[test]
fn a_try_that_has_used_up_most_of_its_time_is_left_for_the_router_to_replace() {
    let mut routed = Routed::new(TIMED, GET);
    routed.answer(1, retry_after(8));
    assert_eq!([routed.arrive(2), routed.poll_after(10_510)], [Next::Wait; 2]);
    routed.request.try_dropped(2, Kind::Transport, routed.memory.now);
    assert_eq!(routed.arrive(3), Next::Release(3));
}

#[test]
fn a_timed_out_try_that_succeeds_before_its_retry_serves_the_request() {
    let mut routed = Routed::new(TIMED, GET);
    assert_eq!(routed.poll_after(10_000), Next::Wait);
    assert_eq!(routed.answer(1, Outcome::response(200)), TryVerdict::Final);
    assert!(routed.request.is_over());
}

#[test]
fn only_a_body_that_the_router_can_keep_is_sent_again() {
    for (body_bytes, verdict) in [
        (Some(MAX_BODY_BYTES), RETRY),
        (Some(MAX_BODY_BYTES + 1), TryVerdict::Final),
        (None, TryVerdict::Final),
    ] {
        let mut routed = Routed::new(TIMED, Arrival { has_body: true, body_bytes, ..GET });
        assert_eq!(routed.answer(1, Outcome::response(503)), verdict, "{body_bytes:?}");
    }
}

#[test]
fn a_timeout_is_a_failure_unless_it_went_on_waiting_for_the_client() {
    let upload = |bytes, is_last| {
        let mut routed = Routed::new(TIMED, Arrival { has_body: true, resend: Resend::IfUnsent, ..GET });
        routed.request.note_request_bytes(bytes, is_last, routed.memory.now);
        routed
    };
    for (is_last, failed_calls) in [(true, 1), (false, 0)] {
        let mut routed = upload(1, is_last);
        assert_eq!(code(routed.poll_after(10_000)), Some(ErrorCode::Timeout));
        assert_eq!(routed.snapshot().failed_calls, failed_calls);
    }
    for is_blocked in [true, false] {
        let mut routed = upload(1 << 20, false);
        assert_eq!(routed.poll_after(10_000), Next::Abort);
        if is_blocked {
            routed.request.note_blocked_upload();
        }
        assert_eq!(code(routed.respond(Outcome::of(Kind::Deadline), None)), Some(ErrorCode::Timeout));
        assert_eq!(routed.snapshot().failed_calls, u32::from(is_blocked));
    }
}

#[test]
fn a_grpc_client_gets_the_upstreams_failure_and_not_the_fallback() {
    let is_replaced = |is_grpc| {
        let mut routed = Routed::new(r#"{"fallback": {}, "bulkhead": {}}"#, Arrival { is_grpc, ..GET });
        let next = routed.respond(Outcome::response(503), Some(Body::Finite));
        (next != Next::Wait, routed.snapshot().concurrent_calls)
    };
    assert_eq!([false, true].map(is_replaced), [(true, 0), (false, 1)]);
}

#[test]
fn a_silent_body_is_a_stall_only_while_no_reader_can_be_holding_it_up() {
    for (bytes, next, failed_calls) in [(100_000, Next::Cut, 1), (200_000, Next::Wait, 0)] {
        let mut routed = Routed::new(r#"{"circuitBreaker": {}, "bulkhead": {}}"#, GET);
        assert_eq!(routed.respond(Outcome::response(200), Some(Body::Finite)), Next::Wait);
        routed.request.note_response_bytes(bytes, routed.memory.now + Nanos::from_secs(5));
        assert_eq!((routed.poll_after(34_999), routed.snapshot().concurrent_calls), (Next::Wait, 1));
        assert_eq!(routed.poll_after(1), next);
        let snapshot = routed.snapshot();
        assert_eq!((snapshot.failed_calls, snapshot.concurrent_calls), (failed_calls, 0));
    }
}

#[test]
fn a_worker_that_only_succeeds_tells_the_budget_of_its_calls_when_it_syncs() {
    let json = r#"{"retry": {"budget": {"minRetries": 0}}}"#;
    let verdict = |syncs| {
        let mut routed = Routed::new(json, GET);
        let mut healthy = worker(json, 2);
        (0..20).for_each(|_| drop(begin(&mut healthy, &mut routed.memory)));
        assert!(healthy.sync_at() < Nanos::NEVER);
        if syncs {
            healthy.sync(&mut routed.memory);
        }
        routed.answer(1, Outcome::response(503))
    };
    assert_eq!([true, false].map(verdict), [RETRY, TryVerdict::Final]);
}

#[test]
fn healthy_calls_under_the_standard_preset_write_nothing() {
    let json = r#"{"preset": "standard"}"#;
    let mut routed = Routed::new(json, GET);
    let mut writes_of_calls = |count| {
        let before = routed.memory.writes;
        for _ in 0..count {
            routed.memory.now += Nanos::from_millis(1);
            assert_eq!(routed.answer(1, Outcome::response(200)), TryVerdict::Final);
            routed.request = ProxiedRequest::new(GET, &settings(json));
            assert_eq!([routed.poll_after(0), routed.arrive(1)], [Next::Route, Next::Release(1)]);
        }
        routed.memory.writes - before
    };
    writes_of_calls(200);
    assert_eq!(writes_of_calls(100), 0);
}
