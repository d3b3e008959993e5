//! Folds every instance's report into the one summary that all of them read.
//!
//! It only counts and keeps nothing, so any instance can do it in any round.

use super::share::fair_share;
use super::table::Table;
use super::wire::{Field, Fields, parse, parse_number};

/// No instance is believed to want more than a million times the limit.
const MAX_DEMAND: u64 = 1_000_000_000_000;

#[derive(Default)]
struct Tally {
    total: Fields,
    /// The last report that was counted, so that a repeated line is no second vote.
    counted: u64,
    /// Each instance's demand, and what it holds.
    claims: Vec<(f64, f64)>,
}

pub(super) struct Merger {
    header: Fields,
    tallies: Table<Tally>,
}

impl Merger {
    /// `is_unsettled` warns those who did not see for themselves that the store was emptied.
    pub fn new(stamp: u64, is_unsettled: bool) -> Self {
        let mut header = Fields::default();
        (header[Field::Stamp], header[Field::Unsettled]) = (stamp, is_unsettled.into());
        Self { header, tallies: Table::default() }
    }

    pub fn add_report(&mut self, text: &str) {
        let Some(report) = parse(text) else { return self.header[Field::Ignored] += 1 };
        self.header[Field::Live] += 1;
        let number = self.header[Field::Live];
        for (id, line) in &report.lines {
            let tally = self.tallies.row(id);
            if std::mem::replace(&mut tally.counted, number) != number {
                tally.add(line);
            }
        }
    }

    /// `remaining` is the store's answer to `PTTL`. An override that would never expire is ignored.
    pub fn add_override(&mut self, id: &str, text: &str, remaining: &str) {
        let (Some(document), Some(remaining)) = (parse(text), parse_number(remaining.as_bytes())) else {
            return self.header[Field::Ignored] += 1;
        };
        let total = &mut self.tallies.row(id).total;
        total[Field::Override] = document.header[Field::Override];
        total[Field::Stamp] = document.header[Field::Stamp];
        total[Field::Remaining] = remaining;
    }

    pub fn into_summary(mut self) -> String {
        let (mut text, live) = (self.header.as_header(), self.header[Field::Live]);
        for (id, Tally { total, claims, .. }) in self.tallies.rows() {
            let all = total.fraction(Field::Demand);
            let excess = claims.iter().map(|(demand, held)| (held - fair_share(*demand, all, live)).max(0.0));
            total.set_fraction(Field::Excess, excess.sum());
            // One id that is not a word must not spoil the summary for every policy.
            if !total.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic()) {
                total.write_line(id, &mut text);
            }
        }
        text
    }
}

impl Tally {
    fn add(&mut self, line: &Fields) {
        let (mut line, total) = (*line, &mut self.total);
        for (field, most) in [
            (Field::Votes, 1),
            (Field::Followers, 1),
            (Field::Recovered, 1),
            (Field::Demand, MAX_DEMAND),
            (Field::Held, 1_000_000),
        ] {
            line[field] = line[field].min(most);
            total[field] = total[field].saturating_add(line[field]);
        }
        total[Field::Pause] = total[Field::Pause].max(line[Field::Pause]);
        if line[Field::Held] > 0 {
            self.claims.push((line.fraction(Field::Demand), line.fraction(Field::Held)));
        }
    }
}
