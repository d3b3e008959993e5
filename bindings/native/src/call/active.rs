//! One call in flight: on the fast path while all goes well, and in the core's attempt loop from then on.

use std::borrow::Borrow;
use std::fmt::Display;
use std::mem::replace;
use std::sync::Arc;

use tripline::host::{Body, Call, CallOptions, Ending, FastAttempt, Step};
use tripline::{Failure, Hints, Nanos, Outcome, Verdict};

use super::core_call::CoreCall;
use super::working::{Tally, Working};
use super::{Input, Sleeper, UploadTimer, Waiter};
use crate::failover::{FastRoute, ListedTarget, RoutedCall};
use crate::shared::{Locked, Shared};
use crate::sync::MutexGuard;
use crate::{Details, Policy};

/// Dropping it cancels the call, which frees whatever that holds. It owns its policy once it outlives `execute`.
pub(crate) struct ActiveCall<P: Borrow<Policy>> {
    pub policy: P,
    pub options: CallOptions,
    progress: Progress,
    /// The time of the next input.
    pub now: Nanos,
    /// The timer of a streamed request body, which only the first attempt sends.
    upload: Option<Arc<UploadTimer>>,
    pub working: Working,
    /// When the first attempt checks that this process is not stalled; [`Nanos::NEVER`] once it has.
    pub stall_check_at: Nanos,
}

/// The larger states are boxed, so that a healthy call's future has little to carry.
#[repr(u8)]
enum Progress {
    /// Not begun, or over.
    Idle,
    Fast(FastAttempt),
    Core(Box<CoreCall>),
    /// A call through a fail-over, on the fast path of its target.
    FastAtTarget(Box<FastRoute>),
    /// Any other call through a fail-over. It is kept when it is over, for the causes of its error.
    Routed(Box<RoutedCall>),
}

impl<P: Borrow<Policy>> ActiveCall<P> {
    /// A call that has yet to [begin](Self::begin).
    #[inline(always)]
    pub fn new(policy: P, options: CallOptions, upload: Option<Arc<UploadTimer>>) -> Self {
        Self {
            policy,
            options,
            progress: Progress::Idle,
            now: Nanos::ZERO,
            upload,
            working: Working::default(),
            stall_check_at: Nanos::NEVER,
        }
    }

    #[inline(always)]
    pub fn policy(&self) -> &Policy {
        self.policy.borrow()
    }

    #[inline(always)]
    fn shared(&self) -> &Shared {
        &self.policy().shared
    }

    /// Moves the call into one that can live in a response's body.
    pub fn take_owned(&mut self) -> ActiveCall<Policy> {
        let mut owned = ActiveCall::new(self.policy().clone(), self.options, self.upload.take());
        owned.progress = replace(&mut self.progress, Progress::Idle);
        owned.now = self.now;
        owned
    }

    #[inline(always)]
    pub fn read_clock(&mut self) {
        self.now = self.shared().clock.now();
    }

    /// Gives the first step.
    #[inline(always)]
    pub fn begin(&mut self) -> Step {
        self.read_clock();
        match self.shared().shards.admit(&self.options, self.now) {
            Some(attempt) => self.begin_fast(attempt),
            None => self.begin_otherwise(),
        }
    }

    #[inline(always)]
    fn begin_fast(&mut self, attempt: FastAttempt) -> Step {
        self.progress.set_plain(Progress::Fast(attempt));
        Step::Start(attempt.attempt())
    }

    #[cold]
    fn begin_otherwise(&mut self) -> Step {
        let shared = &self.policy.borrow().shared;
        if let Some(failure) = shared.shards.refuse(&self.options, self.now) {
            shared.tell_refusal(&failure);
            return Step::End(Ending::Failed(failure));
        }
        let mut guard = shared.lock();
        // The fast path may have been closed only for another thread's input. Closing it again would send the
        // next thread here too, for ever.
        if let Some(attempt) = shared.shards.admit(&self.options, self.now) {
            drop(guard);
            return self.begin_fast(attempt);
        }
        if let Some(failure) = shared.shards.refuse(&self.options, self.now) {
            drop(guard);
            shared.tell_refusal(&failure);
            return Step::End(Ending::Failed(failure));
        }
        guard.active_calls += 1;
        if let Some(router) = &mut guard.router {
            if let Some(route) = FastRoute::begin(router, &self.options, self.now) {
                drop(guard);
                let attempt = route.attempt.attempt();
                self.progress = Progress::FastAtTarget(Box::new(route));
                return Step::Start(attempt);
            }
            self.progress = Progress::Routed(RoutedCall::new(router, self.options, self.now));
        }
        self.progress.give_input(shared, guard, &self.options, self.now, &"", |call| call.poll())
    }

    /// The work of a new attempt is about to run. Give the tally to [`Working::leave`] when it returns.
    #[inline(always)]
    pub(super) fn start_work(&mut self, attempt: u32) -> Tally {
        if self.working.is_write.unwrap_or_else(|| self.progress.is_write()) {
            self.working.count_as_write();
        }
        self.working.enter(attempt)
    }

    /// Ends the call with a success, if the fast path can count it.
    #[inline(always)]
    pub fn absorb(&mut self, outcome: &Outcome<'_>) -> bool {
        let shared = self.shared();
        match &self.progress {
            Progress::Fast(attempt) if shared.absorb(attempt, outcome, self.upload_wait(), self.now) => {
                self.progress.set_plain(Progress::Idle);
            }
            // The fail-over's fast path would take the wait for an upload for the target's latency.
            Progress::FastAtTarget(route)
                if self.upload.is_none()
                    && outcome.is_routine(|| route.target.policy.shared.settings())
                    && route.absorb(shared, self.now) =>
            {
                self.progress = Progress::Idle;
            }
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn upload_wait(&self) -> Nanos {
        self.upload.as_ref().map_or(Nanos::ZERO, |upload| upload.read(self.now).waited)
    }

    /// Reports an attempt's result. `body` is what follows it, if the attempt is not finished with it.
    pub fn report(
        &mut self,
        attempt: u32,
        outcome: &Outcome<'_>,
        body: Option<Body>,
        cause: &dyn Display,
    ) -> Step {
        let shared = self.shared();
        if let (Progress::Fast(fast), Some(body)) = (&self.progress, body)
            && outcome.is_routine(|| shared.settings())
            && let Some(answered) = shared.shards.answer(fast, body, self.upload_wait(), self.now)
        {
            self.progress = Progress::Fast(answered);
            return Step::Answered(Ending::Served);
        }
        let mut outcome = outcome;
        let marked;
        if self.working.inner_give_up.take().is_some_and(|status| outcome.status == Some(status))
            && !outcome.is_routine(|| self.shared().settings())
        {
            marked = Outcome { hints: Hints { gave_up: true, ..outcome.hints }, ..*outcome };
            outcome = &marked;
        }
        self.input(cause, |call| call.report(attempt, outcome, body))
    }

    /// Times the `body` of a call that is over, so that a stall still ends it. `attempt` is the one that answered.
    pub fn resume_body(&mut self, attempt: u32, body: Body) {
        let call =
            self.policy().with_locked(|locked, now| Call::resume_body(&mut locked.core, attempt, body, now));
        self.progress = Progress::Core(CoreCall::uncounted(call));
    }

    /// Tells the core if this process has stalled past `due`, when the call should have been woken.
    #[cold]
    pub fn note_lateness(&self, due: Nanos) {
        let late = self.shared().clock.real_time_since(due);
        if late == Nanos::ZERO {
            return;
        }
        let note = |policy: &Policy| policy.shared.lock().core.note_timer(self.now - late, self.now);
        match &self.progress {
            Progress::Routed(call) => call.policies().for_each(note),
            _ => note(self.attempts_policy()),
        }
    }

    /// Gives the core's call an input.
    #[inline]
    pub fn input(&mut self, cause: &dyn Display, input: impl FnOnce(&mut Input<'_, '_>) -> Step) -> Step {
        if self.is_over() {
            return Step::End(Ending::Cancelled);
        }
        let upload = self.upload.as_ref().map(|upload| upload.read(self.now));
        let has_inner_write = self.working.has_inner_write();
        let shared = &self.policy.borrow().shared;
        self.progress.give_input(shared, shared.lock(), &self.options, self.now, cause, |call| {
            if let Some(upload) = upload {
                call.note_upload(upload);
            }
            if has_inner_write {
                call.note_write();
            }
            input(call)
        })
    }

    #[inline(always)]
    pub fn is_over(&self) -> bool {
        match &self.progress {
            Progress::Idle => true,
            Progress::Routed(call) => call.is_over(),
            _ => false,
        }
    }

    /// In a fail-over, the target that the last step concerns.
    #[inline(always)]
    pub fn target(&self) -> Option<&Arc<ListedTarget>> {
        match &self.progress {
            Progress::FastAtTarget(route) => Some(&route.target),
            Progress::Routed(call) => Some(call.target()),
            _ => None,
        }
    }

    /// The policy that admitted the attempt which the last step concerns.
    pub fn attempts_policy(&self) -> &Policy {
        self.target().map_or(self.policy(), |target| &target.policy)
    }

    /// What is known of this call, which has ended in `failure`.
    #[inline]
    pub fn details<E>(&self, failure: Failure, status: Option<u16>, cause: Option<E>) -> Details<E> {
        let mut details = Details::new(self.shared().label.clone(), failure, status, cause);
        if let Progress::Routed(call) = &self.progress {
            details.causes = Some(Arc::new(call.causes(self.policy().name(), &failure)));
        }
        details
    }

    #[inline(always)]
    pub fn wake_at(&self) -> Nanos {
        if let Progress::Fast(attempt) = &self.progress {
            return attempt.wake_at();
        }
        self.progress.wake_at()
    }

    /// What ends the call's wait before its time, once it has slept or queued.
    #[inline(always)]
    pub fn waiter(&self) -> Option<&Waiter> {
        match &self.progress {
            Progress::Core(call) => call.sleeper.waiter(),
            Progress::Routed(call) => call.sleeper.waiter(),
            _ => None,
        }
    }

    #[cold]
    fn abandon(&mut self) {
        const PANIC: Outcome<'_> =
            Outcome { verdict: Some(Verdict::Failure), retry: Some(false), ..Outcome::error("Panic") };
        self.read_clock();
        let panicked = self.working.attempt;
        // After a stall, the caller's own timeout can drop the call before any of its timers is polled.
        if panicked.is_none() {
            self.note_lateness(self.wake_at().min(self.stall_check_at));
        }
        let _ = self.input(&"", |call| {
            if let Some(attempt) = panicked {
                let _ = call.report(attempt, &PANIC, None);
            }
            call.cancel();
            Step::End(Ending::Cancelled)
        });
    }
}

impl<P: Borrow<Policy>> Drop for ActiveCall<P> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_over() {
            self.abandon();
        }
    }
}

impl Progress {
    /// Replaces a state that owns no memory. An assignment would call the destructor on every healthy call.
    #[inline(always)]
    fn set_plain(&mut self, next: Self) {
        debug_assert!(matches!(self, Self::Idle | Self::Fast(_)));
        std::mem::forget(replace(self, next));
    }

    #[inline(always)]
    fn is_write(&self) -> bool {
        match self {
            Self::Idle => false,
            Self::Fast(attempt) => attempt.is_write(),
            Self::Core(core) => core.call.is_write(),
            Self::FastAtTarget(route) => route.attempt.at_target().is_write(),
            Self::Routed(call) => call.is_write(),
        }
    }

    fn wake_at(&self) -> Nanos {
        match self {
            Self::Idle => Nanos::NEVER,
            Self::Fast(attempt) => attempt.wake_at(),
            Self::Core(core) => core.call.wake_at(),
            Self::FastAtTarget(route) => route.attempt.wake_at(),
            Self::Routed(call) => call.wake_at(),
        }
    }

    /// Gives the call an input in the core. An idle call begins there, and one on a fast path moves there.
    #[inline]
    fn give_input(
        &mut self,
        shared: &Shared,
        mut guard: MutexGuard<'_, Locked>,
        options: &CallOptions,
        now: Nanos,
        cause: &dyn Display,
        input: impl FnOnce(&mut Input<'_, '_>) -> Step,
    ) -> Step {
        shared.close_fast_path(&mut guard);
        match self {
            Self::Idle => {
                self.set_plain(Self::Core(CoreCall::new(Call::new(&mut guard.core, *options, now))))
            }
            Self::Fast(attempt) => {
                let call = CoreCall::new(attempt.into_call(guard.core.settings(), options));
                self.set_plain(Self::Core(call));
            }
            Self::FastAtTarget(route) => *self = Self::Routed(route.to_call(guard.router())),
            Self::Core(_) | Self::Routed(_) => {}
        }
        match self {
            Self::Core(core) => {
                let step = core.drive(&mut guard, now, input);
                shared.follow_up(guard, now, cause);
                if core.call.is_over() {
                    *self = Self::Idle;
                } else if let Step::Start(_) = step {
                    // The wait is over, so the attempt's polls need not look at the waiter.
                    core.sleeper = Sleeper::default();
                }
                step
            }
            Self::Routed(call) => {
                let step = call.drive(&mut guard, now, input);
                shared.follow_up(guard, now, cause);
                call.follow_up_at_targets(now, cause);
                step
            }
            _ => unreachable!("the call has just moved to the core"),
        }
    }
}
