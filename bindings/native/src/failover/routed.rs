//! A call that the core routes across a fail-over's targets.
//!
//! A fail-over has a policy of its own, whose lock guards the [`Router`] and which counts the calls. No attempt
//! runs through that policy. An input takes its lock first, and then one target's at a time.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;
use tripline::host::{
    Call, CallOptions, Ending, Failover, FailoverCall, FastAttempt, FastTargetAttempt, Step, TargetId,
    Targets,
};
use tripline::{Failure, Nanos};

use super::{Causes, TargetFailure};
use crate::Policy;
use crate::call::{Input, Sleeper};
use crate::shared::{Locked, Shared};

/// A target's name and value. The value is a `T` of the fail-over's own type.
#[derive(Clone, Debug)]
pub(crate) struct NamedValue {
    pub name: SmolStr,
    pub value: Arc<dyn Any + Send + Sync>,
}

#[derive(Debug)]
pub(crate) struct ListedTarget {
    pub id: TargetId,
    pub named: NamedValue,
    pub policy: Policy,
}

/// Never empty.
pub(crate) type TargetList = Arc<[Arc<ListedTarget>]>;

pub(crate) struct Router {
    pub core: Failover,
    pub targets: TargetList,
}

/// A first attempt that began on its target's fast path, and may end there.
pub(crate) struct FastRoute {
    pub attempt: FastTargetAttempt,
    pub target: Arc<ListedTarget>,
}

impl FastRoute {
    #[inline]
    pub fn begin(router: &mut Router, options: &CallOptions, now: Nanos) -> Option<Self> {
        let targets = std::slice::from_ref(&router.targets);
        let admit = |id, options: &_| find(targets, id).policy.shared.shards.admit(options, now);
        let attempt = router.core.begin_fast(options, now, admit)?;
        Some(Self { target: Arc::clone(find(targets, attempt.target())), attempt })
    }

    /// Ends the call with a routine success, if its target's fast path can count it. `own` is the fail-over's.
    pub fn absorb(&self, own: &Shared, now: Nanos) -> bool {
        let target = &self.target.policy.shared;
        let Some(duration) = target.count_success(self.attempt.at_target(), Nanos::ZERO, now) else {
            return false;
        };
        let mut guard = own.lock();
        guard.router().core.finish_fast(&self.attempt, now);
        guard.end_call(true);
        own.follow_up(guard, now, &"");
        target.tell(|| FastAttempt::event(duration));
        true
    }

    /// The call whose running attempt this is.
    pub fn to_call(&self, router: &mut Router) -> Box<RoutedCall> {
        let mut lists = SmallVec::from_buf([Arc::clone(&router.targets)]);
        if !router.targets.iter().any(|listed| listed.id == self.target.id) {
            lists.insert(0, [Arc::clone(&self.target)].into());
        }
        let mut sleeper = Sleeper::default();
        let mut owed = SmallVec::from_slice(&[self.target.id]);
        let mut targets = TargetPolicies { lists: &lists, sleeper: &mut sleeper, owed: &mut owed };
        let call = self.attempt.into_call(&mut router.core, &mut targets);
        // The target counted the attempt as a call of its own while it was on its fast path.
        targets.with_locked(self.target.id, |target, _| target.active_calls -= 1);
        Box::new(RoutedCall { call, lists, sleeper, owed })
    }
}

pub(crate) struct RoutedCall {
    call: FailoverCall,
    /// Each list of targets that the call has seen, oldest first. It may still run at a target that was removed.
    lists: SmallVec<[TargetList; 1]>,
    pub sleeper: Sleeper,
    owed: OwedTargets,
}

/// The targets that have events to tell of, waiters to wake or a fast path to open, after the present input.
type OwedTargets = SmallVec<[TargetId; 4]>;

fn find(lists: &[TargetList], id: TargetId) -> &Arc<ListedTarget> {
    let newest = lists.iter().rev().find_map(|list| list.iter().find(|target| target.id == id));
    // A call that no target has seen yet has no id of its own to give.
    newest.unwrap_or(&lists[0][0])
}

impl RoutedCall {
    pub fn new(router: &mut Router, options: CallOptions, now: Nanos) -> Box<Self> {
        Box::new(Self {
            call: FailoverCall::new(&mut router.core, options, now),
            lists: SmallVec::from_buf([Arc::clone(&router.targets)]),
            sleeper: Sleeper::default(),
            owed: SmallVec::new(),
        })
    }

    pub fn is_over(&self) -> bool {
        self.call.is_over()
    }

    pub fn is_write(&self) -> bool {
        self.call.is_write()
    }

    pub fn wake_at(&self) -> Nanos {
        self.call.wake_at()
    }

    /// The target that the last step concerns.
    pub fn target(&self) -> &Arc<ListedTarget> {
        find(&self.lists, self.call.target())
    }

    /// The policy of every target that the call may use.
    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.lists.iter().flat_map(|list| list.iter()).map(|target| &target.policy)
    }

    /// What each target did to a call that has ended in `failure`.
    pub fn causes(&self, name: &str, failure: &Failure) -> Causes {
        let name_of = |id| find(&self.lists, id).named.name.clone();
        let targets = self.call.causes().map(|(id, failure)| TargetFailure { target: name_of(id), failure });
        Causes { message: self.call.message(name, failure, name_of), targets: targets.collect() }
    }

    /// Gives the call an input. `own` is the state of the fail-over's own policy.
    pub fn drive(
        &mut self,
        own: &mut Locked,
        now: Nanos,
        input: impl FnOnce(&mut Input<'_, '_>) -> Step,
    ) -> Step {
        let Self { call, lists, sleeper, owed } = self;
        sleeper.leave(&mut own.sleepers);
        let is_draining = own.core.is_draining();
        let Router { core: failover, targets: list } = own.router();
        if is_draining {
            failover.drain();
        }
        if lists.last().is_none_or(|last| !Arc::ptr_eq(last, list)) {
            lists.push(Arc::clone(list));
        }

        let mut targets = TargetPolicies { lists, sleeper, owed };
        let step = input(&mut Input::Routed { call, failover, targets: &mut targets, now });
        if let Step::End(Ending::Served) = step {
            // That lets the target open its fast path again.
            targets.with_locked(call.target(), |target, _| target.ledger.note_call(true));
            targets.owe(call.target());
        }

        if call.is_over() {
            own.end_call(true);
        } else if let Step::Sleep | Step::Queue = step {
            sleeper.join(&mut own.sleepers);
        }
        step
    }

    /// Ends an input at the targets. Listeners and wakers may use the fail-over, so its lock must not be held.
    pub fn follow_up_at_targets(&mut self, now: Nanos, cause: &dyn Display) {
        for id in self.owed.drain(..) {
            let target = &find(&self.lists, id).policy.shared;
            let mut guard = target.lock();
            target.close_fast_path(&mut guard);
            target.follow_up(guard, now, cause);
        }
    }
}

/// The core's way to the targets' policies, for one input.
pub(crate) struct TargetPolicies<'a> {
    lists: &'a [TargetList],
    sleeper: &'a mut Sleeper,
    owed: &'a mut OwedTargets,
}

impl TargetPolicies<'_> {
    fn with_locked<T>(&mut self, id: TargetId, act: impl FnOnce(&mut Locked, &mut Sleeper) -> T) -> T {
        let shared = &find(self.lists, id).policy.shared;
        let mut locked = shared.lock();
        shared.close_fast_path(&mut locked);
        let answer = act(&mut locked, self.sleeper);
        if locked.needs_follow_up() {
            self.owe(id);
        }
        answer
    }

    fn owe(&mut self, id: TargetId) {
        if !self.owed.contains(&id) {
            self.owed.push(id);
        }
    }
}

impl Targets for TargetPolicies<'_> {
    fn with_policy<T>(&mut self, target: TargetId, act: impl FnOnce(&mut tripline::Policy) -> T) -> T {
        self.with_locked(target, |locked, _| act(&mut locked.core))
    }

    fn drive<T>(
        &mut self,
        target: TargetId,
        call: &mut Call,
        input: impl FnOnce(&mut Call, &mut tripline::Policy) -> T,
    ) -> T {
        self.with_locked(target, |Locked { core, driver, .. }, sleeper| {
            driver.drive(call, || sleeper.share_waiter(), |call| input(call, core))
        })
    }
}
