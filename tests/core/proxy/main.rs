//! Workers that share a policy through a store.
#![cfg(feature = "proxy")]

mod config;
mod fleet;
mod keys;
mod leases;
mod requests;

use std::collections::HashMap;

use proptest::prelude::*;
use tripline::host::{Call, CallOptions, Step};
use tripline::proxy::{
    Evidence, FilterConfig, HEARTBEAT, Input, MAX_BYTES, MAX_TRIES, Replica, Store, Transaction,
};
use tripline::{Ask, Counter, Nanos, Outcome, Policy, SettingsError, Snapshot, State, Topic, ValidSettings};

const ENTRY: &str = "policy";

#[derive(Default)]
struct Memory {
    entries: HashMap<String, (Vec<u8>, u32)>,
    reads: u32,
    writes: u32,
    now: Nanos,
    /// So many of the next swaps lose.
    losses: u32,
}

impl Store for Memory {
    fn load(&mut self, name: &str) -> (Vec<u8>, u32) {
        self.reads += 1;
        self.entries.get(name).cloned().unwrap_or_default()
    }

    fn swap(&mut self, name: &str, bytes: &[u8], version: u32) -> bool {
        assert!(name != ENTRY || bytes.len() <= MAX_BYTES, "{} bytes", bytes.len());
        assert_eq!(version, self.entries.get(name).map_or(0, |(_, version)| *version));
        if self.losses > 0 {
            self.losses -= 1;
            return false;
        }
        self.entries.insert(name.to_owned(), (bytes.to_vec(), version + 1));
        self.writes += 1;
        true
    }

    fn now(&mut self) -> Nanos {
        self.now
    }

    fn latest_stall(&self) -> (Nanos, Nanos) {
        (Nanos::ZERO, Nanos::ZERO)
    }
}

fn read_config(json: &str) -> Result<FilterConfig, SettingsError> {
    FilterConfig::read(&serde_json::from_str(json).unwrap())
}

fn settings(json: &str) -> ValidSettings {
    ValidSettings::read(&serde_json::from_str(json).unwrap()).unwrap()
}

fn worker(json: &str, seed: u64) -> Replica {
    Replica::new(ENTRY.to_owned(), settings(json), seed, Nanos::ZERO).unwrap()
}

fn whole_call(policy: &mut Policy, status: u16, now: Nanos) -> bool {
    let permit = policy.acquire(Ask::default(), now);
    permit.map(|permit| policy.record(permit, &Outcome::response(status), now)).is_ok()
}

fn call(worker: &mut Replica, memory: &mut Memory, status: u16) -> bool {
    worker.update(memory, Input::Other, |it| whole_call(it.policy, status, it.now))
}

/// Offers a waiter a slot, and says whether it took one.
fn is_served(worker: &mut Replica, memory: &mut Memory, waiter: &mut Call) -> bool {
    let (call, step) = worker.update(memory, Input::Other, |it| {
        let mut call = waiter.clone();
        let step = it.try_leave_queue(&mut call, true);
        (call, step)
    });
    *waiter = call;
    matches!(step, Some(Step::Start(_)))
}

fn begin(worker: &mut Replica, memory: &mut Memory) -> (Call, Step) {
    let act = |it: &mut Transaction<'_>| {
        let mut call = it.begin(&CallOptions::default());
        let step = call.poll(it.policy, it.now);
        (call, step)
    };
    worker.update(memory, Input::Admission, act)
}

fn cancel(worker: &mut Replica, memory: &mut Memory, call: &Call) {
    worker.update(memory, Input::Other, |it| call.clone().cancel(it.policy, it.now));
}

fn snapshot(worker: &mut Replica, memory: &mut Memory) -> Snapshot {
    worker.update(memory, Input::Other, |it| it.policy.snapshot(it.now))
}

const BREAKER: &str = r#"{"circuitBreaker": {"slidingWindowSize": 4}}"#;
const TWO_SLOTS: &str = r#"{"bulkhead": {"maxConcurrentCalls": 2, "queueCapacity": 10}}"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn workers_decide_as_one_policy(
        window in prop::sample::select(vec!["COUNT_BASED", "TIME_BASED"]),
        inputs in prop::collection::vec((0..3usize, any::<bool>(), 0..400u64, 0..3u32), 0..200),
    ) {
        let json = format!(r#"{{
            "circuitBreaker": {{"slidingWindowType": "{window}", "slidingWindowSize": 5, "minimumNumberOfCalls": 4,
                "waitDurationInOpenState": "1s", "permittedNumberOfCallsInHalfOpenState": 2}},
            "rateLimiter": {{"limitForPeriod": 4}}, "bulkhead": {{}}}}"#);
        let (mut memory, mut alone) = (Memory::default(), Policy::new(settings(&json), 0, Nanos::ZERO));
        let mut workers = [1, 2, 3].map(|seed| worker(&json, seed));
        for (index, fails, millis, losses) in inputs {
            (memory.now, memory.losses) = (memory.now + Nanos::from_millis(millis), losses);
            let status = if fails { 503 } else { 200 };
            prop_assert_eq!(call(&mut workers[index], &mut memory, status), whole_call(&mut alone, status, memory.now));
            // Each worker counts its own refusals.
            let shared = |mut snapshot: Snapshot| {
                snapshot.not_permitted_calls = 0;
                snapshot
            };
            prop_assert_eq!(shared(snapshot(&mut workers[0], &mut memory)), shared(alone.snapshot(memory.now)));
        }
    }

    #[test]
    fn a_damaged_state_is_replaced_by_the_last_known_state(
        place in any::<prop::sample::Index>(),
        flips in 1..=255u8,
        junk in prop::option::of(prop::collection::vec(any::<u8>(), 0..100)),
    ) {
        let (mut memory, mut first) = (Memory::default(), worker(BREAKER, 1));
        while call(&mut first, &mut memory, 500) {}
        let (bytes, _) = memory.entries.get_mut(ENTRY).unwrap();
        *place.get_mut(bytes) ^= flips;
        *bytes = junk.unwrap_or(bytes.clone());
        prop_assert!(!call(&mut first, &mut memory, 200));
        prop_assert_eq!(snapshot(&mut worker(BREAKER, 2), &mut memory).state, State::Open);
    }
}

#[test]
fn a_healthy_breaker_is_not_written() {
    let (mut memory, mut worker) = (Memory::default(), worker(BREAKER, 1));
    (0..100).for_each(|_| assert!(call(&mut worker, &mut memory, 200)));
    assert_eq!(memory.writes, 4);
}

#[test]
fn a_healthy_call_costs_one_read_and_still_counts_towards_the_budget() {
    let json = r#"{"retry": {"budget": {"ratio": 0.1, "minRetries": 0}}}"#;
    let (mut memory, mut worker) = (Memory { now: HEARTBEAT, ..Memory::default() }, worker(json, 1));
    let mut run = |memory: &mut Memory, input, status| {
        let (call, _) = begin(&mut worker, memory);
        let outcome = Outcome::response(status);
        worker.update(memory, input, |it| call.clone().finish(it.policy, 1, &outcome, it.now))
    };
    (0..20).for_each(|_| assert!(matches!(run(&mut memory, Input::Success, 200), Step::End(_))));
    assert_eq!((memory.reads, memory.writes), (20, 1));
    let retried = (0..5).filter(|_| run(&mut memory, Input::Other, 503) == Step::Sleep).count();
    assert_eq!(retried, 2);
}

#[test]
fn a_later_success_counts_after_another_workers_failure() {
    let (mut memory, mut first, mut second) = (Memory::default(), worker(BREAKER, 1), worker(BREAKER, 2));
    (0..4).for_each(|_| assert!(call(&mut first, &mut memory, 200)));
    let running: Vec<_> = (0..4).map(|_| begin(&mut first, &mut memory).0).collect();
    call(&mut second, &mut memory, 500);
    memory.now += Nanos::from_millis(1);
    for call in running {
        let succeed =
            |it: &mut Transaction<'_>| call.clone().finish(it.policy, 1, &Outcome::response(200), it.now);
        let _ = first.update(&mut memory, Input::Success, succeed);
    }
    assert_eq!(snapshot(&mut second, &mut memory).failed_calls, 0);
}

#[test]
fn a_success_that_must_write_reads_once_and_runs_again_only_after_another_workers_write() {
    for (others_failures, expected_runs) in [(0, 1), (1, 2)] {
        let (mut memory, mut first, mut second) = (Memory::default(), worker(BREAKER, 1), worker(BREAKER, 2));
        let (running, _) = begin(&mut first, &mut memory);
        (0..others_failures).for_each(|_| assert!(call(&mut second, &mut memory, 500)));
        memory.reads = 0;
        let mut runs = 0;
        let _ = first.update(&mut memory, Input::Success, |it| {
            runs += 1;
            running.clone().finish(it.policy, 1, &Outcome::response(200), it.now)
        });
        assert_eq!((memory.reads, runs), (1, expected_runs));
        assert_eq!(snapshot(&mut second, &mut memory).buffered_calls, 1 + others_failures);
    }
}

#[test]
fn a_self_tuning_breaker_hears_late_of_successes_unless_they_end_a_run_of_failures() {
    const TUNED: &str = r#"{"preset": "standard", "retry": false}"#;
    let mut memory = Memory { now: HEARTBEAT, ..Memory::default() };
    let (mut first, mut second) = (worker(TUNED, 1), worker(TUNED, 2));
    let mut writes_of_successes = |memory: &mut Memory, count| {
        let before = memory.writes;
        for _ in 0..count {
            let (call, _) = begin(&mut first, memory);
            let outcome = Outcome::response(200);
            let _ = first
                .update(memory, Input::Success, |it| call.clone().finish(it.policy, 1, &outcome, it.now));
        }
        memory.writes - before
    };
    for _ in 0..2 {
        (0..2).for_each(|_| assert!(call(&mut second, &mut memory, 500)));
        assert_eq!([1, 5].map(|count| writes_of_successes(&mut memory, count)), [1, 0]);
    }

    call(&mut second, &mut memory, 500);
    let Snapshot { buffered_calls, failed_calls, .. } = snapshot(&mut first, &mut memory);
    assert_eq!((buffered_calls, failed_calls), (17, 5));
    let admitted = (0..100).take_while(|_| call(&mut second, &mut memory, 500)).count();
    assert_eq!(admitted, 5, "the late successes must not end the run of failures");
}

#[test]
fn a_try_that_lost_leaves_no_count_and_no_event() {
    let mut worker = worker(r#"{"circuitBreaker": {"consecutiveFailures": 1}}"#, 1);
    let mut memory = Memory { losses: 3, ..Memory::default() };
    worker.update(&mut memory, Input::Other, |it| whole_call(it.policy, 500, it.now));
    let events = std::iter::from_fn(|| worker.poll_event());
    assert_eq!(events.filter(|event| event.topic() == Topic::StateChange).count(), 1);
    let failed = |it: &mut Transaction<'_>| it.policy.counters()[Counter::FailedAttempts];
    assert_eq!(worker.update(&mut memory, Input::Other, failed), 1);
}

#[test]
fn an_input_that_never_wins_still_stands_and_the_bulkhead_catches_up() {
    let mut memory = Memory { losses: MAX_TRIES, ..Memory::default() };
    let (mut unlucky, mut other) = (worker(TWO_SLOTS, 1), worker(TWO_SLOTS, 2));
    let (call, step) = begin(&mut unlucky, &mut memory);
    assert!(matches!(step, Step::Start(_)) && memory.writes == 0);
    unlucky.update(&mut memory, Input::Other, |_| ());
    assert_eq!(snapshot(&mut other, &mut memory).concurrent_calls, 1);
    cancel(&mut unlucky, &mut memory, &call);
    assert_eq!(snapshot(&mut other, &mut memory).concurrent_calls, 0);
}

#[test]
fn a_silent_workers_permits_come_back_and_count_again_if_it_returns() {
    let (mut memory, mut silent, mut live) = (Memory::default(), worker(TWO_SLOTS, 1), worker(TWO_SLOTS, 2));
    let _ = begin(&mut live, &mut memory);
    let (running, _) = begin(&mut silent, &mut memory);
    assert_eq!(begin(&mut silent, &mut memory).1, Step::Queue);

    let mut held_after = |memory: &mut Memory, heartbeats| {
        memory.now += HEARTBEAT.times(heartbeats);
        let Snapshot { concurrent_calls, queued_calls, .. } = snapshot(&mut live, memory);
        (concurrent_calls, queued_calls)
    };
    assert_eq!(held_after(&mut memory, 5), (2, 1));
    assert_eq!(held_after(&mut memory, 1), (1, 0));
    cancel(&mut silent, &mut memory, &running);
    assert_eq!(held_after(&mut memory, 0), (1, 1));
}

#[test]
fn a_worker_that_frees_slots_cannot_starve_the_others() {
    let (mut memory, mut busy, mut other) = (Memory::default(), worker(TWO_SLOTS, 1), worker(TWO_SLOTS, 2));
    let (running, _) = begin(&mut busy, &mut memory);
    let _ = begin(&mut busy, &mut memory);
    let (mut earlier, _) = begin(&mut other, &mut memory);
    memory.now += Nanos::from_millis(10);
    let (mut later, _) = begin(&mut busy, &mut memory);
    cancel(&mut busy, &mut memory, &running);
    assert!(!is_served(&mut busy, &mut memory, &mut later));
    assert!(is_served(&mut other, &mut memory, &mut earlier));
}

const FORCED: &str = r#"{"circuitBreaker": {"initialState": "FORCED_OPEN"}}"#;

#[test]
fn an_older_config_never_refits_the_state() {
    let (mut memory, mut old, mut new) = (Memory::default(), worker(BREAKER, 1), worker(FORCED, 2));
    let loaded = |seconds| Evidence::Loaded(Nanos::from_secs(seconds));
    assert!(call(&mut old, &mut memory, 200));
    assert_eq!(new.claim(&mut memory, &[loaded(2), Evidence::NewConnection(10)]), new.fingerprint());
    assert_eq!(old.claim(&mut memory, &[loaded(1), Evidence::NewConnection(9)]), new.fingerprint());
    assert!(!call(&mut old, &mut memory, 200));
    assert_eq!([old.is_in_force(), new.is_in_force()], [false, true]);

    old.claim(&mut memory, &[Evidence::NewConnection(11)]);
    assert!(call(&mut new, &mut memory, 200), "a newer connection shows that the old config is back");
}

#[test]
fn a_config_that_is_gone_leaves_the_state_to_any_other() {
    let (mut memory, mut gone, mut other) = (Memory::default(), worker(FORCED, 1), worker(BREAKER, 2));
    assert!(!call(&mut gone, &mut memory, 200));
    assert!(!other.release(&mut memory) && gone.release(&mut memory));
    assert_eq!(other.claim(&mut memory, &[]), other.fingerprint());
    assert!(call(&mut other, &mut memory, 200));
}

#[test]
fn the_largest_windows_fit_beside_any_number_of_workers() {
    for (kind, size) in [("COUNT_BASED", 10_000), ("TIME_BASED", 120)] {
        let json = |size| {
            format!(
                r#"{{"circuitBreaker": {{"slidingWindowType": "{kind}", "slidingWindowSize": {size},
                    "initialState": "METRICS_ONLY"}}, "bulkhead": {{"maxConcurrentCalls": 1000}}}}"#
            )
        };
        let error = Replica::new(String::new(), settings(&json(size + 1)), 0, Nanos::ZERO).unwrap_err();
        assert_eq!(error.path(), "circuitBreaker.slidingWindowSize");

        let mut memory = Memory { now: Nanos::from_secs(1 << 30), ..Memory::default() };
        let mut workers: Vec<_> = (0..300).map(|seed| worker(&json(size), !seed)).collect();
        for _ in 0..130 {
            memory.now += HEARTBEAT;
            workers[0]
                .update(&mut memory, Input::Other, |it| (0..200).all(|_| whole_call(it.policy, 500, it.now)));
        }
        let calls: Vec<_> = workers.iter_mut().map(|worker| begin(worker, &mut memory).0).collect();
        assert_eq!(snapshot(&mut workers[299], &mut memory).concurrent_calls, 300);
        workers.iter_mut().zip(&calls).for_each(|(worker, call)| cancel(worker, &mut memory, call));
        assert_eq!(snapshot(&mut workers[0], &mut memory).concurrent_calls, 0);
    }
}
