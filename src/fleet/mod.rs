//! One breaker and one rate limit across many instances, with Redis or Valkey as their mailbox.
//!
//! Calls never wait for the store. In each round an instance reads the fleet's summary, applies it to its
//! policies and posts its own report. One instance a round, whichever takes a short lease, also merges the
//! reports into the next summary, so the store's load grows with the fleet and not with its square.

mod clock;
mod contact;
mod link;
mod manual;
mod merge;
mod options;
mod quorum;
mod share;
mod spent;
mod store;
mod view;
mod wire;

use std::collections::BTreeMap;

use contact::Contact;
pub use contact::{Connection, Status};
use link::Link;
use merge::Merger;
use options::MAX_OVERRIDE;
pub use options::Options;
use spent::SpentRecord;
pub use store::Command;
use store::{Listing, Store};
use view::FleetView;
use wire::{Field, Fields};

use crate::base::event::LogLine;
use crate::base::rng::Rng;
use crate::base::state::State;
use crate::base::time::Nanos;
use crate::engine::policy::Policy;
use crate::settings::{LimitKind, LimitScope, SettingsError};

/// Every so many rounds, an instance checks its clock against the fleet's and rewrites its record of spent permits.
const REFRESH_ROUNDS: u64 = 40;

/// What the host does next, before it calls [`Fleet::advance`] again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Show every policy to [`Fleet::visit`].
    Visit,
    /// Send these in order, and wait for the replies for at most [`Fleet::timeout`].
    Send(Vec<Command>),
    /// Wait this long, or until [`Fleet::leave`] is called.
    Sleep(Nanos),
    /// Log this. Each change in the store is said once.
    Log(LogLine),
    /// The policies are as the fleet is, or the store has failed to answer: calls may begin. It comes once.
    Ready,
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
    ReadingEntries(Listing),
    ReadingRecords(Vec<String>, Merger),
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
///         Step::Log(line) => eprintln!("{}", line.text),
///         Step::Ready => println!("serving"),
///         Step::Done => break,
///     }
/// }
/// assert_eq!(fleet.status().connection, Connection::Disconnected);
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
    links: BTreeMap<String, Link>,
    view: FleetView,
    contact: Contact,
    /// When the store last showed that somebody merges, or failed.
    last_sign: Nanos,
    /// The last round that brought a new summary, or failed.
    last_news: u64,
    /// Whether any policy has a limit with `scope: fleet`.
    has_shared_limits: bool,
    /// The lines of the record of spent permits, as the store has them.
    posted_spent: String,
}

/// The ids of a policy's lines in a report: its own, and its cost limiter's if the fleet shares that.
fn link_ids(
    name: &str,
    key: Option<&str>,
    policy: &Policy,
) -> impl Iterator<Item = (LimitKind, String)> + use<> {
    let id = wire::policy_id(name, key);
    let cost_limiter = policy.settings().cost_limiter.as_ref();
    let shares_cost = cost_limiter.is_some_and(|limiter| limiter.scope == LimitScope::Fleet);
    let cost = shares_cost.then(|| (LimitKind::Cost, wire::cost_id(&id)));
    std::iter::once((LimitKind::Rate, id)).chain(cost)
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
            links: BTreeMap::new(),
            view: FleetView::default(),
            contact: Contact::default(),
            last_sign: Nanos::ZERO,
            last_news: 0,
            has_shared_limits: false,
            posted_spent: String::new(),
        })
    }

    /// How long a host waits for the store's replies.
    pub fn timeout(&self) -> Nanos {
        self.options.timeout()
    }

    /// The readings now.
    pub fn status(&self) -> Status {
        let Contact { connection, ignored, .. } = self.contact;
        Status { connection, instances: self.view.live, ignored_reports: ignored }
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
        self.links.entry(wire::policy_id(name, key)).or_default().manual.next_duration = Some(duration);
        self.visit(name, key, policy, now);
        Ok(())
    }

    /// Applies what is known of the fleet to a policy, and notes what the policy has to report.
    pub fn visit(&mut self, name: &str, key: Option<&str>, policy: &mut Policy, now: Nanos) {
        policy.catch_up(now);
        self.has_shared_limits |= policy.settings().shares_a_limit();
        for (limit, id) in link_ids(name, key, policy) {
            let link = self.links.entry(id).or_default();
            link.sync(policy, limit, &self.options, &self.view, self.rng.fraction());
            link.visited = self.round;
        }
    }

    /// Takes a policy that was just made, before its first call, so that it starts as the fleet is.
    pub fn welcome(&mut self, name: &str, key: Option<&str>, policy: &mut Policy, now: Nanos) {
        for (_, id) in link_ids(name, key, policy) {
            self.links.entry(id).or_default().forget_policy();
        }
        self.visit(name, key, policy, now);
    }

    /// Gives the next step.
    ///
    /// After [`Step::Send`], `replies` are all the replies in one flat list, with a number in decimal and nil
    /// as empty text; or else why they did not come. After any other step they are empty.
    pub fn advance(&mut self, replies: Result<Vec<String>, &str>, now: Nanos) -> Step {
        if self.contact.steps.is_empty() {
            let step = self.go_on(replies, now);
            self.contact.steps.push(step);
        }
        self.contact.steps.remove(0)
    }

    fn go_on(&mut self, replies: Result<Vec<String>, &str>, now: Nanos) -> Step {
        let phase = std::mem::replace(&mut self.phase, Phase::Left);
        let replies = match replies {
            Ok(replies) => replies,
            Err(cause) => {
                self.fail(cause, now);
                // Overrides still have to end on time, and shares must not lapse.
                return self.visit_all(false);
            }
        };
        self.phase = match phase {
            Phase::Left => return Step::Done,
            Phase::New => {
                self.phase = Phase::Resting;
                self.last_sign = now;
                self.view.started_at = now;
                return Step::Visit;
            }
            Phase::Resting => {
                self.begin_round(now);
                Phase::ReadingSummary
            }
            Phase::ReadingSummary => {
                self.view.clock.read(&replies, now);
                self.read_summary(replies.last().map_or("", String::as_str), now);
                return self.visit_all(true);
            }
            Phase::Visiting { can_post: false } => return self.rest(now),
            Phase::Visiting { can_post: true } => {
                self.post(now);
                Phase::Posting
            }
            Phase::Posting if self.last_round != Some(self.round) => {
                let (was_unlisted, has_lease) = Store::after_report(&replies);
                if was_unlisted && self.round > 1 {
                    // The index was lost, and lacks those who have not posted since.
                    self.view.doubt();
                }
                if !has_lease {
                    return self.end_round(now);
                }
                self.store.read_indexes();
                Phase::ReadingIndex
            }
            Phase::ReadingIndex => match self.store.read_entries(replies) {
                Some(listing) => Phase::ReadingEntries(listing),
                None => return self.end_round(now),
            },
            Phase::ReadingEntries(listing) => {
                let mut merger = Merger::new(self.rng.between(1, u32::MAX.into()), !self.view.is_whole);
                let departed = self.store.merge_entries(listing, &replies, &mut merger);
                if departed.is_empty() {
                    self.post_summary(merger, now)
                } else {
                    self.store.read(&departed);
                    Phase::ReadingRecords(departed, merger)
                }
            }
            Phase::ReadingRecords(names, mut merger) => {
                // Other commands may have gone ahead of the one that read the records.
                let texts = &replies[replies.len().saturating_sub(names.len())..];
                let fleet_time = self.view.clock.time(now).unwrap_or_default();
                self.store.merge_records(&names, texts, &mut merger, fleet_time);
                self.post_summary(merger, now)
            }
            Phase::Posting | Phase::PostingSummary => return self.end_round(now),
        };
        Step::Send(std::mem::take(&mut self.store.outbox))
    }

    fn begin_round(&mut self, now: Nanos) {
        self.round += 1;
        self.next_round_at = now + self.options.interval;
        let clock = &mut self.view.clock;
        if !clock.is_confirmed || self.round.is_multiple_of(REFRESH_ROUNDS) {
            clock.note_question(now);
            self.store.read_clock(clock.time(now).unwrap_or_default(), clock.is_corrupt);
            self.posted_spent.clear();
        }
        self.store.read_summary();
    }

    fn read_summary(&mut self, text: &str, now: Nanos) {
        let Some(summary) = wire::parse(text).filter(|summary| summary.header[Field::Stamp] != 0) else {
            if !text.is_empty() {
                self.contact.ignore(1, &self.options);
            } else if self.view.is_whole && now - self.last_sign < self.options.timeout() {
                // After a longer stall of this process, the summary has only expired.
                self.contact.note_loss(&self.options, now);
            }
            return self.view.doubt();
        };
        if summary.header[Field::Stamp] == self.view.stamp {
            return;
        }
        self.contact.ignore(summary.header[Field::Ignored], &self.options);
        self.links.values_mut().for_each(|link| link.heard = Fields::default());
        for (id, line) in summary.lines {
            self.links.entry(id.to_owned()).or_default().heard = line;
        }
        self.view.learn(&summary.header, &self.options, now);
        (self.view.is_newcomer, self.last_sign, self.last_news) = (self.round == 1, now, self.round);
    }

    fn visit_all(&mut self, can_post: bool) -> Step {
        let round = self.round;
        self.links.retain(|_, link| link.is_recent(round) || !link.heard.is_empty());
        self.view.is_leaving = self.last_round == Some(round);
        self.phase = Phase::Visiting { can_post };
        Step::Visit
    }

    fn post(&mut self, now: Nanos) {
        let (mut report, lifetime) = (Fields::default().as_header(), self.options.lifetime());
        for (id, link) in &mut self.links {
            if let Some((text, left)) = link.manual.missing_from(&link.heard, lifetime, now)
                && link.is_recent(self.round)
            {
                self.store.post_override(id, &text, left);
            }
            if link.visited != self.round {
                // A policy that has not been made here would start open, so it abstains like one that has.
                link.line = Fields::default();
                link.line[Field::Followers] = quorum::is_met(&link.heard, &self.view, &self.options).into();
            }
            if !link.line.is_empty() {
                link.line.write_line(id, &mut report);
            }
        }
        self.post_spent(now);
        if self.view.is_leaving {
            return self.store.withdraw_report();
        }
        // The lease ends within the round, so that its holder's next round at the latest merges again.
        let (lease, is_stuck) =
            (Nanos(self.options.interval.0 / 5 * 4), now - self.last_sign > self.timeout());
        self.store.post_report(&report, lifetime, lease, is_stuck);
    }

    fn post_spent(&mut self, now: Nanos) {
        let Some(fleet_time) = self.view.clock.time(now) else { return };
        let mut record = SpentRecord::default();
        for (id, link) in &self.links {
            link.claim.spent.iter().for_each(|line| record.add(id, line));
        }
        let lines = record.to_lines();
        if lines != self.posted_spent {
            self.store.post_spent(&record, fleet_time);
            self.posted_spent = lines;
        }
    }

    fn post_summary(&mut self, merger: Merger, now: Nanos) -> Phase {
        self.store.post_summary(merger, self.options.lifetime());
        if self.round == 1 && self.view.stamp == 0 {
            // The first of a fleet need not wait a round to read what it has merged.
            self.next_round_at = now;
        }
        Phase::PostingSummary
    }

    /// A store that takes every command is still of no use if no summary comes out of it.
    fn end_round(&mut self, now: Nanos) -> Step {
        // Rounds are counted, and not time, since this process may have stood still.
        let silence = self.options.interval.times(self.round - self.last_news);
        if silence == Nanos::ZERO {
            // Until the others have made room, a share is so small that the first calls would be refused.
            if self.view.is_settled() || !self.has_shared_limits {
                self.contact.succeed(&self.options, now);
            }
        } else if silence > self.options.lifetime().times(2) {
            self.fail("it keeps no summary that can be read", now);
        }
        self.rest(now)
    }

    fn fail(&mut self, cause: &str, now: Nanos) {
        self.contact.fail(cause, &self.options, now);
        self.view.doubt();
        (self.view.is_cut_off, self.last_sign, self.last_news) = (true, now, self.round);
    }

    fn rest(&mut self, now: Nanos) -> Step {
        if self.last_round == Some(self.round) {
            return Step::Done;
        }
        self.phase = Phase::Resting;
        Step::Sleep(if self.last_round.is_some() { Nanos::ZERO } else { self.next_round_at - now })
    }
}
