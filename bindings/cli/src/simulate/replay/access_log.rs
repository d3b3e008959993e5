//! The text access logs of nginx, Envoy and AWS's load balancers.

use anyhow::{Context, Result};

use super::cells::Unit;
use super::fields::Record;

const ALB_TYPES: [&str; 6] = ["http", "https", "h2", "grpcs", "ws", "wss"];

#[derive(Clone, Copy, PartialEq)]
enum Marks {
    None,
    Quotes,
    Brackets,
}

/// One field of a line: `200`, `"GET / HTTP/1.1"`, `[14/Mar/2025:09:26:53 +0000]` or `rt=0.012`.
#[derive(Clone, Copy)]
struct Token<'a> {
    /// What stands before `=`, if anything does.
    key: &'a str,
    text: &'a str,
    marks: Marks,
}

fn tokens(mut line: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::with_capacity(32);
    loop {
        line = line.trim_start();
        if line.is_empty() {
            return tokens;
        }
        let word = line.split([' ', '\t']).next().unwrap_or(line);
        let (key, value) = match word.split_once('=') {
            Some((key, _)) if !key.contains(['"', '[']) => (key, &line[key.len() + 1..]),
            _ => ("", line),
        };
        let (marks, (text, rest)) = match value.split_at_checked(1) {
            Some(("\"", inside)) => (Marks::Quotes, until_closed(inside, '"')),
            Some(("[", inside)) if !is_address(word) => (Marks::Brackets, until_closed(inside, ']')),
            _ => (Marks::None, value.split_once([' ', '\t']).unwrap_or((value, ""))),
        };
        tokens.push(Token { key, text, marks });
        line = rest;
    }
}

/// Envoy does not escape quotes, so a mark closes a field only if a space or the line's end follows it.
fn until_closed(text: &str, mark: char) -> (&str, &str) {
    let closes = |at: &usize| matches!(text.as_bytes().get(at + 1), None | Some(b' ' | b'\t'));
    match text.match_indices(mark).map(|(at, _)| at).find(closes) {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => (text, ""),
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the text is `host:port` or a Unix socket, or a list of those.
fn is_address(text: &str) -> bool {
    let has_port = text.trim_end_matches(',').rsplit_once(':').is_some_and(|(_, port)| is_digits(port));
    (has_port && !text.contains('/') && !text.contains("T")) || text.starts_with("unix:")
}

/// The digits before the point, if the text is a number of seconds as nginx writes it: `0.012`.
fn whole_seconds(text: &str) -> Option<&str> {
    let (whole, millis) = text.split_once('.')?;
    (is_digits(whole) && is_digits(millis) && millis.len() == 3).then_some(whole)
}

fn is_iso_time(text: &str) -> bool {
    matches!(text.as_bytes(), [b'1' | b'2', _, _, _, b'-', _, _, b'-', _, _, b'T', ..])
}

/// The call that a line records, or `None` if the line is of another kind.
pub fn record(line: &str) -> Option<Result<Record<'_>>> {
    let tokens = tokens(line);
    let first = tokens.first()?;
    if ALB_TYPES.contains(&first.text) && is_iso_time(tokens.get(1)?.text) {
        return Some(load_balancer(&tokens[1..]).context("it has fewer fields than a load balancer writes"));
    }
    let is_request = |token: &Token<'_>| token.marks == Marks::Quotes && token.key.is_empty();
    let request = tokens.iter().position(is_request)?;
    if first.marks == Marks::None && is_iso_time(first.text) && request == 11 {
        return Some(load_balancer(&tokens).context("it has fewer fields than a load balancer writes"));
    }
    if request == 1 && first.marks == Marks::Brackets && is_iso_time(first.text) && first.text.ends_with('Z')
    {
        return Some(envoy(&tokens).context("it lacks the status or the duration of Envoy's default format"));
    }
    nginx(&tokens, request)
}

/// The fields of an Application Load Balancer after its first, which are also a Classic Load Balancer's.
fn load_balancer<'a>(tokens: &[Token<'a>]) -> Option<Record<'a>> {
    let field = |index: usize| tokens.get(index).map(|token| token.text);
    let created_at = field(20);
    // The ARN is `arn:aws:...:targetgroup/NAME/ID`.
    let target_group = field(15).and_then(|arn| arn.split('/').nth(1));
    Some(Record {
        time: created_at.or(field(0))?,
        end_time: created_at.and(field(0)),
        latency: Some(field(5)?),
        latency_unit: Some(Unit::SECONDS),
        // The status is missing if the connection closed before a response.
        status: if field(7)? == "-" { "0" } else { field(7)? },
        method: field(11)?,
        upstreams: [target_group, field(3), field(17)].into_iter().flatten().collect(),
        ..Record::default()
    })
}

/// Envoy's default format, or Istio's, which has more fields after the flags and at the end.
fn envoy<'a>(tokens: &[Token<'a>]) -> Option<Record<'a>> {
    let [time, request, status, rest @ ..] = tokens else { return None };
    // The bytes received, the bytes sent and the duration are the first three numbers in a row.
    let is_number = |token: &Token<'_>| token.marks == Marks::None && is_digits(token.text);
    let duration = rest.windows(4).position(|fields| fields[..3].iter().all(is_number))? + 2;
    let after = &rest[duration + 1..];
    let mut upstreams = Vec::new();
    if let Some(host) = after.iter().rposition(|token| token.marks == Marks::Quotes) {
        // Istio's cluster follows the host, and the authority stands before it.
        let indexes = [host + 1, host, host.wrapping_sub(1)];
        upstreams.extend(indexes.into_iter().filter_map(|index| after.get(index)).map(|token| token.text));
    }
    Some(Record {
        time: time.text,
        latency: Some(rest[duration].text),
        status: status.text,
        method: request.text,
        upstreams,
        ..Record::default()
    })
}

/// nginx's `combined` format, with any fields added. They are told apart by their key or their shape.
fn nginx<'a>(tokens: &[Token<'a>], request: usize) -> Option<Result<Record<'a>>> {
    const EPOCH_DIGITS: usize = 10;
    let keyed = |keys: &[&str]| keys.iter().find_map(|key| tokens.iter().find(|token| token.key == *key));
    let digits_before_point = |token: &Token<'_>| whole_seconds(token.text).map(str::len);
    let is_date = |token: &&Token<'_>| {
        is_iso_time(token.text) || (token.marks == Marks::Brackets && token.text.split('/').count() == 3)
    };
    let msec = tokens.iter().find(|token| digits_before_point(token) == Some(EPOCH_DIGITS));
    let time = msec.or(tokens[..request].iter().find(is_date))?;

    let after = &tokens[request + 1..];
    let is_status =
        |token: &&Token<'_>| token.key.is_empty() && token.text.len() == 3 && is_digits(token.text);
    let Some(status) = keyed(&["status"]).or(after.iter().take(2).find(is_status)) else {
        return Some(Err(anyhow::anyhow!("it has no status after the request")));
    };
    let is_duration = |token: &&Token<'_>| {
        token.key.is_empty() && digits_before_point(token).is_some_and(|digits| digits < EPOCH_DIGITS)
    };
    let latency = keyed(&["rt", "request_time"])
        .or(tokens.iter().find(is_duration))
        .or(keyed(&["urt", "upstream_response_time"]));
    // ingress-nginx names the upstream in brackets. A quoted referrer may look like an address.
    let is_upstream = |token: &&Token<'_>| match token.key {
        "" => token.marks == Marks::Brackets || is_address(token.text),
        key => ["ua", "upstream", "upstream_addr", "upstream_name", "host"].contains(&key),
    };
    Some(Ok(Record {
        time: time.text,
        is_end_time: true,
        latency: latency.map(|token| token.text),
        latency_unit: Some(Unit::SECONDS),
        status: status.text,
        method: tokens[request].text,
        upstreams: after.iter().filter(is_upstream).map(|token| token.text).collect(),
        ..Record::default()
    }))
}
