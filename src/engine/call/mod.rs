//! The attempt loop, as a state machine.

mod admission;
mod body;
mod ending;
mod injection;
mod lost;
#[cfg(feature = "proxy")]
mod proxied;
mod single;
mod step;

use body::Reading;
pub use body::{Body, BodyWait};
pub use step::{Attempt, CallOptions, Ending, Step};

use crate::base::event::{Event, ShadowAction};
use crate::base::failure::ErrorCode;
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::attempt::{StartedAttempt, Upload};
use crate::engine::classify::Judgement;
use crate::engine::history::History;
use crate::engine::policy::Policy;
use crate::engine::wait_list::Place;
use crate::http::Resend;
use crate::parts::Admission;
use crate::parts::part::{Injection, Repeat};
use crate::settings::Settings;

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Before an attempt: in a backoff, or waiting for a part to admit it.
    Admitting,
    /// An attempt has started, but a part holds its work back.
    Injecting(Injection),
    Running {
        hedge_at: Nanos,
    },
    /// The last attempt was reported as timed out; the next poll decides what follows.
    TimedOut {
        retryable: bool,
    },
    /// The caller has its answer, and is reading the body.
    Reading(Reading),
    /// In shadow mode, the work goes on although the policy would have refused it or timed it out.
    Unobserved,
    Over,
}

#[derive(Clone, Copy, Debug)]
struct Running {
    number: u32,
    attempt: StartedAttempt,
    expires_at: Nanos,
    /// A stall of this process puts a timeout off only once, so that a busy process still times out.
    was_put_off: bool,
}

impl Running {
    /// Records the outcome of an attempt that has ended. It still holds its slot.
    #[inline]
    fn settle(&mut self, policy: &mut Policy, history: &mut History, outcome: &Outcome<'_>) -> Judgement {
        if outcome.kind == Kind::Deadline {
            let after = policy.now() - self.attempt.started;
            policy.events.push(Event::Timeout { attempt: self.number, after });
        } else {
            history.started += self.attempt.upload.waited;
        }
        policy.settle(&mut self.attempt, outcome)
    }
}

fn attempt_bit(number: u32) -> u64 {
    1 << (number % u64::BITS)
}

/// One call through a [`Policy`], from its first attempt to its [`Ending`].
///
/// Each input gives a [`Step`]. The host does what the step says, and owes the call three things: the
/// outcome of each attempt that it starts, a [`poll`](Self::poll) at [`wake_at`](Self::wake_at), and a
/// [`cancel`](Self::cancel) if it leaves before the end. After every input it also takes the policy's events.
/// If the policy can have a queue, the host gives its inputs through a [`Driver`](crate::host::Driver).
///
/// ```
/// use tripline::host::{Call, CallOptions, Ending, Step};
/// use tripline::settings::{Retry, Settings};
/// use tripline::{Nanos, Outcome, Policy};
///
/// let mut now = Nanos::ZERO;
/// let mut policy = Policy::new(Settings::new().retry(Retry::new()).validate()?, 7, now);
/// let mut replies = [503, 503, 200].into_iter().map(Outcome::response);
///
/// let mut call = Call::new(&mut policy, CallOptions::default(), now);
/// let mut step = call.poll(&mut policy, now);
/// let ending = loop {
///     step = match step {
///         Step::Start(attempt) => call.finish(&mut policy, attempt.number, &replies.next().unwrap(), now),
///         Step::End(ending) => break ending,
///         _ => {
///             now = call.wake_at(); // a real host sleeps here
///             call.poll(&mut policy, now)
///         }
///     };
/// };
/// assert_eq!((ending, call.attempts(), now), (Ending::Served, 3, Nanos::from_secs(1)));
/// # Ok::<(), tripline::SettingsError>(())
/// ```
///
/// A clone is for trying an input and rolling it back; only one of the two may go on.
#[derive(Clone, Debug)]
pub struct Call {
    phase: Phase,
    history: History,
    /// What the parts have granted to the attempt that has not started yet.
    admission: Admission,
    /// An attempt and its hedge.
    running: [Option<Running>; 2],
    wake_at: Nanos,
    /// A bit for each attempt that timed out and whose work has not been reported since.
    timed_out: u64,
    /// When a self-tuning policy next looks at the running attempts.
    look_at: Nanos,
    /// Whether an attempt was aborted because it seemed lost.
    has_aborted: bool,
    /// Where the call waits: for a bulkhead slot, or for permits.
    pub(super) place: Option<Place>,
    pub(super) permit_place: Option<Place>,
    /// Whether its inputs come through [`Driver::drive`](crate::host::Driver::drive).
    pub(super) has_driver: bool,
    /// Whether the call runs untouched. It is fixed as the call begins, so that a reload splits no call in two.
    is_shadow: bool,
    /// Whether it makes one attempt for a fail-over.
    is_single: bool,
    /// That of the last attempt that ended.
    judgement: Judgement,
}

impl Call {
    /// A call that begins at `now`. [`poll`](Self::poll) it for its first step.
    #[inline]
    pub fn new(policy: &mut Policy, options: CallOptions, now: Nanos) -> Self {
        let now = policy.tick(now);
        policy.count_calls(1);
        Self::uncounted(policy.settings(), &options, now)
    }

    /// As [`new`](Self::new), for a caller that tells the retry budget of its calls in batches.
    #[inline]
    pub(crate) fn uncounted(settings: &Settings, options: &CallOptions, now: Nanos) -> Self {
        Self::with_history(History::new(settings, options, now), settings.is_shadow())
    }

    #[inline]
    fn with_history(history: History, is_shadow: bool) -> Self {
        Self {
            phase: Phase::Admitting,
            history,
            admission: Admission::default(),
            running: [None, None],
            wake_at: history.started,
            timed_out: 0,
            look_at: Nanos::NEVER,
            has_aborted: false,
            place: None,
            permit_place: None,
            has_driver: false,
            is_shadow,
            is_single: false,
            judgement: Judgement::SUCCESS,
        }
    }

    /// A call whose first attempt began on the fast path.
    pub(super) fn of_fast_path(
        history: History,
        attempt: StartedAttempt,
        timeout: Nanos,
        hedge_delay: Nanos,
        settings: &Settings,
    ) -> Self {
        let mut call = Self::with_history(history, false);
        call.run(attempt, timeout, hedge_delay, settings);
        call
    }

    /// When to [`poll`](Self::poll) next; [`Nanos::NEVER`] if only an outcome can move the call.
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        self.wake_at
    }

    /// The attempts started so far.
    pub fn attempts(&self) -> u32 {
        self.history.attempts
    }

    /// Whether the call has ended, and so holds nothing.
    #[inline]
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// Lowers how freely the call may be sent again, as when its body turns out too large to keep.
    pub fn limit_resend(&mut self, resend: Resend) {
        self.history.resend = self.history.resend.min(resend);
    }

    /// Whether the call is sent again only while it is unsent. That then holds for any work around it too.
    #[inline]
    pub fn is_write(&self) -> bool {
        self.history.resend == Resend::IfUnsent
    }

    /// Says that the work has made a [write](Settings::is_write) which may have been executed. However the attempt
    /// ends, the work is then run again only if the caller has called it idempotent.
    pub fn note_write(&mut self) {
        self.history.note_write();
    }

    /// Says how a running attempt's upload stands, just before the input that may end the attempt or its body.
    ///
    /// A gateway streams a request's body from its client, and a few slow clients must not open the breaker for
    /// all. So the wait is not slowness, and is left out of the durations. It does use up the time limits, but a
    /// timeout that went mostly on it is no failure, unless the upstream then hung. Nor is any fault a failure
    /// once the source has broken.
    pub fn note_upload(&mut self, attempt: u32, upload: Upload) {
        if let Some(running) = self.running.iter_mut().flatten().find(|running| running.number == attempt) {
            running.attempt.upload = upload;
        }
    }

    /// Tells the call the time. Polling early is harmless: it repeats the step to wait.
    #[inline]
    pub fn poll(&mut self, policy: &mut Policy, now: Nanos) -> Step {
        policy.tick(now);
        match self.phase {
            Phase::Admitting => self.admit(policy),
            Phase::Injecting(injection) => self.inject(policy, injection),
            Phase::Running { hedge_at } => self.watch_attempts(policy, hedge_at),
            Phase::TimedOut { retryable } => {
                self.after_failure(policy, &Outcome::of(Kind::Deadline), retryable)
            }
            Phase::Reading(reading) => self.watch_body(policy, reading),
            Phase::Unobserved => Step::Wait,
            Phase::Over => Step::End(Ending::Cancelled),
        }
    }

    /// Reports how an attempt ended; after [`Step::Answered`], how its body did.
    ///
    /// Report an attempt that timed out too, once its work has ended. If it succeeded while its retry is still to
    /// come, it serves the call. If its error shows an unsafe method, the retry is called off.
    #[inline]
    pub fn finish(&mut self, policy: &mut Policy, attempt: u32, outcome: &Outcome<'_>, now: Nanos) -> Step {
        policy.tick(now);
        if let Phase::Reading(reading) = self.phase {
            return self.finish_body(policy, reading, attempt, outcome);
        }
        // The attempt is settled where it lies, because moving it out is a copy of 150 bytes.
        for place in &mut self.running {
            if let Some(running) = place
                && running.number == attempt
            {
                let judgement = running.settle(policy, &mut self.history, outcome);
                policy.release_admission(&mut running.attempt.admission);
                *place = None;
                return self.conclude(policy, outcome, judgement);
            }
        }
        self.finish_late(policy, attempt, outcome)
    }

    fn watch_attempts(&mut self, policy: &mut Policy, hedge_at: Nanos) -> Step {
        let now = policy.now();
        let is_due = |time: Nanos| time <= now && time != Nanos::NEVER;
        for running in self.running.iter_mut().flatten() {
            if is_due(running.expires_at) && !running.was_put_off {
                running.expires_at = policy.stall.put_off(running.expires_at);
                running.was_put_off = true;
            }
        }
        if let Some(expired) = self.take_running(|running| is_due(running.expires_at)) {
            return self.time_out(policy, expired);
        }
        if is_due(hedge_at) {
            self.phase = Phase::Running { hedge_at: Nanos::NEVER };
            if let Some(step) = self.hedge(policy, Repeat::Hedge) {
                return step;
            }
        }
        if is_due(self.look_at)
            && let Some(step) = self.look(policy)
        {
            return step;
        }
        self.wait()
    }

    fn time_out(&mut self, policy: &mut Policy, running: Running) -> Step {
        let Running { number, mut attempt, .. } = running;
        let outcome = Outcome::of(Kind::Deadline);
        if self.is_shadow {
            policy.report_shadow(ShadowAction::Timeout, ErrorCode::Timeout);
        } else {
            policy.events.push(Event::Timeout { attempt: number, after: policy.now() - attempt.started });
        }
        let judgement = policy.settle(&mut attempt, &outcome);
        self.judgement = judgement;
        self.history.note(&outcome, &judgement, policy);
        if self.is_shadow {
            policy.release_admission(&mut attempt.admission);
            self.history.shadow_retry(policy, &outcome, judgement.retryable);
            self.stop_observing();
            return Step::Wait;
        }
        let now = policy.now();
        let slot =
            policy.shared_parts_mut().bulkhead.keep_for_timed_out_work(&mut attempt.admission.bulkhead, now);
        policy.release_admission(&mut attempt.admission);
        self.timed_out |= attempt_bit(number);
        self.wake_at = now;
        if !self.is_running() {
            self.phase = Phase::TimedOut { retryable: judgement.retryable };
        }
        let abort = policy.settings().time_limiter.as_ref().is_none_or(|limits| limits.cancel_running_future);
        Step::TimedOut { attempt: number, abort, slot }
    }

    fn wait(&mut self) -> Step {
        let hedge_at = if let Phase::Running { hedge_at } = self.phase { hedge_at } else { Nanos::NEVER };
        self.wake_at = self
            .running
            .iter()
            .flatten()
            .fold(hedge_at.min(self.look_at), |soonest, other| soonest.min(other.expires_at));
        Step::Wait
    }

    fn sleep_until(&mut self, time: Nanos) -> Step {
        self.wake_at = time;
        Step::Sleep
    }

    fn stop_observing(&mut self) {
        self.phase = Phase::Unobserved;
        self.wake_at = Nanos::NEVER;
    }

    #[inline]
    fn is_running(&self) -> bool {
        self.running[0].is_some() || self.running[1].is_some()
    }

    #[inline]
    fn take_running(&mut self, is_it: impl Fn(&Running) -> bool) -> Option<Running> {
        self.running.iter_mut().find(|place| place.as_ref().is_some_and(&is_it))?.take()
    }
}
