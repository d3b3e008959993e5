//! A host with one fail-over, and upstreams that answer as a test says.

use std::collections::BTreeMap;

use tripline::host::{Call, CallOptions, Driver, Ending, Failover, FailoverCall, Step, TargetId, Targets};
use tripline::http::Resend;
use tripline::{Failure, Kind, Nanos, Outcome, Policy, Topic, ValidSettings, Value};

/// An outcome, and the milliseconds after which it comes.
pub type Reply = (u64, Outcome<'static>);

pub const HANGS: Reply = (u64::MAX, Outcome::success());
pub const DEAD: Reply = (1, Outcome::of(Kind::Unsent));

pub fn ms(millis: u64) -> Nanos {
    Nanos::from_millis(millis)
}

pub fn status(status: u16) -> Reply {
    (10, Outcome::response(status))
}

pub fn told_to_wait(millis: u64) -> Reply {
    let mut outcome = Outcome::response(429);
    outcome.hints.retry_after = Some(ms(millis));
    (10, outcome)
}

pub fn with(resend: Resend) -> CallOptions {
    CallOptions { resend: Some(resend), ..CallOptions::default() }
}

pub fn read(settings: serde_json::Value) -> ValidSettings {
    ValidSettings::read(&serde_json::from_value::<Value>(settings).unwrap()).unwrap()
}

pub struct Policies {
    pub all: Vec<(Policy, Driver<usize>)>,
    /// The call that has the present input.
    current: usize,
}

impl Targets for Policies {
    fn with_policy<T>(&mut self, target: TargetId, act: impl FnOnce(&mut Policy) -> T) -> T {
        act(&mut self.all[target.0 as usize].0)
    }

    fn drive<T>(
        &mut self,
        target: TargetId,
        call: &mut Call,
        input: impl FnOnce(&mut Call, &mut Policy) -> T,
    ) -> T {
        let (policy, driver) = &mut self.all[target.0 as usize];
        driver.drive(call, || self.current, |call| input(call, policy))
    }
}

/// A whole call.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub began: u64,
    pub ended: u64,
    /// The target of each attempt, and the millisecond at which it started.
    pub attempts: Vec<(usize, u64)>,
    pub ending: Option<Ending>,
    pub message: String,
}

impl Run {
    pub fn targets(&self) -> Vec<usize> {
        self.attempts.iter().map(|(target, _)| *target).collect()
    }

    pub fn is_served(&self) -> bool {
        self.ending == Some(Ending::Served)
    }

    #[track_caller]
    pub fn failure(&self) -> Failure {
        let Some(Ending::Failed(failure)) = self.ending else { panic!("no failure: {self:?}") };
        failure
    }
}

struct Active {
    call: FailoverCall,
    /// The outcomes to come, with their time and attempt.
    replies: Vec<(Nanos, u32, Outcome<'static>)>,
}

pub struct World {
    pub failover: Failover,
    pub policies: Policies,
    pub now: Nanos,
    pub runs: Vec<Run>,
    active: BTreeMap<usize, Active>,
}

impl World {
    pub fn new(targets: u32, settings: serde_json::Value) -> Self {
        let settings = read(settings);
        let target = |seed: u32| {
            let mut policy = Policy::new(settings.clone(), seed.into(), Nanos::ZERO);
            policy.subscribe([Topic::Retry, Topic::Hedge]);
            (policy, Driver::default())
        };
        let policies = Policies { all: (0..targets).map(target).collect(), current: 0 };
        let mut failover = Failover::new(settings, 7, Nanos::ZERO);
        failover.set_targets((0..targets).map(TargetId));
        Self { failover, policies, now: Nanos::ZERO, runs: Vec::new(), active: BTreeMap::new() }
    }

    pub fn policy(&mut self, target: usize) -> &mut Policy {
        &mut self.policies.all[target].0
    }

    /// Makes one call and waits for its end. `upstream` gives the reply of a target at a millisecond.
    pub fn call(&mut self, options: CallOptions, mut upstream: impl FnMut(usize, u64) -> Reply) -> Run {
        self.begin(options, &mut upstream);
        self.run_until(Nanos::NEVER, &mut upstream);
        self.runs.last().unwrap().clone()
    }

    /// Makes a call every `gap` milliseconds until the millisecond `end`, and waits for them all.
    pub fn load(
        &mut self,
        options: CallOptions,
        gap: u64,
        end: u64,
        mut upstream: impl FnMut(usize, u64) -> Reply,
    ) {
        for time in (self.now.as_millis()..end).step_by(gap as usize).map(ms) {
            self.run_until(time, &mut upstream);
            self.now = time;
            self.begin(options, &mut upstream);
        }
        self.run_until(Nanos::NEVER, &mut upstream);
    }

    pub fn begin(&mut self, options: CallOptions, upstream: &mut impl FnMut(usize, u64) -> Reply) {
        let id = self.runs.len();
        self.runs.push(Run { began: self.now.as_millis(), ..Run::default() });
        let call = FailoverCall::new(&mut self.failover, options, self.now);
        self.active.insert(id, Active { call, replies: Vec::new() });
        self.advance(id, upstream);
    }

    pub fn run_until(&mut self, end: Nanos, upstream: &mut impl FnMut(usize, u64) -> Reply) {
        loop {
            let woken = self.policies.all.iter_mut().find_map(|(policy, driver)| driver.next_to_wake(policy));
            let due_at =
                |active: &Active| active.replies.iter().fold(active.call.wake_at(), |due, it| due.min(it.0));
            let soonest = self.active.iter().map(|(id, active)| (due_at(active), *id)).min();
            match woken.map(|id| (self.now, id)).or(soonest) {
                Some((time, id)) if time <= end => {
                    assert_ne!(time, Nanos::NEVER, "a call hangs: {:?}", self.runs[id]);
                    self.now = self.now.max(time);
                    self.advance(id, upstream);
                }
                _ => return,
            }
        }
    }

    fn advance(&mut self, id: usize, upstream: &mut impl FnMut(usize, u64) -> Reply) {
        let Self { failover, policies, now, runs, active } = self;
        let Active { call, replies } = active.get_mut(&id).unwrap();
        policies.current = id;
        let step =
            match replies.iter().position(|(time, ..)| *time <= *now).map(|index| replies.remove(index)) {
                Some((_, attempt, outcome)) => call.report(failover, policies, attempt, &outcome, None, *now),
                None => call.poll(failover, policies, *now),
            };
        let target = call.target().0 as usize;
        match step {
            Step::Start(attempt) => {
                let (millis, outcome) = upstream(target, now.as_millis());
                replies.push((*now + ms(millis), attempt.number, outcome));
                runs[id].attempts.push((target, now.as_millis()));
            }
            Step::TimedOut { attempt, slot, .. } => {
                replies.retain(|(_, number, _)| *number != attempt);
                slot.into_iter().for_each(|slot| policies.all[target].0.release(slot));
            }
            Step::End(ending) => {
                if let Ending::Failed(failure) = ending {
                    runs[id].message =
                        call.message("api", &failure, |target| ["a", "b", "c", "d"][target.0 as usize]);
                }
                runs[id].ending = Some(ending);
                runs[id].ended = now.as_millis();
                active.remove(&id);
            }
            _ => {}
        }
    }
}
