//! Selecting responses by status.

use super::scalar::{Item, Scalar};
use crate::base::text::same_word;
use crate::base::value::Value;

/// The names that Java's libraries give to statuses.
const NAMES: &[(u16, &str)] = &[
    (400, "BadRequest"),
    (401, "Unauthorized"),
    (403, "Forbidden"),
    (404, "NotFound"),
    (405, "MethodNotAllowed"),
    (406, "NotAcceptable"),
    (408, "RequestTimeout"),
    (409, "Conflict"),
    (410, "Gone"),
    (412, "PreconditionFailed"),
    (413, "PayloadTooLarge"),
    (415, "UnsupportedMediaType"),
    (422, "UnprocessableEntity"),
    (422, "UnprocessableContent"),
    (423, "Locked"),
    (425, "TooEarly"),
    (429, "TooManyRequests"),
    (500, "InternalServerError"),
    (501, "NotImplemented"),
    (502, "BadGateway"),
    (503, "ServiceUnavailable"),
    (504, "GatewayTimeout"),
    (507, "InsufficientStorage"),
    (509, "BandwidthLimitExceeded"),
];

/// One HTTP status, or a class of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Such as 503.
    Exactly(u16),
    /// The first digit: 5 for `5xx`.
    Class(u16),
}

impl Status {
    /// The status with a name such as `BadGateway` or `BAD_GATEWAY`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(_, known)| same_word(known, name)).map(|(status, _)| Self::Exactly(*status))
    }

    /// Whether `status` is this one, or in this class.
    pub fn matches(self, status: u16) -> bool {
        match self {
            Self::Exactly(wanted) => status == wanted,
            Self::Class(class) => status / 100 == class,
        }
    }
}

impl From<u16> for Status {
    fn from(status: u16) -> Self {
        Self::Exactly(status)
    }
}

impl Scalar for Status {
    fn read(value: &Value) -> Option<Self> {
        if let Value::Text(text) = value
            && let [class @ b'1'..=b'5', b'x' | b'X', b'x' | b'X'] = text.trim().as_bytes()
        {
            return Some(Self::Class(u16::from(class - b'0')));
        }
        u32::read(value)
            .filter(|status| (100..600).contains(status))
            .map(|status| Self::Exactly(status as u16))
    }

    fn show(&self) -> Value {
        match self {
            Self::Exactly(status) => Value::Number(f64::from(*status)),
            Self::Class(class) => Value::Text(format!("{class}xx")),
        }
    }
}

impl Item for Status {}
