//! What ends a call, in place of sending it to another target.

use serde_json::{Value as Json, json};
use tripline::host::{CallOptions, Ending, FailoverCall, Step};
use tripline::http::Resend;
use tripline::{ErrorCode, Event, Kind, Outcome, Topic};

use crate::world::{HANGS, World, ms, status, with};

/// One call that a test drives by hand. It begins at 10s.
struct Driven {
    world: World,
    call: FailoverCall,
}

impl Driven {
    fn new(settings: Json) -> Self {
        let mut world = World::new(2, settings);
        world.now = ms(10_000);
        world.policy(1).subscribe([Topic::Success, Topic::Failure]);
        let call = FailoverCall::new(&mut world.failover, CallOptions::default(), world.now);
        let mut driven = Self { world, call };
        assert!(matches!(driven.poll_at(10_000), Step::Start(_)));
        driven
    }

    fn poll_at(&mut self, millis: u64) -> Step {
        self.world.now = ms(millis);
        self.call.poll(&mut self.world.failover, &mut self.world.policies, self.world.now)
    }

    fn report(&mut self, attempt: u32, outcome: Outcome) -> Step {
        let World { failover, policies, now, .. } = &mut self.world;
        self.call.report(failover, policies, attempt, &outcome, None, *now)
    }

    /// Both targets' attempts have timed out, and the call is in its backoff until 12.5s.
    fn after_two_timeouts() -> Self {
        let mut driven = Self::new(json!({ "retry": {}, "timeLimiter": {} }));
        for millis in [11_000, 12_000] {
            assert!(matches!(driven.poll_at(millis), Step::TimedOut { .. }));
            let _ = driven.poll_at(millis);
        }
        assert_eq!((driven.poll_at(12_100), driven.call.attempts()), (Step::Sleep, 2));
        driven
    }
}

#[test]
fn a_late_success_ends_a_call_that_is_in_its_backoff_and_a_late_failure_does_not() {
    let mut driven = Driven::after_two_timeouts();
    assert_eq!((driven.report(1, Outcome::response(503)), driven.call.is_over()), (Step::Sleep, false));
    assert_eq!(
        (driven.report(2, Outcome::success()), driven.call.is_over()),
        (Step::End(Ending::Served), true)
    );
    assert_eq!(
        driven.world.policy(1).poll_event(),
        Some(Event::Success { attempts: 2, duration: ms(2_100) })
    );
    assert_eq!(driven.report(1, Outcome::success()), Step::End(Ending::Cancelled));
}

#[test]
fn a_late_success_is_dropped_once_the_next_attempt_runs() {
    let mut driven = Driven::after_two_timeouts();
    assert!(matches!(driven.poll_at(12_500), Step::Start(_)));
    assert_eq!(driven.report(1, Outcome::success()), Step::Wait);
}

#[test]
fn a_drain_ends_a_backoff_at_once() {
    let mut driven = Driven::after_two_timeouts();
    driven.world.failover.drain();
    (0..2).for_each(|target| driven.world.policy(target).drain());
    assert!(matches!(driven.poll_at(12_101), Step::End(Ending::Failed(_))));
}

#[test]
fn a_cancelled_call_frees_its_targets_slot() {
    let Driven { mut world, mut call } = Driven::new(json!({ "bulkhead": {} }));
    call.cancel(&mut world.failover, &mut world.policies, world.now);
    assert_eq!(world.policy(0).snapshot(ms(10_000)).concurrent_calls, 0);
}

#[test]
fn an_error_that_is_not_retried_moves_on_only_if_it_is_about_the_target() {
    let mut gave_up = Outcome::response(503);
    gave_up.hints.gave_up = true;
    for (outcome, targets) in
        [(Outcome::response(501), &[0][..]), (gave_up, &[0, 1]), (Outcome::of(Kind::Untrusted), &[0, 1])]
    {
        let run = World::new(2, json!({ "retry": {} })).call(CallOptions::default(), |_, _| (10, outcome));
        assert_eq!(run.targets(), targets, "{outcome:?}");
    }
}

#[test]
fn a_call_does_not_come_back_to_a_target_that_cannot_be_trusted() {
    let replies = [(10, Outcome::of(Kind::Untrusted)), status(503)];
    let mut world = World::new(2, json!({ "retry": { "maxAttempts": 4 } }));
    assert_eq!(world.call(CallOptions::default(), |target, _| replies[target]).targets(), [0, 1, 1, 1]);
}

#[test]
fn a_calls_own_limit_on_attempts_holds_across_targets() {
    let options = CallOptions { max_attempts: Some(2), ..CallOptions::default() };
    assert_eq!(World::new(3, json!({})).call(options, |_, _| status(503)).targets(), [0, 1]);
}

#[test]
fn a_lost_attempt_is_aborted_for_another_target_only_once_and_only_if_it_can_be_stopped() {
    for (can_stop, targets) in [(true, &[0, 1][..]), (false, &[0])] {
        let mut world = World::new(
            3,
            json!({ "preset": "standard", "timeLimiter": { "cancelRunningFuture": can_stop } }),
        );
        world.load(CallOptions::default(), 100, 2_000, |_, _| status(200));
        let run = world.call(with(Resend::Always), |_, _| HANGS);
        assert_eq!((&run.targets()[..], run.failure().code), (targets, ErrorCode::Timeout));
        assert!(
            run.attempts[1..].iter().all(|(_, at)| (6_000..9_000).contains(&(at - run.began))),
            "{run:?}"
        );
    }
}

#[test]
fn with_nothing_known_of_any_target_an_attempt_has_two_thirds_of_the_deadline() {
    let mut world = World::new(2, json!({ "preset": "standard" }));
    world.now = ms(100_000);
    let run = world.call(with(Resend::AndHedge), |target, _| [HANGS, status(200)][target]);
    assert!(run.is_served() && (120_000..121_000).contains(&run.attempts[1].1), "{run:?}");
}

#[test]
fn chaos_at_every_target_leaves_no_result_to_hand_over() {
    let mut world = World::new(2, json!({ "chaos": { "errorRate": 100 } }));
    let failure = world.call(CallOptions::default(), |_, _| status(200)).failure();
    assert_eq!(
        (failure.code, failure.keeps_result, failure.injected_status),
        (ErrorCode::ServiceUnavailable, false, Some(503))
    );
}
