//! The breaker of a self-tuning policy. It opens only when every attempt fails, lets probes through all the time,
//! and closes at the first success. So a false alarm costs little, and a partial fault is left to retries.

use super::{Breaker, BreakerContext, Opener, Phase};
use crate::base::failure::{ErrorCode, Refusal};
use crate::base::intervention::Intervention;
use crate::base::outcome::Verdict;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::parts::hold::Hold;
use crate::parts::part::{AdmissionRequest, Context, Objection, Report, Skip, SkipLimits, Unanswered};

/// The breaker opens on a run of failures that chance would give this rarely, at the recent rate of failures.
const CHANCE: f32 = 1e-4;
const SHORTEST_RUN: u32 = 6;
const LONGEST_RUN: u32 = 60;
/// What is kept of the rate of successes or failures with each attempt, so that it spans about thirty.
const RATE_KEPT: f32 = 31.0 / 32.0;
/// An outage that ends sooner than this was probably chance, and its failures count towards that rate.
const FALSE_ALARM: Nanos = Nanos::from_millis(250);

/// Probes are the shortest gap plus a tenth of the outage's age apart, up to the longest.
const SHORTEST_GAP: Nanos = Nanos::from_millis(20);
const LONGEST_GAP: Nanos = Nanos::from_millis(100);
/// An outage may be a blip, so calls are held while it is younger than this.
const YOUNG: Nanos = Nanos::from_secs(5);
/// A fleet hears of an outage only once it has lasted this long.
const CONFIRMED: Nanos = Nanos::from_secs(1);
/// After this long without a call, nothing is known of the upstream any more.
const STALE: Nanos = Nanos::from_secs(60);
/// A probe that lasts this many times as long as the last failure, and this long, is not failing as the others did.
const OUTLASTS: u64 = 4;
const SHORTEST_SILENCE: Nanos = Nanos::from_millis(80);

/// The failures since the last success.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct FailureRun {
    failures: u32,
    /// The attempts that have become overdue while no other was answered.
    unanswered: u32,
    since: Nanos,
    /// The share of attempts that failed before this run.
    failure_rate: f32,
}

impl FailureRun {
    fn length_to_open(&self) -> u32 {
        ((CHANCE.ln() / self.failure_rate.clamp(1e-9, 0.99).ln()) as u32).clamp(SHORTEST_RUN, LONGEST_RUN)
    }

    #[inline]
    pub fn end(&mut self, successes: u32) {
        if self.failures > 0 {
            let failures = self.failures.min(self.length_to_open());
            self.failure_rate = 1.0 - (1.0 - self.failure_rate) * RATE_KEPT.powi(failures as i32);
        }
        self.lower_rate(successes);
        self.failures = 0;
        self.unanswered = 0;
    }

    #[inline]
    fn lower_rate(&mut self, successes: u32) {
        if self.failure_rate > 0.01 {
            self.failure_rate *= RATE_KEPT.powi(successes.min(1_000) as i32);
        }
    }

    /// Forgets a run that says nothing of chance.
    pub fn discard(&mut self) {
        *self = Self { failure_rate: self.failure_rate, ..Self::default() };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Outage {
    since: Nanos,
    pub reason: Intervention,
    next_probe_at: Nanos,
    /// How long the last failure took.
    failure_took: Nanos,
    /// When a probe that is still running will have outlasted the failures.
    closes_at: Nanos,
}

impl Outage {
    fn refusal(&self, now: Nanos) -> Refusal {
        Refusal {
            code: ErrorCode::CircuitBreakerOpen,
            retry_after: Some(self.next_probe_at.max(now + SHORTEST_GAP) - now),
        }
    }

    pub fn fast_path(&self, limits: &mut SkipLimits, cx: &Context<'_>) -> Skip {
        if cx.now < self.since + YOUNG || cx.settings.is_patient() {
            return Skip::Ask;
        }
        limits.until = limits.until.min(self.closes_at);
        Skip::Refuse { code: ErrorCode::CircuitBreakerOpen, opens_at: self.next_probe_at }
    }

    /// Admits a probe, holds the call, or refuses it.
    pub fn admit(&self, request: &AdmissionRequest, cx: &mut Context<'_>) -> Result<(), Objection> {
        if cx.now >= self.next_probe_at {
            return Ok(());
        }
        Err(Hold::until(self.since + YOUNG, request, cx).object(self.refusal(cx.now), request, cx))
    }

    pub fn start_probe(&mut self, cx: &mut Context<'_>) {
        let gap = LONGEST_GAP.min(SHORTEST_GAP + Nanos((cx.now - self.since).0 / 10));
        self.next_probe_at = cx.now + gap.scaled(0.5 + cx.rng.fraction());
        // A slow upstream would need its whole latency to prove a probe good.
        let silence = self.failure_took.times(OUTLASTS).max(SHORTEST_SILENCE);
        if silence < cx.traffic.usual_latency() {
            self.closes_at = self.closes_at.min(cx.now + silence);
        }
    }

    /// Refuses a retry that would come when calls are no longer held.
    pub fn allow_retry(&self, time: Nanos, cx: &Context<'_>) -> Result<(), Refusal> {
        if time <= self.since + YOUNG || cx.settings.is_patient() {
            Ok(())
        } else {
            Err(self.refusal(cx.now))
        }
    }

    pub fn has_outlasted(&self, now: Nanos) -> bool {
        now >= self.closes_at
    }

    pub fn stale_at(&self) -> Nanos {
        self.next_probe_at + STALE
    }
}

impl Breaker {
    #[inline]
    pub fn is_probing(&self) -> bool {
        matches!(self.phase, Phase::Probing(_))
    }

    /// Takes quick successes that came before the present run of failures, if there is one, and so do not end it.
    #[cfg(feature = "proxy")]
    pub fn record_earlier_successes(&mut self, count: u32) {
        if matches!(self.phase, Phase::Closed { .. }) {
            self.window.record_successes(count);
            self.run.lower_rate(count);
        }
    }

    /// Takes an attempt's result. `is_current` says whether the present state admitted it.
    #[inline]
    pub(super) fn follow_result(&mut self, is_current: bool, report: &Report<'_>, cx: &mut Context<'_>) {
        if report.verdict == Verdict::Success {
            return self.follow_success(cx);
        }
        if let Phase::Probing(outage) = &mut self.phase {
            outage.closes_at = Nanos::NEVER;
        }
        // A timeout shows no outage if others were answered while it waited.
        let has_given_up = report.is_cut_short || report.outcome.is_timeout();
        let is_exception = has_given_up && cx.traffic.was_answered_after(report.started);
        if report.verdict == Verdict::Failure && is_current && !is_exception {
            // An attempt that started late times out soon, which must not pass for a quick failure.
            self.follow_failure(if has_given_up { report.total } else { report.duration }, cx);
        }
    }

    #[inline]
    pub(super) fn follow_success(&mut self, cx: &mut Context<'_>) {
        if let Phase::Probing(outage) = self.phase {
            let mut run = self.run;
            if let Some(cx) = &mut cx.for_breaker() {
                self.enter(State::Closed, cx.now, cx);
            }
            if cx.now - outage.since < FALSE_ALARM {
                run.end(0);
                self.run = run;
            }
        }
        self.run.end(1);
    }

    fn follow_failure(&mut self, took: Nanos, cx: &mut Context<'_>) {
        match &mut self.phase {
            Phase::Probing(outage) => {
                outage.failure_took = took;
                if cx.now - outage.since >= CONFIRMED {
                    self.opener = Some(Opener::evidence_at(cx.now));
                }
            }
            Phase::Closed { .. } => {
                let run = &mut self.run;
                if run.failures == 0 {
                    run.since = cx.now;
                }
                run.failures = run.failures.saturating_add(1);
                if run.failures < run.length_to_open() {
                    return;
                }
                // Errors come back sooner than answers, so in a batch even rare ones arrive in a row. They count
                // once they are half of the batch, or its answers have had their time.
                let has_waited = cx.traffic.is_known() && cx.now - run.since >= cx.latency.tail.times(2);
                if run.failures >= cx.traffic.outstanding()
                    || has_waited
                    || took >= cx.settings.first_attempt_time()
                {
                    let reason = Intervention::FailuresInARow(run.failures);
                    self.begin_outage_in(reason, took, cx);
                }
            }
            _ => {}
        }
    }

    /// Notices a black hole before its attempts have timed out.
    pub(super) fn follow_silence(&mut self, attempt: &Unanswered, cx: &mut Context<'_>) {
        let is_silent = !cx.traffic.was_answered_after(attempt.started + Nanos(attempt.waited.0 / 4));
        // A caller's short deadline must not open the breaker for a healthy upstream.
        let is_upstreams_fault =
            attempt.total >= cx.settings.total_duration() || cx.latency.is_abnormal(attempt.waited);
        if !matches!(self.phase, Phase::Closed { .. }) || !is_silent || !is_upstreams_fault {
            return;
        }
        let run = &mut self.run;
        run.unanswered = run.unanswered.saturating_add(1);
        if run.unanswered >= 2
            && run.failures.saturating_add(cx.traffic.outstanding()) >= run.length_to_open()
        {
            self.begin_outage_in(Intervention::Unanswered(attempt.waited), attempt.total, cx);
        }
    }

    fn begin_outage_in(&mut self, reason: Intervention, failure_took: Nanos, cx: &mut Context<'_>) {
        if let Some(cx) = &mut cx.for_breaker() {
            self.begin_outage(reason, failure_took, cx);
        }
    }

    pub(super) fn begin_outage(
        &mut self,
        reason: Intervention,
        failure_took: Nanos,
        cx: &mut BreakerContext<'_>,
    ) {
        let run = self.run;
        cx.events.push_intervention(reason);
        self.enter(State::Open, cx.now, cx);
        self.run = run;
        self.phase = Phase::Probing(Outage {
            since: cx.now,
            reason,
            next_probe_at: cx.now + SHORTEST_GAP,
            failure_took,
            closes_at: Nanos::NEVER,
        });
    }
}
