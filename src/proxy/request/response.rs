//! A request from the headers of its response to the end of the body.

use super::{Action, Next, ProxiedRequest, Stage, action_of};
use crate::base::failure::{Failure, Reason};
use crate::base::outcome::{Kind, Outcome};
use crate::base::time::Nanos;
use crate::engine::call::{Body, BodyWait, Call, Ending, Step};
use crate::proxy::replica::{Input, Replica};
use crate::proxy::store::Store;
use crate::proxy::transfer::ResponseBody;

/// The headers of a response, from the upstream or from the proxy itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Response {
    /// What they say.
    pub outcome: Outcome<'static>,
    /// What follows them from the upstream, if anything.
    pub body: Option<Body>,
}

impl ProxiedRequest {
    /// Whether an upload has stopped, and it is not clear whose fault that is.
    ///
    /// The proxy can find out once the attempt is aborted: if more of the body arrives at once, it was the upstream
    /// that did not read. It holds its answer for that moment, and calls [`note_blocked_upload`](Self::note_blocked_upload).
    pub fn may_have_blocked_upload(&self, replica: &Replica) -> bool {
        matches!(self.stage, Stage::Routed)
            && self.body.may_be_blocked()
            && !replica.policy.settings().is_shadow()
    }

    /// Notes that the client had more to send than the upstream read.
    pub fn note_blocked_upload(&mut self) {
        self.body.note_blocked();
    }

    /// What to do with the response that has come from the router, if that is known without reading it.
    /// Otherwise, give it to [`respond`](Self::respond).
    pub fn judged_response(&mut self, replica: &mut Replica, store: &mut impl Store) -> Option<Next> {
        match self.stage {
            Stage::Routed => None,
            Stage::Failing(failure) => Some(self.reply(failure, replica)),
            // The proxy has answered a request that it still held, as when that has been idle for too long.
            Stage::Admitting => {
                self.close(replica, store, 0);
                Some(Next::Wait)
            }
            Stage::Streaming(_) | Stage::Over => Some(self.judged.take().unwrap_or(Next::Wait)),
        }
    }

    /// Takes the router's last word. `router_tries` is how many tries it made, if none of them met the gate.
    pub fn respond(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        response: &Response,
        router_tries: u32,
    ) -> Next {
        let mut response = *response;
        // An earlier try that the gate did not see may have been sent.
        if response.outcome.kind == Kind::Unsent && router_tries > 1 {
            response.outcome.kind = Kind::Transport;
        }
        let mut step = Step::Sleep;
        if !self.is_asleep {
            step = self.report(replica, store, self.latest.number, &response, Some(router_tries));
        }
        if !matches!(step, Step::End(_) | Step::Answered(_)) {
            if response.outcome.kind == Kind::Cancelled {
                self.close(replica, store, 0);
                return Next::Wait;
            }
            step = self.input(replica, store, Input::Other, |call, it| {
                call.forgo_retry(it.policy, &response.outcome)
            });
        }
        match self.replacement(replica, store, step) {
            Some(failure) => self.reply(failure, replica),
            None => self.pass(step, &response, replica),
        }
    }

    /// Notes a piece of the response's body.
    pub fn note_response_bytes(&mut self, bytes: u64, now: Nanos) {
        if let Stage::Streaming(body) = &mut self.stage {
            body.add(bytes, now);
        }
    }

    /// Reports how the response's body ended: whole, with a gRPC status, or broken.
    pub fn finish(&mut self, replica: &mut Replica, store: &mut impl Store, outcome: &Outcome<'static>) {
        if self.is_streaming() {
            let attempt = self.latest.number;
            let outcome = self.with_clients_deadline(*outcome, store);
            let _ = self.input(replica, store, input_for(&outcome), |call, it| {
                call.finish(it.policy, attempt, &outcome, it.now)
            });
            self.stage = Stage::Over;
        }
    }

    pub(super) fn poll_body(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        wait: BodyWait,
    ) -> Next {
        let step = self.input(replica, store, Input::Other, |call, it| {
            call.note_body(wait);
            call.poll(it.policy, it.now)
        });
        let Step::End(ending) = step else { return Next::Wait };
        self.stage = Stage::Over;
        if let Ending::Failed(_) = ending {
            self.action = Some(Action::TimedOut);
            return Next::Cut;
        }
        Next::Wait
    }

    /// Gives the call an attempt's response. With `last_of`, the router has made that many tries and makes no more.
    pub(super) fn report(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        attempt: u32,
        response: &Response,
        last_of: Option<u32>,
    ) -> Step {
        let outcome = self.with_clients_deadline(response.outcome, store);
        let is_shadow = replica.policy.settings().is_shadow();
        let step = self.input(replica, store, input_for(&outcome), |call, it| {
            if let Some(tries) = last_of
                && !is_shadow
            {
                call.make_last(tries);
            }
            match response.body {
                Some(body) => call.answer(it.policy, attempt, &outcome, body, it.now),
                None => call.finish(it.policy, attempt, &outcome, it.now),
            }
        });
        if let Step::Answered(_) = step {
            self.latest.number = attempt;
        }
        step
    }

    /// A gRPC server that is told the client's deadline reports it as its own error when it passes.
    fn with_clients_deadline(&self, outcome: Outcome<'static>, store: &mut impl Store) -> Outcome<'static> {
        const DEADLINE_EXCEEDED: u16 = 504;
        /// The server's clock runs from a moment of its own.
        const MARGIN: Nanos = Nanos::from_millis(20);
        let deadline = self.arrival.deadline;
        let is_clients = outcome.status == Some(DEADLINE_EXCEEDED) && store.now() + MARGIN >= deadline;
        Outcome { cut_short: outcome.cut_short || is_clients, ..outcome }
    }

    /// The failure that the client gets in place of the response with which the call has ended, if any.
    pub(super) fn replacement(
        &mut self,
        replica: &mut Replica,
        store: &mut impl Store,
        step: Step,
    ) -> Option<Failure> {
        let (Step::End(Ending::Failed(failure)) | Step::Answered(Ending::Failed(failure))) = step else {
            return None;
        };
        if failure.keeps_result && replica.policy.settings().fallback_for(self.arrival.is_grpc).is_none() {
            return None;
        }
        if let Step::Answered(_) = step {
            self.input(replica, store, Input::Other, |call, it| call.cancel(it.policy, it.now));
        }
        Some(failure)
    }

    /// Lets the client have the response with which the call has ended.
    pub(super) fn pass(&mut self, step: Step, response: &Response, replica: &mut Replica) -> Next {
        let now = replica.now();
        let settings = replica.policy.settings();
        let is_spared = response.body == Some(Body::OpenEnded) && !settings.has_written_idle_timeout();
        self.stage = match (step, response.body) {
            (Step::Answered(_), _) => Stage::Streaming(ResponseBody::new(is_spared, now)),
            // The call has ended early, as on a late success. Its client must still not wait on a stalled body.
            (_, Some(body)) if !settings.is_shadow() => {
                self.latest.number = self.attempts();
                let mut watch = Call::resume_body(&mut replica.policy, self.latest.number, body, now);
                // The queue must still learn that the ended call has left it.
                if let Some(ended) = &mut self.call {
                    watch.take_place_of(ended);
                }
                self.call = Some(watch);
                Stage::Streaming(ResponseBody::new(is_spared, now))
            }
            _ => Stage::Over,
        };
        let (Step::End(Ending::Failed(failure)) | Step::Answered(Ending::Failed(failure))) = step else {
            return Next::Wait;
        };
        if failure.reason != Reason::NotRetryable {
            self.action = Some(action_of(&failure));
        }
        if failure.ran_out_of_retries() { Next::MarkGaveUp } else { Next::Wait }
    }
}

fn input_for(outcome: &Outcome<'_>) -> Input {
    let is_success = outcome.kind == Kind::Returned && outcome.status < Some(400);
    if is_success { Input::Success } else { Input::Other }
}
