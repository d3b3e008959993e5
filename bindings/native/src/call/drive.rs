//! Runs a call's attempts as futures, and does what the core says until the caller has its answer.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tripline::host::{Body, Ending, Step};
use tripline::{Nanos, Outcome};

use super::ActiveCall;
use super::attempt::CallId;
use super::ending::{Ended, LastResult};
use super::running::RunningAttempts;
use super::watch::BodyWatch;
use crate::classify::learn;
use crate::time::Timer;
use crate::{Attempt, Policy, WorkError};

/// Only a late timer shows a stall of this process, and the policy's own may be far off. So a first attempt has one
/// for the moment from which a caller who gives up could have it count as abnormally slow.
const STALL_CHECK_AFTER: Nanos = Nanos::from_millis(100);

/// What [`drive`] asks about the results of its work.
pub(crate) trait Judge<T, E> {
    /// The facts of `result`, which it leaves as it found it.
    fn judge(&self, result: &mut Result<T, E>, policy: &Policy) -> Outcome<'static>;

    /// What follows `value`, if the call is not finished with it.
    fn body(&self, _value: &T) -> Option<Body> {
        None
    }

    /// Leaves the rest of the call to the body of a value that the caller is about to get.
    fn watch(&self, value: T, _watch: BodyWatch) -> T {
        value
    }
}

/// Runs the call, and gives what `end` makes of its ending.
///
/// Most calls start an attempt at once and end with its result. That much is done here, with none of the loop's
/// state, which makes them markedly quicker.
#[inline(always)]
#[allow(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
pub(crate) fn drive<'a, T, E: WorkError<Form>, F: Future<Output = Result<T, E>>, R, Form>(
    mut call: ActiveCall<&'a Policy>,
    mut work: impl FnMut(Attempt<'a>) -> F,
    mut judge: impl Judge<T, E>,
    end: impl FnOnce(Ended<T, E>) -> R,
) -> impl Future<Output = R> {
    async move {
        let id = CallId::next();
        let mut last = LastResult::NONE;
        // The attempt is dropped before `call`, so its work has stopped when its slot is freed.
        let mut room = pin!(None);
        let (step, number) = match call.begin() {
            Step::Start(first) => {
                let before = call.start_work(first.number);
                room.set(Some(work(Attempt::new(&call, id, first))));
                call.working.leave(before);
                if call.wake_at() != Nanos::NEVER {
                    call.stall_check_at = call.now + STALL_CHECK_AFTER;
                }
                let timer = Timer::new(call.wake_at().min(call.stall_check_at), call.now);
                let waiting =
                    FirstAttempt { number: first.number, room: room.as_mut(), call: &mut call, timer };
                let result = waiting.await;
                call.stall_check_at = Nanos::NEVER;
                let step = match result {
                    Some(result) => match take_result(&mut call, &mut last, &judge, first.number, result) {
                        Break(ended) => return end(ended),
                        Continue(step) => step,
                    },
                    None => take_timer(&mut call, &last),
                };
                (step, first.number)
            }
            Step::End(ending) => return end(last.end(&call, ending)),
            step => (step, 0),
        };
        let attempts = RunningAttempts::new(room, number);
        // It is boxed, so that the future of a healthy call stays small.
        end(Box::pin(run_loop(&mut call, id, attempts, last, step, &mut work, &mut judge)).await)
    }
}

/// Waits for the result of a call's only running attempt. It gives `None` if the call's timer comes first.
struct FirstAttempt<'c, 'a, F> {
    number: u32,
    room: Pin<&'c mut Option<F>>,
    call: &'c mut ActiveCall<&'a Policy>,
    timer: Timer,
}

impl<F: Future> Future for FirstAttempt<'_, '_, F> {
    type Output = Option<F::Output>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { number, room, call, timer } = self.get_mut();
        let before = call.working.enter(*number);
        let polled = room.as_mut().as_pin_mut().map_or(Poll::Pending, |attempt| attempt.poll(cx));
        call.working.leave(before);
        match polled {
            Poll::Ready(result) => {
                room.set(None);
                Poll::Ready(Some(result))
            }
            Poll::Pending => {
                ready!(timer.poll(&call.policy.shared.clock, cx));
                poll_past_stall_check(call, timer, cx).map(|()| None)
            }
        }
    }
}

/// Takes a timer that has fired. If it was only the stall check, this waits on for the call's own time.
#[cold]
fn poll_past_stall_check(
    call: &mut ActiveCall<&Policy>,
    timer: &mut Timer,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if timer.time() >= call.wake_at() {
        return Poll::Ready(());
    }
    call.read_clock();
    call.note_lateness(timer.time());
    call.stall_check_at = Nanos::NEVER;
    *timer = Timer::new(call.wake_at(), call.now);
    timer.poll(&call.policy.shared.clock, cx)
}

enum Woken<R> {
    Result { attempt: u32, result: R },
    Timer,
    Waiter,
}

/// Follows `step` and all further steps.
#[allow(clippy::manual_async_fn, reason = "an `async fn` would hold its arguments twice")]
fn run_loop<'a, T, E: WorkError<Form>, F: Future<Output = Result<T, E>>, Form>(
    call: &mut ActiveCall<&'a Policy>,
    id: CallId,
    mut attempts: RunningAttempts<'_, F>,
    mut last: LastResult<E>,
    mut step: Step,
    work: &mut impl FnMut(Attempt<'a>) -> F,
    judge: &mut impl Judge<T, E>,
) -> impl Future<Output = Ended<T, E>> {
    async move {
        loop {
            match step {
                Step::Start(attempt) => {
                    let before = call.start_work(attempt.number);
                    attempts.start(attempt.number, || work(Attempt::new(call, id, attempt)));
                    call.working.leave(before);
                }
                Step::TimedOut { attempt, slot, abort } => {
                    if abort {
                        attempts.stop(attempt);
                    } else {
                        attempts.keep_after_timeout(attempt, slot, call.attempts_policy());
                    }
                    step = call.input(&last, |call| {
                        if let (true, Some(slot)) = (abort, slot) {
                            call.release(slot);
                        }
                        call.poll()
                    });
                    continue;
                }
                Step::End(ending) | Step::Answered(ending) => return last.end(call, ending),
                Step::Sleep => call.policy.shared.clock.skip_to(call.wake_at()),
                Step::Wait | Step::Queue => {}
            }
            let mut timer = Timer::new(call.wake_at(), call.now);
            let woken = poll_fn(|cx| {
                if let Poll::Ready((attempt, result)) = attempts.poll(&mut call.working, cx) {
                    Poll::Ready(Woken::Result { attempt, result })
                } else if call.waiter().is_some_and(|waiter| waiter.take_notification(cx.waker())) {
                    Poll::Ready(Woken::Waiter)
                } else {
                    timer.poll(&call.policy.shared.clock, cx).map(|()| Woken::Timer)
                }
            });
            step = match woken.await {
                Woken::Result { attempt, result } => {
                    match take_result(call, &mut last, judge, attempt, result) {
                        Break(ended) => return ended,
                        Continue(step) => step,
                    }
                }
                Woken::Timer => take_timer(call, &last),
                Woken::Waiter => {
                    call.read_clock();
                    call.input(&last, |call| call.poll())
                }
            };
        }
    }
}

/// Polls a call whose time to be woken has come.
#[cold]
fn take_timer<E: WorkError<Form>, Form>(call: &mut ActiveCall<&Policy>, last: &LastResult<E>) -> Step {
    call.now = call.policy.shared.clock.after(call.wake_at());
    call.note_lateness(call.wake_at());
    call.input(last, |call| call.poll())
}

/// Ends the call with an attempt's result, or gives the step that follows it.
#[inline(always)]
fn take_result<T, E: WorkError<Form>, Form>(
    call: &mut ActiveCall<&Policy>,
    last: &mut LastResult<E>,
    judge: &impl Judge<T, E>,
    attempt: u32,
    mut result: Result<T, E>,
) -> ControlFlow<Ended<T, E>, Step> {
    call.read_clock();
    if call.now > call.wake_at() {
        call.note_lateness(call.wake_at());
    }
    let body = result.as_ref().ok().and_then(|value| judge.body(value));
    // A value is judged apart from an error, so that the compiler can see that a plain one is a success.
    let outcome = if result.is_ok() {
        let outcome = judge.judge(&mut result, call.policy);
        if body.is_none() && call.absorb(&outcome) {
            return Break(Ended::Served(result));
        }
        outcome
    } else {
        learn::<E, Form>();
        judge.judge(&mut result, call.policy)
    };
    let step = last.report(call, attempt, &result, &outcome, body);
    // A success that came after its timeout has ended the call, but its body can still stall.
    if let (Step::Answered(_) | Step::End(Ending::Served), Some(body)) = (step, body) {
        result = result.map(|value| judge.watch(value, BodyWatch::new(call.take_owned(), attempt, body)));
    }
    last.keep(call, result, step)
}
