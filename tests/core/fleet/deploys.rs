//! A fleet's limit through deploys, crashes, freezes and starts without the store.

use tripline::Nanos;

use crate::World;

const LIMIT: usize = 600;
const SECOND: u64 = 1_000;
const MINUTE: u64 = 60_000;
const HOUR: u64 = 3_600_000;

/// A fleet whose every running instance is offered the same load.
struct Service {
    world: World,
    period: u64,
    /// The calls that each instance is offered in a tick of 20 ms.
    calls_per_tick: usize,
    /// The millisecond of each call that was admitted.
    starts: Vec<u64>,
}

impl Service {
    fn new(period: u64, is_sliding: bool, seed: u64) -> Self {
        let settings = format!(
            r#"{{ "rateLimiter": {{ "limitForPeriod": {LIMIT}, "limitRefreshPeriod": {period}, "timeoutDuration": 0,
                "sliding": {is_sliding}, "scope": "fleet" }} }}"#
        );
        Self { world: World::new(&settings, seed), period, calls_per_tick: 10, starts: Vec::new() }
    }

    fn with_instances(mut self, count: usize) -> Self {
        self.world = self.world.with_instances(count);
        self
    }

    fn load(&mut self, millis: u64) {
        for _ in 0..millis / 20 {
            self.world.run(20);
            for index in 0..self.world.instances.len() {
                self.offer(index, self.calls_per_tick);
            }
        }
    }

    fn offer(&mut self, index: usize, calls: usize) {
        let instance = &self.world.instances[index];
        if instance.is_running && !instance.is_frozen {
            let admitted = (0..calls).take_while(|_| self.world.call(index, 200)).count();
            (admitted + 1..calls).for_each(|_| assert!(!self.world.call(index, 200)));
            self.starts.extend(std::iter::repeat_n(self.world.now.as_millis(), admitted));
        }
    }

    fn stop(&mut self, index: usize, is_killed: bool) {
        if !is_killed {
            self.world.instances[index].fleet.leave();
            self.world.run(300);
        }
        self.world.instances[index].is_running = false;
    }

    /// Replaces each running instance in turn. The new ones serve without waiting to be ready.
    fn deploy(&mut self, is_killed: bool) {
        for index in 0..self.world.instances.len() {
            if self.world.instances[index].is_running {
                self.world.start();
                self.load(1_000);
                self.stop(index, is_killed);
                self.load(2_000);
            }
        }
    }

    /// The most calls in any span of one period that begins at a multiple of `step`.
    fn fullest_span(&self, step: u64) -> usize {
        let before = |time| self.starts.partition_point(|start| *start < time);
        let froms = (0..self.world.now.as_millis()).step_by(step as usize);
        froms.map(|from| before(from + self.period) - before(from)).max().unwrap()
    }

    /// The fleet's clock starts with its first instance, so its periods begin at the multiples of their length.
    fn fullest_period(&self) -> usize {
        self.fullest_span(self.period)
    }
}

fn services(period: u64) -> impl Iterator<Item = (Service, u64)> {
    (0..6).map(move |seed| {
        let is_sliding = seed % 2 == 1;
        (Service::new(period, is_sliding, seed), if is_sliding { 20 } else { period })
    })
}

#[track_caller]
fn assert_limit_is_reached_and_holds(fullest: usize) {
    assert!((LIMIT * 95 / 100..=LIMIT * 105 / 100).contains(&fullest), "{fullest} of {LIMIT}");
}

#[test]
fn the_limit_holds_through_rolling_deploys() {
    for (period, is_killed) in [SECOND, MINUTE, HOUR].into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for (service, step) in services(period) {
            let mut service = service.with_instances(4);
            service.load(3_000);
            for _ in 0..3 {
                service.deploy(is_killed);
                service.load(12_000);
            }
            assert_limit_is_reached_and_holds(service.fullest_span(step));
            let periods = service.world.now.as_millis().div_ceil(period) as usize;
            assert!(service.starts.len() >= periods * LIMIT * 3 / 4, "{} in {periods}", service.starts.len());
        }
    }
}

#[test]
fn a_deploy_leaves_the_unspent_permits_to_the_new_instances() {
    for (service, step) in services(HOUR) {
        let mut service = service.with_instances(4);
        (0..4).for_each(|index| service.offer(index, 60));
        service.calls_per_tick = 0;
        service.deploy(false);
        assert_eq!(service.starts.len(), 240);
        service.calls_per_tick = 10;
        service.load(20_000);
        assert_limit_is_reached_and_holds(service.fullest_span(step));
    }
}

#[test]
fn the_limit_holds_when_every_instance_stops_and_new_ones_start_together() {
    for (mut service, step) in services(HOUR) {
        for generation in 0..3 {
            (0..5).for_each(|_| _ = service.world.start());
            service.load(5_000);
            (0..5).for_each(|index| service.stop(generation * 5 + index, generation == 1));
            service.world.run(30_000);
        }
        assert_limit_is_reached_and_holds(service.fullest_span(step));
    }
}

#[test]
fn a_burst_that_reaches_the_instances_one_after_another_stays_within_the_limit() {
    for (service, step) in services(HOUR) {
        let mut service = service.with_instances(4);
        for tick in 0..100 {
            service.world.run(100);
            (0..4.min(1 + tick / 2)).for_each(|index| service.offer(index, 1_000));
        }
        assert_limit_is_reached_and_holds(service.fullest_span(step));
    }
}

#[test]
fn spent_permits_are_free_again_in_the_next_period() {
    let mut service = Service::new(MINUTE, false, 1).with_instances(2);
    service.load(3_000);
    service.deploy(false);
    service.load(60_000);
    assert_limit_is_reached_and_holds(service.starts.iter().filter(|start| **start >= MINUTE).count());
    assert!(service.world.store.spent_index.len() <= 2);
}

#[test]
fn the_records_of_instances_that_left_long_ago_are_combined() {
    let mut service = Service::new(HOUR, false, 1).with_instances(1);
    for _ in 0..20 {
        let index = service.world.start();
        service.world.run(2_000);
        service.offer(index, 10);
        service.stop(index, false);
    }
    assert_eq!((service.starts.len(), service.world.store.spent_index.len()), (200, 20));
    service.world.run(11 * MINUTE);
    assert_eq!(Vec::from_iter(&service.world.store.spent_index), ["spent:combined"]);
    service.load(10_000);
    assert_limit_is_reached_and_holds(service.fullest_period());
}

#[test]
fn periods_stay_in_step_when_the_store_is_emptied() {
    let mut service = Service::new(MINUTE, false, 1).with_instances(3);
    service.load(25_000);
    service.world.empty_store();
    service.load(15_000);
    service.deploy(true);
    service.load(80_000);
    assert_limit_is_reached_and_holds(service.fullest_period());
}

#[test]
fn a_clock_that_is_corrupt_is_replaced() {
    let mut service = Service::new(MINUTE, false, 1);
    service.world.store.texts.insert("tripline:{default}:clock".into(), ("noon".into(), Nanos::NEVER));
    let mut service = service.with_instances(3);
    service.load(3_000);
    service.deploy(false);
    assert_limit_is_reached_and_holds(service.fullest_period());
}

#[test]
fn instances_that_start_while_the_store_is_down_take_a_cautious_share() {
    for period in [SECOND, MINUTE, HOUR] {
        let mut service = Service::new(period, false, 1);
        (0..4).for_each(|_| _ = service.world.start());
        service.world.cut_off(true);
        service.load(70_000);
        assert!((4..=LIMIT * 2 / 5).contains(&service.fullest_period()), "{}", service.fullest_period());
    }
}

#[test]
fn a_deploy_while_the_store_is_down_does_not_spend_a_long_period_again() {
    let mut service = Service::new(HOUR, false, 1).with_instances(4);
    service.load(5_000);
    service.world.store.forbidden = "MGET";
    service.deploy(false);
    assert_limit_is_reached_and_holds(service.fullest_period());
}

#[test]
fn instances_that_thaw_do_not_use_the_shares_that_others_took_over() {
    for period in [SECOND, MINUTE] {
        for (service, step) in services(period) {
            let mut service = service.with_instances(4);
            service.calls_per_tick = if period == SECOND { 20 } else { 0 };
            service.load(3_000);
            (1..4).for_each(|index| service.world.instances[index].is_frozen = true);
            service.calls_per_tick = 20;
            service.load(6_500);
            for index in 1..4 {
                service.world.instances[index].is_frozen = false;
                service.offer(index, 1_000);
            }
            service.load(10_000);
            assert_limit_is_reached_and_holds(service.fullest_span(step));
        }
    }
}

#[test]
fn an_instance_has_its_share_once_it_is_ready() {
    let mut service = Service::new(HOUR, false, 1);
    service.world.start();
    assert!(service.world.time_until(|world| world.instances[0].is_ready) <= 1_000);
    service.offer(0, 1_000);
    assert_eq!(service.starts.len(), LIMIT);
}
