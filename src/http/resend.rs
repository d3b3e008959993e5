//! What may be sent again (RFC 9110, section 9.2.2).

use crate::base::failure::Reason;
use crate::base::outcome::Outcome;
use crate::settings::Settings;

/// What a host knows about a request before it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// Its method; `None` for a function, whose requests the host cannot see.
    pub method: Option<&'a str>,
    /// What the caller says of this call.
    pub idempotent: Option<bool>,
    /// The value of its `Idempotency-Key` header. A blank one is no key.
    pub idempotency_key: &'a [u8],
    /// Whether the host passes on somebody else's request, so that its headers prove nothing.
    pub is_proxied: bool,
    /// Whether its body, if any, can be sent twice.
    pub is_replayable: bool,
}

impl<'a> Request<'a> {
    /// A function about which nothing is known.
    pub const FUNCTION: Self =
        Self { method: None, idempotent: None, idempotency_key: b"", is_proxied: false, is_replayable: true };

    /// A client's own request, with a body that can be replayed.
    pub const fn new(method: &'a str) -> Self {
        Self { method: Some(method), ..Self::FUNCTION }
    }

    fn has_key(&self) -> bool {
        !self.idempotency_key.trim_ascii().is_empty()
    }
}

/// Whether a call may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resend {
    /// No: its body cannot be replayed.
    Never,
    /// Only while no attempt can have reached the upstream.
    IfUnsent,
    /// Yes, unless its error shows a method for which that is unsafe.
    Assumed,
    /// Yes. A host that cannot run two attempts at once asks for no more than this.
    Always,
    /// Yes, and even while an earlier attempt still runs.
    AndHedge,
}

fn is_any(method: &str, methods: &[&str]) -> bool {
    methods.iter().any(|listed| method.eq_ignore_ascii_case(listed))
}

impl Settings {
    /// Whether a request may be sent again under these settings.
    #[inline]
    pub fn resend(&self, request: &Request<'_>) -> Resend {
        let for_policy = self.retry.as_ref().and_then(|retry| retry.idempotent);
        match (request.idempotent, request.method, for_policy) {
            _ if !request.is_replayable => Resend::Never,
            (Some(true), ..) => Resend::AndHedge,
            (Some(false), ..) | (None, None, Some(false)) => Resend::IfUnsent,
            (None, None, Some(true)) => Resend::Always,
            (None, None, None) => Resend::Assumed,
            (None, Some(method), _) => self.resend_by_method(method, request),
        }
    }

    /// Whether a function that has sent this request must not be run again. A second run makes its own body, and
    /// the caller's own key is honoured even if these settings retry nothing.
    pub fn is_write(&self, request: &Request<'_>) -> bool {
        let has_own_key = request.has_key() && !request.is_proxied && request.idempotent.is_none();
        !has_own_key && self.resend(&Request { is_replayable: true, ..*request }) == Resend::IfUnsent
    }

    fn resend_by_method(&self, method: &str, request: &Request<'_>) -> Resend {
        let is_allowed = self.retry.as_ref().is_some_and(|retry| {
            retry.idempotent == Some(true)
                || (request.has_key() && (!request.is_proxied || retry.trust_idempotency_key))
                || retry.retry_methods.iter().any(|listed| listed.trim().eq_ignore_ascii_case(method))
        });
        if is_any(method, &["GET", "HEAD"]) {
            Resend::AndHedge
        } else if is_allowed || is_any(method, &["OPTIONS", "TRACE", "PUT", "DELETE", "QUERY"]) {
            Resend::Always
        } else {
            Resend::IfUnsent
        }
    }

    /// Whether the upstream may have acted on an attempt.
    pub(crate) fn may_have_executed(&self, outcome: &Outcome<'_>) -> bool {
        let is_listed = self.retry.as_ref().zip(outcome.status).is_some_and(|(retry, status)| {
            retry.not_executed_statuses.iter().any(|listed| listed.matches(status))
        });
        // The last status of a layer that gave up says nothing of its earlier attempts.
        outcome.may_have_executed() && (!is_listed || outcome.hints.gave_up || outcome.follows_answer)
    }

    /// What is left of `resend` once an attempt's result has shown the request.
    #[inline]
    pub(crate) fn resend_after(&self, resend: Resend, outcome: &Outcome<'_>) -> Resend {
        match (resend, outcome.method) {
            _ if outcome.body_is_spent => Resend::Never,
            (Resend::Assumed, Some(method)) if self.may_have_executed(outcome) => {
                let request = Request { idempotency_key: outcome.idempotency_key, ..Request::new(method) };
                self.resend(&request).min(resend)
            }
            _ => resend,
        }
    }
}

impl Resend {
    pub(crate) fn allows(self, may_have_executed: bool) -> Result<(), Reason> {
        match self {
            Self::Never => Err(Reason::BodyNotReplayable),
            Self::IfUnsent if may_have_executed => Err(Reason::NotIdempotent),
            _ => Ok(()),
        }
    }
}
