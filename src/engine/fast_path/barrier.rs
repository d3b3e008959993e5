//! Refusals that a host may give without asking.

use super::{Lane, Usage};
use crate::base::counters::Counter;
use crate::base::event::Event;
use crate::base::failure::{ErrorCode, Failure, Reason, Refusal};
use crate::base::time::Nanos;
use crate::engine::call::CallOptions;
use crate::engine::policy::Policy;

/// The opposite of a [`Lane`]: the policy's word that a host may refuse every call for one permit without
/// asking, until it next gives the policy an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    /// Which part refuses.
    pub code: ErrorCode,
    /// From this time on the policy must be asked.
    pub until: Nanos,
    /// When a call is admitted again; [`Nanos::NEVER`] if that is not known.
    pub opens_at: Nanos,
}

impl Barrier {
    /// How a call that begins at `now` ends, or `None` if the policy must be asked. The host counts it for
    /// [`Policy::absorb_refusals`], and gives any listener its [`event`](Self::event).
    #[inline]
    pub fn refuses(&self, options: &CallOptions, now: Nanos) -> Option<Failure> {
        // A call's own deadline changes how long it would wait for its turn.
        let is_usual = |total| total > Nanos::ZERO && self.code != ErrorCode::RateLimited;
        (now < self.until && options.total_duration.is_none_or(is_usual)).then(|| Failure {
            code: self.code,
            reason: Reason::Refused,
            attempts: 0,
            retry_after: (self.opens_at != Nanos::NEVER).then(|| self.opens_at - now),
            may_have_executed: false,
            keeps_result: false,
        })
    }

    /// The event of a call that it refused.
    #[inline]
    pub fn event(&Failure { code, retry_after, .. }: &Failure) -> Event {
        Event::Rejected(Refusal { code, retry_after })
    }
}

impl Policy {
    /// The barrier that stands now, if any: an open breaker's, or that of a limit which is used up.
    pub fn barrier(&mut self, now: Nanos) -> Option<Barrier> {
        let now = self.catch_up(now);
        let total = self.settings.time_limiter.as_ref().and_then(|limits| limits.total_duration);
        let breaker = self.settings.circuit_breaker.as_ref();
        let (code, until, opens_at) =
            match breaker.and_then(|breaker| self.parts.breaker.refuses_until(breaker)) {
                Some(opens_at) if self.budget().is_some() => {
                    (ErrorCode::CircuitBreakerOpen, self.parts.budget.catch_up(now), opens_at)
                }
                Some(opens_at) => (ErrorCode::CircuitBreakerOpen, Nanos::NEVER, opens_at),
                None => {
                    let lane = self.lane_with_events(now)?;
                    let (code, opens_at) = self.spent_limit(&lane, total.unwrap_or(Nanos::NEVER), now)?;
                    (code, lane.until, opens_at)
                }
            };
        (now < opens_at && total != Some(Nanos::ZERO)).then(|| Barrier {
            code,
            until: until.min(opens_at),
            opens_at,
        })
    }

    /// The limit that refuses a call of `total` duration and is left unchanged by that, and until when.
    fn spent_limit(&self, lane: &Lane, total: Nanos, now: Nanos) -> Option<(ErrorCode, Nanos)> {
        let Self { settings, parts, .. } = self;
        let Some(limiter) = &settings.rate_limiter else {
            let has_queue = parts.slots.clone().try_enqueue(settings.bulkhead.as_ref()?).is_some();
            return (lane.slots == Some(0) && !has_queue).then_some((ErrorCode::BulkheadFull, Nanos::NEVER));
        };
        // A share of a fleet's limit keeps count of the calls that it refuses.
        if parts.limiter.allowance().is_some() {
            return None;
        }
        let patience = limiter.timeout_duration.min(total - Nanos(1));
        let retry_after = parts.limiter.clone().reserve(limiter, 1, patience, now).err()??;
        Some((ErrorCode::RateLimited, now + retry_after))
    }

    /// Takes the number of calls that `barrier` refused, before any other input.
    pub fn absorb_refusals(&mut self, barrier: &Barrier, calls: u64) {
        self.absorb_usage(0, Usage { calls, ..Usage::default() });
        self.counters.count_refusal(barrier.code, calls);
        self.counters.add(Counter::FailedWithoutRetry, calls);
    }
}
