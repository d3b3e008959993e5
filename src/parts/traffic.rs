//! What a self-tuning policy measures: how many attempts are out, when the last was answered, and how long
//! answers usually take. This part decides nothing. It defines the words for the parts that do:
//!
//! - An attempt is **slow** past a fifth of its time limit, and twice the usual latency. Others are **quick**.
//! - It is **overdue** once it is slow and has waited two thirds of its call's deadline.
//! - It is **suspect** once it is overdue, or sooner at a quick upstream if its call has only the preset's deadline.
//! - It is **overtaken** once an attempt that started no earlier has had a quick answer. It is then lost or on a
//!   slow endpoint, but not in a queue.

use crate::base::outcome::Verdict;
use crate::base::time::Nanos;
use crate::parts::part::{
    AttemptPlan, BatchedCounts, Context, FastGrant, Part, Report, Skip, SkipLimits, Unanswered,
};
use crate::settings::Settings;

/// An attempt is slow past its time limit divided by this.
const SLOW_DIVISOR: u64 = 5;
const OVERDUE_SHARE: f64 = 2.0 / 3.0;

/// With `earlyOverdue`, an attempt is overdue past this floor, and past these multiples of two latencies.
const EARLY_FLOOR: Nanos = Nanos::from_secs(8);
const EARLY_TIMES_USUAL: u64 = 100;
const EARLY_TIMES_SLOWEST: u64 = 3;

/// While attempts get lost at such an upstream, one is hedged past this floor and this multiple of the usual latency.
const HEDGE_FLOOR: Nanos = Nanos::from_secs(1);
const HEDGE_TIMES_USUAL: u64 = 30;

/// With fewer answers than this, little is known of the upstream.
const FEW_SAMPLES: u32 = 10;
/// The usual latency starts as the mean of this many answers, or of those before the first failure.
const FIRST_SAMPLES: u32 = 50;
const RECENT_WEIGHT: f32 = 1.0 / 16.0;
/// The usual latency follows by time and not by count, or heavy traffic would take a fault for the norm at once.
const USUAL_MEMORY: Nanos = Nanos::from_secs(120);
const SLOWEST_MEMORY: Nanos = Nanos::from_secs(600);
/// The logarithm of 1.4: recent latency that is so many times the usual shows a queue.
const ELEVATED: f32 = 0.336;
/// A smaller rise can come from a busy machine at either end.
const LEAST_ELEVATION: Nanos = Nanos::from_millis(15);
/// Differences below this are the clock's and the scheduler's.
const SHORTEST: Nanos = Nanos::from_millis(1);

/// After an overtaken attempt has become overdue, others count as lost sooner for this many deadlines.
const LOSS_MEMORY: u64 = 10;

/// When an attempt may have become slow, in a call that has `total` in all. Until then it needs no timer.
#[inline]
pub(crate) fn first_look(started: Nanos, total: Nanos) -> Nanos {
    if total == Nanos::NEVER { total } else { started + Nanos(total.0 / SLOW_DIVISOR) }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Traffic {
    /// The unanswered attempts that the policy has seen. It sees one on the fast path only once that is slow.
    in_flight: u32,
    /// The other calls on the fast path. Counts arrive in batches, so this can be negative for a moment.
    unseen: i32,
    /// When the last attempt in flight has run out of time. Any that is still counted then was never reported.
    all_end_by: Nanos,
    answered_at: Nanos,
    newest_quick_start: Nanos,
    expects_losses_until: Nanos,
    latency: TypicalLatency,
}

/// Geometric means, kept as logarithms of nanoseconds. Unlike plain means, a few slow endpoints barely move them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct TypicalLatency {
    samples: u32,
    sampled_at: Nanos,
    recent_log: f32,
    usual_log: f32,
    usual: Nanos,
    slowest: Nanos,
}

impl TypicalLatency {
    fn recent(&self) -> Nanos {
        Nanos(self.recent_log.exp() as u64)
    }

    fn is_elevated(&self) -> bool {
        self.recent_log > self.usual_log + ELEVATED && self.recent() > self.usual + LEAST_ELEVATION
    }

    fn sample(&mut self, duration: Nanos, now: Nanos) {
        let log = (duration.max(SHORTEST).0 as f32).ln();
        let elapsed = now - std::mem::replace(&mut self.sampled_at, now);
        self.samples = self.samples.saturating_add(1);
        let mean_weight = 1.0 / self.samples as f32;
        self.recent_log += mean_weight.max(RECENT_WEIGHT) * (log - self.recent_log);

        let usual_weight = if self.samples <= FIRST_SAMPLES {
            mean_weight
        } else {
            let weight = (elapsed.0 as f32 / USUAL_MEMORY.0 as f32).min(0.01);
            if self.is_elevated() { weight / 10.0 } else { weight }
        };
        self.usual_log += usual_weight * (log - self.usual_log);
        self.usual = Nanos(self.usual_log.exp() as u64);
        self.slowest = self.slowest.scaled(SLOWEST_MEMORY.0 as f64 / (SLOWEST_MEMORY + elapsed).0 as f64);
    }

    /// A failure may be the start of a fault, whose latency must not pass for the usual one.
    fn end_first_samples(&mut self) {
        if self.samples >= FEW_SAMPLES {
            self.samples = self.samples.max(FIRST_SAMPLES);
        }
    }
}

impl Traffic {
    /// That of a policy which measures nothing.
    pub const NONE: Self = Self {
        in_flight: 0,
        unseen: 0,
        all_end_by: Nanos::ZERO,
        answered_at: Nanos::ZERO,
        newest_quick_start: Nanos::ZERO,
        expects_losses_until: Nanos::ZERO,
        latency: TypicalLatency {
            samples: 0,
            sampled_at: Nanos::ZERO,
            recent_log: 0.0,
            usual_log: 0.0,
            usual: Nanos::ZERO,
            slowest: Nanos::ZERO,
        },
    };

    /// The unanswered attempts, less those on the fast path that are not slow yet.
    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// The unanswered attempts, and at worst also some answered ones whose body is still being read.
    pub fn outstanding(&self) -> u32 {
        self.in_flight.saturating_add_signed(self.unseen.max(0))
    }

    pub fn is_known(&self) -> bool {
        self.latency.samples >= FEW_SAMPLES
    }

    /// Zero until there has been an answer.
    pub fn usual_latency(&self) -> Nanos {
        self.latency.usual
    }

    /// The time that a further attempt is likely to need.
    pub fn recent_latency(&self) -> Nanos {
        self.latency.recent()
    }

    pub fn is_latency_elevated(&self) -> bool {
        self.latency.is_elevated()
    }

    pub fn was_answered_after(&self, time: Nanos) -> bool {
        self.answered_at > time
    }

    pub fn is_overtaken(&self, started: Nanos) -> bool {
        self.newest_quick_start >= started && self.was_answered_after(started)
    }

    /// How long an attempt is quick, in a call that has `total` in all.
    #[inline]
    pub fn slow_after(&self, total: Nanos, settings: &Settings) -> Nanos {
        Nanos(total.min(settings.attempt_timeout()).0 / SLOW_DIVISOR).max(self.latency.usual.times(2))
    }

    pub fn overdue_after(&self, total: Nanos, settings: &Settings) -> Nanos {
        total.scaled(OVERDUE_SHARE).min(settings.attempt_timeout()).max(self.slow_after(total, settings))
    }

    /// As [`overdue_after`](Self::overdue_after), but sooner at a quick upstream if the deadline is the preset's.
    pub fn suspect_after(&self, total: Nanos, settings: &Settings) -> Nanos {
        let overdue_after = self.overdue_after(total, settings);
        if !self.goes_by_latency(total, settings) {
            return overdue_after;
        }
        let TypicalLatency { usual, slowest, .. } = self.latency;
        let early = EARLY_FLOOR.max(usual.times(EARLY_TIMES_USUAL)).max(slowest.times(EARLY_TIMES_SLOWEST));
        overdue_after.min(early)
    }

    /// How long an overtaken attempt waits before it counts as lost. While attempts are known to get lost, it
    /// need only be slow, and clearly slower than any recent answer.
    pub fn lost_after(&self, total: Nanos, settings: &Settings, now: Nanos) -> Nanos {
        let suspect_after = self.suspect_after(total, settings);
        if now >= self.expects_losses_until {
            return suspect_after;
        }
        suspect_after.min(self.slow_after(total, settings).max(self.latency.slowest.scaled(1.25)))
    }

    /// A sooner time at which to hedge, if there is one. A hedge keeps the first attempt, so it may guess wrong.
    pub fn hedge_after(&self, total: Nanos, settings: &Settings, now: Nanos) -> Nanos {
        if now >= self.expects_losses_until || !self.goes_by_latency(total, settings) {
            return Nanos::NEVER;
        }
        let TypicalLatency { usual, slowest, .. } = self.latency;
        HEDGE_FLOOR.max(usual.times(HEDGE_TIMES_USUAL)).max(slowest.times(EARLY_TIMES_SLOWEST))
    }

    /// A caller's own deadline says how slow a healthy answer may be, and the preset's says nothing.
    fn goes_by_latency(&self, total: Nanos, settings: &Settings) -> bool {
        settings.tunes(|tuning| tuning.early_overdue) && total >= settings.total_duration() && self.is_known()
    }

    fn see(&mut self, grant: &mut TrafficGrant, is_sample: bool, deadline: Nanos, now: Nanos) {
        self.forget_unreported(now);
        self.end(grant);
        self.in_flight = self.in_flight.saturating_add(1);
        self.all_end_by = self.all_end_by.max(deadline);
        *grant = TrafficGrant::InFlight { is_sample };
    }

    #[inline]
    fn end(&mut self, grant: &mut TrafficGrant) {
        match std::mem::take(grant) {
            TrafficGrant::InFlight { .. } => self.in_flight = self.in_flight.saturating_sub(1),
            TrafficGrant::Unseen => self.unseen = self.unseen.saturating_sub(1),
            TrafficGrant::None => {}
        }
    }

    fn forget_unreported(&mut self, now: Nanos) {
        if now > self.all_end_by {
            self.in_flight = 0;
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum TrafficGrant {
    #[default]
    None,
    /// On the fast path, and not slow yet.
    Unseen,
    /// An attempt is a sample of latency if the policy saw it start. The others are seen because they are slow.
    InFlight { is_sample: bool },
}

impl Part for Traffic {
    type Grant = TrafficGrant;

    fn new(_now: Nanos) -> Self {
        Self::default()
    }

    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip {
        if cx.settings.self_tuning.is_some() {
            limits.counts_calls = true;
            limits.is_watched = true;
            let hedge_after = self.hedge_after(cx.settings.total_duration(), cx.settings, cx.now);
            limits.hedge_delay = limits.hedge_delay.min(hedge_after);
            limits.slow_after =
                limits.slow_after.min(self.slow_after(cx.settings.total_duration(), cx.settings));
        }
        Skip::Admit
    }

    #[inline]
    fn fast_grant(_granted: FastGrant) -> TrafficGrant {
        TrafficGrant::Unseen
    }

    fn absorb(&mut self, _epoch: u32, counts: &BatchedCounts, cx: &mut Context<'_>) {
        self.unseen = self.unseen.saturating_add(counts.calls.wrapping_sub(counts.successes) as i32);
        if counts.successes > 0 {
            self.answered_at = self.answered_at.max(cx.now);
        }
    }

    #[inline]
    fn start(&mut self, grant: &mut TrafficGrant, plan: &mut AttemptPlan, cx: &mut Context<'_>) {
        if cx.settings.self_tuning.is_some() {
            self.see(grant, true, plan.deadline, cx.now);
        }
    }

    fn watch(&mut self, grant: &mut TrafficGrant, attempt: &Unanswered, cx: &mut Context<'_>) {
        if let TrafficGrant::Unseen = grant {
            self.see(grant, false, attempt.started + attempt.total, cx.now);
        }
        if attempt.turns_suspect && self.is_overtaken(attempt.started) {
            self.expects_losses_until = cx.now + attempt.total.times(LOSS_MEMORY);
        }
    }

    #[inline]
    fn answer(&mut self, grant: &mut TrafficGrant, report: &Report<'_>, cx: &mut Context<'_>) {
        let is_sample = matches!(grant, TrafficGrant::InFlight { is_sample: true });
        self.end(grant);
        if cx.settings.self_tuning.is_none() {
            return;
        }
        match report.verdict {
            Verdict::Success => self.answered_at = cx.now,
            Verdict::Failure => return self.latency.end_first_samples(),
            Verdict::Ignored => return,
        }
        if report.duration <= self.slow_after(report.total, cx.settings) {
            self.newest_quick_start = self.newest_quick_start.max(report.started);
        }
        if report.shows_latency {
            if is_sample {
                self.latency.sample(report.duration, cx.now);
            }
            self.latency.slowest = self.latency.slowest.max(report.duration);
        }
    }

    #[inline]
    fn release(&mut self, grant: &mut TrafficGrant, _cx: &mut Context<'_>) {
        self.end(grant);
    }

    fn reconfigure(&mut self, cx: &mut Context<'_>) {
        if cx.settings.self_tuning.is_none() {
            *self = Self::default();
        }
    }

    fn catch_up(&mut self, cx: &mut Context<'_>) {
        self.forget_unreported(cx.now);
    }
}
