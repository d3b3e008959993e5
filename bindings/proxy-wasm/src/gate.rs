//! The filter under the router, and the headers that make the router retry. See [`tripline::proxy::router`].

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use proxy_wasm::types::Action;
use proxy_wasm::types::MapType::{HttpRequestHeaders, HttpResponseHeaders};
use tripline::proxy::router::{RetriedStatuses, RetryPlan, WAIT_HEADER, headers};
use tripline::{Nanos, OneLine};

use crate::exchange::Exchange;
use crate::host;

/// The filter state that leads from a try to its request. A mirror's tries do not have it.
const LINK: &str = "tripline_link";
/// The router retries no response that has this header, whatever the route says.
const NO_RETRY_HEADER: &str = "x-envoy-ratelimited";

thread_local! {
    /// Tells this VM's links from another's.
    static VM_ID: [u8; 4] = (host::random() as u32).to_le_bytes();
    /// The response header on which the router retries. Its name is random, so that no upstream can send it.
    static RETRY_HEADER: String = format!("x-tripline-retry-{:08x}", host::random() as u32);
    /// The requests whose tries the gate holds, by their contexts.
    static LINKED: RefCell<BTreeMap<u32, Weak<Exchange>>> = RefCell::default();
    static DECLARED_GATES: Cell<u32> = const { Cell::new(0) };
}

/// Whether the current context is the gate's. Among a listener's filters no host has been chosen yet, and a
/// property that is absent costs least to ask for.
pub fn is_under_router() -> bool {
    host::property(&["upstream", "address"]).is_some()
}

/// While this lives, a gate is taken to be on every cluster without having been seen there.
pub struct GateOnEveryCluster(());

impl GateOnEveryCluster {
    pub fn declare() -> Self {
        DECLARED_GATES.set(DECLARED_GATES.get() + 1);
        Self(())
    }
}

impl Drop for GateOnEveryCluster {
    fn drop(&mut self) {
        DECLARED_GATES.set(DECLARED_GATES.get() - 1);
    }
}

/// On which clusters one config's requests meet the gate. A cluster's own `http_filters` displace it.
///
/// With a gate the router may make many tries, since the gate lets only the policy's through. So a cluster on
/// which it was ever missing is not trusted again.
#[derive(Default)]
pub struct KnownGates {
    by_cluster: RefCell<BTreeMap<Vec<u8>, bool>>,
    was_missing: Cell<bool>,
}

impl KnownGates {
    /// Whether the current request is sure to meet the gate.
    pub fn is_certain(&self) -> bool {
        if DECLARED_GATES.get() > 0 && !self.was_missing.get() {
            return true;
        }
        self.by_cluster.borrow().get(&cluster_name()) == Some(&true)
    }

    pub fn note_present(&self) {
        self.by_cluster.borrow_mut().entry(cluster_name()).or_insert(true);
    }

    pub fn note_missing(&self) {
        self.was_missing.set(true);
        let cluster = cluster_name();
        if self.by_cluster.borrow_mut().insert(cluster.clone(), false) != Some(false)
            && host::is_first_time("no gate")
        {
            let text = format!(
                "requests to the cluster {} meet no tripline filter under the router, so Envoy retries them by \
                 itself: with its own backoff, without Retry-After, the retry budget or the limits, and the breaker \
                 sees only the last attempt. List the filter again in the router's upstream_http_filters, or in \
                 the cluster's http_filters if it has any",
                OneLine(&String::from_utf8_lossy(&cluster))
            );
            host::log(tripline::Level::Warn, &text);
        }
    }
}

fn cluster_name() -> Vec<u8> {
    host::property(&["xds", "cluster_name"]).unwrap_or_default()
}

/// Lets the gate find a request. Dropping it ends that.
pub struct Link(u32);

impl Link {
    /// Links the current request.
    pub fn new(context: u32, exchange: &Rc<Exchange>) -> Self {
        LINKED.with_borrow_mut(|linked| linked.insert(context, Rc::downgrade(exchange)));
        host::set_filter_state(LINK, [VM_ID.with(|id| *id), context.to_le_bytes()].as_flattened());
        Self(context)
    }
}

/// Tells the router how to retry the current request. `statuses` are for a request that may meet no gate.
pub fn instruct_router(plan: &RetryPlan, statuses: Option<&RetriedStatuses>, keeps_route: bool) {
    let set = |name, value: &str| {
        if keeps_route {
            host::set_filter_state(name, value.as_bytes());
        } else {
            host::set_header(HttpRequestHeaders, name, Some(value));
        }
    };
    set(headers::MAX_RETRIES, &plan.max_retries.to_string());
    RETRY_HEADER.with(|name| set(headers::RETRIABLE_HEADER, name));
    match statuses {
        None => set(headers::RETRY_ON, plan.retry_on),
        Some(statuses) => {
            set(headers::RETRY_ON, &format!("{},retriable-status-codes", plan.retry_on));
            set(headers::RETRIABLE_STATUSES, &statuses.http);
            set(headers::RETRY_GRPC_ON, &statuses.grpc);
        }
    }
    if plan.per_try_timeout != Nanos::NEVER {
        set(headers::PER_TRY_TIMEOUT, &plan.per_try_timeout.ceil_millis().to_string());
    } else if !keeps_route {
        // A client that Envoy trusts may have set this itself, and its impatience is not the upstream's fault.
        host::set_header(HttpRequestHeaders, headers::PER_TRY_TIMEOUT, None);
    }
    if plan.hedges {
        set(headers::HEDGE, "true");
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        LINKED.with_borrow_mut(|linked| linked.remove(&self.0));
    }
}

/// What the gate has added to the last response that it saw. The listener's filter takes it off again.
#[derive(Clone, Copy, Default)]
pub enum Mark {
    #[default]
    None,
    Retry,
    NoRetry,
}

impl Mark {
    pub fn retry(wait_seconds: u64) -> Self {
        RETRY_HEADER.with(|name| host::set_header(HttpResponseHeaders, name, Some("1")));
        let wait = (wait_seconds > 0).then(|| wait_seconds.to_string());
        host::set_header(HttpResponseHeaders, WAIT_HEADER, wait.as_deref());
        host::set_header(HttpResponseHeaders, NO_RETRY_HEADER, None);
        Self::Retry
    }

    pub fn no_retry() -> Self {
        if host::header(HttpResponseHeaders, NO_RETRY_HEADER).is_some() {
            return Self::None;
        }
        host::set_header(HttpResponseHeaders, NO_RETRY_HEADER, Some("true"));
        Self::NoRetry
    }

    pub fn remove(self) {
        match self {
            Self::None => {}
            Self::NoRetry => host::set_header(HttpResponseHeaders, NO_RETRY_HEADER, None),
            Self::Retry => {
                RETRY_HEADER.with(|name| host::set_header(HttpResponseHeaders, name, None));
                host::set_header(HttpResponseHeaders, WAIT_HEADER, None);
            }
        }
    }
}

/// One try at the gate. Before 1.40, Envoy never ends a try that overflows a connection pool, so this stays small.
pub struct Try {
    context: u32,
    request_context: u32,
    is_answered: bool,
}

impl Try {
    /// The current try; `None` if its request is left to the router.
    pub fn open(context: u32) -> Option<Self> {
        let link = host::property(&[LINK])?;
        let request_context = u32::from_le_bytes(link.strip_prefix(&VM_ID.with(|id| *id))?.try_into().ok()?);
        Some(Self { context, request_context, is_answered: false })
    }

    fn exchange(&self) -> Option<Rc<Exchange>> {
        LINKED.with_borrow(|linked| linked.get(&self.request_context)?.upgrade())
    }

    pub fn on_request_headers(&self) -> Action {
        let is_released = self.exchange().is_some_and(|exchange| exchange.on_try(self.context));
        if is_released { Action::Continue } else { Action::Pause }
    }

    pub fn on_response_headers(&mut self, is_last: bool) {
        self.is_answered = true;
        if let Some(exchange) = self.exchange() {
            exchange.on_try_answered(self.context, is_last);
        }
    }

    pub fn end(&self) {
        if !self.is_answered
            && let Some(exchange) = self.exchange()
        {
            exchange.on_try_dropped(self.context);
        }
    }
}
