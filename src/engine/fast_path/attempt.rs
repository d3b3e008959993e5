//! A first attempt that the policy has not heard of yet.

use crate::base::event::Event;
use crate::base::time::Nanos;
use crate::engine::attempt::{Assessment, StartedAttempt};
use crate::engine::call::{Attempt, Body, Call, CallOptions};
use crate::engine::history::History;
use crate::engine::permit::{Ask, Permit};
use crate::http::Resend;
use crate::parts::Admission;
use crate::parts::part::FastGrant;
use crate::settings::Settings;

/// A first attempt that began on the fast path. Unless its success is absorbed, it goes on as a [`Call`].
#[derive(Clone, Copy, Debug)]
pub struct FastAttempt {
    pub(super) granted: FastGrant,
    pub(super) started: Nanos,
    pub(super) deadline: Nanos,
    pub(super) expires_at: Nanos,
    /// Earlier than `expires_at` for a hedge or a look at a slow attempt. Once there is a `body`, the end of its idle time.
    pub(super) wake_at: Nanos,
    /// These two are of the settings that the attempt began under, which a reload may have replaced.
    pub(super) full_time: Nanos,
    pub(super) hedge_delay: Nanos,
    pub(super) answered_after: Nanos,
    /// What follows the answer, once there is one.
    pub(super) body: Option<Body>,
    pub(super) resend: Resend,
}

impl FastAttempt {
    /// The attempt to start.
    #[inline]
    pub fn attempt(&self) -> Attempt {
        Attempt { number: 1, expires_at: self.expires_at }
    }

    /// As [`Call::is_write`].
    #[inline]
    pub fn is_write(&self) -> bool {
        self.resend == Resend::IfUnsent
    }

    /// When to turn it into a [`Call`] and poll that, if the attempt or its body has not ended.
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        self.wake_at
    }

    /// The event of a success that was absorbed.
    #[inline]
    pub fn event(duration: Nanos) -> Event {
        Event::Success { attempts: 1, duration }
    }

    /// The call whose running attempt this is. Through a reload, it keeps the time limits that it began with,
    /// and whether it may be sent again.
    pub fn into_call(self, settings: &Settings, options: &CallOptions) -> Call {
        let timeout = self.started.span_to(self.expires_at);
        let history = self.history(settings, options);
        let mut call =
            Call::of_fast_path(history, self.started(settings), timeout, self.hedge_delay, settings);
        call.look_no_later_than(self.wake_at);
        if let Some(body) = self.body {
            let answered_at = self.started + self.answered_after;
            let answer = Assessment::success(self.answered_after);
            call.begin_reading(body, Some(answer), self.wake_at - answered_at, answered_at);
        }
        call
    }

    /// The permit that [`Policy::acquire`](crate::Policy::acquire) would have given for `ask`, which is no retry.
    pub fn into_permit(self, settings: &Settings, ask: &Ask) -> Permit {
        let mut history = self.history(settings, &ask.options());
        history.attempts = 1;
        Permit { attempt: Some(self.started(settings)), history }
    }

    fn history(&self, settings: &Settings, options: &CallOptions) -> History {
        let mut history = History::new(settings, options, self.started);
        history.deadline = self.deadline;
        history.resend = self.resend;
        history
    }

    fn started(&self, settings: &Settings) -> StartedAttempt {
        let total = self.started.span_to(self.deadline);
        let mut attempt =
            StartedAttempt::new(Admission::of_fast_path(self.granted), self.started, total, settings);
        attempt.full_time = self.full_time;
        attempt
    }
}
