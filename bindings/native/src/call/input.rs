//! The inputs that a call takes, which are the same with and without a fail-over.

use tripline::host::{Body, BodyWait, Call, Failover, FailoverCall, Step, Targets, TimedOutSlot, Upload};
use tripline::{Nanos, Outcome};

use crate::failover::TargetPolicies;

/// A call in the core, with what it needs for inputs at one moment. The policy's lock is held.
pub(crate) enum Input<'a, 't> {
    Own {
        call: &'a mut Call,
        core: &'a mut tripline::Policy,
        now: Nanos,
    },
    Routed {
        call: &'a mut FailoverCall,
        failover: &'a mut Failover,
        targets: &'a mut TargetPolicies<'t>,
        now: Nanos,
    },
}

impl Input<'_, '_> {
    #[inline]
    pub fn poll(&mut self) -> Step {
        match self {
            Self::Own { call, core, now } => call.poll(core, *now),
            Self::Routed { call, failover, targets, now } => call.poll(failover, *targets, *now),
        }
    }

    /// Reports an attempt's result, or the end of its body. `body` is what follows the result, if anything does.
    #[inline]
    pub fn report(&mut self, attempt: u32, outcome: &Outcome<'_>, body: Option<Body>) -> Step {
        match self {
            Self::Own { call, core, now } => match body {
                Some(body) => call.answer(core, attempt, outcome, body, *now),
                None => call.finish(core, attempt, outcome, *now),
            },
            Self::Routed { call, failover, targets, now } => {
                call.report(failover, *targets, attempt, outcome, body, *now)
            }
        }
    }

    pub fn cancel(&mut self) {
        match self {
            Self::Own { call, core, now } => call.cancel(core, *now),
            Self::Routed { call, failover, targets, now } => call.cancel(failover, *targets, *now),
        }
    }

    /// Frees the slot of the attempt that the last step timed out.
    pub fn release(&mut self, slot: TimedOutSlot) {
        match self {
            Self::Own { core, .. } => core.release(slot),
            Self::Routed { call, targets, .. } => {
                targets.with_policy(call.target(), |core| core.release(slot))
            }
        }
    }

    /// Only the latest attempt can have a streamed body, since that is sent once.
    #[inline]
    pub fn note_upload(&mut self, upload: Upload) {
        match self {
            Self::Own { call, .. } => call.note_upload(call.attempts(), upload),
            Self::Routed { call, .. } => call.note_upload(call.attempts(), upload),
        }
    }

    pub fn note_write(&mut self) {
        match self {
            Self::Own { call, .. } => call.note_write(),
            Self::Routed { call, .. } => call.note_write(),
        }
    }

    #[inline]
    pub fn note_body(&mut self, wait: BodyWait) {
        match self {
            Self::Own { call, .. } => call.note_body(wait),
            Self::Routed { call, .. } => call.note_body(wait),
        }
    }
}
