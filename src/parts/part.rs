//! The shape of every part, and the values that pass between the parts and the engine.

use crate::base::counters::Counters;
use crate::base::event::Events;
use crate::base::failure::{ErrorCode, Refusal};
use crate::base::outcome::{Outcome, Verdict};
use crate::base::priority::Priority;
use crate::base::rng::Rng;
use crate::base::snapshot::Snapshot;
use crate::base::time::Nanos;
use crate::parts::latency::RecentLatency;
use crate::parts::traffic::Traffic;
use crate::settings::Settings;

/// One mechanism of a policy. A part whose settings are absent admits every attempt.
///
/// An attempt meets the parts in this order: `admit` until no part objects, `start`, `answer`, `record`,
/// `release`. An attempt that never starts goes from `admit` straight to `release`.
pub(crate) trait Part {
    /// What the part has given to one attempt. The default is nothing.
    type Grant: Copy + Default;

    /// The state of a policy that starts at `now`. It is [reconfigured](Self::reconfigure) next.
    fn new(now: Nanos) -> Self;

    /// Whether calls may skip this part for now. To let them, the part narrows `limits` to the calls and
    /// successes that cannot change its decisions. There is no default, so that no part is skipped by accident.
    fn fast_path(&mut self, limits: &mut SkipLimits, cx: &mut Context<'_>) -> Skip;

    /// What an attempt holds that began on the fast path.
    fn fast_grant(_granted: FastGrant) -> Self::Grant {
        Self::Grant::default()
    }

    /// Takes what happened on the fast path, in the breaker's `epoch`.
    fn absorb(&mut self, _epoch: u32, _counts: &BatchedCounts, _cx: &mut Context<'_>) {}

    /// Counts calls that have begun, admitted or not.
    fn count_calls(&mut self, _calls: u32, _cx: &mut Context<'_>) {}

    /// Lets an attempt pass, or objects. After any wait every part is asked again, with the grant that it gave.
    fn admit(
        &mut self,
        _grant: &mut Self::Grant,
        _request: &AdmissionRequest,
        _cx: &mut Context<'_>,
    ) -> Result<(), Objection> {
        Ok(())
    }

    /// The attempt has passed this part, but waits in the queue before it is asked again.
    fn queue(&mut self, _grant: &mut Self::Grant, _cx: &mut Context<'_>) {}

    /// The attempt starts, and the part may shape it.
    fn start(&mut self, _grant: &mut Self::Grant, _plan: &mut AttemptPlan, _cx: &mut Context<'_>) {}

    /// The attempt is slow, and has no answer yet. Only a self-tuning policy watches its attempts.
    fn watch(&mut self, _grant: &mut Self::Grant, _attempt: &Unanswered, _cx: &mut Context<'_>) {}

    /// The attempt has its answer, or has ended without one. A response's body may still be to come.
    fn answer(&mut self, _grant: &mut Self::Grant, _report: &Report<'_>, _cx: &mut Context<'_>) {}

    /// The attempt is finished, and its verdict is final.
    fn record(&mut self, _grant: &mut Self::Grant, _report: &Report<'_>, _cx: &mut Context<'_>) {}

    /// Takes back whatever the grant still holds. A second time, it does nothing.
    fn release(&mut self, _grant: &mut Self::Grant, _cx: &mut Context<'_>) {}

    /// Whether a call may make a further attempt.
    fn allow_repeat(&mut self, _repeat: Repeat, _cx: &mut Context<'_>) -> Result<(), Veto> {
        Ok(())
    }

    /// Counts a further attempt that every part has allowed.
    fn count_repeat(&mut self, _repeat: Repeat, _cx: &mut Context<'_>) {}

    /// Fits the state to the settings. It changes nothing if they already fit.
    fn reconfigure(&mut self, _cx: &mut Context<'_>) {}

    /// Makes the changes that time alone brings. Doing so early must not change any later decision.
    fn catch_up(&mut self, _cx: &mut Context<'_>) {}

    /// Writes the part's readings.
    fn describe(&self, _snapshot: &mut Snapshot, _settings: &Settings) {}
}

/// What a part needs besides its own state.
pub(crate) struct Context<'a> {
    pub settings: &'a Settings,
    pub rng: &'a mut Rng,
    pub counters: &'a mut Counters,
    pub events: &'a mut Events,
    pub latency: RecentLatency,
    /// As it was before the present input.
    pub traffic: &'a Traffic,
    /// Whether a self-tuning breaker is open, so that any attempt that it admits is a probe.
    pub is_probing: bool,
    pub now: Nanos,
}

/// What an attempt asks of the parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AdmissionRequest {
    pub permits: u32,
    pub cost: u32,
    pub priority: Priority,
    pub patience: Patience,
    /// When the call began.
    pub started: Nanos,
    pub deadline: Nanos,
    /// How long the call has spent in backoffs and holds.
    pub waited: Nanos,
    /// Whether the call has made an attempt before.
    pub is_repeat: bool,
    /// Whether the call waits for a bulkhead slot, and so cannot be sent yet whatever another part says.
    pub is_queued: bool,
    /// Whether a [`Driver`](crate::host::Driver) keeps the call's place, and wakes it if its permits come early.
    pub has_driver: bool,
}

/// Which waits an attempt accepts in place of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    /// Only for a rate limiter's later turn, which the caller waits for by itself.
    Reserve,
    Any,
}

/// Why an attempt cannot start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Objection {
    Refuse(Refusal),
    /// Ask again at that time, keeping what was granted.
    WaitUntil(Nanos),
    /// Ask again at that time, giving back what was granted.
    PauseUntil(Nanos),
    /// As `PauseUntil`, and the wait counts towards [`AdmissionRequest::waited`].
    HoldUntil(Nanos),
    /// Wait in the queue, and ask again at that time at the latest.
    QueueUntil(Nanos),
}

/// How an admitted attempt runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttemptPlan {
    /// Later than now only for a turn that was [reserved](Patience::Reserve).
    pub starts_at: Nanos,
    /// The deadline of the attempt's call.
    pub deadline: Nanos,
    /// Whether the attempt has waited at the rate limiter or the cost limiter.
    pub waited_for_permits: bool,
    /// How long the attempt runs before it is hedged.
    pub hedge_delay: Nanos,
    /// Whether the engine can hold the attempt's work back. It cannot for a permit or a hedge, or in shadow mode.
    pub takes_injection: bool,
    pub injection: Option<Injection>,
}

impl AttemptPlan {
    /// The plan that the parts are given: start at `now`, and run untouched.
    #[inline]
    pub fn new(now: Nanos, deadline: Nanos) -> Self {
        Self {
            starts_at: now,
            deadline,
            waited_for_permits: false,
            hedge_delay: Nanos::NEVER,
            takes_injection: false,
            injection: None,
        }
    }
}

/// What a part puts before an attempt's work, or in its place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Injection {
    /// Until then the work does not begin, though the attempt's time runs.
    pub until: Nanos,
    /// The status that the attempt then fails with, in place of running its work.
    pub status: Option<u16>,
}

/// An attempt that still waits for its answer. [`Traffic`] says when it is suspect, and when overdue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unanswered {
    pub started: Nanos,
    /// The time so far that the upstream is responsible for.
    pub waited: Nanos,
    /// The time that the attempt's call has in all.
    pub total: Nanos,
    /// Each of these two is true once for an attempt.
    pub turns_suspect: bool,
    pub turns_overdue: bool,
}

/// How an attempt went.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report<'a> {
    pub outcome: &'a Outcome<'a>,
    pub verdict: Verdict,
    /// Whether a healthy upstream asked the caller to slow down.
    pub is_throttled: bool,
    pub started: Nanos,
    /// The time that the attempt's call has in all.
    pub total: Nanos,
    /// The time until the answer that the upstream is responsible for.
    pub duration: Nanos,
    /// Whether `duration` shows how long the upstream's work takes, as that of a quick failure does not.
    pub shows_latency: bool,
    /// Whether the attempt ended before it had had the time that the policy gives a first attempt.
    pub is_cut_short: bool,
    /// Whether a body follows, which can still turn the verdict into a failure.
    pub has_body: bool,
}

/// A further attempt of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repeat {
    RetryAt(Nanos),
    Hedge,
    /// An attempt in place of a lost one, which may be the call's first.
    Replacement {
        is_first: bool,
    },
}

/// Why a call may make no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Veto {
    BudgetSpent,
    /// The attempt would meet this refusal.
    Refused(Refusal),
}

/// A part's answer to whether calls may skip it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Skip {
    /// Every call must ask.
    Ask,
    /// Calls within the [`SkipLimits`] are admitted.
    Admit,
    /// Calls are refused, and that leaves the part as it is. `opens_at` is [`Nanos::NEVER`] if it is not known.
    Refuse { code: ErrorCode, opens_at: Nanos },
}

/// The conditions on which the parts let calls skip them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SkipLimits {
    /// The parts must be asked again from this time on.
    pub until: Nanos,
    /// The parts must hear of a success that takes longer.
    pub slow_after: Nanos,
    pub hedge_delay: Nanos,
    pub epoch: u32,
    pub slots: Option<u32>,
    pub permits: Option<u64>,
    /// Whether `permits` counts the calls' cost.
    pub permits_are_cost: bool,
    /// Whether calls of low priority may take all of `permits` too.
    pub permits_suit_low: bool,
    pub counts_calls: bool,
    /// Whether the parts must [watch](Part::watch) an attempt that is slow.
    pub is_watched: bool,
}

impl SkipLimits {
    pub const NONE: Self = Self {
        until: Nanos::NEVER,
        slow_after: Nanos::NEVER,
        hedge_delay: Nanos::NEVER,
        epoch: 0,
        slots: None,
        permits: None,
        permits_are_cost: false,
        permits_suit_low: true,
        counts_calls: false,
        is_watched: false,
    };
}

/// What the fast path gave to one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FastGrant {
    pub epoch: u32,
    pub has_slot: bool,
}

/// What happened on the fast path since the policy last heard of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchedCounts {
    /// The calls that began.
    pub calls: u64,
    /// The permits that they took, by [`FastPathLimits::permits_for`](crate::host::FastPathLimits::permits_for).
    pub permits: u64,
    /// The bulkhead's slots that were taken, less those that were returned.
    pub slots: i64,
    /// The successes that were absorbed.
    pub successes: u64,
}

/// A count for a part that keeps 32 bits of it.
pub(crate) fn saturated(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
