//! The table of a policy's keys.

use tripline::proxy::KeyTable;

use super::*;

const HOURLY: &str =
    r#"{"rateLimiter": {"limitForPeriod": 1, "limitRefreshPeriod": "1h", "timeoutDuration": 0}}"#;

struct Worker {
    policy: Replica,
    table: KeyTable,
}

impl Worker {
    fn new(json: &str, max_keys: u32, seed: u64, memory: &mut Memory) -> Self {
        Self { policy: worker(json, seed), table: KeyTable::open(memory, ENTRY, max_keys, seed) }
    }

    /// Whether a call with this key is admitted; `None` if the table has no room for the key.
    fn call(&mut self, memory: &mut Memory, key: u32, status: u16) -> Option<bool> {
        let hash = self.table.hash(&key.to_le_bytes());
        let mut keyed = self.policy.for_key(self.table.locate(memory, hash)?, memory.now);
        keyed.follow(&self.policy);
        Some(self.policy.lend_to(&mut keyed, |keyed| call(keyed, memory, status)))
    }
}

#[test]
fn a_hundred_thousand_keys_have_exact_limits_across_workers() {
    const KEYS: u32 = 100_000;
    let mut memory = Memory::default();
    let mut workers = [1, 2].map(|seed| Worker::new(HOURLY, 1_000_000, seed, &mut memory));
    assert!((0..KEYS).all(|key| workers[0].call(&mut memory, key, 200) == Some(true)));
    assert!((0..KEYS).all(|key| workers[1].call(&mut memory, key, 200) == Some(false)));
    assert_eq!(workers[0].table.counts(&mut memory).keys, KEYS);
    let bytes: usize = memory.entries.values().map(|(bytes, _)| bytes.len()).sum();
    assert!(bytes < 20_000_000, "{bytes} bytes");
}

#[test]
fn a_full_table_keeps_used_limits_and_takes_new_keys_once_they_are_idle() {
    let mut memory = Memory::default();
    let mut worker = Worker::new(HOURLY, 100, 1, &mut memory);
    let admitted = |worker: &mut Worker, memory: &mut Memory, keys: std::ops::Range<u32>| {
        keys.filter(|key| {
            memory.losses = 1;
            worker.call(memory, *key, 200) == Some(true)
        })
        .count()
    };
    assert_eq!(admitted(&mut worker, &mut memory, 0..300), 100);
    memory.now = Nanos::from_secs(3_599);
    assert_eq!(admitted(&mut worker, &mut memory, 0..300), 0);
    memory.now = Nanos::from_secs(3_601);
    assert!(admitted(&mut worker, &mut memory, 1_000..1_100) >= 95);
    assert!(worker.table.counts(&mut memory).keys <= 100);
}

#[test]
fn a_keys_failures_are_kept_until_the_table_is_full_and_its_open_breaker_even_then() {
    let json = r#"{"circuitBreaker": {"slidingWindowSize": 2, "waitDurationInOpenState": "1h"}}"#;
    let mut memory = Memory::default();
    let mut worker = Worker::new(json, 10, 1, &mut memory);
    worker.call(&mut memory, 0, 500);
    (1..100).for_each(|key| assert_eq!(worker.call(&mut memory, key, 200), Some(true)));
    worker.call(&mut memory, 0, 500);
    (100..200).for_each(|key| assert_eq!(worker.call(&mut memory, key, 500), Some(true)));
    assert_eq!(worker.call(&mut memory, 0, 200), Some(false));
    assert_eq!(worker.table.counts(&mut memory).open_breakers, 1);
}

#[test]
fn used_limits_outlive_any_change_of_max_keys() {
    let mut memory = Memory::default();
    for (round, max_keys) in (0..).zip([100, 1_000_000, 60, 5_000, 1_000_000]) {
        let mut worker = Worker::new(HOURLY, max_keys, round.into(), &mut memory);
        let known = round * 50;
        assert!((0..known).all(|key| worker.call(&mut memory, key, 200) == Some(false)), "{max_keys}");
        assert!(
            (known..known + 50).all(|key| worker.call(&mut memory, key, 200) == Some(true)),
            "{max_keys}"
        );
        assert_eq!(worker.table.counts(&mut memory).keys, known + 50);
    }
}

#[test]
fn a_key_that_never_comes_back_leaves_the_counts_with_its_open_breaker() {
    let json = r#"{"circuitBreaker": {"consecutiveFailures": 1, "waitDurationInOpenState": "1h"}}"#;
    let mut memory = Memory::default();
    Worker::new(json, 1_000, 1, &mut memory).call(&mut memory, 1, 500);
    let mut worker = Worker::new(json, 500, 2, &mut memory);
    worker.call(&mut memory, 2, 500);
    let mut counts_after = |hours: u64| {
        memory.now = Nanos::from_secs(hours * 3_600);
        (0..8).for_each(|_| worker.table.sweep(&mut memory));
        let counts = worker.table.counts(&mut memory);
        (counts.keys, counts.open_breakers)
    };
    assert_eq!([counts_after(2), counts_after(4)], [(2, 2), (0, 0)]);
}
