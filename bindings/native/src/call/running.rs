//! The futures of a call's attempts.

use std::pin::Pin;
use std::task::{Context, Poll};

use tripline::host::TimedOutSlot;

use super::detach::let_go_on;
use super::working::Working;
use crate::Policy;

/// Few calls are hedged, so only one attempt has room in the call's own future. The other is boxed.
pub(super) struct RunningAttempts<'p, F> {
    first: Pin<&'p mut Option<F>>,
    first_number: u32,
    second: Option<(u32, Pin<Box<F>>)>,
    /// An attempt that timed out under `cancelRunningFuture: false`, with its slot and policy. It is polled until the next
    /// attempt starts, because its success would still end the call.
    timed_out: Option<(u32, Option<TimedOutSlot>, Policy)>,
}

impl<'p, F> RunningAttempts<'p, F> {
    /// `room` may hold a running attempt, whose number is then `number`.
    pub fn new(room: Pin<&'p mut Option<F>>, number: u32) -> Self {
        Self { first: room, first_number: number, second: None, timed_out: None }
    }

    pub fn start(&mut self, number: u32, work: impl FnOnce() -> F) {
        self.detach_timed_out();
        if self.first.is_none() {
            self.first.set(Some(work()));
            self.first_number = number;
        } else {
            self.second = Some((number, Box::pin(work())));
        }
    }

    pub fn stop(&mut self, number: u32) {
        if number == self.first_number {
            self.first.set(None);
        } else {
            self.second = None;
        }
    }

    pub fn keep_after_timeout(&mut self, number: u32, slot: Option<TimedOutSlot>, policy: &Policy) {
        self.detach_timed_out();
        self.timed_out = Some((number, slot, policy.clone()));
    }

    fn detach_timed_out(&mut self) {
        if let Some((number, slot, policy)) = self.timed_out.take() {
            let_go_on(&policy, slot, || self.stop(number));
        }
    }

    /// Polls the attempts. Gives the first result, with its attempt's number.
    pub fn poll(&mut self, working: &mut Working, cx: &mut Context<'_>) -> Poll<(u32, F::Output)>
    where
        F: Future,
    {
        let mut poll = |number, attempt: Pin<&mut F>| {
            let before = working.enter(number);
            let polled = attempt.poll(cx);
            working.leave(before);
            polled.map(|output| (number, output))
        };
        let mut polled =
            self.first.as_mut().as_pin_mut().map_or(Poll::Pending, |first| poll(self.first_number, first));
        if polled.is_pending()
            && let Some((number, second)) = &mut self.second
        {
            polled = poll(*number, second.as_mut());
        }
        if let Poll::Ready((number, _)) = polled {
            self.stop(number);
            if let Some((_, Some(slot), policy)) =
                self.timed_out.take_if(|(timed_out, ..)| *timed_out == number)
            {
                policy.release(slot);
            }
        }
        polled
    }
}

impl<F> Drop for RunningAttempts<'_, F> {
    fn drop(&mut self) {
        self.detach_timed_out();
    }
}

impl Policy {
    /// Frees the bulkhead slot of work that timed out and has now ended.
    #[cold]
    pub(super) fn release(&self, slot: TimedOutSlot) {
        self.with_locked(|locked, _| locked.core.release(slot));
    }
}
