//! The figures as tables, which the terminal and the page both show.

use std::fmt;

use tripline::OneLine;

use super::figures::{Figures, Report, Run};

pub const LEGEND: &str = "Percentiles are of the calls that succeeded, waits included; \"failing\" is the p99 of \
    the others. Load is the attempts that reach the upstream for each call. Time to open counts from the \
    incident's start, and time to recover from its end until the success rate stays at 90% of what it was.";
const ABSENT: &str = "-";

pub struct Table {
    pub title: String,
    /// The headings, then a row for each run.
    pub rows: Vec<Vec<String>>,
}

impl Report {
    pub fn summary(&self) -> String {
        let calls = self.runs.first().map_or(0, |run| run.overall.calls);
        format!("{} calls in {}, seed {}", grouped(calls), span(self.duration_ms), self.seed)
    }

    pub fn tables(&self) -> Vec<Table> {
        let whole = |run: &Run| {
            let opened = match run.time_to_open_ms {
                None if run.states.is_empty() => ABSENT.to_owned(),
                time => time.map_or("never".to_owned(), span),
            };
            let recovered = match self.incident {
                Some(incident) if incident.end_ms < self.duration_ms => {
                    run.time_to_recover_ms.map_or("never".to_owned(), span)
                }
                _ => ABSENT.to_owned(),
            };
            [cells(&run.overall), vec![("time to open", opened), ("time to recover", recovered)]].concat()
        };
        let mut tables = vec![self.table("The whole run".to_owned(), whole)];
        if let Some(incident) = self.incident {
            let title =
                format!("The incident, from {} to {}", span(incident.start_ms), span(incident.end_ms));
            tables.push(self.table(title, |run| {
                let used = |figures: &Figures| ("capacity used", percent(figures.capacity_used));
                run.incident
                    .iter()
                    .flat_map(|figures| cells(figures).into_iter().chain([used(figures)]))
                    .collect()
            }));
        }
        if !self.targets.is_empty() {
            let span = if self.incident.is_some() { "in the incident" } else { "in the whole run" };
            tables.push(self.table(format!("Where the attempts went, {span}"), |run| {
                let total: u64 = run.attempts_by_target.iter().sum();
                let share = |count: &u64| percent((total > 0).then(|| *count as f64 / total as f64));
                self.targets
                    .iter()
                    .map(String::as_str)
                    .zip(run.attempts_by_target.iter().map(share))
                    .collect()
            }));
        }
        tables
    }

    fn table<'a>(&self, title: String, cells_of: impl Fn(&Run) -> Vec<(&'a str, String)>) -> Table {
        let mut rows = Vec::new();
        for run in &self.runs {
            let name = ("policy", OneLine(run.name()).to_string());
            let (headings, row): (Vec<_>, Vec<_>) = [name].into_iter().chain(cells_of(run)).unzip();
            if rows.is_empty() {
                rows.push(headings.into_iter().map(|heading| OneLine(heading).to_string()).collect());
            }
            rows.push(row);
        }
        Table { title, rows }
    }
}

fn cells(figures: &Figures) -> Vec<(&'static str, String)> {
    let time = |millis: Option<f64>| millis.map_or(ABSENT.to_owned(), span);
    vec![
        ("success", percent(figures.success_rate)),
        ("refused", percent(figures.success_rate.map(|_| figures.refused as f64 / figures.calls as f64))),
        ("p50", time(figures.latency_ms.map(|latency| latency.p50))),
        ("p95", time(figures.latency_ms.map(|latency| latency.p95))),
        ("p99", time(figures.latency_ms.map(|latency| latency.p99))),
        ("failing", time(figures.failure_latency_ms.map(|latency| latency.p99))),
        ("load", figures.load.map_or(ABSENT.to_owned(), |load| format!("{load:.2}x"))),
        ("429s", grouped(figures.throttled)),
    ]
}

fn percent(share: Option<f64>) -> String {
    share.map_or(ABSENT.to_owned(), |share| format!("{:.1}%", share * 100.0))
}

/// A time, to two or three digits.
pub fn span(millis: f64) -> String {
    let (amount, unit) = match millis {
        0.0 => (0.0, "s"),
        ..999.5 => (millis, "ms"),
        ..600e3 => (millis / 1e3, "s"),
        ..36_000e3 => (millis / 60e3, "m"),
        _ => (millis / 3_600e3, "h"),
    };
    let scale = match amount {
        ..10.0 => 100.0,
        ..100.0 if unit != "ms" => 10.0,
        _ => 1.0,
    };
    format!("{}{unit}", (amount * scale).round() / scale)
}

pub fn grouped(count: u64) -> String {
    if count < 1_000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1_000), count % 1_000) }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", OneLine(&self.scenario), self.summary())?;
        if !self.description.is_empty() {
            writeln!(f, "{}", OneLine(self.description.trim()))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        for Table { title, rows } in self.tables() {
            writeln!(f, "\n{title}")?;
            let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
            for row in &rows {
                write!(f, "  {:1$}", row[0], widths[0])?;
                for (cell, width) in row.iter().zip(&widths).skip(1) {
                    write!(f, "  {cell:>width$}")?;
                }
                writeln!(f)?;
            }
        }
        writeln!(f, "\n{}", LEGEND.replace(". ", ".\n"))
    }
}
