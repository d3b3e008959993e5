//! Failures that are too few to close a lane, so that other calls need not stop for them.

use std::ops::Deref;

use super::{Lane, Usage};
use crate::base::counters::Counter;
use crate::base::failure::Failure;
use crate::base::outcome::{Kind, Outcome, Verdict};
use crate::base::time::Nanos;
use crate::engine::classify::Judgement;
use crate::engine::policy::Policy;
use crate::http::Hints;
use crate::parts::breaker::Mark;
use crate::settings::Settings;

impl Outcome<'_> {
    /// How a first attempt's call ends, if this is a failure that is not retried and tells the policy nothing
    /// more. Within the policy's [`tolerance`](Policy::tolerance), the terms [absorb](super::Terms::absorbs) it too.
    pub fn routine_failure<S: Deref<Target = Settings>>(
        &self,
        settings: impl FnOnce() -> S,
    ) -> Option<Failure> {
        let is_routine = self.kind != Kind::Deadline
            && self.hints == Hints::NONE
            && settings().judge(self)
                == Judgement {
                    verdict: Verdict::Failure,
                    retryable: false,
                    unserved: true,
                    may_have_executed: true,
                };
        is_routine.then(|| self.sole_failure())
    }
}

impl Policy {
    /// Whether `lane` still holds after one call's next input: its `outcome`, or with `None` a poll.
    ///
    /// If so, calls can go on using the lane meanwhile. The host first reports their [`Usage`] so far, with
    /// all of the lane's slots as taken.
    pub fn keeps_lane(&self, lane: &Lane, outcome: Option<&Outcome<'_>>, now: Nanos) -> bool {
        /// An attempt and its hedge.
        const MOST_RESULTS: u32 = 2;
        let spares_limits = match outcome {
            Some(outcome) => outcome.hints == Hints::NONE,
            None => lane.slots.is_none() && lane.permits.is_none(),
        };
        let breaker = self.settings.circuit_breaker.as_ref();
        now < lane.until
            && spares_limits
            && breaker.is_none_or(|breaker| self.parts.breaker.withstands(MOST_RESULTS, breaker))
    }

    /// How many [routine failures](Outcome::routine_failure) a lane that opens now can take, in whatever order
    /// among its successes. It is 0 with a retry part, whose failures need the policy anyway.
    pub fn tolerance(&self) -> u32 {
        if self.settings.retry.is_some() {
            return 0;
        }
        let breaker = self.settings.circuit_breaker.as_ref();
        let withstands =
            |failures| breaker.is_none_or(|breaker| self.parts.breaker.withstands(failures, breaker));
        (0..7).rev().fold(0, |most, bit| if withstands(most | 1 << bit) { most | 1 << bit } else { most })
    }

    /// Takes a routine failure, after the `successes` that came since the last one. The rest of the lane's
    /// [`Usage`] follows the last.
    pub fn absorb_failure(&mut self, successes: u64, duration: Nanos) {
        let ticket = self.parts.breaker.ticket();
        self.absorb_usage(ticket.generation, Usage { successes, ..Usage::default() });
        self.with_breaker(|breaker, cx| breaker.record(ticket, Mark { failed: true, slow: false }, cx));
        self.counters.count_attempt(Verdict::Failure, duration);
        self.counters.add(Counter::FailedWithoutRetry, 1);
        self.counters.durations.observe(duration);
    }
}
