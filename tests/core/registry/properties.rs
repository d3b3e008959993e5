//! No key gets more than its limit, whatever is packed, evicted or reloaded in between.

use std::collections::HashMap;

use proptest::prelude::*;

use crate::*;

const LIMIT: usize = 3;

#[derive(Clone, Debug)]
enum Action {
    Call(u8),
    Wait(u64),
    Flood(usize),
    /// Changes a setting that has no bearing on the limit.
    Reload(u8),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        12 => (0..6u8).prop_map(Action::Call),
        2 => (0..700u64).prop_map(Action::Wait),
        2 => (0..12usize).prop_map(Action::Flood),
        1 => (1..4u8).prop_map(Action::Reload),
    ]
}

fn settings(sliding: bool, attempts: u8) -> Json {
    let mut settings = limit(LIMIT as u32, "1s");
    settings["rateLimiter"]["sliding"] = json!(sliding);
    settings["retry"] = json!({ "maxAttempts": attempts });
    settings
}

/// Runs the actions, and checks each policy's admissions against the limit.
fn check(rig: &mut Rig, sliding: bool, actions: &[Action]) -> Result<(), TestCaseError> {
    let mut admissions: HashMap<String, Vec<Nanos>> = HashMap::new();
    for action in actions {
        match action {
            Action::Wait(millis) => rig.now += Nanos::from_millis(*millis),
            Action::Flood(count) => rig.flood(*count),
            Action::Reload(attempts) => rig.reload(settings(sliding, *attempts)),
            Action::Call(key) => {
                let handle = rig.get(&key.to_string());
                if handle.with_policy(|policy| policy.acquire(Ask::default(), rig.now).is_ok()) {
                    admissions.entry(handle.key.unwrap()).or_default().push(rig.now);
                }
            }
        }
    }
    // A span of one period overlaps two fixed periods, which may begin anywhere.
    let most = if sliding { LIMIT } else { 2 * LIMIT };
    for (key, times) in admissions {
        prop_assert!(times.windows(most + 1).all(|run| run[most] - run[0] >= SECOND), "{key}: {times:?}");
        prop_assert!(times.windows(LIMIT + 1).all(|run| run[LIMIT] > run[0]), "{key}: {times:?}");
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_key_exceeds_its_limit_in_a_full_registry(
        max_keys in 1..8usize,
        sliding: bool,
        actions in prop::collection::vec(action(), 0..300),
    ) {
        let mut rig = Rig::with_room(max_keys, settings(sliding, 1));
        check(&mut rig, sliding, &actions)?;
        prop_assert!(rig.registry.key_count() <= max_keys);
    }
}
