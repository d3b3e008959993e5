//! A request under a policy: gives Envoy's callbacks to the core's [`Relay`], and does what that says.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use proxy_wasm::types::Action;
use tripline::http::Reply;
use tripline::proxy::{Next, Relay, Replica, Response};
use tripline::{Nanos, Place};

use crate::gate::Gate;
use crate::hop::{self, Link};
use crate::host::{self, SharedData};
use crate::policies::Policies;
use crate::reading::{self, Report};
use crate::timers::{self, Alarm, Timer};

pub struct Exchange {
    context: u32,
    gate: Rc<Gate>,
    relay: RefCell<Relay>,
    link: Cell<Option<Link>>,
    timer: Cell<Option<Timer>>,
    place: Cell<Option<Place>>,
    /// The filter's own answer comes through the response callbacks too.
    has_replied: Cell<bool>,
}

impl Exchange {
    /// Reads the current request's headers, which are gone later; `None` if it has no policy.
    pub fn open(context: u32, policies: &Policies, is_last: bool) -> Option<Rc<Self>> {
        let link = policies.is_behind_hop.then(Link::read).flatten();
        let (gate, call) = match link.as_ref().and_then(Link::unpark) {
            Some((gate, call)) => (gate, Some(call)),
            None => (policies.select()?, None),
        };
        if link.is_none() {
            gate.note_missing_hop();
        }
        Some(Rc::new(Self {
            context,
            relay: Relay::new(reading::request(&gate.settings, is_last, link.is_some()), call).into(),
            gate,
            link: link.into(),
            timer: Cell::default(),
            place: Cell::default(),
            has_replied: Cell::default(),
        }))
    }

    pub fn has_replied(&self) -> bool {
        self.has_replied.get()
    }

    pub fn on_request_headers(self: &Rc<Self>) -> Action {
        let next = self.update("", Relay::poll);
        self.obey(next, Response::Missing);
        if next == Next::Send { Action::Continue } else { Action::Pause }
    }

    pub fn on_request_body(&self, size: usize, is_last: bool) {
        self.relay.borrow_mut().upload(size as u64, is_last.then(host::now));
    }

    pub fn on_response_headers(self: &Rc<Self>, is_last: bool) -> Action {
        let is_grpc = self.relay.borrow().is_grpc();
        if !self.relay.borrow().is_sent() {
            // Envoy has answered a request that was never let through, as when it has been idle for too long.
            self.close();
        } else if let Some(report) = reading::response(&self.gate.settings, is_grpc, is_last) {
            self.finish(report, Response::Held { has_body: !is_last });
        } else {
            self.relay.borrow_mut().answer(host::now());
            self.timer.take();
            self.link.take().iter().for_each(Link::make_room_for_trailers);
        }
        if self.has_replied() { Action::Pause } else { Action::Continue }
    }

    pub fn on_response_trailers(self: &Rc<Self>) {
        if self.relay.borrow().is_answered() {
            self.finish(reading::trailers(), Response::Delivered);
        }
    }

    /// Envoy calls this however the stream ends.
    pub fn on_done(self: &Rc<Self>) {
        if self.relay.borrow().is_answered() {
            self.finish(reading::broken_stream(), Response::Delivered);
        }
        self.close();
        self.gate.serve_queue();
    }

    /// Offers the first waiter a slot, and says whether there was one.
    pub fn try_slot(self: &Rc<Self>) -> bool {
        self.update("", Relay::take_slot).map(|next| self.wake(next)).is_some()
    }

    fn finish(self: &Rc<Self>, (outcome, cause): Report, response: Response) {
        let next =
            self.update(&cause, |relay, replica, cell| relay.finish(replica, cell, &outcome, response));
        self.obey(next, response);
    }

    fn close(self: &Rc<Self>) {
        if !self.relay.borrow().is_over() {
            self.update("", Relay::close);
            self.obey(Next::Pass, Response::Delivered);
        }
    }

    fn update<T>(
        &self,
        cause: &str,
        input: impl FnOnce(&mut Relay, &mut Replica, &mut SharedData) -> T,
    ) -> T {
        self.gate.update(cause, |replica, cell| input(&mut self.relay.borrow_mut(), replica, cell))
    }

    /// Obeys from outside the request's own callbacks. It leaves the current context.
    fn wake(self: &Rc<Self>, next: Next) {
        timers::take_turn();
        if !host::switch_to(self.context) {
            self.obey(Next::Pass, Response::Delivered);
            return self.close();
        }
        self.obey(next, Response::Missing);
        if next == Next::Send {
            host::resume_request();
        }
    }

    fn obey(self: &Rc<Self>, next: Next, response: Response) {
        let mut relay = self.relay.borrow_mut();
        self.timer.set((relay.wake_at() != Nanos::NEVER).then(|| Timer::set(relay.wake_at(), self)));
        match (self.place.take(), next) {
            (place, Next::Queue) => {
                self.place.set(place.or_else(|| Some(self.gate.join_queue(self.clone()))))
            }
            (Some(place), _) => self.gate.leave_queue(place),
            (None, _) => {}
        }
        match next {
            Next::Reply(failure) => {
                self.reply(&Reply::to_failure(
                    &self.gate.settings,
                    &self.gate.name,
                    &failure,
                    relay.is_grpc(),
                ));
            }
            Next::Retry => {
                let Some((link, call)) = self.link.take().zip(relay.take_call()) else { return };
                link.park(self.gate.clone(), call);
                if response == Response::Missing {
                    self.reply(&hop::marked_reply())
                } else {
                    hop::mark_response()
                }
            }
            _ => {}
        }
    }

    fn reply(&self, reply: &Reply) {
        self.has_replied.set(true);
        host::reply(reply);
    }
}

impl Alarm for Exchange {
    fn ring(self: Rc<Self>) {
        // Of all that a poll can log, only what follows a sent attempt's timeout has a cause.
        let cause = if self.relay.borrow().is_sent() { "timeout" } else { "" };
        self.wake(self.update(cause, Relay::poll));
        self.gate.serve_queue();
    }
}
