//! The rate limiter and the cost limiter.
//!
//! Permits are taken at the moment that an attempt starts, never before. A call that waits is only counted, so
//! that later calls stay behind it. Thus a caller who leaves has nothing to give back, and no wait can make a
//! period start more than its limit.
//!
//! There are three layers:
//!
//! - A [`Window`] knows which permits of one limit are in use: in `fixed` periods, in a sliding `log`, or as a `share`
//!   of a fleet's limit, which measures its `demand`.
//! - This file works out a call's *turn*: when there is room for it behind the calls that are `waiting`, and beside
//!   the permits that are kept for calls of `high_priority`.
//! - `admission` starts, delays or refuses a call by its turn, and `part` joins that to the policy.

mod admission;
mod demand;
mod fixed;
mod high_priority;
mod log;
mod part;
mod share;
mod waiting;
mod window;

use std::ops::{Index, IndexMut};

pub(crate) use admission::Claim;
use high_priority::HighPriorityDemand;
pub(crate) use share::{Allowance, Usage};
pub(crate) use waiting::Waiter;
use waiting::Waiting;
use window::Window;

use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::settings::{LimitKind, RateLimiter, Settings};

/// What a call takes of each limiter: its permits and its cost.
type Amounts = [u32; 2];

impl<T> Index<LimitKind> for [T; 2] {
    type Output = T;

    #[inline]
    fn index(&self, kind: LimitKind) -> &T {
        &self[kind as usize]
    }
}

impl<T> IndexMut<LimitKind> for [T; 2] {
    #[inline]
    fn index_mut(&mut self, kind: LimitKind) -> &mut T {
        &mut self[kind as usize]
    }
}

/// Whether a call may take more than the limit, by waiting out several periods, as it may in Resilience4j.
fn can_span_periods(kind: LimitKind, settings: &RateLimiter) -> bool {
    kind == LimitKind::Rate && !settings.is_sliding()
}

/// How much of a period's `capacity` the calls of this priority leave to others.
fn kept_from(priority: Priority, capacity: u64) -> u64 {
    capacity - u64::from(priority.usable(capacity as u32))
}

/// Both limiters are one part, because an attempt must have room in both at the same moment.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Limiters {
    windows: [Window; 2],
    /// `waiting` and `high_priority` exist only under overload, so that a policy which is one of a million stays small.
    waiting: Option<Box<Waiting>>,
    high_priority: Option<Box<HighPriorityDemand>>,
    /// Whether a call of low priority has come. From then on, the fast path leaves out the permits that it may not take.
    #[serde(skip)]
    has_low_calls: bool,
}

impl Limiters {
    /// When one limiter will have room for `amount`, after the amount that the calls `ahead` wait for.
    #[inline]
    fn turn(
        &self,
        kind: LimitKind,
        settings: &RateLimiter,
        amount: u32,
        ahead: u64,
        priority: Priority,
        now: Nanos,
    ) -> Nanos {
        let window = &self.windows[kind];
        let amount = u64::from(amount);
        if amount == 0 {
            return now;
        }
        if let Some(share) = window.share()
            && share.is_too_small_for(settings, amount)
        {
            return share.saved_up_at(settings, ahead + amount, now);
        }
        if priority != Priority::Low && self.high_priority.is_none() {
            return window.available_at(settings, ahead + amount, now);
        }

        let capacity = window.capacity(settings);
        let mut kept = kept_from(priority, capacity);
        if kept > 0 && amount + kept > capacity {
            return Nanos::NEVER;
        }
        if let Some(demand) = &self.high_priority
            && priority != Priority::High
        {
            let expected = window.reserve_for(settings, |span| demand.expected(kind, span, now), now);
            kept = kept.max(expected.min(capacity.saturating_sub(amount)));
        }
        // The permits that are kept back are missing from every period that the wait spans.
        let periods = (ahead + amount).div_ceil((capacity - kept).max(1));
        window.available_at(settings, (ahead + amount).saturating_add(kept.saturating_mul(periods)), now)
    }

    /// When every limiter will have room for a waiter that is the first of its rank.
    pub fn turn_of(&self, waiter: &Waiter, settings: &Settings, now: Nanos) -> Nanos {
        let turns = settings.limiters().map(|(kind, settings)| {
            let ahead = self.waiting.as_ref().map_or(0, |waiting| waiting.before_rank(kind, waiter.rank));
            let amount = waiter.amounts[kind];
            // A reload can lower a limit below what a waiter wants.
            if amount > settings.limit_for_period && !can_span_periods(kind, settings) {
                return Nanos::NEVER;
            }
            self.turn(kind, settings, amount.min(settings.limit_for_period), ahead, waiter.priority, now)
        });
        let earliest = if waiter.spans_periods { waiter.due_at.max(now) } else { now };
        turns.fold(earliest, Nanos::max)
    }

    /// What the calls that wait want of one limiter.
    fn wanted(&self, kind: LimitKind) -> u64 {
        self.waiting.as_ref().map_or(0, |waiting| waiting.total(kind))
    }

    /// What is left of one limit; negative if calls wait for more than that.
    fn balance(&self, kind: LimitKind, settings: &RateLimiter) -> i64 {
        self.windows[kind].balance(settings).saturating_sub_unsigned(self.wanted(kind))
    }

    /// Corrects what an attempt that started at `sent_at` was `charged`. More is charged to the present, since
    /// the period of a long attempt may be over.
    pub fn settle_cost(
        &mut self,
        settings: &RateLimiter,
        charged: u32,
        actual: u32,
        sent_at: Nanos,
        now: Nanos,
    ) {
        let window = &mut self.windows[LimitKind::Cost];
        window.catch_up(settings, now);
        if actual > charged {
            window.take(settings, (actual - charged).into(), now);
        } else {
            window.give_back(settings, (charged - actual).into(), sent_at, now);
        }
        if let Some(share) = window.share_mut() {
            share.demand.correct(charged, actual);
        }
    }

    /// From `now` on, admits only a share of one limit, and gives what there is to report of it.
    pub fn share_limit(
        &mut self,
        kind: LimitKind,
        settings: &RateLimiter,
        allowance: Allowance,
        fleet_time: Option<Nanos>,
        now: Nanos,
    ) -> Option<Usage<'_>> {
        let wanted = self.wanted(kind);
        let window = &mut self.windows[kind];
        window.set_allowance(settings, allowance, fleet_time, now);
        Some(window.share_mut()?.usage(settings, wanted, now))
    }
}
