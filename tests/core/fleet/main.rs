//! A fleet's guarantees, each under many seeds, with no real time and no real store.

mod breaker;
mod changeovers;
mod cost;
mod deploys;
mod limit;
mod manual;
mod rounds;
mod store;
mod upgrade;
mod world;

use tripline::State;
use world::World;

const BREAKER: &str = r#"{ "circuitBreaker": { "slidingWindowSize": 5, "waitDurationInOpenState": "20s",
    "permittedNumberOfCallsInHalfOpenState": 1 } }"#;

fn fleets(settings: &str, instances: usize) -> impl Iterator<Item = World> {
    (0..20).map(move |seed| World::new(settings, seed).with_instances(instances))
}

impl World {
    fn states(&mut self) -> Vec<State> {
        let running: Vec<_> =
            (0..self.instances.len()).filter(|index| self.instances[*index].is_running).collect();
        running.into_iter().map(|index| self.state(index)).collect()
    }

    fn all_are(&mut self, state: State) -> bool {
        self.states().iter().all(|each| *each == state)
    }

    fn cut_off(&mut self, is_cut_off: bool) {
        self.instances.iter_mut().for_each(|instance| instance.is_cut_off = is_cut_off);
    }

    fn empty_store(&mut self) {
        self.store = world::Store::default();
    }
}
