//! Fail-over: one call across several targets, each with a policy of its own.
//!
//! Every attempt is an ordinary [`Call`] through its target's policy, which admits, times and judges it. What
//! follows a failure is decided here, under one deadline, one count of attempts and one retry budget.

mod call;
mod fast;
mod health;
mod moving;
mod overdue;
mod placing;

pub use call::FailoverCall;
pub use fast::FastTargetAttempt;
use foldhash::fast::FixedState;
use health::{Finding, Health};
use indexmap::IndexMap;

use crate::base::outcome::{Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::call::Call;
use crate::engine::policy::Policy;
use crate::settings::{self, TargetOrder, ValidSettings};

/// The host's number for a target. It names the same policy for as long as any call uses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TargetId(pub u32);

type ByTarget<T> = IndexMap<TargetId, T, FixedState>;

/// The host's way to its targets' policies, for one input to one [`FailoverCall`].
///
/// After the input the host takes the events, and wakes the waiters, of each policy that was used.
pub trait Targets {
    /// Runs `act` on a target's policy.
    fn with_policy<T>(&mut self, target: TargetId, act: impl FnOnce(&mut Policy) -> T) -> T;

    /// Gives `call` an input through that policy's [`Driver`](crate::host::Driver). If it is queued, waking it
    /// must poll the `FailoverCall`.
    fn drive<T>(
        &mut self,
        target: TargetId,
        call: &mut Call,
        input: impl FnOnce(&mut Call, &mut Policy) -> T,
    ) -> T;
}

/// What the calls of one fail-over share: the order and health of the targets, and the retry budget.
#[derive(Clone, Debug)]
pub struct Failover {
    /// Keeps the retry budget and draws the backoffs. No attempt runs through it, and nobody listens to it.
    retries: Policy,
    rules: settings::Failover,
    targets: Vec<(TargetId, Health)>,
}

impl Failover {
    /// A fail-over with no targets yet. All its randomness follows from `seed`.
    pub fn new(settings: ValidSettings, seed: u64, now: Nanos) -> Self {
        let rules = settings.failover.clone().unwrap_or_default();
        Self { retries: Policy::new(settings, seed, now), rules, targets: Vec::new() }
    }

    /// The settings that hold for a call as a whole.
    pub fn settings(&self) -> &ValidSettings {
        self.retries.settings()
    }

    /// Takes new settings, and keeps what is known of the targets.
    pub fn reconfigure(&mut self, settings: ValidSettings, now: Nanos) {
        self.rules = settings.failover.clone().unwrap_or_default();
        self.retries.reconfigure(settings, now);
        self.retries.events.pending.clear();
    }

    /// As [`Policy::reseed`].
    pub fn reseed(&mut self, seed: u64) {
        self.retries.reseed(seed);
    }

    /// Ends the backoffs of its calls at their next poll. The host also [drains](Policy::drain) every target.
    pub fn drain(&mut self) {
        self.retries.drain();
    }

    /// Sets the targets, in their listed order. Those that stay keep their state, and calls in flight go on.
    pub fn set_targets(&mut self, targets: impl IntoIterator<Item = TargetId>) {
        let mut known: ByTarget<Health> = self.targets.drain(..).collect();
        self.targets.extend(targets.into_iter().map(|id| (id, known.swap_remove(&id).unwrap_or_default())));
    }

    /// Whether every call stays with the first target. In shadow mode it goes where it would with no fail-over.
    #[inline]
    fn uses_one_target(&self) -> bool {
        self.targets.len() == 1 || self.settings().is_shadow()
    }

    #[inline]
    fn health(&self, target: TargetId) -> Option<&Health> {
        self.targets.iter().find(|(id, _)| *id == target).map(|(_, health)| health)
    }

    #[inline]
    fn health_mut(&mut self, target: TargetId) -> Option<&mut Health> {
        self.targets.iter_mut().find(|(id, _)| *id == target).map(|(_, health)| health)
    }

    #[inline]
    fn is_well(&self, target: TargetId) -> bool {
        self.health(target).is_some_and(Health::is_well)
    }

    fn is_last_resort(&self, target: TargetId, may_probe: bool, now: Nanos) -> bool {
        !self.health(target).is_some_and(|health| health.is_well() || (may_probe && health.wants_probe(now)))
    }

    /// The best of the targets that `is_open`. Only a call's first attempt probes, since a later one must serve.
    fn choose(
        &mut self,
        is_open: impl Fn(TargetId) -> bool,
        may_probe: bool,
        now: Nanos,
    ) -> Option<TargetId> {
        let open = self.targets.iter().filter(|(id, _)| is_open(*id));
        let wants_probe = |health: &Health| may_probe && health.wants_probe(now);
        let preferred = match self.rules.order {
            _ if self.uses_one_target() => None,
            TargetOrder::Listed => open.clone().find(|(_, health)| health.is_well() || wants_probe(health)),
            TargetOrder::Fastest => open.clone().find(|(_, health)| wants_probe(health)).or_else(|| {
                let well = open.clone().filter(|(_, health)| health.is_well());
                let count = well.clone().count() as u64;
                let (_, rng) = self.retries.settings_and_rng();
                let first = rng.between(0, count.saturating_sub(1));
                let second = (first + rng.between(1, count.saturating_sub(1))) % count.max(1);
                let picks = [well.clone().nth(first as usize)?, well.clone().nth(second as usize)?];
                picks.into_iter().min_by(|a, b| a.1.load(now).total_cmp(&b.1.load(now)))
            }),
        };
        preferred.or_else(|| open.clone().next()).map(|(id, _)| *id)
    }

    /// When an answer of this target is slow; `None` until its usual latency is known. It is never slow while the
    /// best of the others would not be much quicker.
    fn slow_after(&self, target: TargetId) -> Option<Nanos> {
        let usual = self.health(target)?.usual()?;
        Some(Health::slow_after(usual).max(self.best_usual_besides(target).unwrap_or_default().times(2)))
    }

    fn best_usual_besides(&self, target: TargetId) -> Option<Nanos> {
        let others = self.targets.iter().filter(|(id, _)| *id != target);
        others.filter_map(|(_, health)| health.usual()).min()
    }

    /// Whether this outcome is one of `onStatuses`. A classifier's verdict comes first.
    fn is_targets_own_failure(&self, outcome: &Outcome<'_>) -> bool {
        let is_listed = |status| self.rules.on_statuses.iter().any(|listed| listed.matches(status));
        !self.uses_one_target() && outcome.verdict.is_none() && outcome.status.is_some_and(is_listed)
    }

    /// The outcome as its target's policy should see it.
    fn rejudged<'a>(&self, outcome: &Outcome<'a>) -> Outcome<'a> {
        if !self.is_targets_own_failure(outcome) {
            return *outcome;
        }
        // A refused key or an unpaid bill stops a request before it is executed.
        let unexecuted = outcome.unexecuted || matches!(outcome.status, Some(401 | 402));
        Outcome { verdict: Some(Verdict::Failure), unexecuted, ..*outcome }
    }

    /// What an attempt that ended after `duration` showed of its target.
    fn finding(&self, target: TargetId, outcome: &Outcome<'_>, verdict: Verdict, duration: Nanos) -> Finding {
        let asks_to_wait = verdict != Verdict::Success && outcome.hints.retry_after.is_some();
        if asks_to_wait || outcome.status == Some(429) || self.is_targets_own_failure(outcome) {
            return Finding::TurnedAway(outcome.hints.retry_after);
        }
        match verdict {
            Verdict::Success if self.slow_after(target).is_some_and(|limit| duration > limit) => {
                Finding::Slow(duration)
            }
            Verdict::Success => Finding::Quick(duration),
            Verdict::Failure => Finding::Failed,
            Verdict::Ignored => Finding::Nothing,
        }
    }
}
