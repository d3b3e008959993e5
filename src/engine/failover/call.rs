//! One call through a fail-over: its inputs, and the steps of its targets' calls that it passes on.

use super::{ByTarget, Failover, Finding, TargetId, Targets};
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::text::OneLine;
use crate::base::time::Nanos;
use crate::engine::attempt::Upload;
use crate::engine::call::{Body, BodyWait, Call, CallOptions, Ending, Step};
use crate::engine::history::History;
use crate::engine::policy::Policy;
use crate::http::Resend;

/// One call across the targets of a [`Failover`]. A host drives it as it does a [`Call`], with two differences.
///
/// [`target`](Self::target) says which target a step concerns. And the outcome of an attempt may give
/// [`Step::Start`] at once, for the next target; the result just reported is then discarded.
#[derive(Debug)]
pub struct FailoverCall {
    pub(super) history: History,
    /// An attempt and its hedge, each waiting or running at its target.
    pub(super) active: [Option<TargetCall>; 2],
    /// The targets that have failed or refused the call, in that order.
    pub(super) causes: ByTarget<Cause>,
    /// When the backoff ends, and the targets that have failed may be tried again, if they ever may.
    pub(super) retry_at: Nanos,
    pub(super) target: TargetId,
    /// Whether an attempt was aborted because it seemed lost.
    pub(super) has_aborted: bool,
    pub(super) is_over: bool,
}

#[derive(Debug)]
pub(super) struct TargetCall {
    pub target: TargetId,
    pub call: Call,
    /// A lone target's call makes all the attempts, as it would with no fail-over.
    pub is_lone: bool,
    pub attempt: Option<TargetAttempt>,
    /// While it waits to start, when to look whether another target would start it.
    pub look_at: Nanos,
}

impl TargetCall {
    #[inline]
    pub fn new(target: TargetId, call: Call, is_lone: bool) -> Self {
        Self { target, call, is_lone, attempt: None, look_at: Nanos::NEVER }
    }

    #[inline]
    pub fn next_look(&self) -> Nanos {
        if self.call.is_admitting() { self.look_at } else { Nanos::NEVER }
    }

    #[inline]
    fn wake_at(&self) -> Nanos {
        self.call.wake_at().min(self.attempt.map_or(self.next_look(), |attempt| attempt.check_at))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TargetAttempt {
    pub number: u32,
    pub started: Nanos,
    /// How long it has waited for its own request's body, which is no slowness of the target's.
    pub upload_wait: Nanos,
    pub is_probe: bool,
    /// Whether the target's health has been told how it went.
    pub is_recorded: bool,
    /// When to look whether it has gone unanswered for too long.
    pub check_at: Nanos,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cause {
    pub failure: Failure,
    /// The status of the response, if the target gave one.
    pub status: Option<u16>,
    /// When the call may go to this target again, if it has failed.
    pub not_before: Nanos,
}

/// Everything that one input to a [`FailoverCall`] works on.
pub(super) struct Input<'a, T> {
    pub call: &'a mut FailoverCall,
    pub failover: &'a mut Failover,
    pub targets: &'a mut T,
    pub now: Nanos,
}

impl FailoverCall {
    /// A call that begins at `now`. [`poll`](Self::poll) it for its first step.
    #[inline]
    pub fn new(failover: &mut Failover, options: CallOptions, now: Nanos) -> Self {
        let now = failover.retries.tick(now);
        failover.retries.count_calls(1);
        Self::with_history(History::new(failover.settings(), &options, now))
    }

    #[inline]
    pub(super) fn with_history(history: History) -> Self {
        Self {
            history,
            active: [None, None],
            causes: ByTarget::default(),
            retry_at: history.started,
            target: TargetId::default(),
            has_aborted: false,
            is_over: false,
        }
    }

    /// The target of the attempt that the last step started, timed out or ended with.
    #[inline]
    pub fn target(&self) -> TargetId {
        self.target
    }

    /// As [`Call::wake_at`].
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        let times = self.active.iter().flatten().map(TargetCall::wake_at);
        times.min().unwrap_or(if self.is_over { Nanos::NEVER } else { self.retry_at })
    }

    /// The attempts started so far, at all targets.
    pub fn attempts(&self) -> u32 {
        self.history.attempts
    }

    /// As [`Call::is_over`].
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Each target that failed or refused the call, with the last way in which it did.
    pub fn causes(&self) -> impl Iterator<Item = (TargetId, Failure)> {
        self.causes.iter().map(|(target, cause)| (*target, cause.failure))
    }

    /// The message of the error for the fail-over `name`, with each target's cause.
    pub fn message<N: AsRef<str>>(
        &self,
        name: &str,
        failure: &Failure,
        name_of: impl Fn(TargetId) -> N,
    ) -> String {
        let describe = |(target, cause): (&TargetId, &Cause)| {
            let what = match cause.status {
                Some(status) => format!("HTTP {status}"),
                // After an attempt, this code is also the retry budget's.
                None if cause.failure.code == ErrorCode::ServiceUnavailable && cause.failure.attempts > 0 => {
                    "it takes no retry".to_owned()
                }
                None => Failure { attempts: 0, ..cause.failure }.to_string(),
            };
            format!("{}: {what}", OneLine(name_of(*target).as_ref()))
        };
        let causes = self.causes.iter().map(describe).collect::<Vec<_>>().join("; ");
        let all_refused = self.causes.values().all(|cause| cause.failure.reason == Reason::Refused);
        if causes.is_empty() {
            failure.message(name)
        } else if all_refused && failure.reason == Reason::Refused {
            format!("{}: every target refused the call ({causes})", OneLine(name))
        } else {
            format!("{} ({causes})", failure.message(name))
        }
    }

    /// As [`Call::is_write`].
    pub fn is_write(&self) -> bool {
        self.history.resend == Resend::IfUnsent
    }

    /// As [`Call::note_write`].
    pub fn note_write(&mut self) {
        self.history.note_write();
        self.active.iter_mut().flatten().for_each(|active| active.call.note_write());
    }

    /// As [`Call::note_upload`].
    pub fn note_upload(&mut self, attempt: u32, upload: Upload) {
        for active in self.active.iter_mut().flatten() {
            active.call.note_upload(attempt, upload);
            if let Some(running) = active.attempt.as_mut().filter(|running| running.number == attempt) {
                running.upload_wait = upload.waited;
            }
        }
    }

    /// As [`Call::note_body`].
    pub fn note_body(&mut self, wait: BodyWait) {
        self.active.iter_mut().flatten().for_each(|active| active.call.note_body(wait));
    }

    /// As [`Call::poll`].
    #[inline]
    pub fn poll(&mut self, failover: &mut Failover, targets: &mut impl Targets, now: Nanos) -> Step {
        self.input(failover, targets, now).poll()
    }

    /// As [`Call::finish`], or with a `body` as [`Call::answer`].
    #[inline]
    pub fn report(
        &mut self,
        failover: &mut Failover,
        targets: &mut impl Targets,
        attempt: u32,
        outcome: &Outcome<'_>,
        body: Option<Body>,
        now: Nanos,
    ) -> Step {
        self.input(failover, targets, now).report(attempt, outcome, body)
    }

    /// As [`Call::expire`].
    pub fn expire(
        &mut self,
        failover: &mut Failover,
        targets: &mut impl Targets,
        now: Nanos,
    ) -> Option<Step> {
        let mut input = self.input(failover, targets, now);
        (0..2).find_map(|index| input.drive(index, |call, policy| call.expire(policy, now))?)
    }

    /// As [`Call::cancel`].
    pub fn cancel(&mut self, failover: &mut Failover, targets: &mut impl Targets, now: Nanos) {
        let mut input = self.input(failover, targets, now);
        for index in 0..2 {
            input.drive(index, |call, policy| call.cancel(policy, now));
            input.remove(index);
        }
        self.is_over = true;
    }

    #[inline]
    pub(super) fn input<'a, T>(
        &'a mut self,
        failover: &'a mut Failover,
        targets: &'a mut T,
        now: Nanos,
    ) -> Input<'a, T> {
        let now = failover.retries.tick(now);
        Input { call: self, failover, targets, now }
    }
}

impl<T: Targets> Input<'_, T> {
    #[inline]
    fn poll(&mut self) -> Step {
        if self.call.is_over {
            return Step::End(Ending::Cancelled);
        }
        if self.call.active.iter().all(Option::is_none) {
            return if self.is_backing_off() { Step::Sleep } else { self.begin_round() };
        }
        let now = self.now;
        let mut waiting = Step::Wait;
        for index in 0..2 {
            match self.drive(index, |call, policy| call.poll(policy, now)) {
                None | Some(Step::Wait) => {}
                Some(step @ (Step::Sleep | Step::Queue)) => waiting = step,
                Some(step) => return self.follow(index, step, None),
            }
        }
        self.check_overdue().or_else(|| self.look_elsewhere()).unwrap_or_else(|| self.or_wait(waiting))
    }

    #[inline]
    fn report(&mut self, attempt: u32, outcome: &Outcome<'_>, body: Option<Body>) -> Step {
        let has_it = |active: &Option<TargetCall>| {
            active
                .as_ref()
                .is_some_and(|it| it.is_lone || it.attempt.is_some_and(|its| its.number == attempt))
        };
        let Some(index) = self.call.active.iter().position(has_it) else { return self.report_late(outcome) };
        let rejudged = self.failover.rejudged(outcome);
        let now = self.now;
        let step = self.drive(index, |call, policy| match body {
            Some(body) => call.answer(policy, attempt, &rejudged, body, now),
            None => call.finish(policy, attempt, &rejudged, now),
        });
        self.follow(index, step.unwrap_or(Step::Wait), Some(outcome))
    }

    /// Takes the outcome of work that timed out, after the call has moved on from its target.
    fn report_late(&mut self, outcome: &Outcome<'_>) -> Step {
        let settings = self.failover.settings();
        let history = &mut self.call.history;
        history.resend = settings.resend_after(history.resend, outcome);
        let is_between_attempts = !self.call.is_over && history.attempts > 0 && !self.is_running();
        if is_between_attempts {
            let history = self.call.history;
            let judgement = self.failover.settings().judge(outcome);
            if outcome.kind == Kind::Returned && !judgement.unserved {
                self.stop_others(None);
                let duration = self.now - history.started;
                self.targets.with_policy(self.call.target, |policy| {
                    history.count_served(policy, outcome.kind, judgement.verdict, duration);
                });
                self.call.is_over = true;
                return Step::End(Ending::Served);
            }
            if let Err(reason) = history.resend.allows(history.may_have_executed) {
                self.stop_others(None);
                return self.fail(history.failure(ErrorCode::Timeout, reason, None));
            }
        }
        self.poll()
    }

    /// Gives the call at `index` an input, if there is one.
    #[inline]
    pub fn drive<R>(&mut self, index: usize, input: impl FnOnce(&mut Call, &mut Policy) -> R) -> Option<R> {
        let active = self.call.active[index].as_mut()?;
        let answer = self.targets.drive(active.target, &mut active.call, input);
        self.call.history.merge(active.call.history());
        self.call.target = active.target;
        Some(answer)
    }

    /// Acts on a step of the call at `index`. `outcome` is the one that the host has just reported, if any.
    #[inline]
    pub fn follow(&mut self, index: usize, step: Step, outcome: Option<&Outcome<'_>>) -> Step {
        let is_lone = self.call.active[index].as_ref().is_some_and(|active| active.is_lone);
        match step {
            Step::Start(attempt) if !is_lone => self.note_start(index, attempt.number),
            Step::End(Ending::Failed(failure))
                if !is_lone && matches!(failure.reason, Reason::Refused | Reason::NotRetryable) =>
            {
                return self.after_failure(index, failure, outcome);
            }
            Step::Answered(_) | Step::End(_) => {
                self.record(index, outcome.unwrap_or(&Outcome::of(Kind::Cancelled)));
                self.stop_others(Some(index));
                if let Step::End(_) = step {
                    self.remove(index);
                    self.call.is_over = true;
                }
            }
            Step::Sleep | Step::Queue => return self.or_wait(step),
            Step::Start(_) | Step::Wait | Step::TimedOut { .. } => {}
        }
        step
    }

    /// Tells the target's health how the attempt at `index` ended.
    #[inline]
    pub fn record(&mut self, index: usize, outcome: &Outcome<'_>) {
        let Some(TargetCall { target, call, attempt: Some(attempt), .. }) = &self.call.active[index] else {
            return;
        };
        let verdict =
            if outcome.kind == Kind::Cancelled { Verdict::Ignored } else { call.judgement().verdict };
        let finding = self.failover.finding(
            *target,
            outcome,
            verdict,
            self.now - attempt.started - attempt.upload_wait,
        );
        self.record_finding(index, finding);
        if let Some(TargetCall { attempt: Some(attempt), .. }) = &mut self.call.active[index] {
            attempt.check_at = Nanos::NEVER;
        }
    }

    #[inline]
    pub fn record_finding(&mut self, index: usize, finding: Finding) {
        if let Some(TargetCall { target, attempt: Some(attempt), .. }) = &mut self.call.active[index]
            && let Some(health) = self.failover.health_mut(*target)
        {
            if !std::mem::replace(&mut attempt.is_recorded, true) {
                health.record(finding, attempt.is_probe, self.now);
            } else if let Finding::Quick(_) = finding {
                // It was overdue only because nothing was known of the target yet.
                health.measure(finding, false, self.now);
            }
        }
    }

    /// Forgets the call at `index`, which has ended.
    #[inline]
    pub fn remove(&mut self, index: usize) {
        self.record_finding(index, Finding::Nothing);
        if let Some(TargetCall { target, attempt: Some(_), .. }) = &self.call.active[index]
            && let Some(health) = self.failover.health_mut(*target)
        {
            health.finish();
        }
        self.call.active[index] = None;
    }

    /// Ends every target's call but the one at `winner`.
    #[inline]
    pub fn stop_others(&mut self, winner: Option<usize>) {
        let now = self.now;
        let target = self.call.target;
        for index in (0..2).filter(|index| Some(*index) != winner) {
            if self.drive(index, |call, policy| call.lose(policy, now)).is_some() {
                self.remove(index);
            }
        }
        self.call.target = target;
    }

    pub fn is_running(&self) -> bool {
        self.call.active.iter().flatten().any(|active| active.attempt.is_some())
    }

    /// A step that says that nothing runs, unless something does.
    pub fn or_wait(&self, step: Step) -> Step {
        if self.is_running() { Step::Wait } else { step }
    }

    /// Ends the call, and reports that through the policy of its last target.
    pub fn fail(&mut self, failure: Failure) -> Step {
        let history = self.call.history;
        let duration = self.now - history.started;
        self.targets.with_policy(self.call.target, |policy| history.count_failed(policy, failure, duration));
        self.call.is_over = true;
        Step::End(Ending::Failed(failure))
    }
}
