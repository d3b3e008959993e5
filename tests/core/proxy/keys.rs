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
        let mut keyed = self.policy.for_key(self.table.find_or_add(memory, hash)?, key.into(), memory.now);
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
