//! A key with any settings and any history is packed and made live again. It must not forget a limit or a breaker.
#![no_main]

use std::cell::RefCell;

use libfuzzer_sys::arbitrary::Result;
use libfuzzer_sys::fuzz_target;
use tripline::config::Config;
use tripline::registry::{DEFAULT_MAX_KEYS, Found, KeyHasher, Member, Registry};
use tripline::{Nanos, Policy, Settings, State};
use tripline_fuzz::{Input, exercise, number, policy_tree, samples};

/// Enough new keys to push any other out of a shard's live ones.
const FLOOD: usize = 500;
/// After this long with no call, an open breaker may be forgotten.
const HOUR: Nanos = Nanos::from_secs(3_600);

struct Handle(RefCell<Policy>);

impl Member for Handle {
    fn with_policy<T>(&self, act: impl FnOnce(&mut Policy) -> T) -> T {
        act(&mut self.0.borrow_mut())
    }

    fn is_held(&self) -> bool {
        false
    }
}

fn get<'a>(shard: &'a mut Registry<Handle>, hasher: &KeyHasher, key: &str, now: Nanos) -> &'a Handle {
    let lookup = hasher.lookup("api", Some(key));
    match shard.get(&lookup, now, |settings, _| Handle(Policy::new(settings.clone(), 7, now).into())).unwrap()
    {
        Found::Live(handle) | Found::Made(handle) => handle,
        Found::Full(_) => unreachable!("the registry has room for a million keys"),
    }
}

fn run(input: &mut Input<'_>) -> Result<()> {
    let settings = match input.arbitrary()? {
        true => Ok(input.choose(&samples("instance"))?.clone().into()),
        false => Settings::new().merged(&policy_tree(input)?),
    };
    let Ok(config) = settings.and_then(|settings| Config::from_settings([("api", settings)])) else {
        return Ok(());
    };
    // One shard keeps few keys live, so a flood is quick.
    let shard = &mut Registry::sharded(config, DEFAULT_MAX_KEYS).swap_remove(0);
    let hasher = &KeyHasher::new(7);
    let mut now = Nanos::from_secs(1);
    for round in 0..3 {
        let before = get(shard, hasher, "key", now).with_policy(|policy| {
            for _ in 0..input.int_in_range(1..=30)? {
                now += Nanos(number(input)? % 1_000_000_000);
                exercise(policy, input, &mut now)?;
            }
            Ok(policy.snapshot(now))
        })?;
        if now > HOUR || input.is_empty() {
            break;
        }
        for other in 0..FLOOD {
            get(shard, hasher, &format!("{round}/{other}"), now);
        }
        let after = get(shard, hasher, "key", now).with_policy(|policy| policy.snapshot(now));
        assert_eq!(after.available_permissions, before.available_permissions);
        assert_eq!(after.available_cost, before.available_cost);
        assert!(after.state == before.state || before.state == State::Closed, "{before:?} became {after:?}");
    }
    Ok(())
}

fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Input::new(bytes));
});
