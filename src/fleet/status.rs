//! Whether an instance can use the store, and the log lines about that.

use super::{Options, Step};
use crate::base::event::{Level, LogLine};
use crate::base::text::OneLine;
use crate::base::time::Nanos;
use crate::base::value::Value;
use crate::base::words::words;

words! {
    /// The state of an instance's connection to the store.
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
    /// The state of its connection to the store.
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

/// Follows the store's failures and recoveries, and logs each once.
#[derive(Debug, Default)]
pub(super) struct StoreHealth {
    pub connection: Connection,
    pub ignored: u64,
    /// The steps that the host has yet to be given.
    pub pending_steps: Vec<Step>,
    /// Whether a failure has been logged, and no recovery since.
    has_warned: bool,
    /// Until this time a new failure counts as part of the last one, so that a flapping store floods no log.
    quiet_until: Nanos,
}

impl StoreHealth {
    pub fn fail(&mut self, cause: &str, options: &Options, now: Nanos) {
        if !self.has_warned {
            self.has_warned = true;
            let text = format!("cannot use the store ({}); deciding alone until it is back", OneLine(cause));
            self.log(Level::Warn, &text, options);
        }
        self.quiet_until = now + options.settling_time();
        self.enter(Connection::Disconnected);
    }

    pub fn succeed(&mut self, options: &Options, now: Nanos) {
        if self.has_warned && now >= self.quiet_until {
            self.has_warned = false;
            self.log(Level::Info, "the store is back", options);
        }
        self.enter(Connection::Connected);
    }

    pub fn note_loss(&mut self, options: &Options, now: Nanos) {
        if now >= self.quiet_until {
            self.log(Level::Warn, "the store has lost the fleet's state; filling it again", options);
        }
        self.quiet_until = now + options.settling_time();
    }

    pub fn ignore(&mut self, reports: u64, options: &Options) {
        if self.ignored == 0 && reports > 0 {
            self.log(Level::Warn, "ignoring a report that is corrupt or from a newer release", options);
        }
        self.ignored = self.ignored.saturating_add(reports);
    }

    fn enter(&mut self, connection: Connection) {
        if self.connection == Connection::Joining {
            self.pending_steps.push(Step::Ready);
        }
        self.connection = connection;
    }

    fn log(&mut self, level: Level, what: &str, options: &Options) {
        self.pending_steps
            .push(Step::Log(LogLine { level, text: format!("fleet {}: {what}", options.namespace) }));
    }
}
