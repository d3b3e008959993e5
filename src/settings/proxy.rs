//! Settings that only a proxy reads: which requests a policy covers, and what their headers say of them.

use super::fallback::is_header_name;
use super::schema::Allowed::{self, Flag, Names, Part, Text, Whole};
use super::schema::{Key, Rules, Setting, merge_fields, part};
use super::{MAX_COUNT, SettingsError};
use crate::base::text::{OneLine, same_word};
use crate::base::value::Value;

part! {
    /// How a proxy applies a policy to requests.
    Proxy {
        /// More names of routes or clusters that this policy applies to. A `*` at the end matches any text.
        "match" matches: Vec<String> = Vec::new(), Names, [String];
        /// Gives each tenant its own breaker and limits: `{ header: x-tenant }`, or `clientAddress`.
        "key" key: Option<ProxyKey> = None, Part(ProxyKey::KEYS), ProxyKey;
        /// How many keys are remembered. Once that many are in use, new keys share one breaker and one set of limits.
        "maxKeys" max_keys: u32 = 1_000_000, Whole(1, MAX_COUNT), u32;
        /// The request header that gives a call's priority, as `high`, `normal` or `low`.
        "priority" priority: Option<RequestHeader> = None, Part(RequestHeader::KEYS), RequestHeader;
        /// The request header that gives a call's cost, which `costLimiter` counts.
        "cost" cost: Option<RequestHeader> = None, Part(RequestHeader::KEYS), RequestHeader;
    }
}

impl Rules for Proxy {
    fn check_together(&self) -> Result<(), SettingsError> {
        let has_inner_star = |pattern: &&String| pattern.strip_suffix('*').unwrap_or(pattern).contains('*');
        match self.matches.iter().find(has_inner_star) {
            Some(pattern) => Err(SettingsError::at(
                "match",
                &format!("got \"{}\", but a * may stand only at the end", OneLine(pattern)),
            )),
            None => Ok(()),
        }
    }
}

part! {
    /// A header of the request.
    RequestHeader {
        /// The header's name.
        "header" header: String = String::new(), Text, String;
    }
}

impl Rules for RequestHeader {
    fn check_together(&self) -> Result<(), SettingsError> {
        check_header_name(&self.header)
    }
}

fn check_header_name(name: &str) -> Result<(), SettingsError> {
    // A pseudo-header such as :authority makes a good key too.
    if !is_header_name(name.strip_prefix(':').unwrap_or(name)) {
        let problem =
            format!("got \"{}\", but it must be the name of a header, such as x-tenant", OneLine(name));
        return Err(SettingsError::at("header", &problem));
    }
    Ok(())
}

/// What tells a proxy's tenants apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProxyKey {
    /// The value of this request header.
    Header(String),
    /// The client's IP address.
    ClientAddress,
}

impl ProxyKey {
    /// The keys of this setting as a map. The text `clientAddress` is short for `{ clientAddress: true }`.
    pub const KEYS: &'static [Key] = &[
        Key { name: "header", allowed: Text, doc: "The request header that holds the key." },
        Key { name: Self::CLIENT_ADDRESS, allowed: Flag, doc: "Whether the key is the client's IP address." },
    ];
    /// The text that selects [`ClientAddress`](Self::ClientAddress).
    pub const CLIENT_ADDRESS: &'static str = "clientAddress";
}

impl Default for ProxyKey {
    fn default() -> Self {
        Self::Header(String::new())
    }
}

impl Setting for ProxyKey {
    fn merge(&mut self, written: &Value, _: &Allowed) -> Result<(), SettingsError> {
        let mut header: Option<String> = None;
        let mut is_client_address = false;
        match written {
            Value::Text(word) => is_client_address = same_word(word.trim(), Self::CLIENT_ADDRESS),
            Value::Map(_) => merge_fields(Self::KEYS, &mut [&mut header, &mut is_client_address], written)?,
            _ => {}
        }
        *self = match (header, is_client_address) {
            (Some(name), false) => Self::Header(name),
            (None, true) => Self::ClientAddress,
            _ => {
                let problem =
                    format!("got {written}, but it must be either {{ header: NAME }} or clientAddress");
                return Err(SettingsError::new(problem));
            }
        };
        Ok(())
    }

    fn write(&self) -> Value {
        match self {
            Self::Header(name) => Value::map([("header", name.as_str().into())]),
            Self::ClientAddress => Value::map([(Self::CLIENT_ADDRESS, Value::Bool(true))]),
        }
    }

    fn heap_bytes(&self) -> usize {
        if let Self::Header(name) = self { name.len() } else { 0 }
    }

    fn check(&self, _: &Allowed) -> Result<(), SettingsError> {
        match self {
            Self::Header(name) => check_header_name(name),
            Self::ClientAddress => Ok(()),
        }
    }
}
