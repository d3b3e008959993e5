//! One call in flight: in the lane while all goes well, and in the core's attempt loop from then on.

#[cfg(feature = "tower")]
mod unjudged;

use std::fmt::Display;
use std::sync::Arc;

use tripline::{
    Barrier, Call, CallOptions, Ending, Event, Failure, Kind, Lane, Lingering, Nanos, Outcome, Pass, Place,
    Step,
};
#[cfg(feature = "tower")]
pub(crate) use unjudged::Unjudged;

use crate::shared::{Locked, Shared};
use crate::sync::MutexGuard;
use crate::upload::UploadTimer;
use crate::waiter::Waiter;

/// Dropping it cancels the call, which frees whatever that holds.
pub(crate) struct Flight<'a> {
    shared: &'a Shared,
    options: CallOptions,
    progress: Progress,
    /// The time of the last input.
    pub now: Nanos,
    /// That of a streamed body, which is sent only once.
    pub upload: Option<&'a UploadTimer>,
}

enum Progress {
    /// Not begun, or over.
    Idle,
    Lane(Pass),
    /// Boxed, so that a healthy call's future has little to carry.
    Core(Box<Asking>),
}

struct Asking {
    call: Call,
    queued: Option<(Place, Arc<Waiter>)>,
}

impl<'a> Flight<'a> {
    #[inline]
    pub fn new(shared: &'a Shared, options: CallOptions) -> Self {
        Self { shared, options, progress: Progress::Idle, now: shared.clock.now(), upload: None }
    }

    /// Gives the first step.
    #[inline(always)]
    pub fn begin(&mut self) -> Step {
        match self.shared.stripes.begin(&self.options, self.now) {
            Some(answer) => self.begin_unasked(answer),
            None => self.begin_under_lock(),
        }
    }

    /// Begins in the lane, or is refused at the barrier.
    #[inline(always)]
    fn begin_unasked(&mut self, answer: Result<Pass, Failure>) -> Step {
        match answer {
            Ok(pass) => {
                self.progress = Progress::Lane(pass);
                Step::Start(pass.attempt())
            }
            Err(failure) => {
                self.shared.listeners.tell(Barrier::event(&failure));
                Step::End(Ending::Failed(failure))
            }
        }
    }

    #[cold]
    fn begin_under_lock(&mut self) -> Step {
        let mut guard = self.shared.lock();
        if !guard.has_calls {
            guard.has_calls = true;
        }
        // The lane may have been shut only for another thread's question. Shutting it again would send
        // the next thread here too, for ever.
        let Some(answer) = self.shared.stripes.begin(&self.options, self.now) else {
            return self.ask(guard, false, &"", Asking::poll);
        };
        drop(guard);
        self.begin_unasked(answer)
    }

    /// Ends the call with a success, if the lane can count it.
    #[inline(always)]
    pub fn absorb(&mut self, outcome: &Outcome<'_>, now: Nanos) -> bool {
        self.now = now;
        let shared = self.shared;
        if !outcome.is_routine(|| shared.settings()) {
            return false;
        }
        if self.upload.is_some() {
            self.excuse_upload();
        }
        let Progress::Lane(pass) = &self.progress else { return false };
        let counted =
            shared.stripes.absorb(pass, now).or_else(|| Self::absorb_after_question(shared, pass, now));
        let Some(duration) = counted else { return false };
        self.progress = Progress::Idle;
        shared.listeners.tell(Lane::event(duration));
        true
    }

    /// For an attempt that has been answered, of whose upload only the time still matters.
    #[cold]
    fn excuse_upload(&mut self) {
        if let Some(upload) = self.upload.take() {
            self.excuse(upload.read(self.now).waited);
        }
    }

    fn excuse(&mut self, span: Nanos) {
        match &mut self.progress {
            Progress::Idle => {}
            Progress::Lane(pass) => pass.excuse(span),
            Progress::Core(asking) => asking.call.excuse(span),
        }
    }

    #[cold]
    fn absorb_after_question(shared: &Shared, pass: &Pass, now: Nanos) -> Option<Nanos> {
        let mut guard = shared.lock();
        let counted = shared.stripes.absorb(pass, now);
        if counted.is_none() {
            // Its word may be full, and only shutting empties that.
            shared.shut(&mut guard);
        }
        counted
    }

    /// Reports an outcome that [`absorb`](Self::absorb) has just declined.
    #[cold]
    pub fn finish(&mut self, attempt: u32, outcome: &Outcome<'_>, cause: &dyn Display) -> Step {
        if let (shared, Progress::Lane(pass)) = (self.shared, &self.progress)
            && self.upload.is_none()
            && shared.stripes.may_absorb_failures()
            && let Some(failure) = outcome.routine_failure(|| shared.settings())
            && let Some(duration) = shared.stripes.absorb_failure(pass, self.now)
        {
            self.progress = Progress::Idle;
            shared.listeners.tell(Event::Failure { failure, duration });
            return Step::End(Ending::Failed(failure));
        }
        self.go_on(Some(outcome), cause, |asking, locked, now| {
            asking.call.finish(&mut locked.core, attempt, outcome, now)
        })
    }

    /// Tells the call the time, and that the work which kept the slot `lingering` has ended.
    #[cold]
    pub fn poll(&mut self, now: Nanos, lingering: Option<Lingering>, cause: &dyn Display) -> Step {
        self.now = now;
        self.go_on(None, cause, |asking, locked, now| {
            lingering.into_iter().for_each(|lingering| locked.core.release(lingering));
            asking.poll(locked, now)
        })
    }

    /// As [`poll`](Self::poll), for a queued call that may have been given its slot.
    pub fn leave_queue(&mut self, now: Nanos, cause: &dyn Display) -> Step {
        self.now = now;
        self.accept_unasked().unwrap_or_else(|| self.poll(now, None, cause))
    }

    fn accept_unasked(&mut self) -> Option<Step> {
        let Self { shared, now, progress: Progress::Core(asking), .. } = self else { return None };
        let Asking { call, queued } = &mut **asking;
        let (_, waiter) = queued.as_ref()?;
        // The handover is read after the slot: the failure that freed it may have opened the breaker.
        let attempt = waiter.offer(|slot| match shared.handover() {
            Some(generation) => call.accept_unasked(generation, &shared.settings(), slot, *now),
            None => Err(slot),
        })?;
        *queued = None;
        Some(Step::Start(attempt))
    }

    #[inline]
    pub fn wake_at(&self) -> Nanos {
        match &self.progress {
            Progress::Idle => Nanos::NEVER,
            Progress::Lane(pass) => pass.wake_at(),
            Progress::Core(asking) => asking.call.wake_at(),
        }
    }

    /// Where the slot will come, while the call is queued.
    #[inline]
    pub fn waiter(&self) -> Option<&Waiter> {
        let Progress::Core(asking) = &self.progress else { return None };
        asking.queued.as_ref().map(|(_, waiter)| &**waiter)
    }

    /// Gives a call that has begun its next input, which reports `outcome` or else is a poll.
    fn go_on<T>(
        &mut self,
        outcome: Option<&Outcome<'_>>,
        cause: &dyn Display,
        input: impl FnOnce(&mut Asking, &mut Locked, Nanos) -> T,
    ) -> T {
        let upload = self.upload.map(|upload| upload.read(self.now));
        let guard = self.shared.lock();
        let keeps_lane = guard.keeps_lane(outcome, self.now);
        self.ask(guard, keeps_lane, cause, |asking, locked, now| {
            upload.into_iter().for_each(|upload| asking.call.note_upload(1, upload));
            input(asking, locked, now)
        })
    }

    fn ask<T>(
        &mut self,
        guard: MutexGuard<'_, Locked>,
        keeps_lane: bool,
        cause: &dyn Display,
        input: impl FnOnce(&mut Asking, &mut Locked, Nanos) -> T,
    ) -> T {
        let Self { shared, options, now, .. } = *self;
        let mut fresh = None;
        let answer = shared.decide(guard, keeps_lane, now, cause, |locked| {
            let call = match &mut self.progress {
                Progress::Core(asking) => return input(asking, locked, now),
                Progress::Lane(pass) => pass.into_call(locked.core.settings(), options),
                Progress::Idle => Call::new(&mut locked.core, options, now),
            };
            self.progress = Progress::Idle;
            input(fresh.insert(Asking { call, queued: None }), locked, now)
        });
        // It is boxed only now, so that nobody waits for the allocator.
        if let Some(asking) = fresh.filter(|asking| !asking.call.is_over()) {
            self.progress = Progress::Core(Box::new(asking));
        }
        answer
    }

    #[cold]
    fn cancel(&mut self) {
        if !matches!(&self.progress, Progress::Core(asking) if asking.call.is_over()) {
            self.now = self.shared.clock.now();
            self.go_on(Some(&Outcome::of(Kind::Cancelled)), &"", Asking::cancel);
        }
    }
}

impl Drop for Flight<'_> {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.progress, Progress::Idle) {
            self.cancel();
        }
    }
}

impl Asking {
    fn poll(&mut self, Locked { core, queue, .. }: &mut Locked, now: Nanos) -> Step {
        let step = match self.queued.as_ref().and_then(|(_, waiter)| waiter.take()) {
            Some(slot) => {
                self.queued = None;
                self.call.accept(core, slot, now)
            }
            None => self.call.poll(core, now),
        };
        if step == Step::Queue {
            self.queued.get_or_insert_with(|| {
                let waiter = Arc::<Waiter>::default();
                (queue.join(Arc::clone(&waiter)), waiter)
            });
        } else if let Some((place, _)) = self.queued.take() {
            queue.leave(place);
        }
        step
    }

    fn cancel(&mut self, Locked { core, queue, .. }: &mut Locked, now: Nanos) {
        if let Some((place, waiter)) = self.queued.take() {
            queue.leave(place);
            waiter.take().into_iter().for_each(|slot| self.call.decline(core, slot));
        }
        self.call.cancel(core, now);
    }
}
