//! A request that a proxy passes on: a [`Call`], with its bodies and the router's tries.

mod response;
mod tries;

pub use response::Response;
use tries::Tries;
pub use tries::TryVerdict;

use super::replica::{Input, Replica, Transaction};
use super::router::{self, RetryPlan};
use super::store::Store;
use super::transfer::{RequestBody, ResponseBody};
use crate::base::event::{Event, ShadowAction};
use crate::base::failure::{ErrorCode, Failure, Reason};
use crate::base::priority::Priority;
use crate::base::time::Nanos;
use crate::base::words::words;
use crate::engine::call::{Attempt, Call, CallOptions, Ending, Step};
use crate::engine::driver::Driver;
use crate::http::Resend;
use crate::settings::Settings;

/// What a request's headers say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// What [`Settings::resend`](crate::Settings::resend) says of it.
    pub resend: Resend,
    /// Whether the client has more to send before it can expect a response.
    pub has_body: bool,
    /// The length of its body, if it declares one.
    pub body_bytes: Option<u64>,
    /// Whether it is a gRPC call.
    pub is_grpc: bool,
    /// When the client gives up, if it says so; else [`Nanos::NEVER`].
    pub deadline: Nanos,
    /// Its priority.
    pub priority: Priority,
    /// Its cost.
    pub cost: u32,
}

/// What the proxy does next. It also [polls](ProxiedRequest::poll) the request at [`ProxiedRequest::wake_at`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    /// Leave everything as it is: what is held stays held, and a response passes.
    Wait,
    /// Let the request through to the router, with the headers of [`ProxiedRequest::plan_retries`].
    Route,
    /// Let this try through the gate.
    Release(u32),
    /// Answer with [`Reply::to_failure`](crate::http::Reply::to_failure), in place of any response.
    Reply(Failure),
    /// Pass the response on, and say in its error header that the retries ran out.
    MarkGaveUp,
    /// Abort the attempt with an answer of the proxy's own, and report that as a response which timed out.
    /// See [`ProxiedRequest::may_have_blocked_upload`].
    Abort,
    /// Break the response off.
    Cut,
}

words! {
    /// What the filter did to a request, for the access log.
    Action {
        /// Sent it once, and passed its response on.
        Passed = "passed",
        /// Sent it more than once, and passed the last response on.
        Retried = "retried",
        /// Refused it, or its retry.
        Refused = "refused",
        /// Timed it out, or its response's body.
        TimedOut = "timed_out",
        /// Gave up on it.
        GaveUp = "gave_up",
        /// Answered with the fallback.
        Fallback = "fallback",
        /// Nothing more, since it ended without a response.
        Cancelled = "cancelled",
        /// In shadow mode, would have refused it.
        WouldReject = "would_reject",
        /// In shadow mode, would have timed it out.
        WouldTimeOut = "would_time_out",
        /// In shadow mode, would have retried it.
        WouldRetry = "would_retry",
    }
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// Before the router: not yet admitted.
    Admitting,
    /// With the router, and not yet answered.
    Routed,
    /// The call has failed, and the client has yet to be told.
    Failing(Failure),
    /// Answered, with a body that has not ended.
    Streaming(ResponseBody),
    Over,
}

/// An attempt that the policy has started.
#[derive(Clone, Copy, Debug, Default)]
struct Started {
    number: u32,
    at: Nanos,
    expires_at: Nanos,
}

/// One request, from its headers to the end of its response. It ends with [`close`](Self::close), however its
/// stream does.
#[derive(Debug)]
pub struct ProxiedRequest {
    arrival: Arrival,
    stage: Stage,
    /// `None` before the first input.
    call: Option<Call>,
    /// Whether the call is between two attempts.
    is_asleep: bool,
    latest: Started,
    body: RequestBody,
    tries: Tries,
    /// What is still to be done to a response that the gate has judged.
    judged: Option<Next>,
    action: Option<Action>,
}

impl ProxiedRequest {
    /// A request that is held until it is polled.
    pub fn new(mut arrival: Arrival, settings: &Settings) -> Self {
        let is_too_large = arrival.body_bytes.is_some_and(|bytes| bytes > router::MAX_BODY_BYTES);
        arrival.resend =
            if is_too_large { Resend::Never } else { arrival.resend.min(router::most_resend(settings)) };
        Self {
            arrival,
            stage: Stage::Admitting,
            call: None,
            is_asleep: true,
            latest: Started::default(),
            body: RequestBody::new(arrival.has_body),
            tries: Tries::default(),
            judged: None,
            action: None,
        }
    }

    /// What its headers said.
    pub fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    /// The attempts so far.
    pub fn attempts(&self) -> u32 {
        self.call.as_ref().map_or(0, Call::attempts)
    }

    /// What was done to it so far.
    pub fn action(&self) -> Action {
        self.action.unwrap_or(if self.attempts() > 1 { Action::Retried } else { Action::Passed })
    }

    /// Whether an attempt is under way.
    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Routed) && !self.is_asleep
    }

    /// Whether it has been answered, and the response's body has not ended.
    pub fn is_streaming(&self) -> bool {
        matches!(self.stage, Stage::Streaming(_))
    }

    /// Whether it holds nothing and needs no further input.
    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// When to [`poll`](Self::poll) next; [`Nanos::NEVER`] if time cannot move the request.
    pub fn wake_at(&self) -> Nanos {
        let Some(call) = &self.call else { return Nanos::NEVER };
        match self.stage {
            Stage::Admitting | Stage::Streaming(_) => call.wake_at(),
            Stage::Routed => self.wake_while_routed(call),
            Stage::Failing(_) => Nanos::ZERO,
            Stage::Over => Nanos::NEVER,
        }
    }

    /// Gives the request a place in `queue` if it waits for a bulkhead slot, and takes it away if not.
    pub fn track<W>(&mut self, queue: &mut Driver<W>, waiter: impl FnOnce() -> W) {
        if let Some(call) = &mut self.call {
            queue.track(call, waiter);
        }
    }

    /// Notes a piece of the request's body.
    pub fn note_request_bytes(&mut self, bytes: u64, is_last: bool, now: Nanos) {
        self.body.add(bytes, is_last, now);
    }

    /// What to tell the router after [`Next::Route`]; `None` if the request is left to the route's own retry policy.
    /// `has_gate` is whether its tries are sure to meet the gate.
    pub fn plan_retries(&mut self, replica: &Replica, has_gate: impl FnOnce() -> bool) -> Option<RetryPlan> {
        let settings = replica.policy.settings();
        if router::may_retry(settings) {
            let retries = settings.retry.as_ref()?.max_attempts.saturating_sub(self.attempts());
            self.tries.plan = Some(RetryPlan::new(&replica.policy, self.arrival.resend, retries, has_gate()));
        }
        self.tries.plan
    }

    /// Tells the request the time, which may let it or a try through, or time it out.
    ///
    /// `buffer_bytes` is how much of a response the proxy buffers for a client that does not read, or 0 if that is
    /// not known.
    pub fn poll(&mut self, replica: &mut Replica, store: &mut impl Store, buffer_bytes: u64) -> Next {
        match self.stage {
            Stage::Admitting => {
                let step =
                    self.input(replica, store, Input::Admission, |call, it| call.poll(it.policy, it.now));
                self.follow(step, replica)
            }
            Stage::Routed => self.poll_while_routed(replica, store),
            Stage::Failing(failure) => self.reply(failure, replica),
            Stage::Streaming(body) => self.poll_body(replica, store, body.wait(buffer_bytes)),
            Stage::Over => Next::Wait,
        }
    }

    /// Lets a queued request take a free slot, or lose its place to one of higher priority. `None` if it waits on.
    pub fn try_leave_queue(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        is_first: bool,
    ) -> Option<Next> {
        let step =
            self.input(replica, store, Input::Admission, |call, it| it.try_leave_queue(call, is_first))?;
        Some(self.follow(step, replica))
    }

    /// Gives back all that the request still holds. A second time, it does nothing.
    pub fn close(&mut self, replica: &mut Replica, store: &mut impl Store, buffer_bytes: u64) {
        let wait = match std::mem::replace(&mut self.stage, Stage::Over) {
            Stage::Over => return,
            Stage::Streaming(body) => Some(body.wait(buffer_bytes)),
            _ => {
                self.action.get_or_insert(Action::Cancelled);
                None
            }
        };
        self.input(replica, store, Input::Other, |call, it| {
            if let Some(wait) = wait {
                call.note_body(wait);
            }
            call.cancel(it.policy, it.now);
        });
    }

    /// Gives the call an input, after telling it how the upload stands. A try that is lost leaves no trace in it.
    fn input<T>(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        input: Input,
        mut act: impl FnMut(&mut Call, &mut Transaction<'_>) -> T,
    ) -> T {
        let Arrival { resend, deadline, priority, cost, has_body, body_bytes, .. } = self.arrival;
        let options =
            CallOptions { resend: Some(resend), deadline, priority, cost, ..CallOptions::default() };
        let is_uploading = has_body && matches!(self.stage, Stage::Routed | Stage::Over);
        // The router keeps a body for a retry only as far as its buffer goes.
        let fits = self.body.length().or(body_bytes).is_some_and(|bytes| bytes <= router::MAX_BODY_BYTES);
        let call_before = self.call.clone();
        let mut is_first_try = true;
        let value = replica.update(store, input, |transaction| {
            if !std::mem::take(&mut is_first_try) {
                self.call.clone_from(&call_before);
            }
            let call = self.call.get_or_insert_with(|| transaction.begin(&options));
            if is_uploading {
                call.note_upload(self.latest.number, self.body.as_upload(self.latest.at, transaction.now));
                if !fits {
                    call.limit_resend(Resend::Never);
                }
            }
            act(call, transaction)
        });
        for event in &replica.policy.events.pending {
            if let Event::Shadow { action, .. } = event {
                self.action.get_or_insert(match action {
                    ShadowAction::Reject => Action::WouldReject,
                    ShadowAction::Timeout => Action::WouldTimeOut,
                    ShadowAction::Retry => Action::WouldRetry,
                });
            }
        }
        value
    }

    /// Does what a step says that came without a response.
    fn follow(&mut self, step: Step, replica: &mut Replica) -> Next {
        match step {
            Step::End(Ending::Failed(failure)) => self.reply(failure, replica),
            Step::Start(attempt) => {
                self.start(attempt, replica.now());
                match std::mem::replace(&mut self.stage, Stage::Routed) {
                    Stage::Admitting => Next::Route,
                    _ => self.tries.release(replica.now()).unwrap_or(Next::Wait),
                }
            }
            Step::Sleep | Step::Queue => {
                self.is_asleep = true;
                Next::Wait
            }
            _ => Next::Wait,
        }
    }

    fn start(&mut self, attempt: Attempt, now: Nanos) {
        self.is_asleep = false;
        self.latest = Started { number: attempt.number, at: now, expires_at: attempt.expires_at };
        self.tries.unassigned = Some(attempt.number);
    }

    fn reply(&mut self, failure: Failure, replica: &mut Replica) -> Next {
        self.stage = Stage::Over;
        self.action = Some(if replica.policy.settings().fallback_for(self.arrival.is_grpc).is_some() {
            replica.policy.fallback_ended(true);
            Action::Fallback
        } else {
            action_of(&failure)
        });
        Next::Reply(failure)
    }
}

fn action_of(failure: &Failure) -> Action {
    match failure.code {
        _ if failure.reason == Reason::Refused => Action::Refused,
        ErrorCode::Timeout => Action::TimedOut,
        _ => Action::GaveUp,
    }
}
