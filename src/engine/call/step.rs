//! What a host passes to a [`Call`](super::Call), and what it is told to do.

use crate::base::failure::Failure;
use crate::base::time::Nanos;
use crate::http::Resend;
use crate::parts::bulkhead::Lingering;

/// What the caller says about one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallOptions {
    /// Whether it may be sent again: [`Settings::resend`](crate::Settings::resend) decides. `None` stands
    /// for a function about which nothing is known.
    pub resend: Option<Resend>,
    /// A deadline in place of the policy's `totalDuration`.
    pub total_duration: Option<Nanos>,
    /// How many of the rate limiter's permits each attempt uses.
    pub permits: u32,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { resend: None, total_duration: None, permits: 1 }
    }
}

/// An attempt to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// Its number, from 1.
    pub number: u32,
    /// When its timeout or the call's deadline ends it; [`Nanos::NEVER`] if neither does.
    pub expires_at: Nanos,
}

/// What the host does next. Except after `End`, it then polls the call at
/// [`wake_at`](super::Call::wake_at), unless it has another input sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Step {
    /// Start this attempt, and report its outcome to [`finish`](super::Call::finish). One that is
    /// already running goes on: this is its hedge.
    Start(Attempt),
    /// An attempt is running; keep waiting for it. Any result just reported is discarded.
    Wait,
    /// No attempt is running; sleep. Any result just reported is discarded.
    Sleep,
    /// Join the [`Queue`](crate::Queue), or stay in it. On any other step, leave it.
    Queue,
    /// Stop waiting for this attempt, then poll again at once.
    TimedOut {
        /// Its number.
        attempt: u32,
        /// Whether to tell its work to stop.
        abort: bool,
        /// The bulkhead slot that its work keeps until it has really ended.
        lingering: Option<Lingering>,
    },
    /// The call is over and holds nothing. Cancel any attempt that still runs.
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
