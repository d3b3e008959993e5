//! The facts in the errors of std, tokio, reqwest, hyper and tonic.

use std::io::{self, ErrorKind};

use tripline::{Kind, Outcome};

use super::chain::own_links;
use super::work_error::DynError;
use crate::Policy;

/// Whether the client may have followed a redirect before it failed to connect. If so, that failure does not
/// prove that the request never left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Redirects {
    /// Judge by the client: reqwest follows them, and hyper, tonic and a bare socket do not.
    ByClient,
    #[cfg_attr(not(any(feature = "tower", feature = "reqwest")), allow(dead_code))]
    Never,
}

/// The client gave up at its caller's own deadline.
const CALLERS_DEADLINE: Outcome<'static> = Outcome { cut_short: true, ..Outcome::of(Kind::Timeout) };

/// What an error's chain says, if it holds any error that is known. The outermost that decides counts.
#[cfg_attr(not(feature = "tonic"), allow(unused_variables))]
pub(super) fn of_chain(top: &DynError, redirects: Redirects, policy: &Policy) -> Option<Outcome<'static>> {
    // What the chain means if nothing further in says more.
    let mut general = None;
    for (depth, (error, nested)) in own_links(top).enumerate() {
        if let Some(failure) = nested {
            return Some(Outcome::nested(failure));
        }
        #[cfg(feature = "tonic")]
        if let Some(status) = error.downcast_ref() {
            // A status that tonic made in this process has a source, which says more than its code.
            general = general.or_else(|| Some(of_grpc_status(status, policy)));
        }
        let decided = match error.downcast_ref() {
            Some(error) => of_io(error, depth == 0, redirects),
            None => of_client(error, redirects),
        };
        if decided.is_some() {
            return decided;
        }
        if is_transport(error) {
            general = Some(Outcome::of(Kind::Transport));
        }
    }
    general
}

fn of_io(error: &io::Error, is_outermost: bool, redirects: Redirects) -> Option<Outcome<'static>> {
    let kind = match error.kind() {
        _ if is_out_of_files(error) => Kind::Bug,
        // An unknown client that wraps the socket's error may follow redirects.
        ErrorKind::ConnectionRefused if is_outermost || redirects == Redirects::Never => Kind::Unsent,
        ErrorKind::TimedOut => Kind::Timeout,
        // This is how a socket's own read timeout ends on Unix.
        ErrorKind::WouldBlock => return Some(CALLERS_DEADLINE),
        // Inside a client's error, one with a message may be about the upstream's bytes, as is hyper's for a bad chunk.
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename if is_outermost || error.get_ref().is_none() => {
            Kind::Mistake
        }
        // These concern the one thing that was asked for. They let the caller down, so its fallback runs.
        ErrorKind::NotFound
        | ErrorKind::AlreadyExists
        | ErrorKind::PermissionDenied
        | ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::DirectoryNotEmpty => Kind::Bug,
        _ => return None,
    };
    Some(Outcome::of(kind))
}

/// Whether this process may open no more files or sockets. std has no `ErrorKind` for that.
fn is_out_of_files(error: &io::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    cfg!(unix) && matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}

/// Whether the error shows that a connection failed, even if it shows nothing else.
fn is_transport(error: &DynError) -> bool {
    #[cfg(feature = "hyper")]
    if error.is::<hyper::Error>() {
        return true;
    }
    error.is::<io::Error>()
}

#[cfg_attr(not(feature = "reqwest"), allow(unused_variables))]
fn of_client(error: &DynError, redirects: Redirects) -> Option<Outcome<'static>> {
    #[cfg(feature = "tokio")]
    if error.is::<tokio::time::error::Elapsed>() {
        return Some(CALLERS_DEADLINE);
    }
    #[cfg(feature = "http")]
    if error.is::<http::Error>()
        || error.is::<http::uri::InvalidUri>()
        || error.is::<http::header::InvalidHeaderName>()
        || error.is::<http::header::InvalidHeaderValue>()
    {
        return Some(Outcome::of(Kind::Mistake));
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref() {
        return of_reqwest(error, redirects);
    } else if error.is::<<reqwest::Url as std::str::FromStr>::Err>()
        || error.is::<crate::failover::endpoint::WrongHost>()
    {
        return Some(Outcome::of(Kind::Mistake));
    }
    // The request's own body broke, or hyper was misused. Only its message sets a lost connection's task apart.
    #[cfg(feature = "hyper")]
    if error.downcast_ref().is_some_and(hyper::Error::is_user) && error.to_string() != "dispatch task is gone"
    {
        return Some(Outcome::of(Kind::Mistake));
    }
    #[cfg(feature = "hyper")]
    if let Some(failed) = error.downcast_ref::<hyper_util::client::legacy::Error>() {
        // Only its checks of the request, such as for an absolute URL, give an error with no source.
        return match error.source() {
            None => Some(Outcome::of(Kind::Mistake)),
            Some(_) if failed.is_connect() => Some(of_failed_connect(error, true)),
            Some(_) => None,
        };
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::TimeoutExpired>() {
        return Some(CALLERS_DEADLINE);
    } else if error.is::<tonic::ConnectError>() {
        return Some(of_failed_connect(error, true));
    }
    None
}

#[cfg(feature = "reqwest")]
fn of_reqwest(error: &reqwest::Error, redirects: Redirects) -> Option<Outcome<'static>> {
    if let Some(status) = error.status() {
        Some(Outcome { status: Some(status.as_u16()), ..Outcome::of(Kind::Error) })
    } else if error.is_builder() {
        Some(Outcome::of(Kind::Mistake))
    } else if error.is_connect() {
        Some(of_failed_connect(error, redirects == Redirects::Never))
    } else if error.is_timeout() {
        Some(CALLERS_DEADLINE)
    } else {
        None
    }
}

/// A refused connection, an unknown host, a connect timeout or a failed TLS handshake.
#[cfg(any(feature = "hyper", feature = "tonic"))]
fn of_failed_connect(error: &DynError, proves_unsent: bool) -> Outcome<'static> {
    use super::chain::links;

    if links(error).any(|link| link.downcast_ref().is_some_and(is_out_of_files)) {
        return Outcome { unexecuted: proves_unsent, ..Outcome::of(Kind::Bug) };
    }
    let is_untrusted =
        links(error).any(|link| matches!(link.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))));
    match (is_untrusted, proves_unsent) {
        (true, _) => Outcome { unexecuted: proves_unsent, ..Outcome::of(Kind::Untrusted) },
        (false, true) => Outcome::of(Kind::Unsent),
        (false, false) => Outcome::of(Kind::Transport),
    }
}

#[cfg(feature = "tonic")]
fn of_grpc_status(status: &tonic::Status, policy: &Policy) -> Outcome<'static> {
    let mut outcome = crate::http::grpc_error(status.code() as u32);
    outcome.hints =
        super::responses::hints(policy, outcome.status.unwrap_or_default(), status.metadata().as_ref());
    outcome
}
