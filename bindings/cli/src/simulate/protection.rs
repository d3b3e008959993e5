//! What stands between the callers and the upstream: one policy, or a fail-over with a policy for each target.

use tripline::host::{Call, CallOptions, Driver, Failover, FailoverCall, Step, TargetId, Targets};
use tripline::http::Request;
use tripline::{Nanos, Outcome, Policy, ValidSettings};

use super::agenda::CallId;

/// The settings of one run.
pub struct Plan {
    /// The policy's name; `None` for the run with no protection.
    pub name: Option<String>,
    pub settings: ValidSettings,
    /// Each target's own settings. Without any, every call goes to the first target under `settings`.
    pub targets: Vec<ValidSettings>,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each of millions of calls an allocation")]
pub enum ActiveCall {
    Single(Call),
    Failover(Box<FailoverCall>),
}

impl ActiveCall {
    pub fn wake_at(&self) -> Nanos {
        match self {
            Self::Single(call) => call.wake_at(),
            Self::Failover(call) => call.wake_at(),
        }
    }

    /// The target that the last step concerns.
    pub fn target(&self) -> usize {
        match self {
            Self::Single(_) => 0,
            Self::Failover(call) => call.target().0 as usize,
        }
    }
}

pub struct Target {
    pub policy: Policy,
    pub driver: Driver<CallId>,
}

pub struct Protection {
    /// Never empty.
    pub targets: Vec<Target>,
    failover: Option<Failover>,
}

impl Protection {
    pub fn new(plan: &Plan, seed: u64) -> Self {
        let target = |(index, settings): (u64, &ValidSettings)| Target {
            policy: Policy::new(settings.clone(), seed.wrapping_add(index), Nanos::ZERO),
            driver: Driver::default(),
        };
        if plan.targets.is_empty() {
            return Self { targets: vec![target((0, &plan.settings))], failover: None };
        }
        let mut failover = Failover::new(plan.settings.clone(), seed, Nanos::ZERO);
        failover.set_targets((0..plan.targets.len() as u32).map(TargetId));
        Self { targets: (1..).zip(&plan.targets).map(target).collect(), failover: Some(failover) }
    }

    pub fn begin(&mut self, method: &str, now: Nanos) -> ActiveCall {
        let options = |settings: &ValidSettings| CallOptions {
            resend: Some(settings.resend(&Request::new(method))),
            ..CallOptions::default()
        };
        match &mut self.failover {
            Some(failover) => {
                let options = options(failover.settings());
                ActiveCall::Failover(Box::new(FailoverCall::new(failover, options, now)))
            }
            None => {
                let policy = &mut self.targets[0].policy;
                let options = options(policy.settings());
                ActiveCall::Single(Call::new(policy, options, now))
            }
        }
    }

    /// Gives a call the outcome of one of its attempts, or else polls it.
    pub fn advance(
        &mut self,
        id: CallId,
        call: &mut ActiveCall,
        answer: Option<(u32, &Outcome<'_>)>,
        now: Nanos,
    ) -> Step {
        let mut targets = TargetsOfCall { targets: &mut self.targets, id };
        match call {
            ActiveCall::Single(call) => targets.drive(TargetId(0), call, |call, policy| match answer {
                Some((attempt, outcome)) => call.finish(policy, attempt, outcome, now),
                None => call.poll(policy, now),
            }),
            ActiveCall::Failover(call) => {
                let failover = self.failover.as_mut().expect("only a fail-over begins such a call");
                match answer {
                    Some((attempt, outcome)) => {
                        call.report(failover, &mut targets, attempt, outcome, None, now)
                    }
                    None => call.poll(failover, &mut targets, now),
                }
            }
        }
    }

    /// The next queued call whose wait is over.
    pub fn next_to_wake(&mut self) -> Option<CallId> {
        self.targets.iter_mut().find_map(|target| target.driver.next_to_wake(&mut target.policy))
    }
}

struct TargetsOfCall<'a> {
    targets: &'a mut [Target],
    id: CallId,
}

impl Targets for TargetsOfCall<'_> {
    fn with_policy<T>(&mut self, target: TargetId, act: impl FnOnce(&mut Policy) -> T) -> T {
        act(&mut self.targets[target.0 as usize].policy)
    }

    fn drive<T>(
        &mut self,
        target: TargetId,
        call: &mut Call,
        input: impl FnOnce(&mut Call, &mut Policy) -> T,
    ) -> T {
        let Target { policy, driver } = &mut self.targets[target.0 as usize];
        driver.drive(call, || self.id, |call| input(call, policy))
    }
}
