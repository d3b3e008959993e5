//! Folds every instance's report into the one summary that all of them read.
//!
//! It only counts and keeps nothing from round to round, so any instance can do it in any round.

use std::collections::BTreeMap;

use super::share::fair_share;
use super::spent::SpentRecord;
use super::wire::{Field, Fields, WHOLE, parse, parse_number};

/// No instance is believed to want more than a million times the limit.
const MAX_DEMAND: u64 = 1_000_000 * WHOLE;

/// The sums for one policy.
#[derive(Debug, Default)]
struct Tally {
    total: Fields,
    /// The number of the last report that was counted, so that a repeated line is no second vote.
    last_report: u64,
    /// Each instance's demand, and the share that it holds.
    claims: Vec<(f64, f64)>,
    /// The share of the limit that departed instances have spent.
    departed: u64,
}

#[derive(Debug)]
pub(super) struct Merger {
    header: Fields,
    tallies: BTreeMap<String, Tally>,
}

impl Merger {
    /// `is_unsettled` warns those who did not see for themselves that the store was emptied.
    pub fn new(stamp: u64, is_unsettled: bool) -> Self {
        let header = Fields::of([(Field::Stamp, stamp), (Field::Unsettled, is_unsettled.into())]);
        Self { header, tallies: BTreeMap::new() }
    }

    fn tally(&mut self, id: &str) -> &mut Tally {
        self.tallies.entry(id.to_owned()).or_default()
    }

    pub fn count_ignored(&mut self) {
        self.header[Field::Ignored] += 1;
    }

    pub fn add_report(&mut self, text: &str) {
        let Some(report) = parse(text) else { return self.count_ignored() };
        self.header[Field::Live] += 1;
        let number = self.header[Field::Live];
        for (id, line) in report.lines {
            let tally = self.tally(id);
            if tally.last_report != number {
                tally.last_report = number;
                tally.add(line);
            }
        }
    }

    /// `remaining` is the store's answer to `PTTL`. An override that would never expire is ignored.
    pub fn add_override(&mut self, id: &str, text: &str, remaining: &str) {
        let (Some(document), Some(remaining)) = (parse(text), parse_number(remaining.as_bytes())) else {
            return self.count_ignored();
        };
        let total = &mut self.tally(id).total;
        total[Field::Override] = document.header[Field::Override];
        total[Field::Stamp] = document.header[Field::Stamp];
        total[Field::Time] = remaining;
    }

    pub fn add_departed(&mut self, record: &SpentRecord) {
        for (id, held) in record.amounts() {
            let tally = self.tally(id);
            tally.departed = tally.departed.saturating_add(held).min(WHOLE);
        }
    }

    pub fn into_summary(self) -> String {
        let mut text = self.header.as_header();
        for (id, tally) in self.tallies {
            let line = tally.into_line(self.header[Field::Live]);
            // One id that is not a word must not spoil the summary for every policy.
            if !line.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic()) {
                line.write_line(&id, &mut text);
            }
        }
        text
    }
}

impl Tally {
    fn add(&mut self, mut line: Fields) {
        for (field, most) in [
            (Field::Votes, 1),
            (Field::Followers, 1),
            (Field::Recovered, 1),
            (Field::Demand, MAX_DEMAND),
            (Field::Held, WHOLE),
        ] {
            line[field] = line[field].min(most);
            self.total[field] = self.total[field].saturating_add(line[field]);
        }
        self.total[Field::Pause] = self.total[Field::Pause].max(line[Field::Pause]);
        if line[Field::Held] > 0 {
            self.claims.push((line.fraction(Field::Demand), line.fraction(Field::Held)));
        }
    }

    fn into_line(self, live: u64) -> Fields {
        let mut line = self.total;
        let all_demand = line.fraction(Field::Demand);
        let excess = |(demand, held): &(f64, f64)| (held - fair_share(*demand, all_demand, live)).max(0.0);
        line.set_fraction(Field::Excess, self.claims.iter().map(excess).sum());
        // A departed instance's fair share is nothing, so all that it holds is excess.
        line[Field::Held] += self.departed;
        line[Field::Excess] += self.departed;
        line
    }
}
