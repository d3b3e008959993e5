//! Simulates a fleet of 1,000 instances with 100 policies each, and prints the figures of docs/fleet-protocol.md.
//!
//! `cargo run --release --example fleet [INSTANCES]`. The fleet's code is the real one; time and the store are
//! simulated, so every run gives the same tables.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../core/fleet/world.rs"]
mod world;

use tripline::{Ask, Outcome, State};
use world::World;

const POLICIES: usize = 100;
/// Each instance offers 7.5 calls a second on average to each policy, and the limit is 4 for each instance.
const LIMIT_PER_INSTANCE: usize = 4;
const STEP_MILLIS: u64 = 100;

/// Offers calls to the first `policies` of every instance, and gives how many were admitted.
fn offer(world: &mut World, policies: usize, seconds: u64) -> u64 {
    let mut admitted = 0;
    for _ in 0..seconds * 1_000 / STEP_MILLIS {
        world.run(STEP_MILLIS);
        for (index, instance) in world.instances.iter_mut().enumerate() {
            let now = world.now + instance.skew;
            // One instance in four has two thirds of the load.
            let calls =
                if index % 4 == 0 { 2 } else { u64::from((now.as_millis() / STEP_MILLIS).is_multiple_of(3)) };
            for policy in &mut instance.policies[..policies] {
                for _ in 0..calls {
                    if let Ok(permit) = policy.acquire(Ask::default(), now) {
                        policy.record(permit, &Outcome::success(), now);
                        admitted += 1;
                    }
                }
            }
        }
    }
    admitted
}

fn print_load(world: &mut World, what: &str, policies: usize, limit: usize) {
    const SECONDS: u64 = 5;
    offer(world, policies, SECONDS);
    (world.store.commands, world.store.bytes_in, world.store.bytes_out) = (0, 0, 0);
    let admitted = offer(world, policies, SECONDS);
    let store = &world.store;
    let held: usize = store.texts.iter().map(|(key, (text, _))| key.len() + text.len()).sum();
    let megabytes = |bytes: u64| bytes as f64 / SECONDS as f64 / 1e6;
    println!(
        "| {what} | {} | {:.1} MB/s | {:.1} MB/s | {:.2} MB | {:.1}% |",
        store.commands / SECONDS,
        megabytes(store.bytes_in),
        megabytes(store.bytes_out),
        held as f64 / 1e6,
        (admitted * 100) as f64 / (SECONDS as f64 * (policies.max(1) * limit) as f64),
    );
}

fn print_agreement(world: &mut World, what: &str, state: State) {
    let instances = world.instances.len();
    let millis = world.time_until(|world| (0..instances).all(|index| world.state(index) == state));
    println!("| {what} | {millis} ms |");
    world.run(1_100);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let instances: usize = std::env::args().nth(1).map_or(Ok(1_000), |count| count.parse())?;
    let start = |settings: &str| {
        let mut world = World::new(settings, 1);
        world.names = (0..POLICIES).map(|number| format!("upstream-{number:03}")).collect();
        world.with_instances(instances)
    };

    let limit = LIMIT_PER_INSTANCE * instances;
    let mut world = start(&format!(
        r#"{{ "circuitBreaker": true, "rateLimiter": {{ "limitForPeriod": {limit}, "scope": "fleet" }} }}"#
    ));
    println!(
        "| Fleet limits in use | Commands a second | Into the store | Out of it | Held | Admitted, of the limit |"
    );
    println!("|---|---|---|---|---|---|");
    for (what, policies) in [("none", 0), ("10", 10), ("all 100", POLICIES)] {
        print_load(&mut world, what, policies, limit);
    }

    let mut world = start(r#"{ "circuitBreaker": { "slidingWindowSize": 5 } }"#);
    let quorum = instances / 2 + 1;
    println!("\n| Event | Until all {instances} agree |\n|---|---|");
    (0..quorum).for_each(|index| world.trip(index));
    print_agreement(&mut world, "A quorum opens", State::Open);
    for index in 0..quorum {
        let (policy, now) = world.policy(index);
        policy.transition_to(State::HalfOpen, now)?;
        while world.state(index) != State::Closed {
            world.call(index, 200);
        }
    }
    print_agreement(&mut world, "Its probes succeed", State::Closed);
    for (what, state) in [("One is forced open", State::ForcedOpen), ("One is released", State::Closed)] {
        let (policy, now) = world.policy(0);
        policy.transition_to(state, now)?;
        print_agreement(&mut world, what, state);
    }
    Ok(())
}
