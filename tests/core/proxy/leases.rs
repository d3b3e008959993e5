//! Whose turn it is for a slot, and what a worker holds.

use tripline::Priority;

use super::*;

const ONE_SLOT: &str = r#"{"bulkhead": {"maxConcurrentCalls": 1, "queueCapacity": 10}}"#;

fn at(memory: &mut Memory, millis: u64) -> &mut Memory {
    memory.now = Nanos::from_millis(60_000 + millis);
    memory
}

struct Waiting {
    worker: Replica,
    waiters: Vec<Call>,
}

impl Waiting {
    /// Offers the worker a slot, which its waiter gives back at once.
    fn is_served(&mut self, memory: &mut Memory) -> bool {
        let has_slot = is_served(&mut self.worker, memory, &mut self.waiters[0]);
        if has_slot {
            cancel(&mut self.worker, memory, &self.waiters.remove(0));
        }
        has_slot
    }
}

/// Two workers and a free slot. Each has three waiters, which came at these times.
fn waiting_since(first: u64, second: u64) -> (Memory, [Waiting; 2]) {
    let mut memory = Memory::default();
    let mut workers = [1, 2].map(|seed| Waiting { worker: worker(ONE_SLOT, seed), waiters: Vec::new() });
    let (running, _) = begin(&mut workers[0].worker, at(&mut memory, 0));
    for (it, millis) in workers.iter_mut().zip([first, second]) {
        it.waiters = (0..3).map(|_| begin(&mut it.worker, at(&mut memory, millis)).0).collect();
    }
    cancel(&mut workers[0].worker, &mut memory, &running);
    (memory, workers)
}

#[test]
fn a_worker_serves_its_own_waiters_until_anothers_have_waited_over_five_milliseconds() {
    let (mut memory, [mut first, _]) = waiting_since(0, 0);
    assert_eq!([4, 5, 6].map(|millis| first.is_served(at(&mut memory, millis))), [true, true, false]);
}

#[test]
fn workers_take_turns_by_how_long_their_waiters_have_had_no_slot() {
    let (mut memory, mut workers) = waiting_since(0, 10);
    for (millis, turn) in [(20, 0), (30, 1), (40, 0)] {
        assert!(!workers[1 - turn].is_served(at(&mut memory, millis)), "at {millis}ms");
        assert!(workers[turn].is_served(&mut memory), "at {millis}ms");
    }
}

#[test]
fn a_worker_without_waiters_is_owed_no_turn() {
    let (mut memory, mut idle, mut busy) = (Memory::default(), worker(TWO_SLOTS, 1), worker(TWO_SLOTS, 2));
    let _ = begin(&mut idle, at(&mut memory, 0));
    let (running, _) = begin(&mut busy, at(&mut memory, 100));
    let (mut waiter, _) = begin(&mut busy, &mut memory);
    cancel(&mut busy, &mut memory, &running);
    assert!(is_served(&mut busy, &mut memory, &mut waiter));
}

#[test]
fn workers_whose_holdings_stay_as_they_are_write_nothing() {
    let (mut memory, mut workers) = waiting_since(0, 0);
    let writes = memory.writes;
    for millis in 0..10 {
        snapshot(&mut workers[millis % 2].worker, at(&mut memory, millis as u64));
    }
    assert_eq!(memory.writes, writes);
}

#[test]
fn a_waiter_of_high_priority_does_not_yield_to_another_workers_older_waiters() {
    let (mut memory, _) = waiting_since(0, 0);
    let mut third = worker(ONE_SLOT, 3);
    let options = CallOptions { priority: Priority::High, ..CallOptions::default() };
    let mut arrive = |memory: &mut Memory| {
        third.update(memory, Input::Admission, |it| {
            let mut call = it.begin(&options);
            let _ = call.poll(it.policy, it.now);
            call
        })
    };
    let running = arrive(at(&mut memory, 50));
    let mut waiter = arrive(&mut memory);
    cancel(&mut third, &mut memory, &running);
    assert!(is_served(&mut third, &mut memory, &mut waiter));
}

#[test]
fn a_slot_that_the_store_never_heard_of_is_counted_at_the_next_write_even_without_a_lease() {
    let json = r#"{"bulkhead": {"maxConcurrentCalls": 1000}}"#;
    let mut memory = Memory::default();
    (1..300).for_each(|seed| drop(begin(&mut worker(json, seed), &mut memory)));
    let mut unlucky = worker(json, 300);
    memory.losses = MAX_TRIES;
    let _ = begin(&mut unlucky, &mut memory);
    assert_eq!(snapshot(&mut unlucky, &mut memory).concurrent_calls, 300);
}
