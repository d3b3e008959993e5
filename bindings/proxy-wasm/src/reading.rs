//! Reads a request, and what became of it, out of Envoy's headers and properties.

use std::net::SocketAddr;

use proxy_wasm::types::MapType::{self, HttpRequestHeaders, HttpResponseHeaders, HttpResponseTrailers};
use tripline::host::Body;
use tripline::http::{Hints, Request, Resend, is_grpc, parse_grpc_timeout, status_of_grpc_header};
use tripline::proxy::{Arrival, Response};
use tripline::settings::{Proxy, ProxyKey, RequestHeader};
use tripline::{Kind, Nanos, Outcome, Priority, Settings};

use crate::host;

/// Envoy's response flags.
mod flags {
    pub const NO_HEALTHY_UPSTREAM: u64 = 0x2;
    pub const TIMEOUT: u64 = 0x4;
    pub const LOCAL_RESET: u64 = 0x8;
    pub const REMOTE_RESET: u64 = 0x10;
    pub const CONNECTION_FAILURE: u64 = 0x20;
    pub const CONNECTION_TERMINATION: u64 = 0x40;
    pub const OVERFLOW: u64 = 0x80;
    pub const IDLE_TIMEOUT: u64 = 0x1_0000;
    pub const UPSTREAM_MAX_DURATION: u64 = 0x8_0000;
    pub const MAX_DURATION: u64 = 0x40_0000;
    pub const PROTOCOL_ERROR: u64 = 0x80_0000;
    pub const DNS_FAILURE: u64 = 0x400_0000;
}

/// What the current request's headers say. Reading one is costly, so only those that matter are read.
pub fn request(settings: &Settings, is_last: bool, now: Nanos) -> Arrival {
    // Even without a body, since Envoy then gives its own errors as a 200 too.
    let is_grpc = content_type(HttpRequestHeaders).is_some_and(|value| is_grpc(&value));
    let body_bytes = if is_last { None } else { host::number_header(HttpRequestHeaders, "content-length") };
    let timeout = if is_grpc { host::header(HttpRequestHeaders, "grpc-timeout") } else { None };
    let setting = |read: fn(&Proxy) -> &Option<RequestHeader>| {
        let header = read(settings.proxy.as_ref()?).as_ref()?;
        String::from_utf8(host::header(HttpRequestHeaders, &header.header)?).ok()
    };
    // A cost that is too large to count is over any limit.
    let cost = |text: String| Some(u32::try_from(text.trim().parse::<u128>().ok()?).unwrap_or(u32::MAX));
    Arrival {
        resend: resend(settings),
        has_body: !is_last && (is_grpc || body_bytes > Some(0) || !opens_tunnel()),
        body_bytes,
        is_grpc,
        deadline: timeout
            .and_then(|value| parse_grpc_timeout(&value))
            .map_or(Nanos::NEVER, |left| now + left),
        priority: setting(|proxy| &proxy.priority)
            .and_then(|word| Priority::from_word(word.trim()))
            .unwrap_or_default(),
        cost: setting(|proxy| &proxy.cost).and_then(cost).unwrap_or(1),
    }
}

/// The current request's key. A blank one is none.
pub fn key(source: &ProxyKey) -> Option<Vec<u8>> {
    match source {
        ProxyKey::Header(name) => {
            host::header(HttpRequestHeaders, name).filter(|key| !key.trim_ascii().is_empty())
        }
        ProxyKey::ClientAddress => {
            let address: SocketAddr = host::text_property(&["source", "address"]).parse().ok()?;
            Some(address.ip().to_canonical().to_string().into_bytes())
        }
    }
}

/// Such a request never ends, yet its client sends nothing more before the response.
fn opens_tunnel() -> bool {
    host::header(HttpRequestHeaders, "upgrade").is_some()
        || host::header(HttpRequestHeaders, ":method").is_some_and(|method| method == b"CONNECT")
}

fn content_type(headers: MapType) -> Option<Vec<u8>> {
    host::header(headers, "content-type")
}

fn resend(settings: &Settings) -> Resend {
    let Some(retry) = &settings.retry else { return Resend::Always };
    let method = host::header(HttpRequestHeaders, ":method").unwrap_or_default();
    let key =
        if retry.trust_idempotency_key { host::header(HttpRequestHeaders, "idempotency-key") } else { None };
    settings.resend(&Request {
        is_proxied: true,
        idempotency_key: &key.unwrap_or_default(),
        ..Request::new(str::from_utf8(&method).unwrap_or_default())
    })
}

/// How much of the current request Envoy has received, whether or not a filter has seen it.
pub fn request_bytes() -> u64 {
    host::integer_property(&["request", "total_size"]).unwrap_or(0)
}

/// Who made a response.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Upstream,
    Envoy,
}

/// A response's headers.
pub struct Reading {
    pub response: Response,
    /// What went wrong, in words for the log.
    pub cause: String,
    /// A success is taken to be the upstream's without asking.
    pub origin: Origin,
    pub is_last: bool,
}

impl Reading {
    /// Whether the request got as far as the gate, if there is one.
    pub fn has_reached_gates_place(&self) -> bool {
        self.response.outcome.kind == Kind::Transport || origin() == Origin::Upstream
    }
}

pub fn origin() -> Origin {
    if details() == "via_upstream" { Origin::Upstream } else { Origin::Envoy }
}

fn details() -> String {
    host::text_property(&["response", "code_details"])
}

fn response_flags() -> u64 {
    host::integer_property(&["response", "flags"]).unwrap_or(0)
}

/// The current response, which is the upstream's.
pub fn upstream_response(settings: &Settings, is_grpc_call: bool, is_last: bool) -> Reading {
    let mut status = host::number_header(HttpResponseHeaders, ":status").unwrap_or(502);
    let content_type = if is_grpc_call || !is_last { content_type(HttpResponseHeaders) } else { None };
    let content_type = content_type.unwrap_or_default();
    if status == 200 && is_last && is_grpc_call && is_grpc(&content_type) {
        status = grpc_status(HttpResponseHeaders);
    }
    let mut outcome = Outcome::response(status);
    if settings.wants_hints(status) {
        outcome.hints = Hints::read(settings, status, host::joined_response_header, host::wall_millis());
    }
    Reading {
        response: Response { outcome, body: (!is_last).then(|| Body::of_response(status, &content_type)) },
        cause: if status < 400 { String::new() } else { format!("HTTP {status}") },
        origin: Origin::Upstream,
        is_last,
    }
}

/// The current response, which may be Envoy's own.
pub fn response(settings: &Settings, is_grpc_call: bool, is_last: bool) -> Reading {
    let reading = upstream_response(settings, is_grpc_call, is_last);
    if reading.response.outcome.status < Some(400) || origin() == Origin::Upstream {
        return reading;
    }
    let cause = details();
    let response = Response { outcome: local_outcome(&cause), body: None };
    Reading { response, cause, origin: Origin::Envoy, is_last }
}

fn local_outcome(details: &str) -> Outcome<'static> {
    use flags::*;
    let flags = response_flags();
    if flags & (TIMEOUT | IDLE_TIMEOUT | UPSTREAM_MAX_DURATION | MAX_DURATION) != 0 {
        // These are the route's or the client's limits, which may be far shorter than the policy's.
        return Outcome { cut_short: true, ..Outcome::of(Kind::Timeout) };
    }
    Outcome::of(if flags & (LOCAL_RESET | REMOTE_RESET | CONNECTION_TERMINATION | PROTOCOL_ERROR) != 0 {
        Kind::Transport
    } else if flags & (CONNECTION_FAILURE | NO_HEALTHY_UPSTREAM | DNS_FAILURE) != 0 {
        connection_failure(details)
    } else if flags & OVERFLOW != 0 {
        Kind::Refused
    } else {
        // Another filter's answer, or Envoy's to a bad request, says nothing about the upstream.
        Kind::Cancelled
    })
}

fn connection_failure(reason: &str) -> Kind {
    if reason.contains("CERTIFICATE_VERIFY_FAILED") { Kind::Untrusted } else { Kind::Unsent }
}

/// How the current try ended, which had no response.
pub fn dropped_try() -> Kind {
    if host::property(&["upstream", "local_address"]).is_some() {
        return Kind::Transport;
    }
    connection_failure(&host::text_property(&["upstream", "transport_failure_reason"]))
}

pub fn describe_dropped_try(kind: Kind) -> &'static str {
    match kind {
        Kind::Unsent => "no connection",
        Kind::Untrusted => "the certificate was refused",
        Kind::Timeout => "timeout",
        _ => "the connection was reset",
    }
}

pub fn router_tries() -> u32 {
    host::integer_property(&["upstream", "request_attempt_count"]).map_or(1, |count| count as u32)
}

/// Whether the router has passed a response on because its cluster had too many retries under way.
pub fn is_retry_overflow() -> bool {
    response_flags() & flags::OVERFLOW != 0 && origin() == Origin::Upstream
}

/// The outcome of a body that has ended without trailers. In gRPC, that leaves the call without a status.
pub fn body_end(is_grpc_call: bool) -> Outcome<'static> {
    if is_grpc_call { Outcome::response(status_of_grpc_header(None)) } else { Outcome::success() }
}

pub fn trailers(is_grpc_call: bool) -> Outcome<'static> {
    if is_grpc_call { Outcome::response(grpc_status(HttpResponseTrailers)) } else { Outcome::success() }
}

fn grpc_status(headers: MapType) -> u16 {
    status_of_grpc_header(host::header(headers, "grpc-status").as_deref())
}

/// Whether it was the upstream that ended a stream in the middle of its response.
pub fn has_upstream_broken() -> bool {
    details().starts_with("upstream_reset")
}

/// What the route's metadata says that Envoy buffers for a client, or 0.
pub fn buffer_bytes() -> u64 {
    let number =
        host::integer_property(&["xds", "route_metadata", "filter_metadata", "tripline", "bufferBytes"]);
    number.map_or(0, |bits| f64::from_bits(bits) as u64)
}
