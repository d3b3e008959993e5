//! Reads what happened to an attempt out of Envoy's headers and properties.

use proxy_wasm::types::MapType::{self, HttpRequestHeaders, HttpResponseHeaders};
use tripline::cell::{Trial, hop};
use tripline::http::{Hints, Request, Resend, is_grpc, status_of_grpc_header};
use tripline::{Call, Kind, Nanos, Outcome, Settings, Step, Verdict};

use crate::host;

/// The request's body, as far as it has come.
pub struct Upload {
    declared_bytes: Option<u64>,
    bytes: u64,
    ended_at: Option<Nanos>,
}

impl Upload {
    pub fn begin(has_body: bool) -> Self {
        let declared_bytes = has_body.then(|| host::number_header(HttpRequestHeaders, "content-length"));
        Self {
            declared_bytes: declared_bytes.flatten(),
            bytes: 0,
            ended_at: (!has_body).then_some(Nanos::ZERO),
        }
    }

    pub fn add(&mut self, bytes: usize, is_last: bool) {
        self.bytes += bytes as u64;
        self.ended_at = is_last.then(host::now);
    }

    /// Whether the route in front is sure to keep all of the body.
    pub fn is_replayable(&self) -> bool {
        self.ended_at
            .map(|_| self.bytes)
            .or(self.declared_bytes)
            .is_some_and(|all| all <= hop::MAX_BODY_BYTES)
    }
}

/// An attempt that was let through to the router.
#[derive(Clone, Copy)]
pub struct Sent {
    pub number: u32,
    pub at: Nanos,
    /// When the headers came of a gRPC response whose status is still to come.
    pub answered_at: Option<Nanos>,
}

impl Sent {
    /// Reports the outcome, without blaming the upstream for the time of the client's upload or of a stream
    /// that was already answered. Else slow clients could open the breaker.
    pub fn finish(
        &self,
        call: &mut Call,
        mut outcome: Outcome<'_>,
        upload: &Upload,
        trial: &mut Trial<'_>,
    ) -> Step {
        let now = trial.now;
        let waited = self.answered_at.unwrap_or(now) - upload.ended_at.unwrap_or(now).max(self.at);
        let excused = now - self.at - waited;
        if outcome.kind != Kind::Deadline {
            call.excuse(excused);
        } else if excused > waited {
            outcome.verdict = Some(Verdict::Ignored);
        }
        call.finish(trial.policy, self.number, &outcome, now)
    }
}

pub fn is_grpc_message(headers: MapType) -> bool {
    host::header(headers, "content-type").is_some_and(|content_type| is_grpc(&content_type))
}

/// Whether the current request may be sent again, if its body can be.
pub fn resend(settings: &Settings) -> Resend {
    let Some(retry) = &settings.retry else { return Resend::Always };
    let method = host::header(HttpRequestHeaders, ":method").unwrap_or_default();
    let request = Request {
        is_proxied: true,
        has_idempotency_key: retry.trust_idempotency_key
            && host::header(HttpRequestHeaders, "idempotency-key").is_some(),
        ..Request::new(str::from_utf8(&method).unwrap_or_default())
    };
    settings.resend(&request).min(Resend::Always)
}

/// An outcome, with its cause in words for the log.
pub type Report = (Outcome<'static>, String);

/// What the response's headers say; `None` for a gRPC response whose status will be in its trailers.
pub fn read_response(settings: &Settings, is_grpc_call: bool, is_last: bool) -> Option<Report> {
    let mut status = host::number_header(HttpResponseHeaders, ":status").unwrap_or(502);
    if status == 200 && is_grpc_call && is_grpc_message(HttpResponseHeaders) {
        status = is_last.then(|| grpc_status(HttpResponseHeaders))?;
    }
    if status >= 400
        && let Some(report) = read_local_reply()
    {
        return Some(report);
    }
    let mut report = report_status(status);
    if settings.wants_hints(status) {
        report.0.hints = Hints::read(settings, host::joined_response_header, host::wall_millis());
    }
    Some(report)
}

pub fn read_trailers() -> Report {
    report_status(grpc_status(MapType::HttpResponseTrailers))
}

/// What became of a gRPC response that ended without a status.
pub fn read_broken_stream() -> Report {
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
    (Outcome::response(status), if status < 400 { String::new() } else { format!("status {status}") })
}

/// What went wrong, if the response is Envoy's own. The numbers are Envoy's response flags.
fn read_local_reply() -> Option<Report> {
    const NO_HEALTHY_UPSTREAM: u64 = 0x2;
    const TIMEOUT: u64 = 0x4;
    const LOCAL_RESET: u64 = 0x8;
    const REMOTE_RESET: u64 = 0x10;
    const CONNECTION_FAILURE: u64 = 0x20;
    const CONNECTION_TERMINATION: u64 = 0x40;
    const OVERFLOW: u64 = 0x80;
    const PROTOCOL_ERROR: u64 = 0x80_0000;

    let details = Some(details()).filter(|details| details != VIA_UPSTREAM)?;
    let flags = host::integer_property(&["response", "flags"]).unwrap_or(0);
    // Under a retry policy of Envoy's own, an earlier try may have been sent.
    let was_tried_before = || host::integer_property(&["upstream", "request_attempt_count"]) > Some(1);
    let kind = if flags & TIMEOUT != 0 {
        Kind::Timeout
    } else if flags & (LOCAL_RESET | REMOTE_RESET | CONNECTION_TERMINATION | PROTOCOL_ERROR) != 0 {
        Kind::Transport
    } else if flags & (CONNECTION_FAILURE | NO_HEALTHY_UPSTREAM) != 0 {
        if was_tried_before() { Kind::Transport } else { Kind::Unsent }
    } else if flags & OVERFLOW != 0 {
        Kind::Refused
    } else {
        // Another filter's answer, or Envoy's to a bad request, says nothing about the upstream.
        Kind::Cancelled
    };
    Some((Outcome::of(kind), details))
}
