//! A request that a proxy passes on: what its upload, its response's stream and the hop add to a [`Call`].

use super::{Input, Replica, Store, Trial, hop};
use crate::base::failure::Failure;
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::call::{Call, CallOptions, Ending, Step, Upload};
use crate::http::Resend;
use crate::settings::Settings;

/// What a request's headers say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// What [`Settings::resend`] says of it.
    pub resend: Resend,
    /// Whether the client has more to send before it can expect a response.
    pub has_body: bool,
    /// The length of its body, if it declares one.
    pub body_bytes: Option<u64>,
    /// Whether it is a gRPC call.
    pub is_grpc: bool,
    /// Whether it came through the [`hop`], without which it cannot be sent again.
    pub has_hop: bool,
}

/// How far an attempt's response had come when it was judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// There is none.
    Missing,
    /// Its headers are here, and can still be replaced.
    Held {
        /// Whether more of it follows.
        has_body: bool,
    },
    /// The client has its headers, so it is too late for a retry or a fallback.
    Delivered,
}

/// What the proxy does next. It also [polls](Relay::poll) the relay at [`Relay::wake_at`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    /// Hold the request.
    Hold,
    /// Hold the request, and join the [`Queue`](crate::Queue) or stay in it. On anything else, leave it.
    Queue,
    /// Let the request through.
    Send,
    /// Leave the request and its response as they are.
    Pass,
    /// Answer with [`Reply::to_failure`](crate::http::Reply::to_failure), in place of any response.
    Reply(Failure),
    /// Have the request sent again, and give its next relay the call from [`Relay::take_call`].
    Retry,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// In a backoff, or waiting for the rate limiter or the bulkhead.
    Held,
    Sent(Sent),
    /// The call is over, but its response still streams and keeps a bulkhead slot.
    Streaming,
    Over,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    number: u32,
    at: Nanos,
    answered_at: Option<Nanos>,
}

/// One attempt of a call, from its request's headers to the end of its response.
///
/// It ends with [`close`](Self::close), however the stream does.
#[derive(Clone, Debug)]
pub struct Relay {
    arrival: Arrival,
    stage: Stage,
    /// `None` before the first input, and once the call has moved on.
    call: Option<Call>,
    uploaded_bytes: u64,
    uploaded_at: Option<Nanos>,
}

impl Relay {
    /// A request that is held until it is polled. `call` is that of its earlier attempts, if any.
    pub fn new(arrival: Arrival, call: Option<Call>) -> Self {
        let uploaded_at = (!arrival.has_body).then_some(Nanos::ZERO);
        Self { arrival, stage: Stage::Held, call, uploaded_bytes: 0, uploaded_at }
    }

    /// Whether it is a gRPC call.
    pub fn is_grpc(&self) -> bool {
        self.arrival.is_grpc
    }

    /// Whether the request was let through, and has no outcome yet.
    pub fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent(_))
    }

    /// Whether it has been [answered](Self::answer), and has no outcome yet.
    pub fn is_answered(&self) -> bool {
        matches!(self.stage, Stage::Sent(Sent { answered_at: Some(_), .. }))
    }

    /// Whether it holds nothing and needs no further input.
    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    /// When to [`poll`](Self::poll) next; [`Nanos::NEVER`] if time cannot move the relay.
    pub fn wake_at(&self) -> Nanos {
        match (&self.call, self.stage) {
            (Some(call), Stage::Held | Stage::Sent(Sent { answered_at: None, .. })) => call.wake_at(),
            _ => Nanos::NEVER,
        }
    }

    /// Notes a piece of the request's body, and the time if it is the last.
    pub fn upload(&mut self, bytes: u64, ended_at: Option<Nanos>) {
        self.uploaded_bytes = self.uploaded_bytes.saturating_add(bytes);
        self.uploaded_at = self.uploaded_at.or(ended_at);
    }

    /// Notes the headers of a response whose outcome is still to come, as in gRPC. They end the timeout.
    pub fn answer(&mut self, now: Nanos) {
        if let Stage::Sent(sent) = &mut self.stage {
            sent.answered_at = Some(now);
        }
    }

    /// Tells the relay the time, which may let a held request through or time a sent one out.
    pub fn poll(&mut self, replica: &mut Replica, store: &mut impl Store) -> Next {
        match self.stage {
            Stage::Held => self.update(replica, store, Input::Admission, |relay, trial| {
                let resend = Some(relay.arrival.resend.min(Resend::Always));
                let begin = || trial.begin(CallOptions { resend, ..CallOptions::default() });
                let step = relay.call.get_or_insert_with(begin).poll(trial.policy, trial.now);
                relay.admit(step, trial)
            }),
            // The proxy's reply cancels the upstream request, so no slot lingers.
            _ if self.wake_at() <= store.now() => {
                self.finish(replica, store, &Outcome::of(Kind::Deadline), Response::Missing)
            }
            _ => Next::Pass,
        }
    }

    /// Gives the first in the queue a bulkhead slot; `None` if there is none for it yet.
    pub fn take_slot(&mut self, replica: &mut Replica, store: &mut impl Store) -> Option<Next> {
        self.update(replica, store, Input::Admission, |relay, trial| {
            let (call, slot) = (relay.call.as_mut()?, trial.offer_slot()?);
            let step = call.accept(trial.policy, slot, trial.now);
            Some(relay.admit(step, trial))
        })
    }

    /// Reports the outcome of a request that was sent. For any other, it does nothing.
    pub fn finish(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        outcome: &Outcome<'_>,
        response: Response,
    ) -> Next {
        let Stage::Sent(sent) = self.stage else { return Next::Pass };
        let input = if matches!(outcome.status, Some(..400)) { Input::Success } else { Input::Other };
        self.update(replica, store, input, |relay, trial| {
            relay.stage = Stage::Over;
            match relay.judge(sent, *outcome, response, trial) {
                Some(Step::Sleep) => Next::Retry,
                Some(Step::End(Ending::Failed(failure)))
                    if relay.replaces(response, &failure, &trial.policy.settings) =>
                {
                    relay.reply(failure, trial)
                }
                _ => {
                    if response == (Response::Held { has_body: true }) && trial.keep_slot() {
                        relay.stage = Stage::Streaming;
                    }
                    Next::Pass
                }
            }
        })
    }

    /// The call, after [`Next::Retry`]. It holds nothing, so it can be dropped if no attempt follows.
    pub fn take_call(&mut self) -> Option<Call> {
        self.call.take()
    }

    /// Gives back all that the request still holds. A second time, it does nothing.
    pub fn close(&mut self, replica: &mut Replica, store: &mut impl Store) {
        match std::mem::replace(&mut self.stage, Stage::Over) {
            Stage::Held => self.update(replica, store, Input::Other, |relay, trial| {
                relay.call.iter_mut().for_each(|call| call.cancel(trial.policy, trial.now));
            }),
            Stage::Sent(sent) => self.update(replica, store, Input::Other, |relay, trial| {
                relay.judge(sent, Outcome::of(Kind::Cancelled), Response::Delivered, trial);
            }),
            Stage::Streaming => replica.update(store, Input::Other, |trial| trial.free_slot()),
            Stage::Over => {}
        }
    }

    /// As [`Replica::update`], and a try that is lost leaves no trace in the relay either.
    fn update<T>(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        input: Input,
        mut act: impl FnMut(&mut Self, &mut Trial<'_>) -> T,
    ) -> T {
        let (before, mut is_changed) = (self.clone(), false);
        replica.update(store, input, |trial| {
            if std::mem::replace(&mut is_changed, true) {
                self.clone_from(&before);
            }
            act(self, trial)
        })
    }

    fn admit(&mut self, step: Step, trial: &mut Trial<'_>) -> Next {
        match step {
            Step::Start(attempt) => {
                self.stage = Stage::Sent(Sent { number: attempt.number, at: trial.now, answered_at: None });
                Next::Send
            }
            Step::End(Ending::Failed(failure)) => self.reply(failure, trial),
            Step::Queue => Next::Queue,
            _ => Next::Hold,
        }
    }

    /// Gives the call its outcome, with the time that went on the upload or on a stream that was already answered.
    fn judge(
        &mut self,
        sent: Sent,
        mut outcome: Outcome<'_>,
        response: Response,
        trial: &mut Trial<'_>,
    ) -> Option<Step> {
        let (call, now) = (self.call.as_mut()?, trial.now);
        let body_bytes = self.uploaded_at.map(|_| self.uploaded_bytes).or(self.arrival.body_bytes);
        if body_bytes.is_none_or(|bytes| bytes > hop::MAX_BODY_BYTES) {
            call.set_resend(Resend::Never);
        }
        let lacks_hop = !self.arrival.has_hop && hop::is_needed(&trial.policy.settings);
        if lacks_hop || response == Response::Delivered {
            outcome.retry = Some(false);
        }

        let answered_at = sent.answered_at.unwrap_or(now);
        call.excuse(now - answered_at);
        let waited = self.uploaded_at.unwrap_or(now).min(answered_at) - sent.at;
        let is_waiting = self.uploaded_at.is_none();
        call.note_upload(sent.number, Upload { waited, is_waiting, has_broken: false });
        Some(call.finish(trial.policy, sent.number, &outcome, now))
    }

    /// Whether the client of a failed call gets the proxy's answer in place of the last response.
    fn replaces(&self, response: Response, failure: &Failure, settings: &Settings) -> bool {
        match response {
            Response::Missing => true,
            Response::Held { .. } => !failure.keeps_result || settings.fallback_for(self.is_grpc()).is_some(),
            Response::Delivered => false,
        }
    }

    fn reply(&mut self, failure: Failure, trial: &mut Trial<'_>) -> Next {
        if trial.policy.settings.fallback_for(self.is_grpc()).is_some() {
            trial.policy.fallback_ended(true);
        }
        self.stage = Stage::Over;
        Next::Reply(failure)
    }
}
