//! The response that a proxy or a server gives for a call that failed.

use crate::base::failure::{ErrorCode, Failure};
use crate::base::time::Nanos;
use crate::settings::{Fallback, Settings};

/// An HTTP response, the same from every host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The status.
    pub status: u16,
    /// Lower-case names with their values, all printable ASCII.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: String,
}

/// The body of an RFC 9457 problem.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Problem<'a> {
    title: &'a str,
    status: u16,
    code: &'a str,
    policy: &'a str,
    attempts: u32,
    may_have_executed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
}

fn header(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}

/// The code `TIMEOUT` alone would not keep a client from multiplying the retries that were made.
fn timed_out_repeatedly(failure: &Failure) -> bool {
    failure.code == ErrorCode::Timeout && failure.attempts > 1
}

impl Settings {
    /// The fixed response for a caller. A gRPC client gets none, since it could not read it.
    pub fn fallback_for(&self, is_grpc: bool) -> Option<&Fallback> {
        if is_grpc { None } else { self.fallback.as_ref() }
    }
}

impl Reply {
    /// The header that carries the [`ErrorCode`].
    pub const ERROR_HEADER: &str = "x-tripline-error";

    /// What a client gets for a failed call: the policy's fallback, or else the failure in its own protocol.
    pub fn to_failure(settings: &Settings, policy: &str, failure: &Failure, is_grpc: bool) -> Self {
        match settings.fallback_for(is_grpc) {
            Some(fallback) => Self::fallback(fallback, failure.code),
            None if is_grpc => Self::grpc(failure),
            None => match failure.injected_status {
                Some(status) => Self::injected(status, failure),
                None => Self::problem(policy, failure),
            },
        }
    }

    /// The response that `chaos` made up, as the upstream might have given it.
    fn injected(status: u16, failure: &Failure) -> Self {
        let gave_up = failure.ran_out_of_retries().then(|| header(Self::ERROR_HEADER, failure.code));
        Self { status, headers: gave_up.into_iter().collect(), body: String::new() }
    }

    /// Tells the client of a failure, as an RFC 9457 problem.
    pub fn problem(policy: &str, failure: &Failure) -> Self {
        let (status, title) = match failure.code {
            ErrorCode::RateLimited => (429, "Too Many Requests"),
            ErrorCode::Timeout => (504, "Gateway Timeout"),
            ErrorCode::Unknown => (502, "Bad Gateway"),
            _ => (503, "Service Unavailable"),
        };
        let Failure { code, attempts, may_have_executed, retry_after, .. } = *failure;
        let mut headers =
            vec![header("content-type", "application/problem+json"), header(Self::ERROR_HEADER, code)];
        if let Some(wait) = retry_after {
            headers.push(header("retry-after", wait.ceil_secs()));
        }
        if timed_out_repeatedly(failure) {
            headers.push(header("x-should-retry", false));
        }
        let retry_after_ms = retry_after.map(Nanos::ceil_millis);
        let problem = Problem {
            title,
            status,
            code: code.as_str(),
            policy,
            attempts,
            may_have_executed,
            retry_after_ms,
        };
        Self { status, headers, body: serde_json::to_string(&problem).unwrap_or_default() }
    }

    /// Tells a gRPC client of a failure, in a response that has only headers.
    pub fn grpc(failure: &Failure) -> Self {
        let mut headers = vec![
            header("content-type", "application/grpc"),
            header("grpc-status", failure.code.grpc_status()),
            header("grpc-message", failure),
            header(Self::ERROR_HEADER, failure.code),
        ];
        if timed_out_repeatedly(failure) {
            headers.push(header("grpc-retry-pushback-ms", -1));
        } else if let Some(wait) = failure.retry_after {
            headers.push(header("grpc-retry-pushback-ms", wait.ceil_millis()));
        }
        Self { status: 200, headers, body: String::new() }
    }

    /// A policy's fixed fallback response, marked with the error that it stands in for.
    pub fn fallback(fallback: &Fallback, code: ErrorCode) -> Self {
        let mut headers = fallback.headers.clone();
        if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            headers.push(header("content-type", &fallback.content_type));
        }
        headers.push(header(Self::ERROR_HEADER, code));
        Self { status: fallback.status as u16, headers, body: fallback.body.clone() }
    }
}
