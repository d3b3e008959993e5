//! How an instance stands with the store, and what it tells an operator about that.

use super::{Options, Step};
use crate::base::event::{Level, LogLine};
use crate::base::text::OneLine;
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::base::words::words;

words! {
    /// How an instance stands with the store.
    Connection {
        /// It has not heard from the fleet yet.
        Joining = "JOINING",
        /// It hears from the fleet, and its last round went through.
        Connected = "CONNECTED",
        /// The store is slow, down or unusable, and the instance decides alone.
        Disconnected = "DISCONNECTED",
    }
}

/// An instance's readings of its fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How it stands with the store.
    pub connection: Connection,
    /// The live instances, as last believed.
    pub instances: u64,
    /// How often a corrupt or newer report has been passed over: once in each summary while it lives.
    pub ignored_reports: u64,
}

impl Status {
    /// The readings as a tree with camel-case keys.
    pub fn to_value(&self) -> Value {
        Value::map([
            ("connection", self.connection.as_str().into()),
            ("instances", Value::Number(self.instances as f64)),
            ("ignoredReports", Value::Number(self.ignored_reports as f64)),
        ])
    }
}

#[derive(Debug, Default)]
pub(super) struct Contact {
    pub connection: Connection,
    pub ignored: u64,
    /// The steps that the host has yet to be given.
    pub steps: Vec<Step>,
    /// Whether the last word on the store was that it cannot be used.
    has_warned: bool,
    /// Trouble before this time is part of the last, so that a store that comes and goes floods no log.
    calm_at: Nanos,
}

impl Contact {
    pub fn fail(&mut self, cause: &str, options: &Options, now: Nanos) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let text = format!("cannot use the store ({}); deciding alone until it is back", OneLine(cause));
            self.say(Level::Warn, &text, options);
        }
        self.calm_at = now + options.settling_time();
        self.enter(Connection::Disconnected);
    }

    pub fn succeed(&mut self, options: &Options, now: Nanos) {
        if now >= self.calm_at && std::mem::take(&mut self.has_warned) {
            self.say(Level::Info, "the store is back", options);
        }
        self.enter(Connection::Connected);
    }

    pub fn note_loss(&mut self, options: &Options, now: Nanos) {
        if now >= std::mem::replace(&mut self.calm_at, now + options.settling_time()) {
            self.say(Level::Warn, "the store has lost the fleet's state; filling it again", options);
        }
    }

    pub fn ignore(&mut self, reports: u64, options: &Options) {
        if self.ignored == 0 && reports > 0 {
            self.say(Level::Warn, "ignoring a report that is corrupt or from a newer release", options);
        }
        self.ignored = self.ignored.saturating_add(reports);
    }

    fn enter(&mut self, connection: Connection) {
        if std::mem::replace(&mut self.connection, connection) == Connection::Joining {
            self.steps.push(Step::Ready);
        }
    }

    fn say(&mut self, level: Level, what: &str, options: &Options) {
        self.steps.push(Step::Log(LogLine { level, text: format!("fleet {}: {what}", options.namespace) }));
    }
}
