//! tripline's policies as an Envoy filter.
//!
//! A filter cannot make the router send a request again, so this one only gates attempts. On a route that
//! retries, it sits behind an internal listener: it marks a response that should be retried, the route in
//! front sends the request again on that mark, and the filter holds the new attempt until it is due.
//!
//! Each worker thread has a VM of its own, and they share each policy through a [`tripline::proxy`].

// Only Envoy has the functions that this imports. Clippy reads it on any target.
#![cfg(any(target_arch = "wasm32", clippy))]
// The SDK's entry point has no documentation, and nothing else here is public.
#![allow(missing_docs)]

mod exchange;
mod gate;
mod hop;
mod host;
mod policies;
mod reading;
mod stats;
mod timers;

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType, LogLevel};
use tripline::{Level, Nanos};

use exchange::Exchange;
use policies::Policies;
use timers::Timer;

/// Envoy may still reject a config that the filter has read. One that lives this long was taken.
const PROBATION: Nanos = Nanos::from_secs(1);

proxy_wasm::main! {{
    // This also sends a panic's message to Envoy's log.
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(Plugin { id, policies: None, probation: None }));
}}

/// One config of the filter. After a reload, a VM has the old and the new one for a while.
struct Plugin {
    id: u32,
    policies: Option<Rc<Policies>>,
    probation: Option<Timer>,
}

impl Context for Plugin {
    fn on_done(&mut self) -> bool {
        (self.policies, self.probation) = (None, None);
        timers::remove_root(self.id);
        true
    }
}

impl RootContext for Plugin {
    fn on_configure(&mut self, _size: usize) -> bool {
        match Policies::read(&self.get_plugin_configuration().unwrap_or_default()) {
            Ok(policies) => self.policies = Some(Rc::new(policies)),
            Err(error) => {
                host::log(Level::Error, &format!("the config is refused: {error}"));
                return false;
            }
        }
        self.probation = self.policies.as_ref().map(|policies| Timer::set(host::now() + PROBATION, policies));
        timers::add_root(self.id);
        true
    }

    fn on_tick(&mut self) {
        timers::renew_turns();
        timers::ring_due();
        stats::publish_memory();
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        timers::renew_turns();
        Some(Box::new(Stream { id, policies: self.policies.clone()?, exchange: None }))
    }
}

/// One request as the filter sees it. Behind the hop, that is one attempt.
struct Stream {
    id: u32,
    policies: Rc<Policies>,
    /// `None` if the request has no policy.
    exchange: Option<Rc<Exchange>>,
}

impl Stream {
    fn decide(&self, decide: impl FnOnce(&Rc<Exchange>) -> Action) -> Action {
        let action = self.exchange.as_ref().map_or(Action::Continue, decide);
        timers::arm();
        action
    }
}

impl Context for Stream {
    fn on_done(&mut self) -> bool {
        if let Some(exchange) = self.exchange.take() {
            exchange.on_done();
            timers::catch_up();
            timers::arm();
        }
        true
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _count: usize, is_last: bool) -> Action {
        self.exchange = Exchange::open(self.id, &self.policies, is_last);
        self.decide(Exchange::on_request_headers)
    }

    fn on_http_request_body(&mut self, size: usize, is_last: bool) -> Action {
        self.exchange.iter().for_each(|exchange| exchange.on_request_body(size, is_last));
        Action::Continue
    }

    fn on_http_request_trailers(&mut self, _count: usize) -> Action {
        self.on_http_request_body(0, true)
    }

    fn on_http_response_headers(&mut self, _count: usize, is_last: bool) -> Action {
        if self.exchange.as_ref().is_some_and(|exchange| exchange.has_replied()) {
            return Action::Continue;
        }
        // A backend must not be able to ask for a retry.
        if self.policies.is_behind_hop {
            hop::unmark_response();
        }
        self.decide(|exchange| exchange.on_response_headers(is_last))
    }

    fn on_http_response_trailers(&mut self, _count: usize) -> Action {
        self.exchange.iter().for_each(Exchange::on_response_trailers);
        Action::Continue
    }
}
