//! Storms with every part on: random settings and calls, against upstreams whose health keeps changing.
//!
//! `SEED` names the first storm, and `STORMS` asks for a longer search.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use futures::{Stream, StreamExt, stream};
use serde_json::{Value as Json, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tripline_native::config::Config;
use tripline_native::{
    Attempt, Error, Failover, Options, Policy, Priority, Registry, Settings, State, Topic,
};

use crate::{Reply, held, ms, settings};

const TARGETS: [&str; 3] = ["eu", "us", "asia"];
const TENANTS: [&str; 3] = ["acme", "globex", "initech"];
const PERIOD: u64 = 1_000;
const HOUR: u64 = 3_600_000;

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

fn random_settings(rng: &mut Rng) -> Settings {
    let limiter = |rng: &mut Rng, limits: [u32; 2]| {
        json!({
            "limitForPeriod": pick(rng, limits), "limitRefreshPeriod": PERIOD,
            "timeoutDuration": pick(rng, [0, 300, 5_000]), "sliding": rng.bool(),
        })
    };
    let mut json = json!({
        "circuitBreaker": { "slidingWindowSize": 10, "waitDurationInOpenState": 500, "rampUpDuration": pick(rng, [0, 500]) },
        "timeLimiter": pick(rng, [json!({ "totalDuration": 2_000 }), json!({ "timeoutDuration": 400, "idleTimeout": 200 })]),
        "bulkhead": { "maxConcurrentCalls": pick(rng, [2, 10]), "queueCapacity": pick(rng, [0, 5, 100]) },
        "rateLimiter": limiter(rng, [5, 40]),
        "costLimiter": limiter(rng, [30, 500]),
        "hedge": { "delay": 30 },
        "chaos": { "errorRate": 10, "delayRate": 10, "delay": 50 },
        "failover": { "order": "fastest" },
    });
    json.as_object_mut().unwrap().retain(|_, _| rng.u8(..5) < 2);
    json["preset"] = pick(rng, ["standard", "standard", "patient", "llm", "aggressive"]).into();
    json["mode"] = Json::from(if rng.u8(..10) == 0 { "shadow" } else { "enforce" });
    settings(json)
}

fn config(settings: &Settings) -> Config {
    Config::from_settings([("api", settings.clone()), ("regions", settings.clone())]).unwrap()
}

#[derive(Clone, Copy, Default)]
struct Conditions {
    failing_percent: u8,
    hanging_percent: u8,
    latency: u64,
}

#[derive(Default)]
struct Upstream {
    conditions: Conditions,
    /// Each running attempt holds a clone.
    running: Arc<()>,
    starts: Vec<Instant>,
}

struct Storm {
    registry: Registry,
    failover: Failover<&'static str>,
    settings: Mutex<Settings>,
    was_reloaded: AtomicBool,
    upstreams: Mutex<HashMap<&'static str, Upstream>>,
    rng: Mutex<Rng>,
    /// These count the calls of the policy `api`. In a fail-over, each target that refuses has an event of its own.
    begun: AtomicU32,
    finished: AtomicU32,
    endings: Arc<AtomicU32>,
}

impl Storm {
    fn new(seed: u64) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed);
        let settings = random_settings(&mut rng);
        println!("SEED={seed} {}", json!(settings.to_value()));
        let registry = Registry::with_options(config(&settings), Options::new().seed(seed));
        let endings = Arc::new(AtomicU32::new(0));
        // A listener for successes would keep calls off the fast path, so only some storms have one.
        if rng.bool() {
            for topic in [Topic::Success, Topic::Failure, Topic::Rejected] {
                let endings = Arc::clone(&endings);
                registry
                    .on(topic, move |event| _ = endings.fetch_add((event.policy() == "api").into(), SeqCst));
            }
        }
        Arc::new(Self {
            failover: registry.failover("regions", TARGETS.map(|name| (name, name))).unwrap(),
            registry,
            was_reloaded: AtomicBool::new(false),
            settings: Mutex::new(settings),
            upstreams: Mutex::default(),
            rng: Mutex::new(rng),
            begun: AtomicU32::new(0),
            finished: AtomicU32::new(0),
            endings,
        })
    }

    fn pick<T, const N: usize>(&self, choices: [T; N]) -> T {
        pick(&mut self.rng.lock().unwrap(), choices)
    }

    fn happens(&self, percent: u8) -> bool {
        self.rng.lock().unwrap().u8(..100) < percent
    }

    fn policies(&self) -> Vec<Policy> {
        let keys = TENANTS.map(|key| ("api", key)).into_iter().chain(TARGETS.map(|key| ("regions", key)));
        let keyed = keys.map(|(name, key)| self.registry.get_keyed(name, key).unwrap());
        keyed.chain(self.registry.get("api")).collect()
    }

    fn change_conditions(&self) {
        let conditions = Conditions {
            failing_percent: self.pick([0, 0, 0, 30, 100]),
            hanging_percent: self.pick([0, 0, 0, 0, 20, 100]),
            latency: self.pick([0, 20, 20, 20, 3_000]),
        };
        let name = self.pick(["api", "api", "acme", "eu", "us", "asia"]);
        self.upstreams.lock().unwrap().entry(name).or_default().conditions = conditions;
    }

    fn reload(&self) {
        self.was_reloaded.store(true, SeqCst);
        let settings = random_settings(&mut self.rng.lock().unwrap());
        self.registry.reload(config(&settings));
        *self.settings.lock().unwrap() = settings;
    }

    /// Calls straddle a reload, so limits and deadlines are not checked after one.
    fn checks_limits(&self) -> bool {
        !self.was_reloaded.load(SeqCst) && !self.settings.lock().unwrap().is_shadow()
    }

    fn disturb(&self) {
        let policy = self.rng.lock().unwrap().choice(self.policies()).unwrap();
        match self.pick([0, 0, 1, 2, 3]) {
            0 => self.reload(),
            1 => {
                let names = &TARGETS[self.pick([0, 0, 1, 2])..];
                self.failover.set_targets(names.iter().map(|name| (name, *name))).unwrap();
            }
            2 => _ = policy.transition_to(self.pick([State::Open, State::Closed])),
            _ => policy.reset(),
        }
    }

    /// Checks that the limits had room for an attempt. Gives its conditions, and what it holds while it runs.
    fn admit(&self, name: &'static str) -> (Conditions, Arc<()>) {
        let settings = self.settings.lock().unwrap().clone();
        let mut upstreams = self.upstreams.lock().unwrap();
        let upstream = upstreams.entry(name).or_default();
        upstream.starts.retain(|start| start.elapsed() < ms(PERIOD));
        upstream.starts.push(Instant::now());
        if self.checks_limits() {
            if let Some(bulkhead) = &settings.bulkhead {
                let running = Arc::strong_count(&upstream.running) as u32;
                assert!(running <= bulkhead.max_concurrent_calls, "{running} attempts run at {name}");
            }
            // The delay of `chaos` moves an attempt's start away from its permit.
            if let (Some(limiter), None) = (&settings.rate_limiter, &settings.chaos) {
                let most = limiter.limit_for_period * if limiter.sliding == Some(true) { 1 } else { 2 };
                assert!(upstream.starts.len() as u32 <= most, "a period is overrun at {name}");
            }
        }
        (upstream.conditions, Arc::clone(&upstream.running))
    }

    async fn attempt(&self, name: &'static str, attempt: Attempt<'_>, attempts: &AtomicU32) -> Reply {
        attempts.fetch_add(1, SeqCst);
        let (conditions, _running) = self.admit(name);
        let wait = if self.happens(conditions.hanging_percent) { 50_000 } else { conditions.latency };
        match wait {
            0 => tokio::task::yield_now().await,
            _ => sleep(ms(wait + self.pick([0, 3, 11]))).await,
        }
        if self.happens(30) {
            attempt.settle(self.pick([0, 3, 40]));
        }
        if self.happens(conditions.failing_percent) { Err("down") } else { Ok(()) }
    }

    fn items(&self) -> impl Stream<Item = Reply> + use<> {
        let item = || (self.pick([5, 5, 100, 70_000]), if self.happens(10) { Err("broken") } else { Ok(()) });
        stream::iter([(0, Ok(())), item(), item()]).then(async |(wait, item)| {
            sleep(ms(wait)).await;
            item
        })
    }

    async fn read(&self, items: impl Stream) {
        let mut items = pin!(items);
        while items.next().await.is_some() && !self.happens(20) {
            sleep(ms(self.pick([0, 0, 10, 500]))).await;
        }
    }

    /// Makes one call of any kind, and checks its deadline and its count of attempts.
    async fn call(&self) {
        let attempts = &AtomicU32::new(0);
        let priority = self.pick([Priority::High, Priority::Normal, Priority::Normal, Priority::Low]);
        let cost = self.pick([1, 1, 5, 20]);
        let is_idempotent = self.happens(70);
        let allowed = ms(self.pick([HOUR, HOUR, 50, 1_500]));
        let name = self.pick(["api", "api", "regions", self.pick(TENANTS)]);
        let began = Instant::now();
        let check = |_: &Result<(), Error<&str>>| {
            if self.checks_limits() {
                assert!(
                    began.elapsed() <= allowed + ms(2),
                    "a call took {:?} of {allowed:?}",
                    began.elapsed()
                );
            }
            let is_shadow = self.settings.lock().unwrap().is_shadow() && !self.was_reloaded.load(SeqCst);
            let may_repeat = is_idempotent && !is_shadow;
            assert!(may_repeat || attempts.load(SeqCst) <= 1, "an unsafe or a shadow call was sent twice");
        };
        // A policy's call and a fail-over's have the same methods, but no common type.
        macro_rules! run {
            ($subject:expr, |$($argument:ident),+| $attempt:expr) => {{
                let call = $subject.call().priority(priority).cost(cost).idempotent(is_idempotent).deadline(began + allowed);
                if self.happens(25) {
                    match call.stream(|$($argument),+| async move { $attempt.await.map(|()| self.items()) }).await {
                        Ok(items) => { check(&Ok(())); self.read(items).await }
                        Err(error) => check(&Err(error)),
                    }
                } else {
                    check(&call.execute(|$($argument),+| $attempt).await);
                }
            }};
        }
        if name == "regions" {
            return run!(self.failover, |target, attempt| self.attempt(*target, attempt, attempts));
        }
        let policy =
            if name == "api" { self.registry.get(name) } else { self.registry.get_keyed("api", name) };
        let policy = policy.unwrap();
        self.begun.fetch_add(1, SeqCst);
        run!(policy, |attempt| self.attempt(name, attempt, attempts));
        self.finished.fetch_add(1, SeqCst);
    }

    async fn call_or_drop(self: Arc<Self>) {
        let patience = if self.happens(10) { self.pick([0, 5, 100, 1_000]) } else { HOUR };
        let _ = timeout(ms(patience), self.call()).await;
    }

    async fn rage(self: &Arc<Self>, disturbance_percent: u8) -> JoinSet<()> {
        let mut calls = JoinSet::new();
        for step in 0..150 {
            if step > 20 && self.happens(10) {
                self.change_conditions();
            }
            if self.happens(disturbance_percent) {
                self.disturb();
            }
            for _ in 0..self.pick([1, 1, 2, 12]) {
                calls.spawn(Arc::clone(self).call_or_drop());
            }
            sleep(ms(self.pick([0, 3, 20, 20, 150, 900]))).await;
        }
        calls
    }

    async fn assert_nothing_is_left(&self, calls: JoinSet<()>) {
        // A patient call would go on trying an upstream that stayed down.
        self.upstreams.lock().unwrap().values_mut().for_each(|it| it.conditions = Conditions::default());
        timeout(ms(HOUR / 2), calls.join_all()).await.expect("every call ends");
        sleep(ms(HOUR)).await;
        let settings = self.settings.lock().unwrap().clone();
        for policy in self.policies() {
            let left = policy.snapshot();
            assert_eq!(held(&policy), (0, 0));
            assert_eq!(
                left.available_concurrent_calls,
                settings.bulkhead.as_ref().map(|it| it.max_concurrent_calls)
            );
            let limits = [&settings.rate_limiter, &settings.cost_limiter];
            let limits = limits.map(|limiter| limiter.as_ref().map(|it| it.limit_for_period.into()));
            assert_eq!([left.available_permissions, left.available_cost], limits);
        }
        let endings = self.endings.load(SeqCst);
        if endings > 0 && self.checks_limits() {
            let calls = self.finished.load(SeqCst)..=self.begun.load(SeqCst);
            assert!(calls.contains(&endings), "{endings} events end {calls:?} calls");
        }
    }

    async fn assert_recovers(&self) {
        if self.settings.lock().unwrap().chaos.is_some() {
            return;
        }
        for round in (0..15).rev() {
            let work = || async {
                sleep(ms(20)).await;
                crate::OK
            };
            let mut results = vec![self.failover.execute(|_, _| work()).await];
            for policy in self.policies() {
                results.push(policy.execute(|_| work()).await);
            }
            assert!(round > 0 || results.iter().all(Result::is_ok), "{results:?}");
            sleep(ms(2_000)).await;
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    let variable = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = variable("SEED", 1);
    first..first + variable("STORMS", 20)
}

#[tokio::test(start_paused = true)]
async fn a_storm_keeps_every_limit_and_deadline_leaks_nothing_and_is_recovered_from() {
    for storm in seeds().map(Storm::new) {
        storm.assert_nothing_is_left(storm.rage(0).await).await;
        storm.assert_recovers().await;
        assert!(storm.registry.drain(ms(0)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn reloads_new_targets_and_an_operators_moves_in_a_storm_leak_nothing() {
    for storm in seeds().map(Storm::new) {
        storm.assert_nothing_is_left(storm.rage(10).await).await;
        storm.assert_recovers().await;
        assert!(storm.registry.drain(ms(0)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_drain_in_a_storm_resolves_once_the_last_call_has_ended() {
    for storm in seeds().map(Storm::new) {
        let calls = storm.rage(0).await;
        assert!(storm.registry.drain(ms(HOUR / 2)).await);
        assert!(storm.policies().iter().all(|policy| held(policy) == (0, 0)));
        storm.assert_nothing_is_left(calls).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_that_call_drop_and_reload_at_once_leak_nothing() {
    for storm in seeds().map(Storm::new) {
        // This turns off the checks of times, which threads read a moment apart from the policy.
        storm.reload();
        let mut tasks = JoinSet::new();
        for _ in 0..16 {
            let storm = Arc::clone(&storm);
            tasks.spawn(async move {
                for _ in 0..25 {
                    if storm.happens(2) {
                        storm.disturb();
                    }
                    let _ = timeout(ms(storm.pick([0, 1, 3])), storm.call()).await;
                }
            });
        }
        tasks.join_all().await;
        assert!(storm.policies().iter().all(|policy| held(policy) == (0, 0)));
        assert!(storm.registry.drain(ms(0)).await);
    }
}

#[test]
fn memory_stays_flat_over_many_storms_through_one_registry() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let storm = runtime.block_on(async { Storm::new(seeds().start) });
    let bytes_kept_by = |storms| {
        let rage = async {
            for _ in 0..storms {
                storm.assert_nothing_is_left(storm.rage(2).await).await;
            }
        };
        allocation_counter::measure(|| runtime.block_on(rage)).bytes_current
    };
    bytes_kept_by(5);
    let growth = bytes_kept_by(seeds().count());
    println!("grew by {growth} bytes");
    assert!(growth < 100_000);
}
