//! The retry budget of a self-tuning policy. Every call earns part of a token and every further attempt costs a
//! whole one, so the load stays below twice the calls. Calls earn far less while retries do not help.

use crate::base::failure::{ErrorCode, Refusal};
use crate::base::outcome::Verdict;
use crate::base::time::Nanos;
use crate::parts::hold::Hold;
use crate::parts::part::{
    AdmissionRequest, AttemptPlan, Context, Objection, Part, Repeat, Report, Skip, SkipLimits, Veto,
};
use crate::settings::Settings;

const SPENT: Refusal = Refusal { code: ErrorCode::ServiceUnavailable, retry_after: None };

const STOCK: f32 = 10.0;
/// What a call earns while retries help, and while they do not.
const GENEROUS: f32 = 0.93;
const LEAN: f32 = 0.05;
/// Retries do not help if fewer than this share of about the last ten succeeded.
const LOWEST_CURE_RATE: f32 = 0.1;
const CURE_WEIGHT: f32 = 0.1;
/// How long after a 429 calls earn little.
const THROTTLE_MEMORY: Nanos = Nanos::from_secs(5);
/// Patient calls that all wait for a token earn none, so one of them may try after this share of its deadline
/// has passed without an attempt.
const IDLE_SHARE: f64 = 0.15;
const LONGEST_IDLE: Nanos = Nanos::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EarnedBudget {
    tokens: f32,
    cure_rate: f32,
    /// Whether the last further attempt succeeded.
    was_cured: bool,
    throttled_until: Nanos,
    last_start: Nanos,
}

#[inline]
fn is_on(settings: &Settings) -> bool {
    settings.tunes(|tuning| tuning.retry_budget)
}

impl EarnedBudget {
    /// In an overload retries seem to help, but each takes another call's place. So its other signs count too.
    fn is_lean(&self, cx: &Context<'_>) -> bool {
        self.cure_rate < LOWEST_CURE_RATE || cx.now < self.throttled_until || cx.traffic.is_latency_elevated()
    }

    fn add(&mut self, tokens: f32) {
        self.tokens = (self.tokens + tokens).clamp(-STOCK, STOCK);
    }
}

/// A patient call waits for a token and pays as its attempt starts. Any other pays as the attempt is planned.
impl Part for EarnedBudget {
    /// Whether the attempt is not its call's first.
    type Grant = bool;

    fn new(_now: Nanos) -> Self {
        Self {
            tokens: STOCK,
            cure_rate: 0.5,
            was_cured: false,
            throttled_until: Nanos::ZERO,
            last_start: Nanos::ZERO,
        }
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        if cx.now < self.throttled_until {
            limits.until = limits.until.min(self.throttled_until);
        }
        limits.counts_calls |= is_on(cx.settings);
        Skip::Admit
    }

    #[inline]
    fn count_calls(&mut self, calls: u32, cx: &mut Context<'_>) {
        if self.tokens < STOCK {
            self.add(calls as f32 * if self.is_lean(cx) { LEAN } else { GENEROUS });
        }
    }

    #[inline]
    fn admit(
        &mut self,
        is_repeat: &mut bool,
        request: &AdmissionRequest,
        cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        if !request.is_repeat || !is_on(cx.settings) {
            return Ok(());
        }
        *is_repeat = true;
        let idle = request.started.span_to(request.deadline).scaled(IDLE_SHARE).min(LONGEST_IDLE);
        let must_wait = cx.settings.is_patient() && self.tokens < 1.0 && cx.now < self.last_start + idle;
        if must_wait { Err(Hold::if_patient(request, cx).object(SPENT, request, cx)) } else { Ok(()) }
    }

    #[inline]
    fn start(&mut self, is_repeat: &mut bool, _plan: &mut AttemptPlan, cx: &mut Context<'_>) {
        if cx.settings.is_patient() {
            self.last_start = cx.now;
            if *is_repeat {
                self.add(-1.0);
            }
        }
    }

    #[inline]
    fn answer(&mut self, is_repeat: &mut bool, report: &Report<'_>, cx: &mut Context<'_>) {
        if report.is_throttled && is_on(cx.settings) {
            self.throttled_until = cx.now + THROTTLE_MEMORY;
        }
        if !*is_repeat {
            return;
        }
        let is_cured = report.verdict == Verdict::Success;
        // A backlog of patient calls must drain when the trouble ends, even if no new call earns anything. So a
        // success gives its token back, and a run of them doubles the attempts with each round trip.
        if is_cured && cx.settings.is_patient() {
            self.tokens = self.tokens.max(0.0);
            self.add(if self.was_cured && !self.is_lean(cx) { 2.0 } else { 1.0 });
        }
        self.was_cured = is_cured;
        self.cure_rate += CURE_WEIGHT * (f32::from(u8::from(is_cured)) - self.cure_rate);
    }

    fn allow_repeat(&mut self, repeat: Repeat, cx: &mut Context<'_>) -> Result<(), Veto> {
        let is_allowed = match repeat {
            // One for each call cannot more than double the load, and an outage's end needs many at once.
            Repeat::Replacement { is_first: true } => true,
            Repeat::RetryAt(_) if cx.settings.is_patient() => true,
            _ => self.tokens >= 1.0,
        };
        if is_allowed { Ok(()) } else { Err(Veto::BudgetSpent) }
    }

    fn count_repeat(&mut self, _repeat: Repeat, cx: &mut Context<'_>) {
        if is_on(cx.settings) && !cx.settings.is_patient() {
            self.add(-1.0);
        }
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        if !is_on(cx.settings) {
            *self = Self::new(cx.now);
        }
    }
}
