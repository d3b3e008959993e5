//! What an instance tells an operator about its fleet.

use crate::Value;
use crate::settings::schema::words;

words! {
    /// How an instance stands with the store.
    Connection {
        /// It has not heard from the fleet yet.
        Joining = "JOINING",
        /// Its last round went through.
        Connected = "CONNECTED",
        /// The store is slow or down, and the instance decides alone.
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
