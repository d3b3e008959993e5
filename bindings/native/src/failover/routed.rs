//! A call that the core routes across a fail-over's targets.
//!
//! A fail-over has a policy of its own, whose lock guards the [`Router`] and which counts the calls. No attempt
//! runs through that policy. An input takes its lock first, and then one target's at a time.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;

use smallvec::SmallVec;
use smol_str::SmolStr;
use tripline::host::{Call, CallOptions, Failover, FailoverCall, Step, TargetId, Targets};
use tripline::{Failure, Nanos};

use super::{Causes, TargetFailure};
use crate::Policy;
use crate::call::{Input, Waiter};
use crate::shared::{Locked, Shared};
use crate::sync::MutexGuard;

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

pub(crate) struct RoutedCall {
    call: FailoverCall,
    /// Each list of targets that the call has seen, oldest first. It may still run at a target that was removed.
    lists: SmallVec<[TargetList; 1]>,
    /// It is made when the call first waits.
    pub waiter: Option<Arc<Waiter>>,
    /// The call's place in [`Locked::sleepers`].
    sleeper: Option<usize>,
}

fn find(lists: &[TargetList], id: TargetId) -> &Arc<ListedTarget> {
    let mut newest_first = lists.iter().rev().flat_map(|list| list.iter());
    // A call that no target has seen yet has no id of its own to give.
    newest_first.find(|target| target.id == id).unwrap_or(&lists[0][0])
}

impl RoutedCall {
    pub fn new(router: &mut Router, options: CallOptions, now: Nanos) -> Self {
        Self {
            call: FailoverCall::new(&mut router.core, options, now),
            lists: SmallVec::from_buf([Arc::clone(&router.targets)]),
            waiter: None,
            sleeper: None,
        }
    }

    pub fn is_over(&self) -> bool {
        self.call.is_over()
    }

    pub fn wake_at(&self) -> Nanos {
        self.call.wake_at()
    }

    /// The target that the last step concerns.
    pub fn target(&self) -> &Arc<ListedTarget> {
        find(&self.lists, self.call.target())
    }

    pub fn note_timer(&self, due: Nanos, now: Nanos) {
        for target in self.lists.iter().flat_map(|list| list.iter()) {
            target.policy.shared.lock().core.note_timer(due, now);
        }
    }

    /// What each target did to a call that has ended in `failure`.
    pub fn causes(&self, name: &str, failure: &Failure) -> Causes {
        let name_of = |id| find(&self.lists, id).named.name.clone();
        let targets = self.call.causes().map(|(id, failure)| TargetFailure { target: name_of(id), failure });
        Causes { message: self.call.message(name, failure, name_of), targets: targets.collect() }
    }

    /// Gives the call an input. `guard` is the lock of `shared`, the fail-over's own policy.
    pub fn give_input(
        &mut self,
        shared: &Shared,
        guard: MutexGuard<'_, Locked>,
        now: Nanos,
        cause: &dyn Display,
        input: impl FnOnce(&mut Input<'_, '_>) -> Step,
    ) -> Step {
        let (step, owed) = shared.decide(guard, now, cause, |locked| self.drive(locked, now, input));
        // Listeners and wakers may use the fail-over, so they run only now that its lock is free.
        for id in owed {
            let target = &find(&self.lists, id).policy.shared;
            target.decide(target.lock(), now, cause, |_| ());
        }
        step
    }

    fn drive(
        &mut self,
        locked: &mut Locked,
        now: Nanos,
        input: impl FnOnce(&mut Input<'_, '_>) -> Step,
    ) -> (Step, SmallVec<[TargetId; 4]>) {
        let Router { core: failover, targets: list } =
            locked.router.as_deref_mut().expect("only a fail-over's policy routes calls");
        if locked.core.is_draining() {
            failover.drain();
        }
        if self.lists.last().is_none_or(|last| !Arc::ptr_eq(last, list)) {
            self.lists.push(Arc::clone(list));
        }
        if let Some(place) = self.sleeper.take() {
            locked.sleepers.remove(place);
        }

        let mut targets =
            TargetPolicies { lists: &self.lists, waiter: &mut self.waiter, owed: SmallVec::new() };
        let step = input(&mut Input::Routed { call: &mut self.call, failover, targets: &mut targets, now });
        let owed = targets.owed;

        if self.call.is_over() {
            // The fail-over's own policy must never open its fast path.
            locked.end_call(false);
        } else if let Step::Sleep | Step::Queue = step {
            self.sleeper = Some(locked.sleepers.insert(Arc::clone(self.waiter.get_or_insert_default())));
        }
        (step, owed)
    }
}

/// The core's way to the targets' policies, for one input.
pub(crate) struct TargetPolicies<'a> {
    lists: &'a [TargetList],
    waiter: &'a mut Option<Arc<Waiter>>,
    /// The targets that have events to tell of, or waiters to wake.
    owed: SmallVec<[TargetId; 4]>,
}

impl TargetPolicies<'_> {
    fn with_locked<T>(
        &mut self,
        id: TargetId,
        act: impl FnOnce(&mut Locked, &mut Option<Arc<Waiter>>) -> T,
    ) -> T {
        let shared = &find(self.lists, id).policy.shared;
        let mut locked = shared.lock();
        shared.close_fast_path(&mut locked);
        let answer = act(&mut locked, self.waiter);
        if locked.needs_follow_up() && !self.owed.contains(&id) {
            self.owed.push(id);
        }
        answer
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
        self.with_locked(target, |Locked { core, driver, .. }, waiter| {
            driver.drive(call, || Arc::clone(waiter.get_or_insert_default()), |call| input(call, core))
        })
    }
}
