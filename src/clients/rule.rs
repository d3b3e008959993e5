//! The form of the table's entries, and how one is looked up.

use super::ErrorFacts;

/// What an error says of its attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// The server answered, and is judged as it would be for this HTTP status.
    Status(u16),
    /// The server answered with this gRPC status.
    Grpc(u32),
    /// A healthy server turned the request away, and did nothing.
    Throttled,
    /// A healthy database rolled the transaction back, and wants it run again.
    Conflict,
    /// No connection was made.
    NotConnected,
    /// No connection was made in time.
    ConnectTimeout,
    /// The TLS handshake showed a certificate that is not trusted.
    BadCertificate,
    /// The connection broke.
    Transport,
    /// The operating system gave up on the connection.
    Timeout,
    /// A time limit that the caller gave to the client ran out.
    CallersTimeout,
    /// The caller aborted the request.
    Abort,
    /// The client refused its input.
    Mistake,
    /// The fault is in this process.
    Bug,
    /// It could be anything, although a later rule would match.
    Unknown,
}

/// A test of an error's facts. Each holds alternatives, separated by `|`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Clue {
    Any,
    Name(&'static str),
    NameEnds(&'static str),
    /// The name, or one of the classes.
    Class(&'static str),
    Field(&'static str),
    Code(&'static str),
    CodeStarts(&'static str),
    CodeEnds(&'static str),
    MessageIs(&'static str),
    MessageStarts(&'static str),
    MessageHas(&'static str),
}

impl Clue {
    fn fits(self, error: &ErrorFacts<'_>) -> bool {
        let any = |alternatives: &str, test: &dyn Fn(&str) -> bool| alternatives.split('|').any(test);
        let lists = |words: &str, wanted: &str| words.split(' ').any(|word| word == wanted);
        match self {
            Self::Any => true,
            Self::Name(names) => any(names, &|name| error.name == name),
            Self::NameEnds(ends) => any(ends, &|end| error.name.ends_with(end)),
            Self::Class(names) => any(names, &|name| error.name == name || lists(error.classes, name)),
            Self::Field(names) => any(names, &|name| lists(error.fields, name)),
            Self::Code(codes) => any(codes, &|code| error.code == code),
            Self::CodeStarts(starts) => any(starts, &|start| error.code.starts_with(start)),
            Self::CodeEnds(ends) => any(ends, &|end| error.code.ends_with(end)),
            Self::MessageIs(messages) => any(messages, &|message| error.message == message),
            Self::MessageStarts(starts) => any(starts, &|start| error.message.starts_with(start)),
            Self::MessageHas(parts) => any(parts, &|part| error.message.contains(part)),
        }
    }
}

/// The rules for one client's errors.
pub(super) struct Client {
    /// An error is this client's if all of these fit.
    pub marks: &'static [Clue],
    pub rules: &'static [(Clue, Meaning)],
}

/// The meaning of the first rule that fits the error or any of its causes.
pub(super) fn meaning_in(table: &[Client], chain: &[ErrorFacts<'_>]) -> Option<Meaning> {
    table.iter().find_map(|client| {
        let own = chain.iter().filter(|error| client.marks.iter().all(|mark| mark.fits(error)));
        let rule = client.rules.iter().find(|(clue, _)| own.clone().any(|error| clue.fits(error)));
        rule.map(|(_, meaning)| *meaning)
    })
}
