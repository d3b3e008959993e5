//! An attempt that has started, and whose fault it is if it goes wrong.
//!
//! A breaker protects callers from a sick upstream. So nothing that a caller or this process does may count
//! against a healthy one, and no way of giving up on a hung one may hide it.

use crate::base::counters::Counter;
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;
use crate::parts::Admission;
use crate::parts::part::{AttemptPlan, Report, Unanswered};
use crate::settings::Settings;

/// How an attempt has fared with the source of its request's body. See
/// [`Call::note_upload`](crate::host::Call::note_upload).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Upload {
    /// How long it has waited for the source in all.
    pub waited: Nanos,
    /// Whether it still waits.
    pub is_waiting: bool,
    /// Whether the source gave an error, as when a gateway's client goes away.
    pub has_broken: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct StartedAttempt {
    pub admission: Admission,
    pub started: Nanos,
    /// A deadline that ends the attempt sooner than this has cut it short.
    pub full_time: Nanos,
    /// The time that its call has in all.
    pub total: Nanos,
    pub upload: Upload,
    /// What the parts have been [told](Policy::watch) of it so far.
    is_suspect: bool,
    is_overdue: bool,
}

impl StartedAttempt {
    #[inline]
    pub fn new(admission: Admission, started: Nanos, total: Nanos, settings: &Settings) -> Self {
        let full_time = settings.first_attempt_time();
        Self {
            admission,
            started,
            total,
            full_time,
            upload: Upload::default(),
            is_suspect: false,
            is_overdue: false,
        }
    }
}

/// What an outcome says of the upstream, once the caller's and this process's share is taken out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Assessment {
    pub judgement: Judgement,
    /// The time that the upstream is responsible for.
    pub duration: Nanos,
    pub shows_latency: bool,
    pub is_cut_short: bool,
}

impl Assessment {
    /// A success that took `duration`.
    #[inline]
    pub fn success(duration: Nanos) -> Self {
        Self { judgement: Judgement::SUCCESS, duration, shows_latency: true, is_cut_short: false }
    }

    #[inline]
    fn report<'a>(&self, attempt: &StartedAttempt, outcome: &'a Outcome<'a>, has_body: bool) -> Report<'a> {
        let Self { judgement, duration, shows_latency, is_cut_short } = *self;
        Report {
            outcome,
            verdict: judgement.verdict,
            is_throttled: judgement.verdict == Verdict::Ignored && judgement.retryable && !is_cut_short,
            started: attempt.started,
            total: attempt.total,
            duration,
            shows_latency,
            is_cut_short,
            has_body,
        }
    }
}

impl Policy {
    /// Starts an attempt that every part has admitted.
    #[inline]
    pub(crate) fn start_attempt(&mut self, admission: &mut Admission, plan: &mut AttemptPlan) {
        self.with_parts(|parts, cx| parts.start(admission, plan, cx));
    }

    #[inline]
    pub(crate) fn assess(&self, attempt: &StartedAttempt, outcome: &Outcome<'_>) -> Assessment {
        let has_waited_for_others =
            attempt.upload != Upload::default() || self.stall.overlap(attempt.started) > Nanos::ZERO;
        if has_waited_for_others || outcome.has_given_up() {
            return self.assess_blame(attempt, *outcome);
        }
        let judgement = self.settings().judge(outcome);
        Assessment {
            judgement,
            duration: self.now() - attempt.started,
            shows_latency: judgement.verdict == Verdict::Success,
            is_cut_short: false,
        }
    }

    /// Assesses an attempt in whose time or ending the caller or this process had a part.
    fn assess_blame(&self, attempt: &StartedAttempt, mut outcome: Outcome<'_>) -> Assessment {
        let now = self.now();
        let elapsed = now - attempt.started;
        let upload = attempt.upload;
        let stalled = self.stall.overlap(attempt.started);
        let is_timeout = outcome.is_timeout();
        let has_given_up = outcome.has_given_up();

        // An answer that is read just after a stall may have arrived at any time in it. A timeout is excused
        // only by a long stall, or a busy process would never see a hung upstream.
        let is_stall_to_blame = stalled > Nanos::ZERO
            && self.stall.is_recent(now)
            && (!has_given_up || stalled.times(4) >= elapsed);
        let upstream_time =
            if is_stall_to_blame { now - self.stall.ended_at() } else { elapsed - upload.waited - stalled };
        let is_abnormal = self.recent_latency().is_abnormal(upstream_time);

        let is_upload_to_blame = match outcome.kind {
            _ if upload.has_broken => !matches!(outcome.status, Some(..500)),
            Kind::Deadline => upload.waited.times(2) > elapsed && (upload.is_waiting || !is_abnormal),
            _ => has_given_up && upload.is_waiting,
        };
        if is_upload_to_blame {
            outcome.verdict.get_or_insert(Verdict::Ignored);
        }

        let is_cut_short = outcome.cut_short
            || outcome.kind == Kind::Cancelled
            || (outcome.kind == Kind::Deadline && elapsed < attempt.full_time)
            || (is_timeout && is_stall_to_blame);
        let mut judgement = self.settings().judge(&outcome);
        if is_cut_short && outcome.verdict.is_none() {
            let as_timeout = || self.settings().judge(&Outcome::of(Kind::Deadline)).verdict;
            judgement.verdict = if is_abnormal { as_timeout() } else { Verdict::Ignored };
        }

        let is_upstreams_timeout =
            is_timeout && outcome.verdict != Some(Verdict::Ignored) && (!is_cut_short || is_abnormal);
        let is_timed_success = judgement.verdict == Verdict::Success && !is_stall_to_blame;
        // A timeout that counts has lasted as long as its limit.
        let lasted_its_limit = outcome.kind == Kind::Deadline && !is_stall_to_blame;
        Assessment {
            judgement,
            duration: if lasted_its_limit { elapsed } else { upstream_time },
            shows_latency: is_timed_success || is_upstreams_timeout,
            is_cut_short,
        }
    }

    /// How long an unanswered attempt has waited for the upstream, and not for its own upload or this process.
    pub(crate) fn upstream_time(&self, attempt: &StartedAttempt) -> Nanos {
        if attempt.upload.is_waiting {
            return Nanos::ZERO;
        }
        self.now() - attempt.started - attempt.upload.waited - self.stall.overlap(attempt.started)
    }

    /// Tells the parts that an attempt has no answer yet.
    pub(crate) fn watch(&mut self, attempt: &mut StartedAttempt) {
        self.watch_after(attempt, self.upstream_time(attempt), false);
    }

    fn watch_after(&mut self, attempt: &mut StartedAttempt, waited: Nanos, has_succeeded: bool) {
        let StartedAttempt { started, total, .. } = *attempt;
        let is_suspect = !has_succeeded && waited >= self.traffic().suspect_after(total, self.settings());
        let is_overdue = waited >= self.traffic().overdue_after(total, self.settings());
        let turns_suspect = is_suspect && !attempt.is_suspect;
        let turns_overdue = is_overdue && !attempt.is_overdue;
        attempt.is_suspect |= is_suspect;
        attempt.is_overdue |= is_overdue;
        let unanswered = Unanswered { started, waited, total, turns_suspect, turns_overdue };
        self.with_parts(|parts, cx| parts.watch(&mut attempt.admission, &unanswered, cx));
    }

    /// Tells the parts of an attempt's answer, or that it ended without one.
    #[inline]
    pub(crate) fn record_answer(
        &mut self,
        attempt: &mut StartedAttempt,
        outcome: &Outcome<'_>,
        assessment: &Assessment,
        has_body: bool,
    ) {
        let report = assessment.report(attempt, outcome, has_body);
        // Nothing watches the attempt of a permit, and a timeout can come before a look.
        if self.settings().self_tuning.is_some()
            && assessment.duration >= self.traffic().slow_after(attempt.total, self.settings())
        {
            self.watch_after(attempt, assessment.duration, report.verdict == Verdict::Success);
        }
        self.with_parts(|parts, cx| parts.answer(&mut attempt.admission, &report, cx));
    }

    /// Tells the parts an attempt's final verdict, and counts it.
    #[inline]
    pub(crate) fn record_verdict(
        &mut self,
        attempt: &mut StartedAttempt,
        outcome: &Outcome<'_>,
        assessment: &Assessment,
    ) {
        let report = assessment.report(attempt, outcome, false);
        self.with_parts(|parts, cx| parts.record(&mut attempt.admission, &report, cx));
        self.counters.count_attempt(report.verdict, report.duration);
        if outcome.kind == Kind::Deadline && report.verdict == Verdict::Failure {
            self.counters.add(Counter::TimedOutAttempts, 1);
        }
    }

    /// Records an attempt whose answer is also its end. It keeps its bulkhead slot until it is released.
    #[inline]
    pub(crate) fn settle(&mut self, attempt: &mut StartedAttempt, outcome: &Outcome<'_>) -> Judgement {
        let assessment = self.assess(attempt, outcome);
        self.record_answer(attempt, outcome, &assessment, false);
        self.record_verdict(attempt, outcome, &assessment);
        assessment.judgement
    }

    /// Gives back whatever an attempt still holds.
    #[inline]
    pub(crate) fn release_admission(&mut self, admission: &mut Admission) {
        self.with_parts(|parts, cx| parts.release(admission, cx));
    }
}
