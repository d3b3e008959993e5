//! A call from its answer to its last byte. Nothing is sent again in that time, but the call keeps its bulkhead
//! slot, and a body that breaks or stalls turns its success into a failure.

use super::{Call, CallOptions, Ending, Phase, Step};
use crate::base::event::{Event, ShadowAction};
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::attempt::{Assessment, StartedAttempt, Upload};
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;
use crate::parts::Admission;
use crate::parts::latency::FIRST_ABNORMAL_FLOOR;

/// What follows an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// The body of an ordinary response.
    Finite,
    /// An event stream, NDJSON, a gRPC stream or an upgrade. It may be silent for any time, unless `idleTimeout`
    /// is written.
    OpenEnded,
    /// The further items of a stream that the caller asked the policy to watch.
    Items,
}

impl Body {
    /// A host reads a body of up to this size to its end, so that its call finishes even if nobody reads it.
    pub const SMALL_BYTES: usize = 64 * 1024;

    /// What follows the headers of a response with this status and `Content-Type`.
    pub fn of_response(status: u16, content_type: &[u8]) -> Self {
        const OPEN_ENDED: [&str; 8] = [
            "text/event-stream",
            "application/x-ndjson",
            "application/ndjson",
            "application/jsonl",
            "application/stream+json",
            "application/grpc",
            "application/connect+",
            "multipart/x-mixed-replace",
        ];
        let starts_with = |prefix: &&str| {
            let start = content_type.trim_ascii_start().get(..prefix.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
        };
        if status == 101 || OPEN_ENDED.iter().any(starts_with) { Self::OpenEnded } else { Self::Finite }
    }
}

/// Who holds a body up, and since when. See [`Call::note_body`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyWait {
    /// There has been room for more bytes since then, and the upstream has sent none.
    Upstream(Nanos),
    /// Bytes have been ready since then, and the reader has asked for none.
    Reader(Nanos),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    body: Body,
    wait: BodyWait,
    answered_at: Nanos,
    /// The success that is recorded if the body ends well. `None` if the answer was no success and is recorded.
    pending: Option<Assessment>,
}

impl Call {
    /// Reports a response's headers or a stream's first item, when more follows.
    ///
    /// If the caller is to have that result, the step is [`Step::Answered`], and the call goes on until the host
    /// reports the body's end to [`finish`](Self::finish). Any other step is as `finish` would have given.
    pub fn answer(
        &mut self,
        policy: &mut Policy,
        attempt: u32,
        outcome: &Outcome<'_>,
        body: Body,
        now: Nanos,
    ) -> Step {
        let now = policy.tick(now);
        if let Phase::Reading(_) = self.phase {
            return self.poll(policy, now);
        }
        let Some(mut running) = self.take_running(|running| running.number == attempt) else {
            return self.finish_late(policy, attempt, outcome);
        };
        let assessment = policy.assess(&running.attempt, outcome);
        let is_success = assessment.judgement.verdict == Verdict::Success && !assessment.judgement.unserved;
        let ending = if is_success {
            policy.record_answer(&mut running.attempt, outcome, &assessment, true);
            self.history.started += running.attempt.upload.waited;
            self.stop_losers(policy);
            Ending::Served
        } else {
            let judgement = running.settle(policy, &mut self.history, outcome);
            match self.conclude(policy, outcome, judgement) {
                Step::End(ending @ (Ending::Served | Ending::Failed(Failure { keeps_result: true, .. }))) => {
                    ending
                }
                step => {
                    policy.release_admission(&mut running.attempt.admission);
                    return step;
                }
            }
        };
        // The upload may end before the body does, so only what the host notes from now on counts.
        running.attempt.upload = Upload::default();
        self.running[0] = Some(running);
        self.begin_reading(body, is_success.then_some(assessment), policy.settings().idle_timeout(), now);
        Step::Answered(ending)
    }

    /// Watches a body again whose call ended because nobody read it, now that its reader is back.
    ///
    /// The new call holds nothing and counts for nothing. It only ends a stall. `attempt` is the one that answered.
    pub fn resume_body(policy: &mut Policy, attempt: u32, body: Body, now: Nanos) -> Self {
        let now = policy.tick(now);
        let settings = policy.settings();
        let mut call = Self::uncounted(settings, &CallOptions::default(), now);
        call.history.attempts = attempt.saturating_sub(1);
        let started = StartedAttempt::new(Admission::default(), now, Nanos::NEVER, settings);
        call.run(started, Nanos::NEVER, Nanos::NEVER, settings);
        call.begin_reading(body, None, settings.idle_timeout(), now);
        call
    }

    pub(crate) fn begin_reading(&mut self, body: Body, pending: Option<Assessment>, idle: Nanos, now: Nanos) {
        self.phase =
            Phase::Reading(Reading { body, wait: BodyWait::Upstream(now), answered_at: now, pending });
        self.wake_at = now + idle;
    }

    /// Says who holds the body up, just before a [`poll`](Self::poll) or a [`cancel`](Self::cancel). Bytes that
    /// flow need no input.
    pub fn note_body(&mut self, wait: BodyWait) {
        if let Phase::Reading(reading) = &mut self.phase {
            reading.wait = wait;
        }
    }

    pub(super) fn watch_body(&mut self, policy: &mut Policy, reading: Reading) -> Step {
        let now = policy.now();
        let idle = policy.settings().idle_timeout();
        let is_spared = reading.body == Body::OpenEnded && !policy.settings().has_written_idle_timeout();
        self.wake_at = match reading.wait {
            BodyWait::Upstream(_) if is_spared => now + idle,
            BodyWait::Upstream(since) => policy.stall.put_off(since + idle),
            BodyWait::Reader(since) => since + idle,
        };
        if now < self.wake_at {
            return Step::Wait;
        }
        match reading.wait {
            BodyWait::Upstream(_) => self.end_body(policy, reading, &Outcome::of(Kind::Deadline)),
            // The body stays readable, but a program that never reads it must not run out of slots.
            BodyWait::Reader(_) => self.end_body(policy, reading, &Outcome::success()),
        }
    }

    pub(super) fn finish_body(
        &mut self,
        policy: &mut Policy,
        reading: Reading,
        attempt: u32,
        outcome: &Outcome<'_>,
    ) -> Step {
        let is_answering = self.running[0].is_some_and(|running| running.number == attempt);
        if is_answering { self.end_body(policy, reading, outcome) } else { self.watch_body(policy, reading) }
    }

    pub(super) fn end_body(&mut self, policy: &mut Policy, reading: Reading, outcome: &Outcome<'_>) -> Step {
        let running = self.take_running(|_| true);
        self.close(policy);
        let Some(mut running) = running else { return Step::End(Ending::Cancelled) };

        let has_left = outcome.kind == Kind::Cancelled || outcome.cut_short;
        let is_stall = outcome.kind == Kind::Deadline && !has_left;
        let mut judgement =
            if has_left { judge_leaving(policy, &reading) } else { policy.settings().judge(outcome) };
        let has_failed = judgement.verdict == Verdict::Failure || is_stall;
        // A body that is made from the caller's upload stalls or breaks when that does.
        let upload = running.attempt.upload;
        if has_failed && (upload.has_broken || (upload.is_waiting && (is_stall || has_left))) {
            judgement.verdict = Verdict::Ignored;
        }
        let code = if is_stall { ErrorCode::Timeout } else { ErrorCode::Unknown };
        let failure = Failure {
            may_have_executed: true,
            keeps_result: !is_stall,
            ..self.history.failure(code, Reason::BodyFailed, None)
        };
        if is_stall && self.is_shadow {
            policy.report_shadow(ShadowAction::Timeout, code);
        } else if is_stall {
            let after = policy.now() - running.attempt.started;
            policy.events.push(Event::Timeout { attempt: running.number, after });
        }

        if let Some(answer) = reading.pending {
            policy.record_verdict(&mut running.attempt, outcome, &Assessment { judgement, ..answer });
            let duration = reading.answered_at - self.history.started;
            if has_failed {
                self.history.count_failed(policy, failure, duration);
            } else {
                self.history.count_served(policy, Kind::Returned, judgement.verdict, duration);
            }
        }
        policy.release_admission(&mut running.attempt.admission);
        Step::End(if has_failed && !self.is_shadow { Ending::Failed(failure) } else { Ending::Served })
    }
}

/// A reader that leaves has had its answer, which is a success. But one that gives up on an ordinary body that
/// has long been silent must not hide a hung upstream.
fn judge_leaving(policy: &Policy, reading: &Reading) -> Judgement {
    let BodyWait::Upstream(since) = reading.wait else { return Judgement::SUCCESS };
    let silence = policy.now() - since - policy.stall.overlap(since);
    let has_hung = silence > FIRST_ABNORMAL_FLOOR && policy.recent_latency().is_abnormal(silence);
    if has_hung && reading.body == Body::Finite {
        policy.settings().judge(&Outcome::of(Kind::Deadline))
    } else {
        Judgement::SUCCESS
    }
}
