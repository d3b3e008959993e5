//! A request under a policy: gives Envoy's callbacks to the core's [`Call`], and does what that says.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::types::{Action, MapType};
use tripline::cell::{Input, Trial};
use tripline::http::{Reply, Resend};
use tripline::{Call, CallOptions, Ending, Failure, Kind, Nanos, Outcome, Place, Slot, Step};

use crate::attempt::{self, Report, Sent, Upload};
use crate::gate::Gate;
use crate::hop::{self, Link};
use crate::host;
use crate::policies::Policies;
use crate::timers::{self, Alarm, Timer};

pub struct Exchange {
    context: u32,
    gate: Rc<Gate>,
    is_grpc: bool,
    resend: Resend,
    state: RefCell<State>,
}

struct State {
    stage: Stage,
    /// `None` before the first input, and once the call has moved on to its next attempt.
    call: Option<Call>,
    link: Option<Link>,
    upload: Upload,
    timer: Option<Timer>,
    place: Option<Place>,
    /// The bulkhead slot of a response that is still streaming.
    slot: Option<Slot>,
}

#[derive(Clone, Copy)]
enum Stage {
    /// In a backoff, or waiting for the rate limiter or the bulkhead.
    Held,
    Sent(Sent),
    /// The response is on its way out, and needs no further decision.
    Passed,
    /// The filter has answered. That answer comes through the response callbacks too.
    Replied,
}

/// How far the attempt's response had come when it was judged.
#[derive(Clone, Copy, PartialEq)]
enum Response {
    Missing,
    /// Its headers are here and can still be replaced.
    Held {
        has_body: bool,
    },
    /// The client has its headers, so it is too late for a retry or a fallback.
    Delivered,
}

impl Exchange {
    /// Reads the current request's headers, which are gone later; `None` if it has no policy.
    pub fn open(context: u32, policies: &Policies, is_last: bool) -> Option<Rc<Self>> {
        let link = policies.is_behind_hop.then(Link::take).flatten();
        let (gate, call) = match link.as_ref().and_then(Link::unpark) {
            Some((gate, call)) => (gate, Some(call)),
            None => (policies.select()?, None),
        };
        if link.is_none() && tripline::cell::hop::is_needed(&gate.settings) {
            gate.note_missing_hop();
        }
        let upload = Upload::begin(!is_last);
        Some(Rc::new(Self {
            context,
            is_grpc: attempt::is_grpc_message(MapType::HttpRequestHeaders),
            resend: attempt::resend(&gate.settings),
            gate,
            state: State { stage: Stage::Held, call, link, upload, timer: None, place: None, slot: None }
                .into(),
        }))
    }

    pub fn has_replied(&self) -> bool {
        matches!(self.state.borrow().stage, Stage::Replied)
    }

    pub fn on_request_headers(self: &Rc<Self>) -> Action {
        let is_sent = self.admit(|call, trial| Some(call.poll(trial.policy, trial.now))) == Some(true);
        timers::arm();
        if is_sent { Action::Continue } else { Action::Pause }
    }

    pub fn on_request_body(&self, size: usize, is_last: bool) {
        self.state.borrow_mut().upload.add(size, is_last);
    }

    pub fn on_response_headers(self: &Rc<Self>, is_last: bool) -> Action {
        let stage = self.state.borrow().stage;
        match stage {
            Stage::Sent(sent) => match attempt::read_response(&self.gate.settings, self.is_grpc, is_last) {
                Some(report) => self.finish(sent, report, Response::Held { has_body: !is_last }),
                None => {
                    let mut state = self.state.borrow_mut();
                    (state.stage, state.timer) =
                        (Stage::Sent(Sent { answered_at: Some(host::now()), ..sent }), None);
                }
            },
            // Envoy has answered a request that was never let through, as when it has been idle for too long.
            Stage::Held => self.abandon(),
            Stage::Passed | Stage::Replied => return Action::Continue,
        }
        timers::arm();
        if self.has_replied() { Action::Pause } else { Action::Continue }
    }

    pub fn on_response_trailers(self: &Rc<Self>) {
        let Stage::Sent(sent) = self.state.borrow().stage else { return };
        self.finish(sent, attempt::read_trailers(), Response::Delivered);
        timers::arm();
    }

    /// Envoy calls this however the stream ends.
    pub fn on_done(self: &Rc<Self>) {
        let stage = self.state.borrow().stage;
        match stage {
            Stage::Held => self.abandon(),
            Stage::Sent(sent @ Sent { answered_at: Some(_), .. }) => {
                self.finish(sent, attempt::read_broken_stream(), Response::Delivered);
            }
            Stage::Sent(sent) => {
                self.finish(sent, (Outcome::of(Kind::Cancelled), String::new()), Response::Delivered)
            }
            Stage::Passed | Stage::Replied => {}
        }
        if let Some(slot) = self.state.borrow_mut().slot.take() {
            self.gate.update(Input::Other, "", |trial| trial.free_slot(&slot));
        }
        self.gate.serve_queue();
        timers::arm();
    }

    /// Offers the first waiter a slot, and says whether there was one.
    pub fn try_slot(self: &Rc<Self>) -> bool {
        self.wake(|call, trial| trial.offer_slot().map(|slot| call.accept(trial.policy, slot, trial.now)))
    }

    /// Gives a held request an input from outside its own callbacks, and says whether there was one.
    fn wake(self: &Rc<Self>, input: impl Fn(&mut Call, &mut Trial<'_>) -> Option<Step>) -> bool {
        if !host::switch_to(self.context) {
            self.abandon();
            return true;
        }
        let is_sent = self.admit(input);
        if is_sent == Some(true) {
            host::resume_request();
        }
        is_sent.is_some()
    }

    /// Gives a held request an input, if `input` has one, and says whether it may now go to the router.
    fn admit(self: &Rc<Self>, input: impl Fn(&mut Call, &mut Trial<'_>) -> Option<Step>) -> Option<bool> {
        let mut state = self.state.borrow_mut();
        let options = CallOptions { resend: Some(self.resend), ..CallOptions::default() };
        let (call, step, now) = self.gate.update(Input::Admission, "", |trial| {
            let mut call = state.call.clone().unwrap_or_else(|| trial.begin(options));
            let step = input(&mut call, trial)?;
            self.count_fallback(step, trial);
            Some((call, step, trial.now))
        })?;
        state.timer = (call.wake_at() != Nanos::NEVER).then(|| Timer::set(call.wake_at(), self));
        state.call = Some(call);
        if step == Step::Queue {
            state.place.get_or_insert_with(|| self.gate.join_queue(self.clone(), now));
        } else {
            self.leave_queue(&mut state);
        }
        match step {
            Step::Start(attempt) => {
                state.stage = Stage::Sent(Sent { number: attempt.number, at: now, answered_at: None });
            }
            Step::End(Ending::Failed(failure)) => state.reply(&self.reply_to(&failure)),
            _ => {}
        }
        Some(matches!(step, Step::Start(_)))
    }

    fn finish(&self, sent: Sent, (outcome, cause): Report, response: Response) {
        let mut state = self.state.borrow_mut();
        let Some(mut call) = state.call.take() else { return };
        if !state.upload.is_replayable() {
            call.set_resend(Resend::Never);
        }
        let can_retry = state.link.is_some() && response != Response::Delivered;
        let outcome = Outcome { retry: (!can_retry).then_some(false), ..outcome };
        let input = if matches!(outcome.status, Some(..400)) { Input::Success } else { Input::Other };

        let (call, step, reply_to, slot) = self.gate.update(input, &cause, |trial| {
            let mut call = call.clone();
            let step = sent.finish(&mut call, outcome, &state.upload, trial);
            let reply_to = match step {
                Step::End(Ending::Failed(failure)) if self.replaces(response, &failure) => {
                    self.count_fallback(step, trial);
                    Some(failure)
                }
                _ => None,
            };
            let streams_on =
                response == Response::Held { has_body: true } && call.is_over() && reply_to.is_none();
            (call, step, reply_to, streams_on.then(|| trial.keep_slot()).flatten())
        });

        (state.stage, state.timer, state.slot) = (Stage::Passed, None, slot);
        if let Some(failure) = reply_to {
            state.reply(&self.reply_to(&failure));
        } else if let (Step::Sleep, Some(link)) = (step, state.link.take()) {
            link.park(self.gate.clone(), call);
            if response == Response::Missing {
                state.reply(&hop::marked_reply())
            } else {
                hop::mark_response()
            }
        }
    }

    /// Ends the call of a request that is still held.
    fn abandon(&self) {
        let mut state = self.state.borrow_mut();
        if let Some(call) = state.call.take() {
            self.gate.update(Input::Other, "", |trial| call.clone().cancel(trial.policy, trial.now));
        }
        self.leave_queue(&mut state);
        (state.stage, state.timer) = (Stage::Passed, None);
    }

    fn leave_queue(&self, state: &mut State) {
        if let Some(place) = state.place.take() {
            self.gate.leave_queue(place);
        }
    }

    fn count_fallback(&self, step: Step, trial: &mut Trial<'_>) {
        if matches!(step, Step::End(Ending::Failed(_))) && self.has_fallback() {
            trial.policy.fallback_ended(true);
        }
    }

    /// Whether the client of a failed call gets the filter's answer in place of the last response.
    fn replaces(&self, response: Response, failure: &Failure) -> bool {
        match response {
            Response::Missing => true,
            Response::Held { .. } => self.has_fallback() || !failure.keeps_result,
            Response::Delivered => false,
        }
    }

    fn has_fallback(&self) -> bool {
        self.gate.settings.fallback_for(self.is_grpc).is_some()
    }

    fn reply_to(&self, failure: &Failure) -> Reply {
        Reply::to_failure(&self.gate.settings, &self.gate.name, failure, self.is_grpc)
    }
}

impl State {
    fn reply(&mut self, reply: &Reply) {
        self.stage = Stage::Replied;
        host::reply(reply);
    }
}

impl Alarm for Exchange {
    fn ring(self: Rc<Self>) {
        let stage = self.state.borrow().stage;
        match stage {
            Stage::Held => _ = self.wake(|call, trial| Some(call.poll(trial.policy, trial.now))),
            // A reply makes Envoy cancel the upstream request, so no slot lingers.
            Stage::Sent(sent) if host::switch_to(self.context) => {
                self.finish(sent, (Outcome::of(Kind::Deadline), "timeout".to_owned()), Response::Missing);
            }
            _ => {}
        }
        self.gate.serve_queue();
    }
}
