//! A request under a policy: gives Envoy's callbacks to the core's [`ProxiedRequest`], and does what that says.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use proxy_wasm::types::Action;
use proxy_wasm::types::MapType::HttpResponseHeaders;
use tripline::http::Reply;
use tripline::proxy::{Next, ProxiedRequest, Replica, Response, TryVerdict};
use tripline::{ErrorCode, Kind, Nanos, Outcome};

use crate::gate::{self, Link, Mark};
use crate::host::{self, SharedData};
use crate::policies::Policies;
use crate::reading::{self, Origin, Reading};
use crate::replies;
use crate::timers::{self, Alarm, StallWatch, Timer};
use crate::worker_policy::WorkerPolicy;

/// How long an answer is held to see whether the client had more of its upload to send, and how much more shows it.
const UPLOAD_PROBE: Nanos = Nanos::from_millis(25);
const UPLOAD_PROBE_BYTES: u64 = 16 << 10;

pub struct Exchange {
    context: u32,
    policy: Rc<WorkerPolicy>,
    config: Rc<Policies>,
    request: RefCell<ProxiedRequest>,
    timer: RefCell<Option<Timer>>,
    link: RefCell<Option<Link>>,
    /// Whether the request was routed without knowing that it would meet the gate.
    is_gate_uncertain: Cell<bool>,
    mark: Cell<Mark>,
    answer: RefCell<Answer>,
    _stall_watch: StallWatch,
}

/// Where the filter stands with an answer of its own. Those come through the response callbacks too.
#[derive(Default)]
enum Answer {
    #[default]
    None,
    Sent,
    /// It has aborted an attempt that timed out, with an answer that is still to be filled in.
    Aborting,
    /// It holds an answer of Envoy's own until then, to see whether more than `bytes` of the request arrive.
    Probing {
        until: Nanos,
        bytes: u64,
        reading: Box<Reading>,
    },
    /// It has overwritten the headers of an answer of Envoy's own, and this is the body for it.
    Body(String),
}

impl Exchange {
    /// Reads the current request's headers, which are gone later; `None` if it has no policy.
    pub fn open(context: u32, config: Rc<Policies>, is_last: bool) -> Option<Rc<Self>> {
        let policy = config.select()?;
        let now = host::now();
        Some(Rc::new(Self {
            context,
            request: ProxiedRequest::new(reading::request(&policy.settings, is_last, now), &policy.settings)
                .into(),
            policy,
            config,
            timer: RefCell::default(),
            link: RefCell::default(),
            is_gate_uncertain: Cell::default(),
            mark: Cell::default(),
            answer: RefCell::default(),
            _stall_watch: StallWatch::start(now),
        }))
    }

    pub fn on_request_headers(self: &Rc<Self>) -> Action {
        let next = self.update("", |request, replica, store| request.poll(replica, store, 0));
        self.obey(next);
        if next == Next::Route { Action::Continue } else { Action::Pause }
    }

    pub fn on_request_body(&self, size: usize, is_last: bool) {
        self.request.borrow_mut().note_request_bytes(size as u64, is_last, host::now());
    }

    /// A try has reached the gate, whose context is the current one. Says whether it may pass.
    pub fn on_try(self: &Rc<Self>, id: u32) -> bool {
        if self.is_gate_uncertain.get() {
            self.config.gates.note_present();
        }
        let cause = self.request.borrow().dropped_try().map_or("", reading::describe_dropped_try);
        match self.update(cause, |request, replica, store| request.try_arrived(replica, store, id)) {
            Next::Release(released) if released == id => return true,
            next => self.wake(next),
        }
        false
    }

    pub fn on_try_answered(self: &Rc<Self>, id: u32, is_last: bool) {
        let Reading { response, cause, .. } =
            reading::upstream_response(&self.policy.settings, self.is_grpc(), is_last);
        let verdict = self
            .update(&cause, |request, replica, store| request.try_answered(replica, store, id, &response));
        self.mark.set(match verdict {
            TryVerdict::Retry { wait_seconds } => Mark::retry(wait_seconds),
            TryVerdict::Final if response.outcome.status >= Some(400) => Mark::no_retry(),
            TryVerdict::Final => Mark::None,
        });
    }

    pub fn on_try_dropped(self: &Rc<Self>, id: u32) {
        self.request.borrow_mut().try_dropped(id, reading::dropped_try(), host::now());
        self.set_timer();
    }

    pub fn on_response_headers(self: &Rc<Self>, is_last: bool) -> Action {
        let is_aborting = match *self.answer.borrow() {
            Answer::None => false,
            Answer::Aborting => true,
            _ => return Action::Continue,
        };
        let mark = self.mark.take();
        mark.remove();
        if matches!(mark, Mark::Retry) && reading::is_retry_overflow() {
            host::warn_once("Envoy has refused a retry; raise max_retries in the cluster's circuit_breakers");
        }
        if let Some(next) = self.update("", ProxiedRequest::judged_response) {
            return self.respond(next, reading::origin, is_last);
        }

        let mut reading = reading::response(&self.policy.settings, self.is_grpc(), is_last);
        if is_aborting {
            reading.response = Response { outcome: Outcome::of(Kind::Deadline), body: None };
        }
        let is_timeout = matches!(reading.response.outcome.kind, Kind::Timeout | Kind::Deadline);
        if is_timeout && self.request.borrow().may_have_blocked_upload(&self.policy.replica.borrow()) {
            let until = host::now() + UPLOAD_PROBE;
            self.answer.replace(Answer::Probing {
                until,
                bytes: reading::request_bytes(),
                reading: reading.into(),
            });
            self.timer.replace(Some(Timer::set(until, self)));
            return Action::Pause;
        }
        self.take_response(&reading)
    }

    /// Gives the core a response that the gate has not judged.
    fn take_response(self: &Rc<Self>, reading: &Reading) -> Action {
        let mut router_tries = 1;
        if self.link.borrow().is_some() && !self.request.borrow().has_seen_gate() {
            router_tries = reading::router_tries();
            if reading.has_reached_gates_place() {
                self.config.gates.note_missing();
            }
        }
        let next = self.update(&reading.cause, |request, replica, store| {
            request.respond(replica, store, &reading.response, router_tries)
        });
        self.respond(next, || reading.origin, reading.is_last)
    }

    /// Obeys while a response's headers are here.
    fn respond(self: &Rc<Self>, next: Next, origin: impl FnOnce() -> Origin, is_last: bool) -> Action {
        if let Next::Reply(failure) = next {
            let reply = Reply::to_failure(&self.policy.settings, &self.policy.name, &failure, self.is_grpc());
            if origin() == Origin::Upstream || (is_last && !reply.body.is_empty()) {
                self.obey(next);
                return Action::Pause;
            }
            replies::overwrite_headers(&reply, !is_last);
            self.answer.replace(Answer::Body(reply.body));
        } else if next == Next::MarkGaveUp {
            host::set_header(
                HttpResponseHeaders,
                Reply::ERROR_HEADER,
                Some(ErrorCode::ServiceUnavailable.as_str()),
            );
        }
        Action::Continue
    }

    pub fn on_response_body(self: &Rc<Self>, size: usize, is_last: bool) {
        if let Answer::Body(body) = &mut *self.answer.borrow_mut() {
            return replies::overwrite_body(size, &std::mem::take(body));
        }
        if is_last {
            self.finish_body(|| reading::body_end(self.is_grpc()));
        } else {
            self.request.borrow_mut().note_response_bytes(size as u64, host::now());
        }
    }

    pub fn on_response_trailers(self: &Rc<Self>) {
        self.finish_body(|| reading::trailers(self.is_grpc()));
    }

    fn finish_body(self: &Rc<Self>, read: impl FnOnce() -> Outcome<'static>) {
        if self.request.borrow().is_streaming() {
            let outcome = read();
            self.update("", |request, replica, store| request.finish(replica, store, &outcome));
        }
    }

    /// The stream has ended, and the request gives back what it still holds. A second time, this does nothing.
    pub fn end(self: &Rc<Self>) {
        if self.request.borrow().is_streaming() && reading::has_upstream_broken() {
            self.finish_body(|| Outcome::of(Kind::Transport));
        }
        if !self.request.borrow().is_over() {
            let buffer_bytes = self.buffer_bytes();
            self.update("", |request, replica, store| request.close(replica, store, buffer_bytes));
        }
    }

    pub fn write_filter_state(&self) {
        let request = self.request.borrow();
        let state = self.policy.replica.borrow().state();
        let attempts = request.attempts().to_string();
        // Every request pays for this, so it does without `format!`.
        let fields =
            ["policy=", &self.policy.one_line_name, " attempts=", &attempts, " state=", state.as_str()];
        let mut text = String::with_capacity(128);
        text.extend(fields.into_iter().chain([" action=", request.action().as_str()]));
        host::set_filter_state("tripline", text.as_bytes());
    }

    /// Hands what the request held to the waiters. It leaves the current context.
    pub fn close(&self) {
        self.timer.take();
        self.link.take();
        self.policy.serve_queue();
    }

    /// Lets this waiter take a slot or lose its place, and says whether it did.
    pub fn try_leave_queue(self: &Rc<Self>, is_first: bool) -> bool {
        let next =
            self.update("", |request, replica, store| request.try_leave_queue(replica, store, is_first));
        let Some(next) = next else { return false };
        self.wake(next);
        true
    }

    fn is_grpc(&self) -> bool {
        self.request.borrow().arrival().is_grpc
    }

    fn buffer_bytes(&self) -> u64 {
        if self.request.borrow().is_streaming() { reading::buffer_bytes() } else { 0 }
    }

    fn update<T>(
        self: &Rc<Self>,
        cause: &str,
        input: impl FnOnce(&mut ProxiedRequest, &mut Replica, &mut SharedData) -> T,
    ) -> T {
        let mut request = self.request.borrow_mut();
        let value = self.policy.update(cause, |replica, store| input(&mut request, replica, store));
        self.policy.track(&mut request, self);
        drop(request);
        self.set_timer();
        value
    }

    /// A timer that is too early is left alone, since polling early is harmless and most never ring.
    fn set_timer(self: &Rc<Self>) {
        let wake_at = self.request.borrow().wake_at();
        let mut timer = self.timer.borrow_mut();
        if wake_at < timer.as_ref().map_or(Nanos::NEVER, Timer::at) {
            *timer = Some(Timer::set(wake_at, self));
        }
    }

    /// Obeys from outside the request's own callbacks. It leaves the current context.
    fn wake(self: &Rc<Self>, next: Next) {
        if next == Next::Wait {
            return;
        }
        timers::take_turn();
        let context = if let Next::Release(id) = next { id } else { self.context };
        if host::switch_to(context) {
            self.obey(next);
            if let Next::Route | Next::Release(_) = next {
                host::resume_request();
            }
        }
    }

    fn obey(self: &Rc<Self>, next: Next) {
        match next {
            Next::Route => self.route(),
            Next::Reply(failure) => {
                self.answer.replace(Answer::Sent);
                replies::send(&Reply::to_failure(
                    &self.policy.settings,
                    &self.policy.name,
                    &failure,
                    self.is_grpc(),
                ));
            }
            Next::Abort => {
                self.answer.replace(Answer::Aborting);
                replies::send(&Reply { status: 504, headers: Vec::new(), body: "timeout".to_owned() });
            }
            Next::Cut => replies::cut(),
            Next::Wait | Next::Release(_) | Next::MarkGaveUp => {}
        }
    }

    fn route(self: &Rc<Self>) {
        let has_gate = || {
            let is_certain = self.config.gates.is_certain();
            self.is_gate_uncertain.set(!is_certain);
            is_certain
        };
        let plan = self.request.borrow_mut().plan_retries(&self.policy.replica.borrow(), has_gate);
        if let Some(plan) = plan {
            let statuses =
                self.is_gate_uncertain.get().then(|| self.policy.retried_statuses(plan.is_repeatable));
            gate::instruct_router(&plan, statuses, self.config.keeps_route);
            self.link.replace(Some(Link::new(self.context, self)));
        }
    }

    fn end_probe(self: &Rc<Self>, bytes_before: u64, reading: &Reading) {
        timers::take_turn();
        if reading::request_bytes() >= bytes_before + UPLOAD_PROBE_BYTES {
            self.request.borrow_mut().note_blocked_upload();
        }
        if self.take_response(reading) == Action::Continue {
            replies::resume();
        }
    }
}

impl Alarm for Exchange {
    fn ring(self: Rc<Self>) {
        self.timer.take();
        if !host::switch_to(self.context) {
            return;
        }
        match self.answer.take() {
            Answer::Probing { until, bytes, reading } if host::now() >= until => {
                self.end_probe(bytes, &reading)
            }
            probing @ Answer::Probing { until, .. } => {
                self.answer.replace(probing);
                self.timer.replace(Some(Timer::set(until, &self)));
            }
            Answer::None => {
                // Of all that a poll can log, only what follows a dropped try or a timeout has a cause.
                let dropped = self.request.borrow().dropped_try().map(reading::describe_dropped_try);
                let cause =
                    dropped.unwrap_or(if self.request.borrow().is_running() { "timeout" } else { "" });
                let buffer_bytes = self.buffer_bytes();
                self.wake(
                    self.update(cause, |request, replica, store| request.poll(replica, store, buffer_bytes)),
                );
            }
            other => _ = self.answer.replace(other),
        }
        self.policy.serve_queue();
    }
}
