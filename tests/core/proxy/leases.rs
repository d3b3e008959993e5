//! Whose turn it is for a slot, and what a worker holds.

use tripline::proxy::Next;

use super::relay::{GET, WITH_BODY, sent};
use super::*;

const ONE_SLOT: &str = r#"{"bulkhead": {"maxConcurrentCalls": 1, "queueCapacity": 10}}"#;

fn at(memory: &mut Memory, millis: u64) -> &mut Memory {
    memory.now = Nanos::from_millis(60_000 + millis);
    memory
}

/// Offers the worker a slot, which its waiter gives back at once.
fn is_served(worker: &mut Replica, memory: &mut Memory) -> bool {
    let Some(slot) = worker.update(memory, Input::Other, |trial| trial.offer_slot()) else { return false };
    let mut slot = Some(slot);
    worker.update(memory, Input::Other, |trial| {
        trial.begin(CallOptions::default()).decline(trial.policy, slot.take().unwrap());
    });
    true
}

/// Two workers and a free slot. Each has three waiters, which came at these times.
fn waiting_since(first: u64, second: u64) -> (Memory, [Replica; 2]) {
    let (mut memory, mut workers) = (Memory::default(), [1, 2].map(|seed| worker(ONE_SLOT, seed)));
    let (running, _) = begin(&mut workers[0], at(&mut memory, 0));
    for (worker, millis) in workers.iter_mut().zip([first, second]) {
        (0..3).for_each(|_| assert_eq!(begin(worker, at(&mut memory, millis)).1, Step::Queue));
    }
    cancel(&mut workers[0], &mut memory, &running);
    (memory, workers)
}

#[test]
fn a_worker_serves_its_own_waiters_until_anothers_have_waited_over_five_milliseconds() {
    let (mut memory, [mut first, _]) = waiting_since(0, 0);
    assert_eq!([4, 5, 6].map(|millis| is_served(&mut first, at(&mut memory, millis))), [true, true, false]);
}

#[test]
fn workers_take_turns_by_how_long_their_waiters_have_had_no_slot() {
    let (mut memory, mut workers) = waiting_since(0, 10);
    for (millis, turn) in [(20, 0), (30, 1), (40, 0)] {
        assert!(!is_served(&mut workers[1 - turn], at(&mut memory, millis)), "at {millis}ms");
        assert!(is_served(&mut workers[turn], &mut memory), "at {millis}ms");
    }
}

#[test]
fn a_worker_without_waiters_is_owed_no_turn() {
    let (mut memory, mut idle, mut busy) = (Memory::default(), worker(TWO_SLOTS, 1), worker(TWO_SLOTS, 2));
    let _ = begin(&mut idle, at(&mut memory, 0));
    let (running, _) = begin(&mut busy, at(&mut memory, 100));
    let _ = begin(&mut busy, &mut memory);
    cancel(&mut busy, &mut memory, &running);
    assert!(is_served(&mut busy, &mut memory));
}

#[test]
fn workers_whose_holdings_stay_as_they_are_write_nothing() {
    let (mut memory, mut workers) = waiting_since(0, 0);
    let writes = memory.writes;
    for millis in 0..10 {
        snapshot(&mut workers[millis % 2], at(&mut memory, millis as u64));
    }
    assert_eq!(memory.writes, writes);
}

#[test]
fn a_slot_that_is_kept_for_a_stream_counts_for_every_worker_until_it_is_freed() {
    let (mut memory, mut streaming, mut other) =
        (Memory::default(), worker(ONE_SLOT, 1), worker(ONE_SLOT, 2));
    let mut relay = sent(GET, &mut streaming, &mut memory);
    assert_eq!(relay.finish(&mut streaming, &mut memory, &Outcome::response(200), WITH_BODY), Next::Pass);
    assert_eq!(snapshot(&mut other, &mut memory).concurrent_calls, 1);
    relay.close(&mut streaming, &mut memory);
    assert_eq!(snapshot(&mut other, &mut memory).concurrent_calls, 0);
}

#[test]
fn a_slot_that_the_cell_never_heard_of_is_counted_at_the_next_write_even_without_a_lease() {
    let json = r#"{"bulkhead": {"maxConcurrentCalls": 1000}}"#;
    let mut memory = Memory::default();
    (1..300).for_each(|seed| drop(begin(&mut worker(json, seed), &mut memory)));
    let mut unlucky = worker(json, 300);
    memory.losses = MAX_TRIES;
    let _ = begin(&mut unlucky, &mut memory);
    assert_eq!(snapshot(&mut unlucky, &mut memory).concurrent_calls, 300);
}

#[test]
fn a_cell_shows_whose_settings_it_was_last_fitted_to() {
    let (mut memory, mut old, mut new) = (Memory::default(), worker(ONE_SLOT, 1), worker(TWO_SLOTS, 2));
    old.update(&mut memory, Input::Other, |trial| trial.claim());
    new.update(&mut memory, Input::Other, |trial| trial.claim());
    let is_claimed = |worker: &mut Replica| worker.take_readings(&mut memory).1;
    assert_eq!([&mut old, &mut new].map(is_claimed), [false, true]);
}

#[test]
fn only_a_policy_that_can_make_a_second_attempt_needs_the_hop() {
    let policies = ["{}", r#"{"retry": {"maxAttempts": 1}}"#, r#"{"retry": {"maxAttempts": 2}}"#];
    assert_eq!(policies.map(|json| proxy::hop::is_needed(&settings(json))), [false, false, true]);
}
