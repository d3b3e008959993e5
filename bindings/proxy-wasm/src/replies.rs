//! The filter's own answers.

use proxy_wasm::hostcalls;
use proxy_wasm::types::BufferType;
use proxy_wasm::types::MapType::HttpResponseHeaders;
use tripline::http::Reply;

use crate::host;

/// Answers the current request, and abandons any attempt that is under way. Once the router has given a response,
/// the answer skips the other filters.
pub fn send(Reply { status, headers, body }: &Reply) {
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let _ = hostcalls::send_http_response((*status).into(), headers, Some(body.as_bytes()));
}

/// Turns an answer of Envoy's own into this one, so that it still passes the other filters. The body must follow
/// with [`overwrite_body`].
pub fn overwrite_headers(reply: &Reply, has_body: bool) {
    let set = |name: &str, value: &str| host::set_header(HttpResponseHeaders, name, Some(value));
    set(":status", &reply.status.to_string());
    reply.headers.iter().for_each(|(name, value)| set(name, value));
    if has_body {
        set("content-length", &reply.body.len().to_string());
    }
}

pub fn overwrite_body(old_size: usize, body: &str) {
    let _ = hostcalls::set_buffer(BufferType::HttpResponseBody, 0, old_size, body.as_bytes());
}

pub fn resume() {
    let _ = hostcalls::resume_http_response();
}

/// Breaks off the response that the client is reading.
pub fn cut() {
    let _ = hostcalls::reset_http_response();
}
