//! A scenario's world: random arrivals, and upstreams with workers, a queue and a quota.
//!
//! Like most real servers, the upstream does not notice that a caller has left, and does the work anyway.

use std::collections::VecDeque;

use fastrand::Rng;
use tripline::Nanos;

use super::agenda::{Agenda, Arrival, Due, Job, World};
use super::scenario::{Conditions, Scenario};

struct Upstream {
    conditions: Conditions,
    busy: usize,
    queue: VecDeque<Job>,
    quota_renews_at: Nanos,
    quota_used: usize,
}

impl Upstream {
    fn new(conditions: Conditions) -> Self {
        Self { conditions, busy: 0, queue: VecDeque::new(), quota_renews_at: Nanos::ZERO, quota_used: 0 }
    }

    fn has_free_worker(&self) -> bool {
        self.busy < self.conditions.workers
    }

    /// Uses up a call of the quota, or gives the time until it is renewed.
    fn take_quota(&mut self, now: Nanos) -> Result<(), Nanos> {
        let Conditions { quota: Some(quota), quota_period, .. } = self.conditions else { return Ok(()) };
        if now >= self.quota_renews_at {
            self.quota_renews_at = quota_period.times(now.0 / quota_period.0 + 1);
            self.quota_used = 0;
        }
        self.quota_used += 1;
        if self.quota_used <= quota { Ok(()) } else { Err(self.quota_renews_at - now) }
    }
}

pub struct Model<'a> {
    scenario: &'a Scenario,
    /// Arrivals have a generator of their own, so that every policy meets the same calls.
    arrivals: Rng,
    last_arrival: Nanos,
    arrival_stage: usize,
    rng: Rng,
    spare_normal: Option<f64>,
    /// One for each target.
    upstreams: Vec<Upstream>,
}

impl<'a> Model<'a> {
    pub fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            scenario,
            arrivals: rng.fork(),
            last_arrival: Nanos::ZERO,
            arrival_stage: 0,
            rng,
            spare_normal: None,
            upstreams: scenario.stages[0].conditions.iter().copied().map(Upstream::new).collect(),
        }
    }

    fn happens(&mut self, share: f64) -> bool {
        share > 0.0 && self.rng.f64() < share
    }

    /// Box and Muller's method, which gives two at a time.
    fn normal(&mut self) -> f64 {
        self.spare_normal.take().unwrap_or_else(|| {
            let radius = (2.0 * exponential(&mut self.rng)).sqrt();
            let (sin, cos) = libm::sincos(std::f64::consts::TAU * self.rng.f64());
            self.spare_normal = Some(radius * sin);
            radius * cos
        })
    }

    /// Gives the job a worker, and the time at which it is done.
    fn work_on(&mut self, job: Job, now: Nanos, agenda: &mut Agenda) -> Nanos {
        let upstream = &mut self.upstreams[usize::from(job.target)];
        upstream.busy += 1;
        let Conditions { latency, slow_latency, slow_share, spread, .. } = upstream.conditions;
        let mean = if self.happens(slow_share) { slow_latency } else { latency };
        let factor = libm::exp(spread * (self.normal() - spread / 2.0));
        let done_at = now + Nanos((mean.0 as f64 * factor) as u64);
        agenda.add(done_at, Due::Served(job));
        done_at
    }

    fn work_off_queue(&mut self, target: usize, now: Nanos, agenda: &mut Agenda) {
        while self.upstreams[target].has_free_worker()
            && let Some(job) = self.upstreams[target].queue.pop_front()
        {
            self.work_on(job, now, agenda);
        }
    }
}

fn exponential(rng: &mut Rng) -> f64 {
    -libm::log(1.0 - rng.f64())
}

impl World for Model<'_> {
    fn next_arrival(&mut self) -> Option<Arrival> {
        let Scenario { stages, duration, .. } = self.scenario;
        loop {
            let rate = stages.get(self.arrival_stage)?.rate();
            let stage_end = stages.get(self.arrival_stage + 1).map_or(*duration, |next| next.at);
            let gap = Nanos((exponential(&mut self.arrivals) * 1e9 / rate) as u64);
            self.last_arrival = stage_end.min(self.last_arrival + gap);
            if self.last_arrival < stage_end {
                return Some(Arrival { at: self.last_arrival, method: "GET" });
            }
            self.arrival_stage += 1;
        }
    }

    fn send(&mut self, job: Job, now: Nanos, agenda: &mut Agenda) -> Nanos {
        let target = usize::from(job.target);
        let upstream = &mut self.upstreams[target];
        let Conditions { queue, error_share, hang_share, error_latency, gateway_timeout, .. } =
            upstream.conditions;
        let has_free_worker = upstream.has_free_worker();
        let is_full = !has_free_worker && upstream.queue.len() >= queue;
        let reply = |agenda: &mut Agenda, after: Nanos, status: u16, wait: Nanos| {
            let retry_after = wait.ceil_secs() as u32;
            agenda.add(now + after, Due::Reply { job, status: Some(status), retry_after });
            now + after
        };
        if let Err(wait) = upstream.take_quota(now) {
            return reply(agenda, error_latency, 429, wait);
        }
        if self.happens(error_share) || is_full {
            return reply(agenda, error_latency, 503, Nanos::ZERO);
        }
        let done_at = if self.happens(hang_share) {
            Nanos::NEVER
        } else if has_free_worker {
            self.work_on(job, now, agenda)
        } else {
            self.upstreams[target].queue.push_back(job);
            Nanos::NEVER
        };
        match gateway_timeout {
            Some(timeout) if now + timeout < done_at => reply(agenda, timeout, 504, Nanos::ZERO),
            _ => done_at,
        }
    }

    fn free_worker(&mut self, job: Job, now: Nanos, agenda: &mut Agenda) {
        let target = usize::from(job.target);
        self.upstreams[target].busy -= 1;
        self.work_off_queue(target, now, agenda);
    }

    fn change(&mut self, now: Nanos, agenda: &mut Agenda) {
        let stages = &self.scenario.stages;
        let begun = stages.partition_point(|stage| stage.at <= now);
        if let Some(next) = stages.get(begun) {
            agenda.add(next.at, Due::Change);
        }
        for (target, conditions) in stages[begun - 1].conditions.iter().enumerate() {
            self.upstreams[target].conditions = *conditions;
            self.work_off_queue(target, now, agenda);
        }
    }
}
