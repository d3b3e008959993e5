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
use tripline::{Failure, Nanos, Outcome};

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

enum Stage {
    /// The first attempt began on its target's fast path, and may end there.
    Fast(FastTargetAttempt),
    Core(Box<FailoverCall>),
}

pub(crate) struct RoutedCall {
    stage: Stage,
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
        let lists = SmallVec::from_buf([Arc::clone(&router.targets)]);
        let admit = |id, options: &_| find(&lists, id).policy.shared.shards.admit(options, now);
        let stage = match router.core.begin_fast(&options, now, admit) {
            Some(fast) => Stage::Fast(fast),
            None => Stage::Core(Box::new(FailoverCall::new(&mut router.core, options, now))),
        };
        Self { stage, lists, waiter: None, sleeper: None }
    }

    /// The first step of a call that began on a fast path. Any other call is polled for it.
    pub fn fast_start(&self) -> Option<Step> {
        let Stage::Fast(fast) = &self.stage else { return None };
        Some(Step::Start(fast.attempt()))
    }

    /// Ends the call with a success, if its target's fast path can count it. `shared` is the fail-over's own.
    pub fn absorb(&self, shared: &Shared, outcome: &Outcome<'_>, upload_wait: Nanos, now: Nanos) -> bool {
        let Stage::Fast(fast) = &self.stage else { return false };
        let target = &self.target().policy.shared;
        if !outcome.is_routine(|| target.settings()) {
            return false;
        }
        let mut duration = None;
        shared.decide(shared.lock(), now, &"", |locked| {
            let absorb = |_, attempt: &_| {
                duration = target.shards.absorb(attempt, upload_wait, now);
                duration.is_some()
            };
            if locked.router.as_mut().is_some_and(|router| router.core.finish_fast(fast, now, absorb)) {
                locked.end_call(false);
            }
        });
        duration.inspect(|duration| target.listeners.tell(FastAttempt::event(*duration))).is_some()
    }

    pub fn is_over(&self) -> bool {
        matches!(&self.stage, Stage::Core(call) if call.is_over())
    }

    pub fn wake_at(&self) -> Nanos {
        match &self.stage {
            Stage::Fast(fast) => fast.wake_at(),
            Stage::Core(call) => call.wake_at(),
        }
    }

    /// The target that the last step concerns.
    pub fn target(&self) -> &Arc<ListedTarget> {
        let id = match &self.stage {
            Stage::Fast(fast) => fast.target(),
            Stage::Core(call) => call.target(),
        };
        find(&self.lists, id)
    }

    pub fn note_timer(&self, due: Nanos, now: Nanos) {
        for target in self.lists.iter().flat_map(|list| list.iter()) {
            target.policy.shared.lock().core.note_timer(due, now);
        }
    }

    /// What each target did to a call that has ended in `failure`.
    pub fn causes(&self, name: &str, failure: &Failure) -> Option<Causes> {
        let Stage::Core(call) = &self.stage else { return None };
        let name_of = |id| find(&self.lists, id).named.name.clone();
        let targets = call.causes().map(|(id, failure)| TargetFailure { target: name_of(id), failure });
        Some(Causes { message: call.message(name, failure, name_of), targets: targets.collect() })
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
        if let Stage::Fast(fast) = self.stage {
            self.stage = Stage::Core(Box::new(fast.into_call(failover, &mut targets)));
            // The target counted the attempt as a call of its own while it was on its fast path.
            targets.with_locked(fast.target(), |target, _| target.active_calls -= 1);
            targets.owe(fast.target());
        }
        let Stage::Core(call) = &mut self.stage else { unreachable!("it has just left the fast path") };
        let step = input(&mut Input::Routed { call, failover, targets: &mut targets, now });
        if let Step::End(Ending::Served) = step {
            // That lets the target open its fast path again.
            targets.with_locked(call.target(), |target, _| target.note_call(true));
            targets.owe(call.target());
        }
        let owed = targets.owed;

        if call.is_over() {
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
        self.with_locked(target, |Locked { core, driver, .. }, waiter| {
            driver.drive(call, || Arc::clone(waiter.get_or_insert_default()), |call| input(call, core))
        })
    }
}
