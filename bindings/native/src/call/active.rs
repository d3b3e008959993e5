//! One call in flight: on the fast path while all goes well, and in the core's attempt loop from then on.

use std::borrow::Borrow;
use std::fmt::Display;
use std::mem::replace;
use std::sync::Arc;

use tripline::host::{Body, Call, CallOptions, Ending, FastAttempt, FastRefusal, Step};
use tripline::{Failure, Nanos, Outcome, Verdict};

use super::{Input, UploadTimer, Waiter};
use crate::failover::{ListedTarget, RoutedCall};
use crate::shared::{Locked, Shared};
use crate::sync::MutexGuard;
use crate::{Details, Policy};

/// Dropping it cancels the call, which frees whatever that holds. It owns its policy once it outlives `execute`.
pub(crate) struct ActiveCall<P: Borrow<Policy>> {
    policy: P,
    pub options: CallOptions,
    progress: Progress,
    /// The time of the next input.
    pub now: Nanos,
    /// The timer of a streamed request body, which only the first attempt sends.
    pub upload: Option<Arc<UploadTimer>>,
    /// The attempt whose work is running on this thread right now. If the call is dropped meanwhile, it panicked.
    pub working: Option<u32>,
}

enum Progress {
    /// Not begun, or over.
    Idle,
    Fast(FastAttempt),
    /// It is boxed, so that a healthy call's future has little to carry.
    Core(Box<CoreCall>),
    /// A call through a fail-over. It is kept when it is over, for the causes of its error.
    Routed(Box<RoutedCall>),
}

struct CoreCall {
    call: Call,
    /// It is made when the call first waits.
    waiter: Option<Arc<Waiter>>,
    /// The call's place in [`Locked::sleepers`].
    sleeper: Option<usize>,
}

impl<P: Borrow<Policy>> ActiveCall<P> {
    #[inline(always)]
    pub fn new(policy: P, options: CallOptions) -> Self {
        let now = policy.borrow().shared.clock.now();
        Self { policy, options, progress: Progress::Idle, now, upload: None, working: None }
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
        let progress = replace(&mut self.progress, Progress::Idle);
        let Self { options, now, .. } = *self;
        ActiveCall { policy: self.policy().clone(), options, progress, now, upload: None, working: None }
    }

    /// Gives the first step.
    #[inline(always)]
    pub fn begin(&mut self) -> Step {
        match self.shared().shards.begin(&self.options, self.now) {
            Some(answer) => self.begin_fast(answer),
            None => self.begin_under_lock(),
        }
    }

    #[inline(always)]
    fn begin_fast(&mut self, answer: Result<FastAttempt, Failure>) -> Step {
        match answer {
            Ok(attempt) => {
                self.progress.set_plain(Progress::Fast(attempt));
                Step::Start(attempt.attempt())
            }
            Err(failure) => {
                self.shared().listeners.tell(FastRefusal::event(&failure));
                Step::End(Ending::Failed(failure))
            }
        }
    }

    #[cold]
    fn begin_under_lock(&mut self) -> Step {
        let shared = &self.policy.borrow().shared;
        let mut guard = shared.lock();
        if let Some(router) = &mut guard.router {
            let call = RoutedCall::new(router, self.options, self.now);
            let first_step = call.fast_start();
            guard.active_calls += 1;
            self.progress = Progress::Routed(Box::new(call));
            if let Some(step) = first_step {
                return step;
            }
        }
        // The fast path may have been closed only for another thread's input. Closing it again would send the
        // next thread here too, for ever.
        if let Some(answer) = shared.shards.begin(&self.options, self.now) {
            drop(guard);
            return self.begin_fast(answer);
        }
        self.progress.give_input(shared, guard, &self.options, self.now, &"", |call| call.poll())
    }

    /// Ends the call with a success, if the fast path can count it.
    #[inline(always)]
    pub fn absorb(&mut self, outcome: &Outcome<'_>) -> bool {
        let shared = self.shared();
        let Progress::Fast(attempt) = &self.progress else { return self.absorb_at_target(outcome) };
        if !outcome.is_routine(|| shared.settings()) {
            return false;
        }
        let upload_wait = self.upload_wait();
        let counted = shared.shards.absorb(attempt, upload_wait, self.now);
        let Some(duration) = counted.or_else(|| absorb_under_lock(shared, attempt, upload_wait, self.now))
        else {
            return false;
        };
        self.progress.set_plain(Progress::Idle);
        self.shared().listeners.tell(FastAttempt::event(duration));
        true
    }

    #[cold]
    fn absorb_at_target(&mut self, outcome: &Outcome<'_>) -> bool {
        let Progress::Routed(call) = &self.progress else { return false };
        let is_absorbed = call.absorb(self.shared(), outcome, self.upload_wait(), self.now);
        if is_absorbed {
            self.progress = Progress::Idle;
        }
        is_absorbed
    }

    #[inline(always)]
    fn upload_wait(&self) -> Nanos {
        self.upload.as_ref().map_or(Nanos::ZERO, |upload| upload.read(self.now).waited)
    }

    /// Reports how an attempt, or its body, ended.
    #[cold]
    pub fn finish(&mut self, attempt: u32, outcome: &Outcome<'_>, cause: &dyn Display) -> Step {
        self.input(cause, |call| call.finish(attempt, outcome))
    }

    /// Reports a result that has a body to follow.
    pub fn answer(&mut self, attempt: u32, outcome: &Outcome<'_>, body: Body, cause: &dyn Display) -> Step {
        let shared = self.shared();
        if let Progress::Fast(fast) = &self.progress
            && outcome.is_routine(|| shared.settings())
            && let Some(answered) = shared.shards.answer(fast, body, self.upload_wait(), self.now)
        {
            self.progress = Progress::Fast(answered);
            return Step::Answered(Ending::Served);
        }
        self.input(cause, |call| call.answer(attempt, outcome, body))
    }

    /// Tells the core if this process has stalled past the time at which the call should have been woken.
    #[cold]
    pub fn note_lateness(&self) {
        let late = self.shared().clock.real_time_since(self.wake_at());
        if late == Nanos::ZERO {
            return;
        }
        match &self.progress {
            Progress::Routed(call) => call.note_timer(self.now - late, self.now),
            _ => self.shared().lock().core.note_timer(self.now - late, self.now),
        }
    }

    /// Gives the core's call an input.
    #[inline]
    pub fn input(&mut self, cause: &dyn Display, input: impl FnOnce(&mut Input<'_, '_>) -> Step) -> Step {
        if self.is_over() {
            return Step::End(Ending::Cancelled);
        }
        let upload = self.upload.as_ref().map(|upload| upload.read(self.now));
        let shared = &self.policy.borrow().shared;
        self.progress.give_input(shared, shared.lock(), &self.options, self.now, cause, |call| {
            if let Some(upload) = upload {
                call.note_upload(upload);
            }
            input(call)
        })
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        match &self.progress {
            Progress::Idle => true,
            Progress::Fast(_) | Progress::Core(_) => false,
            Progress::Routed(call) => call.is_over(),
        }
    }

    /// In a fail-over, the target that the last step concerns.
    #[inline]
    pub fn target(&self) -> Option<&Arc<ListedTarget>> {
        let Progress::Routed(call) = &self.progress else { return None };
        Some(call.target())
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
            details.causes = call.causes(self.policy().name(), &failure).map(Arc::new);
        }
        details
    }

    #[inline]
    pub fn wake_at(&self) -> Nanos {
        match &self.progress {
            Progress::Idle => Nanos::NEVER,
            Progress::Fast(attempt) => attempt.wake_at(),
            Progress::Core(core) => core.call.wake_at(),
            Progress::Routed(call) => call.wake_at(),
        }
    }

    /// What ends the call's wait before its time, once it has slept or queued.
    #[inline]
    pub fn waiter(&self) -> Option<&Waiter> {
        match &self.progress {
            Progress::Idle | Progress::Fast(_) => None,
            Progress::Core(core) => core.waiter.as_deref(),
            Progress::Routed(call) => call.waiter.as_deref(),
        }
    }

    #[cold]
    fn abandon(&mut self) {
        const PANIC: Outcome<'_> =
            Outcome { verdict: Some(Verdict::Failure), retry: Some(false), ..Outcome::error("Panic") };
        self.now = self.shared().clock.now();
        let panicked = self.working;
        let _ = self.input(&"", |call| {
            if let Some(attempt) = panicked {
                let _ = call.finish(attempt, &PANIC);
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

/// Tries again once another thread's input is over, since that closed the fast path.
#[cold]
pub(crate) fn absorb_under_lock(
    shared: &Shared,
    attempt: &FastAttempt,
    upload_wait: Nanos,
    now: Nanos,
) -> Option<Nanos> {
    let _guard = shared.lock();
    shared.shards.absorb(attempt, upload_wait, now)
}

impl Progress {
    /// Replaces a state that owns no memory. An assignment would call the destructor on every healthy call.
    #[inline(always)]
    fn set_plain(&mut self, next: Self) {
        debug_assert!(matches!(self, Self::Idle | Self::Fast(_)));
        std::mem::forget(replace(self, next));
    }

    /// Gives the call an input in the core. An idle call begins there, and one on the fast path moves there.
    #[inline]
    fn give_input(
        &mut self,
        shared: &Shared,
        guard: MutexGuard<'_, Locked>,
        options: &CallOptions,
        now: Nanos,
        cause: &dyn Display,
        input: impl FnOnce(&mut Input<'_, '_>) -> Step,
    ) -> Step {
        if let Self::Routed(call) = self {
            return call.give_input(shared, guard, now, cause, input);
        }
        let (step, is_over) = shared.decide(guard, now, cause, |locked| {
            match self {
                Self::Fast(attempt) => {
                    *self = CoreCall::boxed(attempt.into_call(locked.core.settings(), options))
                }
                Self::Idle => {
                    locked.active_calls += 1;
                    *self = CoreCall::boxed(Call::new(&mut locked.core, *options, now));
                }
                Self::Core(_) | Self::Routed(_) => {}
            }
            let Self::Core(call) = self else { unreachable!("a routed call was given its input above") };
            (call.drive(locked, now, input), call.call.is_over())
        });
        if is_over {
            *self = Self::Idle;
        }
        step
    }
}

impl CoreCall {
    #[inline]
    fn boxed(call: Call) -> Progress {
        Progress::Core(Box::new(Self { call, waiter: None, sleeper: None }))
    }

    #[inline]
    fn drive(
        &mut self,
        locked: &mut Locked,
        now: Nanos,
        input: impl FnOnce(&mut Input<'_, '_>) -> Step,
    ) -> Step {
        let Locked { core, driver, sleepers, .. } = locked;
        if let Some(place) = self.sleeper.take() {
            sleepers.remove(place);
        }
        let step = driver.drive(
            &mut self.call,
            || Arc::clone(self.waiter.get_or_insert_default()),
            |call| match input(&mut Input::Own { call, core, now }) {
                // A retry with no wait saves a round of the lock.
                Step::Sleep if call.wake_at() <= now => call.poll(core, now),
                step => step,
            },
        );
        if let Step::Sleep | Step::Queue = step {
            self.sleeper = Some(sleepers.insert(Arc::clone(self.waiter.get_or_insert_default())));
        }
        if self.call.is_over() {
            let has_failed = matches!(step, Step::End(Ending::Failed(failure)) if failure.attempts > 0);
            locked.end_call(!has_failed);
        }
        step
    }
}
