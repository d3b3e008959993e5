//! One breaker and one rate limit across many instances, with Redis or Valkey as their mailbox.
//!
//! Calls never wait for the store. In each round an instance reads the fleet's summary, applies it to its
//! policies and posts its own report. One instance a round, whichever takes a short lease, also merges the
//! reports into the next summary, so the store's load grows with the fleet and not with its square.

mod allowance;
mod link;
mod manual;
mod merge;
mod options;
mod quorum;
mod share;
mod status;
mod store;
mod table;
mod wire;

pub(crate) use allowance::Allowance;
use link::{Knowledge, Link};
use merge::Merger;
pub use options::{MAX_OVERRIDE, Options};
pub use status::{Connection, Status};
pub use store::Command;
use store::Store;
use table::Table;
use wire::{Field, Fields};

use crate::rng::Rng;
use crate::{Level, LogLine, Nanos, OneLine, Policy, SettingsError, State};

/// What the host does next, before it calls [`Fleet::advance`] again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Show every policy to [`Fleet::visit`].
    Visit,
    /// Send these in order, and wait for the replies for at most [`Options::timeout`].
    Send(Vec<Command>),
    /// Wait this long, or until [`Fleet::leave`] is called.
    Sleep(Nanos),
    /// The instance has left the fleet.
    Done,
}

/// What the host was last asked to do.
#[derive(Debug)]
enum Phase {
    New,
    Resting,
    ReadingSummary,
    Visiting { can_post: bool },
    Posting,
    ReadingIndex,
    ReadingEntries(Vec<String>),
    PostingSummary,
    Left,
}

/// One instance's side of a fleet. The host is a timer and a way to send commands:
///
/// ```
/// use tripline::fleet::{Connection, Fleet, Options, Step};
/// use tripline::settings::{Preset, Settings};
/// use tripline::{Nanos, Policy};
///
/// let mut now = Nanos::ZERO;
/// let mut policy = Policy::new(Settings::from(Preset::Standard).validate()?, 7, now);
/// let mut fleet = Fleet::new(Options::new(), 42)?;
/// let send = |_commands| Err("connection refused");
///
/// let mut replies = Ok(Vec::new());
/// while now < Nanos::from_secs(10) {
///     match fleet.advance(std::mem::replace(&mut replies, Ok(Vec::new())), now) {
///         Step::Visit => fleet.visit("amadeus", None, &mut policy, now),
///         Step::Send(commands) => replies = send(commands),
///         Step::Sleep(span) => now += span,
///         Step::Done => break,
///     }
/// }
/// assert_eq!(fleet.status().connection, Connection::Disconnected);
/// assert_eq!(fleet.take_notices().len(), 1);
/// # Ok::<(), tripline::SettingsError>(())
/// ```
#[derive(Debug)]
pub struct Fleet {
    options: Options,
    store: Store,
    rng: Rng,
    phase: Phase,
    round: u64,
    next_round_at: Nanos,
    /// The round after which the instance leaves.
    last_round: Option<u64>,
    links: Table<Link>,
    report: String,
    knowledge: Knowledge,
    /// When the store last showed that somebody merges, or failed.
    last_sign: Nanos,
    /// After the store was down or emptied: until when a smaller fleet is not believed.
    doubts_until: Option<Nanos>,
    connection: Connection,
    ignored: u64,
    notices: Vec<LogLine>,
}

impl Fleet {
    /// An instance that has yet to join. `seed` names it, so no two may have the same.
    pub fn new(options: Options, seed: u64) -> Result<Self, SettingsError> {
        let (options, mut rng) = (options.validate()?, Rng::new(seed));
        Ok(Self {
            store: Store::new(&options, rng.next_u64()),
            options,
            rng,
            phase: Phase::New,
            round: 0,
            next_round_at: Nanos::ZERO,
            last_round: None,
            links: Table::default(),
            report: String::new(),
            knowledge: Knowledge::default(),
            last_sign: Nanos::ZERO,
            doubts_until: None,
            connection: Connection::Joining,
            ignored: 0,
            notices: Vec::new(),
        })
    }

    /// The options in force.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The readings now.
    pub fn status(&self) -> Status {
        Status { connection: self.connection, instances: self.knowledge.live, ignored_reports: self.ignored }
    }

    /// What has to be said about the store. Each change is said once.
    pub fn take_notices(&mut self) -> Vec<LogLine> {
        std::mem::take(&mut self.notices)
    }

    /// Ends with one more round, which posts any manual transition and frees this instance's shares.
    pub fn leave(&mut self) {
        self.last_round.get_or_insert(self.round + 1);
    }

    /// Holds a breaker in `state` on every instance, for `duration` in place of `overrideDuration`.
    pub fn override_for(
        &mut self,
        name: &str,
        key: Option<&str>,
        policy: &mut Policy,
        state: State,
        duration: Nanos,
        now: Nanos,
    ) -> Result<(), SettingsError> {
        options::at_most("duration", duration, MAX_OVERRIDE)?;
        if !manual::is_held(state) {
            let problem = format!("got {state}, but it must be FORCED_OPEN, DISABLED or METRICS_ONLY");
            return Err(SettingsError::new(problem).under("state"));
        }
        policy
            .transition_to(state, now)
            .map_err(|error| SettingsError::new(error.to_string()).under(name))?;
        self.links.row(&wire::policy_id(name, key)).manual.next_duration = Some(duration);
        self.visit(name, key, policy, now);
        Ok(())
    }

    /// Applies what is known of the fleet to a policy, and notes what the policy has to report.
    pub fn visit(&mut self, name: &str, key: Option<&str>, policy: &mut Policy, now: Nanos) {
        let id = wire::policy_id(name, key);
        let link = self.links.row(&id);
        let line = link.sync(policy, &self.options, &self.knowledge, now);
        link.visited = self.round;
        if let Phase::Visiting { can_post: true } = self.phase {
            if !line.is_empty() {
                line.write_line(&id, &mut self.report);
            }
            if let Some((text, lifetime)) =
                link.manual.missing_from(&link.heard, self.options.lifetime(), now)
            {
                self.store.post_override(&id, &text, lifetime);
            }
        }
    }

    /// Takes a policy that was just made, before its first call, so that it starts as the fleet is.
    pub fn welcome(&mut self, name: &str, key: Option<&str>, policy: &mut Policy, now: Nanos) {
        self.links.row(&wire::policy_id(name, key)).forget_policy();
        self.visit(name, key, policy, now);
    }

    /// Gives the next step.
    ///
    /// After [`Step::Send`], `replies` are all the replies in one flat list, with a number in decimal and nil
    /// as empty text; or else why they did not come. After any other step they are empty.
    pub fn advance(&mut self, replies: Result<Vec<String>, &str>, now: Nanos) -> Step {
        let phase = std::mem::replace(&mut self.phase, Phase::Left);
        let replies = match replies {
            Ok(replies) => replies,
            Err(cause) => return self.fail(&phase, cause, now),
        };
        let last_reply = replies.last().map_or("", String::as_str);
        self.phase = match phase {
            Phase::Left => return Step::Done,
            Phase::New => {
                (self.phase, self.last_sign) = (Phase::Resting, now);
                return Step::Visit;
            }
            Phase::Resting => {
                (self.round, self.next_round_at) = (self.round + 1, now + self.options.interval);
                self.store.read_summary();
                Phase::ReadingSummary
            }
            Phase::ReadingSummary => {
                self.read_summary(last_reply, now);
                self.knowledge.is_leaving = self.last_round == Some(self.round);
                (self.phase, self.report) =
                    (Phase::Visiting { can_post: true }, Fields::default().as_header());
                return Step::Visit;
            }
            Phase::Visiting { can_post: false } => return self.rest(now),
            Phase::Visiting { can_post: true } => {
                self.post(now);
                Phase::Posting
            }
            Phase::Posting if last_reply == "OK" => {
                self.store.read_index();
                Phase::ReadingIndex
            }
            Phase::ReadingIndex if !replies.is_empty() => {
                self.store.read_entries(&replies);
                Phase::ReadingEntries(replies)
            }
            Phase::ReadingEntries(names) => {
                let merger = Merger::new(self.rng.between(1, u32::MAX.into()), !self.knowledge.is_whole);
                self.store.post_summary(&names, &replies, merger, self.options.lifetime());
                if self.round == 1 && self.knowledge.stamp == 0 {
                    // The first of a fleet need not wait a round to read what it has merged.
                    self.next_round_at = now;
                }
                Phase::PostingSummary
            }
            Phase::Posting | Phase::ReadingIndex | Phase::PostingSummary => {
                self.note_success();
                return self.rest(now);
            }
        };
        Step::Send(std::mem::take(&mut self.store.outbox))
    }

    fn post(&mut self, now: Nanos) {
        let round = self.round;
        self.links.retain(|link| link.visited + 1 >= round || !link.heard.is_empty());
        if self.last_round == Some(round) {
            return self.store.withdraw_report();
        }
        // A policy that has not been made here would start open, so it abstains like one that has.
        let mut follower = Fields::default();
        follower[Field::Followers] = 1;
        for (id, link) in self.links.rows().filter(|(_, link)| link.visited != round) {
            if quorum::is_met(&link.heard, &self.knowledge, &self.options) {
                follower.write_line(id, &mut self.report);
            }
        }
        self.store.post_report(&self.report, self.options.lifetime());
        // The lease ends within the round, so that its holder's next round at the latest merges again.
        let is_stuck = now - self.last_sign > self.options.timeout();
        self.store.take_lease(Nanos(self.options.interval.0 / 5 * 4), is_stuck);
    }

    fn rest(&mut self, now: Nanos) -> Step {
        if self.last_round == Some(self.round) {
            return Step::Done;
        }
        self.phase = Phase::Resting;
        Step::Sleep(if self.last_round.is_some() { Nanos::ZERO } else { self.next_round_at - now })
    }

    fn read_summary(&mut self, text: &str, now: Nanos) {
        let Some(summary) = wire::parse(text).filter(|summary| summary.header[Field::Stamp] != 0) else {
            if !text.is_empty() {
                self.ignore(1);
            } else if self.knowledge.is_whole && now - self.last_sign < self.options.timeout() {
                // After a longer stall of this process, the summary has only expired.
                self.say(Level::Warn, "the store has lost the fleet's state; filling it again");
            }
            return self.doubt();
        };
        if summary.header[Field::Stamp] == self.knowledge.stamp {
            return;
        }
        self.ignore(summary.header[Field::Ignored]);
        self.links.rows().for_each(|(_, link)| link.heard = Fields::default());
        for (id, line) in summary.lines {
            self.links.row(id).heard = line;
        }
        let (live, stamp) = (summary.header[Field::Live], summary.header[Field::Stamp]);
        if summary.header[Field::Unsettled] != 0 {
            self.doubts_until.get_or_insert(Nanos::NEVER);
        }
        // Peers that have yet to reconnect still use their shares, and have not recovered.
        let doubts_until = self.doubts_until.map(|until| until.min(now + self.options.settling_time()));
        self.doubts_until = doubts_until.filter(|until| now < *until && live < self.knowledge.live);
        let is_whole = self.doubts_until.is_none();
        let live = if is_whole { live.max(1) } else { self.knowledge.live };
        let is_newcomer = self.round == 1;
        self.knowledge = Knowledge { stamp, read_at: now, live, is_newcomer, is_whole, ..self.knowledge };
        self.last_sign = now;
    }

    fn doubt(&mut self) {
        (self.knowledge.is_whole, self.doubts_until) = (false, Some(Nanos::NEVER));
    }

    fn fail(&mut self, phase: &Phase, cause: &str, now: Nanos) -> Step {
        if std::mem::replace(&mut self.connection, Connection::Disconnected) != Connection::Disconnected {
            let cause = OneLine(cause);
            self.say(
                Level::Warn,
                &format!("cannot use the store ({cause}); deciding alone until it is back"),
            );
        }
        self.doubt();
        (self.knowledge.has_failed, self.last_sign) = (true, now);
        if !matches!(phase, Phase::ReadingSummary) {
            return self.rest(now);
        }
        // Overrides still have to end on time.
        self.phase = Phase::Visiting { can_post: false };
        Step::Visit
    }

    fn note_success(&mut self) {
        if self.connection == Connection::Disconnected {
            self.say(Level::Info, "the store is back");
        } else if self.knowledge.stamp == 0 {
            return;
        }
        self.connection = Connection::Connected;
    }

    fn ignore(&mut self, reports: u64) {
        if self.ignored == 0 && reports > 0 {
            self.say(Level::Warn, "ignoring a report that is corrupt or from a newer release");
        }
        self.ignored = self.ignored.saturating_add(reports);
    }

    fn say(&mut self, level: Level, what: &str) {
        self.notices.push(LogLine { level, text: format!("fleet {}: {what}", self.options.namespace) });
    }
}
