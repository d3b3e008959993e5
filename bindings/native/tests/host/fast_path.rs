//! The fast path changes nothing that can be seen.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value as Json, json};
use tripline_native::{Call, Counter, Error, Policy, State, Topic};

use crate::{DOWN, OK, manual, ms, poll_once, settings};

/// More permits than a shard can hold, so that a call which takes them always asks the core.
const MANY: u32 = 1 << 20;

/// Settings for calls that take `permits` each.
fn random_settings(rng: &mut Rng, permits: u32) -> Json {
    let parts = [
        (
            "circuitBreaker",
            json!({
                "slidingWindowType": rng.choice(["COUNT_BASED", "TIME_BASED"]),
                "slidingWindowSize": rng.u32(2..24),
                "minimumNumberOfCalls": rng.u32(1..12),
                "consecutiveFailures": rng.u32(2..20),
                "slowCallDurationThreshold": rng.u32(50..2_000),
                "slowCallRateThreshold": 60,
                "waitDurationInOpenState": rng.u32(10..800),
                "automaticTransitionFromOpenToHalfOpenEnabled": rng.bool(),
                "permittedNumberOfCallsInHalfOpenState": 2,
            }),
        ),
        (
            "retry",
            json!({
                "waitDuration": rng.choice([0, 40]),
                "budget": { "minRetries": rng.u32(0..3) },
                "idempotent": rng.u8(..4) > 0,
            }),
        ),
        (
            "timeLimiter",
            json!({ "timeoutDuration": rng.u32(100..3_000), "totalDuration": rng.u32(500..5_000) }),
        ),
        ("bulkhead", json!({ "maxConcurrentCalls": rng.u32(1..6), "maxWaitDuration": rng.choice([0, 300]) })),
        (
            "rateLimiter",
            json!({ "limitForPeriod": permits * rng.u32(1..30), "timeoutDuration": rng.choice([0, 0, 300, 1_500]) }),
        ),
        ("hedge", json!({ "delay": rng.u32(20..400) })),
    ];
    let never_reached = ("rateLimiter", json!({ "limitForPeriod": permits * 2_000 }));
    [never_reached].into_iter().chain(parts.into_iter().filter(|_| rng.u8(..3) > 0)).collect()
}

type Running<'a> = (Pin<Box<dyn Future<Output = Result<(), Error<&'static str>>> + 'a>>, Arc<AtomicU8>);

/// A call whose next attempt to be polled ends as its switch says.
fn start(call: Call<'_>) -> Running<'_> {
    let switch = Arc::new(AtomicU8::new(0));
    let read = Arc::clone(&switch);
    let call = call.execute(move |_| {
        let read = Arc::clone(&read);
        poll_fn(move |_| {
            [Poll::Pending, Poll::Ready(OK), Poll::Ready(DOWN)][usize::from(read.swap(0, Relaxed))]
        })
    });
    (Box::pin(call), switch)
}

/// All that a seeded run shows its caller and its listeners.
fn observe(seed: u64, permits: u32) -> Vec<String> {
    let mut rng = Rng::with_seed(seed);
    let (policy, clock) = manual(random_settings(&mut rng, permits));
    let (sender, events) = std::sync::mpsc::channel();
    for topic in Topic::ALL.iter().filter(|_| rng.bool()) {
        let sender = sender.clone();
        policy.on(*topic, move |event| sender.send(format!("{event:?}")).unwrap());
    }
    let snapshot = |policy: &Policy| {
        let mut snapshot = policy.snapshot();
        snapshot.available_permissions = snapshot.available_permissions.map(|left| left / i64::from(permits));
        format!("{snapshot:?}")
    };
    let (mut running, mut seen, failures) = (Vec::<Running>::new(), Vec::new(), rng.u8(..60));
    for _ in 0..600 {
        let at = rng.usize(..running.len().max(1));
        let call = policy.call().permits(permits);
        let call = if rng.bool() { call } else { call.idempotent(rng.u8(..4) > 0) };
        match rng.u8(..100) {
            0..3 => running.push(start(call.total_duration(ms(rng.u64(..4) * 200)))),
            3..40 => running.push(start(call)),
            40..80 if !running.is_empty() => {
                running[at].1.store(1 + u8::from(rng.u8(..100) < failures), Relaxed)
            }
            80..82 if !running.is_empty() => drop(running.remove(at)),
            82 => policy.reconfigure(settings(random_settings(&mut rng, permits))).unwrap(),
            83 => seen.push(format!("{:?}", policy.transition_to(*rng.choice(State::ALL).unwrap()))),
            84 => seen.push(snapshot(&policy)),
            _ => clock.advance(ms(rng.u64(..300))),
        }
        running.retain_mut(|(call, _)| {
            poll_once(call.as_mut()).map(|end| seen.push(format!("{end:?}"))).is_pending()
        });
        seen.extend(events.try_iter());
    }
    drop(running);
    seen.push(format!("{} {:?}", snapshot(&policy), policy.counters()));
    seen
}

#[test]
fn calls_end_alike_whether_or_not_the_core_is_asked_every_time() {
    for seed in 0..400 {
        for (fast, asked) in observe(seed, 1 + seed as u32 % 3).iter().zip(observe(seed, MANY)) {
            assert_eq!(*fast, asked, "seed {seed}");
        }
    }
}

#[test]
fn a_call_that_began_as_not_idempotent_is_not_sent_again_after_a_reload() {
    let (policy, _) = manual(json!({ "retry": { "idempotent": false } }));
    policy.execute_blocking(|_| OK).unwrap();
    let reload = || policy.reconfigure(settings(json!({ "retry": {} }))).unwrap();
    let error = policy.execute_blocking(|_| DOWN.inspect_err(|_| reload())).unwrap_err();
    assert_eq!(error.details().unwrap().attempts(), 1);
}

#[test]
fn failures_keep_their_place_in_the_window_whichever_threads_make_the_calls() {
    for seed in 0..20 {
        let json = json!({ "circuitBreaker": { "slidingWindowSize": 30, "minimumNumberOfCalls": 5 }, "rateLimiter": { "limitForPeriod": MANY * 2_000 } });
        let (mut rng, (policy, _), (asked, _)) = (Rng::with_seed(seed), manual(json.clone()), manual(json));
        for _ in 0..12 {
            // Each turn is a new thread's, on the next shard.
            for _ in 0..5 {
                let replies: Vec<_> =
                    (0..rng.u8(..12)).map(|_| if rng.u8(..4) == 0 { DOWN } else { OK }).collect();
                let run = |call: Call<'_>| -> Vec<_> {
                    replies.iter().map(|reply| call.clone().execute_blocking(|_| *reply)).collect()
                };
                let ends = std::thread::scope(|scope| scope.spawn(|| run(policy.call())).join().unwrap());
                assert_eq!(ends, run(asked.call().permits(MANY)), "seed {seed}");
            }
            assert_eq!(
                (crate::window(&policy), policy.state(), policy.counters()),
                (crate::window(&asked), asked.state(), asked.counters()),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn counts_are_exact_past_what_a_shard_can_hold() {
    let (policy, clock) = manual(json!({ "circuitBreaker": {}, "rateLimiter": {
        "limitForPeriod": 50_000 * 100, "limitRefreshPeriod": "1h", "timeoutDuration": 0,
    }}));
    let work = |n: u64| {
        policy.call().permits(100).execute_blocking(|_| OK.inspect(|()| clock.advance(ms(n % 2 * 2))))
    };
    assert_eq!((0..60_000).filter(|n| work(*n).is_ok()).count(), 50_000);
    policy.transition_to(State::ForcedOpen).unwrap();
    assert!((0..1_100_000).all(|n| work(n).is_err()));

    let counters = policy.counters();
    assert_eq!(
        (counters[Counter::SuccessfulAttempts], counters[Counter::RefusedByBreaker]),
        (50_000, 1_100_000)
    );
    assert_eq!(counters.durations.counts[..2], [25_000, 25_000]);
    assert_eq!(counters.durations.total_micros, 25_000 * 2_000);
}

#[test]
fn durations_are_exact_past_what_a_shard_can_hold() {
    let (policy, clock) = manual(json!({}));
    let micros = [7, 900, 30_000, 2_000_000].repeat(1_500);
    for duration in &micros {
        policy
            .execute_blocking(|_| OK.inspect(|()| clock.advance(Duration::from_micros(*duration))))
            .unwrap();
    }
    let durations = policy.counters().durations;
    assert_eq!((durations.count(), durations.counts[0]), (6_000, 3_000));
    assert_eq!(durations.total_micros, micros.iter().sum::<u64>());
}

#[test]
fn a_bulkhead_wider_than_a_shard_admits_exactly_its_limit() {
    let (policy, _) = manual(json!({ "bulkhead": { "maxConcurrentCalls": 10_000 } }));
    let mut running: Vec<_> = (0..10_001).map(|_| start(policy.call())).collect();
    running.retain_mut(|(call, _)| poll_once(call.as_mut()).is_pending());
    assert_eq!(running.len(), 10_000);
    for (mut call, switch) in running {
        switch.store(1, Relaxed);
        assert_eq!(poll_once(call.as_mut()), Poll::Ready(Ok(())));
    }
    assert_eq!(crate::held(&policy), (0, 0));
}
