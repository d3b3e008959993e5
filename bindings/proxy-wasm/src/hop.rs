//! The filter's side of the internal hop, which turns a marked response into another attempt.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use proxy_wasm::types::MapType::{HttpRequestHeaders, HttpResponseHeaders};
use tripline::http::Reply;
use tripline::proxy::hop as names;
use tripline::{Call, Nanos};

use crate::gate::Gate;
use crate::host;
use crate::timers::{Alarm, Timer};

/// The next attempt comes within milliseconds, unless the client has left.
const PATIENCE: Nanos = Nanos::from_secs(10);

/// What the attempts of one call have in common. The route in front draws it, so no client can choose it.
pub struct Link(Vec<u8>);

/// A call between two attempts. It holds no permit, so it can simply be forgotten.
struct Parked {
    link: Vec<u8>,
    gate: Rc<Gate>,
    call: Call,
}

type Table = BTreeMap<Vec<u8>, (Rc<Parked>, Timer)>;

thread_local! {
    // Both ends of a hop run on one thread. The table is the VM's, so that a call survives a reload.
    static PARKED: RefCell<Table> = RefCell::default();
}

/// Whether this config of the filter says that it is behind the hop. Elsewhere a link would be the client's.
pub fn is_declared() -> bool {
    host::property(&["plugin_root_id"]).is_some_and(|id| id == names::ROOT_ID.as_bytes())
}

pub fn unmark_response() {
    host::set_header(HttpResponseHeaders, names::RETRY_HEADER, None);
}

pub fn mark_response() {
    host::set_header(HttpResponseHeaders, names::RETRY_HEADER, Some("1"));
    // With this header a backend could make the router ignore the mark.
    host::set_header(HttpResponseHeaders, "x-envoy-ratelimited", None);
}

/// Stands in for the response of an attempt that timed out.
pub fn marked_reply() -> Reply {
    Reply { status: 504, headers: vec![(names::RETRY_HEADER.into(), "1".into())], body: String::new() }
}

impl Link {
    /// The current request's link. The route removes it: if the filter did, Envoy would match the route again.
    pub fn read() -> Option<Self> {
        host::header(HttpRequestHeaders, names::LINK_HEADER).map(Self)
    }

    /// The hop speaks HTTP/1, in which a response that has a length can have no trailers.
    pub fn make_room_for_trailers(&self) {
        host::set_header(HttpResponseHeaders, "content-length", None);
    }

    pub fn park(self, gate: Rc<Gate>, call: Call) {
        let parked = Rc::new(Parked { link: self.0.clone(), gate, call });
        let timer = Timer::set(host::now() + PATIENCE, &parked);
        PARKED.with_borrow_mut(|table| table.insert(self.0, (parked, timer)));
    }

    /// The call whose next attempt this is, if it is not the first.
    pub fn unpark(&self) -> Option<(Rc<Gate>, Call)> {
        let (parked, _) = PARKED.with_borrow_mut(|table| table.remove(&self.0))?;
        Rc::into_inner(parked).map(|Parked { gate, call, .. }| (gate, call))
    }
}

impl Alarm for Parked {
    fn ring(self: Rc<Self>) {
        PARKED.with_borrow_mut(|table| table.remove(&self.link));
    }
}
