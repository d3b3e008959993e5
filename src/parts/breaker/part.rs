//! The breaker as a part of a policy.

use super::{Breaker, BreakerContext, BreakerEpoch, Mark, Phase};
use crate::base::failure::{ErrorCode, Refusal};
use crate::base::outcome::{Kind, Verdict};
use crate::base::snapshot::Snapshot;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::parts::part::{
    AdmissionRequest, AttemptPlan, BatchedCounts, Context, FastGrant, Objection, Part, Repeat, Report, Skip,
    SkipLimits, Unanswered, Veto, saturated,
};
use crate::parts::retention::{FORGOTTEN_AFTER, Retention, SharedPart};
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum BreakerGrant {
    #[default]
    None,
    Admitted(BreakerEpoch),
    /// A probe that was counted as a success at its answer, and whose body can still fail.
    AnsweredProbe,
}

impl Context<'_> {
    /// `None` if the policy has no breaker.
    #[inline]
    pub fn for_breaker(&mut self) -> Option<BreakerContext<'_>> {
        let settings = self.settings.circuit_breaker.as_ref()?;
        let is_self_tuning = is_self_tuning(self.settings);
        Some(BreakerContext { settings, is_self_tuning, rng: self.rng, events: self.events, now: self.now })
    }
}

#[inline]
fn is_self_tuning(settings: &Settings) -> bool {
    settings.tunes(|tuning| tuning.circuit_breaker)
}

fn refusal(retry_after: Option<Nanos>) -> Refusal {
    Refusal { code: ErrorCode::CircuitBreakerOpen, retry_after }
}

#[inline]
fn mark(report: &Report<'_>, cx: &BreakerContext<'_>) -> Mark {
    Mark {
        failed: report.verdict == Verdict::Failure,
        slow: report.duration > cx.settings.slow_call_duration_threshold,
    }
}

impl Breaker {
    /// Whether the present stay in a state gave this grant.
    #[inline]
    fn has_admitted(&self, grant: BreakerGrant) -> bool {
        matches!(grant, BreakerGrant::Admitted(epoch) if epoch.generation == self.generation)
    }

    #[inline]
    fn record_in_window(&mut self, grant: BreakerGrant, report: &Report<'_>, cx: &mut BreakerContext<'_>) {
        let mark = mark(report, cx);
        match grant {
            BreakerGrant::Admitted(epoch) if report.verdict != Verdict::Ignored => {
                self.record_result(epoch, mark, cx);
            }
            // A caller who ran out of patience with a slow upstream is evidence too.
            BreakerGrant::Admitted(epoch) if mark.slow && report.outcome.kind == Kind::Cancelled => {
                self.record_abandoned(epoch, cx);
            }
            BreakerGrant::Admitted(epoch) => self.free_probe(epoch),
            BreakerGrant::AnsweredProbe if mark.failed && self.state() == State::Closed => {
                self.record_result(self.epoch(), mark, cx);
            }
            BreakerGrant::AnsweredProbe | BreakerGrant::None => {}
        }
    }
}

impl Part for Breaker {
    type Grant = BreakerGrant;

    fn new(now: Nanos) -> Self {
        Self::off(now)
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        limits.epoch = self.generation;
        let Some(settings) = &cx.settings.circuit_breaker else { return Skip::Admit };
        if let Phase::Probing(outage) = &self.phase {
            return outage.fast_path(limits, cx);
        }
        if let Some(opens_at) = self.refuses_until(settings) {
            return Skip::Refuse { code: ErrorCode::CircuitBreakerOpen, opens_at };
        }
        let Some(until) = self.healthy_until(settings, is_self_tuning(cx.settings), cx.now) else {
            return Skip::Ask;
        };
        limits.until = limits.until.min(until);
        limits.slow_after = limits.slow_after.min(settings.slow_call_duration_threshold);
        Skip::Admit
    }

    #[inline]
    fn fast_grant(granted: FastGrant) -> BreakerGrant {
        BreakerGrant::Admitted(BreakerEpoch { generation: granted.epoch, round: 0 })
    }

    fn absorb(&mut self, epoch: u32, counts: &BatchedCounts, _cx: &mut Context<'_>) {
        let successes = saturated(counts.successes);
        self.record_successes(epoch, successes);
        if successes > 0 && epoch == self.generation {
            self.run.end(successes);
        }
    }

    #[inline]
    fn admit(
        &mut self,
        grant: &mut BreakerGrant,
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        if let Phase::Probing(outage) = self.phase {
            if !outage.has_outlasted(cx.now) && cx.now < outage.stale_at() {
                *grant = BreakerGrant::Admitted(self.epoch());
                return outage.admit(request, cx);
            }
            if let Some(cx) = &mut cx.for_breaker() {
                self.enter(State::Closed, cx.now, cx);
            }
        }
        let Some(cx) = &mut cx.for_breaker() else {
            *grant = BreakerGrant::Admitted(self.epoch());
            return Ok(());
        };
        if let BreakerGrant::Admitted(epoch) = *grant {
            self.follow_clock(cx);
            if epoch == self.epoch() {
                return Ok(());
            }
        }
        let epoch = self.try_admit(cx).map_err(|retry_after| Objection::Refuse(refusal(retry_after)))?;
        *grant = BreakerGrant::Admitted(epoch);
        Ok(())
    }

    #[inline]
    fn start(&mut self, _grant: &mut BreakerGrant, _plan: &mut AttemptPlan, cx: &mut Context<'_>) {
        if let Phase::Probing(outage) = &mut self.phase {
            outage.start_probe(cx);
        }
    }

    fn watch(&mut self, grant: &mut BreakerGrant, attempt: &Unanswered, cx: &mut Context<'_>) {
        if attempt.turns_suspect && is_self_tuning(cx.settings) && self.has_admitted(*grant) {
            self.follow_silence(attempt, cx);
        }
    }

    /// Settles a probe without waiting for its body, or a few long streams would keep the breaker half-open.
    #[inline]
    fn answer(&mut self, grant: &mut BreakerGrant, report: &Report<'_>, cx: &mut Context<'_>) {
        if report.has_body && matches!(self.phase, Phase::Probing(_)) {
            self.follow_success(cx);
            *grant = BreakerGrant::AnsweredProbe;
        } else if report.has_body
            && self.state() == State::HalfOpen
            && let BreakerGrant::Admitted(epoch) = *grant
            && epoch.generation == self.generation
            && let Some(cx) = &mut cx.for_breaker()
        {
            self.record_result(epoch, mark(report, cx), cx);
            *grant = BreakerGrant::AnsweredProbe;
        }
    }

    #[inline]
    fn record(&mut self, grant: &mut BreakerGrant, report: &Report<'_>, cx: &mut Context<'_>) {
        let grant = std::mem::take(grant);
        let is_current = self.has_admitted(grant) || matches!(grant, BreakerGrant::AnsweredProbe);
        let Some(breaker_cx) = &mut cx.for_breaker() else { return };
        self.record_in_window(grant, report, breaker_cx);
        if breaker_cx.is_self_tuning {
            self.follow_result(is_current, report, cx);
        }
    }

    #[inline]
    fn release(&mut self, grant: &mut BreakerGrant, _cx: &mut Context<'_>) {
        if let BreakerGrant::Admitted(epoch) = std::mem::take(grant) {
            self.free_probe(epoch);
        }
    }

    fn allow_repeat(&mut self, repeat: Repeat, cx: &mut Context<'_>) -> Result<(), Veto> {
        Part::catch_up(self, cx);
        if let (Phase::Probing(outage), Repeat::RetryAt(time)) = (&self.phase, repeat) {
            return outage.allow_retry(time, cx).map_err(Veto::Refused);
        }
        let Some(cx) = &mut cx.for_breaker() else { return Ok(()) };
        match (repeat, self.refuses_until(cx.settings)) {
            (Repeat::RetryAt(time), Some(opens_at)) if time < opens_at => {
                Err(Veto::Refused(refusal((opens_at != Nanos::NEVER).then(|| opens_at - cx.now))))
            }
            // A hedge must not use up a probe.
            (Repeat::Hedge | Repeat::Replacement { .. }, _)
                if matches!(self.state(), State::Open | State::HalfOpen | State::ForcedOpen) =>
            {
                Err(Veto::Refused(refusal(None)))
            }
            _ => Ok(()),
        }
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        match &mut cx.for_breaker() {
            Some(cx) => self.configure(cx),
            None => self.switch_off(),
        }
    }

    fn catch_up(&mut self, cx: &mut Context<'_>) {
        if let Some(cx) = &mut cx.for_breaker() {
            self.follow_clock(cx);
        }
    }

    fn describe(&self, snapshot: &mut Snapshot, settings: &Settings) {
        let Some(settings) = &settings.circuit_breaker else { return };
        snapshot.state = self.state();
        if let Phase::Probing(outage) = &self.phase {
            snapshot.reason = Some(outage.reason);
        }
        if let Some((failure_rate, slow_call_rate)) = self.rates(settings) {
            snapshot.failure_rate = failure_rate;
            snapshot.slow_call_rate = slow_call_rate;
        }
        let tally = self.window.total;
        snapshot.buffered_calls = tally.calls;
        snapshot.failed_calls = tally.failed;
        snapshot.slow_calls = tally.slow;
        snapshot.slow_failed_calls = tally.slow_failed;
    }
}

impl SharedPart for Breaker {
    fn retention(&self, settings: &Settings, now: Nanos) -> Retention {
        let Some(settings) = &settings.circuit_breaker else { return Retention::NOTHING };
        let is_forced = |state| matches!(state, State::ForcedOpen | State::Disabled | State::MetricsOnly);
        // An operator chose this state, and a fleet must be able to end it on time. A state that the settings
        // force comes back by itself with a new breaker.
        if self.state() != settings.initial_state
            && (is_forced(self.state()) || is_forced(settings.initial_state))
        {
            return Retention::LIVE;
        }
        match self.phase {
            Phase::Open { until } => Retention::until(until + FORGOTTEN_AFTER, now),
            Phase::Probing(outage) => Retention::until(outage.stale_at(), now),
            Phase::HalfOpen { last_admitted, .. } => Retention::until(last_admitted + FORGOTTEN_AFTER, now),
            Phase::Closed { failures_in_a_row: 0, recovered_at: None } | Phase::MetricsOnly
                if self.window.total.is_clean() =>
            {
                Retention::NOTHING
            }
            Phase::Closed { .. } | Phase::MetricsOnly => Retention::HISTORY,
            Phase::ForcedOpen | Phase::Disabled => Retention::NOTHING,
        }
    }
}
