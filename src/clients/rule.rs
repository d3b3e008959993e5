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

/// A test of an error's facts. It is enough that one of its alternatives fits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Clue {
    Any,
    Name(Alternatives),
    NameEnds(Alternatives),
    /// The name, or one of the classes.
    Class(Alternatives),
    Field(Alternatives),
    Code(Alternatives),
    CodeStarts(Alternatives),
    CodeEnds(Alternatives),
    MessageIs(Alternatives),
    MessageStarts(Alternatives),
    MessageHas(Alternatives),
}

type Alternatives = &'static [&'static str];

impl Clue {
    fn fits(self, error: &ErrorFacts<'_>) -> bool {
        match self {
            Self::Any => true,
            Self::Name(names) => names.contains(&error.name),
            Self::NameEnds(ends) => ends.iter().any(|end| error.name.ends_with(end)),
            Self::Class(names) => names.contains(&error.name) || has_word(error.classes, names),
            Self::Field(names) => has_word(error.fields, names),
            Self::Code(codes) => codes.contains(&error.code),
            Self::CodeStarts(starts) => starts.iter().any(|start| error.code.starts_with(start)),
            Self::CodeEnds(ends) => ends.iter().any(|end| error.code.ends_with(end)),
            Self::MessageIs(messages) => messages.contains(&error.message),
            Self::MessageStarts(starts) => starts.iter().any(|start| error.message.starts_with(start)),
            Self::MessageHas(parts) => parts.iter().any(|part| error.message.contains(part)),
        }
    }
}

fn has_word(text: &str, wanted: Alternatives) -> bool {
    text.split_ascii_whitespace().any(|word| wanted.contains(&word))
}

/// The rules for one client's errors.
pub(super) struct Client {
    /// An error is this client's if all of these fit.
    pub marks: &'static [Clue],
    pub rules: &'static [(Clue, Meaning)],
}

impl Client {
    /// The position of the first rule that fits `error`, if that is one of this client's errors.
    fn first_rule_for(&self, error: &ErrorFacts<'_>) -> Option<usize> {
        if !self.marks.iter().all(|mark| mark.fits(error)) {
            return None;
        }
        self.rules.iter().position(|(clue, _)| clue.fits(error))
    }
}

/// The meaning of the first rule that fits the error or any of its causes.
pub(super) fn meaning_in(table: &[Client], chain: &[ErrorFacts<'_>]) -> Option<Meaning> {
    table.iter().find_map(|client| {
        let first = chain.iter().filter_map(|error| client.first_rule_for(error)).min()?;
        client.rules.get(first).map(|(_, meaning)| *meaning)
    })
}
