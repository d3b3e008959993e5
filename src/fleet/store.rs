//! The Redis commands. Every key expires, and all of a fleet's keys lie in one slot of a cluster.

use super::Options;
use super::clock::KEY_LIFETIME;
use super::merge::Merger;
use super::options::MAX_OVERRIDE;
use super::spent::SpentRecord;
use super::wire::{Field, Fields, parse};
use crate::base::time::Nanos;

/// A Redis command: its name, the key to route it by, and its other arguments.
pub type Command = Vec<String>;

const REPORT: &str = "report:";
const OVERRIDE: &str = "override:";
const SPENT: &str = "spent:";
/// The record into which those of instances that left long ago are combined.
const COMBINED: &str = "spent:combined";
const CLOCK: &str = "clock";
/// A set that names the reports and overrides, since a cluster cannot be searched.
const INDEX: &str = "index";
/// A set that names the records of spent permits. A reader of [`INDEX`] would take them for reports.
const SPENT_INDEX: &str = "spent-index";
/// These two carry the version, so that each release in a mixed fleet merges for its own kind.
const SUMMARY: &str = "summary:1";
const LEASE: &str = "lease:1";

/// An instance whose record is this old will not come back and count its permits a second time.
const GONE_FOR_GOOD: Nanos = Nanos::from_secs(600);

#[derive(Debug)]
pub(super) struct Store {
    prefix: String,
    instance: String,
    /// The commands that the host has yet to send.
    pub outbox: Vec<Command>,
}

impl Store {
    pub fn new(options: &Options, instance: u64) -> Self {
        let prefix = format!("tripline:{{{}}}:", options.namespace);
        Self { prefix, instance: format!("{instance:016x}"), outbox: Vec::new() }
    }

    fn key(&self, name: &str) -> String {
        self.prefix.clone() + name
    }

    fn send(&mut self, command: &str, name: &str, arguments: &[&str]) {
        let mut words = vec![command.to_owned(), self.key(name)];
        words.extend(arguments.iter().map(|argument| (*argument).to_owned()));
        self.outbox.push(words);
    }

    fn post(&mut self, index: &str, name: &str, text: &str, lifetime: Nanos) {
        self.send("SET", name, &[text, "PX", &millis(lifetime)]);
        self.send("SADD", index, &[name]);
    }

    fn set(&mut self, name: &str, text: &str, lifetime: Nanos, overwrites: bool) {
        let lifetime = millis(lifetime);
        let mut arguments = vec![text, "PX", &lifetime];
        if !overwrites {
            arguments.push("NX");
        }
        self.send("SET", name, &arguments);
    }

    /// Unlike `GET`, `MGET` reads a key of the wrong type as absent, and the next write replaces it.
    pub fn read<Name: AsRef<str>>(&mut self, names: &[Name]) {
        let mut words = vec!["MGET".to_owned()];
        words.extend(names.iter().map(|name| self.key(name.as_ref())));
        self.outbox.push(words);
    }

    fn unlist(&mut self, index: &str, names: &[&str]) {
        if !names.is_empty() {
            self.send("SREM", index, names);
        }
    }

    /// Reads the fleet's clock, after starting it at `time` if there is none.
    pub fn read_clock(&mut self, time: Nanos, overwrites: bool) {
        self.set(CLOCK, &time.as_millis().to_string(), KEY_LIFETIME, overwrites);
        self.read(&[CLOCK]);
        self.send("PTTL", CLOCK, &[]);
    }

    pub fn read_summary(&mut self) {
        self.read(&[SUMMARY]);
    }

    /// Also tries for the lease, whose holder merges this round's reports.
    pub fn post_report(&mut self, text: &str, lifetime: Nanos, lease: Nanos, by_force: bool) {
        self.post(INDEX, &format!("{REPORT}{}", self.instance), text, lifetime);
        self.set(LEASE, "1", lease, by_force);
    }

    /// From the replies to [`post_report`](Self::post_report): whether the index lacked the report, and whether
    /// the lease was taken.
    pub fn after_report(replies: &[String]) -> (bool, bool) {
        let [.., added, lease] = replies else { return (false, false) };
        (added == "1", lease == "OK")
    }

    pub fn withdraw_report(&mut self) {
        self.send("DEL", &format!("{REPORT}{}", self.instance), &[]);
    }

    pub fn post_override(&mut self, id: &str, text: &str, lifetime: Nanos) {
        self.post(INDEX, &format!("{OVERRIDE}{id}"), text, lifetime);
    }

    pub fn post_spent(&mut self, record: &SpentRecord, fleet_time: Nanos) {
        self.post_record(&format!("{SPENT}{}", self.instance), record, fleet_time);
    }

    fn post_record(&mut self, name: &str, record: &SpentRecord, fleet_time: Nanos) {
        let text = Fields::of([(Field::Time, fleet_time.as_millis())]).as_header() + &record.to_lines();
        let lifetime = record.lifetime(fleet_time);
        self.post(SPENT_INDEX, name, &text, lifetime);
        self.send("PEXPIRE", SPENT_INDEX, &[&millis(lifetime.max(KEY_LIFETIME))]);
    }

    pub fn read_indexes(&mut self) {
        self.send("SMEMBERS", INDEX, &[]);
        self.send("SMEMBERS", SPENT_INDEX, &[]);
    }

    /// Reads the reports and overrides among the `names` of both indexes. Gives `None` if there are none.
    pub fn read_entries(&mut self, names: Vec<String>) -> Option<Listing> {
        let (records, entries): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| name.starts_with(SPENT));
        if entries.is_empty() {
            return None;
        }
        self.read(&entries);
        for name in entries.iter().filter(|name| name.starts_with(OVERRIDE)) {
            self.send("PTTL", name, &[]);
        }
        Some(Listing { entries, records })
    }

    /// Merges the replies to [`read_entries`](Self::read_entries), and prunes the index. Gives the names of the
    /// records whose instances have no report.
    pub fn merge_entries(
        &mut self,
        listing: Listing,
        replies: &[String],
        merger: &mut Merger,
    ) -> Vec<String> {
        let mut expired = Vec::new();
        let mut live = Vec::new();
        let mut lifetimes = replies.iter().skip(listing.entries.len());
        for (name, text) in listing.entries.iter().zip(replies) {
            let id = name.strip_prefix(OVERRIDE);
            let remaining = id.and_then(|_| lifetimes.next()).map_or("", String::as_str);
            match id {
                _ if text.is_empty() || remaining == "-2" => expired.push(name.as_str()),
                Some(id) => merger.add_override(id, text, remaining),
                None => {
                    merger.add_report(text);
                    live.push(name.strip_prefix(REPORT));
                }
            }
        }
        self.unlist(INDEX, &expired);
        live.sort_unstable();
        let mut departed = listing.records;
        departed.retain(|name| live.binary_search(&name.strip_prefix(SPENT)).is_err());
        departed
    }

    /// Merges the `texts` of the departed instances' records, and prunes their index. Old records are combined
    /// into one, so that a long period's many deploys do not make every merge longer.
    pub fn merge_records(
        &mut self,
        names: &[String],
        texts: &[String],
        merger: &mut Merger,
        fleet_time: Nanos,
    ) {
        let mut recent = SpentRecord::default();
        let mut old = SpentRecord::default();
        let mut expired = Vec::new();
        let mut absorbed = Vec::new();
        for (name, text) in names.iter().zip(texts) {
            let Some(record) = parse(text) else {
                expired.push(name.as_str());
                continue;
            };
            if name == COMBINED {
                old.add_record(&record, fleet_time);
            } else if Nanos::from_millis(record.header[Field::Time]) + GONE_FOR_GOOD < fleet_time {
                old.add_record(&record, fleet_time);
                absorbed.push(name.as_str());
            } else {
                recent.add_record(&record, fleet_time);
            }
        }
        merger.add_departed(&recent);
        merger.add_departed(&old);
        if !absorbed.is_empty() {
            self.post_record(COMBINED, &old, fleet_time);
        }
        for name in &absorbed {
            self.send("DEL", name, &[]);
        }
        self.unlist(SPENT_INDEX, &[expired, absorbed].concat());
    }

    pub fn post_summary(&mut self, merger: Merger, lifetime: Nanos) {
        self.set(SUMMARY, &merger.into_summary(), lifetime, true);
        self.send("PEXPIRE", INDEX, &[&millis(MAX_OVERRIDE + lifetime)]);
    }
}

/// The names in the two indexes.
#[derive(Debug)]
pub(super) struct Listing {
    /// Those of reports and overrides.
    entries: Vec<String>,
    /// Those of records of spent permits.
    records: Vec<String>,
}

fn millis(span: Nanos) -> String {
    span.ceil_millis().max(1).to_string()
}
