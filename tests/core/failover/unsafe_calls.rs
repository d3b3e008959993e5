//! Whatever the targets do, an unsafe call is executed at most once, and no call leaves anything behind.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use tripline::http::Resend;
use tripline::{Kind, Nanos, Outcome};

use crate::seeded::check;
use crate::world::{DEAD, HANGS, Reply, World, status, told_to_wait, with};

/// A reply, and whether the upstream acted on the request.
fn reply() -> impl Strategy<Value = (Reply, bool)> {
    select(vec![
        (status(200), true),
        (status(500), true),
        (status(503), true),
        (HANGS, true),
        ((7_000, Outcome::response(200)), true),
        ((5, Outcome::of(Kind::Transport)), true),
        (DEAD, false),
        (status(401), false),
        (told_to_wait(300), false),
    ])
}

#[test]
fn an_unsafe_call_is_executed_at_most_once_across_all_targets() {
    let settings = select(vec![
        json!({ "timeLimiter": { "timeoutDuration": 300 } }),
        json!({ "preset": "standard", "hedge": { "delay": 20 } }),
        json!({ "preset": "standard", "failover": { "order": "fastest" } }),
        json!({ "preset": "llm", "rateLimiter": { "limitForPeriod": 3 } }),
        json!({ "preset": "patient", "bulkhead": { "maxConcurrentCalls": 2, "queueCapacity": 4 } }),
        json!({ "preset": "aggressive", "bulkhead": { "maxConcurrentCalls": 1, "maxWaitDuration": 50 } }),
    ]);
    let resends = select(vec![Resend::IfUnsent, Resend::IfUnsent, Resend::Assumed, Resend::AndHedge]);
    check(
        (settings, 1..5u32, vec(reply(), 1..40), vec((resends, 0..400u64), 1..40)),
        |(settings, targets, replies, calls)| {
            let mut world = World::new(targets, settings);
            // Whether the attempt that each target got at each time was executed.
            let reply_at = |target: usize, time: u64| replies[(target + time as usize / 7) % replies.len()];
            let mut upstream = |target, time| reply_at(target, time).0;
            for (resend, gap) in &calls {
                let time = world.now + Nanos::from_millis(*gap);
                world.run_until(time, &mut upstream);
                world.now = time;
                world.begin(with(*resend), &mut upstream);
            }
            world.run_until(Nanos::NEVER, &mut upstream);

            for (run, (resend, _)) in world.runs.iter().zip(&calls) {
                let executions =
                    run.attempts.iter().filter(|(target, time)| reply_at(*target, *time).1).count();
                assert!(*resend != Resend::IfUnsent || executions <= 1, "{run:?}");
            }
            for (policy, driver) in &mut world.policies.all {
                let readings = policy.snapshot(world.now);
                assert_eq!(
                    (readings.concurrent_calls, readings.queued_calls, driver.is_empty()),
                    (0, 0, true)
                );
            }
        },
    );
}
