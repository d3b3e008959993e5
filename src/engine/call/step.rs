//! What a host passes to a [`Call`](super::Call), and what it is told to do.

use crate::base::failure::Failure;
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::http::Resend;
use crate::parts::bulkhead::TimedOutSlot;

/// What the caller says about one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallOptions {
    /// Whether it may be sent again: [`Settings::resend`](crate::Settings::resend) decides. `None` stands
    /// for a function about which nothing is known.
    pub resend: Option<Resend>,
    /// The time that the call has in all, in place of the policy's `totalDuration`.
    pub total_duration: Option<Nanos>,
    /// The caller's own deadline, on the host's monotonic clock. The earlier of it and the policy's counts.
    pub deadline: Nanos,
    /// How many of the rate limiter's permits each attempt uses.
    pub permits: u32,
    /// How much of the cost limiter's limit each attempt is expected to use.
    pub cost: u32,
    /// How much the call matters when there is not room for all.
    pub priority: Priority,
    /// A lower limit on attempts than the policy's, hedges included.
    pub max_attempts: Option<u32>,
}

impl Default for CallOptions {
    #[inline]
    fn default() -> Self {
        Self {
            resend: None,
            total_duration: None,
            deadline: Nanos::NEVER,
            permits: 1,
            cost: 1,
            priority: Priority::Normal,
            max_attempts: None,
        }
    }
}

impl CallOptions {
    /// When the time is up for a call that begins at `now`, under a policy that gives it `total`.
    #[inline(always)]
    pub(crate) fn ends_at(&self, total: Nanos, now: Nanos) -> Nanos {
        self.deadline.min(now + self.total_duration.unwrap_or(total))
    }
}

/// An attempt to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// Its number, from 1. The host never sees the attempts in whose place `chaos` injects a fault.
    pub number: u32,
    /// When its timeout or the call's deadline ends it; [`Nanos::NEVER`] if neither does.
    pub expires_at: Nanos,
}

/// What the host does next. Except after `End`, it then polls the call at
/// [`wake_at`](super::Call::wake_at), unless it has another input sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// Start this attempt, and report its outcome to [`finish`](super::Call::finish) or
    /// [`answer`](super::Call::answer). One that is already running goes on: this is its hedge.
    Start(Attempt),
    /// An attempt is running, or its body is being read; keep waiting. Any result just reported is discarded.
    Wait,
    /// No attempt is running; sleep. Any result just reported is discarded.
    Sleep,
    /// As `Sleep`, and the [`Driver`](crate::host::Driver) may wake the call sooner, with a bulkhead slot.
    Queue,
    /// Stop waiting for this attempt, then poll again at once.
    TimedOut {
        /// Its number.
        attempt: u32,
        /// Whether to tell its work to stop.
        abort: bool,
        /// The bulkhead slot that its work keeps until it has really ended.
        slot: Option<TimedOutSlot>,
    },
    /// For the caller, this is as `End`. But the response that was just [answered](super::Call::answer) has a
    /// body, and the call goes on until that is finished. Cancel any other attempt that still runs.
    Answered(Ending),
    /// The call is over and holds nothing. Cancel any attempt that still runs.
    ///
    /// After `Answered` it concerns only the body: `Failed` with a `TIMEOUT` is a stall, for which the reader
    /// gets that error. No fallback runs then.
    End(Ending),
}

/// How a call ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Give the caller the result just reported, be it a value or an error of the caller's own making.
    Served,
    /// Run the fallback, or report the failure.
    Failed(Failure),
    /// Give the caller its own reason for cancelling.
    Cancelled,
}
