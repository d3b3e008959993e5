//! Reads a request, and what became of it, out of Envoy's headers and properties.

use proxy_wasm::types::MapType::{self, HttpRequestHeaders, HttpResponseHeaders};
use tripline::http::{Hints, Request, Resend, is_grpc, status_of_grpc_header};
use tripline::proxy::Arrival;
use tripline::{Kind, Outcome, Settings};

use crate::host;

/// What the current request's headers say. Reading one is costly, so only those that matter are read.
pub fn request(settings: &Settings, is_last: bool, has_hop: bool) -> Arrival {
    // Even without a body, since Envoy then gives its own errors as a 200 too.
    let is_grpc = is_grpc_message(HttpRequestHeaders);
    let body_bytes = (!is_last).then(|| host::number_header(HttpRequestHeaders, "content-length")).flatten();
    let has_body = !is_last && (is_grpc || body_bytes > Some(0) || !opens_tunnel());
    Arrival { resend: resend(settings), has_body, body_bytes, is_grpc, has_hop }
}

/// Such a request never ends, yet its client sends nothing more before the response.
fn opens_tunnel() -> bool {
    host::header(HttpRequestHeaders, "upgrade").is_some()
        || host::header(HttpRequestHeaders, ":method").is_some_and(|method| method == b"CONNECT")
}

fn is_grpc_message(headers: MapType) -> bool {
    host::header(headers, "content-type").is_some_and(|content_type| is_grpc(&content_type))
}

fn resend(settings: &Settings) -> Resend {
    let Some(retry) = &settings.retry else { return Resend::Always };
    let method = host::header(HttpRequestHeaders, ":method").unwrap_or_default();
    // Reading a header costs a host call.
    let key = retry.trust_idempotency_key.then(|| host::header(HttpRequestHeaders, "idempotency-key"));
    settings.resend(&Request {
        is_proxied: true,
        idempotency_key: &key.flatten().unwrap_or_default(),
        ..Request::new(str::from_utf8(&method).unwrap_or_default())
    })
}

/// An outcome, with its cause in words for the log.
pub type Report = (Outcome<'static>, String);

/// What the response's headers say; `None` for a gRPC response whose status will be in its trailers.
pub fn response(settings: &Settings, is_grpc_call: bool, is_last: bool) -> Option<Report> {
    let mut status = host::number_header(HttpResponseHeaders, ":status").unwrap_or(502);
    if status == 200 && is_grpc_call && is_grpc_message(HttpResponseHeaders) {
        status = is_last.then(|| grpc_status(HttpResponseHeaders))?;
    }
    if status >= 400
        && let Some(report) = local_reply()
    {
        return Some(report);
    }
    let mut report = report_status(status);
    if settings.wants_hints(status) {
        report.0.hints = Hints::read(settings, status, host::joined_response_header, host::wall_millis());
    }
    Some(report)
}

pub fn trailers() -> Report {
    report_status(grpc_status(MapType::HttpResponseTrailers))
}

/// What became of a gRPC response that ended without a status.
pub fn broken_stream() -> Report {
    let details = details();
    let kind = if details.starts_with("upstream_") || details == VIA_UPSTREAM {
        Kind::Transport
    } else {
        Kind::Cancelled
    };
    (Outcome::of(kind), details)
}

const VIA_UPSTREAM: &str = "via_upstream";

fn details() -> String {
    String::from_utf8_lossy(&host::property(&["response", "code_details"]).unwrap_or_default()).into_owned()
}

fn grpc_status(headers: MapType) -> u16 {
    status_of_grpc_header(host::header(headers, "grpc-status").as_deref())
}

fn report_status(status: u16) -> Report {
    (Outcome::response(status), if status < 400 { String::new() } else { format!("HTTP {status}") })
}

/// What went wrong, if the response is Envoy's own. The numbers are Envoy's response flags.
fn local_reply() -> Option<Report> {
    const NO_HEALTHY_UPSTREAM: u64 = 0x2;
    const TIMEOUT: u64 = 0x4;
    const LOCAL_RESET: u64 = 0x8;
    const REMOTE_RESET: u64 = 0x10;
    const CONNECTION_FAILURE: u64 = 0x20;
    const CONNECTION_TERMINATION: u64 = 0x40;
    const OVERFLOW: u64 = 0x80;
    const IDLE_TIMEOUT: u64 = 0x1_0000;
    const PROTOCOL_ERROR: u64 = 0x80_0000;
    const DNS_FAILURE: u64 = 0x400_0000;

    let details = Some(details()).filter(|details| details != VIA_UPSTREAM)?;
    let flags = host::integer_property(&["response", "flags"]).unwrap_or(0);
    // Under a retry policy of Envoy's own, an earlier try may have been sent.
    let was_tried_before = || host::integer_property(&["upstream", "request_attempt_count"]) > Some(1);
    let kind = if flags & (TIMEOUT | IDLE_TIMEOUT) != 0 {
        Kind::Timeout
    } else if flags & (LOCAL_RESET | REMOTE_RESET | CONNECTION_TERMINATION | PROTOCOL_ERROR) != 0 {
        Kind::Transport
    } else if flags & (CONNECTION_FAILURE | NO_HEALTHY_UPSTREAM | DNS_FAILURE) != 0 {
        if was_tried_before() { Kind::Transport } else { Kind::Unsent }
    } else if flags & OVERFLOW != 0 {
        Kind::Refused
    } else {
        // Another filter's answer, or Envoy's to a bad request, says nothing about the upstream.
        Kind::Cancelled
    };
    Some((Outcome::of(kind), details))
}
