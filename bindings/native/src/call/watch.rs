//! A call from its answer to the end of its body or stream.
//!
//! The reader reports what it sees, and its own timer finds a stall. A reader may also never come, so a task
//! watches beside it and lets the core free the slot.

use std::fmt::Display;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tripline::host::{Body, BodyWait, Ending, Step};
use tripline::{Nanos, Outcome};

use super::ActiveCall;
use crate::time::{Clock, Timer};
use crate::{Details, Policy};

/// Dropping it ends the call, as one whose reader has left.
pub(crate) struct BodyWatch {
    reading: Arc<Mutex<Reading>>,
    stall_timer: Option<Timer>,
    #[cfg(feature = "tokio")]
    task: Option<tokio::task::AbortHandle>,
}

struct Reading {
    call: ActiveCall<Policy>,
    attempt: u32,
    body: Body,
    wait: BodyWait,
}

impl Reading {
    fn clock(&self) -> &Clock {
        &self.call.policy().shared.clock
    }

    /// Tells the core who holds the body up, now that `due` has come.
    fn poll(&mut self, due: Nanos) -> Step {
        self.call.now = self.clock().after(due);
        self.call.note_lateness(self.call.wake_at());
        self.call.input(&"", |call| {
            call.note_body(self.wait);
            call.poll()
        })
    }

    fn end(&mut self, outcome: &Outcome<'_>, cause: &dyn Display) {
        self.call.read_clock();
        if !self.call.absorb(outcome) {
            let Self { attempt, wait, .. } = *self;
            let _ = self.call.input(cause, |call| {
                call.note_body(wait);
                call.report(attempt, outcome, None)
            });
        }
    }
}

impl BodyWatch {
    pub(super) fn new(call: ActiveCall<Policy>, attempt: u32, body: Body) -> Self {
        let reading = Reading { wait: BodyWait::Reader(call.now), call, attempt, body };
        Self {
            reading: Arc::new(Mutex::new(reading)),
            stall_timer: None,
            #[cfg(feature = "tokio")]
            task: None,
        }
    }

    /// The reader was given a frame or an item.
    pub fn note_progress(&self) {
        let mut reading = self.reading.lock();
        reading.wait = BodyWait::Reader(reading.clock().now());
    }

    /// The reader waits for the upstream. If that has stalled, this ends the call and gives the reader's error.
    pub fn poll_stall<E>(&mut self, cx: &mut Context<'_>) -> Poll<Details<E>> {
        let mut reading = self.reading.lock();
        if let BodyWait::Reader(_) = reading.wait {
            let Reading { call, attempt, body, wait } = &mut *reading;
            // The call ends if its reader stays away, or as a late success. Its body can stall after that.
            if call.is_over() {
                call.resume_body(*attempt, *body);
                self.stall_timer = None;
            }
            call.read_clock();
            *wait = BodyWait::Upstream(call.now);
        }
        loop {
            let timer =
                self.stall_timer.get_or_insert_with(|| Timer::new(reading.call.wake_at(), reading.call.now));
            ready!(timer.poll(reading.clock(), cx));
            let due = timer.time();
            self.stall_timer = None;
            if let Step::End(Ending::Failed(failure)) = reading.poll(due) {
                return Poll::Ready(reading.call.details(failure, None, None));
            }
        }
    }

    /// Ends the call with the outcome of its body.
    pub fn finish(self, outcome: impl FnOnce(&Policy) -> Outcome<'static>, cause: &dyn Display) {
        let mut reading = self.reading.lock();
        let outcome = outcome(reading.call.policy());
        reading.end(&outcome, cause);
    }

    /// Starts the task that frees the slot if the reader stays away. It also calls `read_ahead` when that wakes it.
    #[cfg(feature = "tokio")]
    pub fn watch_unread(&mut self, mut read_ahead: impl FnMut(&mut Context<'_>) + Send + 'static) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let reading = Arc::downgrade(&self.reading);
        let mut timer = None;
        let task = runtime.spawn(std::future::poll_fn(move |cx| {
            read_ahead(cx);
            reading.upgrade().map_or(Poll::Ready(()), |reading| reading.lock().poll_unread(&mut timer, cx))
        }));
        self.task = Some(task.abort_handle());
    }

    /// Only tokio can run that task. On another executor, an unread stream keeps its slot until it is dropped.
    #[cfg(not(feature = "tokio"))]
    pub fn watch_unread(&mut self, _read_ahead: impl FnMut(&mut Context<'_>)) {}
}

#[cfg(feature = "tokio")]
impl Reading {
    /// A reader that waits for the upstream polls the call itself. One that is this late has gone away.
    const READERS_TURN: Nanos = Nanos::from_secs(1);

    fn poll_unread(&mut self, timer: &mut Option<Timer>, cx: &mut Context<'_>) -> Poll<()> {
        while !self.call.is_over() {
            let (since, due) = match self.wait {
                BodyWait::Reader(since) => (since, self.call.wake_at()),
                BodyWait::Upstream(since) => (since, self.call.wake_at() + Self::READERS_TURN),
            };
            let set = timer.get_or_insert_with(|| Timer::new(self.call.wake_at(), self.call.now));
            ready!(set.poll(self.clock(), cx));
            if set.time() < due {
                *timer = Some(Timer::new(due, self.call.now));
                continue;
            }
            *timer = None;
            self.wait = BodyWait::Reader(since);
            let _ = self.poll(due);
        }
        Poll::Ready(())
    }
}

impl Drop for BodyWatch {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        if let Some(task) = &self.task {
            task.abort();
        }
        let mut reading = self.reading.lock();
        if !reading.call.is_over() {
            reading.end(&Outcome::of(tripline::Kind::Cancelled), &"");
        }
    }
}
