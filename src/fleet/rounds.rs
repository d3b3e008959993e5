//! The steps of a round: read the summary, visit the policies, post a report, and merge if the lease was free.

use super::merge::Merger;
use super::spent::SpentRecord;
use super::store::{Listing, Store};
use super::wire::{self, Field, Fields};
use super::{Fleet, Step, quorum};
use crate::base::time::Nanos;

/// Every so many rounds, an instance checks its clock against the fleet's and rewrites its record of spent permits.
const REFRESH_ROUNDS: u64 = 40;

/// What the host was last asked to do.
#[derive(Debug)]
pub(super) enum Phase {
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

impl Fleet {
    pub(super) fn next_step(&mut self, replies: Result<Vec<String>, &str>, now: Nanos) -> Step {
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
                self.last_summary_at = now;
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
                    // The store has lost the index, which now lacks the instances that have not posted since.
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
                self.health.ignore(1, &self.options);
            } else if self.view.is_whole && now - self.last_summary_at < self.options.timeout() {
                // The summary was lost. After a longer stall of this process it would only have expired.
                self.health.note_loss(&self.options, now);
            }
            return self.view.doubt();
        };
        if summary.header[Field::Stamp] == self.view.stamp {
            return;
        }
        self.health.ignore(summary.header[Field::Ignored], &self.options);
        self.links.values_mut().for_each(|link| link.heard = Fields::default());
        for (id, line) in summary.lines {
            self.links.entry(id.to_owned()).or_default().heard = line;
        }
        self.view.learn(&summary.header, &self.options, now);
        self.view.is_newcomer = self.round == 1;
        self.last_summary_at = now;
        self.last_summary_round = self.round;
    }

    fn visit_all(&mut self, can_post: bool) -> Step {
        let round = self.round;
        self.links.retain(|_, link| link.is_recent(round) || !link.heard.is_empty());
        self.view.is_leaving = self.last_round == Some(round);
        self.phase = Phase::Visiting { can_post };
        Step::Visit
    }

    fn post(&mut self, now: Nanos) {
        let mut report = Fields::default().as_header();
        let lifetime = self.options.lifetime();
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
        let lease = Nanos(self.options.interval.0 / 5 * 4);
        let is_stuck = now - self.last_summary_at > self.timeout();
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
        let silence = self.options.interval.times(self.round - self.last_summary_round);
        if silence == Nanos::ZERO {
            // Until the others have made room, a share is so small that the first calls would be refused.
            if self.view.is_settled() || !self.has_shared_limits {
                self.health.succeed(&self.options, now);
            }
        } else if silence > self.options.lifetime().times(2) {
            self.fail("it keeps no summary that can be read", now);
        }
        self.rest(now)
    }

    fn fail(&mut self, cause: &str, now: Nanos) {
        self.health.fail(cause, &self.options, now);
        self.view.doubt();
        self.view.is_cut_off = true;
        self.last_summary_at = now;
        self.last_summary_round = self.round;
    }

    fn rest(&mut self, now: Nanos) -> Step {
        if self.last_round == Some(self.round) {
            return Step::Done;
        }
        self.phase = Phase::Resting;
        Step::Sleep(if self.last_round.is_some() { Nanos::ZERO } else { self.next_round_at - now })
    }
}
