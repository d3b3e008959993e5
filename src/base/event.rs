//! What a policy tells its listeners and its log.

use std::collections::VecDeque;

use crate::base::failure::{ErrorCode, Failure, Reason, Refusal};
use crate::base::intervention::Intervention;
use crate::base::state::State;
use crate::base::text::OneLine;
use crate::base::time::Nanos;
use crate::base::words::words;

/// Something that happened in a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The breaker moved.
    StateChange {
        /// The state that it left.
        from: State,
        /// The state that it entered.
        to: State,
    },
    /// An attempt failed, and another will follow.
    Retry {
        /// The number of the failed attempt, from 1.
        attempt: u32,
        /// The wait before the next.
        delay: Nanos,
    },
    /// A call was refused.
    Rejected(Refusal),
    /// An attempt timed out, or the deadline passed while the call waited.
    Timeout {
        /// The number of the attempt; 0 if none was running.
        attempt: u32,
        /// How long the attempt had run, or else the call.
        after: Nanos,
    },
    /// A call was served.
    Success {
        /// The attempts made.
        attempts: u32,
        /// The whole call, waits included.
        duration: Nanos,
    },
    /// A call failed or timed out. A refusal is [`Event::Rejected`] instead.
    Failure {
        /// How.
        failure: Failure,
        /// The whole call, waits included.
        duration: Nanos,
    },
    /// A fallback is taking a failed call's place.
    Fallback(ErrorCode),
    /// A second attempt is starting beside a slow one.
    Hedge {
        /// Its number.
        attempt: u32,
    },
    /// In shadow mode, the policy would have stepped in.
    Shadow {
        /// What it would have done.
        action: ShadowAction,
        /// The refusal, or the failure that it would have retried.
        code: ErrorCode,
    },
    /// Something that an operator should know of.
    Warning(Warning),
    /// A self-tuning policy begins to turn calls away. Its topic is [`Topic::Warning`].
    Intervention(Intervention),
}

/// Something that an operator should know of, as a phrase for the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warning(pub &'static str);

words! {
    /// What a policy in shadow mode would have done.
    ShadowAction {
        /// Refused the call.
        Reject = "reject",
        /// Timed it out.
        Timeout = "timeout",
        /// Sent it again.
        Retry = "retry",
    }
}

words! {
    /// The name of a kind of [`Event`].
    Topic {
        /// See [`Event::StateChange`].
        StateChange = "stateChange",
        /// See [`Event::Retry`].
        Retry = "retry",
        /// See [`Event::Rejected`].
        Rejected = "rejected",
        /// See [`Event::Timeout`].
        Timeout = "timeout",
        /// See [`Event::Success`].
        Success = "success",
        /// See [`Event::Failure`].
        Failure = "failure",
        /// See [`Event::Fallback`].
        Fallback = "fallback",
        /// See [`Event::Hedge`].
        Hedge = "hedge",
        /// See [`Event::Shadow`].
        Shadow = "shadow",
        /// See [`Event::Warning`].
        Warning = "warning",
    }
}

impl Topic {
    /// The topics that have a [`LogLine`].
    pub const LOGGED: &'static [Self] =
        &[Self::StateChange, Self::Retry, Self::Timeout, Self::Failure, Self::Warning];
}

words! {
    /// How much a log line matters. The words are the methods of a console.
    Level {
        /// Good news.
        Info = "info",
        /// Trouble that the policy is handling.
        Warn = "warn",
        /// Trouble that reaches callers.
        Error = "error",
    }
}

/// A line for the host's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    /// How much it matters.
    pub level: Level,
    /// One line, whatever the policy's name and the cause hold.
    pub text: String,
}

impl Event {
    /// The kind of this event.
    #[inline]
    pub const fn topic(&self) -> Topic {
        match self {
            Self::StateChange { .. } => Topic::StateChange,
            Self::Retry { .. } => Topic::Retry,
            Self::Rejected(_) => Topic::Rejected,
            Self::Timeout { .. } => Topic::Timeout,
            Self::Success { .. } => Topic::Success,
            Self::Failure { .. } => Topic::Failure,
            Self::Fallback(_) => Topic::Fallback,
            Self::Hedge { .. } => Topic::Hedge,
            Self::Shadow { .. } => Topic::Shadow,
            Self::Warning(_) | Self::Intervention(_) => Topic::Warning,
        }
    }

    /// How much its log line matters, if it has one. Refusals have none: an open breaker would flood the log.
    #[inline]
    pub fn level(&self) -> Option<Level> {
        match self {
            Self::StateChange { to: State::Closed, .. } => Some(Level::Info),
            Self::StateChange { .. } | Self::Retry { .. } | Self::Warning(_) | Self::Intervention(_) => {
                Some(Level::Warn)
            }
            Self::Timeout { .. } => Some(Level::Error),
            // Retrying gave up. A timeout that ends a call by itself has had its line.
            Self::Failure { failure, .. } => (!matches!(
                failure.reason,
                Reason::NotRetryable | Reason::DeadlinePassed | Reason::BodyFailed
            ))
            .then_some(Level::Error),
            _ => None,
        }
    }

    /// The line to log, if any. `cause` describes the call's last error or status, and may be empty.
    pub fn log_line(&self, policy: &str, cause: &str) -> Option<LogLine> {
        Some(LogLine { level: self.level()?, text: self.message(policy, cause) })
    }

    /// One line that says what happened, whatever the policy's name and the cause hold.
    pub fn message(&self, policy: &str, cause: &str) -> String {
        let (what, cause) = match *self {
            Self::StateChange { from, to } => (format!("circuit breaker went from {from} to {to}"), ""),
            Self::Retry { attempt, delay } => {
                (format!("attempt {attempt} failed, retry in {}", rounded(delay)), cause)
            }
            Self::Rejected(refusal) => (format!("a call was refused with {}", refusal.code), ""),
            Self::Timeout { attempt: 0, after: Nanos::ZERO } => {
                ("the deadline had passed before the call began".to_owned(), "")
            }
            Self::Timeout { attempt: 0, after } => {
                (format!("timed out after waiting {}", rounded(after)), "")
            }
            Self::Timeout { attempt, after } => {
                (format!("attempt {attempt} timed out after {}", rounded(after)), "")
            }
            Self::Success { attempts, .. } => (format!("attempt {attempts} succeeded"), ""),
            Self::Failure { failure, .. } => (failure.to_string(), cause),
            Self::Fallback(code) => (format!("a fallback runs after {code}"), cause),
            Self::Hedge { attempt } => (format!("attempt {attempt} starts as a hedge"), ""),
            Self::Shadow { action, code } => (format!("shadow mode held back a {action} ({code})"), ""),
            Self::Intervention(reason) => (reason.to_string(), ""),
            Self::Warning(Warning(text)) => (text.to_owned(), ""),
        };
        let line = format!("{}: {what}", OneLine(policy));
        if cause.is_empty() { line } else { format!("{line} ({})", OneLine(cause)) }
    }
}

/// A span for a log, where parts of a millisecond are noise.
fn rounded(span: Nanos) -> Nanos {
    if span.as_millis() == 0 { span } else { Nanos::from_millis(span.as_millis()) }
}

/// Events that wait for the host. Those that nobody asked for are never stored, except for warnings, which
/// can arise before the host has had a chance to ask.
#[derive(Clone, Debug, Default)]
pub(crate) struct Events {
    wanted: u16,
    pub pending: VecDeque<Event>,
}

impl Events {
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = Topic>) {
        self.wanted = topics.into_iter().fold(0, |wanted, topic| wanted | 1 << topic as u16);
    }

    #[inline]
    pub fn wants(&self, topic: Topic) -> bool {
        self.wanted & 1 << topic as u16 != 0
    }

    /// Unlike other warnings these recur, so they are not stored for a host that never asks.
    pub fn push_intervention(&mut self, reason: Intervention) {
        if self.wants(Topic::Warning) {
            self.pending.push_back(Event::Intervention(reason));
        }
    }

    #[inline]
    pub fn push(&mut self, event: Event) {
        if self.wants(event.topic()) || event.topic() == Topic::Warning {
            self.pending.push_back(event);
        }
    }
}
