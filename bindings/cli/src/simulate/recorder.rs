//! Counts what happens in a run, in a fixed amount of memory however long the run is.

use std::ops::Range;

use hdrhistogram::Histogram;
use tripline::{Nanos, State};

use super::figures::{Figures, Percentiles, Point, Run, StateChange};
use super::scenario::{Scenario, seconds};

/// The bounds on a timeline's number of steps, before the step is rounded up to a round time.
const FEWEST_STEPS: u64 = 50;
const MOST_STEPS: u64 = 300;
/// A run has recovered once its success rate stays above this share of what it was before the incident.
const RECOVERED: f64 = 0.9;
/// A success rate is judged on no fewer calls.
const MIN_CALLS: u64 = 30;

#[derive(Clone, Copy)]
pub enum Fate {
    Succeeded,
    /// Turned away before any attempt.
    Refused,
    Failed,
}

/// A call counts at the time when it arrived, and an attempt or an answer at the time when it was sent.
struct Tally {
    calls: u64,
    succeeded: u64,
    refused: u64,
    attempts: u64,
    served: u64,
    throttled: u64,
    limit: Option<u32>,
    /// In microseconds.
    latency: Histogram<u64>,
    failure_latency: Histogram<u64>,
}

impl Tally {
    fn new(digits: u8) -> Self {
        let histogram = || Histogram::new(digits).expect("a histogram can keep up to five digits");
        Self {
            calls: 0,
            succeeded: 0,
            refused: 0,
            attempts: 0,
            served: 0,
            throttled: 0,
            limit: None,
            latency: histogram(),
            failure_latency: histogram(),
        }
    }

    fn figures(&self, capacity: Option<f64>) -> Figures {
        let per_call = |count: u64| (self.calls > 0).then(|| count as f64 / self.calls as f64);
        Figures {
            calls: self.calls,
            succeeded: self.succeeded,
            refused: self.refused,
            failed: self.calls - self.succeeded - self.refused,
            success_rate: per_call(self.succeeded),
            latency_ms: percentiles(&self.latency),
            failure_latency_ms: percentiles(&self.failure_latency),
            attempts: self.attempts,
            load: per_call(self.attempts),
            throttled: self.throttled,
            capacity_used: capacity.filter(|most| *most > 0.0).map(|most| self.served as f64 / most),
        }
    }
}

fn percentiles(micros: &Histogram<u64>) -> Option<Percentiles> {
    let at = |quantile| micros.median_equivalent(micros.value_at_quantile(quantile)) as f64 / 1e3;
    (!micros.is_empty()).then(|| Percentiles { p50: at(0.5), p95: at(0.95), p99: at(0.99) })
}

pub struct Recorder {
    duration: Nanos,
    step: Nanos,
    incident: Option<Range<Nanos>>,
    overall: Tally,
    during: Tally,
    /// In the incident, or in the whole run if there is none.
    attempts_by_target: Vec<u64>,
    timeline: Vec<Tally>,
    states: Vec<(Nanos, State)>,
    openings: u64,
    opened_at: Option<Nanos>,
}

impl Recorder {
    /// `gap` is the usual time between calls. A step that held only one or two would show little but noise.
    pub fn new(duration: Nanos, gap: Nanos, incident: Option<Range<Nanos>>, targets: usize) -> Self {
        let shortest = (duration.0 / MOST_STEPS + 1).max(gap.times(5).0.min(duration.0 / FEWEST_STEPS));
        let round_steps = (6..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = round_steps.into_iter().find(|step| *step >= shortest).unwrap_or(duration.0);
        Self {
            duration,
            step: Nanos(step),
            incident,
            overall: Tally::new(3),
            during: Tally::new(3),
            attempts_by_target: vec![0; targets],
            timeline: (0..duration.0.div_ceil(step)).map(|_| Tally::new(2)).collect(),
            states: Vec::new(),
            openings: 0,
            opened_at: None,
        }
    }

    pub fn duration(&self) -> Nanos {
        self.duration
    }

    pub fn step(&self) -> Nanos {
        self.step
    }

    fn count(&mut self, at: Nanos, add: impl Fn(&mut Tally)) {
        add(&mut self.overall);
        if self.incident.as_ref().is_some_and(|incident| incident.contains(&at)) {
            add(&mut self.during);
        }
        if at < self.duration {
            add(&mut self.timeline[(at.0 / self.step.0) as usize]);
        }
    }

    pub fn count_attempt(&mut self, target: usize, now: Nanos) {
        if let Some(attempts) = self.attempts_by_target.get_mut(target)
            && self.incident.as_ref().is_none_or(|incident| incident.contains(&now))
        {
            *attempts += 1;
        }
        self.count(now, |tally| tally.attempts += 1);
    }

    pub fn count_served(&mut self, now: Nanos) {
        if now < self.duration {
            self.count(now, |tally| tally.served += 1);
        }
    }

    pub fn count_throttled(&mut self, now: Nanos) {
        self.count(now, |tally| tally.throttled += 1);
    }

    pub fn end(&mut self, fate: Fate, arrived: Nanos, now: Nanos) {
        let micros = (now - arrived).0 / 1_000;
        self.count(arrived, |tally| {
            tally.calls += 1;
            match fate {
                Fate::Succeeded => {
                    tally.succeeded += 1;
                    tally.latency += micros;
                }
                Fate::Refused | Fate::Failed => {
                    tally.refused += u64::from(matches!(fate, Fate::Refused));
                    tally.failure_latency += micros;
                }
            }
        });
    }

    /// Notes the bulkhead's limit as a step ends.
    pub fn sample(&mut self, limit: Option<u32>, now: Nanos) {
        self.timeline[(now.0 / self.step.0 - 1) as usize].limit = limit;
    }

    /// Notes the breaker's new state. Only so many changes are kept for each step of the timeline.
    pub fn enter(&mut self, state: State, now: Nanos) {
        if now >= self.duration {
            return;
        }
        if state == State::Open {
            self.openings += 1;
            if now >= self.incident_start() {
                self.opened_at.get_or_insert(now);
            }
        }
        match &mut self.states[..] {
            [.., (earlier, _), _, _, (_, latest)] if now - *earlier < self.step => *latest = state,
            _ => self.states.push((now, state)),
        }
    }

    fn incident_start(&self) -> Nanos {
        self.incident.as_ref().map_or(Nanos::ZERO, |incident| incident.start)
    }

    fn time_to_recover(&self) -> Option<Nanos> {
        let incident = self.incident.as_ref().filter(|incident| incident.end < self.duration)?;
        let before = &self.timeline[..(incident.start.0 / self.step.0) as usize];
        let calls: u64 = before.iter().map(|tally| tally.calls).sum();
        let succeeded: u64 = before.iter().map(|tally| tally.succeeded).sum();
        let wanted = RECOVERED * if calls == 0 { 1.0 } else { succeeded as f64 / calls as f64 };

        // Going back from the end, each group of steps with enough calls is judged, and so is the rest.
        let first = incident.end.0.div_ceil(self.step.0) as usize;
        let mut calls = 0;
        let mut succeeded = 0;
        let mut last_failure = None;
        let mut has_been_well = false;
        for (index, tally) in self.timeline.iter().enumerate().skip(first).rev() {
            calls += tally.calls;
            succeeded += tally.succeeded;
            last_failure = last_failure.or((tally.succeeded < tally.calls).then_some(index));
            has_been_well |= last_failure.is_none() && calls > 0;
            if calls >= MIN_CALLS || index == first {
                if (succeeded as f64) < wanted * calls as f64 {
                    let well_at = self.step.times(last_failure? as u64 + 1);
                    return has_been_well.then(|| well_at - incident.end);
                }
                calls = 0;
                succeeded = 0;
                last_failure = None;
                has_been_well = true;
            }
        }
        Some(Nanos::ZERO)
    }

    /// The run's figures. Only a scenario knows the upstream's capacity.
    pub fn into_run(self, policy: Option<&str>, scenario: Option<&Scenario>) -> Run {
        let capacity = |span: &Range<Nanos>| scenario.map(|scenario| scenario.capacity_in(span));
        let point = |(index, tally): (u64, &Tally)| {
            let span = self.step.times(index)..self.step.times(index + 1).min(self.duration);
            let length = seconds(span.end - span.start);
            let Figures { succeeded, refused, failed, attempts, latency_ms, .. } = tally.figures(None);
            Point {
                at_ms: span.start.as_millis_f64(),
                succeeded: succeeded as f64 / length,
                refused: refused as f64 / length,
                failed: failed as f64 / length,
                attempts: attempts as f64 / length,
                capacity: capacity(&span).map(|most| most / length),
                latency_ms,
                limit: tally.limit,
            }
        };
        let change = |&(at, state): &(Nanos, State)| StateChange { at_ms: at.as_millis_f64(), state };
        Run {
            policy: policy.map(str::to_owned),
            overall: self.overall.figures(capacity(&(Nanos::ZERO..self.duration))),
            incident: self.incident.as_ref().map(|incident| self.during.figures(capacity(incident))),
            time_to_open_ms: self.opened_at.map(|at| (at - self.incident_start()).as_millis_f64()),
            time_to_recover_ms: self.time_to_recover().map(Nanos::as_millis_f64),
            openings: self.openings,
            attempts_by_target: self.attempts_by_target.clone(),
            states: self.states.iter().map(change).collect(),
            timeline: (0..).zip(&self.timeline).map(point).collect(),
        }
    }
}
