//! tripline's policies as an Envoy filter.
//!
//! The filter is listed twice. Among a listener's filters it admits each request and sees its final response.
//! Under the router, as the gate, it holds each of the router's tries until the policy allows it.
//!
//! Each worker thread has a VM of its own, and they share each policy through [`tripline::proxy`].

// Only Envoy has the functions that this imports. Clippy reads it on any target.
#![cfg(any(target_arch = "wasm32", clippy))]
// The SDK's entry point has no documentation, and nothing else here is public.
#![allow(missing_docs)]

mod exchange;
mod fleet;
mod gate;
mod host;
mod keys;
mod policies;
mod reading;
mod reloads;
mod replies;
mod stats;
mod timers;
mod worker_policy;

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType, LogLevel};
use tripline::Level;
use tripline::proxy::router::{GATE_ROOT_ID, KEEP_ROUTE_ROOT_ID};

use exchange::Exchange;
use gate::{GateOnEveryCluster, Try};
use policies::Policies;

const HOP_ROOT_ID: &str = "behind-hop";
const HOP_UPGRADE: &str = "root_id \"behind-hop\" is for the internal hop, which is gone. Run `tripline envoy` \
    again. In a config of your own, move the routes back to the listener in front, delete the hop's listener and \
    cluster, and list this filter, without a root_id, there and again in the router's upstream_http_filters, as \
    `tripline envoy --output blocks` shows";

proxy_wasm::main! {{
    // This also sends a panic's message to Envoy's log.
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(Plugin { id, policies: None, gate: None }));
}}

/// One config of the filter. After a reload, a VM has the old and the new one for a while.
struct Plugin {
    id: u32,
    /// `None` for a gate that has no config.
    policies: Option<Rc<Policies>>,
    gate: Option<GateOnEveryCluster>,
}

impl Plugin {
    fn configure(&mut self) -> Result<(), String> {
        host::check(self.id)?;
        match host::text_property(&["plugin_root_id"]).as_str() {
            HOP_ROOT_ID => return Err(HOP_UPGRADE.to_owned()),
            GATE_ROOT_ID => self.gate = Some(GateOnEveryCluster::declare()),
            root_id => {
                let keeps_route = root_id == KEEP_ROUTE_ROOT_ID;
                let text = self.get_plugin_configuration().unwrap_or_default();
                self.policies = Some(Policies::read(&text, keeps_route).map_err(|error| error.to_string())?);
            }
        }
        Ok(())
    }
}

impl Context for Plugin {
    fn on_http_call_response(&mut self, token: u32, _headers: usize, body_size: usize, _trailers: usize) {
        fleet::on_reply(token, body_size);
        timers::arm();
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        if let Some(policies) = &self.policies {
            policies.retire();
        }
        timers::remove_root(self.id);
    }
}

impl RootContext for Plugin {
    fn on_configure(&mut self, _size: usize) -> bool {
        if let Err(problem) = self.configure() {
            host::log(Level::Error, &format!("the config is refused: {problem}"));
            return false;
        }
        timers::add_root(self.id);
        true
    }

    fn on_tick(&mut self) {
        timers::tick(self.id);
        stats::publish_memory();
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        timers::renew_turns();
        Some(Box::new(Stream { id, role: Role::New(self.policies.clone()) }))
    }
}

/// A request at the listener, or one of its tries at the gate.
struct Stream {
    id: u32,
    role: Role,
}

enum Role {
    New(Option<Rc<Policies>>),
    Request(Rc<Exchange>),
    Try(Try),
    /// It has no policy.
    Untouched,
}

/// Envoy deletes a context however its stream ends. It calls `on_done` just before, but each call into the VM is
/// costly, so the build leaves that export out.
impl Drop for Stream {
    fn drop(&mut self) {
        match &self.role {
            Role::Request(exchange) => {
                exchange.end();
                exchange.close();
                timers::catch_up();
            }
            Role::Try(at_gate) => at_gate.end(),
            Role::New(_) | Role::Untouched => return,
        }
        timers::arm();
    }
}

impl Context for Stream {}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _count: usize, is_last: bool) -> Action {
        let Role::New(policies) = std::mem::replace(&mut self.role, Role::Untouched) else {
            return Action::Continue;
        };
        let action = match policies {
            Some(policies) if !gate::is_under_router() => match Exchange::open(self.id, policies, is_last) {
                Some(exchange) => {
                    self.role = Role::Request(exchange.clone());
                    exchange.on_request_headers()
                }
                None => Action::Continue,
            },
            _ => match Try::open(self.id) {
                Some(at_gate) => {
                    let action = at_gate.on_request_headers();
                    self.role = Role::Try(at_gate);
                    action
                }
                None => Action::Continue,
            },
        };
        timers::arm();
        action
    }

    fn on_http_request_body(&mut self, size: usize, is_last: bool) -> Action {
        if let Role::Request(exchange) = &self.role {
            exchange.on_request_body(size, is_last);
        }
        Action::Continue
    }

    fn on_http_request_trailers(&mut self, _count: usize) -> Action {
        self.on_http_request_body(0, true)
    }

    fn on_http_response_headers(&mut self, _count: usize, is_last: bool) -> Action {
        let action = match &mut self.role {
            Role::Request(exchange) => exchange.on_response_headers(is_last),
            // The gate never pauses a response: a retry would delete its context, and the SDK would panic.
            Role::Try(at_gate) => {
                at_gate.on_response_headers(is_last);
                Action::Continue
            }
            Role::New(_) | Role::Untouched => return Action::Continue,
        };
        timers::arm();
        action
    }

    fn on_http_response_body(&mut self, size: usize, is_last: bool) -> Action {
        if let Role::Request(exchange) = &self.role {
            exchange.on_response_body(size, is_last);
            timers::arm();
        }
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _count: usize) -> Action {
        if let Role::Request(exchange) = &self.role {
            exchange.on_response_trailers();
            timers::arm();
        }
        Action::Continue
    }

    /// Envoy calls this just before it writes its access logs.
    fn on_log(&mut self) {
        if let Role::Request(exchange) = &self.role {
            exchange.end();
            exchange.write_filter_state();
        }
    }
}
