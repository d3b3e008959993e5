//! Which policy goes when the registry is full.
//!
//! This is the CLOCK algorithm with a queue for each rank, so that choosing costs the same at any size.

use std::collections::VecDeque;

use super::{Entry, Member};
use crate::base::counters::{Counter, Counters};
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;

/// A breaker that nobody has asked for in this long guards nothing, though no call has come to close it.
const ABANDONED_AFTER: Nanos = Nanos::from_secs(3_600);
/// How many policies of a rank are looked at again, for one that has calmed down, before any of them goes.
const SECOND_LOOKS: usize = 16;

/// How much would be lost with a policy, least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Idle,
    /// Someone holds it, it has seen failures, or it has given out some of this period's permits.
    InUse,
    /// It is open, busy or rate-limited.
    Guarding,
    /// An operator put it in its state.
    Forced,
}

pub(super) struct Finding {
    rank: Rank,
    was_used: bool,
}

impl<H: Member> Entry<H> {
    pub(super) fn examine(&mut self, now: Nanos) -> Finding {
        let activity = self.member.with_policy(|policy| activity(policy.counters()));
        let was_called = std::mem::replace(&mut self.activity, activity) != activity;
        let was_used = std::mem::take(self.is_used.get_mut()) || was_called;
        if was_used {
            self.used_at = now;
        }
        let is_held = self.member.is_held();
        let is_abandoned = !is_held && now - self.used_at > ABANDONED_AFTER;
        let rank = self.member.with_policy(|policy| policy.rank(is_abandoned, now));
        Finding { rank: rank.max(if is_held { Rank::InUse } else { Rank::Idle }), was_used }
    }
}

fn activity(counters: &Counters) -> u64 {
    use Counter::*;
    [
        SuccessfulAttempts,
        FailedAttempts,
        IgnoredAttempts,
        RefusedByBreaker,
        RefusedByBulkhead,
        RefusedByRateLimiter,
    ]
    .into_iter()
    .fold(0, |sum, counter| sum.wrapping_add(counters[counter]))
}

impl Policy {
    fn rank(&mut self, is_abandoned: bool, now: Nanos) -> Rank {
        let readings = self.snapshot(now);
        let settings = self.settings().clone();
        let breaker = settings.circuit_breaker.as_ref();
        let (state, initial) =
            (readings.state, breaker.map_or(State::Closed, |breaker| breaker.initial_state));
        let is_forced = |state| matches!(state, State::ForcedOpen | State::Disabled | State::MetricsOnly);
        // A state that the settings force comes back with a new policy. Keeping those would lift the bound.
        if state != initial && (is_forced(state) || is_forced(initial)) {
            return Rank::Forced;
        }

        let refuses_until = self.with_breaker(|breaker, cx| breaker.refuses_until(cx.settings)).flatten();
        let is_tripped = matches!(state, State::Open | State::HalfOpen)
            && (!is_abandoned || refuses_until.is_some_and(|until| until >= now));
        let is_limited = readings.available_permissions.is_some_and(|permits| permits <= 0)
            || self.with_server_pause(|pause, _| pause.holds_until(now)).flatten().is_some();
        let full_permits = settings.rate_limiter.as_ref().map(|limiter| limiter.limit_for_period.into());
        if is_tripped || is_limited || readings.concurrent_calls > 0 || readings.queued_calls > 0 {
            Rank::Guarding
        } else if readings.available_permissions != full_permits
            || (readings.failed_calls > 0 && !is_abandoned)
        {
            Rank::InUse
        } else {
            Rank::Idle
        }
    }
}

type Examine<'a> = &'a mut dyn FnMut(usize) -> Finding;

/// The evictable entries, by the rank that each had when it was last examined.
#[derive(Debug, Default)]
pub(super) struct Queues([VecDeque<usize>; Rank::Forced as usize + 1]);

impl Queues {
    pub fn len(&self) -> usize {
        self.0.iter().map(VecDeque::len).sum()
    }

    pub fn add(&mut self, entry: usize) {
        self.0[Rank::Idle as usize].push_back(entry);
    }

    pub fn remove(&mut self, entry: usize) {
        for queue in &mut self.0 {
            if let Some(at) = queue.iter().position(|other| *other == entry) {
                queue.remove(at);
            }
        }
    }

    /// Removes the entry that is best evicted; `None` if all are forced.
    pub fn take_victim(&mut self, examine: Examine<'_>) -> Option<usize> {
        self.look_again(1, examine);
        self.take_from(Rank::Idle, examine).or_else(|| {
            self.look_again(SECOND_LOOKS, examine);
            [Rank::Idle, Rank::InUse, Rank::Guarding]
                .into_iter()
                .find_map(|rank| self.take_from(rank, examine))
        })
    }

    /// Ranks change unseen, so the longest unexamined of the higher ones are sorted anew.
    fn look_again(&mut self, count: usize, examine: Examine<'_>) {
        for rank in [Rank::InUse, Rank::Guarding, Rank::Forced] {
            for _ in 0..count.min(self.0[rank as usize].len()) {
                if let Some(entry) = self.0[rank as usize].pop_front() {
                    self.0[examine(entry).rank as usize].push_back(entry);
                }
            }
        }
    }

    /// A used entry gets a second chance, but only one: other threads may be using it all the while.
    fn take_from(&mut self, rank: Rank, examine: Examine<'_>) -> Option<usize> {
        let mut chances = self.0[rank as usize].len();
        loop {
            let entry = self.0[rank as usize].pop_front()?;
            let finding = examine(entry);
            if finding.rank <= rank && (!finding.was_used || chances == 0) {
                return Some(entry);
            }
            chances = chances.saturating_sub(1);
            self.0[finding.rank.max(rank) as usize].push_back(entry);
        }
    }
}
