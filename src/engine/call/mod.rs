//! The attempt loop, as a state machine.

mod admission;
mod ending;
mod step;
mod upload;

pub use step::{Attempt, CallOptions, Ending, Step};
pub use upload::Upload;

use crate::base::event::Event;
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::permit::Held;
use crate::engine::policy::Policy;
use crate::http::{Request, Resend};
use crate::parts::breaker::Ticket;
use crate::settings::Settings;

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// In a backoff or a server's pause, or not yet begun. It holds nothing.
    Sleeping,
    /// Past the breaker, and waiting for its turn from the rate limiter.
    Throttled(Ticket),
    /// Past the rate limiter too, and waiting for a bulkhead slot.
    Queued {
        ticket: Ticket,
        gives_up_at: Nanos,
    },
    Running {
        hedge_at: Nanos,
    },
    /// The last attempt was reported as timed out; the next poll decides what follows.
    TimedOut {
        retryable: bool,
    },
    Over,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Running {
    pub number: u32,
    pub held: Held,
    pub expires_at: Nanos,
    pub upload: Upload,
}

/// One call through a [`Policy`], from its first attempt to its [`Ending`].
///
/// Each input gives a [`Step`]. The host does what the step says, and owes the call three things: the
/// outcome of each attempt that it starts, a [`poll`](Self::poll) at [`wake_at`](Self::wake_at), and a
/// [`cancel`](Self::cancel) if it leaves before the end. After every input it also takes the policy's
/// events and serves its [`Queue`](crate::Queue).
///
/// ```
/// use tripline::settings::{Retry, Settings};
/// use tripline::{Call, CallOptions, Ending, Nanos, Outcome, Policy, Step};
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
    /// An attempt and its hedge.
    running: [Option<Running>; 2],
    wake_at: Nanos,
    started: Nanos,
    deadline: Nanos,
    /// The end of the longest wait that a server has asked of this call.
    not_before: Nanos,
    last_delay: Option<Nanos>,
    /// When a pause that holds back every caller first stopped this attempt.
    held_since: Option<Nanos>,
    attempts: u32,
    permits: u32,
    resend: Resend,
    showed_unsafe_method: bool,
    hedged: bool,
    may_have_executed: bool,
}

impl Call {
    /// A call that begins at `now`. [`poll`](Self::poll) it for its first step.
    #[inline]
    pub fn new(policy: &mut Policy, options: CallOptions, now: Nanos) -> Self {
        let now = policy.tick(now);
        if policy.budget().is_some() {
            policy.parts.budget.catch_up(now);
            policy.parts.budget.count_calls(1);
        }
        Self::uncounted(&policy.settings, options, now)
    }

    #[inline]
    pub(crate) fn uncounted(settings: &Settings, options: CallOptions, now: Nanos) -> Self {
        let total = options.total_duration.or_else(|| settings.time_limiter.as_ref()?.total_duration);
        Self {
            phase: Phase::Sleeping,
            running: [None, None],
            wake_at: now,
            started: now,
            deadline: total.map_or(Nanos::NEVER, |total| now + total),
            not_before: Nanos::ZERO,
            last_delay: None,
            held_since: None,
            attempts: 0,
            permits: options.permits,
            resend: options.resend.unwrap_or_else(|| settings.resend(&Request::FUNCTION)),
            showed_unsafe_method: false,
            hedged: false,
            may_have_executed: false,
        }
    }

    /// When to [`poll`](Self::poll) next; [`Nanos::NEVER`] if only an outcome can move the call.
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        self.wake_at
    }

    /// When the whole call's time is up; [`Nanos::NEVER`] if it has no deadline.
    pub fn deadline(&self) -> Nanos {
        self.deadline
    }

    /// The attempts started so far.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether the call has ended, and so holds nothing.
    #[inline]
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// Changes whether the call may be sent again, as when its body turns out too large to keep.
    pub fn set_resend(&mut self, resend: Resend) {
        self.resend = resend;
    }

    /// Takes `span` off the call's duration: time that was no wait for the upstream, as in a stream that is
    /// already answered. Only [`finish`](Self::finish) or [`cancel`](Self::cancel) may follow.
    pub fn excuse(&mut self, span: Nanos) {
        self.started += span;
        self.running.iter_mut().flatten().for_each(|running| running.held.started += span);
    }

    /// Tells the call the time. Polling early is harmless: it repeats the step to wait.
    #[inline]
    pub fn poll(&mut self, policy: &mut Policy, now: Nanos) -> Step {
        let now = policy.tick(now);
        match self.phase {
            Phase::Sleeping | Phase::Throttled(_) | Phase::Queued { .. } if self.showed_unsafe_method => {
                self.call_off_retry(policy)
            }
            Phase::Sleeping | Phase::Throttled(_) if now < self.wake_at => Step::Sleep,
            Phase::Sleeping => self.begin_attempt(policy),
            Phase::Throttled(ticket) => self.take_turn(policy, ticket),
            Phase::Queued { ticket, gives_up_at } => self.keep_queueing(policy, ticket, gives_up_at),
            Phase::Running { hedge_at } => self.watch_attempts(policy, hedge_at),
            Phase::TimedOut { retryable } => {
                self.after_failure(policy, &Outcome::of(Kind::Deadline), retryable)
            }
            Phase::Over => Step::End(Ending::Cancelled),
        }
    }

    /// Reports an attempt's outcome. One for an attempt that is no longer running is only [heeded](Self::heed).
    #[inline]
    pub fn finish(&mut self, policy: &mut Policy, attempt: u32, outcome: &Outcome<'_>, now: Nanos) -> Step {
        let now = policy.tick(now);
        self.heed(&policy.settings, outcome);
        let Some(running) = self.take_running(|running| running.number == attempt) else {
            return self.poll(policy, now);
        };
        if outcome.kind == Kind::Deadline {
            policy.events.push(Event::Timeout { attempt, after: now - running.held.started });
        }
        let judgement = self.settle(policy, &running, outcome);
        self.may_have_executed |= judgement.may_have_executed;
        if !judgement.unserved && outcome.kind != Kind::Deadline {
            return self.serve(policy, outcome, judgement.verdict);
        }
        if let Some(wait) = outcome.hints.retry_after {
            self.not_before = self.not_before.max(now + wait);
        }
        if self.is_running() { self.wait() } else { self.after_failure(policy, outcome, judgement.retryable) }
    }

    /// Notes what an attempt's error shows of its request. Work that timed out shows that only as it ends, so
    /// an unsafe method calls off a retry that is already waiting, at the next poll.
    #[inline]
    pub fn heed(&mut self, settings: &Settings, outcome: &Outcome<'_>) {
        if outcome.method.is_some() || outcome.body_is_spent {
            let resend = settings.resend_after(self.resend, outcome);
            self.showed_unsafe_method |= resend < self.resend;
            self.resend = resend;
        }
    }

    fn watch_attempts(&mut self, policy: &mut Policy, hedge_at: Nanos) -> Step {
        let now = policy.now;
        let is_due = |time: Nanos| time <= now && time != Nanos::NEVER;
        if let Some(expired) = self.take_running(|running| is_due(running.expires_at)) {
            return self.time_out(policy, expired);
        }
        if is_due(hedge_at) {
            self.phase = Phase::Running { hedge_at: Nanos::NEVER };
            if let Some(step) = self.hedge(policy) {
                return step;
            }
        }
        self.wait()
    }

    fn time_out(&mut self, policy: &mut Policy, running: Running) -> Step {
        let Running { number, held, .. } = running;
        policy.events.push(Event::Timeout { attempt: number, after: policy.now - held.started });
        let without_slot = Running { held: Held { has_slot: false, ..held }, ..running };
        let judgement = self.settle(policy, &without_slot, &Outcome::of(Kind::Deadline));
        self.may_have_executed = true;
        self.wake_at = policy.now;
        if !self.is_running() {
            self.phase = Phase::TimedOut { retryable: judgement.retryable };
        }
        Step::TimedOut {
            attempt: number,
            abort: policy.settings.time_limiter.as_ref().is_none_or(|limiter| limiter.cancel_running_future),
            lingering: held.has_slot.then(|| policy.lingerers.add(policy.now)),
        }
    }

    fn wait(&mut self) -> Step {
        let hedge_at = if let Phase::Running { hedge_at } = self.phase { hedge_at } else { Nanos::NEVER };
        self.wake_at =
            self.running.iter().flatten().fold(hedge_at, |soonest, other| soonest.min(other.expires_at));
        Step::Wait
    }

    fn sleep(&mut self, phase: Phase, until: Nanos) -> Step {
        (self.phase, self.wake_at) = (phase, until);
        Step::Sleep
    }

    #[inline]
    fn is_running(&self) -> bool {
        self.running[0].is_some() || self.running[1].is_some()
    }

    #[inline]
    fn take_running(&mut self, is_it: impl Fn(&Running) -> bool) -> Option<Running> {
        let [first, second] = &mut self.running;
        first.take_if(|running| is_it(running)).or_else(|| second.take_if(|running| is_it(running)))
    }

    /// The breaker's leave, while the call waits for a slot that it may use.
    pub(crate) fn queued_with(&self) -> Option<Ticket> {
        match self.phase {
            Phase::Queued { ticket, .. } if !self.showed_unsafe_method => Some(ticket),
            _ => None,
        }
    }

    #[inline]
    fn close(&mut self) {
        (self.phase, self.wake_at) = (Phase::Over, Nanos::NEVER);
        (self.running[0], self.running[1]) = (None, None);
    }
}
