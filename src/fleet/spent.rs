//! Permits that stay spent after the instance that spent them has gone.
//!
//! A report expires soon after its instance stops. So each instance also keeps a record of what it has spent,
//! which lasts until those permits are free again. The summary counts the records of departed instances.

use std::collections::BTreeMap;

use super::wire::{Document, Field, Fields};
use crate::base::time::Nanos;

/// How much of each limit is spent, in millionths, by the limit's id and the fleet's time at which it is free.
#[derive(Debug, Default)]
pub(super) struct SpentRecord(BTreeMap<(String, u64), u64>);

impl SpentRecord {
    pub fn add(&mut self, id: &str, line: &Fields) {
        let held = self.0.entry((id.to_owned(), line[Field::Time])).or_default();
        *held = held.saturating_add(line[Field::Held]);
    }

    /// Adds the lines of a stored record that still count at `fleet_time`.
    pub fn add_record(&mut self, record: &Document<'_>, fleet_time: Nanos) {
        for (id, line) in &record.lines {
            if line[Field::Time] > fleet_time.as_millis() {
                self.add(id, line);
            }
        }
    }

    pub fn amounts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|((id, _), held)| (id.as_str(), *held))
    }

    /// The record's lines, without a header.
    pub fn to_lines(&self) -> String {
        let mut text = String::new();
        for ((id, free_at), held) in &self.0 {
            Fields::of([(Field::Held, *held), (Field::Time, *free_at)]).write_line(id, &mut text);
        }
        text
    }

    /// How long the store must keep the record.
    pub fn lifetime(&self, fleet_time: Nanos) -> Nanos {
        let last = self.0.keys().map(|(_, free_at)| *free_at).max().unwrap_or(0);
        Nanos::from_millis(last) - fleet_time
    }
}
