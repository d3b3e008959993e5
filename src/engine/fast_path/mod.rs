//! The way around a policy, for hosts to whom touching it costs a lock or a shared write.
//!
//! The policy says which calls it would admit or refuse, and which successes cannot change a decision. The host
//! counts those by itself, and hands the counts over before it next touches the policy.

mod attempt;
mod limits;

use std::ops::Deref;

pub use attempt::FastAttempt;
pub use limits::FastPathLimits;

use crate::base::counters::{Counter, Histogram};
use crate::base::event::Event;
use crate::base::failure::{ErrorCode, Failure, Refusal};
use crate::base::outcome::{Hints, Kind, Outcome};
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::engine::call::CallOptions;
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;
use crate::parts::part::{BatchedCounts, Skip, SkipLimits, saturated};
use crate::settings::Settings;

/// What a host may do without asking, until it next gives the policy an input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FastPath {
    /// Nothing: every call asks the policy.
    #[default]
    Ask,
    /// Begin calls within `limits`, and count them in [`BatchedCounts`] for [`Policy::absorb`].
    Admit {
        /// Which calls begin unasked, and which successes are only counted.
        limits: FastPathLimits,
        /// With a bulkhead, the slots that are free. A call takes one, and an absorbed success returns it.
        slots: Option<u32>,
        /// With a limiter, the permits that are left. A call takes [`FastPathLimits::permits_for`] of them.
        permits: Option<u64>,
    },
    /// Refuse calls, and count them for [`Policy::absorb_refusals`].
    Refuse(FastRefusal),
}

/// A refusal that a host may give without asking: an open breaker's, or that of a limit which is used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastRefusal {
    /// Which part refuses.
    pub code: ErrorCode,
    /// From this time on the policy must be asked.
    pub until: Nanos,
    /// When a call is admitted again; [`Nanos::NEVER`] if that is not known.
    pub opens_at: Nanos,
}

impl FastRefusal {
    /// How a call that begins at `now` ends, or `None` if the policy must be asked. The host gives any listener
    /// its [`event`](Self::event).
    #[inline]
    pub fn refuses(&self, options: &CallOptions, now: Nanos) -> Option<Failure> {
        let is_ordinary = options.permits == 1 && options.cost == 1 && options.priority != Priority::Low;
        let own_deadline = options.ends_at(Nanos::NEVER, now);
        let applies = match self.code {
            ErrorCode::CircuitBreakerOpen => now < own_deadline,
            // A deadline changes how long a call would wait for its turn.
            ErrorCode::RateLimited => {
                let is_normal = options.priority == Priority::Normal;
                is_ordinary && is_normal && options.total_duration.is_none() && own_deadline == Nanos::NEVER
            }
            _ => is_ordinary && now < own_deadline,
        };
        let retry_after = (self.opens_at != Nanos::NEVER).then(|| self.opens_at - now);
        (applies && now < self.until).then_some(Failure::of_error(self.code, 0, retry_after, false))
    }

    /// The event of a call that was refused.
    #[inline]
    pub fn event(&Failure { code, retry_after, .. }: &Failure) -> Event {
        Event::Rejected(Refusal { code, retry_after })
    }
}

impl Outcome<'_> {
    /// Whether this is a success that tells the policy nothing more. A plain value needs no `settings`.
    #[inline(always)]
    pub fn is_routine<S: Deref<Target = Settings>>(&self, settings: impl FnOnce() -> S) -> bool {
        self.kind == Kind::Returned
            && self.hints == Hints::NONE
            && (self.is_plain_success() || settings().judge(self) == Judgement::SUCCESS)
    }
}

impl Policy {
    /// What a host may do from `now` on without asking.
    pub fn fast_path(&mut self, now: Nanos) -> FastPath {
        let now = self.catch_up(now);
        if self.settings().is_shadow() || self.settings().total_duration() == Nanos::ZERO {
            return FastPath::Ask;
        }
        let mut limits = SkipLimits::NONE;
        match self.with_parts(|parts, cx| parts.fast_path(&mut limits, cx)) {
            Skip::Admit => FastPath::Admit {
                limits: FastPathLimits::new(&limits, self.settings()),
                slots: limits.slots,
                permits: limits.permits,
            },
            Skip::Refuse { code, opens_at } if now < opens_at => {
                FastPath::Refuse(FastRefusal { code, until: limits.until.min(opens_at), opens_at })
            }
            Skip::Refuse { .. } | Skip::Ask => FastPath::Ask,
        }
    }

    /// Takes what happened within the limits of this [`epoch`](FastPathLimits::epoch), before any other input.
    ///
    /// It takes no time, so that the counts land in the second and the period for which the limits were given.
    pub fn absorb(&mut self, epoch: u32, counts: BatchedCounts) {
        self.count_calls(saturated(counts.calls));
        self.with_parts(|parts, cx| parts.absorb(epoch, &counts, cx));
        self.counters.add(Counter::SuccessfulAttempts, counts.successes);
        self.counters.add(Counter::SuccessfulWithoutRetry, counts.successes);
    }

    /// Takes the number of calls that a [`FastRefusal`] with this `code` refused, before any other input.
    pub fn absorb_refusals(&mut self, code: ErrorCode, calls: u64) {
        self.count_calls(saturated(calls));
        self.counters.count_refusal(code, calls);
        self.counters.add(Counter::FailedWithoutRetry, calls);
    }

    /// Takes the durations of absorbed successes. Only metrics show them, so they can wait for their reader.
    pub fn absorb_durations(&mut self, successes: &Histogram) {
        self.counters.add(Counter::SuccessfulMicros, successes.total_micros);
        self.counters.durations.merge(successes);
    }

    /// Takes a number of fallbacks that gave a value. They too can wait for the reader of the metrics.
    pub fn absorb_fallbacks(&mut self, successes: u64) {
        self.counters.add(Counter::SuccessfulFallbacks, successes);
    }
}
