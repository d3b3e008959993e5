//! Settings of the fixed response that a proxy serves when a call fails.

use super::SettingsError;
use super::scalar::BYTES_PER_ITEM;
use super::schema::Allowed::{self, HeaderValue, Headers, Text, Whole};
use super::schema::{Rules, Setting, part};
use crate::base::text::OneLine;
use crate::base::value::Value;

/// As many as Envoy takes by default.
const MAX_HEADERS: usize = 100;

part! {
    /// The response that a proxy or server gives in place of a refusal, a timeout or a failure.
    Fallback {
        /// The HTTP status of the response.
        "status" status: u32 = 200, Whole(200, 599), u32;
        /// The body of the response.
        "body" body: String = String::new(), Text, String;
        /// The `Content-Type` of the response, unless `headers` has one.
        "contentType" content_type: String = "text/plain; charset=utf-8".to_owned(), HeaderValue, String;
        /// Other headers of the response. `Content-Length` and `Transfer-Encoding` are not allowed.
        "headers" headers: Vec<(String, String)> = Vec::new(), Headers, [(String, String)];
    }
}

impl Rules for Fallback {
    fn check_together(&self) -> Result<(), SettingsError> {
        if matches!(self.status, 204 | 205 | 304) && !self.body.is_empty() {
            let problem =
                format!("a {} response has no body; leave it out or change the status", self.status);
            return Err(SettingsError::at("body", &problem));
        }
        Ok(())
    }
}

/// Headers are inherited one by one, and `null` drops one.
impl Setting for Vec<(String, String)> {
    fn merge(&mut self, written: &Value, allowed: &Allowed) -> Result<(), SettingsError> {
        let Value::Map(headers) = written else {
            self.clear();
            let is_unset = matches!(written, Value::Null);
            return if is_unset { Ok(()) } else { Err(SettingsError::not_allowed(written, allowed)) };
        };
        for (name, value) in headers {
            self.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
            if !matches!(value, Value::Null) {
                let mut text = String::new();
                text.merge(value, &HeaderValue).map_err(|error| in_header(name, error.problem()))?;
                self.push((name.to_ascii_lowercase(), text));
                check_name(name, self.len())?;
            }
        }
        Ok(())
    }

    fn write(&self) -> Value {
        Value::Map(self.iter().map(|(name, value)| (name.clone(), value.write())).collect())
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(|(name, value)| BYTES_PER_ITEM + name.len() + value.len()).sum()
    }

    fn check(&self, _: &Allowed) -> Result<(), SettingsError> {
        self.iter().try_for_each(|(name, value)| {
            check_name(name, self.len())?;
            value.check(&HeaderValue).map_err(|error| in_header(name, error.problem()))
        })
    }
}

pub(super) fn is_header_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn check_name(name: &str, count: usize) -> Result<(), SettingsError> {
    let problem = if count > MAX_HEADERS {
        "the headers are past the limit of 100"
    } else if !is_header_name(name) {
        "a header's name must be letters, digits, \"-\", \"_\" or \".\""
    } else if name.eq_ignore_ascii_case("content-length") || name.eq_ignore_ascii_case("transfer-encoding") {
        "the server writes this header itself; leave it out"
    } else {
        return Ok(());
    };
    Err(in_header(name, problem))
}

/// A header's name is no part of the path, which ends at a key of ours.
fn in_header(name: &str, problem: &str) -> SettingsError {
    SettingsError::new(format!("{}: {problem}", OneLine(name)))
}
