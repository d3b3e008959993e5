//! The concurrency limit of a self-tuning policy. It is off until attempts are overdue, and then admits no more
//! than the upstream can answer in time at its present pace (Little's law).
//!
//! That needs no baseline to compare latency with. If the path is slower but nothing queues, the pace of answers
//! stays the same and the limit does not bind.

use crate::base::failure::{ErrorCode, Refusal};
use crate::base::intervention::Intervention;
use crate::base::outcome::Verdict;
use crate::base::priority::Priority;
use crate::base::snapshot::Snapshot;
use crate::base::time::Nanos;
use crate::parts::hold::Hold;
use crate::parts::part::{AdmissionRequest, Context, Objection, Part, Report, Skip, SkipLimits, Unanswered};
use crate::settings::Settings;

const FULL: Refusal = Refusal { code: ErrorCode::BulkheadFull, retry_after: None };

/// The share of an attempt's time that the upstream's queue may take.
const TARGET_SHARE: f32 = 0.75;
/// What a quick answer, and a slow one that was not overdue, add to the limit.
const QUICK_GROWTH: f32 = 0.5;
const SLOW_GROWTH: f32 = 0.2;
/// With fewer answers to show the pace, or fewer attempts in flight, one overdue attempt may be chance.
const FEW_ANSWERS: f32 = 3.0;
const FEW_IN_FLIGHT: u32 = 8;
/// The older half of the answers is forgotten once there are this many, if they span a fifth of a deadline.
const MANY_ANSWERS: f32 = 16.0;
/// The limit ends after this many deadlines without a slow answer or an overdue attempt.
const MEMORY: u64 = 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ConcurrencyLimit {
    /// The present run of slow answers. Only then is the upstream at full stretch, and its pace its capacity.
    pace: Option<Pace>,
    overdue_in_a_row: u32,
    limit: Option<Limit>,
    /// Until when the limit and the pace are kept.
    ends_at: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Pace {
    since: Nanos,
    answers: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Limit {
    attempts: f32,
    /// The time that an attempt had, for which `attempts` is right. One with more time can join a longer queue.
    time: Nanos,
    has_refused: bool,
}

impl Limit {
    fn admits(&self, in_flight: u32, time_left: Nanos, priority: Priority) -> bool {
        let share = match priority {
            Priority::Low => 0.8,
            Priority::Normal => 1.0,
            Priority::High => 1.2,
        };
        let limit = self.attempts * share * (time_left.0 as f32 / self.time.0 as f32);
        in_flight == 0 || in_flight as f32 + 1.0 <= limit
    }

    fn as_reason(&self) -> Intervention {
        Intervention::Overloaded(self.attempts as u32)
    }
}

#[inline]
fn is_on(settings: &Settings) -> bool {
    settings.tunes(|tuning| tuning.concurrency_limit)
}

impl ConcurrencyLimit {
    #[inline]
    fn expire(&mut self, now: Nanos) {
        if now >= self.ends_at {
            *self = Self::default();
        }
    }

    fn on_quick_answer(&mut self, in_flight: u32) {
        self.pace = None;
        self.overdue_in_a_row = 0;
        if let Some(limit) = &mut self.limit {
            // Whatever is still in flight did not hold this answer up.
            limit.attempts = limit.attempts.max(in_flight as f32) + QUICK_GROWTH;
        }
    }

    fn on_slow_answer(&mut self, is_in_time: bool, time: Nanos, now: Nanos) {
        self.ends_at = self.ends_at.max(now + time.times(MEMORY));
        if is_in_time && let Some(limit) = &mut self.limit {
            limit.attempts += SLOW_GROWTH;
        }
        let Some(pace) = &mut self.pace else {
            // A client with few calls may get no other answer in an overload, so this one counts for something.
            self.pace = Some(Pace { since: now, answers: 0.5 });
            return;
        };
        pace.answers += 1.0;
        let elapsed = now - pace.since;
        if pace.answers > MANY_ANSWERS && elapsed.times(5) > time {
            pace.answers /= 2.0;
            pace.since += Nanos(elapsed.0 / 2);
        }
    }

    /// With no answers at all there is no pace, and the trouble is for the breaker to handle.
    fn on_overdue(&mut self, in_flight: u32, time: Nanos, now: Nanos) {
        self.ends_at = self.ends_at.max(now + time.times(MEMORY));
        self.overdue_in_a_row = self.overdue_in_a_row.saturating_add(1);
        let Some(Pace { since, answers }) = self.pace else { return };
        let may_be_chance = self.overdue_in_a_row < 2 && (answers < FEW_ANSWERS || in_flight < FEW_IN_FLIGHT);
        let attempts = (TARGET_SHARE * answers * time.0 as f32 / (now - since).0.max(1) as f32).max(1.0);
        let has_backlog = self.limit.is_some() || in_flight as f32 > attempts;
        if may_be_chance || !has_backlog {
            return;
        }
        let has_refused = self.limit.is_some_and(|limit| limit.has_refused);
        self.limit = Some(Limit { attempts, time, has_refused });
    }
}

impl Part for ConcurrencyLimit {
    type Grant = ();

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    /// From the first slow answer on, every attempt must be counted, and a quick answer must end the run.
    fn fast_path(&mut self, _limits: &mut SkipLimits, _cx: &mut Context<'_>) -> Skip {
        if self.pace.is_some() || self.limit.is_some() { Skip::Ask } else { Skip::Admit }
    }

    #[inline]
    fn admit(
        &mut self,
        (): &mut (),
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        self.expire(cx.now);
        let Some(limit) = &mut self.limit else { return Ok(()) };
        let time_left = (request.deadline - cx.now).min(cx.settings.attempt_timeout());
        // The attempts that hang in an outage must not keep out the probe that would end it.
        if cx.is_probing || limit.admits(cx.traffic.in_flight(), time_left, request.priority) {
            return Ok(());
        }
        if !std::mem::replace(&mut limit.has_refused, true) {
            cx.events.push_intervention(limit.as_reason());
        }
        Err(Hold::if_patient(request, cx).object(FULL, request, cx))
    }

    fn watch(&mut self, (): &mut (), attempt: &Unanswered, cx: &mut Context<'_>) {
        if attempt.turns_overdue && is_on(cx.settings) && !cx.traffic.is_overtaken(attempt.started) {
            self.expire(cx.now);
            self.on_overdue(cx.traffic.in_flight(), attempt.total.min(cx.settings.attempt_timeout()), cx.now);
        }
    }

    #[inline]
    fn answer(&mut self, (): &mut (), report: &Report<'_>, cx: &mut Context<'_>) {
        if report.verdict != Verdict::Success || !is_on(cx.settings) {
            return;
        }
        self.expire(cx.now);
        if report.duration <= cx.traffic.slow_after(report.total, cx.settings) {
            self.on_quick_answer(cx.traffic.in_flight());
        } else if self.limit.is_some() || !cx.traffic.is_overtaken(report.started) {
            // A straggler waited in no queue. Taken for the pace, it would make a black hole pass for an overload.
            let is_in_time = report.duration < cx.traffic.overdue_after(report.total, cx.settings);
            self.on_slow_answer(is_in_time, report.total.min(cx.settings.attempt_timeout()), cx.now);
        }
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        if !is_on(cx.settings) {
            *self = Self::default();
        }
    }

    fn catch_up(&mut self, cx: &mut Context<'_>) {
        self.expire(cx.now);
    }

    fn describe(&self, snapshot: &mut Snapshot, _settings: &Settings) {
        if let Some(limit) = &self.limit
            && limit.has_refused
        {
            snapshot.reason = Some(limit.as_reason());
        }
    }
}
