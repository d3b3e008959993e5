//! The Redis commands. Every key expires, and all of a fleet's keys lie in one slot of a cluster.

use super::merge::Merger;
use super::{MAX_OVERRIDE, Options};
use crate::base::time::Nanos;

/// A Redis command: its name, the key to route it by, and its other arguments.
pub type Command = Vec<String>;

const REPORT: &str = "report:";
const OVERRIDE: &str = "override:";
/// A set that names the reports and overrides, since a cluster cannot be searched.
const INDEX: &str = "index";
/// These two carry the version, so that each release in a mixed fleet merges for its own kind.
const SUMMARY: &str = "summary:1";
const LEASE: &str = "lease:1";

#[derive(Debug)]
pub(super) struct Store {
    prefix: String,
    own_report: String,
    pub outbox: Vec<Command>,
}

impl Store {
    pub fn new(options: &Options, instance: u64) -> Self {
        let prefix = format!("tripline:{{{}}}:", options.namespace);
        Self { prefix, own_report: format!("{REPORT}{instance:016x}"), outbox: Vec::new() }
    }

    fn key(&self, name: &str) -> String {
        self.prefix.clone() + name
    }

    fn send(&mut self, command: &str, name: &str, arguments: &[&str]) {
        let mut words = vec![command.to_owned(), self.key(name)];
        words.extend(arguments.iter().map(|argument| (*argument).to_owned()));
        self.outbox.push(words);
    }

    fn post(&mut self, name: &str, text: &str, lifetime: Nanos) {
        self.send("SET", name, &[text, "PX", &millis(lifetime)]);
        self.send("SADD", INDEX, &[name]);
    }

    /// Unlike `GET`, `MGET` reads a key of the wrong type as absent, and the next merge replaces it.
    pub fn read_summary(&mut self) {
        self.send("MGET", SUMMARY, &[]);
    }

    /// Also tries for the lease, whose holder merges this round's reports.
    pub fn post_report(&mut self, text: &str, lifetime: Nanos, lease: Nanos, by_force: bool) {
        self.post(&self.own_report.clone(), text, lifetime);
        let arguments = ["1", "PX", &millis(lease), "NX"];
        self.send("SET", LEASE, &arguments[..if by_force { 3 } else { 4 }]);
    }

    /// From the replies to [`post_report`](Self::post_report): whether the index lacked the report, and whether
    /// the lease was taken.
    pub fn after_report(replies: &[String]) -> (bool, bool) {
        let [.., added, lease] = replies else { return (false, false) };
        (added == "1", lease == "OK")
    }

    pub fn withdraw_report(&mut self) {
        self.send("DEL", &self.own_report.clone(), &[]);
    }

    pub fn post_override(&mut self, id: &str, text: &str, lifetime: Nanos) {
        self.post(&(OVERRIDE.to_owned() + id), text, lifetime);
    }

    pub fn read_index(&mut self) {
        self.send("SMEMBERS", INDEX, &[]);
    }

    pub fn read_entries(&mut self, names: &[String]) {
        let mut read = vec!["MGET".to_owned()];
        read.extend(names.iter().map(|name| self.key(name)));
        self.outbox.push(read);
        for name in names.iter().filter(|name| name.starts_with(OVERRIDE)) {
            self.send("PTTL", name, &[]);
        }
    }

    /// Takes the replies to [`read_entries`](Self::read_entries), posts their summary and prunes the index.
    pub fn post_summary(
        &mut self,
        names: &[String],
        replies: &[String],
        mut merger: Merger,
        lifetime: Nanos,
    ) {
        let mut expired = Vec::new();
        let mut lifetimes = replies.iter().skip(names.len());
        for (name, text) in names.iter().zip(replies) {
            let id = name.strip_prefix(OVERRIDE);
            let remaining = id.and_then(|_| lifetimes.next()).map_or("", String::as_str);
            match id {
                _ if text.is_empty() || remaining == "-2" => expired.push(name.as_str()),
                Some(id) => merger.add_override(id, text, remaining),
                None => merger.add_report(text),
            }
        }
        self.send("SET", SUMMARY, &[&merger.into_summary(), "PX", &millis(lifetime)]);
        self.send("PEXPIRE", INDEX, &[&millis(MAX_OVERRIDE + lifetime)]);
        if !expired.is_empty() {
            self.send("SREM", INDEX, &expired);
        }
    }
}

fn millis(span: Nanos) -> String {
    span.ceil_millis().max(1).to_string()
}
