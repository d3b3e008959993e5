use tripline::fleet::Options;
use tripline::{Ask, Nanos, Outcome};

use crate::{World, fleets};

const REFUSING: &str =
    r#"{ "rateLimiter": { "limitForPeriod": 200, "timeoutDuration": 0, "scope": "fleet" } }"#;
const WAITING: &str = r#"{ "rateLimiter": { "limitForPeriod": 200, "scope": "fleet" } }"#;

/// When each admitted call starts, and on which instance.
#[derive(Default)]
struct Starts(Vec<(Nanos, usize)>);

impl Starts {
    fn ask(&mut self, world: &mut World, index: usize) -> Option<Nanos> {
        let skew = world.instances[index].skew;
        let (policy, now) = world.policy(index);
        let permit = policy.acquire(Ask { permits: 1, reserve: true, ..Ask::default() }, now).ok()?;
        let start = permit.starts_at() - skew;
        policy.record(permit, &Outcome::success(), now);
        self.0.push((start, index));
        Some(start)
    }

    /// Offers each instance so many calls a second, at random moments.
    fn offer(&mut self, world: &mut World, rates: &[u64], seconds: u64) {
        for _ in 0..seconds * 200 {
            world.run(5);
            for (index, rate) in rates.iter().enumerate() {
                for _ in 0..(rate + world.below(200)) / 200 {
                    self.ask(world, index);
                }
            }
        }
    }

    /// The calls a second that `is_counted` instances started in the `seconds` before `end`.
    fn rate_of(&self, end: Nanos, seconds: u64, is_counted: impl Fn(usize) -> bool) -> f64 {
        let span = end - Nanos::from_secs(seconds)..end;
        self.0.iter().filter(|(at, index)| span.contains(at) && is_counted(*index)).count() as f64
            / seconds as f64
    }

    fn rate(&self, end: Nanos, seconds: u64) -> f64 {
        self.rate_of(end, seconds, |_| true)
    }

    /// The lowest and the highest rate over any `seconds` within `from..to`.
    fn extremes(&self, from: Nanos, to: Nanos, seconds: u64) -> (f64, f64) {
        let ends = ((from + Nanos::from_secs(seconds)).as_millis()..to.as_millis()).step_by(250);
        let rates = ends.map(|end| self.rate(Nanos::from_millis(end), seconds));
        rates.fold((f64::MAX, 0.0), |(low, high), rate| (low.min(rate), high.max(rate)))
    }
}

#[track_caller]
fn assert_near(rate: f64, wanted: f64, percent: f64) {
    assert!((rate - wanted).abs() <= wanted * percent / 100.0, "{rate} is not within {percent}% of {wanted}");
}

#[test]
fn the_limit_is_divided_by_demand() {
    for settings in [REFUSING, WAITING] {
        for mut world in fleets(settings, 4) {
            let mut starts = Starts::default();
            starts.offer(&mut world, &[600, 300, 100, 0], 30);
            assert_near(starts.rate(world.now, 10), 200.0, 4.0);
            for (index, wanted) in [120.0, 60.0, 20.0].into_iter().enumerate() {
                assert_near(starts.rate_of(world.now, 10, |each| each == index), wanted, 12.0);
            }
        }
    }
}

#[test]
fn the_limit_holds_while_instances_join_and_die() {
    for settings in [REFUSING, WAITING] {
        for mut world in fleets(settings, 4) {
            let mut starts = Starts::default();
            starts.offer(&mut world, &[400, 200, 200, 50], 10);
            let from = world.now;
            world.start();
            starts.offer(&mut world, &[400, 200, 200, 50, 300], 15);
            assert_near(starts.rate_of(world.now, 3, |index| index == 4), 52.0, 10.0);
            world.instances[1].is_running = false;
            starts.0.retain(|(at, index)| *index != 1 || *at < world.now);
            starts.offer(&mut world, &[400, 0, 200, 50, 300], 15);

            let (low, high) = starts.extremes(from, world.now, 5);
            assert!(low >= 180.0 && high <= 210.0, "{low} {high} {settings}");
            for second in from.as_secs() + 1..world.now.as_secs() {
                // Clocks agree to within a round trip, so a period's first calls can seem that much early.
                let rate = starts.rate(Nanos::from_secs(second) - Nanos::from_millis(3), 1);
                assert!(rate <= 210.0, "{rate} {settings}");
            }
        }
    }
}

#[test]
fn shares_follow_a_load_that_moves() {
    for mut world in fleets(REFUSING, 2) {
        let (mut starts, from) = (Starts::default(), world.now);
        for rates in [[500, 0], [0, 500], [500, 0]] {
            starts.offer(&mut world, &rates, 12);
            assert_near(starts.rate(world.now, 5), 200.0, 5.0);
        }
        let (_, high) = starts.extremes(from, world.now, 5);
        assert!(high <= 220.0, "{high}");
    }
}

#[test]
fn workers_that_wait_for_each_turn_win_a_share() {
    for mut world in fleets(WAITING, 2) {
        let (mut starts, mut workers) = (Starts::default(), vec![(0, Nanos::ZERO); 20]);
        for step in 0..6_000 {
            if step == 1_000 {
                workers.extend([(1, Nanos::ZERO); 20]);
            }
            world.run(5);
            for (index, free_at) in &mut workers {
                if *free_at < world.now {
                    *free_at = starts.ask(&mut world, *index).unwrap_or_default();
                }
            }
        }
        assert_near(starts.rate(world.now, 20), 200.0, 5.0);
        assert_near(starts.rate_of(world.now, 5, |index| index == 1), 100.0, 25.0);
    }
}

#[test]
fn a_fleet_below_its_limit_refuses_next_to_nothing() {
    for mut world in fleets(REFUSING, 5) {
        let mut starts = Starts::default();
        starts.offer(&mut world, &[100, 10, 0, 0, 0], 3);
        let before =
            (0..2).map(|index| world.instances[index].policies[0].counters().clone()).collect::<Vec<_>>();
        starts.offer(&mut world, &[100, 10, 0, 0, 0], 20);
        let refused = |index: usize| {
            let counter = tripline::Counter::RefusedByRateLimiter;
            world.instances[index].policies[0].counters()[counter] - before[index][counter]
        };
        assert!(refused(0) + refused(1) <= 10, "{} {}", refused(0), refused(1));
    }
}

#[test]
fn a_limit_below_the_number_of_instances_holds() {
    for timeout in [0, 5_000] {
        let settings = format!(
            r#"{{ "rateLimiter": {{ "limitForPeriod": 3, "timeoutDuration": {timeout}, "scope": "fleet" }} }}"#
        );
        let (mut world, mut starts) = (World::new(&settings, 1).with_instances(10), Starts::default());
        starts.offer(&mut world, &[20; 10], 120);
        assert_near(starts.rate(world.now, 100), 2.85, 10.0);
    }
}

#[test]
fn a_fleet_whose_demand_is_noisy_uses_nearly_all_of_its_limit() {
    let (mut world, mut starts) = (World::new(REFUSING, 1).with_instances(20), Starts::default());
    starts.offer(&mut world, &[20; 20], 30);
    assert_near(starts.rate(world.now, 20), 200.0, 7.0);
}

#[test]
fn a_long_period_is_not_spent_twice() {
    let settings = r#"{ "rateLimiter": { "limitForPeriod": 600, "limitRefreshPeriod": "1m", "timeoutDuration": 0,
        "scope": "fleet" } }"#;
    let (mut world, mut starts) = (World::new(settings, 1).with_instances(2), Starts::default());
    starts.offer(&mut world, &[100, 0], 10);
    starts.offer(&mut world, &[0, 500], 40);
    assert_near(starts.0.len() as f64, 600.0, 5.0);
}

#[test]
fn shares_stand_while_the_store_is_down_and_its_clients_return_one_by_one() {
    for mut world in fleets(REFUSING, 3) {
        let (mut starts, rates) = (Starts::default(), [400, 200, 100]);
        starts.offer(&mut world, &rates, 5);
        let from = world.now;
        world.cut_off(true);
        world.empty_store();
        starts.offer(&mut world, &rates, 8);
        for index in 0..3 {
            world.instances[index].is_cut_off = false;
            // ioredis and the redis crate wait over 5s between their tries to reconnect.
            starts.offer(&mut world, &rates, 4);
        }
        starts.offer(&mut world, &rates, 5);
        world.empty_store();
        starts.offer(&mut world, &rates, 5);
        let (low, high) = starts.extremes(from, world.now, 3);
        assert!(low >= 185.0 && high <= 210.0, "{low} {high}");
    }
}

#[test]
fn an_instance_that_never_reached_the_store_assumes_the_expected_fleet() {
    let (mut world, mut starts) = (World::new(REFUSING, 1), Starts::default());
    world.options = Options::new().expected_instances(4);
    world.start();
    world.cut_off(true);
    starts.offer(&mut world, &[500], 10);
    assert_near(starts.rate(world.now, 5), 50.0, 1.0);
}

#[test]
fn a_joining_instance_takes_no_more_than_its_part_of_the_expected_fleet() {
    let mut world = World::new(REFUSING, 1);
    world.options = Options::new().expected_instances(50);
    world.start();
    assert_eq!((0..100).filter(|_| world.call(0, 200)).count(), 4);
}

#[test]
fn a_limit_of_one_instance_is_not_divided() {
    let mut world = World::new(&REFUSING.replace("fleet", "instance"), 1).with_instances(3);
    assert_eq!((0..500).filter(|_| world.call(0, 200)).count(), 200);
}
